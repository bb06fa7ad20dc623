/* SPDX-License-Identifier: BSD-2-Clause */
/* Posts work requests: packets, inline where they fit, and RDMA transfers. */
#include "internal.h"

/* A peer that has stopped receiving keeps what was sent to it, so no link may take all. */
#define STAGED_PER_LINK 64
#define STAGED_PER_LINK_WHEN_SCARCE 2
#define STAGING_SCARCE_AT 128

static bool can_get(struct weft_pool *pool)
{
	return weft_likely(pool->free_count) || !weft_pool_grow(pool);
}

/* Whenever this says no, a completion is on its way or the link has failed. */
WEFT_INLINE bool has_slot(struct weft_verbs *verbs, const struct weft_queue *queue)
{
	return queue->posted - queue->reaped < queue->depth &&
	       verbs->sends_unreaped < verbs->send_budget && !queue->failed &&
	       can_get(&verbs->signals);
}

static WEFT_NOINLINE bool can_stage(struct weft_verbs *verbs, struct weft_queue *queue)
{
	bool scarce = weft_pool_in_use(&verbs->staging_buffers) >= STAGING_SCARCE_AT;

	if (queue->staged >= (scarce ? STAGED_PER_LINK_WHEN_SCARCE : STAGED_PER_LINK))
		return false;
	/*
	 * The pool's first region is there from the start, so a buffer that is out will come back.
	 */
	return can_get(&verbs->staging_buffers);
}

/* The second test keeps idle links' unsignalled requests from using up the whole budget. */
WEFT_INLINE bool signal_due(const struct weft_verbs *verbs, const struct weft_queue *queue)
{
	return queue->posted - queue->last_signalled >= queue->depth / 4 ||
	       verbs->sends_unreaped > verbs->send_budget / 2;
}

static WEFT_NOINLINE void add_signal(struct weft_verbs *verbs, struct weft_queue *queue,
				     struct ibv_send_wr *request, void *staging,
				     const struct weft_ticket *ticket)
{
	struct weft_signal *signal = weft_pool_get(&verbs->signals);

	*signal = (struct weft_signal){.queue = queue, .posted = queue->posted, .staging = staging};
	if (ticket)
		signal->ticket = *ticket;
	weft_list_append(&queue->signals, &signal->node);
	queue->last_signalled = queue->posted;
	queue->staged += staging != NULL;
	request->wr_id = weft_pool_handle(signal);
	request->send_flags |= IBV_SEND_SIGNALED;
}

void weft_signal_release(struct weft_signal *signal)
{
	if (signal->staging) {
		signal->queue->staged--;
		weft_pool_put(signal->staging);
	}
	weft_list_remove(&signal->node);
	weft_pool_put(signal);
}

/* The caller has checked has_slot. */
WEFT_INLINE void post(struct weft_verbs *verbs, struct weft_queue *queue,
		      struct ibv_send_wr *request, void *staging, const struct weft_ticket *ticket)
{
	struct ibv_send_wr *refused;
	int error;

	queue->posted++;
	verbs->sends_unreaped++;
	if (staging || ticket || signal_due(verbs, queue))
		add_signal(verbs, queue, request, staging, ticket);
	error = ibv_post_send(queue->qp, request, &refused);
	if (weft_unlikely(error))
		weft_queue_fail(verbs, queue, strerror(error));
}

/* The buffer stays with the device until the send completes, and the next takes its place. */
static WEFT_NOINLINE void *give_up_staging(struct weft_verbs *verbs, struct weft_verbs_link *link)
{
	void *in_flight = verbs->staging;

	link->piece.lkey = weft_buffer_key(in_flight);
	verbs->staging = weft_pool_get(&verbs->staging_buffers);
	return in_flight;
}

WEFT_INLINE void post_staged(struct weft_verbs *verbs, struct weft_verbs_link *link, size_t size,
			     const struct weft_ticket *ticket)
{
	bool fits_inline = size <= link->queue->max_inline;

	link->piece.addr = (uintptr_t)verbs->staging;
	link->piece.length = (uint32_t)size;
	link->send.wr_id = 0;
	link->send.send_flags = fits_inline ? IBV_SEND_INLINE : 0;
	verbs->staged = 0;
	verbs->corked = NULL;
	link->queue->credits--;
	post(verbs, link->queue, &link->send, fits_inline ? NULL : give_up_staging(verbs, link),
	     ticket);
}

