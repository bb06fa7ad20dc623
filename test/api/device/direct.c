/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads and writes that the NICs do alone. The strict device counts and checks the requests. */
#include "../support/strict.h"
#include "../support/window.h"

SUITE(direct);

#define HUGE_LENGTH (64 * MIB)
#define MANY_REGIONS 10000

static void open_direct(struct options options)
{
	open_route(RDM_PROVIDER_KEYS, options);
}

static struct window open_blank(size_t length)
{
	return open_window(blank(length), length, READ_WRITE);
}

/* A window that is not among the node's, so the caller closes its region. */
static struct window expose(char *bytes, size_t length)
{
	struct window window = {.bytes = bytes, .address = (uintptr_t)bytes};

	OK(fi_mr_reg(b.domain, bytes, length, READ_WRITE, 0, 0, 0, &window.mr, NULL));
	window.key = fi_mr_key(window.mr);
	return window;
}

static uint64_t served_by_processor(void)
{
	return stats_of(b.ep).received[FI_WEFT_VERBS][FI_WEFT_ONE_SIDED].messages;
}

Test(direct, every_length_moves_while_the_target_makes_no_call)
{
	const size_t lengths[] = {8, 512, SHORT_LENGTH, SHORT_LENGTH + 1, MIB, HUGE_LENGTH};

	open_direct((struct options){0});
	struct window window = open_blank(HUGE_LENGTH);
	b.paused = true;
	for (unsigned i = 0; i < COUNT(lengths); i++)
		expect_round_trip(window, lengths[i], i);
	EXPECT_RESULT(stats_of(a.ep).direct_operations, 2 * COUNT(lengths));
	EXPECT_RESULT(stats_of(a.ep).key_lookups, 1);
	b.paused = false;
}

Test(direct, one_message_is_contact_enough)
{
	open_strangers((struct options){.caps = ONE_SIDED_CAPS, .mr_mode = PROVIDER_KEYS});
	target = &b;
	struct window window = open_blank(LONG_LENGTH);
	await_arrival(&a, &b);
	b.paused = true;
	expect_round_trip(window, 8, 1);
	expect_round_trip(window, LONG_LENGTH, 2);
	b.paused = false;
}

Test(direct, the_ten_thousandth_region_is_like_the_first)
{
	static struct window windows[MANY_REGIONS];
	char *bytes = blank(HUGE_LENGTH);

	open_direct((struct options){0});
	for (size_t i = 0; i < MANY_REGIONS - 1; i++)
		windows[i] = expose(bytes + 8 * i, 8);
	windows[MANY_REGIONS - 1] = expose(bytes, HUGE_LENGTH);
	b.paused = true;
	for (unsigned i = 0; i < MANY_REGIONS; i += 511)
		expect_round_trip(windows[i], 8, i);
	uint64_t lookups = stats_of(a.ep).key_lookups;
	expect_round_trip(windows[MANY_REGIONS - 1], 8, 1);
	expect_round_trip(windows[MANY_REGIONS - 1], HUGE_LENGTH, 2);
	cr_assert_leq(stats_of(a.ep).key_lookups - lookups, 2);
	b.paused = false;
	for (size_t i = 0; i < MANY_REGIONS; i++)
		OK(fi_close(&windows[i].mr->fid));
}

/* Whatever is posted after the call has returned would be a second round trip. */
static void expect_one_round_trip(struct window window, size_t length, uint64_t flags)
{
	unsigned long before = STRICT(uses)("ibv_post_send");

	post_rma(blank(length), length, window, 0, flags);
	EXPECT_RESULT(STRICT(uses)("ibv_post_send") - before, 1);
	expect_entry(a.tx);
	EXPECT_RESULT(STRICT(uses)("ibv_post_send") - before, 1);
}

Test(direct, a_write_and_a_read_each_take_one_round_trip)
{
	const size_t lengths[] = {0, 8, SHORT_LENGTH, 64 * KIB, MIB / 2};

	open_direct((struct options){0});
	struct window window = open_blank(MIB);
	b.paused = true;
	expect_round_trip(window, 8, 1);
	for (size_t i = 0; i < COUNT(lengths); i++) {
		expect_one_round_trip(window, lengths[i], FI_WRITE | FI_DELIVERY_COMPLETE);
		expect_one_round_trip(window, lengths[i], FI_READ);
	}
	expect_one_round_trip(window, 8, FI_WRITE | FI_INJECT);
	b.paused = false;
}

/* Fills the window's start with pattern 1. */
static void post_short_writes(struct window window, size_t count)
{
	char *out = patterned(count * 8, 1);

	for (size_t i = 0; i < count; i++)
		OK(fi_write(a.ep, out + 8 * i, 8, NULL, a.peer, window.address + 8 * i, window.key,
			    NULL));
}

