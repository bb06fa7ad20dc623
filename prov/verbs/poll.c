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
	struct weft_inbox_buffer *buffer = spend_buffer(verbs, completion);
	struct weft_queue *queue = queue_of(verbs, completion);
	size_t routing_header = 0;

	if (weft_unlikely(!buffer || !queue))
		return false;
	if (weft_unlikely(!completion->byte_len)) {
		queue->credits += WEFT_VERBS_CREDIT_STEP;
		return false;
	}
	if (weft_unlikely(queue->inbox.size)) {
		if (queue->qp->qp_type == IBV_QPT_UD)
			routing_header = weft_min(sizeof(struct ibv_grh), completion->byte_len);
		else
			queue->credits_owed++;
	}
	work->type = WEFT_WORK_RECEIVED;
	work->link = &queue->link->link;
	work->bytes = (struct iovec){buffer->bytes + routing_header,
				     completion->byte_len - routing_header};
	return true;
}

static bool on_signal(struct weft_verbs *verbs, const struct ibv_wc *completion,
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

static WEFT_NOINLINE size_t report_failures(struct weft_verbs *verbs, struct weft_work *work,
					    size_t count)
{
	WEFT_LIST_FOREACH(node, &verbs->failed_queues) {
		if (count == WEFT_VERBS_BATCH)
			break;
		weft_list_remove(node);
		work[count++] = (struct weft_work){
			.type = WEFT_WORK_FAILED,
			.error = FI_ECONNABORTED,
			.link = &WEFT_CONTAINER(node, struct weft_queue, failed_node)->link->link};
	}
	return count;
}

size_t weft_verbs_poll(struct weft_verbs *verbs, struct weft_work work[WEFT_VERBS_BATCH])
{
	struct ibv_wc completions[WEFT_VERBS_BATCH];
	int polled =
		weft_likely(verbs->cq) ? ibv_poll_cq(verbs->cq, WEFT_VERBS_BATCH, completions) : 0;
	size_t count = 0;

	verbs->drained = polled >= 0 && polled < WEFT_VERBS_BATCH;
	for (int i = 0; i < polled; i++) {
		if (weft_unlikely(completions[i].status != IBV_WC_SUCCESS))
			on_error(verbs, &completions[i]);
		else if (completions[i].wr_id & WEFT_WR_RECEIVE)
			count += on_receive(verbs, &completions[i], &work[count]);
		else
			count += on_signal(verbs, &completions[i], &work[count]);
	}
	if (weft_unlikely(!weft_list_empty(&verbs->failed_queues)))
		count = report_failures(verbs, work, count);
	return count;
}

bool weft_verbs_drained(const struct weft_verbs *verbs)
{
	return verbs->drained;
}

size_t weft_verbs_polls_to_drain(const struct weft_verbs *verbs)
{
	return (verbs->send_budget + verbs->receives_posted) / WEFT_VERBS_BATCH + 1;
}
