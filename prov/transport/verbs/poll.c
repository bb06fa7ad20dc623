/* SPDX-License-Identifier: BSD-2-Clause */
/* Turns the device's completions into work for whoever polls, and posts receive buffers again. */
#include "internal.h"

WEFT_INLINE struct weft_qp *qp_of(struct weft_verbs *verbs, const struct ibv_wc *wc)
{
	struct weft_qp **recent = &verbs->recent_qps[wc->qp_num % WEFT_RECENT_QPS];

	if (weft_unlikely(!*recent || (*recent)->number != wc->qp_num))
		*recent = weft_qp_find(verbs, wc->qp_num);
	return *recent;
}

/* NULL if the buffer went with its queue, whose completions some devices keep. */
WEFT_INLINE struct weft_rq_buffer *spend_buffer(struct weft_verbs *verbs, const struct ibv_wc *wc)
{
	struct weft_rq_buffer *buffer =
		weft_pool_resolve(&verbs->rq_buffers, wc->wr_id & ~WEFT_WR_RECEIVE);

	if (weft_likely(buffer))
		weft_rq_spend(verbs, buffer);
	return buffer;
}

WEFT_INLINE void count_receive(struct weft_qp *qp, const struct weft_header *first, size_t length)
{
	qp->credits += first->flags >> WEFT_HEADER_CREDIT_SHIFT;
	qp->window.taken++;
	if (weft_unlikely(length > qp->psns.mtu))
		qp->psns.extra_taken += weft_extra_packets(&qp->psns, length);
	if (weft_unlikely(++qp->window.owed >= qp->window.due_at))
		weft_qp_schedule_credit_messages(qp);
}

/* Returns false for a credit message, which is the transport's own. */
WEFT_INLINE bool settle_credits(struct weft_qp *qp, const void *bytes, size_t length)
{
	if (weft_unlikely(length < sizeof(struct weft_header)) &&
	    weft_qp_on_credit_message(qp, bytes, length))
		return false;
	count_receive(qp, bytes, length);
	return true;
}

WEFT_INLINE bool on_receive(struct weft_verbs *verbs, const struct ibv_wc *wc,
			    struct weft_work *work)
{
	size_t length = wc->byte_len, routing_header = 0;
	struct weft_qp *qp = qp_of(verbs, wc);
	struct weft_rq_buffer *buffer = spend_buffer(verbs, wc);

	if (weft_unlikely(!buffer || !qp))
		return false;
	if (weft_unlikely(qp->is_datagram))
		routing_header = weft_min(sizeof(struct ibv_grh), length);
	else if (!settle_credits(qp, buffer->bytes, length))
		return false;
	qp->last_use = ++verbs->uses;
	work->type = WEFT_WORK_RECEIVED;
	work->lane = &qp->lane->lane;
	work->bytes = (struct iovec){buffer->bytes + routing_header, length - routing_header};
	if (weft_likely(weft_list_empty(&qp->held)))
		return true;
	weft_qp_hold_behind(qp, work->bytes);
	return false;
}

WEFT_INLINE bool on_send_completion(struct weft_verbs *verbs, const struct ibv_wc *wc,
				    struct weft_work *work)
{
	struct weft_send_context *context = weft_pool_resolve(&verbs->send_contexts, wc->wr_id);

	if (!context)
		return false;
	struct weft_qp *qp = context->qp;
	verbs->sends_unreaped -= context->posted - qp->reaped;
	qp->reaped = context->posted;
	work->type = WEFT_WORK_DONE;
	if (context->request.type != WEFT_WR_SEND) {
		work->completion = weft_verbs_on_rdma(verbs, context);
	} else {
		work->completion = context->completion;
		weft_send_context_release(context);
	}
	return work->completion;
}

/* Only the id, status and queue number mean anything here. Send contexts go with the queue. */
static WEFT_NOINLINE void on_error(struct weft_verbs *verbs, const struct ibv_wc *wc)
{
	struct weft_qp *qp = qp_of(verbs, wc);
	struct weft_send_context *context = NULL;

	if (wc->wr_id & WEFT_WR_RECEIVE)
		spend_buffer(verbs, wc);
	else if (wc->status == IBV_WC_REM_ACCESS_ERR && verbs->iface.caps.survives_refusal)
		context = weft_pool_resolve(&verbs->send_contexts, wc->wr_id);
	if (context && context->request.type != WEFT_WR_SEND && !context->qp->was_refused) {
		context->qp->was_refused = true;
		context->qp->refused_at = context->posted;
	}
	if (!qp)
		return;
	qp->has_timed_out |= wc->status == IBV_WC_RETRY_EXC_ERR;
	weft_qp_fail(verbs, qp, ibv_wc_status_str(wc->status));
}

