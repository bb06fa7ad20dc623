/* SPDX-License-Identifier: BSD-2-Clause */
/* Carries out a failure's outcome, so that all the work that depended on the lane ends once. */
#include "internal.h"
#include "weft/core/report.h"

/* A path that carries handshakes but not our packets must not keep us trying for ever. */
#define MOST_FRUITLESS_LANES 16

#define STOPPING_INTERVAL_MS 1
#define STALLED_INTERVAL_MS 10

/* A peer that has our FIN may close before its own has arrived. */
static bool has_parted(const struct weft_session *session)
{
	return session->remote.has_closed || session->farewell.step == WEFT_FAREWELL_FIN_DELIVERED;
}

/* A peer only seems to be lost or absent if the fault is our own port's or device's. */
static void settle_cause(struct weft_session *session)
{
	const struct weft_local *local = session->local;
	enum weft_cause cause = session->failure.cause, own = WEFT_CAUSE_NONE;

	if ((has_parted(session) || session->remote.may_have_left) && cause == WEFT_CAUSE_PEER_LOST)
		session->failure = WEFT_PEER_CLOSED;
	else if (cause == WEFT_CAUSE_PEER_LOST || cause == WEFT_CAUSE_NO_ANSWER ||
		 cause == WEFT_CAUSE_RESOURCES)
		own = weft_ifaces_diagnose(
			local->sessions->ifaces,
			session->link.lane || session->stream.id ? session->iface : NULL,
			local->transports, &local->address, &session->remote.address);
	if (own)
		session->failure.cause = own;
	session->stream.may_lack_sends |= own == WEFT_CAUSE_QUEUE_FAILED;
}

bool weft_session_needs_stopping(const struct weft_session *session)
{
	return session->outcome < WEFT_OUTCOME_LOSE && !session->remote.has_closed &&
	       weft_link_may_have_traffic(&session->link);
}

/* Takes over what the lane has, if the session is to outlive it. */
static enum weft_outcome settle_outcome(struct weft_session *session)
{
	if (has_parted(session) || (session->failure.cause == WEFT_CAUSE_DEVICE_FAILED &&
				    weft_session_count_paths(session) == 1 &&
				    !(session->stream.id && weft_session_has_both(session))))
		return WEFT_OUTCOME_END;
	if (session->outcome >= WEFT_OUTCOME_LOSE)
		return session->outcome;
	if (!session->stream.id)
		return ++session->stream.fruitless < MOST_FRUITLESS_LANES ? WEFT_OUTCOME_EXPIRE
									  : WEFT_OUTCOME_END;
	if (weft_link_may_have_traffic(&session->link) && !weft_replay_salvage(session)) {
		session->failure = WEFT_NO_RESOURCES;
		return WEFT_OUTCOME_LOSE;
	}
	if (session->outcome == WEFT_OUTCOME_HEAL &&
	    session->stream.fruitless < MOST_FRUITLESS_LANES)
		return WEFT_OUTCOME_HEAL;
	if (session->failure.error == FI_ECONNRESET)
		session->failure.error = FI_EHOSTUNREACH;
	return session->local->service == WEFT_CONNECTED ? WEFT_OUTCOME_END : WEFT_OUTCOME_EXPIRE;
}

/* A lane may also have ended by the peer's choice, on a path that is sound. */
static bool is_path_at_fault(const struct weft_session *session)
{
	return session->failure.cause == WEFT_CAUSE_PORT_DOWN ||
	       session->failure.cause == WEFT_CAUSE_DEVICE_FAILED ||
	       (weft_link_may_have_traffic(&session->link) &&
		weft_link_counters(&session->link).has_timed_out);
}

static void heal(struct weft_session *session)
{
	if (weft_session_reset_farewell(session, !weft_session_has_expired(session))) {
		weft_event(FI_LOG_INFO, "the connection to %s is parked", weft_peer_text(session));
		weft_session_enter(session, WEFT_SESSION_PARKED);
		weft_watchdog_stop(&session->watchdog);
		session->txq.defers = true;
		session->deadline_ms = 0;
		weft_session_wake(session);
		return;
	}
	weft_event(FI_LOG_INFO, "reconnecting to %s: %s", weft_peer_text(session),
		   weft_cause_text(session->failure.cause));
	weft_session_enter(session, WEFT_SESSION_HEALING);
	weft_session_back_off(session);
	if (session->txq.unflushed)
		weft_session_summon_agent(session);
}

