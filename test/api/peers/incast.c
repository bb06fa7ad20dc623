/* SPDX-License-Identifier: BSD-2-Clause */
/* Many senders to one slow receiver, whose lanes share a receive queue. */
#include <stdio.h>

#include "../support/harness.h"

SUITE(incast);

#define SENDERS 16
#define MESSAGES 500
#define PAUSE_MS 20

/* They are endpoints of a's domain, and b is the receiver. */
static struct fid_ep *senders[SENDERS];
static size_t pinned_when_idle;

static void open_senders(void)
{
	open_pair((struct options){0});
	struct fid_ep *own = a.ep;
	for (size_t i = 0; i < SENDERS; i++) {
		open_endpoint(&a, NULL);
		senders[i] = a.ep;
		await_arrival(&a, &b);
	}
	a.ep = own;
	pinned_when_idle = process_memory("VmPin:");
}

static void close_senders(void)
{
	for (size_t i = 0; i < SENDERS; i++) {
		expect_transport(senders[i]);
		expect_connections(senders[i], 1);
		OK(fi_close(&senders[i]->fid));
	}
}

static void compute(void)
{
	b.paused = true;
	drive_for_ms(PAUSE_MS);
	b.paused = false;
}

/* The messages come in rounds, so that few of them can share a send. */
static void incast(void)
{
	static unsigned in[MESSAGES][SENDERS];
	uint64_t naks = device_counter("rcvd_rnr_err"), packets = device_packets();

	memset(in, UINT8_MAX, sizeof(in));
	for (unsigned number = 0; number < MESSAGES; number++) {
		for (unsigned i = 0; i < SENDERS; i++) {
			OK(fi_trecv(b.ep, &in[number][i], sizeof(number), NULL, FI_ADDR_UNSPEC, i,
				    0, NULL));
			OK(fi_tinject(senders[i], &number, sizeof(number), a.peer, i));
		}
		if (number % 50 == 49) {
			compute();
			expect_entries(b.rx, (size_t)50 * SENDERS);
		}
	}
	for (unsigned i = 0; i < MESSAGES * SENDERS; i++)
		cr_assert_eq(in[i / SENDERS][i % SENDERS], i / SENDERS);
	naks = device_counter("rcvd_rnr_err") - naks;
	printf("incast: %u RNR NAKs, %u packets\n", (unsigned)naks,
	       (unsigned)(device_packets() - packets));
	fflush(stdout);
	cr_assert_lt(naks, MESSAGES * SENDERS / 100, "%u RNR NAKs", (unsigned)naks);
}

static void expect_buffers_to_go(void)
{
	cr_assert_gt(process_memory("VmPin:"), pinned_when_idle + MIB, "no buffer was added");
	AWAIT(process_memory("VmPin:") <= pinned_when_idle);
}

Test(incast, over_verbs_a_sender_that_closes_does_not_wait_for_a_receiver_that_computes)
{
	const unsigned messages = 100;

	open_pair((struct options){0});
	b.paused = true;
	for (unsigned i = 0; i < messages; i++)
		OK(fi_tinject(a.ep, &i, sizeof(i), a.peer, 1));
	close_node(&a);
	EXPECT_RESULT(LOGGED("FI_WEFT_LINGER"), 0);
	b.paused = false;
	for (unsigned i = 0, in; i < messages; i++) {
		OK(fi_trecv(b.ep, &in, sizeof(in), NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
		expect_entry(b.rx);
		cr_assert_eq(in, i);
	}
}

Test(incast, over_verbs_senders_find_buffers_posted_which_go_when_they_fall_idle_or_leave)
{
	open_senders();
	/* Both domains together. */
	cr_assert_lt(pinned_when_idle, 8 * MIB);
	incast();
	expect_buffers_to_go();
	incast();
	/* Having come back once, they keep them through a pause that is longer than the first. */
	drive_for_ms(7000);
	close_senders();
	expect_buffers_to_go();
	await_arrival(&a, &b);
}
