/* SPDX-License-Identifier: BSD-2-Clause */
/* The CQ and the receive queues. A buffer stays with its queue, and goes back in a chain. */
#include "internal.h"

#define SRQ_REFILL 16
#define CQ_SIZE 8191 /* Devices add one entry, and round up to a power of two. */

static int make_completion_room(struct weft_verbs *verbs, size_t receives)
{
	size_t needed = verbs->send_budget + verbs->receives_posted + receives;
	size_t size = weft_min(2 * needed, (size_t)verbs->md->device.max_cqe);

	if (needed <= (size_t)verbs->cq->cqe ||
	    (needed <= size && !ibv_resize_cq(verbs->cq, (int)size)))
		return 0;
	return weft_refuse(FI_ENOSPC, FI_LOG_EP_CTRL,
			   "%s has no completion queue large enough for another connection",
			   verbs->md->port.name);
}

/* What the device refuses stays in the chain, for the next try. */
bool weft_rq_post_spent(struct weft_rq *rq)
{
	struct ibv_recv_wr *refused = NULL;
	int error = 0;

	if (rq->spent && rq->qp)
		error = ibv_post_recv(rq->qp->ibv, rq->spent, &refused);
	else if (rq->spent)
		error = ibv_post_srq_recv(rq->srq, rq->spent, &refused);
	rq->spent = error ? refused : NULL;
	rq->spent_count = 0;
	return !error;
}

int weft_rq_fill(struct weft_verbs *verbs, struct weft_rq *rq, size_t size, size_t refill_at)
{
	int status = make_completion_room(verbs, size);

	if (status)
		return status;
	rq->refill_at = refill_at;
	weft_list_init(&rq->due_node);
	for (; rq->size < size; rq->size++, verbs->receives_posted++) {
		struct weft_rq_buffer *buffer = weft_pool_get(&verbs->rq_buffers);

		if (!buffer)
			return -FI_ENOMEM;
		buffer->rq = rq;
		buffer->sibling = rq->buffers;
		rq->buffers = buffer;
		buffer->request.wr_id = weft_pool_handle(buffer) | WEFT_WR_RECEIVE;
		buffer->request.next = rq->spent;
		rq->spent = &buffer->request;
	}
	return weft_rq_post_spent(rq) ? 0
				      : weft_refuse(FI_EIO, FI_LOG_EP_CTRL, "cannot post receives");
}

/* Works from our own list: some devices erase a destroyed queue's completions. */
void weft_rq_empty(struct weft_verbs *verbs, struct weft_rq *rq)
{
	if (rq->size)
		weft_list_remove(&rq->due_node);
	while (rq->buffers) {
		struct weft_rq_buffer *buffer = rq->buffers;

		rq->buffers = buffer->sibling;
		weft_pool_put(buffer);
	}
	verbs->receives_posted -= rq->size;
	*rq = (struct weft_rq){0};
}

void weft_verbs_stop(struct weft_verbs *verbs)
{
	if (verbs->srq.srq)
		ibv_destroy_srq(verbs->srq.srq);
	weft_rq_empty(verbs, &verbs->srq);
	if (verbs->cq)
		ibv_destroy_cq(verbs->cq);
	verbs->cq = NULL;
}

static int open_srq(struct weft_verbs *verbs)
{
	struct ibv_srq_init_attr attr = {.attr = {.max_wr = WEFT_VERBS_SRQ_SIZE, .max_sge = 1}};

	verbs->srq.srq = ibv_create_srq(verbs->md->pd, &attr);
	if (!verbs->srq.srq)
		return weft_failed(FI_LOG_DOMAIN, "ibv_create_srq");
	return weft_rq_fill(verbs, &verbs->srq, WEFT_VERBS_SRQ_SIZE, SRQ_REFILL);
}

int weft_verbs_start(struct weft_verbs *verbs)
{
	size_t size = weft_min(CQ_SIZE, (size_t)verbs->md->device.max_cqe);
	int status = 0;

	if (verbs->cq)
		return 0;
	verbs->cq =
		ibv_create_cq(verbs->md->context, (int)size, NULL, verbs->completion_channel, 0);
	if (!verbs->cq)
		return weft_failed(FI_LOG_DOMAIN, "ibv_create_cq");
	verbs->send_budget = size / 2;
	if (!verbs->staging)
		verbs->staging = weft_pool_get(&verbs->staging_buffers);
	if (!verbs->staging)
		status = -FI_ENOMEM;
	else if (verbs->md->wants_srq)
		status = open_srq(verbs);
	if (status)
		weft_verbs_stop(verbs);
	return status;
}
