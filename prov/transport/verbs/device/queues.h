/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Queues with the extended verbs, where a trial has shown those to work. A request is then built in
 * the send queue, and a completion read in the CQ, with no struct in between. In a thread domain
 * the driver also drops its locks, which the worker's own makes needless.
 */
#pragma once

#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>

#include "weft/base/compiler.h"

/* What one worker's queues are made in. */
struct weft_queue_domain {
	struct ibv_pd
		*pd; /* A parent domain if there is a thread domain, and else the plain one. */
	struct ibv_td *td;
	bool extends_sends, extends_polls;
};

/* It cannot fail: a device may have no thread domains, or none left. */
void weft_queue_domain_open(struct weft_queue_domain *domain, struct ibv_pd *pd, bool extends_sends,
			    bool extends_polls);
void weft_queue_domain_close(struct weft_queue_domain *domain);

struct ibv_cq *weft_verbs_create_cq(const struct weft_queue_domain *domain, size_t size,
				    void *context, struct ibv_comp_channel *channel);

/* A queue pair is created for the id, if there is one. Only an RC one is extended. */
struct ibv_qp *weft_verbs_create_qp(const struct weft_queue_domain *domain, struct rdma_cm_id *id,
				    struct ibv_qp_init_attr *attr);

/* An inline send that asks for no completion. Returns an errno. */
WEFT_INLINE int weft_extended_send(struct ibv_qp_ex *qp, void *bytes, size_t length, unsigned flags)
{
	ibv_wr_start(qp);
	qp->wr_id = 0;
	qp->wr_flags = flags | IBV_SEND_INLINE; /* Soft-RoCE needs to be told. */
	ibv_wr_send(qp);
	ibv_wr_set_inline_data(qp, bytes, length);
	return ibv_wr_complete(qp);
}

/*
 * As ibv_poll_cq, but only for the id, the status, the length and the queue pair's number. The poll
 * ends before anything is handled, since the driver may hold a lock that handling needs.
 */
WEFT_INLINE int weft_extended_poll(struct ibv_cq *plain, int room, struct ibv_wc *entries)
{
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)plain;
	int count = 0, error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0});

	if (error)
		return error == ENOENT ? 0 : -1;
	do {
		entries[count].wr_id = cq->wr_id;
		entries[count].status = cq->status;
		entries[count].byte_len = ibv_wc_read_byte_len(cq);
		entries[count].qp_num = ibv_wc_read_qp_num(cq);
	} while (++count < room && !(error = ibv_next_poll(cq)));
	ibv_end_poll(cq);
	return weft_likely(!error || error == ENOENT) ? count : -1;
}