/* The work that is furthest on is first. */
static unsigned go_down(struct weft_session *session)
{
	for (enum weft_queue queue = WEFT_Q_OUTSTANDING; queue > WEFT_Q_REPLAY; queue--)
		if (queue != WEFT_Q_ORDERED)
			weft_session_cancel_queue(session, queue);
	session->epoch++;
	session->reception = WEFT_RECEIVING;
	session->remote.has_closed = session->remote.may_have_left = false;
	return WEFT_SESSION_DOWN;
}

/* Cancelled work may answer its peer, and that must not reach the next generation. */
unsigned weft_session_expire_with_peer(struct weft_session *session)
{
	session->failure = WEFT_PEER_SILENT;
	weft_session_expire(session);
	unsigned events = go_down(session);
	weft_session_fail_unpromised(session);
	weft_session_cancel_queue(session, WEFT_Q_CONTROL);
	return events;
}

/* A peer may be absent, decline or die in a healthy job, as long as no operation fails with it. */
static bool is_fault_by_itself(enum weft_cause cause)
{
	return cause == WEFT_CAUSE_JOB_KEY || cause == WEFT_CAUSE_STRANGER ||
	       cause == WEFT_CAUSE_IMPOSTOR || cause == WEFT_CAUSE_VERSION ||
	       cause == WEFT_CAUSE_NO_ROUTE || cause == WEFT_CAUSE_NO_UD_ADDRESS ||
	       cause == WEFT_CAUSE_MALFORMED || cause == WEFT_CAUSE_RESOURCES;
}

static unsigned give_up(struct weft_session *session)
{
	struct weft_failure failure = session->failure;
	bool is_routine = weft_failure_is_routine(failure);

	weft_event(is_routine ? FI_LOG_INFO : FI_LOG_WARN, "no connection to %s: %s (%s)",
		   weft_peer_text(session), weft_cause_text(failure.cause),
		   fi_strerror(failure.error));
	if (failure.cause == WEFT_CAUSE_NO_ANSWER && !session->remote.was_up)
		weft_session_tell_routes_tried(session);
	if (is_fault_by_itself(failure.cause))
		weft_report_to_user(failure, &session->remote.address);
	session->local->stats.connection_errors += !is_routine;
	return WEFT_SESSION_DEAD;
}

static unsigned expire(struct weft_session *session)
{
	if (session->stream.id)
		weft_session_expire(session);
	else /* Nothing else may ever tell the user of a wrong address. */
		weft_report_to_user(session->failure, &session->remote.address);
	unsigned events = go_down(session) | give_up(session);
	weft_session_fail_unpromised(session);
	weft_session_retain(session);
	return events;
}

static void end_stream(struct weft_session *session)
{
	weft_session_cancel_queue(session, WEFT_Q_REPLAY);
	session->stream = (struct weft_stream){0};
	session->remote.is_provisional = session->remote.takes_sockets = false;
	if (session->rails)
		weft_pool_put(session->rails);
	session->rails = NULL;
	if (session->local->service == WEFT_CONNECTED)
		weft_listeners_close(&session->local->resumption);
}

/* No lane has come up since we accepted one. What was kept is not for a successor, though. */
static bool has_untried_work(const struct weft_session *session)
{
	return session->remote.is_provisional && weft_session_oldest(session, WEFT_Q_ORDERED) &&
	       (!weft_session_has_expired(session) || session->outcome == WEFT_OUTCOME_LOSE);
}

/* Nor has work been tried that came after the session had expired. */
static bool deserves_own_call(const struct weft_session *session)
{
	enum weft_cause cause = session->failure.cause;

	return session->local->service != WEFT_CONNECTED &&
	       session->outcome != WEFT_OUTCOME_FORGET &&
	       (cause == WEFT_CAUSE_PEER_LOST || cause == WEFT_CAUSE_QUEUE_FAILED) &&
	       (has_untried_work(session) || (weft_session_has_expired(session) &&
					      weft_session_oldest(session, WEFT_Q_DEFERRED)));
}

