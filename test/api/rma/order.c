/* SPDX-License-Identifier: BSD-2-Clause */
/* What may not overtake what, among one-sided operations and messages. */
#include "../support/window.h"

SUITE(order);

#define DATA_ORDERS \
	(FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW | FI_ORDER_SAW | FI_ORDER_SAR)

static const size_t lengths[] = {64, LONG_LENGTH};

Test(order, the_costly_ones_are_promised_only_on_request)
{
	open_node(&a, (struct options){.caps = ONE_SIDED_CAPS});
	open_node(&b, (struct options){.caps = ONE_SIDED_CAPS, .order = DATA_ORDERS});
	cr_assert_eq(a.info->tx_attr->msg_order & DATA_ORDERS, 0);
	cr_assert(a.info->tx_attr->msg_order & FI_ORDER_ATOMIC_WAW);
	cr_assert_eq(b.info->rx_attr->msg_order & DATA_ORDERS, DATA_ORDERS);
	cr_assert_geq(b.info->ep_attr->max_order_waw_size, LONG_LENGTH);
}

/* A write, a read, another write and another read of the same bytes, in each mix of lengths. */
static void alternate(struct window window, uint64_t flags)
{
	for (unsigned mix = 0; mix < 16; mix++) {
		char *buffers[4];

		for (unsigned i = 0; i < 4; i++) {
			size_t length = lengths[mix >> i & 1];

			buffers[i] = i % 2 ? blank(length) : patterned(length, 2 * mix + i / 2);
			post_rma(buffers[i], length, window, 0,
				 flags | (i % 2 ? FI_READ : FI_WRITE));
		}
		expect_entries(a.tx, 4);
		expect_pattern(buffers[1], lengths[0], 2 * mix);
		expect_pattern(buffers[3], lengths[0], 2 * mix + 1);
	}
}

static void overwrite(struct window window, uint64_t flags)
{
	for (unsigned first = 0; first < 2; first++) {
		post_rma(patterned(lengths[first], 1), lengths[first], window, 0, FI_WRITE);
		post_rma(patterned(lengths[!first], 2), lengths[!first], window, 0,
			 FI_WRITE | flags);
		/*
		 * The target comes late, so that what does not need it has
		 * every chance to overtake.
		 */
		target->paused = true;
		drive_for_ms(10);
		target->paused = false;
		expect_entries(a.tx, 2);
		expect_pattern(window.bytes, lengths[!first], 2);
	}
}

static void write_then_signal(struct window window, uint64_t flags)
{
	static const uint64_t one = 1;
	uint64_t fetched = 0;
	struct fi_msg_atomic add = {.msg_iov = &(struct fi_ioc){(void *)&one, 1},
				    .iov_count = 1,
				    .addr = a.peer,
				    .rma_iov = &(struct fi_rma_ioc){window.address, 1, window.key},
				    .rma_iov_count = 1,
				    .datatype = FI_UINT64,
				    .op = FI_SUM};

	OK(fi_recv(target->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	post_rma(patterned(LONG_LENGTH, 3), LONG_LENGTH, window, 0, FI_WRITE);
	OK(fi_sendmsg(
		a.ep,
		&(struct fi_msg){.msg_iov = &(struct iovec){0}, .iov_count = 1, .addr = a.peer},
		flags));
	expect_entry(target->rx);
	expect_pattern(window.bytes, LONG_LENGTH, 3);
	expect_entries(a.tx, 2);

	post_rma(patterned(LONG_LENGTH, 4), LONG_LENGTH, window, 0, FI_WRITE);
	OK(fi_fetch_atomicmsg(a.ep, &add, &(struct fi_ioc){&fetched, 1}, NULL, 1, flags));
	expect_entries(a.tx, 2);
	expect_pattern(&fetched, sizeof(fetched), 4);
	expect_same(window.bytes, &(uint64_t){fetched + 1}, sizeof(fetched));
}

static void expect_order(uint64_t flags)
{
	struct window window = open_window(blank(LONG_LENGTH), LONG_LENGTH, READ_WRITE);

	alternate(window, flags);
	overwrite(window, flags);
	write_then_signal(window, flags);
}

Test(order, those_in_the_hints_hold_for_every_mix_of_lengths)
{
	FOR_ALL_ROUTES(.order = DATA_ORDERS)
		expect_order(0);
}

Test(order, a_short_read_waits_for_a_long_one_if_reads_alone_are_ordered)
{
	FOR_BOTH_KEYS(.order = FI_ORDER_RMA_RAR) {
		struct window window = open_window(blank(LONG_LENGTH), LONG_LENGTH, READ_WRITE);
		char *first = blank(LONG_LENGTH), second[8];

		post_rma(first, LONG_LENGTH, window, 0, FI_READ);
		post_rma(second, sizeof(second), window, 0, FI_READ);
		cr_assert_eq(expect_entry(a.tx).op_context, first);
		cr_assert_eq(expect_entry(a.tx).op_context, second);
	}
}

Test(order, a_fence_gives_the_same_without_hints)
{
	FOR_ALL_ROUTES(0)
		expect_order(FI_FENCE);
}

Test(order, a_fence_holds_back_what_follows_it_too)
{
	FOR_BOTH_KEYS(0) {
		struct window window = open_window(blank(LONG_LENGTH), LONG_LENGTH, READ_WRITE);

		/* A long message that no receive matches cannot complete. */
		OK(fi_tsend(a.ep, blank(LONG_LENGTH), LONG_LENGTH, NULL, a.peer, 1, NULL));
		post_rma(patterned(8, 1), 8, window, 0, FI_WRITE | FI_FENCE);
		post_rma(patterned(2 * SHORT_LENGTH, 2), 2 * SHORT_LENGTH, window, 8, FI_WRITE);
		/* The fence would hold a's marker too, so b's go there and back. */
		expect_tx_silence(&b);
		expect_rx_silence(&b, &a);
		expect_no_entry(a.tx);
		expect_blank(window.bytes, LONG_LENGTH);
		OK(fi_trecv(b.ep, blank(LONG_LENGTH), LONG_LENGTH, NULL, FI_ADDR_UNSPEC, 1, 0,
			    NULL));
		expect_entries(a.tx, 3);
		expect_pattern(window.bytes, 8, 1);
		expect_pattern(window.bytes + 8, 2 * SHORT_LENGTH, 2);
	}
}
