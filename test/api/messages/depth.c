/* SPDX-License-Identifier: BSD-2-Clause */
/* What an operation costs in a deep queue. */
#include "../support/cost.h"
#include "../support/ledger.h"

SUITE(depth);

#define SOME 20

/* Both queues get deep, and are then matched from their ends, with a mask for each receive. */
static void match_in_reverse(unsigned failing_allocation)
{
	for (uint64_t tag = 0; tag < SOME; tag++) {
		OK(fi_trecv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, tag << 8, tag, NULL));
		OK(fi_tinject(a.ep, NULL, 0, a.peer, (SOME + tag) << 8 | tag));
	}
	fail_allocation(failing_allocation);
	for (uint64_t tag = SOME; tag--;) {
		OK(fi_tinject(a.ep, NULL, 0, a.peer, tag << 8));
		cr_assert_eq(expect_entry(b.rx).tag, tag << 8);
	}
	for (uint64_t tag = SOME; tag--;) {
		OK(fi_trecv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, (SOME + tag) << 8, tag, NULL));
		cr_assert_eq(expect_entry(b.rx).tag, (SOME + tag) << 8 | tag);
	}
}

Test(depth, over_shm_matching_needs_no_memory_for_its_indexes)
{
	unsigned nth = 0;

	open_ledger();
	while (!allocations_to_failure()) {
		open_pair((struct options){0});
		/* This gives the pool of messages its first region. */
		OK(fi_inject(a.ep, NULL, 0, a.peer));
		await_arrival(&a, &b);
		match_in_reverse(++nth);
		close_all();
	}
	fail_allocation(0);
	cr_assert_gt(nth, 2);
}

/* A sanitizer multiplies the instructions, and so the time that counting them takes. */
#if !SANITIZED

static size_t mask_count;

/* Messages differ in the low byte, of which each mask ignores other bits, but also above it. */
static uint64_t tag_of(uint64_t number)
{
	return number << 8 | number % 256;
}

static uint64_t mask(size_t turn)
{
	return turn % mask_count;
}

static void inject(uint64_t number)
{
	POST(fi_tsendmsg(a.ep, &(struct fi_msg_tagged){.addr = a.peer, .tag = tag_of(number)},
			 FI_INJECT | FI_MORE));
}

static ssize_t receive(uint64_t number, size_t turn)
{
	return fi_trecv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, tag_of(number), mask(turn), NULL);
}

static void receive_newest_messages(size_t depth)
{
	size_t turn = 0;
	ssize_t status = 0;

	open_pair((struct options){.selective = true, .counters = true});
	for (uint64_t number = 0; number < depth; number++)
		inject(number);
	await_arrival(&a, &b);
	OK(fi_cntr_set(b.received, 0));
	for (; turn < 2 * mask_count; turn++)
		OK(receive(depth - 1 - turn, turn));
	COUNTED
		for (size_t end = turn + 3; turn < end; turn++)
			status |= receive(depth - 1 - turn, turn);
	OK(status);
	EXPECT_RESULT(fi_cntr_read(b.received), turn);
	expect_transport(b.ep);
}

Test(depth, a_receive_costs_the_same_with_five_masks_in_turn)
{
	mask_count = 5;
	expect_flat_cost(receive_newest_messages, 1000);
}

Test(depth, over_shm_a_receive_costs_the_same_with_a_hundred_masks_in_turn)
{
	mask_count = 100;
	expect_flat_cost(receive_newest_messages, 1000);
}

static void match_newest_receives(size_t depth)
{
	uint64_t received = 0;

	open_pair((struct options){.selective = true, .counters = true});
	for (uint64_t number = 0; number < depth; number++)
		OK(receive(number, number));
	OK(fi_cntr_set(b.received, 0));
	OK(fi_tinject(a.ep, NULL, 0, a.peer, tag_of(depth - 1)));
	AWAIT(fi_cntr_read(b.received) == 1);
	OK(fi_tinject(a.ep, NULL, 0, a.peer, tag_of(depth - 2)));
	OK(fi_tinject(a.ep, NULL, 0, a.peer, tag_of(depth - 3)));
	COUNTED
		while (received < 3)
			received = fi_cntr_read(b.received);
	expect_transport(b.ep);
}

Test(depth, over_shm_a_message_costs_the_same_among_receives_with_twenty_masks)
{
	mask_count = 20;
	expect_flat_cost(match_newest_receives, 1000);
}

#endif
