/* SPDX-License-Identifier: BSD-2-Clause */
/* Posts packets, inline where they fit. */
#include "room.h"

static WEFT_NOINLINE void post_with_context(struct weft_verbs_lane *lane,
					    struct ibv_send_wr *request, void *staging,
					    struct weft_completion *completion)
{
	struct weft_send_context *context = weft_pool_get(&lane->verbs->send_contexts);
	struct weft_qp *qp = lane->qp;

	*context = (struct weft_send_context){
		.qp = qp,
		.posted = qp->posted,
		.staging = staging,
		.completion = completion,
		.lane = lane,
		.request = {.bytes = staging, .length = staging ? request->sg_list->length : 0}};
	weft_list_append(&qp->send_contexts, &context->node);
	qp->signal_count++;
	qp->staged += staging != NULL;
	request->wr_id = weft_pool_handle(context);
	weft_qp_ring_for_completion(qp, request);
}

/* For a request that has been counted. */
WEFT_INLINE void ring(struct weft_verbs *verbs, struct weft_verbs_lane *lane,
		      struct ibv_send_wr *request, void *staging,
		      struct weft_completion *completion)
{
	struct weft_qp *qp = lane->qp;
	struct ibv_send_wr *refused;

	if (staging || completion || signal_due(verbs, qp)) {
		post_with_context(lane, request, staging, completion);
		return;
	}
	int error = ibv_post_send(qp->ibv, request, &refused);
	if (weft_unlikely(error))
		weft_qp_on_refusal(qp, error);
}

/* The caller has checked has_slot. */
WEFT_INLINE void post(struct weft_verbs *verbs, struct weft_verbs_lane *lane,
		      struct ibv_send_wr *request, void *staging,
		      struct weft_completion *completion)
{
	lane->qp->posted++;
	verbs->sends_unreaped++;
	ring(verbs, lane, request, staging, completion);
}

/* The buffer stays with the device until the send completes, and the next takes its place. */
static WEFT_NOINLINE void *give_up_staging(struct weft_verbs *verbs, struct weft_verbs_lane *lane)
{
	void *in_flight = verbs->staging;

	lane->piece.lkey = weft_buffer_key(in_flight);
	verbs->staging = weft_pool_get(&verbs->staging_buffers);
	return in_flight;
}

WEFT_INLINE unsigned solicitation(const struct weft_qp *qp)
{
	return qp->solicits ? IBV_SEND_SOLICITED : 0;
}

WEFT_INLINE void post_send(struct weft_verbs *verbs, struct weft_verbs_lane *lane, size_t size,
			   struct weft_completion *completion)
{
	bool fits_inline = size <= lane->qp->max_inline;
	uint32_t position = lane->qp->posted + 1;

	lane->piece.addr = (uintptr_t)verbs->staging;
	lane->piece.length = (uint32_t)size;
	lane->send.wr_id = 0;
	lane->send.send_flags = (fits_inline ? IBV_SEND_INLINE : 0) | solicitation(lane->qp);
	lane->qp->psns.extra_sent += weft_extra_packets(&lane->qp->psns, size);
	post(verbs, lane, &lane->send, fits_inline ? NULL : give_up_staging(verbs, lane),
	     completion);
	/* The packet is on its way already, so this adds no latency. */
	if (fits_inline && lane->qp->log) {
		struct weft_logged *logged = weft_qp_logged(lane->qp, position);

		logged->length = (uint32_t)size;
		memcpy(logged->bytes, verbs->staging, size);
	}
}

/* The first packet carries the credits that we owe, which spares a credit message. */
WEFT_INLINE void count_send(struct weft_verbs *verbs, struct weft_qp *qp, struct weft_header *first)
{
	uint32_t carried = qp->window.owed & qp->window.carried;

	if (carried) {
		first->flags |= (uint8_t)(carried << WEFT_HEADER_CREDIT_SHIFT);
		qp->window.owed -= carried;
	}
	qp->credits--;
	qp->sent++;
	qp->last_use = ++verbs->uses;
}

WEFT_INLINE void post_staged(struct weft_verbs *verbs, struct weft_verbs_lane *lane, size_t size,
			     struct weft_completion *completion)
{
	count_send(verbs, lane->qp, (void *)verbs->staging);
	verbs->staged = 0;
	verbs->corked = NULL;
	post_send(verbs, lane, size, completion);
}

