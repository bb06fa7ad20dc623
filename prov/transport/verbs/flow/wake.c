/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Asks a peer for a receipt, and wakes its agent. Both are credit messages, so they also pass a
 * lane that has run out of credits.
 */
#include "../internal.h"

/* A question may have queued behind long transfers, which a receipt need not. */
#define LONGEST_WAY_BACK_NS 10000000

uint32_t weft_verbs_heard(const struct weft_lane *lane)
{
	const struct weft_qp *qp = weft_verbs_lane(lane)->qp;

	return (uint32_t)qp->window.taken + qp->psns.extra_taken;
}

void weft_verbs_ask(struct weft_lane *lane)
{
	struct weft_qp *qp = weft_verbs_lane(lane)->qp;

	qp->question = WEFT_QUESTION_DUE;
	qp->asked_at_ns = weft_clock_ns();
	qp->receipt_due_ns = 0;
	weft_qp_schedule_credit_messages(qp);
}

/* The question's completion shows that the peer's NIC has it, and how long the way is. */
enum weft_receipt weft_verbs_receipt(struct weft_lane *lane)
{
	struct weft_qp *qp = weft_verbs_lane(lane)->qp;
	uint64_t now_ns = weft_clock_ns();

	if (qp->question == WEFT_QUESTION_NONE)
		return WEFT_RECEIPT_GIVEN;
	if (qp->question == WEFT_QUESTION_DUE || (int32_t)(qp->reaped - qp->question_at) < 0)
		return WEFT_RECEIPT_NOT_DUE;
	if (!qp->receipt_due_ns)
		qp->receipt_due_ns =
			now_ns + weft_min(now_ns - qp->asked_at_ns, LONGEST_WAY_BACK_NS);
	return now_ns < qp->receipt_due_ns ? WEFT_RECEIPT_NOT_DUE : WEFT_RECEIPT_DUE;
}

/* One for each question is all that a lane's own receive queue has room for. */
void weft_verbs_wake(struct weft_lane *lane, WEFT_UNUSED uint16_t listening_port)
{
	struct weft_qp *qp = weft_verbs_lane(lane)->qp;

	if (qp->question != WEFT_QUESTION_POSTED)
		return;
	qp->question = WEFT_QUESTION_PRESSED;
	qp->wake_due = true;
	weft_qp_schedule_credit_messages(qp);
}

bool weft_verbs_lacks_credit(const struct weft_lane *lane)
{
	return weft_verbs_lane(lane)->qp->credits <= 0;
}
