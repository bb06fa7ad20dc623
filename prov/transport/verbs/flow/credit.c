/* SPDX-License-Identifier: BSD-2-Clause */
/* The messages that move credits between the two ends of a lane, when no packet carries them. */
#include "../internal.h"

#define OVERDRAFT 32

static void on_release(struct weft_qp *qp, uint32_t amount)
{
	struct weft_window *window = &qp->window;

	if (!window->recalled)
		return;
	window->recalled = false;
	window->owed += (uint32_t)weft_min(amount, window->size);
	weft_window_shrink(qp, WEFT_VERBS_ALLOWANCE);
	weft_qp_schedule_credit_messages(qp);
}

WEFT_NOINLINE bool weft_qp_on_credit_message(struct weft_qp *qp, const void *bytes, size_t length)
{
	const struct weft_credit_message *message = bytes;

	if (length == sizeof(struct weft_first_grant) && qp->must_not_start)
		qp->echo = ((const struct weft_first_grant *)bytes)->echo;
	else if (length != sizeof(*message))
		return false;
	if (qp->must_not_start && qp->question)
		weft_qp_schedule_credit_messages(qp);
	qp->must_not_start = false;
	qp->psns.extra_taken++;
	switch (message->type) {
	case WEFT_CREDIT_GRANT:
		qp->credits += message->amount;
		return true;
	case WEFT_CREDIT_RECALL:
		qp->release_due = true;
		weft_qp_schedule_credit_messages(qp);
		return true;
	case WEFT_CREDIT_RELEASE:
		on_release(qp, message->amount);
		return true;
	case WEFT_CREDIT_QUESTION:
		qp->receipt_due = true;
		weft_qp_schedule_credit_messages(qp);
		return true;
	case WEFT_CREDIT_RECEIPT:
		qp->question = WEFT_QUESTION_NONE;
		return true;
	default:
		return false;
	}
}

static void release(struct weft_qp *qp)
{
	int64_t surplus =
		qp->credits > WEFT_VERBS_ALLOWANCE ? qp->credits - WEFT_VERBS_ALLOWANCE : 0;

	qp->release_due = false;
	qp->credits -= surplus;
	weft_qp_send_credit_message(qp, WEFT_CREDIT_RELEASE, (uint32_t)surplus);
}

static void grant(struct weft_qp *qp)
{
	if (!qp->rq.size)
		weft_window_adapt(qp);
	if (qp->window.owed < qp->window.due_at)
		return;
	if (qp->lane->verbs->md->is_iwarp && qp->lane->is_active && !qp->posted)
		weft_qp_send_first_grant(qp, qp->window.owed);
	else
		weft_qp_send_credit_message(qp, WEFT_CREDIT_GRANT, qp->window.owed);
	qp->window.owed = 0;
}

/* A stalled lane keeps its buffers, so their credits wait. */
static bool grant_is_due(const struct weft_qp *qp)
{
	return qp->window.owed >= qp->window.due_at && (qp->window.taken || qp->rq.size) &&
	       weft_list_empty(&qp->held);
}

/* On iWARP the caller's first grant comes before all else. */
static bool question_is_due(const struct weft_qp *qp)
{
	return qp->question == WEFT_QUESTION_DUE && !qp->must_not_start;
}

static void ask(struct weft_qp *qp)
{
	qp->question = WEFT_QUESTION_POSTED;
	qp->question_at = qp->posted + 1;
	weft_qp_signal_next(qp);
	weft_qp_send_credit_message(qp, WEFT_CREDIT_QUESTION, 0);
}

static void wake(struct weft_qp *qp)
{
	bool solicits = qp->solicits;

	qp->wake_due = false;
	qp->solicits = true;
	weft_qp_send_credit_message(qp, WEFT_CREDIT_GRANT, 0);
	qp->solicits = solicits;
}

static bool has_message_due(const struct weft_qp *qp)
{
	return qp->release_due || qp->window.recall_due || qp->fillers_due || qp->receipt_due ||
	       qp->wake_due || question_is_due(qp) || grant_is_due(qp);
}

static void send_next(struct weft_qp *qp)
{
	if (qp->receipt_due) {
		qp->receipt_due = false;
		weft_qp_send_credit_message(qp, WEFT_CREDIT_RECEIPT, 0);
	} else if (qp->wake_due) {
		wake(qp);
	} else if (question_is_due(qp)) {
		ask(qp);
	} else if (qp->release_due) {
		release(qp);
	} else if (qp->window.recall_due) {
		qp->window.recall_due = false;
		weft_qp_send_credit_message(qp, WEFT_CREDIT_RECALL, 0);
	} else if (qp->fillers_due) {
		qp->fillers_due--;
		weft_qp_send_credit_message(qp, WEFT_CREDIT_GRANT, 0);
	} else {
		grant(qp);
	}
}

static bool send_credit_messages(struct weft_qp *qp)
{
	if (qp->unconfirmed && !qp->failed) {
		weft_verbs_flush(&qp->lane->verbs->iface);
		if (!weft_qp_confirm_writes(qp))
			return false;
	}
	while (!qp->failed && has_message_due(qp)) {
		if (!weft_qp_has_room_for_credit_message(qp))
			return false;
		send_next(qp);
	}
	return true;
}

void weft_verbs_send_credit_messages(struct weft_verbs *verbs)
{
	WEFT_FOREACH(struct weft_qp, qp, &verbs->due_qps, due_node)
		if (send_credit_messages(qp))
			weft_list_remove(&qp->due_node);
}

/*
 * A peer that computes returns no credits, but its SRQ very likely has buffers to spare. Without
 * one, only a credit message can still wake its agent.
 */
void weft_verbs_hasten(struct weft_lane *lane, WEFT_UNUSED uint16_t listening_port)
{
	struct weft_qp *qp = weft_verbs_lane(lane)->qp;
	bool can_wake = qp->lane->verbs->md->wakes_when_asked;
	bool must_wake = can_wake && !qp->solicits && qp->credits <= 0 && !qp->must_not_start;

	qp->solicits = can_wake;
	if (qp->may_overdraw && qp->credits <= 0) {
		qp->credits = OVERDRAFT;
	} else if (must_wake) {
		qp->fillers_due++;
		weft_qp_schedule_credit_messages(qp);
	}
}

/*
 * On iWARP the active side must send first, so one without an SRQ hands over its window in a credit
 * message.
 */
void weft_qp_agree_on_credits(struct weft_qp *qp, bool peer_has_srq)
{
	bool is_active = qp->lane->is_active;

	qp->may_overdraw = peer_has_srq;
	if (!peer_has_srq) {
		qp->credits = is_active ? WEFT_VERBS_OWN_WINDOW : 0;
		qp->must_not_start = !is_active;
	}
	if (is_active && qp->rq.size) {
		qp->window.owed = WEFT_VERBS_OWN_WINDOW;
		weft_qp_schedule_credit_messages(qp);
		weft_verbs_send_credit_messages(qp->lane->verbs);
	}
}
