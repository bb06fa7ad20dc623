/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Holds the packets of a lane whose owner cannot take them now. Their buffers are not posted again
 * meanwhile, and their credits are not returned, so the sender runs out.
 */
#include "../internal.h"

/* Undoes the spending of the buffer that was received last. */
static struct weft_rq_buffer *take_back(struct weft_qp *qp, const char *start, const char *end)
{
	struct weft_rq *rq = qp->rq.size ? &qp->rq : &qp->lane->verbs->srq;
	struct weft_rq_buffer *buffer = WEFT_CONTAINER(rq->spent, struct weft_rq_buffer, request);

	rq->spent = buffer->request.next;
	rq->spent_count--;
	qp->window.carried = 0;
	buffer->held_from = (uint32_t)(start - buffer->bytes);
	buffer->held_to = (uint32_t)(end - buffer->bytes);
	return buffer;
}

WEFT_NOINLINE void weft_verbs_stall(struct weft_lane *lane, const void *start, const void *end)
{
	struct weft_qp *qp = weft_verbs_lane(lane)->qp;

	weft_list_append(qp->held.next, &take_back(qp, start, end)->held_node);
	qp->stalled_again = true;
	weft_list_move(&qp->lane->verbs->stalled_qps, &qp->stalled_node);
}

WEFT_NOINLINE void weft_qp_hold_behind(struct weft_qp *qp, struct iovec bytes)
{
	const char *start = bytes.iov_base;

	weft_list_append(&qp->held, &take_back(qp, start, start + bytes.iov_len)->held_node);
}

static struct weft_rq_buffer *release_oldest(struct weft_qp *qp)
{
	struct weft_rq_buffer *buffer =
		WEFT_CONTAINER(qp->held.next, struct weft_rq_buffer, held_node);

	weft_list_remove(&buffer->held_node);
	if (weft_list_empty(&qp->held)) {
		weft_list_remove(&qp->stalled_node);
		qp->window.carried = qp->rq.size ? 0 : WEFT_HEADER_MAX_CREDITS;
		weft_qp_schedule_credit_messages(qp);
	}
	weft_rq_spend(qp->lane->verbs, buffer);
	return buffer;
}

/* Those that have stalled in this poll are at the end of the list. */
WEFT_NOINLINE bool weft_verbs_next_held(struct weft_verbs *verbs, struct weft_work *work)
{
	struct weft_qp *qp = WEFT_CONTAINER(verbs->stalled_qps.next, struct weft_qp, stalled_node);

	if (qp->stalled_again) {
		WEFT_FOREACH(struct weft_qp, stalled, &verbs->stalled_qps, stalled_node)
			stalled->stalled_again = false;
		return false;
	}
	struct weft_rq_buffer *buffer = release_oldest(qp);
	*work = (struct weft_work){
		.type = WEFT_WORK_RECEIVED,
		.lane = &qp->lane->lane,
		.bytes = {buffer->bytes + buffer->held_from, buffer->held_to - buffer->held_from}};
	return true;
}

void weft_qp_drop_held(struct weft_qp *qp)
{
	while (!weft_list_empty(&qp->held))
		release_oldest(qp);
}
