/* SPDX-License-Identifier: BSD-2-Clause */
/* Receive queues, shared or a queue pair's own. A slot is taken until its completion is polled. */
#include <errno.h>

#include "strict.h"

#define SRQ_ENTRY_SIZE 32

void strict_receives_init(struct strict_receive_queue *queue, uint32_t depth, uint32_t max_sge)
{
	STRICT_REQUIRE(max_sge <= (uint32_t)strict_profile()->max_receive_sge,
		       "that is more than the device's max_sge",
		       "a receive queue asks for %u pieces", max_sge);
	*queue = (struct strict_receive_queue){.depth = depth, .max_sge = max_sge};
	weft_list_init(&queue->requests);
}

/* Posts to the shared queue, or without one to the queue pair. */
static int post_one(struct strict_receive_queue *queue, struct ibv_srq *srq, struct ibv_qp *qp,
		    struct ibv_recv_wr copy)
{
	struct strict_request *request;
	struct ibv_recv_wr *refused;
	int error;

	STRICT_REQUIRE((uint32_t)copy.num_sge <= queue->max_sge, "the queue was created for fewer",
		       "a receive has %d pieces", copy.num_sge);
	STRICT_REQUIRE(queue->posted - queue->reaped < queue->depth,
		       "a slot returns only when its completion is polled",
		       "a receive queue of %u is full", queue->depth);
	request = strict_request_add(&queue->requests, copy.wr_id, copy.sg_list, copy.num_sge);
	copy.wr_id = request->serial;
	copy.next = NULL;
	error = srq ? strict_device.post_srq_recv(srq, &copy, &refused)
		    : strict_device.post_recv(qp, &copy, &refused);
	if (error)
		strict_request_free(request);
	else
		queue->posted++;
	return error;
}

static int post_chain(struct strict_receive_queue *queue, struct ibv_srq *srq, struct ibv_qp *qp,
		      struct ibv_recv_wr *chain, struct ibv_recv_wr **refused)
{
	int error = strict_fails(srq ? "ibv_post_srq_recv" : "ibv_post_recv") ? errno : 0;

	while (chain && !error) {
		error = post_one(queue, srq, qp, *chain);
		if (!error)
			chain = chain->next;
	}
	if (error)
		*refused = chain;
	return error;
}

int strict_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *chain, struct ibv_recv_wr **refused)
{
	STRICT_LOCKED;
	struct strict_qp *record = strict_get(STRICT_QP, qp->qp_num);

	return post_chain(&record->own_receives, NULL, qp, chain, refused);
}

int strict_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *chain,
			 struct ibv_recv_wr **refused)
{
	STRICT_LOCKED;
	struct strict_srq *record = strict_get(STRICT_SRQ, (uintptr_t)srq);

	return post_chain(&record->receives, srq, NULL, chain, refused);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	struct ibv_srq_init_attr copy = *attr;
	struct strict_srq *record;
	struct ibv_mr *charge;
	struct ibv_srq *srq;

	STRICT_REQUIRE(strict_profile()->shared_receive_queues, "the device's max_srq is 0",
		       "a shared receive queue is created");
	if (strict_fails(__func__) ||
	    !strict_charge(pd->context, strict_ring_size(attr->attr.max_wr + 1, SRQ_ENTRY_SIZE),
			   &charge))
		return NULL;
	srq = STRICT_REAL_ON(pd->context, ibv_create_srq, strict_plain_pd(pd), &copy);
	if (!srq) {
		strict_refund(charge);
		return NULL;
	}
	record = strict_track(STRICT_SRQ, (uintptr_t)srq, sizeof(*record));
	record->charge = charge;
	strict_latest.srq = srq;
	strict_receives_init(&record->receives, attr->attr.max_wr, attr->attr.max_sge);
	return srq;
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
	STRICT_LOCKED;
	struct strict_srq *record = strict_get(STRICT_SRQ, (uintptr_t)srq);
	int error;

	strict_require_acknowledged(srq, __func__);
	error = strict_fails(__func__) ? errno : STRICT_REAL(ibv_destroy_srq, srq);
	if (error)
		return error;
	strict_request_free_all(&record->receives.requests);
	strict_refund(record->charge);
	strict_forget(record);
	return 0;
}
