/* SPDX-License-Identifier: BSD-2-Clause */
/* The active side: connects, and tries again until the deadline. */
#include "internal.h"

/* The kernels give up on a handshake in which one side does not poll, but not before this. */
#define STALE_ATTEMPT_MS 30000

/* We may not have been polling, so only a fresh attempt that began after the deadline is last. */
static bool deserves_retry(const struct weft_conn *conn, int error)
{
	return conn->attempted_at_ms < conn->deadline_ms ||
	       (error != FI_EHOSTUNREACH &&
		weft_clock_ms() - conn->attempted_at_ms > STALE_ATTEMPT_MS);
}

/* An attempt has failed before the peer's worker could reply to it. */
static void on_no_reply(struct weft_conn *conn, int error)
{
	bool may_come_up = error == FI_ECONNREFUSED || error == FI_ECONNRESET ||
			   error == FI_EHOSTUNREACH || error == FI_ENETUNREACH;

	if (error != FI_EHOSTUNREACH)
		conn->silent_ticks = 0;
	if (error == FI_EHOSTUNREACH || error == FI_ENETUNREACH)
		weft_conn_change_path(conn);
	if (may_come_up && weft_transports_cannot_reach(conn->local->transports,
							&conn->local->address, &conn->address))
		weft_conn_set_failed(conn, FI_EHOSTUNREACH, WEFT_CAUSE_NO_ROUTE);
	else if (error == FI_EAGAIN || (may_come_up && deserves_retry(conn, error)))
		weft_conn_back_off(conn);
	else if (may_come_up)
		weft_conn_set_failed(conn, error, WEFT_CAUSE_NO_ANSWER);
	else if (error == EDESTADDRREQ)
		weft_conn_set_failed(conn, FI_EHOSTUNREACH, WEFT_CAUSE_NO_HINT);
	else if (error == FI_EACCES)
		weft_conn_set_failed(conn, error, WEFT_CAUSE_JOB_KEY);
	else if (error == FI_ENOPROTOOPT)
		weft_conn_set_failed(conn, error, WEFT_CAUSE_VERSION);
	else
		weft_conn_set_failed(conn, error, WEFT_CAUSE_RESOURCES);
}

/* Only the lack of a listener proves that the peer is gone. The beats decide when to give up. */
static void on_no_resumption(struct weft_conn *conn, bool nobody_listens)
{
	if (nobody_listens && weft_conn_trusts_path(conn))
		weft_conn_set_failed(conn, FI_ECONNRESET, WEFT_CAUSE_PEER_LOST);
	else if (!weft_conn_change_path(conn) &&
		 conn->iface->ops->diagnose(conn->iface) == WEFT_CAUSE_DEVICE_FAILED)
		weft_conn_set_failed(conn, FI_ECONNABORTED, WEFT_CAUSE_DEVICE_FAILED);
	else
		weft_conn_back_off(conn);
}

static void ask_to_resume(struct weft_conn *conn)
{
	struct weft_lane *lane;

	weft_conn_start_healing(conn);
	conn->session.attempts++;
	struct weft_hello hello = weft_session_hello(conn);
	hello.job_key = conn->local->hello.job_key;
	if (weft_conn_call(conn, conn->path, &hello, &lane))
		on_no_resumption(conn, false);
	else
		weft_conn_use_lane(conn, lane, WEFT_CONN_CONNECTING);
}

static unsigned uncapped_transports(const struct weft_local *local)
{
	unsigned transports = local->transports;

	for (unsigned i = 0; i < FI_WEFT_TRANSPORT_COUNT; i++)
		if (local->cm->ifaces->all[i] == weft_local_capped_iface(local))
			transports &= ~(1U << i);
	return transports;
}

/* Without room under the cap, the peer may still be reached by another transport. */
static unsigned ask_for_first_lane(struct weft_conn *conn, bool has_room)
{
	struct weft_local *local = conn->local;
	unsigned transports = has_room ? local->transports : uncapped_transports(local);
	struct weft_lane *lane;

	weft_conn_activate(conn);
	/* A connected endpoint's hello holds the application's data in this place. */
	if (local->service != WEFT_CONNECTED)
		local->hello.attempts++;
	int status = weft_conn_call_first(conn, transports, &lane);
	conn->state = WEFT_CONN_CONNECTING;
	conn->attempted_at_ms = weft_clock_ms();
	if (!has_room && (status == -FI_ECONNREFUSED || status == -FI_EACCES))
		weft_conn_wait_for_turn(conn);
	else if (status)
		on_no_reply(conn, -status);
	if (status)
		return 0;
	unsigned events = weft_conn_use_lane(conn, lane, WEFT_CONN_CONNECTING);
	if (!lane->is_loop)
		return events;
	conn->remote = local->hello;
	conn->lacks_window = conn->withheld_window;
	return events | weft_conn_go_up(conn);
}

unsigned weft_conn_connect(struct weft_conn *conn)
{
	bool has_room = weft_conn_may_attempt(conn);

	if (!conn->session.id)
		return ask_for_first_lane(conn, has_room);
	if (has_room)
		ask_to_resume(conn);
	else
		weft_conn_wait_for_turn(conn);
	return 0;
}

unsigned weft_conn_connect_by(struct weft_conn *conn, uint64_t deadline_ms)
{
	weft_conn_activate(conn);
	conn->state = WEFT_CONN_BACKOFF;
	conn->deadline_ms = deadline_ms;
	return weft_conn_connect(conn);
}

