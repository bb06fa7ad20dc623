/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Checks each request for a send queue against the limits, the reads before it, and iWARP's rules.
 */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "strict.h"

static unsigned long read_count;

unsigned long weft_strict_reads(void)
{
	STRICT_LOCKED;

	return read_count;
}

static bool is_atomic(const struct ibv_send_wr *wr)
{
	return wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static bool reads(const struct ibv_send_wr *wr)
{
	return wr->opcode == IBV_WR_RDMA_READ || is_atomic(wr);
}

static bool writes(const struct ibv_send_wr *wr)
{
	return wr->opcode == IBV_WR_RDMA_WRITE || wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM ||
	       is_atomic(wr);
}

static bool has_immediate(const struct ibv_send_wr *wr)
{
	return wr->opcode == IBV_WR_SEND_WITH_IMM || wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static bool takes_receive(const struct ibv_send_wr *wr)
{
	return wr->opcode == IBV_WR_SEND || wr->opcode == IBV_WR_SEND_WITH_INV || has_immediate(wr);
}

static void check_limits(const struct strict_qp *qp, const struct ibv_send_wr *wr, uint64_t length)
{
	const struct strict_profile *profile = strict_profile();

	STRICT_REQUIRE(qp->qp->state >= IBV_QPS_RTS, "not every driver refuses that",
		       "a request is posted before its queue pair is ready to send");
	STRICT_REQUIRE(qp->posted - qp->reaped < qp->cap.max_send_wr,
		       "a slot returns only when its own or a later completion is polled",
		       "a send queue of %u is full", qp->cap.max_send_wr);
	STRICT_REQUIRE((uint32_t)wr->num_sge <= qp->cap.max_send_sge,
		       "the queue was created for fewer", "a send has %d pieces", wr->num_sge);
	STRICT_REQUIRE(!(wr->send_flags & IBV_SEND_INLINE) || length <= qp->cap.max_inline_data,
		       "the queue was created for fewer", "%" PRIu64 " bytes are sent inline",
		       length);
	STRICT_REQUIRE(length <= profile->max_message, "that is more than the port's max_msg_sz",
		       "a request has %" PRIu64 " bytes", length);
	STRICT_REQUIRE(profile->immediate_data || !has_immediate(wr), "the device has none",
		       "a request carries immediate data");
}

static void check_read(const struct strict_qp *qp, const struct ibv_send_wr *wr)
{
	STRICT_REQUIRE(wr->num_sge <= strict_profile()->max_read_sge,
		       "that is more than the device's max_sge_rd", "a read has %d pieces",
		       wr->num_sge);
	STRICT_REQUIRE(qp->read_depth || qp->qp->state == IBV_QPS_ERR,
		       "the connection's initiator_depth is 0", "a read is posted");
	for (int i = 0; i < wr->num_sge && strict_profile()->iwarp; i++) {
		const struct strict_mr *mr = strict_get(STRICT_MR, wr->sg_list[i].lkey);

		STRICT_REQUIRE(mr->access & IBV_ACCESS_REMOTE_WRITE,
			       "iWARP delivers a read's data as a write by the peer",
			       "a read's destination lacks remote write access");
	}
}

static bool overlap(uint64_t first, uint64_t first_length, uint64_t second, uint64_t second_length)
{
	return first_length && second_length && first < second + second_length &&
	       second < first + first_length;
}

static bool overlap_locally(const struct strict_request *first, const struct strict_request *second)
{
	for (int i = 0; i < first->piece_count; i++)
		for (int j = 0; j < second->piece_count; j++)
			if (overlap(first->pieces[i].addr, first->pieces[i].length,
				    second->pieces[j].addr, second->pieces[j].length))
				return true;
	return false;
}

/* A fence orders all that follows it, but inline data is copied before any fence takes effect. */
static void check_order(struct strict_qp *qp, const struct ibv_send_wr *wr,
			const struct strict_request *request)
{
	WEFT_LIST_FOREACH(node, &qp->reads) {
		const struct strict_request *read =
			WEFT_CONTAINER(node, struct strict_request, read_node);
		bool fenced = wr->send_flags & IBV_SEND_FENCE || read->position < qp->last_fence;

		STRICT_REQUIRE(
			(fenced && !(wr->send_flags & IBV_SEND_INLINE)) || reads(wr) ||
				!overlap_locally(read, request),
			"poll the read's completion, or use IBV_SEND_FENCE and no inline data",
			"a request sends what an unfinished read is to fill");
		STRICT_REQUIRE(fenced || !writes(wr) ||
				       !overlap(read->remote_address, read->length,
						request->remote_address, request->length),
			       "poll the read's completion, or use IBV_SEND_FENCE",
			       "a request overwrites what an unfinished read is to fetch");
	}
}

/* NULL if the other end is in another process, or gone. */
static const struct strict_qp *peer_of(const struct strict_qp *qp)
{
	const struct strict_qp *peer = strict_find(STRICT_QP, qp->peer_number);

	if (!peer || peer->peer_number != qp->qp->qp_num || peer->qp->state == IBV_QPS_ERR ||
	    memcmp(peer->peer_gid.raw, qp->peer_gid.raw, sizeof(qp->peer_gid.raw)) != 0)
		return NULL;
	return peer;
}

static void check_iwarp(const struct strict_qp *qp, const struct ibv_send_wr *wr)
{
	const struct strict_qp *peer = peer_of(qp);
	bool peer_used_rdma = peer && peer->posted > peer->messages;

	STRICT_REQUIRE(!qp->must_hear_first || peer_used_rdma, "on iWARP the connector sends first",
		       "the accepting side posts before it has polled a receive");
	STRICT_REQUIRE(!peer || !takes_receive(wr) || qp->messages < peer->receives->posted,
		       "iWARP ends the connection, and does not retry",
		       "a send is posted before the receive that it needs");
}

/* Only the regions of this process are known. */
static void check_gpu_writes(struct strict_qp *qp, const struct ibv_send_wr *wr)
{
	const struct strict_mr *mr =
		takes_receive(wr) ? NULL
				  : strict_find(STRICT_MR, strict_key_resolve(wr->wr.rdma.rkey));
	bool is_to_gpu = mr && mr->is_on_gpu;

	STRICT_REQUIRE(!qp->has_written_gpu || is_to_gpu || writes(wr),
		       "only a read of the GPU shows that it has landed",
		       "a write to a GPU is followed by a request for host memory");
	if (is_to_gpu)
		qp->has_written_gpu = writes(wr);
}

/* Whoever reads back the last byte that it has just written does not want its value. */
static bool confirms_write(const struct strict_qp *qp, const struct strict_request *read)
{
	return read->length == 1 && read->remote_address + 1 == qp->end_of_write;
}

static void note_posted(struct strict_qp *qp, const struct ibv_send_wr *wr,
			struct strict_request *request)
{
	request->position = ++qp->posted;
	read_count += reads(wr);
	qp->messages += takes_receive(wr);
	if (wr->send_flags & IBV_SEND_FENCE)
		qp->last_fence = request->position;
	if (reads(wr) && !confirms_write(qp, request))
		weft_list_append(&qp->reads, &request->read_node);
	qp->end_of_write = writes(wr) ? request->remote_address + request->length : 0;
}

static bool is_lacking(const struct ibv_send_wr *wr)
{
	return (reads(wr) && strict_lacks("reads")) ||
	       (writes(wr) && !wr->num_sge && strict_lacks("empty-writes"));
}

static int post_one(struct strict_qp *qp, struct ibv_send_wr copy)
{
	struct strict_request *request =
		strict_request_add(&qp->sends, copy.wr_id, copy.sg_list, copy.num_sge);
	struct ibv_send_wr *refused;
	int error;

	request->remote_address =
		is_atomic(&copy) ? copy.wr.atomic.remote_addr : copy.wr.rdma.remote_addr;
	strict_check_plain_post(qp, &copy);
	check_limits(qp, &copy, request->length);
	check_order(qp, &copy, request);
	check_gpu_writes(qp, &copy);
	if (reads(&copy))
		check_read(qp, &copy);
	if (strict_profile()->iwarp)
		check_iwarp(qp, &copy);
	copy.wr_id = request->serial;
	copy.next = NULL;
	if (copy.opcode == IBV_WR_RDMA_READ || copy.opcode == IBV_WR_RDMA_WRITE)
		copy.wr.rdma.rkey = strict_key_resolve(copy.wr.rdma.rkey);
	strict_maybe_lose(qp, &copy);
	enum weft_strict_break how = strict_next_break(qp);
	if (how == WEFT_STRICT_BEFORE || how == WEFT_STRICT_LATE)
		strict_break(qp, how);
	error = strict_device.post_send(qp->qp, &copy, &refused);
	if (how == WEFT_STRICT_AFTER)
		strict_break(qp, how);
	if (error)
		strict_request_free(request);
	else
		note_posted(qp, &copy, request);
	return error;
}

int strict_post_send(struct ibv_qp *qp, struct ibv_send_wr *chain, struct ibv_send_wr **refused)
{
	STRICT_LOCKED;
	struct strict_qp *record = strict_get(STRICT_QP, qp->qp_num);
	int error = strict_fails("ibv_post_send") ? errno : 0;

	while (chain && !error) {
		error = is_lacking(chain) ? EINVAL : post_one(record, *chain);
		if (!error)
			chain = chain->next;
	}
	if (error)
		*refused = chain;
	return error;
}

void strict_sends_reap(struct strict_qp *qp, uint64_t position)
{
	WEFT_LIST_FOREACH(node, &qp->sends) {
		struct strict_request *request = WEFT_CONTAINER(node, struct strict_request, node);

		if (request->position > position)
			break;
		qp->reaped = request->position;
		strict_request_free(request);
	}
}
