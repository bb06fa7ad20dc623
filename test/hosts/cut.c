/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Host 1 is cut off without a word, and comes back.
 * Host 0 has one thing pending with each of its endpoints, so that each must be noticed by itself.
 */
#include "hosts.h"

HOSTS_SUITE(cut);

#define TIMEOUT_MS 2000

/* Twice the promise, for emulated guests, and far below the minutes that the kernel would take. */
#define GUARD_MS (2 * TIMEOUT_MS * 3 / 2)

enum pending {
	SEND,
	RENDEZVOUS,
	DIRECTED_RECEIVE,
	UNACCEPTED_CONNECT, /* Made before the cut, to an endpoint that does not poll. */
	LATE_CONNECT, /* Made after it. */
	PENDING_COUNT
};

static const char *const ports[PENDING_COUNT] = {"7100", "7101", "7102", "7103", "7104"};

static void open_far_ends(struct node ends[PENDING_COUNT])
{
	for (int i = 0; i < PENDING_COUNT; i++) {
		open_node(&ends[i], (struct options){.port = ports[i]});
		ends[i].peer = other_host_at(&ends[i], ports[0]);
	}
}

static void vanish_and_return(void)
{
	static struct node ends[PENDING_COUNT];

	open_far_ends(ends);
	ends[UNACCEPTED_CONNECT].paused = true;
	meet("open");
	for (int i = 0; i < UNACCEPTED_CONNECT; i++)
		swap_messages(&ends[i], 8);
	meet("pending");
	cut_network();
	meet("failed");
	close_all();
	mend_network();
	open_far_ends(ends);
	meet("back");
	for (int i = 0; i < PENDING_COUNT; i++) {
		OK(fi_recv(ends[i].ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
		expect_entry(ends[i].rx);
		swap_messages(&ends[i], 100 * KIB);
	}
	meet("done");
}

static void send_to(fi_addr_t peer, size_t length, void *context)
{
	OK(fi_sendmsg(a.ep,
		      &(struct fi_msg){.msg_iov = &(struct iovec){blank(length), length},
				       .iov_count = 1,
				       .addr = peer,
				       .context = context},
		      FI_TRANSMIT_COMPLETE));
}

/* Each context is a flag, which its operation's error must find unset. */
static void expect_failures(struct fid_cq *cq, size_t count)
{
	while (count--) {
		struct fi_cq_err_entry error = {0};
		struct fi_cq_tagged_entry entry;

		AWAIT(fi_cq_read(cq, &entry, 1) != -FI_EAGAIN);
		EXPECT_RESULT(fi_cq_readerr(cq, &error, 0), 1);
		cr_assert(error.err && !*(bool *)error.op_context);
		*(bool *)error.op_context = true;
	}
}

static void outlast_the_cut(void)
{
	fi_addr_t peers[PENDING_COUNT];
	bool failed[PENDING_COUNT] = {0};
	uint64_t cut_at;

	open_node(&a, (struct options){.port = ports[0],
				       .caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV});
	open_node(&b, (struct options){0});
	b.peer = introduce(&b, &a);
	await_arrival(&b, &a);
	for (int i = 0; i < PENDING_COUNT; i++)
		peers[i] = other_host_at(&a, ports[i]);
	meet("open");
	for (int i = 0; i < UNACCEPTED_CONNECT; i++) {
		a.peer = peers[i];
		swap_messages(&a, 8);
	}
	send_to(peers[RENDEZVOUS], MIB, &failed[RENDEZVOUS]);
	send_to(peers[UNACCEPTED_CONNECT], 8, &failed[UNACCEPTED_CONNECT]);
	OK(fi_recv(a.ep, NULL, 0, NULL, peers[DIRECTED_RECEIVE], &failed[DIRECTED_RECEIVE]));
	/* While the host lives, none of these is a failure. */
	drive_for_ms(TIMEOUT_MS * 3 / 2);
	expect_no_entry(a.tx);
	expect_no_entry(a.rx);
	meet("pending");
	cut_network();

	cut_at = now_ms();
	send_to(peers[SEND], 8, &failed[SEND]);
	send_to(peers[LATE_CONNECT], 8, &failed[LATE_CONNECT]);
	expect_failures(a.tx, PENDING_COUNT - 1);
	expect_failures(a.rx, 1);
	cr_log_info("all had failed after %u ms", (unsigned)(now_ms() - cut_at));
	cr_assert_lt(now_ms() - cut_at, GUARD_MS);
	a.peer = introduce(&a, &b);
	expect_tx_silence(&a);
	await_arrival(&b, &a);
	meet("failed");

	mend_network();
	meet("back");
	for (int i = 0; i < PENDING_COUNT; i++) {
		a.peer = peers[i];
		send_to(a.peer, 0, NULL);
		expect_entry(a.tx);
		swap_messages(&a, 100 * KIB);
	}
	meet("done");
}

Test(cut, a_silent_host_fails_what_is_pending_and_is_reached_again_after_a_restart,
     .fini = mend_network)
{
	setenv("FI_WEFT_TIMEOUT", this_host() ? "60s" : "2s", 1);
	setenv("FI_WEFT_LINGER", "100ms", 1);
	as_if_stopped();
	if (this_host())
		vanish_and_return();
	else
		outlast_the_cut();
}

#define LONG_TIMEOUT "16s" /* A keepalive is due every 4 s, and the device tries for 7.5 s. */
#define READ_LENGTH (40 * KIB) /* Soft-RoCE sends nothing behind a much longer read. */
#define PAST_A_KEEPALIVE_MS 4500

static void send_and_lose_the_answers(void)
{
	OK(fi_send(a.ep, patterned(READ_LENGTH, 1), READ_LENGTH, NULL, a.peer, NULL));
	expect_marker_next(a.ep, a.peer, a.tx, FI_DELIVERY_COMPLETE);
	meet("announced");
	cut_network();
	drive_for_ms(PAST_A_KEEPALIVE_MS);
	mend_network();
	expect_entry(a.tx);
}

static void read_through_the_loss(void)
{
	char *in = blank(READ_LENGTH);

	meet("announced");
	meet("cut");
	OK(fi_recv(a.ep, in, READ_LENGTH, NULL, FI_ADDR_UNSPEC, NULL));
	expect_entry(a.rx);
	expect_pattern(in, READ_LENGTH, 1);
}

Test(cut, a_read_whose_answers_are_lost_for_a_while_is_repeated, .fini = mend_network)
{
	setenv("FI_WEFT_TIMEOUT", LONG_TIMEOUT, 1);
	open_node(&a, (struct options){.port = ports[0]});
	a.peer = other_host_at(&a, ports[0]);
	meet("open");
	swap_messages(&a, 8);
	if (this_host())
		send_and_lose_the_answers();
	else
		read_through_the_loss();
	expect_connections(a.ep, 1);
	meet("done");
}

/* The outage is over before any probe, and the host then answers those. */
Test(cut, a_call_over_tcp_is_made_again_though_its_reset_was_lost, .fini = mend_network)
{
	as_if_stopped();
	open_node(&a, (struct options){.port = ports[0]});
	a.paused = this_host();
	meet("open");
	if (!this_host()) {
		OK(fi_send(a.ep, NULL, 0, NULL, other_host_at(&a, ports[0]), NULL));
		drive_for_ms(200);
	}
	meet("called");
	cut_network();
	if (this_host())
		shell("ss --kill --no-header --tcp state established | grep -q .");
	meet("reset");
	mend_network();
	a.paused = false;
	if (!this_host())
		expect_entry(a.tx);
	meet("done");
}
