/* SPDX-License-Identifier: BSD-2-Clause */
/* Turns the device's completions into work for the engine. */
#include <rdma/fi_errno.h>

#include "internal.h"

WEFT_INLINE struct weft_queue *queue_of(struct weft_verbs *verbs, const struct ibv_wc *completion)
{
	if (!verbs->recent_queue || verbs->recent_queue->number != completion->qp_num)
		verbs->recent_queue = weft_queue_find(verbs, completion->qp_num);
	return verbs->recent_queue;
}

/* NULL if the buffer went with its queue, whose completions some devices keep. */
WEFT_INLINE struct weft_inbox_buffer *spend_buffer(struct weft_verbs *verbs,
						   const struct ibv_wc *completion)
{
	struct weft_inbox_buffer *buffer =
		weft_pool_resolve(&verbs->inbox_buffers, completion->wr_id & ~WEFT_WR_RECEIVE);
	struct weft_inbox *inbox;

	if (weft_unlikely(!buffer))
		return NULL;
	inbox = buffer->inbox;
	buffer->request.next = inbox->spent;
	inbox->spent = &buffer->request;
	if (++inbox->spent_count >= inbox->refill_at)
		weft_list_include(&verbs->due_inboxes, &inbox->due_node);
	return buffer;
}

WEFT_INLINE bool on_receive(struct weft_verbs *verbs, const struct ibv_wc *completion,
			    struct weft_work *work)
{
	size_t length = completion->byte_len, routing_header = 0;
	struct weft_queue *queue = queue_of(verbs, completion);
	struct weft_inbox_buffer *buffer = spend_buffer(verbs, completion);

	if (weft_unlikely(!buffer || !queue))
		return false;
	if (weft_unlikely(!length)) {
		queue->credits += WEFT_VERBS_CREDIT_STEP;
		return false;
	}
	if (weft_unlikely(queue->inbox.size)) {
		if (queue->qp->qp_type == IBV_QPT_UD)
			routing_header = weft_min(sizeof(struct ibv_grh), length);
		else
			queue->credits_owed++;
	}
	work->type = WEFT_WORK_RECEIVED;
	work->link = &queue->link->link;
	work->bytes = (struct iovec){buffer->bytes + routing_header, length - routing_header};
	return true;
}

WEFT_INLINE bool on_signal(struct weft_verbs *verbs, const struct ibv_wc *completion,
			   struct weft_work *work)
{
	struct weft_signal *signal = weft_pool_resolve(&verbs->signals, completion->wr_id);
	struct weft_queue *queue;

	if (!signal)
		return false;
	queue = signal->queue;
	verbs->sends_unreaped -= signal->posted - queue->reaped;
	queue->reaped = signal->posted;
	*work = (struct weft_work){
		.type = WEFT_WORK_DONE, .link = &queue->link->link, .ticket = signal->ticket};
	weft_signal_release(signal);
	return work->ticket.purpose;
}

/* Only the id, the status and the queue number mean anything here. Signals go with the queue. */
static WEFT_NOINLINE void on_error(struct weft_verbs *verbs, const struct ibv_wc *completion)
{
	struct weft_queue *queue = queue_of(verbs, completion);

	if (completion->wr_id & WEFT_WR_RECEIVE)
		spend_buffer(verbs, completion);
	if (queue)
		weft_queue_fail(verbs, queue, ibv_wc_status_str(completion->status));
}

static bool take_failure(struct weft_verbs *verbs, struct weft_work *work)
{
	struct weft_queue *queue =
		WEFT_LIST_FIRST(&verbs->failed_queues, struct weft_queue, failed_node);

	if (weft_likely(!queue))
		return false;
	weft_list_remove(&queue->failed_node);
	*work = (struct weft_work){
		.type = WEFT_WORK_FAILED, .error = FI_ECONNABORTED, .link = &queue->link->link};
	return true;
}

WEFT_HOT bool weft_verbs_poll(struct weft_verbs *verbs)
{
	verbs->polled = ibv_poll_cq(verbs->cq, WEFT_VERBS_BATCH, verbs->batch);
	return verbs->polled || !weft_list_empty(&verbs->failed_queues);
}

WEFT_HOT bool weft_verbs_next_work(struct weft_verbs *verbs, struct weft_work *work)
{
	while (verbs->taken < verbs->polled) {
		const struct ibv_wc *completion = &verbs->batch[verbs->taken++];

		if (weft_unlikely(completion->status != IBV_WC_SUCCESS))
			on_error(verbs, completion);
		else if (completion->wr_id & WEFT_WR_RECEIVE ? on_receive(verbs, completion, work)
							     : on_signal(verbs, completion, work))
			return true;
	}
	if (take_failure(verbs, work))
		return true;
	verbs->taken = 0;
	return false;
}

bool weft_verbs_drained(const struct weft_verbs *verbs)
{
	return verbs->polled >= 0 && verbs->polled < WEFT_VERBS_BATCH;
}

size_t weft_verbs_polls_to_drain(const struct weft_verbs *verbs)
{
	return (verbs->send_budget + verbs->receives_posted) / WEFT_VERBS_BATCH + 1;
}
