/* SPDX-License-Identifier: BSD-2-Clause */
/* How a session calls, accepts, fails and closes. */
#include "session_pair.h"

TestSuite(session, .init = open_pair, .fini = close_pair);

/* The active side. */

Test(session, connecting_says_hello_and_sends_nothing_until_the_reply)
{
	enqueue(WEFT_Q_ORDERED, 'a');
	cr_assert_eq(weft_session_call(&ours), WEFT_SESSION_FRESH);
	cr_assert_eq(ours.link.state, WEFT_LINK_CALLING);
	cr_assert(weft_address_equal(&our_lane()->to, &them.address));

	struct weft_hello hello = decode(our_lane()->private_data);
	cr_assert(hello.port == us.address.port);
	cr_assert(hello.incarnation == us.hello.incarnation && hello.attempts == 1);
	weft_session_flush(&ours);
	cr_assert_str_empty(sent());

	cr_assert_eq(lane_event(ours.link.lane, 0, encode(them.hello)), WEFT_SESSION_UP);
	cr_assert_eq(ours.remote.incarnation, them.hello.incarnation);
	cr_assert(us.traffic.connections[WEFT_OVER_SHM] == 1 && !worker.nic.connects);
	weft_session_flush(&ours);
	cr_assert_str_eq(sent(), "a");
}

Test(session, a_peer_that_is_not_there_yet_is_tried_ever_more_rarely)
{
	static const uint64_t delays_ms[] = {1, 3, 7, 15, 31, 63, 127, 200, 200};
	struct work *work = enqueue(WEFT_Q_ORDERED, 'a');

	worker.shm.connect_status = worker.nic.connect_status = -FI_ECONNREFUSED;
	for (size_t i = 0; i < WEFT_COUNT(delays_ms); i++) {
		cr_assert_eq(weft_session_call(&ours), 0);
		expect_backoff();
		cr_assert_eq(ours.link.delay_ms, delays_ms[i]);
	}
	worker.shm.connect_status = 0;
	connect_over(WEFT_SHM);
	cr_assert(!weft_session_advance(&ours, dependence) && !work->cancels);
	cr_assert_eq(decode(our_lane()->private_data).attempts, WEFT_COUNT(delays_ms) + 1);
}

Test(session, only_an_attempt_that_began_after_the_deadline_is_the_last)
{
	struct work *work = enqueue(WEFT_Q_ORDERED, 'a');

	weft_session_call(&ours);
	ours.deadline_ms = ours.link.since_ms--;
	lane_down(ours.link.lane, FI_ECONNREFUSED);
	expect_backoff();

	weft_session_call(&ours);
	lane_down(ours.link.lane, FI_ECONNREFUSED);
	expect_death(FI_ECONNREFUSED, WEFT_CAUSE_NO_ANSWER);
	cr_assert(work->cancels == 1 && us.stats.connection_errors == 1);
}

Test(session, a_peer_that_was_up_once_gets_no_time_to_come_back)
{
	connect_over(WEFT_SHM);
	mock_session_close(&ours);
	worker.shm.connect_status = -FI_ECONNREFUSED;
	weft_session_call(&ours);
	expect_death(FI_ECONNREFUSED, WEFT_CAUSE_NO_ANSWER);
}

Test(session, a_busy_peer_is_tried_again_even_after_the_deadline)
{
	be_rejected(WEFT_REJECT_RETRY);
	ours.deadline_ms = 0;
	be_rejected(WEFT_REJECT_RETRY);
	expect_backoff();

	worker.shm.connect_status = -FI_EAGAIN;
	weft_session_call(&ours);
	expect_backoff();
	cr_assert_eq(worker.nic.connects, 0);
}

Test(session, other_rejections_are_final)
{
	be_rejected(WEFT_REJECT_REFUSED);
	expect_death(FI_ECONNREFUSED, WEFT_CAUSE_REJECTED);
	be_rejected(WEFT_REJECT_JOB_KEY);
	expect_death(FI_EACCES, WEFT_CAUSE_JOB_KEY);
	be_rejected(WEFT_REJECT_STRANGER);
	expect_death(FI_EACCES, WEFT_CAUSE_STRANGER);
	be_rejected(WEFT_REJECT_VERSION);
	expect_death(FI_ENOPROTOOPT, WEFT_CAUSE_VERSION);
}

