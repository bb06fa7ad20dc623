/* SPDX-License-Identifier: BSD-2-Clause */
/* Sessions and their transmit queue, over a mock transport. The test plays the worker. */
#include <criterion/criterion.h>

#include "mock_transport.h"

#define JOB_KEY 0x10b
#define TICK_MS (MOCK_TIMEOUT_MS / 4)
#define FRESH_AND_UP (WEFT_SESSION_FRESH | WEFT_SESSION_UP)
#define DOWN_AND_DEAD (WEFT_SESSION_DOWN | WEFT_SESSION_DEAD)

/* Sends packets that carry its name, and counts how it ends. */
struct work {
	struct weft_pending pending;
	char name;
	unsigned packets;
	bool waits, leaves_control;
	unsigned cancels, cancelled_as;
	struct weft_failure failure;
};

static struct mock_worker worker;
static struct weft_local us, them;
static struct weft_session ours, theirs; /* The two ends of one session. */
static struct work works[2 * WEFT_QUEUE_COUNT];
static unsigned work_count, cancel_count;
static enum weft_dependence dependence = WEFT_NAMED_PEER;

static void set_up(void)
{
	mock_worker_open(&worker);
	mock_local_init(&us, &worker, 1000, 50);
	mock_local_init(&them, &worker, 2000, 60);
	us.hello.job_key = them.hello.job_key = JOB_KEY;
	weft_session_init(&ours, &us, &them.address);
	weft_session_init(&theirs, &them, &us.address);
}

static void tear_down(void)
{
	mock_session_close(&ours);
	mock_session_close(&theirs);
	mock_worker_close(&worker);
}

TestSuite(session, .init = set_up, .fini = tear_down);

static void send_control(char name)
{
	weft_session_control(&ours, &(struct weft_header){.type = WEFT_CREDIT, .length = 1}, &name);
}

static enum weft_progress progress_work(struct weft_session *session, struct weft_pending *pending)
{
	struct work *work = WEFT_CONTAINER(pending, struct work, pending);
	struct weft_header header = {.type = WEFT_EAGER, .length = 1};

	if (work->waits)
		return WEFT_WAIT;
	for (; work->packets; work->packets--)
		if (!weft_session_try_send(session, &header, &work->name, NULL))
			return WEFT_NO_ROOM;
	weft_list_remove(&pending->node);
	if (work->leaves_control)
		send_control('!');
	return WEFT_DONE;
}

static void cancel_work(struct weft_session *session, struct weft_pending *pending,
			struct weft_failure failure)
{
	struct work *work = WEFT_CONTAINER(pending, struct work, pending);

	cr_assert_null(session->link.lane,
		       "a buffer went back while its lane could still touch it");
	weft_list_remove(&pending->node);
	work->cancels++;
	work->cancelled_as = cancel_count++;
	work->failure = failure;
}

static struct work *enqueue(enum weft_queue queue, char name)
{
	struct work *work = &works[work_count++];

	*work = (struct work){.pending = {.progress = progress_work, .cancel = cancel_work},
			      .name = name,
			      .packets = 1};
	weft_list_init(&work->pending.node);
	weft_session_enqueue(&ours, queue, &work->pending);
	return work;
}

static struct mock_lane *our_lane(void)
{
	cr_assert_not_null(ours.link.lane);
	return mock_lane_of(ours.link.lane);
}

/* The names in the packets that our lane has carried. */
static const char *sent(void)
{
	static char names[MOCK_PACKETS + 1];
	const struct mock_lane *lane = our_lane();

	for (size_t i = 0; i < lane->sent_count; i++)
		names[i] = *lane->sent[i].payload;
	names[lane->sent_count] = '\0';
	return names;
}

static struct weft_private_data encode(struct weft_hello hello)
{
	struct weft_private_data private_data;

	weft_wire_encode_hello(&hello, &private_data);
	return private_data;
}

static struct weft_hello decode(struct weft_private_data private_data)
{
	struct weft_hello hello;

	cr_assert(weft_wire_decode_hello(&private_data, &hello));
	return hello;
}

