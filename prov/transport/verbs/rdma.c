/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Posts reads and writes. A write's own completion says only that the peer's NIC has the data. That
 * of any later read says that its memory has, so a write ends with the next read, and asks for no
 * completion. Where no read would follow, one of the lane's landmark does.
 */
#include "room.h"

struct request {
	struct ibv_send_wr wr;
	struct ibv_sge piece;
};

static uint32_t landmark_key(const struct weft_lane *lane)
{
	return lane->landmark->keys[lane->remote_rail];
}

/* Fills in all but the local side. The caller has checked has_slot. */
WEFT_INLINE struct weft_signal *prepare(struct weft_verbs_lane *lane, const struct weft_kept *kept,
					struct request *request)
{
	struct weft_signal *signal = weft_pool_get(&lane->verbs->signals);
	bool is_read = kept->type == WEFT_KEPT_READ;
	struct weft_qp *qp = lane->qp;

	lane->verbs->sends_unreaped++;
	signal->qp = qp;
	signal->posted = ++qp->posted;
	signal->staging = NULL;
	signal->completion = kept->completion;
	signal->lane = lane;
	signal->request = *kept;
	weft_list_append(is_read ? &qp->signals : &qp->writes, &signal->node);
	qp->unconfirmed = !is_read;
	if (is_read) {
		qp->reads++;
		qp->signal_count++;
		qp->last_signalled = qp->posted;
	}
	request->piece.length = kept->length;
	request->wr.wr_id = weft_pool_handle(signal);
	request->wr.next = NULL;
	request->wr.sg_list = &request->piece;
	request->wr.num_sge = 1;
	request->wr.opcode = is_read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
	request->wr.send_flags = is_read ? IBV_SEND_SIGNALED : 0;
	request->wr.wr.rdma.remote_addr = kept->remote_address;
	request->wr.wr.rdma.rkey = kept->remote_keys[lane->lane.remote_rail];
	return signal;
}

WEFT_INLINE void use_own_buffer(struct request *request, void *buffer)
{
	request->piece.addr = (uintptr_t)buffer;
	request->piece.lkey = weft_buffer_key(buffer);
}

static void prepare_confirmation(struct weft_verbs_lane *lane, struct request *request)
{
	const struct weft_nic_address *landmark = lane->lane.landmark;

	prepare(lane,
		&(struct weft_kept){.type = WEFT_KEPT_READ,
				    .length = 1,
				    .remote_address = landmark->address,
				    .remote_keys = landmark->keys},
		request);
	use_own_buffer(request, lane->verbs->sink);
}

WEFT_INLINE void ring(struct weft_verbs_lane *lane, struct request *first)
{
	struct ibv_send_wr *refused;
	int error = ibv_post_send(lane->qp->ibv, &first->wr, &refused);

	if (weft_unlikely(error))
		weft_qp_fail(lane->verbs, lane->qp, strerror(error));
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
static void ring_for_write(struct weft_verbs_lane *lane, const struct weft_kept *kept,
			   struct request *write)
{
	struct weft_qp *qp = lane->qp;
	bool is_due = signal_due(lane->verbs, qp);
	struct request read;

	if ((is_due || (!kept->more && (kept->region || !qp->reads))) &&
	    has_slot(lane->verbs, qp)) {
		prepare_confirmation(lane, &read);
		write->wr.next = &read.wr;
	} else {
		weft_qp_schedule_notes(qp);
	}
	/* Only a completion brings room for the confirmation. */
	if (is_due && !write->wr.next) {
		write->wr.send_flags |= IBV_SEND_SIGNALED;
		qp->last_signalled = qp->posted;
	}
	ring(lane, write);
}

WEFT_INLINE void stage(struct weft_signal *signal, struct request *request)
{
	signal->staging = weft_pool_get(&signal->lane->verbs->staging_buffers);
	signal->qp->staged++;
	use_own_buffer(request, signal->staging);
	if (signal->request.type == WEFT_KEPT_WRITE)
		memcpy(signal->staging, signal->request.bytes, signal->request.length);
}

WEFT_HOT int weft_verbs_post_rdma(struct weft_verbs_lane *lane, const struct weft_kept *kept)
{
	struct weft_verbs *verbs = lane->verbs;
	struct weft_qp *qp = lane->qp;
	bool is_write = kept->type == WEFT_KEPT_WRITE;
	bool is_inline = is_write && !kept->region && kept->length <= qp->max_inline;
	bool is_staged = !kept->region && kept->bytes && !is_inline;
	struct request request;

	if (!kept->remote_keys[lane->lane.remote_rail] ||
	    kept->length > weft_lane_caps(&lane->lane)->max_transfer ||
	    (is_write && !landmark_key(&lane->lane)))
		return -FI_ENOKEY;
	if (!has_slot(verbs, qp) || qp->must_not_start || (is_staged && !can_stage(verbs, qp)))
		return -FI_EAGAIN;
	request.piece = (struct ibv_sge){.addr = (uintptr_t)kept->bytes};
	if (kept->region &&
	    !weft_region_local_key(kept->region, &verbs->md->backend, &request.piece.lkey))
		return -FI_ENOKEY;
	struct weft_signal *signal = prepare(lane, kept, &request);
	if (is_staged)
		stage(signal, &request);
	else if (is_inline)
		request.wr.send_flags |= IBV_SEND_INLINE;
	else if (!kept->bytes)
		use_own_buffer(&request, verbs->sink);
	qp->last_use = ++verbs->uses;
	lane->lane.in_flight += kept->length;
	if (is_write)
		ring_for_write(lane, kept, &request);
	else
		ring(lane, &request);
	return 0;
}

/* The read's entry is taken again for each write that it confirms. */
struct weft_completion *weft_verbs_on_rdma(struct weft_verbs *verbs, struct weft_signal *signal)
{
	struct weft_qp *qp = signal->qp;
	struct weft_signal *write = WEFT_LIST_FIRST(&qp->writes, struct weft_signal, node);

	if (signal->request.type == WEFT_KEPT_WRITE)
		return NULL;
	if (write && (int32_t)(signal->posted - write->posted) > 0) {
		verbs->taken--;
		signal = write;
	} else {
		qp->reads--;
		if (signal->staging && signal->completion)
			weft_copy(signal->request.bytes, signal->staging, signal->request.length);
	}
	struct weft_completion *completion = signal->completion;
	size_t length = completion ? signal->request.length : 0;
	qp->lane->lane.in_flight -= length;
	qp->lane->lane.moved += length;
	weft_signal_release(signal);
	return completion;
}
