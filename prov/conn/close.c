/* SPDX-License-Identifier: BSD-2-Clause */
/* Ends lanes, so that all the work that depended on one ends exactly once. */
#include "internal.h"
#include "weft/core/report.h"

/* A path that carries handshakes but not our packets must not keep us trying for ever. */
#define MOST_FRUITLESS_LANES 16

static void on_fin_delivered(struct weft_completion *completion)
{
	WEFT_CONTAINER(completion, struct weft_conn, fin)->fin_delivered = true;
}

bool weft_conn_holds_lapsed_sends(const struct weft_conn *conn)
{
	return conn->session.lapsed && weft_replay_sends(conn);
}

static bool has_yet_to_replay(const struct weft_conn *conn)
{
	if (conn->state == WEFT_CONN_PARKED ||
	    (conn->parking.step == WEFT_PARK_DELIVERED && !weft_conn_has_unsent(conn)))
		return false;
	return conn->session.id && !conn->session.lapsed && !conn->provisional &&
	       (!weft_conn_may_send(conn) || weft_conn_oldest(conn, WEFT_Q_REPLAY));
}

/* Unless committing a packet delivers it, the arrival of a last one proves that of all before. */
bool weft_conn_drain(struct weft_conn *conn)
{
	if (!weft_conn_is_active(conn))
		return true;
	if (weft_conn_may_send(conn) && weft_lane_ops(conn->lane)->overdraw)
		weft_lane_ops(conn->lane)->overdraw(conn->lane);
	if (weft_conn_holds_lapsed_sends(conn)) {
		if (conn->state == WEFT_CONN_IDLE && !conn->failure.error)
			weft_conn_back_off(conn);
		return false;
	}
	if (has_yet_to_replay(conn))
		return conn->fin_delivered || conn->fin_received;
	if (conn->unflushed || weft_conn_oldest(conn, WEFT_Q_ACK))
		return false;
	if (conn->state != WEFT_CONN_CONNECTED || weft_conn_caps(conn)->commit_delivers ||
	    conn->fin_received || conn->parking.step == WEFT_PARK_DELIVERED)
		return true;
	if (!conn->fin_sent && weft_conn_may_send(conn)) {
		conn->fin = (struct weft_completion){.count = 1, .done = on_fin_delivered};
		conn->fin_sent = weft_conn_try_send(conn, &(struct weft_header){.type = WEFT_FIN},
						    NULL, &conn->fin);
	}
	return conn->fin_delivered;
}

static void cancel_queue(struct weft_conn *conn, enum weft_queue queue)
{
	struct weft_pending *pending;

	while ((pending = weft_conn_oldest(conn, queue)))
		pending->cancel(conn, pending, conn->failure);
}

/* Datagram lanes send through the UD lane, and cannot outlive it. */
static void fail_datagram_lanes(const struct weft_conn *ud)
{
	WEFT_FOREACH(struct weft_conn, conn, &ud->local->cm->monitored, monitored_node)
		if (conn->local == ud->local && weft_lane_ops(conn->lane)->open_ud)
			weft_conn_set_failed(conn, ud->failure.error, ud->failure.cause);
}

/* A peer only seems to be lost or absent if the fault is our own port's or device's. */
static void settle_cause(struct weft_conn *conn)
{
	const struct weft_local *local = conn->local;
	enum weft_cause cause = conn->failure.cause, own = WEFT_CAUSE_NONE;

	if (conn->fin_received && cause == WEFT_CAUSE_PEER_LOST)
		conn->failure = WEFT_PEER_CLOSED;
	else if (cause == WEFT_CAUSE_PEER_LOST || cause == WEFT_CAUSE_NO_ANSWER ||
		 cause == WEFT_CAUSE_RESOURCES)
		own = weft_ifaces_diagnose(local->cm->ifaces,
					   conn->lane || conn->session.id ? conn->iface : NULL,
					   local->transports, &local->address, &conn->address);
	if (own)
		conn->failure.cause = own;
}

static bool may_have_traffic(const struct weft_conn *conn)
{
	return conn->lane && conn->state != WEFT_CONN_CONNECTING;
}

bool weft_conn_stop(struct weft_conn *conn)
{
	if (conn->fate == WEFT_FATE_END || conn->fin_received || !may_have_traffic(conn))
		return true;
	bool has_stopped = weft_lane_ops(conn->lane)->stop(conn->lane);
	return weft_stripes_stop(conn) && has_stopped;
}

/* Takes over what the lane has, if the session is to outlive it. */
static enum weft_fate settle_fate(struct weft_conn *conn)
{
	if (conn->fate == WEFT_FATE_END || conn->fin_received ||
	    (conn->failure.cause == WEFT_CAUSE_DEVICE_FAILED && weft_conn_count_paths(conn) == 1))
		return WEFT_FATE_END;
	if (may_have_traffic(conn) && !weft_replay_salvage(conn)) {
		conn->failure = WEFT_NO_RESOURCES;
		return WEFT_FATE_END;
	}
	if (conn->fate == WEFT_FATE_HEAL && conn->session.fruitless < MOST_FRUITLESS_LANES)
		return WEFT_FATE_HEAL;
	return conn->local->service == WEFT_CONNECTED ? WEFT_FATE_END : WEFT_FATE_LAPSE;
}

/* A lane may also have ended by the peer's choice, on a path that is sound. */
static bool is_path_at_fault(const struct weft_conn *conn)
{
	return conn->failure.cause == WEFT_CAUSE_PORT_DOWN ||
	       conn->failure.cause == WEFT_CAUSE_DEVICE_FAILED ||
	       (may_have_traffic(conn) &&
		weft_lane_ops(conn->lane)->tally(conn->lane).has_timed_out);
}

