/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Keeps an endpoint's lanes on the NIC within a cap. A lane beyond it opens at once, and the one
 * that has been idle longest is parked meanwhile. So only at twice the cap, counting the lanes that
 * have yet to go, are callers told to retry, and do our own attempts wait their turn.
 */
#include "internal.h"

#define TENDING_INTERVAL_MS 5
#define LEAST_HEADROOM 3
#define PARKED_PER_PASS 1024

struct census {
	size_t staying; /* Those that are not being parked. */
	size_t attempts; /* Our own, among those. */
};

static struct census take_census(const struct weft_local *local)
{
	struct census census = {0};

	WEFT_FOREACH(struct weft_conn, conn, &local->lanes, lane_node) {
		census.staying += !conn->parking.step && !conn->failure.error;
		census.attempts += conn->state == WEFT_CONN_CONNECTING;
	}
	return census;
}

/* How many more lanes there may be, even for a moment. */
static size_t headroom(const struct weft_local *local)
{
	size_t cap = weft_local_cap(local), most = cap + weft_max(cap, LEAST_HEADROOM);
	size_t held = local->lane_count + weft_local_capped_iface(local)->closed_lanes;

	return most - weft_min(held, most);
}

/* Past the cap, attempts take only a part of the headroom, so that peers can still call. */
static size_t room_for_attempts(const struct weft_local *local)
{
	size_t cap = weft_local_cap(local), at_once = weft_max(cap / 2, 1);

	if (local->lane_count < cap)
		return weft_min(headroom(local), cap - local->lane_count);
	return weft_min(headroom(local), at_once - weft_min(take_census(local).attempts, at_once));
}

bool weft_conn_may_attempt(struct weft_conn *conn)
{
	const struct weft_local *local = conn->local;
	bool admitted = conn->admitted;

	conn->admitted = false;
	return !weft_local_capped_iface(local) ||
	       ((admitted || weft_list_empty(&local->waiting)) && room_for_attempts(local));
}

/* The last place is kept for our own attempts, or callers could shut them out for ever. */
bool weft_local_may_accept(const struct weft_local *local, const struct weft_connreq *connreq)
{
	return local->cm->ifaces->all[connreq->transport] != weft_local_capped_iface(local) ||
	       headroom(local) > !weft_list_empty(&local->waiting);
}

/* Time spent here is not the peer's silence. */
void weft_conn_wait_for_turn(struct weft_conn *conn)
{
	conn->state = WEFT_CONN_BACKOFF;
	weft_conn_stop_deferring(conn);
	weft_conn_drop_lane(conn);
	weft_list_remove(&conn->session.healing_node);
	weft_list_move(&conn->local->waiting, &conn->state_node);
	weft_local_ask_for_tending(conn->local);
}

/* One that has nothing to send, if there is one. */
static struct weft_conn *choose_victim(const struct weft_local *local)
{
	struct weft_conn *victim = NULL;
	uint64_t lowest = UINT64_MAX;

	WEFT_FOREACH(struct weft_conn, conn, &local->lanes, lane_node) {
		if (!weft_conn_may_send(conn) || conn->parking.step || !conn->session.id)
			continue;
		uint64_t rank = weft_lane_ops(conn->lane)->tally(conn->lane).last_use |
				(uint64_t)weft_conn_has_unsent(conn) << 62;
		if (rank < lowest) {
			lowest = rank;
			victim = conn;
		}
	}
	return victim;
}

/* A handshake with a peer that does not poll must not keep its place from one that does. */
static void displace_handshake(struct weft_conn *conn)
{
	weft_conn_grow_patience(conn);
	if (conn->state == WEFT_CONN_CONNECTING)
		weft_conn_wait_for_turn(conn);
	else if (conn->session.id)
		weft_conn_interrupt(conn, WEFT_PEER_SILENT, WEFT_FATE_HEAL);
}

static void admit_waiting(struct weft_local *local)
{
	for (size_t room = room_for_attempts(local); room && !weft_list_empty(&local->waiting);
	     room--) {
		struct weft_conn *conn =
			WEFT_CONTAINER(local->waiting.next, struct weft_conn, state_node);

		conn->admitted = true;
		conn->retry_at_ms = 0;
		weft_list_move(&local->cm->retrying, &conn->state_node);
	}
}

/* Returns false if there is nothing left to tend. */
static bool tend(struct weft_local *local, uint64_t now_ms)
{
	size_t staying = take_census(local).staying, cap = weft_local_cap(local);
	bool is_contended = !weft_list_empty(&local->waiting) || !headroom(local);
	bool is_parking = false;

	for (struct weft_conn *victim; staying > cap && (victim = choose_victim(local)); staying--)
		weft_conn_start_parking(victim);
	WEFT_FOREACH(struct weft_conn, conn, &local->lanes, lane_node) {
		is_parking |= conn->parking.step && conn->parking.step < WEFT_PARK_SENT;
		if (conn->failure.error)
			continue;
		if (conn->state == WEFT_CONN_CONNECTED && conn->parking.step)
			weft_conn_advance_parking(conn, now_ms, is_contended);
		else if (conn->state != WEFT_CONN_CONNECTED && is_contended &&
			 local->lane_count >= cap && weft_conn_is_overdue(conn, now_ms))
			displace_handshake(conn);
	}
	admit_waiting(local);
	return is_parking || is_contended;
}

uint64_t weft_cm_tend(struct weft_cm *cm, uint64_t now_ms)
{
	WEFT_FOREACH(struct weft_local, local, &cm->crowded, crowded_node)
		if (!tend(local, now_ms))
			weft_list_remove(&local->crowded_node);
	return weft_list_empty(&cm->crowded) ? WEFT_NEVER : now_ms + TENDING_INTERVAL_MS;
}

/* Only a lane can show that a peer lives. A few at a time displace no lane that is in use. */
uint64_t weft_cm_check_parked(struct weft_cm *cm, uint64_t now_ms,
			      bool (*must_be_checked)(struct weft_conn *conn))
{
	uint64_t interval_ms = cm->settings->timeout_ms / 4 + 1;
	size_t woken = 0;

	if (weft_list_empty(&cm->parked))
		return WEFT_NEVER;
	if (now_ms < cm->next_parked_check_ms)
		return cm->next_parked_check_ms;
	for (size_t i = 0; i < PARKED_PER_PASS && !weft_list_empty(&cm->parked); i++) {
		struct weft_conn *conn =
			WEFT_CONTAINER(cm->parked.next, struct weft_conn, state_node);

		if (now_ms < conn->changed_at_ms + interval_ms ||
		    woken > weft_local_cap(conn->local) / 4)
			break;
		conn->changed_at_ms = now_ms;
		weft_list_move(&cm->parked, &conn->state_node);
		if (must_be_checked(conn)) {
			weft_conn_back_off(conn);
			woken++;
		}
	}
	cm->next_parked_check_ms = now_ms + interval_ms;
	return cm->next_parked_check_ms;
}
