/* SPDX-License-Identifier: BSD-2-Clause */
/* The CQ and the receive queues. A buffer stays with its queue, and goes back in a chain. */
#include "internal.h"
#include "weft/base/memlock.h"

/* Devices add one entry, and round up to a power of two. */
#define CQ_SIZE 8191
#define SRQ_DEPTH 4095

#define SRQ_SHARE_OF_MEMLOCK 8

static size_t fitting_cq_size(const struct weft_verbs *verbs, size_t entries)
{
	return weft_min(((size_t)1 << weft_log2_ceil(entries + 1)) - 1,
			(size_t)verbs->md->device.max_cqe);
}

/* Some drivers report more entries than are safe to use. */
static void note_cq_size(struct weft_verbs *verbs, size_t asked)
{
	verbs->cq_size = weft_min(asked, (size_t)verbs->cq->cqe);
}

static int resize_cq(struct weft_verbs *verbs, size_t entries)
{
	size_t size = fitting_cq_size(verbs, entries);
	int error = verbs->md->driver->cannot_resize_cq ? EOPNOTSUPP
							: abs(ibv_resize_cq(verbs->cq, (int)size));

	if (!error)
		note_cq_size(verbs, size);
	return error;
}

/* Some devices cannot resize a CQ. Their lanes' reserves then share what is left of it. */
void weft_verbs_reserve_sends(struct weft_verbs *verbs)
{
	size_t wanted = verbs->send_budget + verbs->receives_posted +
			WEFT_VERBS_RESERVED_SENDS * verbs->qps.count;

	if (wanted > verbs->cq_size && verbs->cq_size < (size_t)verbs->md->device.max_cqe)
		resize_cq(verbs, wanted);
}

