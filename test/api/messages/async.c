/* SPDX-License-Identifier: BSD-2-Clause */
/* Nobody waits for a program that computes. Its node is paused, so only its agent can help. */
#include "../support/window.h"

SUITE(async);

static void post_send(struct node *node, const void *buffer, size_t length, uint64_t flags)
{
	struct fi_msg_tagged msg = {.msg_iov = &(struct iovec){(void *)buffer, length},
				    .iov_count = 1,
				    .addr = node->peer};

	OK(fi_tsendmsg(node->ep, &msg, flags | FI_COMPLETION));
}

static char *post_receive(struct node *node, size_t length)
{
	char *buffer = blank(length);

	OK(fi_trecv(node->ep, buffer, length, NULL, FI_ADDR_UNSPEC, 0, 0, buffer));
	return buffer;
}

static void expect_message(struct node *node, char *buffer, size_t length, unsigned seed)
{
	cr_assert_eq(expect_entry(node->rx).op_context, buffer);
	expect_pattern(buffer, length, seed);
}

/* Whatever its agent had to do for the set-up is over by then. */
static void start_computing(struct node *node)
{
	drive_for_ms(100);
	node->paused = true;
}

static void expect_send_to_end(size_t length, uint64_t flags)
{
	char *in = post_receive(&b, length);

	start_computing(&b);
	post_send(&a, patterned(length, 1), length, flags);
	expect_entry(a.tx);
	expect_pattern(in, length, 1);
	b.paused = false;
	expect_message(&b, in, length, 1);
}

Test(async, a_send_ends_while_its_receiver_computes)
{
	FOR_RELIABLE_PAIRS() {
		expect_send_to_end(MIB, 0);
		expect_send_to_end(8, FI_DELIVERY_COMPLETE);
		expect_send_to_end(8, FI_MATCH_COMPLETE);
		cr_assert(stats_of(a.ep).peer_wakeups);
		expect_transport(a.ep);
	}
}

Test(async, so_does_one_that_it_matched_just_before)
{
	open_pair((struct options){0});
	post_send(&a, patterned(4 * MIB, 1), 4 * MIB, 0);
	await_arrival(&a, &b);
	start_computing(&b);
	char *in = post_receive(&b, 4 * MIB);
	expect_entry(a.tx);
	expect_pattern(in, 4 * MIB, 1);
}

Test(async, a_receive_ends_while_a_sender_computes_that_must_stream)
{
	setenv("FI_WEFT_SHM_DIRECT_COPY", "no", 1);
	setenv("FI_WEFT_CACHE_ENTRIES", "0", 1);
	FOR_RELIABLE_PAIRS() {
		for (size_t length = 256 * KIB; length <= 4 * MIB; length *= 16) {
			start_computing(&a);
			post_send(&a, patterned(length, 2), length, 0);
			expect_message(&b, post_receive(&b, length), length, 2);
			a.paused = false;
			expect_entry(a.tx);
		}
	}
}

enum {
	BURST = 100,
	BURST_LENGTH = 20000
};

static void post_burst(void)
{
	for (unsigned i = 0; i < BURST; i++)
		post_send(&a, patterned(BURST_LENGTH, i), BURST_LENGTH, 0);
}

static void receive_burst(void)
{
	for (unsigned i = 0; i < BURST; i++)
		expect_message(&b, post_receive(&b, BURST_LENGTH), BURST_LENGTH, i);
}

Test(async, sends_that_lack_credit_arrive_while_their_sender_computes)
{
	open_pair((struct options){0});
	start_computing(&a);
	post_burst();
	receive_burst();
	cr_assert(stats_of(a.ep).credit_stalls);
}

Test(async, they_end_while_their_receiver_does)
{
	open_pair((struct options){0});
	start_computing(&b);
	post_burst();
	expect_entries(a.tx, BURST);
	b.paused = false;
	receive_burst();
}

Test(async, a_target_that_computes_serves_and_counts_all_one_sided_operations)
{
	FOR_ROUTES_TO_B(.caps = COUNTING_CAPS, .remote_counters = true) {
		struct window window = open_window(blank(MIB), MIB, READ_WRITE);

		start_computing(&b);
		expect_each_kind_of_access(window, MIB);
		b.paused = false;
		AWAIT(fi_cntr_read(b.remote_writes) == 2 && fi_cntr_read(b.remote_reads) == 3);
	}
}

Test(async, an_initiator_that_sleeps_wakes_it_too)
{
	struct fi_cq_tagged_entry entry;

	open_pair((struct options){.wait = FI_WAIT_UNSPEC});
	post_receive(&b, 8);
	start_computing(&b);
	post_send(&a, "message", 8, FI_DELIVERY_COMPLETE);
	EXPECT_RESULT(fi_cq_sread(a.tx, &entry, 1, NULL, PATIENCE_MS), 1);
}

Test(async, a_send_without_a_receive_wakes_it_only_once)
{
	open_pair((struct options){0});
	start_computing(&b);
	uint64_t before = stats_of(a.ep).peer_wakeups;
	post_send(&a, blank(MIB), MIB, 0);
	AWAIT(stats_of(a.ep).peer_wakeups > before);
	drive_for_ms(300);
	EXPECT_RESULT(stats_of(a.ep).peer_wakeups, before + 1);
}

/* An emulated device sometimes takes longer over a receipt than weft's patience. */
Test(async, a_peer_that_polls_is_not_woken_however_late_its_receives_come)
{
	enum {
		SENDS = 20
	};

	open_pair((struct options){0});
	uint64_t before = stats_of(a.ep).peer_wakeups;
	for (unsigned i = 0; i < SENDS; i++) {
		post_send(&a, patterned(LONG_LENGTH, i), LONG_LENGTH, 0);
		drive_for_ms(20);
		expect_message(&b, post_receive(&b, LONG_LENGTH), LONG_LENGTH, i);
		expect_entry(a.tx);
	}
	cr_assert_leq(stats_of(a.ep).peer_wakeups - before, over_verbs() ? SENDS / 2 : 0);
}

Test(async, over_verbs_nor_is_a_target_whose_device_does_the_work)
{
	open_route(RDM_PROVIDER_KEYS, (struct options){0});
	struct window window = open_window(blank(LONG_LENGTH), LONG_LENGTH, READ_WRITE);
	char *out = patterned(LONG_LENGTH, 1);

	expect_round_trip(window, 8, 1);
	start_computing(&b);
	uint64_t before = stats_of(a.ep).peer_wakeups;
	for (unsigned i = 0; i < 2 * BURST; i++)
		post_rma(out, i % 16 ? 8 : LONG_LENGTH, window, 0, FI_WRITE);
	expect_entries(a.tx, 2 * BURST);
	EXPECT_RESULT(stats_of(a.ep).peer_wakeups == before, route_bypasses_target());
}

Test(async, a_setting_turns_it_off)
{
	setenv("FI_WEFT_ASYNC_PROGRESS", " Off", 1);
	open_pair((struct options){0});
	post_receive(&b, 8);
	start_computing(&b);
	post_send(&a, "message", 8, FI_DELIVERY_COMPLETE);
	drive_for_ms(300);
	EXPECT_RESULT(fi_cq_read(a.tx, NULL, 0), -FI_EAGAIN);
	EXPECT_RESULT(stats_of(a.ep).peer_wakeups, 0);
	b.paused = false;
	expect_entry(a.tx);
}
