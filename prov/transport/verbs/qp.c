/* SPDX-License-Identifier: BSD-2-Clause */
/* Creates, finds and destroys queue pairs. */
#include "internal.h"

#define SEND_DEPTH 128
#define WANTED_INLINE 220 /* With its descriptor, this fills four of a common device's blocks. */
#define DATAGRAM_RQ_SIZE 128

/* The window, and the empty packets that can be on their way while we hand it back twice. */
#define OWN_RQ_SIZE (WEFT_VERBS_WINDOW + 2 * WEFT_VERBS_WINDOW / WEFT_VERBS_CREDIT_STEP)

uint64_t weft_qp_hash(WEFT_UNUSED const struct weft_hash *table, const struct weft_list *node)
{
	return weft_hash_mix(WEFT_CONTAINER(node, struct weft_qp, hash_node)->number);
}

WEFT_NOINLINE struct weft_qp *weft_qp_find(struct weft_verbs *verbs, uint32_t number)
{
	WEFT_FOREACH(struct weft_qp, qp, weft_hash_bucket(&verbs->qps, weft_hash_mix(number)),
		     hash_node)
		if (qp->number == number)
			return qp;
	return NULL;
}

static struct ibv_qp *create_qp(struct weft_verbs_lane *lane, struct ibv_qp_init_attr *attr)
{
	if (attr->qp_type == IBV_QPT_UD)
		return ibv_create_qp(lane->verbs->md->pd, attr);
	return rdma_create_qp(lane->id, lane->verbs->md->pd, attr) ? NULL : lane->id->qp;
}

/* A device does not say how much it takes inline, so ask for less until it agrees. */
static struct ibv_qp *create_with_most_inline(struct weft_verbs_lane *lane,
					      struct ibv_qp_init_attr *attr)
{
	for (uint32_t wanted = WANTED_INLINE;; wanted = wanted * 3 / 4 & ~15U) {
		struct ibv_qp_init_attr attempt = *attr;

		attempt.cap.max_inline_data = wanted;
		struct ibv_qp *qp = create_qp(lane, &attempt);
		if (qp || !wanted) {
			attr->cap.max_inline_data = attempt.cap.max_inline_data;
			return qp;
		}
	}
}

static int open_qp(struct weft_verbs_lane *lane, enum ibv_qp_type type, uint32_t rq_size)
{
	struct weft_verbs *verbs = lane->verbs;
	struct weft_qp *qp = &lane->own_qp;
	uint32_t depth = (uint32_t)weft_min(SEND_DEPTH, (size_t)verbs->md->device.max_qp_wr);
	struct ibv_qp_init_attr attr = {.qp_type = type,
					.send_cq = verbs->cq,
					.recv_cq = verbs->cq,
					.srq = rq_size ? NULL : verbs->srq.srq,
					.cap = {.max_send_wr = depth,
						.max_recv_wr = rq_size,
						.max_send_sge = 1,
						.max_recv_sge = 1}};
	struct ibv_qp *ibv = create_with_most_inline(lane, &attr);

	if (!ibv)
		return weft_failed(FI_LOG_EP_CTRL, "creating a queue pair");
	*qp = (struct weft_qp){.ibv = ibv,
			       .lane = lane,
			       .number = ibv->qp_num,
			       .depth = depth,
			       .max_inline = attr.cap.max_inline_data,
			       .credits = INT64_MAX / 2,
			       .rq.qp = qp};
	weft_list_init(&qp->signals);
	weft_list_init(&qp->held);
	weft_list_init(&qp->failed_node);
	weft_list_init(&qp->stalled_node);
	weft_hash_insert(&verbs->qps, &qp->hash_node, weft_hash_mix(qp->number));
	lane->qp = qp;
	return 0;
}

int weft_qp_open_connected(struct weft_verbs_lane *lane)
{
	uint32_t rq_size = lane->verbs->srq.srq ? 0 : OWN_RQ_SIZE;
	int status = open_qp(lane, IBV_QPT_RC, rq_size);

	if (status || !rq_size)
		return status;
	return weft_rq_fill(lane->verbs, &lane->qp->rq, rq_size, 1);
}

static int move_to(struct ibv_qp *qp, enum ibv_qp_state state, uint8_t port, int fields)
{
	struct ibv_qp_attr attr = {.qp_state = state, .port_num = port, .qkey = RDMA_UDP_QKEY};

	errno = ibv_modify_qp(qp, &attr, IBV_QP_STATE | fields);
	return errno;
}

int weft_qp_open_datagram(struct weft_verbs_lane *lane)
{
	uint8_t port = lane->verbs->md->port.number;
	int status = open_qp(lane, IBV_QPT_UD, DATAGRAM_RQ_SIZE);

	if (status)
		return status;
	if (move_to(lane->qp->ibv, IBV_QPS_INIT, port,
		    IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY) ||
	    move_to(lane->qp->ibv, IBV_QPS_RTR, port, 0) ||
	    move_to(lane->qp->ibv, IBV_QPS_RTS, port, IBV_QP_SQ_PSN))
		return weft_failed(FI_LOG_EP_CTRL, "starting a datagram queue pair");
	return weft_rq_fill(lane->verbs, &lane->qp->rq, DATAGRAM_RQ_SIZE, 1);
}

void weft_qp_fail(struct weft_verbs *verbs, struct weft_qp *qp, const char *cause)
{
	if (qp->failed)
		return;
	weft_warn(FI_LOG_EP_DATA, "queue pair %u failed: %s", qp->number, cause);
	qp->failed = true;
	weft_list_append(&verbs->failed_qps, &qp->failed_node);
}

void weft_qp_stop(struct weft_qp *qp)
{
	qp->failed = true;
	weft_list_remove(&qp->failed_node);
	move_to(qp->ibv, IBV_QPS_ERR, 0, 0);
}

void weft_signal_release(struct weft_signal *signal)
{
	if (signal->staging) {
		signal->qp->staged--;
		weft_pool_put(signal->staging);
	}
	weft_list_remove(&signal->node);
	weft_pool_put(signal);
}

void weft_qp_close(struct weft_verbs *verbs, struct weft_qp *qp)
{
	ibv_destroy_qp(qp->ibv);
	WEFT_FOREACH(struct weft_signal, signal, &qp->signals, node)
		weft_signal_release(signal);
	verbs->sends_unreaped -= qp->posted - qp->reaped;
	weft_rq_empty(verbs, &qp->rq);
	weft_hash_remove(&verbs->qps, &qp->hash_node);
	if (verbs->recent_qp == qp)
		verbs->recent_qp = NULL;
}
