/* SPDX-License-Identifier: BSD-2-Clause */
/* A session's changes of state. */
#include "internal.h"
#include "weft/base/machine.h"

#define LONGEST_RETRY_MS 200

static const struct weft_state session_states[] = {
	[WEFT_SESSION_IDLE] = {"idle", "opening stopping closed"},
	[WEFT_SESSION_OPENING] = {"opening", "open stopping"},
	[WEFT_SESSION_OPEN] = {"open", "stopping"},
	[WEFT_SESSION_STOPPING] = {"stopping", "healing parked expired idle closed"},
	[WEFT_SESSION_HEALING] = {"healing", "open stopping"},
	[WEFT_SESSION_PARKED] = {"parked", "healing stopping"},
	[WEFT_SESSION_EXPIRED] = {"expired", "opening healing stopping"},
	[WEFT_SESSION_CLOSED] = {"closed", ""},
};

const char *weft_session_state_name(const struct weft_session *session)
{
	return session_states[session->state].name;
}

void weft_sessions_init(struct weft_sessions *sessions)
{
	weft_list_init(&sessions->due);
	weft_list_init(&sessions->ready);
	weft_list_init(&sessions->awaited);
	weft_route_table_init(&sessions->routes, &sessions->loop->trimmer);
}

void weft_sessions_destroy(struct weft_sessions *sessions)
{
	weft_route_table_destroy(&sessions->routes);
}

static void on_timer(struct weft_timer *timer)
{
	struct weft_session *session = WEFT_CONTAINER(timer, struct weft_session, timer);

	weft_list_include(&session->local->sessions->ready, &session->ready_node);
}

void weft_session_init(struct weft_session *session, struct weft_local *local,
		       const struct weft_address *address)
{
	*session = (struct weft_session){
		.local = local, .remote.address = *address, .timer.fire = on_timer};
	for (size_t queue = 0; queue < WEFT_QUEUE_COUNT; queue++)
		weft_list_init(&session->txq.queues[queue]);
	weft_list_init(&session->txq.due_node);
	weft_list_init(&session->ready_node);
	weft_list_init(&session->cap_node);
}

void weft_session_destroy(struct weft_session *session)
{
	weft_route_table_release(&session->local->sessions->routes, session->routes);
}

void weft_session_enter(struct weft_session *session, enum weft_session_state state)
{
	weft_machine_step("session", session, &session_states[session->state],
			  &session_states[state]);
	if (session->state == WEFT_SESSION_EXPIRED) {
		weft_list_remove(&session->cap_node);
		session->local->cap.expired_bytes -= session->retained_kib * WEFT_KIB;
	}
	if (session->state == WEFT_SESSION_OPEN) {
		weft_session_stop_waiting(session);
		weft_session_set_backlog(session, false);
		session->txq.is_choked = false;
	}
	session->state = state;
	if (weft_session_is_active(session))
		return;
	weft_timer_cancel(&session->local->sessions->loop->timers, &session->timer);
	weft_list_remove(&session->ready_node);
}

void weft_session_wake_by(struct weft_session *session, uint64_t due_ms)
{
	weft_loop_set(session->local->sessions->loop, &session->timer, due_ms);
}

/* The timer is for the agent, in case the program makes no further call. */
void weft_session_wake(struct weft_session *session)
{
	on_timer(&session->timer);
	weft_session_wake_by(session, weft_clock_ms() + 1);
	weft_loop_hurry(session->local->sessions->loop);
}

/* Only a stream lets a lane be closed unnoticed. */
struct weft_iface *weft_local_capped_iface(const struct weft_local *local)
{
	WEFT_FOR_IFACES(iface, local->sessions->ifaces)
		if (local->transports & 1U << iface->transport && iface->caps.salvages &&
		    local->service != WEFT_DATAGRAM)
			return iface;
	return NULL;
}

unsigned weft_local_capped_transports(const struct weft_local *local)
{
	unsigned transports = 0;

	WEFT_FOR_IFACES(iface, local->sessions->ifaces)
		transports |= (unsigned)iface->caps.salvages << iface->transport;
	return transports;
}

size_t weft_local_lane_limit(const struct weft_local *local)
{
	size_t given = weft_min(local->sessions->settings->max_connections, UINT32_MAX);

	/* A connected endpoint's one lane is parked only to move it. */
	if (local->service == WEFT_CONNECTED)
		return UINT32_MAX;
	size_t limit = SIZE_MAX;
	WEFT_FOR_IFACES(iface, local->sessions->ifaces)
		if (iface->caps.salvages)
			limit = weft_min(limit, iface->caps.affordable_lanes);
	return given ? given : limit;
}

