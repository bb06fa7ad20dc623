/* SPDX-License-Identifier: BSD-2-Clause */
/* Posts work requests: packets, inline where they fit, and RDMA transfers. */
#include "internal.h"

/* A peer that has stopped receiving keeps what was sent to it, so no lane may take all. */
#define STAGED_PER_LANE 64
#define STAGED_PER_LANE_WHEN_SCARCE 2
#define STAGING_SCARCE_AT 128

static bool can_get(struct weft_pool *pool)
{
	return weft_likely(pool->free_count) || !weft_pool_grow(pool);
}

/* Peers that do not poll can hold all of the budget. Past it, every request is signalled. */
static WEFT_NOINLINE bool has_reserve(const struct weft_verbs *verbs, const struct weft_qp *qp)
{
	return qp->signal_count < WEFT_VERBS_RESERVED_SENDS &&
	       weft_verbs_most_completions(verbs) < (size_t)verbs->cq->cqe;
}

/* Whenever this says no, a completion is on its way or the lane has failed. */
WEFT_INLINE bool has_slot(struct weft_verbs *verbs, const struct weft_qp *qp)
{
	return qp->posted - qp->reaped < qp->depth &&
	       (weft_likely(verbs->sends_unreaped < verbs->send_budget) ||
		has_reserve(verbs, qp)) &&
	       !qp->failed && can_get(&verbs->signals);
}

static WEFT_NOINLINE bool can_stage(struct weft_verbs *verbs, struct weft_qp *qp)
{
	bool scarce = weft_pool_in_use(&verbs->staging_buffers) >= STAGING_SCARCE_AT;

	if (qp->staged >= (scarce ? STAGED_PER_LANE_WHEN_SCARCE : STAGED_PER_LANE))
		return false;
	/* The pool has a region from the start, so a buffer that is out will come back. */
	return can_get(&verbs->staging_buffers);
}

/* The second test keeps idle lanes' unsignalled requests from using up the whole budget. */
WEFT_INLINE bool signal_due(const struct weft_verbs *verbs, const struct weft_qp *qp)
{
	return qp->posted - qp->last_signalled >= qp->depth / 4 ||
	       verbs->sends_unreaped > verbs->send_budget / 2;
}

static struct weft_kept describe(const struct ibv_send_wr *request)
{
	const struct ibv_sge *piece = request->sg_list;

	if (!piece || request->send_flags & IBV_SEND_INLINE)
		return (struct weft_kept){0};
	return (struct weft_kept){.type = request->opcode == IBV_WR_SEND	? WEFT_KEPT_SEND
					  : request->opcode == IBV_WR_RDMA_READ ? WEFT_KEPT_READ
										: WEFT_KEPT_WRITE,
				  .length = piece->length,
				  .local_key = piece->lkey,
				  .remote_key = request->wr.rdma.rkey,
				  .bytes = (void *)(uintptr_t)piece->addr,
				  .remote_address = request->wr.rdma.remote_addr};
}

static WEFT_NOINLINE void add_signal(struct weft_verbs *verbs, struct weft_verbs_lane *lane,
				     struct ibv_send_wr *request, void *staging,
				     struct weft_completion *completion)
{
	struct weft_signal *signal = weft_pool_get(&verbs->signals);
	struct weft_qp *qp = lane->qp;

	*signal = (struct weft_signal){.qp = qp,
				       .posted = qp->posted,
				       .staging = staging,
				       .completion = completion,
				       .lane = lane,
				       .request = describe(request)};
	weft_list_append(&qp->signals, &signal->node);
	qp->signal_count++;
	qp->last_signalled = qp->posted;
	qp->staged += staging != NULL;
	request->wr_id = weft_pool_handle(signal);
	request->send_flags |= IBV_SEND_SIGNALED;
}

/* The caller has checked has_slot. */
WEFT_INLINE void post(struct weft_verbs *verbs, struct weft_verbs_lane *lane,
		      struct ibv_send_wr *request, void *staging,
		      struct weft_completion *completion)
{
	struct weft_qp *qp = lane->qp;
	struct ibv_send_wr *refused;

	qp->posted++;
	verbs->sends_unreaped++;
	if (staging || completion || signal_due(verbs, qp))
		add_signal(verbs, lane, request, staging, completion);
	int error = ibv_post_send(qp->ibv, request, &refused);
	if (weft_unlikely(error))
		weft_qp_fail(verbs, qp, strerror(error));
}

