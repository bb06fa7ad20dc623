/* SPDX-License-Identifier: BSD-2-Clause */
/* Keeps receive queues full. A buffer stays with its inbox, and goes back in as part of a chain. */
#include "internal.h"
#include "weft/log.h"

/* What the device refuses stays in the chain, for the next try. */
static bool post_spent(struct weft_inbox *inbox)
{
	struct ibv_recv_wr *refused = NULL;
	int error = 0;

	if (inbox->spent && inbox->queue)
		error = ibv_post_recv(inbox->queue->qp, inbox->spent, &refused);
	else if (inbox->spent)
		error = ibv_post_srq_recv(inbox->srq, inbox->spent, &refused);
	inbox->spent = error ? refused : NULL;
	inbox->spent_count = 0;
	return !error;
}

int weft_inbox_fill(struct weft_verbs *verbs, struct weft_inbox *inbox, size_t size,
		    size_t refill_at)
{
	int status = weft_verbs_make_completion_room(verbs, size);

	if (status)
		return status;
	inbox->refill_at = refill_at;
	weft_list_init(&inbox->due_node);
	for (; inbox->size < size; inbox->size++, verbs->receives_posted++) {
		struct weft_inbox_buffer *buffer = weft_pool_get(&verbs->inbox_buffers);

		if (!buffer)
			return -FI_ENOMEM;
		buffer->inbox = inbox;
		buffer->sibling = inbox->buffers;
		inbox->buffers = buffer;
		buffer->request.wr_id = weft_pool_handle(buffer) | WEFT_WR_RECEIVE;
		buffer->request.next = inbox->spent;
		inbox->spent = &buffer->request;
	}
	return post_spent(inbox) ? 0 : weft_refuse(FI_EIO, FI_LOG_EP_CTRL, "cannot post receives");
}

/* Works from our own list: some devices erase a destroyed queue's completions. */
void weft_inbox_empty(struct weft_verbs *verbs, struct weft_inbox *inbox)
{
	if (inbox->size)
		weft_list_remove(&inbox->due_node);
	while (inbox->buffers) {
		struct weft_inbox_buffer *buffer = inbox->buffers;

		inbox->buffers = buffer->sibling;
		weft_pool_put(buffer);
	}
	verbs->receives_posted -= inbox->size;
	*inbox = (struct weft_inbox){0};
}

static bool refill(struct weft_verbs *verbs, struct weft_inbox *inbox)
{
	struct weft_queue *queue = inbox->queue;

	if (!queue)
		return post_spent(inbox);
	if (!queue->failed && !post_spent(inbox))
		weft_queue_fail(verbs, queue, "the device refused a receive");
	return queue->failed || weft_queue_return_credits(verbs, queue);
}

static WEFT_NOINLINE void refill_due(struct weft_verbs *verbs)
{
	WEFT_LIST_FOREACH(node, &verbs->due_inboxes)
		if (refill(verbs, WEFT_CONTAINER(node, struct weft_inbox, due_node)))
			weft_list_remove(node);
}

WEFT_HOT void weft_verbs_recycle(struct weft_verbs *verbs)
{
	if (weft_unlikely(!weft_list_empty(&verbs->due_inboxes)))
		refill_due(verbs);
}
