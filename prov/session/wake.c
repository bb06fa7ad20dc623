/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Wakes the agent of a peer that does not poll. Silence alone does not show that, since a send may
 * only lack its receive. So a silent peer is first asked for a *receipt* of all that it was sent,
 * which any poll gives. Only a peer that has the question and gives none is woken.
 */
#include "internal.h"
#include "weft/base/machine.h"

/* Of each of the two waits. Far more than a peer that polls takes, and far less than a time slice.
 */
#define PATIENCE_NS 200000
#define REVIEW_INTERVAL_NS 100000

static const struct weft_state wait_states[] = {
	[WEFT_WAIT_UNASKED] = {"unasked", "asked"},
	[WEFT_WAIT_ASKED] = {"asked", "unasked woken"},
	[WEFT_WAIT_WOKEN] = {"woken", "asked"},
};

static void take_step(struct weft_lane *lane, enum weft_wait_step step)
{
	weft_machine_step("wait", lane->owner, &wait_states[lane->wait.step], &wait_states[step]);
	lane->wait.step = step;
}

static bool can_wake(const struct weft_session *session)
{
	return weft_session_settings(session)->async_progress &&
	       weft_session_caps(session)->wakes && !session->link.lane->is_loop &&
	       session->local->service != WEFT_DATAGRAM;
}

WEFT_NOINLINE void weft_session_renew_wait(struct weft_session *session)
{
	struct weft_sessions *sessions = session->local->sessions;
	struct weft_peer_wait *wait = &session->link.lane->wait;

	wait->is_renewed = true;
	if (weft_list_linked(&wait->node) || !can_wake(session))
		return;
	wait->since_ns = 0;
	weft_list_append(&sessions->awaited, &wait->node);
	weft_loop_pace(sessions->loop, REVIEW_INTERVAL_NS);
	/* A thread that sleeps has set no timer for it. */
	weft_subscriptions_notify(&sessions->loop->waiters);
}

void weft_session_stop_waiting(struct weft_session *session)
{
	struct weft_peer_wait *wait = &session->link.lane->wait;

	wait->is_renewed = false;
	weft_list_remove(&wait->node);
}

bool weft_session_is_choked(const struct weft_session *session)
{
	const struct weft_nic_ops *nic = session->iface->ops->nic;

	return !nic || nic->lacks_credit(session->link.lane);
}

static void note_signs_of_life(struct weft_lane *lane, uint64_t now_ns)
{
	struct weft_peer_wait *wait = &lane->wait;
	uint32_t heard = weft_lane_ops(lane)->wake.heard(lane);

	if (wait->since_ns && heard == wait->heard)
		return;
	if (wait->step == WEFT_WAIT_WOKEN && heard != wait->heard)
		take_step(lane, WEFT_WAIT_ASKED);
	wait->heard = heard;
	wait->since_ns = now_ns;
}

static void ask(struct weft_lane *lane, uint64_t now_ns)
{
	weft_lane_ops(lane)->wake.ask(lane);
	lane->wait.is_renewed = false;
	lane->wait.since_ns = now_ns;
	take_step(lane, WEFT_WAIT_ASKED);
}

static void wake(struct weft_session *session, struct weft_lane *lane)
{
	weft_lane_ops(lane)->wake.wake(lane, weft_session_listening_port(session));
	session->local->stats.peer_wakeups++;
	take_step(lane, WEFT_WAIT_WOKEN);
}

static void await_receipt(struct weft_session *session, struct weft_lane *lane, uint64_t now_ns)
{
	enum weft_receipt receipt = weft_lane_ops(lane)->wake.receipt(lane);

	if (receipt == WEFT_RECEIPT_GIVEN) {
		take_step(lane, WEFT_WAIT_UNASKED);
		if (!lane->wait.is_renewed)
			weft_session_stop_waiting(session);
	} else if (receipt == WEFT_RECEIPT_NOT_DUE) {
		lane->wait.since_ns = now_ns;
	} else if (now_ns - lane->wait.since_ns >= PATIENCE_NS) {
		wake(session, lane);
	}
}

static void review(struct weft_session *session, struct weft_lane *lane, uint64_t now_ns)
{
	note_signs_of_life(lane, now_ns);
	if (lane->wait.step == WEFT_WAIT_ASKED)
		await_receipt(session, lane, now_ns);
	else if (lane->wait.step == WEFT_WAIT_UNASKED &&
		 now_ns - lane->wait.since_ns >= PATIENCE_NS)
		ask(lane, now_ns);
}

/* Once a peer has been woken, nothing is left to do until it is heard from. */
static bool are_waits_pressing(const struct weft_sessions *sessions)
{
	WEFT_FOREACH(struct weft_lane, lane, &sessions->awaited, wait.node)
		if (lane->wait.step != WEFT_WAIT_WOKEN)
			return true;
	return false;
}

static bool awaits_word_on_stripe(const struct weft_session *session)
{
	WEFT_FOR_STRIPES(stripe, session)
		if (!weft_list_empty(&stripe->lost))
			return true;
	return false;
}

void weft_sessions_review_waits(struct weft_sessions *sessions,
				bool (*needs_peer)(const struct weft_session *session))
{
	uint64_t now_ns = weft_clock_ns();

	WEFT_FOREACH(struct weft_lane, lane, &sessions->awaited, wait.node) {
		struct weft_session *session = lane->owner;

		if (session->txq.is_choked || needs_peer(session) || awaits_word_on_stripe(session))
			review(session, lane, now_ns);
		else
			weft_session_stop_waiting(session);
	}
	if (are_waits_pressing(sessions))
		weft_loop_pace(sessions->loop, REVIEW_INTERVAL_NS);
}

void weft_sessions_time_waits(struct weft_sessions *sessions)
{
	if (are_waits_pressing(sessions))
		weft_loop_wake_by(sessions->loop, weft_clock_ms() + 1);
}
