/* SPDX-License-Identifier: BSD-2-Clause */
/* The notes that move credits between the two ends of a lane, when no packet carries them. */
#include "internal.h"

#define OVERDRAFT 32

static void on_release(struct weft_qp *qp, uint32_t amount)
{
	struct weft_window *window = &qp->window;

	if (!window->recalled)
		return;
	window->recalled = false;
	window->owed += (uint32_t)weft_min(amount, window->size);
	weft_window_shrink(qp, WEFT_VERBS_ALLOWANCE);
	weft_qp_schedule_notes(qp);
}

WEFT_NOINLINE bool weft_qp_on_note(struct weft_qp *qp, const struct weft_note *note)
{
	qp->must_not_start = false;
	switch (note->type) {
	case WEFT_NOTE_GRANT:
		qp->credits += note->amount;
		return true;
	case WEFT_NOTE_RECALL:
		qp->release_due = true;
		weft_qp_schedule_notes(qp);
		return true;
	case WEFT_NOTE_RELEASE:
		on_release(qp, note->amount);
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
	weft_qp_send_note(qp, WEFT_NOTE_RELEASE, (uint32_t)surplus);
}

static void grant(struct weft_qp *qp)
{
	if (!qp->rq.size)
		weft_window_adapt(qp);
	if (qp->window.owed < qp->window.due_at)
		return;
	weft_qp_send_note(qp, WEFT_NOTE_GRANT, qp->window.owed);
	qp->window.owed = 0;
}

/* A stalled lane keeps its buffers, so their credits wait. */
static bool grant_is_due(const struct weft_qp *qp)
{
	return qp->window.owed >= qp->window.due_at && (qp->window.taken || qp->rq.size) &&
	       weft_list_empty(&qp->held);
}

static void send_next_note(struct weft_qp *qp)
{
	if (qp->release_due) {
		release(qp);
	} else if (qp->window.recall_due) {
		qp->window.recall_due = false;
		weft_qp_send_note(qp, WEFT_NOTE_RECALL, 0);
	} else if (qp->fillers_due) {
		qp->fillers_due--;
		weft_qp_send_note(qp, WEFT_NOTE_GRANT, 0);
	} else {
		grant(qp);
	}
}

static bool send_notes(struct weft_qp *qp)
{
	if (qp->unconfirmed && !qp->failed) {
		weft_verbs_flush(&qp->lane->verbs->iface);
		if (!weft_qp_confirm_writes(qp))
			return false;
	}
	while (!qp->failed &&
	       (qp->release_due || qp->window.recall_due || qp->fillers_due || grant_is_due(qp))) {
		if (!weft_qp_has_room_for_note(qp))
			return false;
		send_next_note(qp);
	}
	return true;
}

void weft_verbs_send_notes(struct weft_verbs *verbs)
{
	WEFT_FOREACH(struct weft_qp, qp, &verbs->due_qps, due_node)
		if (send_notes(qp))
			weft_list_remove(&qp->due_node);
}

/* A peer that computes returns no credits, but its SRQ very likely has buffers to spare. */
void weft_verbs_overdraw(struct weft_lane *lane)
{
	struct weft_qp *qp = weft_verbs_lane(lane)->qp;

	if (qp->may_overdraw && qp->credits <= 0)
		qp->credits = OVERDRAFT;
}

/* On iWARP the active side must send first, so one without an SRQ hands over its window in a note.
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
		weft_qp_schedule_notes(qp);
		weft_verbs_send_notes(qp->lane->verbs);
	}
}