static struct weft_private_data of_next_version(struct weft_hello hello)
{
	struct weft_private_data private_data = encode(hello);

	private_data.bytes[offsetof(struct weft_hello, version)]++;
	return private_data;
}

/* The lane comes up, or with an error goes down. */
static unsigned lane_event(struct weft_lane *lane, int error, struct weft_private_data private_data)
{
	struct weft_lane_event event = {.type = error ? WEFT_LANE_DOWN : WEFT_LANE_UP,
					.owner = lane->owner,
					.lane = lane,
					.error = error,
					.private_data = private_data};

	return weft_session_on_lane_event(lane->owner, &event);
}

static unsigned lane_down(struct weft_lane *lane, int error)
{
	return lane_event(lane, error, (struct weft_private_data){0});
}

static void be_rejected(enum weft_reject_reason reason)
{
	cr_assert_eq(weft_session_call(&ours), WEFT_SESSION_FRESH);
	cr_assert(!lane_event(ours.link.lane, FI_ECONNREFUSED,
			      encode((struct weft_hello){.reason = reason})));
	cr_assert_null(ours.link.lane);
}

static unsigned offer(struct weft_session *session, struct weft_connreq *connreq)
{
	struct weft_hello hello;

	cr_assert(weft_local_screen(session->local, connreq, &hello));
	cr_assert(weft_address_equal(&connreq->from, weft_session_address(session)));
	return weft_session_on_connreq(session, connreq, &hello);
}

static unsigned request(struct weft_session *session, struct weft_private_data private_data)
{
	return offer(session, mock_connreq(&private_data));
}

static enum weft_reject_reason rejection(void)
{
	return decode(mock_rejection()).reason;
}

static void connect_over(unsigned transports)
{
	us.transports = transports;
	cr_assert_eq(weft_session_call(&ours), WEFT_SESSION_FRESH);
	cr_assert_eq(lane_event(ours.link.lane, 0, encode(them.hello)), WEFT_SESSION_UP);
}

static void expect_death(int error, enum weft_cause cause)
{
	cr_assert(weft_session_has_failed(&ours) && weft_list_linked(&ours.ready_node));
	cr_assert(!weft_session_may_send(&ours) && !ours.fast_lane);
	cr_assert_eq(weft_session_advance(&ours, dependence), DOWN_AND_DEAD);
	struct weft_failure failure = weft_session_failure(&ours);
	cr_assert_eq(failure.error, error, "the error is %d, not %d", failure.error, error);
	cr_assert_eq(failure.cause, cause, "the cause is %d, not %d", failure.cause, cause);
	cr_assert(!weft_session_is_active(&ours) && !ours.link.lane &&
		  !weft_session_has_failed(&ours));
	cr_assert(!weft_list_linked(&ours.ready_node));
}

static void expect_backoff(void)
{
	cr_assert_eq(ours.link.state, WEFT_LINK_BACKOFF);
	cr_assert_leq(weft_timers_next(&worker.loop.timers), weft_link_retry_at(&ours.link));
	cr_assert(!ours.link.lane && !weft_session_has_failed(&ours));
}

/* The active side. */

