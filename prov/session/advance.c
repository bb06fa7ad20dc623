/* SPDX-License-Identifier: BSD-2-Clause */
/* Hands what happens to a session to the part that it concerns: events, packets, and time. */
#include "internal.h"

/* A peer that was killed and one whose lane broke look alike, until we call. */
static void on_disconnect(struct weft_session *session, int error)
{
	bool was_never_used = session->state == WEFT_SESSION_OPENING && error == FI_ECONNREFUSED;

	session->remote.has_closed |= error == FI_ESHUTDOWN;
	session->txq.defers |= session->stream.id && session->link.has_been_up &&
			       session->local->service != WEFT_CONNECTED;
	weft_session_interrupt(session, WEFT_PEER_GONE,
			       was_never_used ? WEFT_OUTCOME_END : WEFT_OUTCOME_HEAL);
}

static unsigned on_own_lane(struct weft_session *session, const struct weft_lane_event *event)
{
	if (event->type == WEFT_LANE_DOWN && !weft_session_is_calling(session)) {
		on_disconnect(session, event->error);
		return 0;
	}
	if (weft_session_has_failed(session))
		return 0;
	if (weft_session_is_calling(session))
		return weft_session_on_answer(session, event);
	if (session->state == WEFT_SESSION_HEALING)
		return weft_stream_resume(session);
	weft_session_note_transport(session, true);
	return weft_session_go_up(session);
}

unsigned weft_session_on_lane_event(struct weft_session *session,
				    const struct weft_lane_event *event)
{
	if (event->type == WEFT_LANE_UP || event->error == FI_ECONNREFUSED)
		weft_hosts_hear(&session->local->sessions->heard[event->lane->transport],
				&session->remote.address);
	if (event->lane == session->link.lane)
		return on_own_lane(session, event);
	if (!weft_stripes_on_event(session, event))
		weft_session_on_probe(session, event);
	return 0;
}

WEFT_NOINLINE void weft_session_on_lane_failure(struct weft_lane *lane)
{
	struct weft_session *session = lane->owner;

	/* Its probes may fail as they like. */
	if (lane != session->link.lane && !weft_stripes_on_failure(session, lane))
		return;
	if (session->stream.id && weft_lane_ops(lane)->salvage->counters(lane).has_timed_out)
		weft_lane_stats(session, lane)->failures++;
	if (lane == session->link.lane)
		weft_session_interrupt(session, WEFT_PEER_SILENT, WEFT_OUTCOME_HEAL);
}

void weft_session_greet(struct weft_session *session)
{
	weft_session_tell_of_gap(session);
	weft_session_announce_rails(session);
	weft_session_announce_routes(session);
}

bool weft_session_on_packet(struct weft_session *session, const struct weft_header *header,
			    const void *payload)
{
	switch (header->type) {
	case WEFT_RAILS:
		return weft_session_on_rails(session, header, payload);
	case WEFT_ROUTES:
		if (!weft_session_on_routes(session, header, payload))
			return false;
		if (session->state == WEFT_SESSION_OPEN && session->remote.was_on_sockets)
			weft_stripes_seek_primary(session);
		return true;
	case WEFT_WANT_STRIPES:
	case WEFT_STRIPE_DOWN:
		weft_stripes_on_packet(session, header);
		return session->stream.id;
	case WEFT_PARK:
		if (session->stream.id)
			weft_session_on_park(session, header);
		return session->stream.id;
	case WEFT_RESUME_AT:
		session->stream.port = (uint16_t)header->word;
		return session->local->service == WEFT_CONNECTED;
	case WEFT_RESET:
		if (!weft_session_is_stale(session))
			return false;
		session->stream.rx_generation = (uint8_t)header->word;
		return true;
	case WEFT_FIN:
		session->remote.has_closed = true;
		session->farewell.peer_fin_ms = (uint32_t)weft_clock_ms();
		return true;
	default:
		return false;
	}
}

bool weft_session_stop(struct weft_session *session)
{
	if (!weft_session_has_failed(session))
		return weft_stripes_stop(session, false);
	if (weft_session_needs_stopping(session)) {
		weft_link_stop(&session->link);
		weft_stripes_stop(session, true);
	}
	return weft_link_may_have_traffic(&session->link);
}

static bool is_time_to_call(struct weft_session *session)
{
	const struct weft_link *link = &session->link;

	if (link->state == WEFT_LINK_BACKOFF && weft_clock_ms() < weft_link_retry_at(link)) {
		weft_session_wake_by(session, weft_link_retry_at(link));
		return false;
	}
	return link->state == WEFT_LINK_BACKOFF || link->state == WEFT_LINK_ADMITTED;
}

unsigned weft_session_advance(struct weft_session *session, enum weft_dependence dependence)
{
	weft_list_remove(&session->ready_node);
	weft_timer_cancel(&session->local->sessions->loop->timers, &session->timer);
	if (weft_session_has_failed(session))
		return weft_session_reap(session);
	weft_session_watch(session, dependence);
	weft_stripes_advance(session);
	if (session->state == WEFT_SESSION_OPEN && weft_session_is_parking(session))
		weft_session_advance_parking(session, weft_local_is_contended(session->local));
	return !weft_session_has_failed(session) && is_time_to_call(session) ? WEFT_SESSION_WANTED
									     : 0;
}
