/* SPDX-License-Identifier: BSD-2-Clause */
/* The CQ and the receive queues. A buffer stays with its queue, and goes back in a chain. */
#include "internal.h"

#define SRQ_REFILL 16
#define CQ_SIZE 8191 /* Devices add one entry, and round up to a power of two. */

static int resize_cq(struct weft_verbs *verbs, size_t entries)
{
	size_t size = ((size_t)1 << weft_log2_ceil(entries + 1)) - 1;

	return ibv_resize_cq(verbs->cq, (int)weft_min(size, (size_t)verbs->md->device.max_cqe));
}

/* Some devices cannot resize a CQ. Their lanes' reserves then share what is left of it. */
void weft_verbs_reserve_sends(struct weft_verbs *verbs)
{
	size_t wanted = verbs->send_budget + verbs->receives_posted +
			WEFT_VERBS_RESERVED_SENDS * verbs->qps.count;

	if (wanted > (size_t)verbs->cq->cqe && verbs->cq->cqe < verbs->md->device.max_cqe)
		resize_cq(verbs, wanted);
}

static int make_completion_room(struct weft_verbs *verbs, size_t receives)
{
	size_t needed = weft_verbs_most_completions(verbs) + receives;

	if (needed <= (size_t)verbs->cq->cqe)
		return 0;
	if (needed > (size_t)verbs->md->device.max_cqe)
		return weft_refuse(FI_ENOSPC, FI_LOG_EP_CTRL,
				   "%s has no completion queue large enough for another connection",
				   verbs->md->port.name);
	do
		errno = resize_cq(verbs, needed);
	while (errno && weft_verbs_make_room(verbs->md));
	return errno ? weft_verbs_cannot_create("a larger completion queue") : 0;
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
	pthread_mutex_lock(&verbs->md->event_mutex);
	if (verbs->srq.srq)
		ibv_destroy_srq(verbs->srq.srq);
	if (verbs->cq)
		ibv_destroy_cq(verbs->cq);
	verbs->noted_fault = NULL;
	verbs->noted_cq_error = false;
	pthread_mutex_unlock(&verbs->md->event_mutex);
	weft_rq_empty(verbs, &verbs->srq);
	verbs->cq = NULL;
	verbs->has_cq = false;
	verbs->polled = 0;
	verbs->fault = NULL;
}

static int open_srq(struct weft_verbs *verbs)
{
	struct ibv_srq_init_attr attr = {.srq_context = verbs,
					 .attr = {.max_wr = WEFT_VERBS_SRQ_SIZE, .max_sge = 1}};

	do
		verbs->srq.srq = ibv_create_srq(verbs->md->pd, &attr);
	while (!verbs->srq.srq && weft_verbs_make_room(verbs->md));
	if (!verbs->srq.srq)
		return weft_verbs_cannot_create("a shared receive queue");
	return weft_rq_fill(verbs, &verbs->srq, WEFT_VERBS_SRQ_SIZE, SRQ_REFILL);
}

static int open_queues(struct weft_verbs *verbs)
{
	size_t size = weft_min(CQ_SIZE, (size_t)verbs->md->device.max_cqe);

	do
		verbs->cq = ibv_create_cq(verbs->md->context, (int)size, verbs,
					  verbs->completion_channel, 0);
	while (!verbs->cq && weft_verbs_make_room(verbs->md));
	if (!verbs->cq)
		return weft_verbs_cannot_create("a completion queue");
	verbs->has_cq = true;
	verbs->max_inline = weft_verbs_find_inline_limit(verbs);
	verbs->send_budget = size / 2;
	if (!verbs->staging)
		verbs->staging = weft_pool_get(&verbs->staging_buffers);
	if (!verbs->staging)
		return -FI_ENOMEM;
	return verbs->md->wants_srq ? open_srq(verbs) : 0;
}

/* Broken queues are replaced once the lanes that failed with them have been freed. */
int weft_verbs_start(struct weft_verbs *verbs)
{
	if (verbs->md->fault || (verbs->fault && verbs->qps.count))
		return weft_refuse(FI_EIO, FI_LOG_EP_CTRL, "%s has failed", verbs->md->port.name);
	if (verbs->fault)
		weft_verbs_stop(verbs);
	if (verbs->cq)
		return 0;
	int status = open_queues(verbs);
	if (status)
		weft_verbs_stop(verbs);
	return status;
}