Test(session, a_peer_that_one_transport_does_not_reach_is_left_to_the_next)
{
	static const int statuses[] = {-FI_ECONNREFUSED, -FI_EACCES};

	for (unsigned i = 0; i < WEFT_COUNT(statuses); i++) {
		worker.shm.connect_status = statuses[i];
		connect_over(WEFT_SHM | WEFT_VERBS);
		cr_assert_eq(worker.shm.connects, i + 1);
		cr_assert_eq(ours.link.lane->iface, &worker.nic.iface);
		cr_assert_eq(us.traffic.connections[WEFT_OVER_VERBS], i + 1);
		mock_session_close(&ours);
	}
}

Test(session, a_lack_of_resources_is_not_left_to_the_next_transport)
{
	worker.shm.connect_status = -FI_ENOMEM;
	weft_session_call(&ours);
	expect_death(FI_ENOMEM, WEFT_CAUSE_RESOURCES);
	cr_assert_eq(worker.nic.connects, 0);
}

Test(session, a_reply_of_another_version_or_protocol_is_final)
{
	const struct weft_private_data replies[] = {of_next_version(them.hello), {4, "HTTP"}};

	for (size_t i = 0; i < WEFT_COUNT(replies); i++) {
		weft_session_call(&ours);
		cr_assert_eq(lane_event(ours.link.lane, 0, replies[i]), 0);
		expect_death(FI_ENOPROTOOPT, WEFT_CAUSE_VERSION);
	}
}

/* The passive side. */

Test(session, accepting_replies_with_a_hello)
{
	cr_assert_eq(request(&ours, encode(them.hello)), FRESH_AND_UP);
	cr_assert(weft_session_may_send(&ours));
	cr_assert_eq(ours.remote.incarnation, them.hello.incarnation);

	struct weft_hello reply = decode(our_lane()->private_data);
	cr_assert(reply.incarnation == us.hello.incarnation && !reply.reason);
}

Test(session, an_accepted_lane_carries_nothing_until_it_is_up)
{
	worker.shm.accept_status = -FI_EINPROGRESS;
	cr_assert_eq(request(&ours, encode(them.hello)), WEFT_SESSION_FRESH);
	cr_assert_eq(ours.link.state, WEFT_LINK_ACCEPTING);
	send_control('c');
	weft_session_flush(&ours);
	cr_assert_str_empty(sent());

	cr_assert_eq(lane_event(ours.link.lane, 0, (struct weft_private_data){0}), WEFT_SESSION_UP);
	weft_session_flush(&ours);
	cr_assert_str_eq(sent(), "c");
}

Test(session, an_accept_that_fails_leaves_our_own_request_alone)
{
	weft_session_call(&ours);
	struct weft_lane *own = ours.link.lane;

	worker.shm.accept_status = -FI_ENOMEM;
	cr_assert_eq(request(&ours, encode(them.hello)), 0);
	cr_assert(weft_session_is_calling(&ours) && ours.link.lane == own && own->owner);
}

Test(session, a_request_of_another_version_or_service_is_told_why)
{
	struct weft_hello other_service = them.hello;

	other_service.service = WEFT_DATAGRAM;
	cr_assert_eq(screen_out(of_next_version(them.hello)), WEFT_REJECT_VERSION);
	cr_assert_eq(screen_out((struct weft_private_data){4, "HTTP"}), WEFT_REJECT_VERSION);
	cr_assert_eq(screen_out(encode(other_service)), WEFT_REJECT_REFUSED);
}

Test(session, a_closing_endpoint_takes_no_new_peer)
{
	us.closing = FI_SEND | FI_RECV;
	cr_assert_eq(request(&ours, encode(them.hello)), 0);
	cr_assert_eq(rejection(), WEFT_REJECT_REFUSED);
	cr_assert(!weft_session_is_active(&ours));
}

Test(session, a_request_with_too_large_an_mtu_has_us_connect_instead)
{
	struct weft_private_data hello = encode(them.hello);
	struct weft_connreq *connreq = mock_connreq(&hello);

	connreq->exceeds_mtu = true;
	cr_assert_eq(offer(&ours, connreq), WEFT_SESSION_WANTED);
	cr_assert_eq(rejection(), WEFT_REJECT_RETRY);
}