static void on_reject(struct weft_conn *conn, const struct weft_hello *reply)
{
	if (reply->version != WEFT_WIRE_VERSION || reply->reason == WEFT_REJECT_VERSION) {
		weft_warn(FI_LOG_EP_CTRL, "%s speaks wire version %u, and we speak %u",
			  weft_address_text(&conn->address).text, reply->version,
			  WEFT_WIRE_VERSION);
		weft_conn_set_failed(conn, FI_ENOPROTOOPT, WEFT_CAUSE_VERSION);
	} else if (reply->reason == WEFT_REJECT_RETRY) {
		conn->silent_ticks = 0;
		weft_conn_back_off(conn);
	} else if (reply->reason == WEFT_REJECT_JOB_KEY) {
		weft_conn_set_failed(conn, FI_EACCES, WEFT_CAUSE_JOB_KEY);
	} else {
		conn->remote = *reply;
		weft_conn_set_failed(conn, FI_ECONNREFUSED, WEFT_CAUSE_REJECTED);
	}
}

static unsigned on_reply(struct weft_conn *conn, const struct weft_lane_event *event)
{
	struct weft_hello reply;
	bool understood = weft_wire_decode_hello(&event->private_data, &reply);

	if (event->type == WEFT_LANE_UP && understood && reply.version == WEFT_WIRE_VERSION) {
		weft_conn_join_rail(conn, conn->lane, reply.rail);
		unsigned events = weft_conn_go_up(conn);
		conn->remote = reply;
		conn->lacks_window = reply.withholds_window;
		weft_session_join(conn, &reply);
		return events;
	}
	if (event->nobody_listens && weft_conn_distrust_hint(conn))
		return 0;
	weft_conn_drop_lane(conn);
	if (understood && (reply.reason != WEFT_REJECT_NONE || reply.version != WEFT_WIRE_VERSION))
		on_reject(conn, &reply);
	else
		on_no_reply(conn, event->type == WEFT_LANE_UP ? FI_ENOPROTOOPT : event->error);
	return 0;
}

/* Any other reason comes from somebody who has taken the peer's place. */
static void on_refused_resumption(struct weft_conn *conn, const struct weft_hello *reply)
{
	if (reply->reason == WEFT_REJECT_RETRY) {
		conn->session.silent_ms = 0;
		weft_conn_back_off(conn);
	} else if (reply->reason == WEFT_REJECT_SESSION_LOST) {
		weft_session_lose(conn);
	} else {
		on_no_resumption(conn, true);
	}
}

static unsigned resume(struct weft_conn *conn, uint32_t taken_by_peer)
{
	unsigned events = weft_session_resume(conn, taken_by_peer);

	if (events)
		weft_stripes_seek_home(conn);
	return events;
}

static unsigned on_resumption(struct weft_conn *conn, const struct weft_lane_event *event)
{
	struct weft_hello reply;
	bool understood = weft_wire_decode_hello(&event->private_data, &reply);

	if (event->type == WEFT_LANE_UP && understood && reply.service == WEFT_RESUMED &&
	    reply.resume.session == conn->session.id) {
		unsigned events = weft_session_catch_up(conn, &reply);

		weft_conn_join_rail(conn, conn->lane, reply.rail);
		events |= weft_session_revive(conn);
		return events | resume(conn, reply.resume.taken);
	}
	weft_conn_drop_lane(conn);
	if (understood)
		on_refused_resumption(conn, &reply);
	else
		on_no_resumption(conn, event->nobody_listens || event->type == WEFT_LANE_UP);
	return 0;
}

/* A peer that was killed and one whose lane broke look alike, until we call. */
static void on_disconnect(struct weft_conn *conn, int error)
{
	bool was_never_used = conn->provisional && error == FI_ECONNREFUSED &&
			      !weft_list_linked(&conn->session.healing_node);

	conn->fin_received |= error == FI_ESHUTDOWN;
	conn->session.defers |= conn->session.id && conn->state == WEFT_CONN_CONNECTED &&
				conn->local->service != WEFT_CONNECTED;
	weft_conn_interrupt(conn, (struct weft_failure){FI_ECONNRESET, WEFT_CAUSE_PEER_LOST},
			    was_never_used ? WEFT_FATE_END : WEFT_FATE_HEAL);
}

unsigned weft_conn_on_lane_event(struct weft_conn *conn, const struct weft_lane_event *event)
{
	bool resumes = weft_list_linked(&conn->session.healing_node);

	if (event->type == WEFT_LANE_UP || event->error == FI_ECONNREFUSED)
		weft_cm_hear(conn->local->cm, &conn->address);
	if (weft_stripes_on_event(conn, event))
		return 0;
	if (event->lane != conn->lane)
		weft_conn_on_probe(conn, event);
	else if (conn->state == WEFT_CONN_CONNECTING)
		return resumes ? on_resumption(conn, event) : on_reply(conn, event);
	else if (event->type == WEFT_LANE_UP)
		return resumes ? resume(conn, conn->taken_by_peer) : weft_conn_go_up(conn);
	else
		on_disconnect(conn, event->error);
	return 0;
}

WEFT_NOINLINE void weft_conn_on_lane_failure(struct weft_lane *lane)
{
	struct weft_conn *conn = lane->owner;

	/* Its probes may fail as they like. */
	if (lane != conn->lane && !weft_stripes_on_failure(conn, lane))
		return;
	if (conn->session.id && weft_lane_ops(lane)->tally(lane).has_timed_out)
		weft_lane_stats(conn, lane)->failures++;
	if (lane == conn->lane)
		weft_conn_interrupt(conn, WEFT_PEER_SILENT, WEFT_FATE_HEAL);
}
