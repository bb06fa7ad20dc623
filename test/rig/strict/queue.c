/* SPDX-License-Identifier: BSD-2-Clause */
/* Queue pairs. They get exactly the capacities that they ask for, where Soft-RoCE rounds up. */
#include <errno.h>

#include "strict.h"

static struct weft_list connected = {&connected, &connected};
static size_t peak_connections;

static size_t connections_of(const struct ibv_pd *pd)
{
	size_t count = 0;

	WEFT_FOREACH(struct strict_qp, record, &connected, connected_node)
		count += record->qp->pd == pd;
	return count;
}

size_t weft_strict_connections(void)
{
	STRICT_LOCKED;
	size_t most = 0;

	WEFT_FOREACH(struct strict_qp, record, &connected, connected_node)
		most = weft_max(most, connections_of(record->qp->pd));
	return most;
}

size_t weft_strict_peak_connections(void)
{
	STRICT_LOCKED;

	return weft_max(peak_connections, weft_strict_connections());
}

static void track(struct ibv_qp *qp, const struct ibv_qp_cap *cap, struct ibv_mr *charge)
{
	STRICT_LOCKED;
	struct strict_qp *record = strict_track(STRICT_QP, qp->qp_num, sizeof(*record));
	struct strict_srq *shared = qp->srq ? strict_get(STRICT_SRQ, (uintptr_t)qp->srq) : NULL;

	record->qp = qp;
	record->cap = *cap;
	record->charge = charge;
	strict_latest.qp = qp;
	strict_receives_init(&record->own_receives, shared ? 0 : cap->max_recv_wr,
			     shared ? 0 : cap->max_recv_sge);
	record->receives = shared ? &shared->receives : &record->own_receives;
	weft_list_init(&record->sends);
	weft_list_init(&record->reads);
	weft_list_init(&record->connected_node);
	if (qp->qp_type == IBV_QPT_RC)
		weft_list_append(&connected, &record->connected_node);
}

/* rdma_create_qp comes here too. */
struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	const struct strict_profile *profile = strict_profile();
	struct ibv_qp_init_attr copy = *attr;
	struct ibv_mr *charge;
	struct ibv_qp *qp;

	STRICT_REQUIRE(!profile->iwarp || attr->qp_type == IBV_QPT_RC,
		       "iWARP has only reliable connections", "a queue pair of type %d is created",
		       attr->qp_type);
	STRICT_REQUIRE(attr->cap.max_send_sge <= (uint32_t)profile->max_send_sge,
		       "that is more than the device's max_sge", "a send queue asks for %u pieces",
		       attr->cap.max_send_sge);
	/* No violation: trying is the only way to learn this limit. */
	if (attr->cap.max_inline_data > profile->max_inline) {
		errno = EINVAL;
		return NULL;
	}
	if (strict_fails(__func__) || !strict_charge(pd->context, strict_qp_size(attr), &charge))
		return NULL;
	qp = STRICT_REAL_ON(pd->context, ibv_create_qp, strict_plain_pd(pd), &copy);
	if (qp)
		track(qp, &attr->cap, charge);
	else
		strict_refund(charge);
	return qp;
}

size_t weft_strict_inline_limit(void)
{
	const struct strict_qp *record = strict_get(STRICT_QP, strict_latest.qp->qp_num);

	return record->cap.max_inline_data;
}

void strict_break_all(void)
{
	WEFT_FOREACH(struct strict_qp, record, &connected, connected_node)
		record->leads_nowhere = true;
}

/* Its receives go without a completion. */
static void reset(struct strict_qp *record)
{
	struct strict_receive_queue *receives = &record->own_receives;

	strict_cq_orphan(record->qp->recv_cq, record);
	strict_request_free_all(&receives->requests);
	receives->reaped = receives->posted;
}

static bool is_own_gid(struct ibv_context *context, const struct ibv_ah_attr *path)
{
	union ibv_gid own;

	return !STRICT_REAL(ibv_query_gid, context, path->port_num, path->grh.sgid_index, &own) &&
	       !memcmp(&own, &path->grh.dgid, sizeof(own));
}

/* librdmacm makes its transitions through this, which shows us the terms of a connection. */
int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int fields)
{
	STRICT_LOCKED;
	struct strict_qp *record = strict_get(STRICT_QP, qp->qp_num);
	struct ibv_qp_attr copy = *attr;
	int error;

	if (strict_profile()->iwarp) {
		copy.rnr_retry = 0;
		/* That is how rdma_disconnect ends an iWARP connection. */
		if (fields & IBV_QP_STATE && copy.qp_state == IBV_QPS_SQD)
			copy.qp_state = IBV_QPS_ERR;
	}
	if (fields & IBV_QP_PKEY_INDEX) {
		record->pkey_index = strict_nesting ? -1 : attr->pkey_index;
		copy.pkey_index = 0;
	}
	if (fields & IBV_QP_AV)
		record->leads_nowhere = !strict_ib_translate_path(qp->context, &copy.ah_attr);
	if (fields & IBV_QP_STATE && attr->qp_state == IBV_QPS_RESET)
		reset(record);
	error = strict_fails(__func__) ? errno : STRICT_REAL(ibv_modify_qp, qp, &copy, fields);
	if (error)
		return error;
	if (fields & IBV_QP_DEST_QPN)
		record->peer_number = attr->dest_qp_num;
	/* A trial's is no connection. Two hosts may give theirs the same number. */
	if (fields & IBV_QP_DEST_QPN && attr->dest_qp_num == qp->qp_num &&
	    is_own_gid(qp->context, &copy.ah_attr))
		weft_list_remove(&record->connected_node);
	if (fields & IBV_QP_AV)
		record->peer_gid = attr->ah_attr.grh.dgid;
	if (fields & IBV_QP_MAX_QP_RD_ATOMIC)
		record->read_depth = attr->max_rd_atomic;
	return 0;
}

static bool hides_psns;

void weft_strict_hide_psns(void)
{
	hides_psns = true;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int fields,
		 struct ibv_qp_init_attr *init_attr)
{
	STRICT_LOCKED;
	struct strict_qp *record = strict_get(STRICT_QP, qp->qp_num);
	int error = strict_fails(__func__) ? errno
					   : STRICT_REAL(ibv_query_qp, qp, attr, fields, init_attr);

	if (error)
		return error;
	attr->cap = init_attr->cap = record->cap;
	attr->rq_psn = hides_psns ? 0 : attr->rq_psn;
	attr->path_mtu = strict_profile()->hides_mtu ? IBV_MTU_256 : attr->path_mtu;
	strict_ib_hide_path(&attr->ah_attr);
	return 0;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
	STRICT_LOCKED;
	struct strict_qp *record = strict_get(STRICT_QP, qp->qp_num);
	struct ibv_cq *send_cq = qp->send_cq, *receive_cq = qp->recv_cq;
	int error;

	strict_require_acknowledged(qp, __func__);
	/* A peak is noted as it ends, because a new queue pair may yet be connected to itself. */
	peak_connections = weft_max(peak_connections, connections_of(qp->pd));
	error = strict_fails(__func__) ? errno : STRICT_REAL(ibv_destroy_qp, qp);
	if (error)
		return error;
	weft_list_remove(&record->connected_node);
	strict_cq_orphan(send_cq, record);
	strict_cq_orphan(receive_cq, record);
	strict_request_free_all(&record->sends);
	strict_request_free_all(&record->own_receives.requests);
	strict_refund(record->charge);
	strict_forget(record);
	return 0;
}