Test(direct, a_batch_of_writes_shares_its_confirmation)
{
	const size_t batch = 16;

	open_direct((struct options){0});
	struct window window = open_blank(batch * 8);
	expect_round_trip(window, 8, 2);
	unsigned long reads = STRICT(reads)();
	post_short_writes(window, batch);
	expect_entries(a.tx, batch);
	expect_pattern(window.bytes, batch * 8, 1);
	cr_assert(STRICT(reads)() > reads && STRICT(reads)() - reads <= 3);
}

Test(direct, writes_succeed_if_their_target_closes_after_the_message_behind_them)
{
	const size_t batch = 4;

	open_direct((struct options){0});
	struct window window = open_blank(batch * 8);
	expect_round_trip(window, 8, 2);
	a.paused = true;
	post_short_writes(window, batch);
	OK(fi_tinject(a.ep, NULL, 0, a.peer, 1));
	OK(fi_trecv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
	expect_entry(b.rx);
	expect_pattern(window.bytes, batch * 8, 1);
	close_node(&b);
	a.paused = false;
	expect_entries(a.tx, batch);
}

Test(direct, cq_data_and_fences_leave_the_data_to_the_nics)
{
	open_direct((struct options){0});
	struct window window = open_blank(LONG_LENGTH);
	/* The greetings are vouched for once. */
	post_rma(blank(8), 8, window, 0, FI_READ | FI_FENCE);
	expect_entry(a.tx);
	b.paused = true;
	OK(fi_writedata(a.ep, patterned(LONG_LENGTH, 1), LONG_LENGTH, NULL, 7, a.peer,
			window.address, window.key, NULL));
	post_rma(patterned(8, 2), 8, window, 0, FI_WRITE | FI_FENCE);
	expect_entries(a.tx, 2);
	expect_pattern(window.bytes, 8, 2);
	b.paused = false;
	struct fi_cq_tagged_entry entry = expect_entry(b.rx);
	cr_assert(entry.data == 7 && entry.len == LONG_LENGTH);
	EXPECT_RESULT(served_by_processor(), 0);
}

Test(direct, a_fence_waits_until_earlier_messages_are_in_their_buffers)
{
	open_direct((struct options){0});
	struct window window = open_blank(8);
	char *in = blank(8);
	expect_round_trip(window, 8, 1);
	OK(fi_recv(b.ep, window.bytes, 8, NULL, FI_ADDR_UNSPEC, NULL));
	b.paused = true;
	OK(fi_inject(a.ep, patterned(8, 2), 8, a.peer));
	post_rma(in, 8, window, 0, FI_READ | FI_FENCE);
	drive_for_ms(50);
	b.paused = false;
	expect_entry(a.tx);
	expect_pattern(in, 8, 2);
}

Test(direct, a_refusal_needs_no_target_and_breaks_nothing)
{
	open_direct((struct options){0});
	struct window window = open_blank(8), wrong = window, far = window;
	struct window read_only = open_window(blank(8), 8, FI_REMOTE_READ);
	wrong.key ^= (uint64_t)1 << 40;
	far.key += 5000;
	b.paused = true;
	post_rma(patterned(8, 1), 8, wrong, 0, FI_WRITE);
	post_rma(patterned(8, 1), 8, far, 0, FI_WRITE);
	post_rma(patterned(8, 1), 8, window, 1, FI_WRITE);
	post_rma(patterned(8, 1), 8, read_only, 0, FI_WRITE);
	for (int i = 0; i < 4; i++)
		expect_error(a.tx, FI_EACCES);
	expect_blank(window.bytes, 8);
	expect_blank(read_only.bytes, 8);
	expect_round_trip(window, 8, 2);
	EXPECT_RESULT(stats_of(a.ep).reconnections, 0);
	b.paused = false;
}

/* The successor has the same pages and the same place in the table. */
static void use_closed_key(size_t length, uint64_t flags)
{
	struct window closed = open_blank(length), other = open_blank(length);
	char *before = patterned(length, 3), *after = blank(length),
	     *refused = patterned(length, 4);

	expect_round_trip(closed, length, 1);
	expect_round_trip(other, length, 2);
	close_window(closed);
	struct window successor = open_window(closed.bytes, length, READ_WRITE);
	post_rma(before, length, other, 0, FI_WRITE);
	post_rma(refused, length, closed, 0, flags);
	post_rma(after, length, other, 0, FI_READ);
	OK(fi_tsend(a.ep, NULL, 0, NULL, a.peer, 5, NULL));
	size_t failed = 0;
	for (size_t ended = 0; ended < 4; ended++) {
		struct fi_cq_tagged_entry entry;
		ssize_t result;

		AWAIT((result = fi_cq_read(a.tx, &entry, 1)) != -FI_EAGAIN);
		if (result < 0)
			failed += expect_error(a.tx, FI_EACCES).op_context == refused ? 1 : 2;
	}
	EXPECT_RESULT(failed, 1);
	expect_pattern(after, length, 3);
	expect_pattern(refused, length, 4);
	expect_pattern(successor.bytes, length, 1);
	OK(fi_trecv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 5, 0, NULL));
	EXPECT_RESULT(expect_entry(b.rx).tag, 5);
	await_arrival(&a, &b);
	expect_round_trip(successor, length, 5);
	close_window(successor);
	close_window(other);
}