/* Both ends connect at once, and each gets the other's request before any reply. */
static void cross(struct weft_session *winner, struct weft_session *loser)
{
	weft_session_call(winner);
	weft_session_call(loser);
	struct mock_lane *kept = mock_lane_of(winner->link.lane),
			 *lost = mock_lane_of(loser->link.lane);

	cr_assert_eq(request(winner, lost->private_data), 0);
	cr_assert_eq(rejection(), WEFT_REJECT_RETRY);
	cr_assert_eq(request(loser, kept->private_data), FRESH_AND_UP);
	cr_assert_eq(lane_event(&kept->lane, 0, mock_lane_of(loser->link.lane)->private_data),
		     WEFT_SESSION_UP);
	cr_assert(weft_session_may_send(winner) && weft_session_may_send(loser));
	cr_assert(winner->link.lane == &kept->lane && !lost->lane.owner);
	cr_assert_eq(mock_open_lanes(&worker.shm), 2);
}

Test(session, of_crossing_requests_ours_wins_if_our_incarnation_is_higher)
{
	us.hello.incarnation = them.hello.incarnation + 1;
	cross(&ours, &theirs);
}

Test(session, of_crossing_requests_ours_loses_if_it_is_lower_and_our_work_takes_the_other_lane)
{
	us.hello.incarnation = them.hello.incarnation - 1;
	enqueue(WEFT_Q_ORDERED, 'a');
	cross(&theirs, &ours);
	weft_session_flush(&ours);
	cr_assert_str_eq(sent(), "a");
}

Test(session, a_request_ends_a_backoff_whoever_would_win)
{
	us.hello.incarnation = them.hello.incarnation + 1;
	be_rejected(WEFT_REJECT_RETRY);
	cr_assert_eq(request(&ours, encode(them.hello)), FRESH_AND_UP);
	cr_assert(!weft_session_advance(&ours, dependence) && !ours.timer.place);
}

Test(session, a_request_that_is_no_newer_than_the_lane_does_it_no_harm)
{
	them.hello.attempts = 5;
	connect_over(WEFT_SHM);
	for (; them.hello.attempts > 3; them.hello.attempts--) {
		cr_assert_eq(request(&ours, encode(them.hello)), 0);
		cr_assert_eq(rejection(), WEFT_REJECT_RETRY);
		cr_assert(weft_session_may_send(&ours));
	}
}

/* The peer is told to retry until the old lane has been reaped. */
static void expect_replacement(void)
{
	for (int i = 0; i < 2; i++) {
		cr_assert_eq(request(&ours, encode(them.hello)), 0);
		cr_assert_eq(rejection(), WEFT_REJECT_RETRY);
	}
	expect_death(FI_ECONNRESET, WEFT_CAUSE_PEER_LOST);
	cr_assert_eq(request(&ours, encode(them.hello)), FRESH_AND_UP);
	cr_assert(ours.epoch == 1 && ours.remote.incarnation == them.hello.incarnation);
}

Test(session, a_restarted_peer_gets_a_new_lane_and_none_of_the_old_work)
{
	them.hello.attempts = 5;
	connect_over(WEFT_SHM);
	struct work *work = enqueue(WEFT_Q_ORDERED, 'a');

	them.hello.incarnation--;
	them.hello.attempts = 1;
	expect_replacement();
	weft_session_flush(&ours);
	cr_assert(work->cancels == 1 && !*sent());
}

Test(session, a_newer_request_shows_that_the_peer_has_lost_the_lane)
{
	connect_over(WEFT_SHM);
	them.hello.attempts++;
	expect_replacement();
}

Test(session, our_work_outlives_an_accepted_lane_that_never_came_up)
{
	struct work *unstarted = enqueue(WEFT_Q_ORDERED, 'a'), *started = enqueue(WEFT_Q_GET, 'g');

	worker.shm.accept_status = -FI_EINPROGRESS;
	request(&ours, encode(them.hello));
	lane_down(ours.link.lane, FI_ECONNRESET);
	cr_assert_eq(weft_session_advance(&ours, dependence), WEFT_SESSION_DOWN);
	expect_backoff();
	cr_assert(started->cancels == 1 && !unstarted->cancels);

	connect_over(WEFT_SHM);
	weft_session_flush(&ours);
	cr_assert_str_eq(sent(), "a");
}

/* Failure and closing. */

