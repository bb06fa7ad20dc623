/* SPDX-License-Identifier: BSD-2-Clause */
/* Creates, finds and destroys queue pairs. */
#include <errno.h>

#include "internal.h"
#include "weft/log.h"

#define SEND_DEPTH 128
#define WANTED_INLINE 220 /* With its descriptor, this fills four of a common device's blocks. */
#define DATAGRAM_INBOX_SIZE 128

/* The window, and the empty packets that can be on their way while we hand it back twice. */
#define OWN_INBOX_SIZE (WEFT_VERBS_WINDOW + 2 * WEFT_VERBS_WINDOW / WEFT_VERBS_CREDIT_STEP)

uint64_t weft_queue_hash(const struct weft_hash *table, const struct weft_list *node)
{
	(void)table;
	return weft_hash_mix(WEFT_CONTAINER(node, struct weft_queue, hash_node)->number);
}

WEFT_NOINLINE struct weft_queue *weft_queue_find(struct weft_verbs *verbs, uint32_t number)
{
	WEFT_LIST_FOREACH(node, weft_hash_bucket(&verbs->queues, weft_hash_mix(number))) {
		struct weft_queue *queue = WEFT_CONTAINER(node, struct weft_queue, hash_node);

		if (queue->number == number)
			return queue;
	}
	return NULL;
}

static struct ibv_qp *create_qp(struct weft_verbs_link *link, struct ibv_qp_init_attr *attr)
{
	if (attr->qp_type == IBV_QPT_UD)
		return ibv_create_qp(link->verbs->pd, attr);
	return rdma_create_qp(link->id, link->verbs->pd, attr) ? NULL : link->id->qp;
}

/* A device does not say how much it takes inline, so ask for less until it agrees. */
static struct ibv_qp *create_with_most_inline(struct weft_verbs_link *link,
					      struct ibv_qp_init_attr *attr)
{
	for (uint32_t wanted = WANTED_INLINE;; wanted = wanted * 3 / 4 & ~15U) {
		struct ibv_qp_init_attr attempt = *attr;
		struct ibv_qp *qp;

		attempt.cap.max_inline_data = wanted;
		qp = create_qp(link, &attempt);
		if (qp || !wanted) {
			attr->cap.max_inline_data = attempt.cap.max_inline_data;
			return qp;
		}
	}
}

static int open_queue(struct weft_verbs_link *link, enum ibv_qp_type type, uint32_t inbox_size)
{
	struct weft_verbs *verbs = link->verbs;
	struct weft_queue *queue = &link->own_queue;
	uint32_t depth = (uint32_t)weft_min(SEND_DEPTH, (size_t)verbs->device.max_qp_wr);
	struct ibv_qp_init_attr attr = {
		.qp_type = type,
		.send_cq = verbs->cq,
		.recv_cq = verbs->cq,
		.srq = inbox_size ? NULL : verbs->shared_inbox.srq,
		.cap = {.max_send_wr = depth,
			.max_recv_wr = inbox_size,
			.max_send_sge = 1,
			.max_recv_sge = 1},
	};
	struct ibv_qp *qp = create_with_most_inline(link, &attr);

	if (!qp)
		return weft_failed(FI_LOG_EP_CTRL, "creating a queue pair");
	*queue = (struct weft_queue){.qp = qp,
				     .link = link,
				     .number = qp->qp_num,
				     .depth = depth,
				     .max_inline = attr.cap.max_inline_data,
				     .credits = INT64_MAX / 2,
				     .inbox.queue = queue};
	weft_list_init(&queue->signals);
	weft_list_init(&queue->failed_node);
	weft_hash_insert(&verbs->queues, &queue->hash_node, weft_hash_mix(queue->number));
	link->queue = queue;
	return 0;
}

int weft_queue_open_connected(struct weft_verbs_link *link)
{
	uint32_t inbox_size = link->verbs->shared_inbox.srq ? 0 : OWN_INBOX_SIZE;
	int status = open_queue(link, IBV_QPT_RC, inbox_size);

	if (status || !inbox_size)
		return status;
	return weft_inbox_fill(link->verbs, &link->queue->inbox, inbox_size, 1);
}

static int move_to(struct ibv_qp *qp, enum ibv_qp_state state, uint8_t port, int fields)
{
	struct ibv_qp_attr attr = {.qp_state = state, .port_num = port, .qkey = RDMA_UDP_QKEY};

	errno = ibv_modify_qp(qp, &attr, IBV_QP_STATE | fields);
	return errno;
}

int weft_queue_open_datagram(struct weft_verbs_link *link)
{
	uint8_t port = link->verbs->port.number;
	int status = open_queue(link, IBV_QPT_UD, DATAGRAM_INBOX_SIZE);

	if (status)
		return status;
	if (move_to(link->queue->qp, IBV_QPS_INIT, port,
		    IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY) ||
	    move_to(link->queue->qp, IBV_QPS_RTR, port, 0) ||
	    move_to(link->queue->qp, IBV_QPS_RTS, port, IBV_QP_SQ_PSN))
		return weft_failed(FI_LOG_EP_CTRL, "starting a datagram queue pair");
	return weft_inbox_fill(link->verbs, &link->queue->inbox, DATAGRAM_INBOX_SIZE, 1);
}

void weft_queue_fail(struct weft_verbs *verbs, struct weft_queue *queue, const char *cause)
{
	if (queue->failed)
		return;
	weft_warn(FI_LOG_EP_DATA, "queue pair %u failed: %s", queue->number, cause);
	queue->failed = true;
	weft_list_append(&verbs->failed_queues, &queue->failed_node);
}

void weft_queue_stop(struct weft_queue *queue)
{
	queue->failed = true;
	weft_list_remove(&queue->failed_node);
	move_to(queue->qp, IBV_QPS_ERR, 0, 0);
}

void weft_queue_close(struct weft_verbs *verbs, struct weft_queue *queue)
{
	ibv_destroy_qp(queue->qp);
	WEFT_LIST_FOREACH(node, &queue->signals)
		weft_signal_release(WEFT_CONTAINER(node, struct weft_signal, node));
	verbs->sends_unreaped -= queue->posted - queue->reaped;
	weft_inbox_empty(verbs, &queue->inbox);
	weft_hash_remove(&verbs->queues, &queue->hash_node);
	if (verbs->recent_queue == queue)
		verbs->recent_queue = NULL;
}
