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
	if (may_come_up && weft_transports_cannot_reach(conn->local->transports,
							&conn->local->address, &conn->address))
		weft_conn_set_failed(conn, FI_EHOSTUNREACH, WEFT_CAUSE_NO_ROUTE);
	else if (error == FI_EAGAIN || (may_come_up && deserves_retry(conn, error)))
		weft_conn_back_off(conn);
	else if (may_come_up)
		weft_conn_set_failed(conn, error, WEFT_CAUSE_NO_ANSWER);
	else if (error == FI_EACCES)
		weft_conn_set_failed(conn, error, WEFT_CAUSE_JOB_KEY);
	else if (error == FI_ENOPROTOOPT)
		weft_conn_set_failed(conn, error, WEFT_CAUSE_VERSION);
	else
		weft_conn_set_failed(conn, error, WEFT_CAUSE_RESOURCES);
}

unsigned weft_conn_connect(struct weft_conn *conn)
{
	struct weft_local *local = conn->local;
	struct weft_private_data request;
	struct weft_lane *lane;

	weft_conn_activate(conn);
	/* A connected endpoint's hello holds the application's data in this place. */
	if (local->service != WEFT_CONNECTED)
		local->hello.attempts++;
	weft_wire_encode_hello(&local->hello, &request);
	struct weft_connect_params params = weft_conn_params(conn, &request);
	int status = weft_ifaces_connect(local->cm->ifaces, local->transports, &params, &lane);
	conn->state = WEFT_CONN_CONNECTING;
	conn->attempted_at_ms = weft_clock_ms();
	if (status) {
		on_no_reply(conn, -status);
		return 0;
	}
	unsigned events = weft_conn_use_lane(conn, lane, WEFT_CONN_CONNECTING);
	if (!lane->is_loop)
		return events;
	conn->remote = local->hello;
	return events | weft_conn_go_up(conn);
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
		conn->remote = reply;
		return weft_conn_go_up(conn);
	}
	weft_conn_drop_lane(conn);
	if (understood && (reply.reason != WEFT_REJECT_NONE || reply.version != WEFT_WIRE_VERSION))
		on_reject(conn, &reply);
	else
		on_no_reply(conn, event->type == WEFT_LANE_UP ? FI_ENOPROTOOPT : event->error);
	return 0;
}

unsigned weft_conn_on_lane_event(struct weft_conn *conn, const struct weft_lane_event *event)
{
	if (event->type == WEFT_LANE_UP || event->error == FI_ECONNREFUSED)
		weft_cm_hear(conn->local->cm, &conn->address);
	if (event->lane != conn->lane) {
		weft_conn_on_probe(conn, event);
		return 0;
	}
	if (conn->state == WEFT_CONN_CONNECTING)
		return on_reply(conn, event);
	if (event->type == WEFT_LANE_UP)
		return weft_conn_go_up(conn);
	conn->fin_received |= event->error == FI_ESHUTDOWN;
	weft_conn_set_failed(conn, FI_ECONNRESET, WEFT_CAUSE_PEER_LOST);
	return 0;
}
