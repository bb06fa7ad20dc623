/* SPDX-License-Identifier: BSD-2-Clause */
/* The active side: calls, and tries again until the deadline. */
#include "internal.h"

/* The kernels give up on a handshake in which one side is stopped, but not before this. */
#define STALE_CALL_MS 30000

static void give_up(struct weft_session *session, int error, enum weft_cause cause)
{
	weft_session_interrupt(session, (struct weft_failure){error, cause}, WEFT_OUTCOME_END);
}

/* We may have been stopped, so only a fresh call that began after the deadline is the last. */
static bool deserves_retry(const struct weft_session *session, int error, uint64_t called_at_ms)
{
	if (called_at_ms < session->deadline_ms)
		return true;
	return error == FI_EHOSTUNREACH ? weft_ifaces_await_manager(weft_session_ifaces(session))
					: weft_clock_ms() - called_at_ms > STALE_CALL_MS;
}

/* The next call takes over the last one's place under the cap. */
static void call_at_once(struct weft_session *session)
{
	weft_link_queue(&session->link);
	weft_link_admit(&session->link);
	weft_session_wake(session);
}

/* Sockets are tried at once, so that a peer which is only late is seldom first found by those. */
static bool falls_back(struct weft_session *session, int error)
{
	if (!weft_session_has_both(session) || session->link.path.own == WEFT_SOCKET_RAIL ||
	    error == FI_EAGAIN || error == FI_EACCES || error == FI_ENOPROTOOPT)
		return false;
	weft_session_drop_lane(session);
	session->turn = WEFT_SOCKET_RAIL;
	call_at_once(session);
	return true;
}

/* libfabric's tcp provider closes a connection whose first bytes it does not know. */
static void stop_calling(struct weft_session *session, int error, enum weft_outcome outcome)
{
	if (error == FI_ECONNRESET)
		weft_alert(FI_LOG_EP_CTRL,
			   "%s takes calls, but hangs up; check that weft is selected there too",
			   weft_peer_text(session));
	weft_session_interrupt(session, (struct weft_failure){error, WEFT_CAUSE_NO_ANSWER},
			       outcome);
}

/* A first call has failed before the peer's worker could reply to it. */
static void on_no_reply(struct weft_session *session, int error, uint64_t called_at_ms)
{
	const struct weft_local *local = session->local;
	bool is_unreachable = error == FI_EHOSTUNREACH || error == FI_ENETUNREACH;
	bool may_come_up = is_unreachable || error == FI_ECONNREFUSED || error == FI_ECONNRESET;

	if (falls_back(session, error))
		return;
	weft_session_drop_lane(session);
	if (error != FI_EHOSTUNREACH)
		weft_watchdog_stop(&session->watchdog);
	if (is_unreachable || session->link.path.own == WEFT_SOCKET_RAIL)
		weft_session_change_path(session);
	if (may_come_up && weft_transports_cannot_reach(local->transports, &local->address,
							&session->remote.address))
		give_up(session, FI_EHOSTUNREACH, WEFT_CAUSE_NO_ROUTE);
	else if (error == FI_EAGAIN ||
		 (may_come_up && deserves_retry(session, error, called_at_ms)))
		weft_session_back_off(session);
	else if (may_come_up)
		stop_calling(session, error,
			     is_unreachable ? WEFT_OUTCOME_EXPIRE : WEFT_OUTCOME_END);
	else if (error == EDESTADDRREQ)
		give_up(session, FI_EHOSTUNREACH, WEFT_CAUSE_NO_UD_ADDRESS);
	else if (error == FI_EACCES)
		give_up(session, error, WEFT_CAUSE_JOB_KEY);
	else if (error == FI_ENOPROTOOPT)
		give_up(session, error, WEFT_CAUSE_VERSION);
	else
		give_up(session, error, WEFT_CAUSE_RESOURCES);
}

/* Only the lack of a listener proves that the peer is gone. Else the watchdog decides. */
static void on_no_resumption(struct weft_session *session, bool nobody_listens)
{
	struct weft_iface *iface = session->iface;

	weft_session_drop_lane(session);
	if (nobody_listens)
		weft_watchdog_drop_probes(&session->watchdog);
	if (nobody_listens && weft_session_trusts_path(session))
		weft_session_interrupt(session, WEFT_PEER_GONE, WEFT_OUTCOME_END);
	else if (!weft_session_change_path(session) &&
		 iface->ops->network->diagnose(iface) == WEFT_CAUSE_DEVICE_FAILED)
		give_up(session, FI_EHOSTUNREACH, WEFT_CAUSE_DEVICE_FAILED);
	else
		weft_session_back_off(session);
}

static void ask_to_resume(struct weft_session *session)
{
	session->stream.attempts++;
	session->remote.lacks_window = session->local->withholds_window;
	struct weft_hello hello = weft_stream_hello(session);

	if (weft_session_call_on(session, &session->link, &hello))
		on_no_resumption(session, false);
	else
		weft_session_use_lane(session);
}

/* Without room under the cap, the peer may still be reached by another transport. */
static unsigned ask_for_first_lane(struct weft_session *session, bool has_room)
{
	struct weft_local *local = session->local;
	unsigned barred = has_room ? 0 : weft_local_capped_transports(local);

	/* A connected endpoint's hello holds the application's data in this place. */
	if (local->service != WEFT_CONNECTED)
		local->hello.attempts++;
	int status = weft_session_call_first(session, local->transports & ~barred);
	if (!has_room && (status == -FI_ECONNREFUSED || status == -FI_EACCES))
		weft_session_queue_for_lane(session);
	else if (status)
		on_no_reply(session, -status, weft_clock_ms());
	if (status)
		return 0;
	unsigned events = weft_session_use_lane(session);
	if (!session->link.lane->is_loop)
		return events;
	weft_session_meet(session, &local->hello);
	weft_trust_settle(session, &(struct weft_session_key){0});
	session->remote.gives_no_window = session->remote.lacks_window;
	return events | weft_session_go_up(session);
}

