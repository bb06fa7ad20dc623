/* SPDX-License-Identifier: BSD-2-Clause */
/* Notices peers that have gone silent, where the transport would not tell us. */
#include "internal.h"

/* A few at a time displace no lane that is in use. */
#define PARTS_OF_CAP_TO_CHECK 4

/* A host that lacks RDMA is only silent, and a few beats of that send a first call to sockets. */
#define BEAT_BEFORE_FALLBACK_MS 750

/* False if there is no other way. */
static bool take_detour(struct weft_session *session)
{
	if (session->link.path.own != WEFT_SOCKET_RAIL && weft_session_distrust_ud_address(session))
		return true;
	if (session->link.state == WEFT_LINK_ACCEPTING || !weft_session_change_path(session))
		return false;
	weft_session_restart_call(session);
	return true;
}

static uint64_t beat_ms(const struct weft_session *session)
{
	if (session->state != WEFT_SESSION_OPENING)
		return weft_quick_beat_ms(weft_session_settings(session));
	return weft_min(weft_slow_beat_ms(weft_session_settings(session)),
			weft_session_has_both(session) ? BEAT_BEFORE_FALLBACK_MS : SIZE_MAX);
}

static void probe(struct weft_session *session)
{
	struct weft_watchdog *watchdog = &session->watchdog;
	struct weft_link *link = weft_watchdog_next_probe(
		watchdog, session->local->sessions->buffers, session->link.path);

	if (!link) {
		weft_watchdog_excuse(watchdog, beat_ms(session));
		return;
	}
	link->path = session->link.path;
	weft_session_call_on(session, link, NULL);
}

/* The host lives and has not refused our real request, so the peer is only stopped or slow. */
static void extend_deadline(struct weft_session *session)
{
	if (session->state == WEFT_SESSION_OPENING && weft_session_is_calling(session))
		session->deadline_ms = weft_clock_ms() + weft_session_settings(session)->timeout_ms;
}

/*
 * If earlier probes were lost, so was our request, and the kernel takes seconds to repeat it. One
 * that we made in an outage may be lost in any case, so healing does not wait to find that out.
 */
void weft_session_on_probe(struct weft_session *session, const struct weft_lane_event *event)
{
	bool was_cut_off =
		session->watchdog.silent_ms >= 3 * (int64_t)beat_ms(session) ||
		(session->state == WEFT_SESSION_HEALING && !session->watchdog.was_reassured);
	struct weft_path path = session->link.path;

	if (!weft_watchdog_on_event(&session->watchdog, event, &path))
		return;
	if (session->state == WEFT_SESSION_HEALING && session->link.state != WEFT_LINK_ACCEPTING)
		session->link.path = path;
	if (session->state == WEFT_SESSION_EXPIRED) {
		weft_session_rouse(session);
		return;
	}
	weft_watchdog_reassure(&session->watchdog, weft_session_settings(session));
	extend_deadline(session);
	if (was_cut_off && session->state == WEFT_SESSION_HEALING &&
	    session->link.state == WEFT_LINK_ACCEPTING)
		weft_session_interrupt(session, WEFT_PEER_SILENT, WEFT_OUTCOME_HEAL);
	else if (was_cut_off)
		weft_session_restart_call(session);
}

/* A UD address leads to one process, which may be dead while its neighbours talk. */
static void heed_neighbours(struct weft_session *session)
{
	if (session->state == WEFT_SESSION_OPENING && !session->remote.ud_address.queue_pair &&
	    weft_watchdog_heed(&session->watchdog,
			       &session->local->sessions->heard[session->iface->transport],
			       &session->remote.address, beat_ms(session)))
		extend_deadline(session);
}

static void on_final_silence(struct weft_session *session)
{
	enum weft_cause cause = session->state == WEFT_SESSION_OPENING ? WEFT_CAUSE_NO_ANSWER
								       : WEFT_CAUSE_PEER_LOST;

	if (session->state != WEFT_SESSION_EXPIRED &&
	    !weft_ifaces_await_manager(weft_session_ifaces(session))) {
		weft_session_interrupt(session, (struct weft_failure){FI_EHOSTUNREACH, cause},
				       WEFT_OUTCOME_EXPIRE);
		return;
	}
	/* A subnet manager's silence is not the peer's. The ladder starts again. */
	session->watchdog.silent_ms = 0;
	weft_watchdog_drop_probes(&session->watchdog);
}

