/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens, finds, fails and closes queue pairs. */
#include "internal.h"

#define DATAGRAM_RQ_SIZE 128
#define LOOPBACK_TIMEOUT_1_S 18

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

static int open_qp(struct weft_verbs_lane *lane, enum ibv_qp_type type, uint32_t rq_size)
{
	struct weft_verbs *verbs = lane->verbs;
	struct weft_qp *qp = &lane->own_qp;

	if (verbs->fault || !verbs->has_cq)
		return verbs->md->fault ? -FI_EIO : -FI_EAGAIN;
	*qp = (struct weft_qp){.lane = lane,
			       .credits = type == IBV_QPT_UD ? INT64_MAX / 2 : WEFT_VERBS_ALLOWANCE,
			       .last_use = ++verbs->uses,
			       .psns.mtu = UINT32_MAX,
			       .is_datagram = type == IBV_QPT_UD,
			       .rq.qp = qp};
	weft_list_init(&qp->event_node);
	int status = weft_qp_create(qp, type, rq_size);
	if (status)
		return status;
	qp->number = qp->ibv->qp_num;
	weft_list_init(&qp->send_contexts);
	weft_list_init(&qp->writes);
	weft_list_init(&qp->held);
	weft_window_open(qp, rq_size);
	weft_list_init(&qp->due_node);
	weft_list_init(&qp->failed_node);
	weft_list_init(&qp->stalled_node);
	weft_hash_insert(&verbs->qps, &qp->hash_node, weft_hash_mix(qp->number));
	weft_verbs_reserve_sends(verbs);
	lane->qp = qp;
	return 0;
}

/*
 * A device waits 4 µs × 2^n for each acknowledgement. All its tries together take up to half
 * the timeout, which leaves room for devices that wait twice as long as they are told. Where a
 * break costs only time, they take about a second, so that a lost packet costs little.
 */
uint8_t weft_verbs_ack_timeout(const struct weft_verbs_lane *lane)
{
	const struct weft_verbs_md *md = lane->verbs->md;
	const unsigned shortest = 14, hasty = 15, patient = 16, longest = 24;
	uint64_t units = weft_min(md->timeout_ms, UINT32_MAX) * 1000000 / 4096 / 2 /
			 (WEFT_VERBS_RETRIES + 1);
	size_t fitting = weft_max(weft_log2_ceil(units + 1), shortest + 1) - 1;

	return (uint8_t)weft_min(fitting, !md->reconnects    ? longest
					  : lane->is_patient ? patient
							     : hasty);
}

static int open_log(struct weft_qp *qp)
{
	qp->log_mask = (1U << weft_log2_ceil(qp->depth + qp->lane->verbs->md->is_iwarp)) - 1;
	qp->log_stride = (uint32_t)weft_align_up(sizeof(struct weft_logged) + qp->max_inline,
						 WEFT_PACKET_ALIGNMENT);
	qp->log = calloc(qp->log_mask + 1, qp->log_stride);
	return qp->log ? 0 : -FI_ENOMEM;
}

int weft_qp_open_connected(struct weft_verbs_lane *lane)
{
	uint32_t rq_size = lane->verbs->srq.srq ? 0 : WEFT_VERBS_OWN_RQ_SIZE;
	int status = open_qp(lane, IBV_QPT_RC, rq_size);

	if (!status && !lane->id)
		status = weft_qp_initialize(lane->qp->ibv, &lane->verbs->md->route,
					    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
	if (!status && lane->verbs->md->reconnects)
		status = open_log(lane->qp);
	if (status || !rq_size)
		return status;
	return weft_rq_fill(lane->verbs, &lane->qp->rq, rq_size, 1);
}

static int move_to(struct ibv_qp *qp, enum ibv_qp_state state, int fields)
{
	errno = ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE | fields);
	return errno;
}