void weft_local_review_cap(struct weft_local *local, uint64_t delay_ms)
{
	weft_loop_set(local->sessions->loop, &local->cap.review, weft_clock_ms() + delay_ms);
}

static void review_if_over_cap(struct weft_session *session)
{
	struct weft_local *local = session->local;

	if (session->holds_place && local->cap.holder_count > weft_local_lane_limit(local))
		weft_local_review_cap(local, 0);
}

static void leave_cap(struct weft_session *session)
{
	session->local->cap.holder_count -= session->holds_place;
	session->holds_place = false;
	weft_list_remove(&session->cap_node);
}

/*
 * Healing leaves a silent path within a second. A kernel that the dead path keeps busy may answer
 * later than that on the sound one, so those probes outlast their calls.
 */
void weft_session_outdate_probes(struct weft_session *session)
{
	if (session->state != WEFT_SESSION_HEALING || !session->rails)
		weft_watchdog_drop_probes(&session->watchdog);
}

unsigned weft_session_use_lane(struct weft_session *session)
{
	struct weft_local *local = session->local;

	leave_cap(session);
	weft_session_outdate_probes(session);
	session->iface = session->link.lane->iface;
	session->holds_place = session->iface->caps.salvages && weft_local_capped_iface(local);
	if (session->holds_place) {
		weft_list_append(&local->cap.holders, &session->cap_node);
		local->cap.holder_count++;
	}
	review_if_over_cap(session);
	weft_session_wake(session);
	return session->stream.id ? 0 : WEFT_SESSION_FRESH;
}

void weft_session_drop_lane(struct weft_session *session)
{
	weft_link_close(&session->link);
	weft_session_outdate_probes(session);
	leave_cap(session);
}

void weft_session_back_off(struct weft_session *session)
{
	weft_session_drop_lane(session);
	weft_session_wake_by(session, weft_link_back_off(&session->link, LONGEST_RETRY_MS));
	weft_loop_hurry(session->local->sessions->loop);
}

void weft_session_restart_call(struct weft_session *session)
{
	if (weft_session_is_calling(session) && !weft_session_has_failed(session))
		weft_session_back_off(session);
}

void weft_session_activate(struct weft_session *session)
{
	/* Only a peer that has never been heard from can be late; one that has gone is dead. */
	bool may_be_late = !session->remote.was_up && session->local->service != WEFT_CONNECTED;

	if (weft_session_is_at_rest(session) && !session->stream.id) {
		weft_log(FI_LOG_DEBUG, FI_LOG_EP_CTRL, "session %p is with %s", (void *)session,
			 weft_peer_text(session));
		session->deadline_ms =
			may_be_late ? weft_clock_ms() + weft_session_settings(session)->timeout_ms
				    : 0;
		session->link.failures = 1;
	} else if (session->state == WEFT_SESSION_PARKED) {
		session->deadline_ms = 0;
	} else if (session->state != WEFT_SESSION_EXPIRED) {
		return;
	}
	weft_watchdog_stop(&session->watchdog);
	weft_session_enter(session,
			   session->stream.id ? WEFT_SESSION_HEALING : WEFT_SESSION_OPENING);
}

void weft_session_rouse(struct weft_session *session)
{
	weft_session_activate(session);
	weft_session_back_off(session);
}

unsigned weft_session_go_up(struct weft_session *session)
{
	struct weft_local *local = session->local;
	const struct weft_lane *lane = session->link.lane;

	if (session->remote.is_provisional || !session->stream.id) {
		session->stream.fruitless = 0;
		weft_lane_log_choice(lane, local->transports, &local->address,
				     &session->remote.address);
		local->traffic.connections[lane->transport]++;
		session->deadline_ms = 0;
	}
	if (session->iface->ops->nic)
		weft_lane_stats(session, lane)->queue_pairs++;
	if (session->rails)
		session->rails->last_up = session->link.path;
	session->turn = 0;
	session->remote.was_up = true;
	session->remote.is_provisional = session->remote.may_have_left = false;
	weft_link_go_up(&session->link);
	weft_session_enter(session, WEFT_SESSION_OPEN);
	/* What is replayed may need an answer. */
	weft_list_init(&session->link.lane->wait.node);
	weft_session_await_peer(session);
	weft_watchdog_stop(&session->watchdog);
	review_if_over_cap(session);
	weft_session_wake(session);
	return WEFT_SESSION_UP;
}

/* An outage may also come before the first lane. */
static bool keeps_injects(const struct weft_session *session)
{
	return session->txq.unflushed && !weft_link_may_have_traffic(&session->link) &&
	       session->local->service == WEFT_RELIABLE && weft_local_capped_iface(session->local);
}