static unsigned end(struct weft_session *session)
{
	bool calls_itself = deserves_own_call(session);
	bool keeps_work = calls_itself && has_untried_work(session);
	bool was_withdrawn = session->remote.is_provisional && !session->stream.attempts &&
			     session->failure.cause == WEFT_CAUSE_PEER_LOST;

	end_stream(session);
	unsigned events = go_down(session);
	if (!keeps_work)
		weft_session_cancel_queue(session, WEFT_Q_ORDERED);
	if (!calls_itself) {
		events |= give_up(session) | (was_withdrawn ? WEFT_SESSION_WITHDRAWN : 0);
		session->remote.called = (struct weft_address){0};
		session->remote.called_rail = session->turn = 0;
	}
	weft_session_enter(session, session->local->service == WEFT_CONNECTED ? WEFT_SESSION_CLOSED
									      : WEFT_SESSION_IDLE);
	weft_session_stop_deferring(session);
	/* A peer that lives must hear of a gap even if we have nothing more for it. */
	if (weft_session_oldest(session, WEFT_Q_ORDERED) ||
	    (session->remote.is_owed_gap && session->outcome == WEFT_OUTCOME_LOSE &&
	     session->failure.cause == WEFT_CAUSE_PEER_LOST))
		weft_session_rouse(session);
	return events;
}

/* The application knows by other means if it has ended the session itself, or its connection. */
static bool leaves_gap(const struct weft_session *session)
{
	return (session->outcome == WEFT_OUTCOME_LOSE || session->outcome == WEFT_OUTCOME_FORGET) &&
	       session->local->service == WEFT_RELIABLE &&
	       !(session->local->closing & FI_SEND && session->local->closing & FI_RECV) &&
	       !(weft_session_has_expired(session) &&
		 session->failure.cause == WEFT_CAUSE_CANCELED) &&
	       (session->stream.has_lost_sends || weft_replay_has_messages(session));
}

/* Either a protocol or the transport may lack it. */
static bool waits_for_memory(const struct weft_session *session)
{
	if (session->reception != WEFT_RECEIVING)
		return session->reception == WEFT_STALLED;
	return session->link.has_been_up && weft_lane_ops(session->link.lane)->salvage &&
	       weft_link_counters(&session->link).lacks_room;
}

/* What has arrived was reported as sent, so it is delivered first, unless we have cut the lane. */
static bool must_wait(struct weft_session *session)
{
	enum weft_cause cause = session->failure.cause;
	bool is_stalled = waits_for_memory(session) && cause != WEFT_CAUSE_CANCELED &&
			  cause != WEFT_CAUSE_REGION_CLOSED;

	if (!is_stalled &&
	    (!weft_session_needs_stopping(session) ||
	     (session->link.state == WEFT_LINK_STOPPED && weft_stripes_have_stopped(session))))
		return false;
	weft_session_wake_by(session, weft_clock_ms() + (is_stalled ? STALLED_INTERVAL_MS
								    : STOPPING_INTERVAL_MS));
	return true;
}

/* The lane ends before any buffer goes back to its owner. */
unsigned weft_session_reap(struct weft_session *session)
{
	if (must_wait(session))
		return 0;
	settle_cause(session);
	session->outcome = settle_outcome(session);
	if (!weft_stripes_close(session, session->outcome == WEFT_OUTCOME_HEAL)) {
		session->failure = WEFT_NO_RESOURCES;
		session->outcome = WEFT_OUTCOME_LOSE;
	}
	if (session->outcome < WEFT_OUTCOME_LOSE && is_path_at_fault(session))
		weft_session_change_path(session);
	bool has_gap = leaves_gap(session);
	session->remote.is_owed_gap |= has_gap;
	if (session->link.has_been_up)
		session->link.failures = 0;
	/* What the host said before this lane broke shows nothing about the next call. */
	if (session->link.has_been_up || session->watchdog.was_reassured)
		weft_watchdog_stop(&session->watchdog);
	weft_session_drop_lane(session);
	if (session->outcome == WEFT_OUTCOME_HEAL) {
		heal(session);
		return 0;
	}
	weft_session_reset_farewell(session, false);
	weft_watchdog_stop(&session->watchdog);
	if (session->outcome == WEFT_OUTCOME_EXPIRE)
		return expire(session);
	return end(session) | (has_gap ? WEFT_SESSION_GAP : 0);
}