Test(direct, a_closed_key_is_never_honoured_and_costs_no_other_operation)
{
	STRICT(reuse_remote_keys)();
	open_direct((struct options){.order = FI_ORDER_RMA_RAW});
	use_closed_key(8, FI_WRITE | FI_REMOTE_CQ_DATA);
	use_closed_key(8, FI_READ);
	use_closed_key(LONG_LENGTH, FI_WRITE);
	use_closed_key(LONG_LENGTH, FI_READ);
	expect_connections(a.ep, 1);
}

/* The read has more pieces than a send queue holds, so some are posted after the close. */
/* On a NIC that looks every key up, the first post is the look-up and the second the read. */
Test(direct, a_break_amid_a_read_does_not_hand_it_to_the_processor)
{
	open_direct((struct options){0});
	for (unsigned nth = 1; nth <= 2; nth++) {
		char *in = blank(8);

		await_arrival(&b, &a);
		STRICT(break_at)(nth, WEFT_STRICT_BEFORE);
		post_rma(in, 8, open_window(patterned(8, nth), 8, READ_WRITE), 0, FI_READ);
		expect_entry(a.tx);
		expect_pattern(in, 8, nth);
		EXPECT_RESULT(stats_of(a.ep).reconnections, nth);
	}
	EXPECT_RESULT(served_by_processor(), 0);
}

Test(direct, a_region_that_closes_amid_a_read_fails_only_that)
{
	as_if_stopped();
	setenv("FI_WEFT_VERBS_MAX_TRANSFER", "4K", 1);
	open_direct((struct options){0});
	struct window window = open_window(patterned(4 * MIB, 1), 4 * MIB, READ_WRITE);
	char *in = blank(4 * MIB);

	post_rma(in, 4 * MIB, window, 0, FI_READ);
	AWAIT(!memcmp(in, window.bytes, 64));
	close_window(window);
	OK(fi_tinject(a.ep, NULL, 0, a.peer, 5));
	expect_error(a.tx, FI_EACCES);
	OK(fi_trecv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 5, 0, NULL));
	EXPECT_RESULT(expect_entry(b.rx).tag, 5);
	expect_round_trip(open_blank(8), 8, 2);
	expect_connections(a.ep, 1);
}

Test(direct, a_region_that_gains_a_counter_counts_every_write_from_then_on)
{
	struct fid_cntr *counter;

	open_direct((struct options){0});
	struct window window = open_blank(8);
	expect_round_trip(window, 8, 1);
	OK(fi_cntr_open(b.domain, &(struct fi_cntr_attr){0}, &counter, NULL));
	OK(fi_mr_bind(window.mr, &counter->fid, FI_REMOTE_WRITE));
	expect_round_trip(window, 8, 2);
	expect_round_trip(window, 8, 3);
	EXPECT_RESULT(fi_cntr_read(counter), 2);
	close_window(window);
	OK(fi_close(&counter->fid));
}

Test(direct, can_be_turned_off)
{
	setenv("FI_WEFT_VERBS_DIRECT_RMA", " No", 1);
	open_direct((struct options){0});
	struct window window = open_blank(LONG_LENGTH);
	expect_round_trip(window, 8, 1);
	expect_round_trip(window, LONG_LENGTH, 2);
	EXPECT_RESULT(stats_of(a.ep).direct_operations, 0);
	EXPECT_RESULT(served_by_processor(), 4);
}

/* A refusal would then end the connection. */
Test(direct, without_reconnecting_a_closed_key_is_noticed_before_it_is_used)
{
	setenv("FI_WEFT_RECONNECT", "no", 1);
	open_direct((struct options){0});
	struct window closed = open_blank(8), other = open_blank(8);
	expect_round_trip(closed, 8, 1);
	close_window(closed);
	post_rma(blank(8), 8, closed, 0, FI_WRITE);
	expect_error(a.tx, FI_EACCES);
	b.paused = true;
	expect_round_trip(other, 8, 2);
	b.paused = false;
	expect_connections(a.ep, 1);
}