/* librdmacm does the same for the queue pairs of connections. */
static int join_partition(struct ibv_qp *qp, const struct weft_verbs_md *md)
{
	const struct weft_port *port = &md->port;
	int index =
		weft_find_pkey(qp->context, port->number, md->device.max_pkeys, ntohs(port->pkey));
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
				   .port_num = port->number,
				   .pkey_index = (uint16_t)index,
				   .qkey = RDMA_UDP_QKEY};

	if (index < 0)
		return weft_refuse(FI_EADDRNOTAVAIL, FI_LOG_EP_CTRL,
				   "%s is not in the partition %#x", port->name, ntohs(port->pkey));
	errno = ibv_modify_qp(qp, &attr,
			      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
	return errno ? weft_failed(FI_LOG_EP_CTRL, "preparing a datagram queue pair") : 0;
}

int weft_qp_open_datagram(struct weft_verbs_lane *lane)
{
	int status = open_qp(lane, IBV_QPT_UD, DATAGRAM_RQ_SIZE);

	if (!status)
		status = join_partition(lane->qp->ibv, lane->verbs->md);
	if (status)
		return status;
	if (move_to(lane->qp->ibv, IBV_QPS_RTR, 0) ||
	    move_to(lane->qp->ibv, IBV_QPS_RTS, IBV_QP_SQ_PSN))
		return weft_failed(FI_LOG_EP_CTRL, "starting a datagram queue pair");
	return weft_rq_fill(lane->verbs, &lane->qp->rq, DATAGRAM_RQ_SIZE, 1);
}

int weft_qp_open_loopback(struct weft_verbs_lane *lane)
{
	const struct weft_verbs_md *md = lane->verbs->md;
	struct ibv_qp_attr attr = {.ah_attr = weft_ud_path_to_self(&md->route),
				   .path_mtu = IBV_MTU_256,
				   .timeout = LOOPBACK_TIMEOUT_1_S};
	int status = md->has_route ? open_qp(lane, IBV_QPT_RC, 0) : -FI_EADDRNOTAVAIL;

	if (status || (status = weft_qp_initialize(lane->qp->ibv, &md->route, 0)))
		return status;
	attr.dest_qp_num = lane->qp->number;
	if (weft_qp_start(lane->qp->ibv, &attr))
		return weft_refuse(FI_EIO, FI_LOG_EP_CTRL, "%s cannot send to itself",
				   md->port.name);
	return 0;
}

void weft_qp_fail(struct weft_verbs *verbs, struct weft_qp *qp, const char *cause)
{
	if (qp->failed)
		return;
	qp->failed = true;
	/* iWARP flushes the queue pair of a call that fails, and the event that says why comes
	 * later. */
	if (verbs->md->is_iwarp && qp->lane->is_unanswered && !verbs->fault)
		return;
	weft_warn(FI_LOG_EP_DATA, "queue pair %u failed: %s", qp->number, cause);
	weft_list_append(&verbs->failed_qps, &qp->failed_node);
}

/* Drivers return an errno, its negative, or -1. */
WEFT_NOINLINE void weft_qp_on_refusal(struct weft_qp *qp, int error)
{
	weft_qp_fail(qp->lane->verbs, qp, strerror(error == -1 ? errno : abs(error)));
}

void weft_qp_stop(struct weft_qp *qp)
{
	qp->failed = true;
	weft_list_remove(&qp->failed_node);
	weft_window_close(qp);
	move_to(qp->ibv, IBV_QPS_ERR, 0);
}

void weft_send_context_release(struct weft_send_context *context)
{
	if (context->staging) {
		context->qp->staged--;
		weft_pool_put(context->staging);
	}
	context->qp->signal_count -= context->request.type != WEFT_WR_WRITE;
	weft_list_remove(&context->node);
	weft_pool_put(context);
}

void weft_qp_close(struct weft_verbs *verbs, struct weft_qp *qp)
{
	weft_qp_destroy(qp);
	free(qp->log);
	WEFT_FOREACH(struct weft_send_context, context, &qp->send_contexts, node)
		weft_send_context_release(context);
	WEFT_FOREACH(struct weft_send_context, write, &qp->writes, node)
		weft_send_context_release(write);
	verbs->sends_unreaped -= qp->posted - qp->reaped;
	weft_rq_empty(verbs, &qp->rq);
	weft_list_remove(&qp->due_node);
	weft_hash_remove(&verbs->qps, &qp->hash_node);
	verbs->recent_qps[qp->number % WEFT_RECENT_QPS] = NULL;
}