/* The buffer stays with the device until the send completes, and the next takes its place. */
static WEFT_NOINLINE void *give_up_staging(struct weft_verbs *verbs, struct weft_verbs_lane *lane)
{
	void *in_flight = verbs->staging;

	lane->piece.lkey = weft_buffer_key(in_flight);
	verbs->staging = weft_pool_get(&verbs->staging_buffers);
	return in_flight;
}

WEFT_INLINE void post_send(struct weft_verbs *verbs, struct weft_verbs_lane *lane, size_t size,
			   struct weft_completion *completion)
{
	bool fits_inline = size <= lane->qp->max_inline;

	lane->piece.addr = (uintptr_t)verbs->staging;
	lane->piece.length = (uint32_t)size;
	lane->send.wr_id = 0;
	lane->send.send_flags = fits_inline ? IBV_SEND_INLINE : 0;
	post(verbs, lane, &lane->send, fits_inline ? NULL : give_up_staging(verbs, lane),
	     completion);
	/* The packet is on its way already, so this adds no latency. */
	if (fits_inline && lane->qp->log) {
		struct weft_logged *logged = weft_qp_logged(lane->qp, lane->qp->posted);

		logged->length = (uint32_t)size;
		memcpy(logged->bytes, verbs->staging, size);
	}
}

/* The first packet takes along the credits that we owe, so an answered peer needs no note. */
WEFT_INLINE void post_staged(struct weft_verbs *verbs, struct weft_verbs_lane *lane, size_t size,
			     struct weft_completion *completion)
{
	struct weft_qp *qp = lane->qp;
	uint32_t carried = qp->window.owed & qp->window.carried;

	if (carried) {
		((struct weft_header *)(void *)verbs->staging)->flags |=
			(uint8_t)(carried << WEFT_HEADER_CREDIT_SHIFT);
		qp->window.owed -= carried;
	}
	qp->credits--;
	qp->sent++;
	qp->last_use = ++verbs->uses;
	verbs->staged = 0;
	verbs->corked = NULL;
	post_send(verbs, lane, size, completion);
}

WEFT_NOINLINE void weft_verbs_flush(struct weft_iface *iface)
{
	struct weft_verbs *verbs = weft_verbs_of(iface);

	if (verbs->corked)
		post_staged(verbs, verbs->corked, verbs->staged, NULL);
}

static size_t next_offset(const struct weft_verbs *verbs)
{
	return weft_align_up(verbs->staged, WEFT_VERBS_PACKET_ALIGNMENT);
}

static bool can_join(struct weft_verbs *verbs, struct weft_verbs_lane *lane, size_t size)
{
	return verbs->corked == lane && next_offset(verbs) + size <= lane->max_send &&
	       can_stage(verbs, lane->qp);
}

/* What is checked here holds until the send is posted, since every other post flushes first. */
WEFT_HOT bool weft_verbs_reserve(struct weft_lane *generic, size_t length,
				 struct weft_packet *packet)
{
	struct weft_verbs_lane *lane = weft_verbs_lane(generic);
	struct weft_verbs *verbs = lane->verbs;
	struct weft_qp *qp = lane->qp;
	size_t size = sizeof(struct weft_header) + length;

	if (weft_unlikely(verbs->corked) && !can_join(verbs, lane, size))
		weft_verbs_flush(&verbs->iface);
	if (!has_slot(verbs, qp) || qp->credits <= 0 ||
	    (size > qp->max_inline && !can_stage(verbs, qp)))
		return false;
	packet->header = (struct weft_header *)(void *)(verbs->staging + next_offset(verbs));
	packet->payload = packet->header + 1;
	return true;
}

WEFT_HOT void weft_verbs_commit(struct weft_lane *generic, size_t length, bool more,
				struct weft_completion *completion)
{
	struct weft_verbs_lane *lane = weft_verbs_lane(generic);
	struct weft_verbs *verbs = lane->verbs;
	size_t size = next_offset(verbs) + sizeof(struct weft_header) + length;

	if (weft_likely(!more || completion)) {
		post_staged(verbs, lane, size, completion);
		return;
	}
	verbs->staged = size;
	verbs->corked = lane;
}

bool weft_qp_has_room_for_note(struct weft_qp *qp)
{
	struct weft_verbs *verbs = qp->lane->verbs;

	weft_verbs_flush(&verbs->iface);
	return has_slot(verbs, qp) &&
	       (sizeof(struct weft_note) <= qp->max_inline || can_stage(verbs, qp));
}

void weft_qp_send_note(struct weft_qp *qp, enum weft_note_type type, uint32_t amount)
{
	struct weft_verbs *verbs = qp->lane->verbs;
	struct weft_note note = {type, amount};

	memcpy(verbs->staging, &note, sizeof(note));
	post_send(verbs, qp->lane, sizeof(note), NULL);
}

