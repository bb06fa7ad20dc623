/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Keeps an endpoint's lanes on the networks within a cap. A lane over it opens at once, and the one
 * that has been idle longest is evicted meanwhile. So only at twice the cap, counting the lanes
 * that have yet to go, are callers told to retry, and do our own calls queue.
 */
#include "internal.h"

#define REVIEW_INTERVAL_MS 5
#define LEAST_HEADROOM 3

#define FOR_HOLDERS(session, local) \
	WEFT_FOREACH(struct weft_session, session, &(local)->cap.holders, cap_node)

struct census {
	size_t staying; /* Those that are not being parked. */
	size_t calls; /* Our own, among those. */
};

static struct census take_census(const struct weft_local *local)
{
	struct census census = {0};

	FOR_HOLDERS(session, local) {
		census.staying +=
			!weft_session_is_parking(session) && !weft_session_has_failed(session);
		census.calls += weft_session_is_calling(session);
	}
	return census;
}

static size_t most_over_cap(const struct weft_local *local)
{
	return weft_max(weft_local_lane_limit(local), LEAST_HEADROOM);
}

/* How many more lanes there may be, even for a moment. */
static size_t headroom(const struct weft_local *local)
{
	size_t most = weft_local_lane_limit(local) + most_over_cap(local);
	size_t held = local->cap.holder_count + weft_local_capped_iface(local)->stray_queues;

	return most - weft_min(held, most);
}

/* Over the cap, our calls take only a part of the headroom, so that peers can still call. */
static size_t room_for_calls(const struct weft_local *local)
{
	size_t limit = weft_local_lane_limit(local), at_once = weft_max(limit / 2, 1);

	if (local->cap.holder_count < limit)
		return weft_min(headroom(local), limit - local->cap.holder_count);
	return weft_min(headroom(local), at_once - weft_min(take_census(local).calls, at_once));
}

bool weft_session_may_call(const struct weft_session *session)
{
	const struct weft_local *local = session->local;

	return !weft_local_capped_iface(local) || ((session->link.state == WEFT_LINK_ADMITTED ||
						    weft_list_empty(&local->cap.queued)) &&
						   room_for_calls(local));
}

/* The last place is kept for our own calls, or callers could shut them out for ever. */
bool weft_local_may_accept(const struct weft_local *local, const struct weft_connreq *connreq)
{
	const struct weft_iface *capped = weft_local_capped_iface(local);

	return !capped || !(weft_local_capped_transports(local) & 1U << connreq->transport) ||
	       headroom(local) > !weft_list_empty(&local->cap.queued);
}

bool weft_local_is_contended(const struct weft_local *local)
{
	return !weft_list_empty(&local->cap.queued) || !headroom(local);
}

/* Time spent here is not the peer's silence. */
void weft_session_queue_for_lane(struct weft_session *session)
{
	weft_session_drop_lane(session);
	weft_link_queue(&session->link);
	weft_list_append(&session->local->cap.queued, &session->cap_node);
	weft_local_review_cap(session->local, 0);
}

/* One that has nothing to send, if there is one. */
static struct weft_session *least_recently_used(const struct weft_local *local)
{
	struct weft_session *found = NULL;
	uint64_t lowest = UINT64_MAX;

	FOR_HOLDERS(session, local) {
		if (!weft_session_may_send(session) || session->farewell.step ||
		    !session->stream.id)
			continue;
		uint64_t rank = weft_link_counters(&session->link).last_use |
				(uint64_t)weft_session_has_unsent(session) << 62;
		if (rank < lowest) {
			lowest = rank;
			found = session;
		}
	}
	return found;
}

/* Only the NIC knows of a peer's reads and writes, and asking it is too slow to do for all. */
static struct weft_session *choose_victim(const struct weft_local *local)
{
	struct weft_session *victim = least_recently_used(local);

	for (size_t spared = 0;
	     victim && spared < local->cap.holder_count && victim->iface->ops->nic &&
	     victim->iface->ops->nic->was_accessed(victim->link.lane);
	     spared++)
		victim = least_recently_used(local);
	return victim;
}

/* A handshake with a peer that is stopped must not keep its place from one that runs. */
static void displace_handshake(struct weft_session *session)
{
	if (weft_session_has_failed(session) || session->link.has_been_up ||
	    !weft_session_loses_patience(session, session->link.since_ms))
		return;
	if (weft_session_is_calling(session))
		weft_session_queue_for_lane(session);
	else if (session->stream.id)
		weft_session_interrupt(session, WEFT_PEER_SILENT, WEFT_OUTCOME_HEAL);
}

static void admit_queued(struct weft_local *local)
{
	struct weft_session *session;

	for (size_t room = room_for_calls(local);
	     room && (session = WEFT_LIST_FIRST(&local->cap.queued, struct weft_session, cap_node));
	     room--) {
		weft_list_remove(&session->cap_node);
		weft_link_admit(&session->link);
		weft_session_wake(session);
	}
}

static void review(struct weft_timer *timer)
{
	struct weft_local *local = WEFT_CONTAINER(timer, struct weft_local, cap.review);
	size_t staying = take_census(local).staying, limit = weft_local_lane_limit(local);
	bool is_contended = weft_local_is_contended(local);

	for (struct weft_session *victim; staying > limit && (victim = choose_victim(local));
	     staying--)
		weft_session_start_parking(victim);
	FOR_HOLDERS(session, local)
		if (is_contended && local->cap.holder_count >= limit)
			displace_handshake(session);
	admit_queued(local);
	weft_timer_cancel(&local->sessions->loop->timers, timer);
	if (is_contended)
		weft_local_review_cap(local, REVIEW_INTERVAL_MS);
}

void weft_local_init(struct weft_local *local)
{
	local->cap = (struct weft_cap){.review.fire = review};
	weft_list_init(&local->cap.holders);
	weft_list_init(&local->cap.queued);
	weft_list_init(&local->cap.expired);
}

void weft_local_destroy(struct weft_local *local)
{
	weft_timer_cancel(&local->sessions->loop->timers, &local->cap.review);
	weft_gate_destroy(&local->gate);
}

void weft_local_count_open(const struct weft_local *local, struct fi_weft_stats *stats)
{
	FOR_HOLDERS(session, local)
		if (session->iface->ops->nic)
			stats->rails[session->iface->rail].connections += session->link.has_been_up;
}