static void climb_ladder(struct weft_session *session)
{
	heed_neighbours(session);
	enum weft_verdict_on_silence verdict = weft_watchdog_beat(
		&session->watchdog, weft_session_settings(session), beat_ms(session));

	weft_session_wake_by(session, session->watchdog.beat_at_ms);
	if (verdict == WEFT_SILENCE_IS_BRIEF)
		return;
	if (verdict == WEFT_SILENCE_IS_FINAL) {
		on_final_silence(session);
		return;
	}
	/* What waits for an expired peer's successor stays apart from what was promised to that. */
	if (!weft_session_has_expired(session))
		weft_session_stop_deferring(session);
	/* The call goes first there: a host that refuses it must not vouch for the peer. */
	if (verdict == WEFT_SILENCE_NEEDS_DETOUR && take_detour(session))
		return;
	/* Without a port we could not tell a peer that waits from one that is dead. */
	if (!session->stream.id || session->stream.port)
		probe(session);
}

/* All of a worker's sessions share their beats, so that it wakes once for them. */
static bool has_slow_beat_come(struct weft_session *session)
{
	uint64_t now_ms = weft_clock_ms(), *beat_at_ms = &session->watchdog.beat_at_ms;
	uint64_t interval_ms = weft_slow_beat_ms(weft_session_settings(session));
	bool has_come = *beat_at_ms && now_ms >= *beat_at_ms;

	if (now_ms >= *beat_at_ms)
		*beat_at_ms = (now_ms / interval_ms + 1) * interval_ms;
	weft_session_wake_by(session, *beat_at_ms);
	return has_come;
}

static uint64_t book_check(struct weft_local *local)
{
	uint64_t turn_ms = weft_max(local->cap.next_check_ms, weft_clock_ms());

	local->cap.next_check_ms =
		turn_ms + weft_slow_beat_ms(local->sessions->settings) /
				  (weft_local_lane_limit(local) / PARTS_OF_CAP_TO_CHECK + 1);
	return turn_ms;
}

/* Without a lane, a peer closes without a word. So its absence is no fault unless we need it. */
static void check_parked(struct weft_session *session, enum weft_dependence dependence)
{
	session->remote.may_have_left = dependence == WEFT_UNUSED_PEER;
	weft_session_rouse(session);
}

/* Only a lane can show that a parked peer lives. One that nobody uses is in no hurry. */
static void watch_parked(struct weft_session *session, enum weft_dependence dependence)
{
	uint64_t now_ms = weft_clock_ms(), parked_ms = now_ms - session->link.since_ms;
	const struct weft_settings *settings = weft_session_settings(session);
	bool is_wanted = dependence == WEFT_AWAITED_PEER
				 ? parked_ms >= weft_slow_beat_ms(settings)
				 : dependence == WEFT_UNUSED_PEER &&
					   parked_ms >= weft_retention_ms(settings);

	if (has_slow_beat_come(session) && is_wanted && !session->deadline_ms)
		session->deadline_ms = book_check(session->local);
	if (session->deadline_ms > now_ms)
		weft_session_wake_by(session, session->deadline_ms);
	else if (session->deadline_ms && is_wanted)
		check_parked(session, dependence);
	else
		session->deadline_ms = 0;
}

/* Probes cost little, so they go on for as long as there is something to deliver or to ask. */
static void watch_expired(struct weft_session *session)
{
	if (weft_clock_ms() >= session->deadline_ms) {
		weft_session_interrupt(session, WEFT_PEER_SILENT, WEFT_OUTCOME_FORGET);
		return;
	}
	weft_session_wake_by(session, session->deadline_ms);
	if (weft_session_keeps_promises(session))
		climb_ladder(session);
}

static bool needs_keepalive(const struct weft_session *session)
{
	return session->link.lane && weft_session_caps(session)->needs_keepalive &&
	       session != session->local->ud;
}

static void keep_alive(struct weft_session *session, bool is_awaited)
{
	session->iface->ops->network->keepalive(session->link.lane, is_awaited);
	if (is_awaited)
		weft_stripes_keep_alive(session);
}

void weft_session_watch(struct weft_session *session, enum weft_dependence dependence)
{
	switch (session->state) {
	case WEFT_SESSION_OPENING:
		if (needs_keepalive(session))
			climb_ladder(session);
		break;
	case WEFT_SESSION_HEALING:
		if (session->link.state != WEFT_LINK_QUEUED &&
		    session->link.state != WEFT_LINK_ADMITTED)
			climb_ladder(session);
		break;
	case WEFT_SESSION_OPEN:
		if (needs_keepalive(session) && session->local->service != WEFT_DATAGRAM &&
		    has_slow_beat_come(session))
			keep_alive(session, dependence != WEFT_NAMED_PEER ||
						    weft_session_is_parking(session));
		break;
	case WEFT_SESSION_PARKED:
		watch_parked(session, dependence);
		break;
	case WEFT_SESSION_EXPIRED:
		watch_expired(session);
		break;
	default:
		break;
	}
}
