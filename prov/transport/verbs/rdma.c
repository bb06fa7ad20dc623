/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Posts reads and writes. A write's own completion says only that the peer's NIC has the data. That
 * of any later read says that its memory has, so a write ends with the next read, and asks for no
 * completion. Where no read would follow, one of the lane's flush address does.
 *
 * A GPU is another device on the bus, and only a read of that one waits for the writes to it. So a
 * write to a GPU is followed by a read of its own last byte, before any other request.
 */
#include "room.h"

/* On iWARP only completions show that a lane lives, so a long transfer must have some on its way.
 */
#define ALWAYS_CONFIRMED (64 * WEFT_KIB)

struct request {
	struct ibv_send_wr wr;
	struct ibv_sge piece;
};

/* Fills in all but the local side. The caller has checked has_slot. */
WEFT_INLINE struct weft_send_context *prepare(struct weft_verbs_lane *lane,
					      const struct weft_wr *wr, struct request *request)
{
	struct weft_send_context *context = weft_pool_get(&lane->verbs->send_contexts);
	bool is_read = wr->type == WEFT_WR_READ;
	struct weft_qp *qp = lane->qp;

	lane->verbs->sends_unreaped++;
	context->qp = qp;
	context->request = *wr;
	context->request.psn = weft_qp_next_psn(qp);
	qp->psns.extra_sent += weft_extra_packets(&qp->psns, wr->length);
	context->posted = ++qp->posted;
	context->staging = NULL;
	context->completion = wr->completion;
	context->lane = lane;
	weft_list_append(is_read ? &qp->send_contexts : &qp->writes, &context->node);
	qp->unconfirmed = !is_read;
	if (is_read) {
		qp->reads++;
		qp->signal_count++;
		qp->last_signalled = qp->posted;
	}
	request->piece.length = wr->length;
	request->wr.wr_id = weft_pool_handle(context);
	request->wr.next = NULL;
	request->wr.sg_list = &request->piece;
	request->wr.num_sge = 1;
	request->wr.opcode = is_read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
	request->wr.send_flags = is_read ? IBV_SEND_SIGNALED : 0;
	request->wr.wr.rdma.remote_addr = wr->remote_address;
	request->wr.wr.rdma.rkey = wr->remote_keys[lane->lane.remote_rail];
	return context;
}

WEFT_INLINE void use_own_buffer(struct request *request, void *buffer)
{
	request->piece.addr = (uintptr_t)buffer;
	request->piece.lkey = weft_buffer_key(buffer);
}

static void prepare_confirmation(struct weft_verbs_lane *lane, struct request *request)
{
	const struct weft_nic_address *flush_address = lane->lane.flush_address;

	prepare(lane,
		&(struct weft_wr){.type = WEFT_WR_READ,
				  .length = 1,
				  .remote_address = flush_address->address,
				  .remote_keys = flush_address->keys},
		request);
	use_own_buffer(request, lane->verbs->sink);
	if (weft_likely(!lane->qp->device_key))
		return;
	request->wr.wr.rdma.remote_addr = lane->qp->device_address;
	request->wr.wr.rdma.rkey = lane->qp->device_key;
	lane->qp->device_key = 0;
}

WEFT_INLINE void ring(struct weft_verbs_lane *lane, struct request *first)
{
	struct ibv_send_wr *refused;
	int error = ibv_post_send(lane->qp->ibv, &first->wr, &refused);

	if (weft_unlikely(error))
		weft_qp_on_refusal(lane->qp, error);
}

/*
 * iWARP completes a send or a write once its own TCP has the bytes, which a break then loses, and
 * may do so before an earlier read. So a read of the echo follows, and completes in the request's
 * place.
 */
void weft_qp_ring_for_completion(struct weft_qp *qp, struct ibv_send_wr *request)
{
	struct weft_verbs *verbs = qp->lane->verbs;
	struct ibv_send_wr first = *request, read, *refused;
	struct ibv_sge piece;

	qp->last_signalled = qp->posted;
	if (!verbs->md->is_iwarp || first.opcode == IBV_WR_RDMA_READ) {
		first.send_flags |= IBV_SEND_SIGNALED;
	} else {
		read = weft_echo_read(qp, &piece);
		read.wr_id = first.wr_id;
		first.wr_id = 0;
		first.next = &read;
		verbs->sends_unreaped++;
		qp->posted++;
		if (qp->log)
			weft_qp_logged(qp, qp->posted)->length = 0;
	}
	int error = ibv_post_send(qp->ibv, &first, &refused);
	if (error)
		weft_qp_on_refusal(qp, error);
}

