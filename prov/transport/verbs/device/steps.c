/* SPDX-License-Identifier: BSD-2-Clause */
/* The steps by which any RC queue pair, a lane's or not, comes to carry packets. */
#include "../internal.h"
#include "weft/base/fork.h"

void weft_verbs_close_channel(struct rdma_event_channel *channel)
{
	weft_fork_block();
	weft_fork_forget(channel->fd);
	rdma_destroy_event_channel(channel);
	weft_fork_unblock();
}

/* The kernel disconnects a channel's peers and frees its ports when the last copy closes. */
struct rdma_event_channel *weft_verbs_open_channel(void)
{
	weft_fork_block();
	struct rdma_event_channel *channel = rdma_create_event_channel();
	if (channel && weft_fork_withhold(channel->fd)) {
		rdma_destroy_event_channel(channel);
		channel = NULL;
	}
	weft_fork_unblock();
	if (!channel) {
		weft_warn(FI_LOG_FABRIC, "cannot open /dev/infiniband/rdma_cm: %s",
			  strerror(errno));
		return NULL;
	}
	if (weft_fd_set_nonblocking(channel->fd)) {
		weft_verbs_close_channel(channel);
		return NULL;
	}
	return channel;
}

int weft_qp_initialize(struct ibv_qp *qp, const struct weft_ud_route *route, unsigned access)
{
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
				   .port_num = route->port,
				   .pkey_index = route->pkey_index,
				   .qp_access_flags = access};

	errno = ibv_modify_qp(qp, &attr,
			      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	return errno ? weft_failed(FI_LOG_EP_CTRL, "preparing a queue pair") : 0;
}

int weft_qp_start(struct ibv_qp *qp, struct ibv_qp_attr *attr)
{
	attr->min_rnr_timer = WEFT_VERBS_RNR_WAIT_1_MS;
	attr->rnr_retry = WEFT_VERBS_RNR_RETRY_FOR_EVER;
	attr->qp_state = IBV_QPS_RTR;
	int error = ibv_modify_qp(qp, attr,
				  IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
					  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
					  IBV_QP_MIN_RNR_TIMER);

	attr->qp_state = IBV_QPS_RTS;
	return error ? error
		     : ibv_modify_qp(qp, attr,
				     IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
					     IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
					     IBV_QP_MAX_QP_RD_ATOMIC);
}