WEFT_NOINLINE void weft_verbs_flush(struct weft_verbs *verbs)
{
	if (verbs->corked)
		post_staged(verbs, verbs->corked, verbs->staged, NULL);
}

static size_t next_offset(const struct weft_verbs *verbs)
{
	return weft_align_up(verbs->staged, WEFT_VERBS_PACKET_ALIGNMENT);
}

static bool can_join(struct weft_verbs *verbs, struct weft_verbs_link *link, size_t size)
{
	return verbs->corked == link && next_offset(verbs) + size <= link->max_send &&
	       can_stage(verbs, link->queue);
}

/* What is checked here holds until the send is posted, since every other post flushes first. */
WEFT_HOT bool weft_verbs_reserve(struct weft_link *generic, size_t length,
				 struct weft_packet *packet)
{
	struct weft_verbs_link *link = weft_verbs_link(generic);
	struct weft_verbs *verbs = link->verbs;
	struct weft_queue *queue = link->queue;
	size_t size = sizeof(struct weft_header) + length;

	if (weft_unlikely(verbs->corked) && !can_join(verbs, link, size))
		weft_verbs_flush(verbs);
	if (!has_slot(verbs, queue) || queue->credits <= 0 ||
	    (size > queue->max_inline && !can_stage(verbs, queue)))
		return false;
	packet->header = (struct weft_header *)(void *)(verbs->staging + next_offset(verbs));
	packet->payload = packet->header + 1;
	return true;
}

WEFT_HOT void weft_verbs_publish(struct weft_link *generic, size_t length, bool more,
				 const struct weft_ticket *ticket)
{
	struct weft_verbs_link *link = weft_verbs_link(generic);
	struct weft_verbs *verbs = link->verbs;
	size_t size = next_offset(verbs) + sizeof(struct weft_header) + length;

	if (weft_likely(!more || ticket)) {
		post_staged(verbs, link, size, ticket);
		return;
	}
	verbs->staged = size;
	verbs->corked = link;
}

bool weft_queue_return_credits(struct weft_verbs *verbs, struct weft_queue *queue)
{
	for (; queue->credits_owed >= WEFT_VERBS_CREDIT_STEP;
	     queue->credits_owed -= WEFT_VERBS_CREDIT_STEP) {
		weft_verbs_flush(verbs);
		if (!has_slot(verbs, queue))
			return false;
		post(verbs, queue, &(struct ibv_send_wr){.opcode = IBV_WR_SEND}, NULL, NULL);
	}
	return true;
}

bool weft_verbs_transfer(struct weft_link *generic, const struct weft_rdma *rdma,
			 const struct weft_ticket *ticket)
{
	struct weft_verbs_link *link = weft_verbs_link(generic);
	struct weft_verbs *verbs = link->verbs;
	struct ibv_sge piece = {(uintptr_t)rdma->local, (uint32_t)rdma->length,
				rdma->region->slots[verbs->backend.slot].local_key};
	struct ibv_send_wr request = {.sg_list = &piece,
				      .num_sge = 1,
				      .opcode =
					      rdma->writing ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
				      .wr.rdma = {rdma->remote_address, rdma->remote_key}};

	weft_verbs_flush(verbs);
	if (!has_slot(verbs, link->queue))
		return false;
	post(verbs, link->queue, &request, NULL, ticket);
	return true;
}

/*
 * An empty write needs neither a key nor a receive.
 * A link that has no slot is being tried already.
 */
void weft_verbs_knock(struct weft_link *generic)
{
	struct weft_verbs_link *link = weft_verbs_link(generic);

	weft_verbs_flush(link->verbs);
	if (has_slot(link->verbs, link->queue) && (link->dialled || link->queue->credits > 0))
		post(link->verbs, link->queue, &(struct ibv_send_wr){.opcode = IBV_WR_RDMA_WRITE},
		     NULL, NULL);
}