bool weft_qp_confirm_writes(struct weft_qp *qp)
{
	struct weft_verbs_lane *lane = qp->lane;
	struct request request;

	if (!has_slot(lane->verbs, qp))
		return false;
	prepare_confirmation(lane, &request);
	ring(lane, &request);
	return true;
}

/*
 * The first short write takes its confirmation along. Those that follow while it is out share the
 * one that the next poll posts, and nobody could have seen them complete before that.
 */
static void ring_for_write(struct weft_verbs_lane *lane, const struct weft_wr *wr,
			   struct request *write)
{
	struct weft_qp *qp = lane->qp;
	bool is_due = signal_due(lane->verbs, qp);
	struct request read;

	if (weft_unlikely(wr->is_to_device)) {
		qp->device_key = write->wr.wr.rdma.rkey;
		qp->device_address = wr->remote_address + wr->length - 1;
	}
	if ((is_due || wr->is_to_device || (!wr->more && (wr->region || !qp->reads)) ||
	     wr->length >= ALWAYS_CONFIRMED) &&
	    has_slot(lane->verbs, qp)) {
		prepare_confirmation(lane, &read);
		write->wr.next = &read.wr;
	} else {
		weft_qp_schedule_credit_messages(qp);
	}
	/* Only a completion brings room for the confirmation. */
	if (is_due && !write->wr.next)
		weft_qp_ring_for_completion(qp, &write->wr);
	else
		ring(lane, write);
}

WEFT_INLINE void stage(struct weft_send_context *context, struct request *request)
{
	context->staging = weft_pool_get(&context->lane->verbs->staging_buffers);
	context->qp->staged++;
	use_own_buffer(request, context->staging);
	if (context->request.type == WEFT_WR_WRITE)
		memcpy(context->staging, context->request.bytes, context->request.length);
}

WEFT_HOT int weft_verbs_post_rdma(struct weft_verbs_lane *lane, const struct weft_wr *wr)
{
	struct weft_verbs *verbs = lane->verbs;
	struct weft_qp *qp = lane->qp;
	bool is_write = wr->type == WEFT_WR_WRITE;
	bool is_inline = is_write && !wr->region && wr->length <= qp->max_inline;
	bool is_staged = !wr->region && wr->bytes && !is_inline;
	struct request request;

	if (!wr->remote_keys[lane->lane.remote_rail] ||
	    wr->length > weft_lane_caps(&lane->lane)->max_transfer ||
	    (is_write && !weft_verbs_flush_key(&lane->lane)))
		return -FI_ENOKEY;
	if (weft_unlikely(qp->device_key) && !weft_qp_confirm_writes(qp))
		return -FI_EAGAIN;
	if (!has_slot(verbs, qp) || qp->must_not_start || (is_staged && !can_stage(verbs, qp)))
		return -FI_EAGAIN;
	request.piece = (struct ibv_sge){.addr = (uintptr_t)wr->bytes};
	if (wr->region &&
	    !weft_region_local_key(wr->region, &verbs->md->backend, &request.piece.lkey))
		return -FI_ENOKEY;
	if (wr->region)
		request.piece.addr = weft_region_address(wr->region, wr->bytes);
	struct weft_send_context *context = prepare(lane, wr, &request);
	if (is_staged)
		stage(context, &request);
	else if (is_inline)
		request.wr.send_flags |= IBV_SEND_INLINE;
	else if (!wr->bytes)
		use_own_buffer(&request, verbs->sink);
	qp->last_use = ++verbs->uses;
	lane->lane.in_flight += wr->length;
	if (is_write)
		ring_for_write(lane, wr, &request);
	else
		ring(lane, &request);
	return 0;
}

/* The read's entry is taken again for each write that it confirms. */
struct weft_completion *weft_verbs_on_rdma(struct weft_verbs *verbs,
					   struct weft_send_context *context)
{
	struct weft_qp *qp = context->qp;
	struct weft_send_context *write =
		WEFT_LIST_FIRST(&qp->writes, struct weft_send_context, node);

	if (context->request.type == WEFT_WR_WRITE)
		return NULL;
	if (write && (int32_t)(context->posted - write->posted) > 0) {
		verbs->taken--;
		context = write;
	} else {
		qp->reads--;
		if (context->staging && context->completion)
			weft_copy(context->request.bytes, context->staging,
				  context->request.length);
	}
	struct weft_completion *completion = context->completion;
	size_t length = completion ? context->request.length : 0;
	qp->lane->lane.in_flight -= length;
	qp->lane->lane.moved += length;
	weft_send_context_release(context);
	return completion;
}