unsigned weft_session_call(struct weft_session *session)
{
	bool has_room = weft_session_may_call(session);

	weft_session_activate(session);
	if (!session->stream.id)
		return ask_for_first_lane(session, has_room);
	if (has_room)
		ask_to_resume(session);
	else
		weft_session_queue_for_lane(session);
	return 0;
}

unsigned weft_session_call_by(struct weft_session *session, uint64_t deadline_ms)
{
	weft_session_activate(session);
	if (!session->stream.id)
		session->deadline_ms = deadline_ms;
	return weft_session_call(session);
}

/* The peer has answered, so it is not silent. */
static void retry(struct weft_session *session)
{
	weft_watchdog_stop(&session->watchdog);
	weft_session_back_off(session);
}

static void on_challenge(struct weft_session *session, const struct weft_hello *refusal)
{
	if (session->trust.step != WEFT_TRUST_KNOCKING) {
		retry(session);
	} else if (!weft_trust_take_challenge(session, refusal)) {
		give_up(session, FI_EACCES, WEFT_CAUSE_IMPOSTOR);
	} else {
		weft_watchdog_stop(&session->watchdog);
		call_at_once(session);
	}
}

static void on_rejection(struct weft_session *session, const struct weft_hello *reply)
{
	bool is_denial =
		reply->reason == WEFT_REJECT_JOB_KEY || reply->reason == WEFT_REJECT_STRANGER;

	weft_session_drop_lane(session);
	if (reply->version != WEFT_WIRE_VERSION || reply->reason == WEFT_REJECT_VERSION) {
		weft_event(FI_LOG_WARN, "%s speaks wire version %u, and we speak %u",
			   weft_peer_text(session), reply->version, WEFT_WIRE_VERSION);
		give_up(session, FI_ENOPROTOOPT, WEFT_CAUSE_VERSION);
	} else if (reply->reason == WEFT_REJECT_CHALLENGE) {
		on_challenge(session, reply);
	} else if (reply->reason == WEFT_REJECT_RETRY ||
		   (is_denial && weft_trust_is_refusal_stale(session, reply))) {
		retry(session);
	} else if (is_denial) {
		give_up(session, FI_EACCES,
			reply->reason == WEFT_REJECT_JOB_KEY ? WEFT_CAUSE_JOB_KEY
							     : WEFT_CAUSE_STRANGER);
	} else {
		session->local->answer = *reply;
		give_up(session, FI_ECONNREFUSED, WEFT_CAUSE_REJECTED);
	}
}

static unsigned on_first_answer(struct weft_session *session, const struct weft_lane_event *event)
{
	struct weft_hello reply;
	enum weft_answer answer = weft_link_answer(event, &reply);

	if (answer == WEFT_ANSWER_ACCEPTED && !weft_trust_take_reply(session, &reply)) {
		weft_session_drop_lane(session);
		give_up(session, FI_EACCES, WEFT_CAUSE_IMPOSTOR);
		return 0;
	}
	if (answer == WEFT_ANSWER_ACCEPTED) {
		weft_link_join(&session->link, reply.rail, &session->flush_address);
		weft_session_meet(session, &reply);
		weft_session_note_transport(session, true);
		unsigned events = weft_session_go_up(session);
		weft_stream_join(session, &reply);
		return events;
	}
	if (answer == WEFT_ANSWER_REJECTED)
		on_rejection(session, &reply);
	else if (answer != WEFT_ANSWER_NO_LISTENER || session->link.path.own == WEFT_SOCKET_RAIL ||
		 !weft_session_distrust_ud_address(session))
		on_no_reply(session, answer == WEFT_ANSWER_FOREIGN ? FI_ENOPROTOOPT : event->error,
			    session->link.since_ms);
	return 0;
}

/* Any other refusal comes from somebody who has taken the peer's place. */
static unsigned on_resumption(struct weft_session *session, const struct weft_lane_event *event)
{
	struct weft_hello reply;
	enum weft_answer answer = weft_link_answer(event, &reply);
	bool is_rejected = answer == WEFT_ANSWER_REJECTED && reply.version == WEFT_WIRE_VERSION;

	if (answer == WEFT_ANSWER_ACCEPTED && reply.service == WEFT_RESUMED &&
	    weft_trust_is_peers(session, &reply, session->stream.attempts)) {
		unsigned events = weft_stream_catch_up(session, &reply);

		weft_link_join(&session->link, reply.rail, &session->flush_address);
		events |= weft_stream_revive(session);
		return events | weft_stream_resume(session);
	}
	if (is_rejected && reply.reason == WEFT_REJECT_RETRY)
		retry(session);
	else if (is_rejected && reply.reason == WEFT_REJECT_SESSION_LOST)
		weft_session_fail(session, WEFT_PEER_SILENT);
	else if (answer == WEFT_ANSWER_NONE)
		on_no_resumption(session, weft_watchdog_suspects(&session->watchdog, event));
	else
		on_no_resumption(session, answer != WEFT_ANSWER_ACCEPTED);
	return 0;
}

unsigned weft_session_on_answer(struct weft_session *session, const struct weft_lane_event *event)
{
	return session->stream.id ? on_resumption(session, event) : on_first_answer(session, event);
}