Test(session, connecting_says_hello_and_sends_nothing_until_the_reply)
{
	enqueue(WEFT_Q_ORDERED, 'a');
	cr_assert_eq(weft_session_call(&ours), WEFT_SESSION_FRESH);
	cr_assert_eq(ours.link.state, WEFT_LINK_CALLING);
	cr_assert(weft_address_equal(&our_lane()->to, &them.address));

	struct weft_hello hello = decode(our_lane()->private_data);
	cr_assert(hello.port == us.address.port && hello.job_key == JOB_KEY);
	cr_assert(hello.incarnation == us.hello.incarnation && hello.attempts == 1);
	weft_session_flush(&ours);
	cr_assert_str_empty(sent());

	cr_assert_eq(lane_event(ours.link.lane, 0, encode(them.hello)), WEFT_SESSION_UP);
	cr_assert_eq(ours.remote.hello.incarnation, them.hello.incarnation);
	cr_assert(us.stats.connections[FI_WEFT_SHM] == 1 && !worker.nic.connects);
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
		cr_assert_eq(us.stats.connections[FI_WEFT_VERBS], i + 1);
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

Test(session, accepting_replies_with_a_hello_that_keeps_the_job_key_secret)
{
	cr_assert_eq(request(&ours, encode(them.hello)), FRESH_AND_UP);
	cr_assert(weft_session_may_send(&ours));
	cr_assert_eq(ours.remote.hello.incarnation, them.hello.incarnation);

	struct weft_hello reply = decode(our_lane()->private_data);
	cr_assert(reply.incarnation == us.hello.incarnation && !reply.reason && !reply.job_key);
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

static enum weft_reject_reason screen_out(struct weft_private_data private_data)
{
	struct weft_hello hello;

	cr_assert(!weft_local_screen(&us, mock_connreq(&private_data), &hello));
	return rejection();
}

Test(session, a_request_of_another_version_job_or_service_is_told_why)
{
	struct weft_hello other_job = them.hello, other_service = them.hello;

	other_job.job_key++;
	other_service.service = WEFT_DATAGRAM;
	cr_assert_eq(screen_out(of_next_version(them.hello)), WEFT_REJECT_VERSION);
	cr_assert_eq(screen_out((struct weft_private_data){4, "HTTP"}), WEFT_REJECT_VERSION);
	cr_assert_eq(screen_out(encode(other_job)), WEFT_REJECT_JOB_KEY);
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
	cr_assert(ours.epoch == 1 && ours.remote.hello.incarnation == them.hello.incarnation);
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

/* Keepalive. Its clock is the test's. */

enum {
	FIRST,
	LATER
};

static struct weft_lane *probe(int which)
{
	return ours.watchdog.probes ? ours.watchdog.probes[which].lane : NULL;
}

/* Makes all that has happened older by the time between two beats. */
static void tick(unsigned count)
{
	while (count--) {
		weft_session_advance(&ours, dependence);
		for (size_t i = 0; i < WEFT_COUNT(worker.sessions.heard.by_hash); i++)
			worker.sessions.heard.by_hash[i].at_ms -= TICK_MS;
		ours.watchdog.beat_at_ms = !!ours.watchdog.beat_at_ms;
		weft_session_advance(&ours, dependence);
	}
}

static void start_over_nic(void)
{
	us.transports = WEFT_VERBS;
	cr_assert_eq(weft_session_call(&ours), WEFT_SESSION_FRESH);
}

Test(session, keepalive_asks_once_a_tick_and_only_after_a_peer_that_is_awaited)
{
	connect_over(WEFT_VERBS);
	tick(8);
	cr_assert(!our_lane()->keepalives && weft_session_may_send(&ours));
	dependence = WEFT_AWAITED_PEER;
	tick(2);
	cr_assert_leq(weft_timers_next(&worker.loop.timers), weft_clock_ms() + TICK_MS);
	cr_assert_eq(our_lane()->keepalives, 2);
}

Test(session, a_transport_that_tells_of_death_itself_needs_no_ticks)
{
	dependence = WEFT_AWAITED_PEER;
	connect_over(WEFT_SHM);
	tick(2);
	cr_assert_eq(weft_timers_next(&worker.loop.timers), WEFT_NEVER);
	cr_assert_eq(our_lane()->keepalives, 0);
}

Test(session, a_silent_host_is_probed_and_given_up_after_the_timeout)
{
	start_over_nic();
	tick(1);
	cr_assert_null(probe(FIRST));
	tick(3);
	cr_assert(!weft_session_has_failed(&ours) && probe(FIRST) == &worker.nic.lanes[1].lane);
	cr_assert(worker.nic.connects == 4 && mock_open_lanes(&worker.nic) == 3);
	cr_assert_eq(mock_lane_of(probe(FIRST))->to.port, 0);
	tick(1);
	expect_death(FI_EHOSTUNREACH, WEFT_CAUSE_NO_ANSWER);
	cr_assert_eq(mock_open_lanes(&worker.nic), 0);
}

Test(session, a_host_that_refuses_probes_is_waited_for_past_the_timeout)
{
	start_over_nic();
	for (int i = 0; i < 5; i++) {
		tick(i ? 3 : 2);
		cr_assert_not_null(probe(FIRST));
		ours.deadline_ms = 0;
		cr_assert_eq(lane_down(probe(FIRST), FI_ECONNREFUSED), 0);
		cr_assert(!weft_session_has_failed(&ours) && ours.deadline_ms >= MOCK_TIMEOUT_MS);
	}
	tick(2);
	cr_assert_eq(lane_event(ours.link.lane, 0, encode(them.hello)), WEFT_SESSION_UP);
	cr_assert_eq(mock_open_lanes(&worker.nic), 1);
}

Test(session, a_probe_that_fails_otherwise_proves_nothing)
{
	start_over_nic();
	tick(4);
	weft_session_on_lane_failure(probe(LATER));
	lane_down(probe(LATER), FI_EHOSTUNREACH);
	cr_assert(!weft_session_has_failed(&ours) && !probe(LATER) && probe(FIRST));
	tick(1);
	expect_death(FI_EHOSTUNREACH, WEFT_CAUSE_NO_ANSWER);
}

Test(session, any_request_from_a_host_shows_that_it_lives)
{
	start_over_nic();
	for (int i = 0; i < 8; i++) {
		screen_out((struct weft_private_data){0});
		tick(1);
	}
	cr_assert(!weft_session_has_failed(&ours) && worker.nic.connects == 1);
	tick(4);
	expect_death(FI_EHOSTUNREACH, WEFT_CAUSE_NO_ANSWER);
}

Test(session, our_own_pauses_are_not_held_against_a_host)
{
	start_over_nic();
	/* Each tick is overdue by as long as the machine has run. */
	tick(4);
	cr_assert_not_null(probe(LATER));
	/* The probe leaves only with the poll just before the last tick. */
	probe(LATER)->advanced_at_ms = WEFT_NEVER;
	tick(1);
	cr_assert(!weft_session_has_failed(&ours));
	probe(LATER)->advanced_at_ms = 0;
	tick(1);
	expect_death(FI_EHOSTUNREACH, WEFT_CAUSE_NO_ANSWER);
}

/* The transmit queue. */

static bool is_due(void)
{
	return worker.sessions.due.next == &ours.txq.due_node;
}

Test(session, a_flush_serves_the_queues_in_order_and_leaves_started_work_alone)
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

Test(session, a_full_lane_keeps_the_order_and_the_session_due)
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

Test(session, work_that_waits_holds_up_only_its_own_queue_and_the_fast_lane)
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

Test(session, a_barrier_closes_the_fast_lane)
{
	connect_over(WEFT_SHM);
	ours.txq.bars = 1;
	weft_session_flush(&ours);
	cr_assert_null(ours.fast_lane);
	ours.txq.bars = 0;
	weft_session_flush(&ours);
	cr_assert_eq(ours.fast_lane, ours.link.lane);
}

Test(session, polled_work_lets_nobody_sleep)
{
	connect_over(WEFT_SHM);
	our_lane()->room = 0;
	enqueue(WEFT_Q_POLLED, 'p')->waits = true;
	weft_session_flush(&ours);
	cr_assert(is_due() && !weft_sessions_await_room(&worker.sessions));
}

Test(session, control_packets_keep_their_order_and_go_ahead_of_messages)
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

Test(session, a_control_packet_that_work_leaves_waiting_is_not_overtaken)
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

Test(session, a_control_packet_that_cannot_be_kept_fails_the_session)
{
	connect_over(WEFT_SHM);
	our_lane()->room = 0;
	/* It is larger than any of the mock's buffers. */
	weft_session_control(&ours, &(struct weft_header){.length = UINT16_MAX}, NULL);
	expect_death(FI_ENOMEM, WEFT_CAUSE_RESOURCES);
}

Test(session, a_segment_is_gathered_and_waits_for_company_until_the_flush)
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
