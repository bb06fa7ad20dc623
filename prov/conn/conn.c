/* SPDX-License-Identifier: BSD-2-Clause */
/* A connection's changes of state. */
#include "internal.h"

#define FIRST_RETRY_MS 1
#define LONGEST_RETRY_MS 200

void weft_cm_init(struct weft_cm *cm)
{
	weft_list_init(&cm->due);
	weft_list_init(&cm->retrying);
	weft_list_init(&cm->failed);
	weft_list_init(&cm->unread);
	weft_list_init(&cm->monitored);
	weft_list_init(&cm->healing);
	weft_list_init(&cm->parked);
	weft_list_init(&cm->crowded);
	weft_list_init(&cm->striped);
}

void weft_local_init_lists(struct weft_local *local)
{
	weft_list_init(&local->lanes);
	weft_list_init(&local->waiting);
	weft_list_init(&local->crowded_node);
}

/* Only a session lets a lane be closed unnoticed. */
struct weft_iface *weft_local_capped_iface(const struct weft_local *local)
{
	for (unsigned left = local->transports; left; left &= left - 1) {
		struct weft_iface *iface = local->cm->ifaces->all[weft_lowest_bit(left)];

		if (iface->caps.salvages && local->service != WEFT_DATAGRAM)
			return iface;
	}
	return NULL;
}

size_t weft_local_cap(const struct weft_local *local)
{
	size_t given = weft_min(local->cm->settings->max_connections, UINT32_MAX);

	/* A connected endpoint's one lane is parked only to move it. */
	if (local->service == WEFT_CONNECTED)
		return UINT32_MAX;
	return given ? given : weft_local_capped_iface(local)->caps.affordable_lanes;
}

void weft_local_ask_for_tending(struct weft_local *local)
{
	weft_list_include(&local->cm->crowded, &local->crowded_node);
	weft_loop_hurry(local->cm->loop);
}

void weft_conn_init(struct weft_conn *conn, struct weft_local *local,
		    const struct weft_address *address)
{
	*conn = (struct weft_conn){.local = local, .address = *address};
	for (size_t queue = 0; queue < WEFT_QUEUE_COUNT; queue++)
		weft_list_init(&conn->queues[queue]);
	weft_list_init(&conn->due_node);
	weft_list_init(&conn->state_node);
	weft_list_init(&conn->monitored_node);
	weft_list_init(&conn->lane_node);
	weft_list_init(&conn->session.healing_node);
}

void weft_conn_activate(struct weft_conn *conn)
{
	/* Only a peer that has never been heard from can be late; one that has gone is dead. */
	bool may_be_late = !conn->was_up && conn->local->service != WEFT_CONNECTED;

	if (weft_conn_is_active(conn))
		return;
	conn->deadline_ms =
		may_be_late ? weft_clock_ms() + conn->local->cm->settings->timeout_ms : 0;
	conn->retry_delay_ms = FIRST_RETRY_MS;
	conn->silent_ticks = 0;
}

void weft_conn_back_off(struct weft_conn *conn)
{
	uint64_t now_ms = weft_clock_ms();

	conn->state = WEFT_CONN_BACKOFF;
	conn->retry_at_ms = weft_min(now_ms + conn->retry_delay_ms,
				     now_ms < conn->deadline_ms ? conn->deadline_ms : WEFT_NEVER);
	conn->retry_delay_ms =
		weft_min(2 * conn->retry_delay_ms + FIRST_RETRY_MS, LONGEST_RETRY_MS);
	weft_list_move(&conn->local->cm->retrying, &conn->state_node);
	weft_loop_hurry(conn->local->cm->loop);
}

void weft_conn_drop_probes(struct weft_conn *conn)
{
	weft_lane_close(&conn->first_probe);
	weft_lane_close(&conn->later_probe);
}

void weft_conn_drop_lane(struct weft_conn *conn)
{
	weft_lane_close(&conn->lane);
	weft_conn_drop_probes(conn);
	weft_list_remove(&conn->monitored_node);
	conn->local->lane_count -= weft_list_linked(&conn->lane_node);
	weft_list_remove(&conn->lane_node);
}

static void tend_if_crowded(struct weft_conn *conn)
{
	if (weft_list_linked(&conn->lane_node) &&
	    conn->local->lane_count > weft_local_cap(conn->local))
		weft_local_ask_for_tending(conn->local);
}

unsigned weft_conn_use_lane(struct weft_conn *conn, struct weft_lane *lane,
			    enum weft_conn_state state)
{
	struct weft_cm *cm = conn->local->cm;

	weft_conn_drop_lane(conn);
	conn->lane = lane;
	conn->iface = lane->iface;
	conn->state = state;
	weft_list_remove(&conn->state_node);
	if (weft_lane_caps(lane)->needs_keepalive)
		weft_list_append(&cm->monitored, &conn->monitored_node);
	if (weft_lane_caps(lane)->salvages && weft_local_capped_iface(conn->local)) {
		weft_list_append(&conn->local->lanes, &conn->lane_node);
		conn->local->lane_count++;
		conn->changed_at_ms = weft_clock_ms();
	}
	tend_if_crowded(conn);
	weft_ifaces_activate(cm->ifaces, lane);
	weft_loop_hurry(cm->loop);
	return conn->session.id ? 0 : WEFT_CONN_OPENED;
}

void weft_conn_join_rail(struct weft_conn *conn, struct weft_lane *lane, unsigned remote_rail)
{
	lane->remote_rail = remote_rail % WEFT_MAX_RAILS;
	lane->landmark = &conn->landmark;
	if (lane == conn->lane && lane->iface->port)
		conn->path = (struct weft_path){lane->iface->rail, lane->remote_rail};
}