void weft_session_interrupt(struct weft_session *session, struct weft_failure failure,
			    enum weft_outcome outcome)
{
	if (weft_session_is_closed(session))
		return;
	if (!session->stream.id && (outcome != WEFT_OUTCOME_EXPIRE || !keeps_injects(session)))
		outcome = WEFT_OUTCOME_END;
	if (weft_session_has_failed(session)) {
		if (outcome >= WEFT_OUTCOME_LOSE && outcome > session->outcome)
			session->outcome = outcome;
		return;
	}
	session->failure = failure;
	session->outcome = outcome;
	session->fast_lane = NULL;
	weft_list_remove(&session->txq.due_node);
	weft_session_enter(session, WEFT_SESSION_STOPPING);
	weft_session_wake(session);
}

void weft_session_fail(struct weft_session *session, struct weft_failure failure)
{
	weft_session_interrupt(session, failure, WEFT_OUTCOME_LOSE);
}

void weft_session_stop_deferring(struct weft_session *session)
{
	session->txq.defers = false;
	WEFT_LIST_FOREACH(node, &session->txq.queues[WEFT_Q_DEFERRED])
		weft_list_move(&session->txq.queues[WEFT_Q_ORDERED], node);
}

void weft_session_cut(struct weft_session *session, struct weft_failure failure)
{
	if (weft_session_is_closed(session))
		return;
	weft_session_stop_deferring(session);
	weft_session_fail(session, failure);
	session->failure = failure;
	weft_session_wake(session);
}

void weft_session_deafen(struct weft_session *session, struct weft_failure failure)
{
	/* Anyone may send to the UD lane, and datagrams may be dropped. */
	if (session == session->local->ud)
		return;
	session->reception = WEFT_DEAF;
	weft_session_fail(session, failure);
}

void weft_session_stall(struct weft_session *session)
{
	static struct weft_throttle throttle;

	if (session->local->service == WEFT_DATAGRAM)
		return;
	/* Nobody will receive what comes to an endpoint that is closing. */
	if (session->local->closing == (FI_SEND | FI_RECV)) {
		weft_session_deafen(session, WEFT_NO_RESOURCES);
		return;
	}
	session->reception = WEFT_STALLED;
	if (weft_throttle_passes(&throttle))
		weft_tell(
			FI_LOG_WARN, FI_LOG_EP_DATA,
			"out of memory: all that %s sends must wait until messages are received; check ulimit -v",
			weft_peer_text(session));
}

bool weft_session_check_peer(struct weft_session *session, uint64_t flags)
{
	struct weft_lane *lane = session->link.lane;
	const struct weft_shared_memory_ops *ops = weft_lane_ops(lane)->shared_memory;
	int error = ops ? ops->check_peer(lane, flags & FI_TRANSMIT_COMPLETE) : 0;

	session->remote.has_closed |= error == FI_ESHUTDOWN;
	if (error)
		weft_session_interrupt(session, WEFT_PEER_GONE, WEFT_OUTCOME_END);
	return !error;
}

bool weft_session_has_unsent(const struct weft_session *session)
{
	for (enum weft_queue queue = WEFT_Q_REPLAY + 1; queue < WEFT_Q_UNACKED; queue++)
		if (weft_session_oldest(session, queue))
			return true;
	return weft_session_oldest(session, WEFT_Q_DEFERRED);
}

void weft_session_take_ud_address(struct weft_session *session, struct weft_ud_address address)
{
	struct weft_ud_address *known = &session->remote.ud_address;
	struct weft_ud_address own = weft_local_ud_address(session->local);

	if (!address.queue_pair || !own.queue_pair || !address.lid != !own.lid ||
	    (address.queue_pair == known->queue_pair && address.lid == known->lid))
		return;
	*known = address;
	weft_session_restart_call(session);
}

/* A successor has another, and only the kernel can vouch for a process that is stopped. */
bool weft_session_distrust_ud_address(struct weft_session *session)
{
	const struct weft_local *local = session->local;

	if (!session->remote.ud_address.queue_pair ||
	    weft_ifaces_with_ud_setup(local->sessions->ifaces, local->transports, local->service)
		    ->caps.needs_ud_address)
		return false;
	session->remote.ud_address = (struct weft_ud_address){0};
	weft_watchdog_drop_probes(&session->watchdog);
	weft_session_restart_call(session);
	/* No kernel would withdraw the request of a caller that has died. */
	if (session->link.state == WEFT_LINK_ACCEPTING)
		weft_session_interrupt(session, WEFT_PEER_SILENT, WEFT_OUTCOME_HEAL);
	return true;
}