static bool take_failure(struct weft_verbs *verbs, struct weft_work *work)
{
	struct weft_qp *qp = WEFT_LIST_FIRST(&verbs->failed_qps, struct weft_qp, failed_node);

	if (weft_likely(!qp))
		return false;
	weft_list_remove(&qp->failed_node);
	*work = (struct weft_work){.type = WEFT_WORK_FAILED, .lane = &qp->lane->lane};
	return true;
}

WEFT_HOT bool weft_verbs_poll(struct weft_verbs *verbs)
{
	verbs->taken = 0;
	if (weft_likely(verbs->has_cq))
		verbs->polled =
			verbs->domain.extends_polls
				? weft_extended_poll(verbs->cq, WEFT_VERBS_BATCH, verbs->batch)
				: ibv_poll_cq(verbs->cq, WEFT_VERBS_BATCH, verbs->batch);
	if (verbs->polled > 0)
		return true;
	if (weft_unlikely(verbs->polled))
		weft_verbs_lose_cq(verbs, "its completion queue cannot be polled");
	return !weft_list_empty(&verbs->failed_qps) || !weft_list_empty(&verbs->stalled_qps);
}

WEFT_INLINE struct weft_qp *plain_receiver(const struct weft_verbs *verbs, const struct ibv_wc *wc)
{
	struct weft_qp *qp = verbs->recent_qps[wc->qp_num % WEFT_RECENT_QPS];

	return weft_likely(wc->status == IBV_WC_SUCCESS && wc->wr_id & WEFT_WR_RECEIVE && qp &&
			   qp->number == wc->qp_num && !qp->is_datagram &&
			   weft_list_empty(&qp->held) && qp->lane->lane.owner)
		       ? qp
		       : NULL;
}

WEFT_HOT const struct weft_header *weft_verbs_next_packet(struct weft_verbs *verbs,
							  struct weft_lane **lane)
{
	if (verbs->taken >= verbs->polled)
		return NULL;
	const struct ibv_wc *wc = &verbs->batch[verbs->taken];
	struct weft_qp *qp = plain_receiver(verbs, wc);
	struct weft_rq_buffer *buffer =
		qp ? weft_pool_resolve(&verbs->rq_buffers, wc->wr_id & ~WEFT_WR_RECEIVE) : NULL;
	if (weft_unlikely(!buffer))
		return NULL;
	const struct weft_header *header = (const void *)buffer->bytes;
	if (weft_unlikely(wc->byte_len != sizeof(*header) + header->length))
		return NULL;
	verbs->taken++;
	*lane = &qp->lane->lane;
	qp->last_use = ++verbs->uses;
	count_receive(qp, header, wc->byte_len);
	weft_rq_spend(verbs, buffer);
	return header;
}

WEFT_HOT bool weft_verbs_has_work(const struct weft_verbs *verbs)
{
	return verbs->taken < verbs->polled || !weft_list_empty(&verbs->failed_qps) ||
	       !weft_list_empty(&verbs->stalled_qps);
}

WEFT_HOT bool weft_verbs_next_work(struct weft_verbs *verbs, struct weft_work *work)
{
	while (verbs->taken < verbs->polled) {
		const struct ibv_wc *wc = &verbs->batch[verbs->taken++];

		if (weft_unlikely(wc->status != IBV_WC_SUCCESS))
			on_error(verbs, wc);
		else if (wc->wr_id & WEFT_WR_RECEIVE ? on_receive(verbs, wc, work)
						     : on_send_completion(verbs, wc, work))
			return true;
	}
	return take_failure(verbs, work) || (weft_unlikely(!weft_list_empty(&verbs->stalled_qps)) &&
					     weft_verbs_next_held(verbs, work));
}

bool weft_verbs_drained(const struct weft_verbs *verbs)
{
	return verbs->polled < WEFT_VERBS_BATCH;
}

size_t weft_verbs_polls_to_drain(const struct weft_verbs *verbs)
{
	return weft_verbs_most_completions(verbs) / WEFT_VERBS_BATCH + 1;
}

static bool refill(struct weft_verbs *verbs, struct weft_rq *rq)
{
	struct weft_qp *qp = rq->qp;

	if (!qp)
		return weft_rq_post_spent(verbs, rq);
	if (!qp->failed && !weft_rq_post_spent(verbs, rq))
		weft_qp_fail(verbs, qp, "the device refused a receive");
	return true;
}

/* The buffers come first, since the credits promise them. */
static WEFT_NOINLINE void serve_due(struct weft_verbs *verbs)
{
	WEFT_FOREACH(struct weft_rq, rq, &verbs->due_rqs, due_node)
		if (refill(verbs, rq))
			weft_list_remove(&rq->due_node);
	weft_verbs_send_credit_messages(verbs);
	verbs->has_due = !weft_list_empty(&verbs->due_rqs) || !weft_list_empty(&verbs->due_qps);
}

WEFT_HOT void weft_verbs_recycle(struct weft_verbs *verbs)
{
	if (weft_unlikely(verbs->has_due))
		serve_due(verbs);
}