Test(session, a_failure_cancels_all_work_once_and_the_furthest_on_first)
{
	static const enum weft_queue order[] = {WEFT_Q_OUTSTANDING, WEFT_Q_UNACKED, WEFT_Q_BULK,
						WEFT_Q_LOOKUP,	    WEFT_Q_GET,	    WEFT_Q_CONTROL,
						WEFT_Q_ACK,	    WEFT_Q_POLLED,  WEFT_Q_ORDERED};

	cr_assert_eq(WEFT_COUNT(order) + 2, WEFT_QUEUE_COUNT, "two queues are only for streams");
	connect_over(WEFT_SHM);
	for (size_t i = 0; i < 2 * WEFT_COUNT(order); i++)
		enqueue(order[i / 2], 'a');
	send_control('c');
	weft_session_on_lane_failure(ours.link.lane);
	cr_assert_eq(cancel_count, 0, "the caller may be in the midst of that work");

	expect_death(FI_EHOSTUNREACH, WEFT_CAUSE_PEER_LOST);
	for (size_t i = 0; i < 2 * WEFT_COUNT(order); i++) {
		cr_assert(works[i].cancels == 1 && works[i].cancelled_as == i, "work %zu", i);
		cr_assert_eq(works[i].failure.error, FI_EHOSTUNREACH);
	}
	cr_assert(!ours.txq.unflushed && !mock_open_lanes(&worker.shm));
}

Test(session, the_first_failure_counts_and_nothing_is_sent_after_it)
{
	connect_over(WEFT_SHM);
	weft_session_flush(&ours);
	enqueue(WEFT_Q_ORDERED, 'a');
	weft_session_schedule(&ours);
	weft_session_deafen(&ours, (struct weft_failure){FI_EIO, WEFT_CAUSE_MALFORMED});
	lane_down(ours.link.lane, FI_ECONNRESET);
	send_control('c');
	weft_session_start(&ours);
	cr_assert(!*sent() && !weft_session_receives(&ours) &&
		  weft_list_empty(&worker.sessions.due));

	expect_death(FI_EIO, WEFT_CAUSE_MALFORMED);
	cr_assert(weft_session_receives(&ours), "the next lane would be ignored");
}

Test(session, a_peer_that_left_on_purpose_is_no_error)
{
	connect_over(WEFT_SHM);
	lane_down(ours.link.lane, FI_ESHUTDOWN);
	expect_death(FI_ECONNRESET, WEFT_CAUSE_PEER_CLOSED);
	cr_assert_eq(us.stats.connection_errors, 0);

	connect_over(WEFT_SHM);
	lane_down(ours.link.lane, FI_ECONNRESET);
	expect_death(FI_ECONNRESET, WEFT_CAUSE_PEER_LOST);
	cr_assert_eq(us.stats.connection_errors, 1);
}

Test(session, a_connected_endpoint_gets_one_attempt_and_keeps_its_data)
{
	us.service = us.hello.service = WEFT_CONNECTED;
	weft_hello_set_data(&us.hello, "connection data", 16);
	weft_session_call(&ours);
	struct weft_hello hello = decode(our_lane()->private_data);

	cr_assert_arr_eq(hello.data, "connection data", 16);
	lane_down(ours.link.lane, FI_ECONNREFUSED);
	expect_death(FI_ECONNREFUSED, WEFT_CAUSE_NO_ANSWER);
	cr_assert_eq(ours.state, WEFT_SESSION_CLOSED);
}

Test(session, draining_waits_for_what_is_owed_and_needs_no_fin_if_a_commit_delivers)
{
	cr_assert(weft_session_drain(&ours));
	connect_over(WEFT_SHM);
	our_lane()->room = 0;
	send_control('c');
	cr_assert(!weft_session_drain(&ours));
	our_lane()->room = MOCK_PACKETS;
	weft_session_flush(&ours);
	enqueue(WEFT_Q_ACK, 'a');
	cr_assert(!weft_session_drain(&ours));
	weft_session_flush(&ours);
	cr_assert(weft_session_drain(&ours));
	cr_assert_eq(our_lane()->sent_count, 2);
}

static void drain_with_fin(void)
{
	struct mock_lane *lane = our_lane();

	lane->room = 0;
	cr_assert(!weft_session_drain(&ours));
	lane->room = MOCK_PACKETS;
	cr_assert(!weft_session_drain(&ours));
	cr_assert(!weft_session_drain(&ours));
	cr_assert(lane->sent_count == 1 && lane->sent->header.type == WEFT_FIN);
	weft_complete(lane->sent->completion, WEFT_SUCCESS);
	cr_assert(weft_session_drain(&ours));
}

Test(session, draining_a_nic_waits_for_one_fin_to_arrive_on_each_lane)
{
	for (int i = 0; i < 2; i++) {
		connect_over(WEFT_VERBS);
		drain_with_fin();
		mock_session_close(&ours);
	}
}

Test(session, a_peer_that_has_sent_its_fin_needs_none)
{
	connect_over(WEFT_VERBS);
	ours.remote.has_closed = true;
	cr_assert(weft_session_drain(&ours));
	cr_assert_eq(our_lane()->sent_count, 0);
}