/* Returns false if there is no room. */
static bool post_rdma(struct weft_verbs_lane *lane, const struct weft_kept *rdma)
{
	struct ibv_sge piece = {(uintptr_t)rdma->bytes, rdma->length, rdma->local_key};
	struct ibv_send_wr request = {.sg_list = &piece,
				      .num_sge = 1,
				      .opcode = rdma->type == WEFT_KEPT_READ ? IBV_WR_RDMA_READ
									     : IBV_WR_RDMA_WRITE,
				      .wr.rdma = {rdma->remote_address, rdma->remote_key}};

	weft_verbs_flush(&lane->verbs->iface);
	if (!has_slot(lane->verbs, lane->qp) || lane->qp->must_not_start)
		return false;
	lane->qp->last_use = ++lane->verbs->uses;
	post(lane->verbs, lane, &request, NULL, rdma->completion);
	return true;
}

/* One request, cut at the ends of both sides' pieces and at the device's limit. */
static struct weft_kept piece_at(const struct weft_verbs_md *md, const struct weft_rdma *rdma,
				 size_t offset)
{
	size_t local_offset = offset, remote_offset = offset;
	size_t local = weft_iov_seek(rdma->local, &local_offset);
	size_t remote = weft_iov_seek(&rdma->remote->pieces, &remote_offset);
	const struct iovec *here = &rdma->local->iov[local];
	const struct iovec *there = &rdma->remote->pieces.iov[remote];
	size_t length = weft_min(here->iov_len - local_offset, there->iov_len - remote_offset);

	return (struct weft_kept){
		.length = (uint32_t)weft_min(length, md->max_transfer),
		.local_key = rdma->mrs->regions[local]->slots[md->backend.slot].local_key,
		.remote_key = rdma->remote->keys[remote],
		.bytes = (char *)here->iov_base + local_offset,
		.remote_address = (uintptr_t)there->iov_base + remote_offset};
}

static int transfer(struct weft_verbs_lane *lane, enum weft_kept_type type,
		    const struct weft_rdma *rdma, size_t *offset,
		    struct weft_completion *completion)
{
	while (*offset < rdma->length) {
		struct weft_kept piece = piece_at(lane->verbs->md, rdma, *offset);

		piece.type = type;
		piece.completion = completion;
		if (!post_rdma(lane, &piece))
			return -FI_EAGAIN;
		completion->count++;
		*offset += piece.length;
	}
	return -FI_EINPROGRESS;
}

int weft_verbs_get(struct weft_lane *lane, const struct weft_rdma *rdma, size_t *offset,
		   struct weft_completion *completion)
{
	return transfer(weft_verbs_lane(lane), WEFT_KEPT_READ, rdma, offset, completion);
}

int weft_verbs_put(struct weft_lane *lane, const struct weft_rdma *rdma, size_t *offset,
		   struct weft_completion *completion)
{
	return transfer(weft_verbs_lane(lane), WEFT_KEPT_WRITE, rdma, offset, completion);
}

bool weft_verbs_repeat(struct weft_lane *lane, const struct weft_kept *kept)
{
	size_t length = kept->length - sizeof(struct weft_header);
	struct weft_packet packet;

	if (kept->type != WEFT_KEPT_SEND)
		return post_rdma(weft_verbs_lane(lane), kept);
	if (!weft_verbs_reserve(lane, length, &packet))
		return false;
	memcpy(packet.header, kept->bytes, kept->length);
	/* The credits that it carried were the old lane's. */
	packet.header->flags &= (1U << WEFT_HEADER_CREDIT_SHIFT) - 1;
	weft_verbs_commit(lane, length, false, kept->completion);
	return true;
}

/*
 * An empty write needs no key and no receive. A lane that awaits a completion is being tried
 * already, and Soft-RoCE would refuse to repeat a read that such a write has followed.
 */
void weft_verbs_keepalive(struct weft_lane *generic)
{
	struct weft_verbs_lane *lane = weft_verbs_lane(generic);
	struct weft_qp *qp = lane->qp;

	weft_verbs_flush(&lane->verbs->iface);
	if (qp->signal_count || !has_slot(lane->verbs, qp) || qp->must_not_start)
		return;
	post(lane->verbs, lane, &(struct ibv_send_wr){.opcode = IBV_WR_RDMA_WRITE}, NULL, NULL);
	if (qp->log)
		weft_qp_logged(qp, qp->posted)->length = 0;
}