/* It is built where it is kept for a replay, so it needs no staging and no second copy. */
WEFT_INLINE bool send_inline(struct weft_verbs_lane *lane, const struct weft_header *header,
			     const void *payload, size_t length, unsigned flags)
{
	struct weft_verbs *verbs = lane->verbs;
	struct weft_qp *qp = lane->qp;
	size_t size = sizeof(*header) + length;

	if (weft_unlikely(size > qp->max_inline || !qp->log || verbs->corked || qp->unconfirmed ||
			  qp->credits <= 0 || !has_slot(verbs, qp)))
		return false;
	struct weft_logged *logged = weft_qp_logged(qp, qp->posted + 1);
	struct weft_header *packet = (void *)logged->bytes;
	logged->length = (uint32_t)size;
	*packet = *header;
	weft_copy(packet + 1, payload, length);
	count_send(verbs, qp, packet);
	qp->posted++;
	verbs->sends_unreaped++;
	if (weft_likely(qp->extended && !signal_due(verbs, qp))) {
		int error = weft_extended_send(qp->extended, packet, size, flags);

		if (weft_unlikely(error))
			weft_qp_on_refusal(qp, error);
		return true;
	}
	lane->piece.addr = (uintptr_t)packet;
	lane->piece.length = (uint32_t)size;
	lane->send.wr_id = 0;
	lane->send.send_flags = IBV_SEND_INLINE | flags;
	ring(verbs, lane, &lane->send, NULL, NULL);
	return true;
}

WEFT_HOT bool weft_verbs_send_inline(struct weft_lane *lane, const struct weft_header *header,
				     const void *payload, size_t length)
{
	return send_inline(weft_verbs_lane(lane), header, payload, length, 0);
}

/* Unlike an eager message, it may have to wake the peer's agent. */
bool weft_verbs_send_control(struct weft_lane *generic, const struct weft_header *header,
			     const void *payload)
{
	struct weft_verbs_lane *lane = weft_verbs_lane(generic);

	return send_inline(lane, header, payload, header->length, solicitation(lane->qp));
}

WEFT_NOINLINE void weft_verbs_flush(struct weft_iface *iface)
{
	struct weft_verbs *verbs = weft_verbs_of(iface);

	if (verbs->corked)
		post_staged(verbs, verbs->corked, verbs->staged, NULL);
}

static size_t next_offset(const struct weft_verbs *verbs)
{
	return weft_align_up(verbs->staged, WEFT_PACKET_ALIGNMENT);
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
	/* The peer may take this packet for leave to close, and no later read would be answered. */
	if (weft_unlikely(qp->unconfirmed) && !weft_qp_confirm_writes(qp))
		return false;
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

bool weft_qp_has_room_for_credit_message(struct weft_qp *qp)
{
	struct weft_verbs *verbs = qp->lane->verbs;

	weft_verbs_flush(&verbs->iface);
	return has_slot(verbs, qp) &&
	       (sizeof(struct weft_first_grant) <= qp->max_inline || can_stage(verbs, qp));
}

void weft_qp_send_credit_message(struct weft_qp *qp, enum weft_credit_message_type type,
				 uint32_t amount)
{
	struct weft_verbs *verbs = qp->lane->verbs;
	struct weft_credit_message message = {type, amount};

	memcpy(verbs->staging, &message, sizeof(message));
	post_send(verbs, qp->lane, sizeof(message), NULL);
}

void weft_qp_send_first_grant(struct weft_qp *qp, uint32_t amount)
{
	struct weft_verbs *verbs = qp->lane->verbs;
	struct weft_first_grant grant = {{WEFT_CREDIT_GRANT, amount},
					 weft_verbs_own_echo(verbs->md)};

	memcpy(verbs->staging, &grant, sizeof(grant));
	post_send(verbs, qp->lane, sizeof(grant), NULL);
}

static WEFT_NOINLINE bool repeat_send(struct weft_lane *lane, const struct weft_wr *wr)
{
	size_t length = wr->length - sizeof(struct weft_header);
	struct weft_packet packet;

	if (!weft_verbs_reserve(lane, length, &packet))
		return false;
	memcpy(packet.header, wr->bytes, wr->length);
	/* The credits that it carried were the old lane's. */
	packet.header->flags &= (1U << WEFT_HEADER_CREDIT_SHIFT) - 1;
	weft_verbs_commit(lane, length, false, wr->completion);
	return true;
}

int weft_verbs_post(struct weft_lane *generic, const struct weft_wr *wr)
{
	struct weft_verbs_lane *lane = weft_verbs_lane(generic);

	if (wr->type == WEFT_WR_SEND)
		return repeat_send(generic, wr) ? 0 : -FI_EAGAIN;
	if (weft_unlikely(lane->verbs->corked))
		weft_verbs_flush(generic->iface);
	return weft_verbs_post_rdma(lane, wr);
}

/* A read of the echo has a context as if it were a send, since it has nothing to repeat either. */
void weft_qp_post_empty(struct weft_qp *qp, struct ibv_send_wr *request)
{
	if (qp->log)
		weft_qp_logged(qp, qp->posted + 1)->length = 0;
	if (request->send_flags & IBV_SEND_SIGNALED)
		weft_qp_signal_next(qp);
	post(qp->lane->verbs, qp->lane, request, NULL, NULL);
}