static void heal(struct weft_conn *conn)
{
	if (weft_conn_try_parking(conn))
		return;
	weft_info(FI_LOG_EP_CTRL, "reconnecting to %s", weft_address_text(&conn->address).text);
	if (conn->state == WEFT_CONN_CONNECTED)
		conn->retry_delay_ms = 0;
	weft_conn_start_healing(conn);
	weft_conn_back_off(conn);
	if (conn->unflushed)
		weft_async_start(conn->local->cm->loop);
}

/* The work that is furthest on is first. */
static unsigned go_down(struct weft_conn *conn)
{
	for (enum weft_queue queue = WEFT_Q_OUTSTANDING; queue > WEFT_Q_REPLAY; queue--)
		if (queue != WEFT_Q_ORDERED)
			cancel_queue(conn, queue);
	if (conn == conn->local->ud)
		fail_datagram_lanes(conn);
	conn->epoch++;
	conn->rx_disabled = conn->stalled = false;
	conn->fin_received = conn->fin_sent = conn->fin_delivered = false;
	return WEFT_CONN_DOWN;
}

static void lapse(struct weft_conn *conn)
{
	conn->session.era += !conn->session.lapsed;
	conn->session.lapsed = true;
	conn->session.fruitless = 0;
	conn->session.silent_ms = 0;
	conn->retry_delay_ms = 0;
	weft_conn_stop_deferring(conn);
	weft_replay_orphan(conn);
}

unsigned weft_conn_lapse_with_peer(struct weft_conn *conn)
{
	conn->failure = WEFT_PEER_SILENT;
	conn->fate = WEFT_FATE_LAPSE;
	lapse(conn);
	unsigned events = go_down(conn);
	cancel_queue(conn, WEFT_Q_ORDERED);
	conn->failure = WEFT_SUCCESS;
	return events;
}

static void end_session(struct weft_conn *conn)
{
	cancel_queue(conn, WEFT_Q_REPLAY);
	conn->session = (struct weft_session){0};
	weft_list_init(&conn->session.healing_node);
	conn->provisional = false;
	conn->silent_ticks = 0;
	if (conn->rails)
		weft_pool_put(conn->rails);
	conn->rails = NULL;
	if (conn->local->service == WEFT_CONNECTED)
		weft_listeners_close(&conn->local->resumption);
}

/*
 * Our own work has not been tried yet if the request that we accepted was stale, or if the session
 * that has ended had lapsed before the work came.
 */
static bool deserves_own_attempt(const struct weft_conn *conn)
{
	return conn->local->service != WEFT_CONNECTED && conn->fate == WEFT_FATE_END &&
	       conn->failure.cause == WEFT_CAUSE_PEER_LOST &&
	       (conn->session.lapsed ||
		(conn->provisional && weft_conn_oldest(conn, WEFT_Q_ORDERED)));
}

/* A peer may be absent, decline or die in a healthy job, as long as no operation fails with it. */
static bool is_fault_by_itself(enum weft_cause cause)
{
	return cause == WEFT_CAUSE_JOB_KEY || cause == WEFT_CAUSE_VERSION ||
	       cause == WEFT_CAUSE_NO_ROUTE || cause == WEFT_CAUSE_NO_HINT ||
	       cause == WEFT_CAUSE_MALFORMED || cause == WEFT_CAUSE_RESOURCES;
}

static unsigned give_up(struct weft_conn *conn)
{
	bool routine = weft_failure_is_routine(conn->failure);

	weft_log(routine ? FI_LOG_INFO : FI_LOG_WARN, FI_LOG_EP_CTRL,
		 "no connection to %s: %s (%s)", weft_address_text(&conn->address).text,
		 weft_cause_text(conn->failure.cause), fi_strerror(conn->failure.error));
	if (is_fault_by_itself(conn->failure.cause))
		weft_report_to_user(conn->failure, &conn->address);
	conn->local->stats.connection_errors += !routine;
	cancel_queue(conn, WEFT_Q_ORDERED);
	conn->state = conn->local->service == WEFT_CONNECTED ? WEFT_CONN_FINISHED : WEFT_CONN_IDLE;
	if (!conn->session.id) {
		conn->called = (struct weft_address){0};
		conn->called_rail = conn->turn = 0;
	}
	return WEFT_CONN_DEAD;
}

static unsigned fail_work(struct weft_conn *conn)
{
	bool tries_itself = deserves_own_attempt(conn);

	conn->parking = (struct weft_parking){0};
	weft_list_remove(&conn->session.healing_node);
	if (conn->fate == WEFT_FATE_LAPSE)
		lapse(conn);
	else
		end_session(conn);
	unsigned events = go_down(conn);
	if (!tries_itself)
		events |= give_up(conn);
	if (!tries_itself && !weft_conn_oldest(conn, WEFT_Q_DEFERRED))
		return events;
	weft_conn_stop_deferring(conn);
	weft_conn_activate(conn);
	weft_conn_back_off(conn);
	return events;
}

/* The lane ends before any buffer goes back to its owner. */
unsigned weft_conn_reap(struct weft_conn *conn, struct weft_failure *failure)
{
	unsigned events = 0;

	settle_cause(conn);
	conn->fate = settle_fate(conn);
	if (!weft_stripes_close(conn)) {
		conn->failure = WEFT_NO_RESOURCES;
		conn->fate = WEFT_FATE_END;
	}
	if (conn->fate != WEFT_FATE_END && is_path_at_fault(conn))
		weft_conn_change_path(conn);
	weft_conn_drop_lane(conn);
	weft_list_remove(&conn->state_node);
	if (conn->fate == WEFT_FATE_HEAL)
		heal(conn);
	else
		events = fail_work(conn);
	*failure = conn->failure;
	conn->failure = WEFT_SUCCESS;
	return events;
}
