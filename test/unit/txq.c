/* SPDX-License-Identifier: BSD-2-Clause */
/* A session's transmit queue. */
#include "session_pair.h"

TestSuite(txq, .init = open_pair, .fini = close_pair);

static bool is_due(void)
{
	return worker.sessions.due.next == &ours.txq.due_node;
}

Test(txq, a_flush_serves_the_queues_in_order_and_leaves_started_work_alone)
{
	connect_over(WEFT_SHM);
	for (enum weft_queue queue = WEFT_Q_DEFERRED; queue--;) {
		enqueue(queue, (char)('a' + queue));
		enqueue(queue, (char)('A' + queue));
	}
	weft_session_flush(&ours);
	cr_assert_str_eq(sent(), "aAbBcCdDeEfFgGhH");
	cr_assert(ours.fast_lane == ours.link.lane && !is_due());
}

Test(txq, a_full_lane_keeps_the_order_and_the_session_due)
{
	connect_over(WEFT_SHM);
	our_lane()->room = 1;
	enqueue(WEFT_Q_ORDERED, 'a')->packets = 3;
	enqueue(WEFT_Q_ORDERED, 'b');
	enqueue(WEFT_Q_BULK, 'c');
	weft_session_start(&ours);
	for (size_t count = 1; count < 5; count++) {
		cr_assert(our_lane()->sent_count == count && is_due() && !ours.fast_lane);
		cr_assert(weft_sessions_await_room(&worker.sessions));
		our_lane()->room = 1;
		cr_assert(!weft_sessions_await_room(&worker.sessions),
			  "room that has come wakes nobody");
		weft_sessions_flush(&worker.sessions);
	}
	cr_assert_str_eq(sent(), "aaabc");
	cr_assert(ours.fast_lane == ours.link.lane && !is_due());
}

Test(txq, work_that_waits_holds_up_only_its_own_queue_and_the_fast_lane)
{
	connect_over(WEFT_SHM);
	struct work *first = enqueue(WEFT_Q_ORDERED, 'a');

	first->waits = true;
	enqueue(WEFT_Q_ORDERED, 'b');
	enqueue(WEFT_Q_BULK, 'c');
	weft_session_flush(&ours);
	cr_assert_str_eq(sent(), "c");
	cr_assert(!ours.fast_lane && !is_due());
	first->waits = false;
	weft_session_flush(&ours);
	cr_assert_str_eq(sent(), "cab");
}

Test(txq, a_barrier_closes_the_fast_lane)
{
	connect_over(WEFT_SHM);
	ours.txq.bars = 1;
	weft_session_flush(&ours);
	cr_assert_null(ours.fast_lane);
	ours.txq.bars = 0;
	weft_session_flush(&ours);
	cr_assert_eq(ours.fast_lane, ours.link.lane);
}

Test(txq, polled_work_lets_nobody_sleep)
{
	connect_over(WEFT_SHM);
	our_lane()->room = 0;
	enqueue(WEFT_Q_POLLED, 'p')->waits = true;
	weft_session_flush(&ours);
	cr_assert(is_due() && !weft_sessions_await_room(&worker.sessions));
}

Test(txq, control_packets_keep_their_order_and_go_ahead_of_messages)
{
	connect_over(WEFT_SHM);
	enqueue(WEFT_Q_ORDERED, 'a');
	our_lane()->room = 1;
	send_control('1');
	send_control('2');
	our_lane()->room = MOCK_PACKETS;
	send_control('3');
	cr_assert_str_eq(sent(), "1");
	cr_assert(ours.txq.unflushed == 2 && weft_gauge_read(&worker.loop.unflushed) == 2 &&
		  is_due());
	weft_sessions_flush(&worker.sessions);
	cr_assert_str_eq(sent(), "123a");
	cr_assert_eq(ours.txq.unflushed, 0);
}

Test(txq, a_control_packet_that_work_leaves_waiting_is_not_overtaken)
{
	connect_over(WEFT_SHM);
	our_lane()->room = 1;
	enqueue(WEFT_Q_ORDERED, 'a')->leaves_control = true;
	/* It needs no room, as a transfer by the processor would not. */
	enqueue(WEFT_Q_ORDERED, 'b')->packets = 0;
	weft_session_flush(&ours);
	cr_assert(weft_session_oldest(&ours, WEFT_Q_ORDERED) && is_due() && !ours.fast_lane);
	our_lane()->room = 1;
	weft_session_flush(&ours);
	cr_assert_str_eq(sent(), "a!");
	cr_assert_null(weft_session_oldest(&ours, WEFT_Q_ORDERED));
}

Test(txq, a_control_packet_that_cannot_be_kept_fails_the_session)
{
	connect_over(WEFT_SHM);
	our_lane()->room = 0;
	/* It is larger than any of the mock's buffers. */
	weft_session_control(&ours, &(struct weft_header){.length = UINT16_MAX}, NULL);
	expect_death(FI_ENOMEM, WEFT_CAUSE_RESOURCES);
}

Test(txq, a_segment_is_gathered_and_waits_for_company_until_the_flush)
{
	struct weft_iov buffer = {.iov = {{"abc", 3}, {"defg", 4}}, .count = 2, .length = 7};

	connect_over(WEFT_VERBS);
	cr_assert(weft_session_try_segment(&ours, &(struct weft_header){.length = 4}, &buffer, 1,
					   NULL));
	cr_assert_str_eq(our_lane()->sent->payload, "bcde");
	cr_assert(our_lane()->sent->more && !worker.nic.flushes);
	weft_session_flush(&ours);
	cr_assert_eq(worker.nic.flushes, 1);
}
