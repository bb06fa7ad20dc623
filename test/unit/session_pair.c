/* SPDX-License-Identifier: BSD-2-Clause */
#include "session_pair.h"

struct mock_worker worker;
struct weft_local us, them;
struct weft_session ours, theirs;
struct work works[2 * WEFT_QUEUE_COUNT];
unsigned cancel_count;
enum weft_dependence dependence = WEFT_NAMED_PEER;

static unsigned work_count;

void open_pair(void)
{
	mock_worker_open(&worker);
	mock_local_init(&us, &worker, 1000, 50);
	mock_local_init(&them, &worker, 2000, 60);
	weft_session_init(&ours, &us, &them.address);
	weft_session_init(&theirs, &them, &us.address);
}

void close_pair(void)
{
	mock_session_close(&ours);
	mock_session_close(&theirs);
	weft_local_destroy(&us);
	weft_local_destroy(&them);
	mock_worker_close(&worker);
}

void send_control(char name)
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

struct work *enqueue(enum weft_queue queue, char name)
{
	struct work *work = &works[work_count++];

	*work = (struct work){.pending = {.progress = progress_work, .cancel = cancel_work},
			      .name = name,
			      .packets = 1};
	weft_list_init(&work->pending.node);
	weft_session_enqueue(&ours, queue, &work->pending);
	return work;
}

struct mock_lane *our_lane(void)
{
	cr_assert_not_null(ours.link.lane);
	return mock_lane_of(ours.link.lane);
}

const char *sent(void)
{
	static char names[MOCK_PACKETS + 1];
	const struct mock_lane *lane = our_lane();

	for (size_t i = 0; i < lane->sent_count; i++)
		names[i] = *lane->sent[i].payload;
	names[lane->sent_count] = '\0';
	return names;
}

struct weft_private_data encode(struct weft_hello hello)
{
	struct weft_private_data private_data;

	weft_wire_encode_hello(&hello, &private_data);
	return private_data;
}

struct weft_hello decode(struct weft_private_data private_data)
{
	struct weft_hello hello;

	cr_assert(weft_wire_decode_hello(&private_data, &hello));
	return hello;
}

struct weft_private_data of_next_version(struct weft_hello hello)
{
	struct weft_private_data private_data = encode(hello);

	private_data.bytes[offsetof(struct weft_hello, version)]++;
	return private_data;
}

unsigned lane_event(struct weft_lane *lane, int error, struct weft_private_data private_data)
{
	struct weft_lane_event event = {.type = error ? WEFT_LANE_DOWN : WEFT_LANE_UP,
					.owner = lane->owner,
					.lane = lane,
					.error = error,
					.private_data = private_data};

	return weft_session_on_lane_event(lane->owner, &event);
}

unsigned lane_down(struct weft_lane *lane, int error)
{
	return lane_event(lane, error, (struct weft_private_data){0});
}

void be_rejected(enum weft_reject_reason reason)
{
	cr_assert_eq(weft_session_call(&ours), WEFT_SESSION_FRESH);
	cr_assert(!lane_event(ours.link.lane, FI_ECONNREFUSED,
			      encode((struct weft_hello){.reason = reason})));
	cr_assert_null(ours.link.lane);
}

unsigned offer(struct weft_session *session, struct weft_connreq *connreq)
{
	struct weft_hello hello;

	cr_assert(weft_local_screen(session->local, connreq, &hello) &&
		  weft_local_admit(session->local, connreq, &hello, NULL));
	cr_assert(weft_address_equal(&connreq->from, weft_session_address(session)));
	return weft_session_on_connreq(session, connreq, &hello);
}

unsigned request(struct weft_session *session, struct weft_private_data private_data)
{
	return offer(session, mock_connreq(&private_data));
}

enum weft_reject_reason rejection(void)
{
	return decode(mock_rejection()).reason;
}

void connect_over(unsigned transports)
{
	us.transports = transports;
	cr_assert_eq(weft_session_call(&ours), WEFT_SESSION_FRESH);
	cr_assert_eq(lane_event(ours.link.lane, 0, encode(them.hello)), WEFT_SESSION_UP);
}

void expect_death(int error, enum weft_cause cause)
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

void expect_backoff(void)
{
	cr_assert_eq(ours.link.state, WEFT_LINK_BACKOFF);
	cr_assert_leq(weft_timers_next(&worker.loop.timers), weft_link_retry_at(&ours.link));
	cr_assert(!ours.link.lane && !weft_session_has_failed(&ours));
}

enum weft_reject_reason screen_out(struct weft_private_data private_data)
{
	struct weft_hello hello;

	cr_assert(!weft_local_screen(&us, mock_connreq(&private_data), &hello));
	return rejection();
}