static int make_completion_room(struct weft_verbs *verbs, size_t receives)
{
	size_t needed = weft_verbs_most_completions(verbs) + receives;

	if (needed <= verbs->cq_size)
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

static void release_buffer(struct weft_verbs *verbs, struct weft_rq_buffer *buffer)
{
	weft_list_remove(&buffer->node);
	weft_pool_put(buffer);
	verbs->receives_posted--;
}

static void release_spent_retirees(struct weft_verbs *verbs)
{
	for (struct ibv_recv_wr **link = &verbs->srq.spent; *link;) {
		struct weft_rq_buffer *buffer =
			WEFT_CONTAINER(*link, struct weft_rq_buffer, request);

		if (buffer->retiring) {
			*link = buffer->request.next;
			release_buffer(verbs, buffer);
		} else {
			link = &buffer->request.next;
		}
	}
}

/* What the device refuses stays in the chain, for the next try. */
bool weft_rq_post_spent(struct weft_verbs *verbs, struct weft_rq *rq)
{
	struct ibv_recv_wr *refused = NULL;
	int error = 0;

	if (!weft_list_empty(&verbs->demand.retiring))
		release_spent_retirees(verbs);
	if (rq->spent && rq->qp)
		error = ibv_post_recv(rq->qp->ibv, rq->spent, &refused);
	else if (rq->spent)
		error = ibv_post_srq_recv(rq->srq, rq->spent, &refused);
	rq->spent = error ? refused : NULL;
	rq->spent_count = 0;
	return !error;
}

static struct weft_rq_buffer *new_buffer(struct weft_verbs *verbs, struct weft_rq *rq)
{
	struct weft_rq_buffer *buffer = weft_pool_get(&verbs->rq_buffers);

	if (!buffer)
		return NULL;
	verbs->receives_posted++;
	buffer->rq = rq;
	buffer->request.wr_id = weft_pool_handle(buffer) | WEFT_WR_RECEIVE;
	buffer->request.next = rq->spent;
	rq->spent = &buffer->request;
	weft_list_init(&buffer->node);
	return buffer;
}

/* One that is retiring still has its place in the SRQ, so those are called back first. */
static bool add_buffer(struct weft_verbs *verbs, struct weft_rq *rq)
{
	struct weft_rq_buffer *buffer =
		rq->qp ? NULL
		       : WEFT_LIST_FIRST(&verbs->demand.retiring, struct weft_rq_buffer, node);

	if (!buffer)
		buffer = new_buffer(verbs, rq);
	if (!buffer)
		return false;
	buffer->retiring = false;
	weft_list_move(&rq->buffers, &buffer->node);
	rq->size++;
	return true;
}

int weft_rq_fill(struct weft_verbs *verbs, struct weft_rq *rq, size_t size, size_t refill_at)
{
	int status = make_completion_room(verbs, size - rq->size);

	if (!rq->size) {
		rq->refill_at = refill_at;
		weft_list_init(&rq->buffers);
		weft_list_init(&rq->due_node);
	}
	while (!status && rq->size < size)
		status = add_buffer(verbs, rq) ? 0 : -FI_ENOMEM;
	if (!weft_rq_post_spent(verbs, rq) && !status)
		status = weft_refuse(FI_EIO, FI_LOG_EP_CTRL, "cannot post receives");
	return status;
}

/* The newest go, so that the pool's newest regions fall free. */
void weft_srq_retire(struct weft_verbs *verbs, size_t size)
{
	for (struct weft_rq *srq = &verbs->srq; srq->size > size; srq->size--) {
		struct weft_rq_buffer *buffer =
			WEFT_CONTAINER(srq->buffers.prev, struct weft_rq_buffer, node);

		buffer->retiring = true;
		weft_list_move(verbs->demand.retiring.next, &buffer->node);
	}
}

static void release_buffers(struct weft_verbs *verbs, struct weft_list *buffers)
{
	WEFT_FOREACH(struct weft_rq_buffer, buffer, buffers, node)
		release_buffer(verbs, buffer);
}

/* Works from our own list: some devices erase a destroyed queue's completions. */
void weft_rq_empty(struct weft_verbs *verbs, struct weft_rq *rq)
{
	if (rq->size) {
		weft_list_remove(&rq->due_node);
		release_buffers(verbs, &rq->buffers);
	}
	*rq = (struct weft_rq){0};
}

void weft_verbs_stop(struct weft_verbs *verbs)
{
	pthread_mutex_lock(&verbs->md->event_mutex);
	if (verbs->srq.srq)
		ibv_destroy_srq(verbs->srq.srq);
	if (verbs->cq)
		ibv_destroy_cq(verbs->cq);
	weft_queue_domain_close(&verbs->domain);
	verbs->noted_fault = NULL;
	verbs->noted_cq_error = false;
	pthread_mutex_unlock(&verbs->md->event_mutex);
	weft_rq_empty(verbs, &verbs->srq);
	release_buffers(verbs, &verbs->demand.retiring);
	verbs->cq = NULL;
	verbs->has_cq = false;
	verbs->polled = 0;
	verbs->fault = NULL;
}

static size_t srq_depth(const struct weft_verbs *verbs)
{
	size_t affordable = weft_memlock_limit() / SRQ_SHARE_OF_MEMLOCK / WEFT_SEND_SIZE;

	return weft_min(weft_max(affordable, WEFT_SRQ_BASE),
			weft_min(SRQ_DEPTH, (size_t)verbs->md->device.max_srq_wr));
}

/* Not every device can resize an SRQ, so it has its full depth long before it has the buffers. */
static int open_srq(struct weft_verbs *verbs)
{
	struct ibv_srq_init_attr attr = {.srq_context = verbs, .attr.max_sge = 1};

	verbs->demand.limit = verbs->demand.depth = srq_depth(verbs);
	attr.attr.max_wr = (uint32_t)verbs->demand.depth;
	do
		verbs->srq.srq = ibv_create_srq(verbs->domain.pd, &attr);
	while (!verbs->srq.srq && weft_verbs_make_room(verbs->md));
	if (!verbs->srq.srq)
		return weft_verbs_cannot_create("a shared receive queue");
	return weft_rq_fill(verbs, &verbs->srq, WEFT_SRQ_BASE, WEFT_SRQ_REFILL);
}

/*
 * Failures count as solicited. A sleeper's arming for all completions is not undone by this, except
 * on Soft-iWARP, where it would wake nobody anyway.
 */
int weft_verbs_arm_for_agent(struct weft_verbs *verbs)
{
	errno = verbs->md->wakes_when_asked ? ibv_req_notify_cq(verbs->cq, 1) : 0;
	return errno ? weft_failed(FI_LOG_EP_CTRL, "ibv_req_notify_cq") : 0;
}

/* Most devices without an SRQ cannot resize a CQ either. Twice the cap of lanes may exist. */
static size_t first_cq_size(const struct weft_verbs *verbs)
{
	size_t lanes = verbs->md->wants_srq ? 0 : 2 * verbs->iface.caps.affordable_lanes;

	return fitting_cq_size(
		verbs, weft_max(CQ_SIZE, CQ_SIZE / 2 + lanes * (WEFT_VERBS_OWN_RQ_SIZE +
								WEFT_VERBS_RESERVED_SENDS)));
}

static int open_queues(struct weft_verbs *verbs)
{
	const enum weft_finding *findings = verbs->md->findings.of;
	size_t size = first_cq_size(verbs);

	weft_queue_domain_open(&verbs->domain, verbs->md->pd,
			       findings[WEFT_CAN_EXTEND_SENDS] == WEFT_WORKS,
			       findings[WEFT_CAN_EXTEND_POLLS] == WEFT_WORKS);
	/* Its many small calls cost more than ibv_poll_cq, unless they also spare the lock. */
	verbs->domain.extends_polls &= verbs->domain.td != NULL;
	do
		verbs->cq = weft_verbs_create_cq(&verbs->domain, size, verbs,
						 verbs->completion_channel);
	while (!verbs->cq && weft_verbs_make_room(verbs->md));
	if (!verbs->cq)
		return weft_verbs_cannot_create("a completion queue");
	verbs->has_cq = true;
	note_cq_size(verbs, size);
	verbs->max_inline = weft_verbs_find_inline_limit(verbs);
	verbs->send_budget = weft_min(size, CQ_SIZE) / 2;
	verbs->most_unsignalled = verbs->send_budget - verbs->send_budget / 8;
	if (!verbs->staging)
		verbs->staging = weft_pool_get(&verbs->staging_buffers);
	if (verbs->staging && !verbs->sink)
		verbs->sink = weft_pool_get(&verbs->staging_buffers);
	if (!verbs->sink)
		return -FI_ENOMEM;
	int status = weft_verbs_arm_for_agent(verbs);
	return !status && verbs->md->wants_srq ? open_srq(verbs) : status;
}

/* Broken queues are replaced once the lanes that failed with them have been freed. */
int weft_verbs_start(struct weft_verbs *verbs)
{
	if (verbs->md->fault)
		return weft_refuse(FI_EIO, FI_LOG_EP_CTRL, "%s has failed", verbs->md->port.name);
	if (verbs->fault && verbs->qps.count)
		return -FI_EAGAIN;
	if (verbs->fault)
		weft_verbs_stop(verbs);
	if (verbs->cq)
		return 0;
	int status = open_queues(verbs);
	if (status)
		weft_verbs_stop(verbs);
	return status;
}
