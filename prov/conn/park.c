/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Closes a sound lane, and keeps its session. Each side ends what its NIC is doing, and then sends
 * PARK as its last packet. If the place is needed, a peer that does not poll is not waited for
 * long. To that peer, it is then a break.
 */
#include "internal.h"

#define TIME_TO_FINISH_MS 100
#define PATIENCE_MS 1000
#define MOST_DOUBLINGS 10

static void take_step(struct weft_conn *conn, enum weft_park_step step)
{
	conn->parking.step = step;
	conn->changed_at_ms = weft_clock_ms();
}

void weft_conn_start_parking(struct weft_conn *conn)
{
	if (conn->parking.step)
		return;
	take_step(conn, WEFT_PARK_WANTED);
	weft_local_ask_for_tending(conn->local);
}

/* A replayed PARK has the number of an earlier lane. */
void weft_conn_on_park(struct weft_conn *conn, const struct weft_header *header)
{
	if (header->word != weft_conn_lane_number(conn))
		return;
	conn->parking.peer_parks = true;
	conn->taken_by_peer = (uint32_t)header->first;
	weft_conn_start_parking(conn);
	weft_local_ask_for_tending(conn->local);
}

static void on_delivered(struct weft_completion *completion)
{
	struct weft_conn *conn = WEFT_CONTAINER(completion, struct weft_conn, parking.delivery);

	conn->parking.step = WEFT_PARK_DELIVERED;
	weft_local_ask_for_tending(conn->local);
}

static void send_park(struct weft_conn *conn, struct weft_tally tally)
{
	struct weft_header header = {.type = WEFT_PARK,
				     .word = weft_conn_lane_number(conn),
				     .first = conn->session.taken + tally.taken};

	conn->parking.delivery = (struct weft_completion){.count = 1, .done = on_delivered};
	/* It must be a send of its own, to be told from messages in a replay. */
	weft_ifaces_flush(conn->local->cm->ifaces);
	if (weft_conn_try_send(conn, &header, NULL, &conn->parking.delivery))
		take_step(conn, WEFT_PARK_SENT);
}

/* The peer's NIC may be busy for longer than we know, so the wait doubles with each cut. */
bool weft_conn_is_overdue(const struct weft_conn *conn, uint64_t now_ms)
{
	return now_ms > conn->changed_at_ms + ((uint64_t)PATIENCE_MS
					       << (conn->doublings + 2 * conn->local->is_patient));
}

void weft_conn_grow_patience(struct weft_conn *conn)
{
	conn->doublings += conn->doublings < MOST_DOUBLINGS;
}

static bool is_transferring(const struct weft_conn *conn)
{
	WEFT_FOR_STRIPES(stripe, conn)
		if (stripe->lane && stripe->lane->in_flight)
			return true;
	return conn->lane->in_flight;
}

void weft_conn_advance_parking(struct weft_conn *conn, uint64_t now_ms, bool is_urgent)
{
	struct weft_parking *parking = &conn->parking;
	struct weft_tally tally = weft_lane_ops(conn->lane)->tally(conn->lane);
	bool is_busy = is_transferring(conn) || weft_conn_has_unsent(conn);

	if (parking->step == WEFT_PARK_WANTED && !weft_conn_oldest(conn, WEFT_Q_REPLAY) &&
	    (!is_busy || now_ms > conn->changed_at_ms + TIME_TO_FINISH_MS)) {
		take_step(conn, WEFT_PARK_SEALED);
		conn->fast_lane = NULL;
		weft_list_remove(&conn->due_node);
	}
	if (is_transferring(conn))
		return;
	if (parking->step == WEFT_PARK_SEALED)
		send_park(conn, tally);
	if (parking->step == WEFT_PARK_DELIVERED && parking->peer_parks)
		conn->doublings = 0;
	else if (is_urgent && weft_conn_is_overdue(conn, now_ms))
		weft_conn_grow_patience(conn);
	else
		return;
	weft_conn_interrupt(conn, WEFT_PEER_SILENT, WEFT_FATE_HEAL);
}

/* Our own PARK may stay in the replay queue: it is no reason to come back. */
bool weft_conn_try_parking(struct weft_conn *conn)
{
	const struct weft_list *replay = &conn->queues[WEFT_Q_REPLAY];
	struct weft_parking parking = conn->parking;

	conn->parking = (struct weft_parking){0};
	if (!parking.peer_parks && parking.step != WEFT_PARK_DELIVERED)
		return false;
	if (parking.peer_parks && (int32_t)(conn->taken_by_peer - conn->session.first) > 0)
		weft_replay_trim(conn, conn->taken_by_peer);
	/* A connected endpoint must hear at once if its peer goes. */
	if (weft_conn_has_unsent(conn) || conn->local->service == WEFT_CONNECTED ||
	    (parking.step == WEFT_PARK_SENT ? replay->next != replay->prev
					    : !weft_list_empty(replay)))
		return false;
	conn->state = WEFT_CONN_PARKED;
	conn->changed_at_ms = weft_clock_ms();
	conn->session.defers = true;
	conn->retry_delay_ms = 0;
	weft_list_remove(&conn->session.healing_node);
	weft_list_move(&conn->local->cm->parked, &conn->state_node);
	return true;
}