unsigned weft_conn_go_up(struct weft_conn *conn)
{
	struct weft_local *local = conn->local;

	if (conn->provisional || !conn->session.id) {
		weft_lane_log_choice(conn->lane, local->transports, &local->address,
				     &conn->address);
		local->stats.connections[conn->lane->transport]++;
	}
	weft_lane_stats(conn, conn->lane)->queue_pairs += conn->iface->port != NULL;
	if (conn->rails)
		conn->rails->last_up = conn->path;
	conn->turn = 0;
	conn->state = WEFT_CONN_CONNECTED;
	conn->was_up = true;
	conn->provisional = false;
	conn->session.silent_ms = 0;
	tend_if_crowded(conn);
	weft_conn_drop_probes(conn);
	return WEFT_CONN_UP;
}

void weft_conn_set_failed(struct weft_conn *conn, int error, enum weft_cause cause)
{
	conn->fate = WEFT_FATE_END;
	if (conn->failure.error)
		return;
	conn->failure = (struct weft_failure){error, cause};
	conn->fast_lane = NULL;
	weft_list_remove(&conn->due_node);
	weft_list_move(&conn->local->cm->failed, &conn->state_node);
	weft_loop_hurry(conn->local->cm->loop);
}

void weft_conn_interrupt(struct weft_conn *conn, struct weft_failure failure, enum weft_fate fate)
{
	if (conn->failure.error)
		return;
	weft_conn_set_failed(conn, failure.error, failure.cause);
	if (conn->session.id)
		conn->fate = fate;
}

void weft_conn_start_healing(struct weft_conn *conn)
{
	if (weft_list_linked(&conn->session.healing_node))
		return;
	weft_list_append(&conn->local->cm->healing, &conn->session.healing_node);
}

void weft_conn_submit(struct weft_conn *conn, struct weft_pending *pending)
{
	weft_conn_enqueue(conn, conn->session.defers ? WEFT_Q_DEFERRED : WEFT_Q_ORDERED, pending);
}

void weft_conn_stop_deferring(struct weft_conn *conn)
{
	conn->session.defers = false;
	WEFT_LIST_FOREACH(node, &conn->queues[WEFT_Q_DEFERRED])
		weft_list_move(&conn->queues[WEFT_Q_ORDERED], node);
}

bool weft_conn_has_unsent(const struct weft_conn *conn)
{
	for (enum weft_queue queue = WEFT_Q_REPLAY + 1; queue < WEFT_Q_UNACKED; queue++)
		if (weft_conn_oldest(conn, queue))
			return true;
	return weft_conn_oldest(conn, WEFT_Q_DEFERRED);
}

void weft_conn_restart_attempt(struct weft_conn *conn)
{
	if (conn->state != WEFT_CONN_CONNECTING || conn->failure.error)
		return;
	weft_conn_drop_lane(conn);
	weft_conn_back_off(conn);
}

void weft_conn_take_hint(struct weft_conn *conn, struct weft_hint hint)
{
	if (!hint.queue_pair || !weft_local_hint(conn->local).queue_pair ||
	    (hint.queue_pair == conn->hint.queue_pair && hint.lid == conn->hint.lid))
		return;
	conn->hint = hint;
	weft_conn_restart_attempt(conn);
}

/* A successor has another hint, and only the kernel can vouch for a process that is stopped. */
bool weft_conn_distrust_hint(struct weft_conn *conn)
{
	const struct weft_local *local = conn->local;

	if (!conn->hint.queue_pair ||
	    weft_ifaces_hinted(local->cm->ifaces, local->transports, local->service)
		    ->caps.needs_hints)
		return false;
	conn->hint = (struct weft_hint){0};
	weft_conn_drop_probes(conn);
	weft_conn_restart_attempt(conn);
	/* No kernel would withdraw the request of a caller that has died. */
	if (conn->state == WEFT_CONN_ACCEPTING)
		weft_conn_interrupt(conn, WEFT_PEER_SILENT, WEFT_FATE_HEAL);
	return true;
}

void weft_conn_cut(struct weft_conn *conn, struct weft_failure failure)
{
	weft_conn_stop_deferring(conn);
	conn->session.lapsed = false;
	conn->failure = WEFT_SUCCESS;
	weft_conn_set_failed(conn, failure.error, failure.cause);
}

void weft_conn_disable_rx(struct weft_conn *conn, int error, enum weft_cause cause)
{
	/* Anyone may send to the UD lane, and datagrams may be dropped. */
	if (conn == conn->local->ud)
		return;
	conn->rx_disabled = true;
	weft_conn_set_failed(conn, error, cause);
}

void weft_conn_stall(struct weft_conn *conn)
{
	static struct weft_throttle throttle;

	if (conn->local->service == WEFT_DATAGRAM)
		return;
	/* Nobody will receive what comes to an endpoint that is closing. */
	if (conn->local->closing == (FI_SEND | FI_RECV)) {
		weft_conn_disable_rx(conn, FI_ENOMEM, WEFT_CAUSE_RESOURCES);
		return;
	}
	conn->stalled = true;
	if (weft_throttle_passes(&throttle))
		weft_tell(
			FI_LOG_WARN, FI_LOG_EP_DATA,
			"out of memory: all that %s sends must wait until messages are received; check ulimit -v",
			weft_address_text(&conn->address).text);
}

bool weft_conn_check_peer(struct weft_conn *conn, uint64_t flags)
{
	const struct weft_transport *ops = weft_lane_ops(conn->lane);
	int error = ops->check_peer ? ops->check_peer(conn->lane, flags & FI_TRANSMIT_COMPLETE) : 0;

	conn->fin_received |= error == FI_ESHUTDOWN;
	if (error)
		weft_conn_set_failed(conn, FI_ECONNRESET, WEFT_CAUSE_PEER_LOST);
	return !error;
}
