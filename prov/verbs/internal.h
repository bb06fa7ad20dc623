/* SPDX-License-Identifier: BSD-2-Clause */
/* What the files of the verbs transport share. */
#ifndef WEFT_VERBS_INTERNAL_H
#define WEFT_VERBS_INTERNAL_H

#include <rdma/rdma_cma.h>

#include "weft/hash.h"
#include "weft/verbs.h"

#define WEFT_VERBS_BATCH 16
#define WEFT_VERBS_BUFFER_SIZE (sizeof(struct weft_header) + WEFT_VERBS_MAX_PAYLOAD)

/*
 * A receiver without a shared queue takes a window of packets on trust, and hands it back half at a
 * time, in an empty packet. These two numbers are part of the wire protocol.
 */
#define WEFT_VERBS_WINDOW 32
#define WEFT_VERBS_CREDIT_STEP (WEFT_VERBS_WINDOW / 2)

/* A failed completion has no valid opcode, so the id says which pool its handle belongs to. */
#define WEFT_WR_RECEIVE ((uint64_t)1 << 31)

/* A receive queue, shared or one queue pair's own, with the buffers that circulate through it. */
struct weft_inbox {
	struct ibv_srq *srq;
	struct weft_queue *queue; /* NULL for the shared one. */
	struct weft_inbox_buffer *buffers;
	size_t size;

	struct ibv_recv_wr *spent; /* A chain, ready to be posted again. */
	size_t spent_count, refill_at;
	struct weft_list due_node;
};

struct weft_inbox_buffer {
	struct ibv_recv_wr request;
	struct ibv_sge piece;
	struct weft_inbox *inbox;
	struct weft_inbox_buffer *sibling;
	char bytes[WEFT_VERBS_BUFFER_SIZE];
};

/* A queue pair and its accounts. */
struct weft_queue {
	struct ibv_qp *qp;
	struct weft_verbs_link *link;
	uint32_t number;

	/* Devices free a send slot only when a later completion is polled, so we count likewise. */
	uint32_t posted, reaped, last_signalled, depth;
	uint32_t max_inline;
	uint32_t staged; /* Staging buffers in flight. */
	struct weft_list signals;

	int64_t credits; /* Packets that the peer has room for. */
	uint32_t credits_owed;
	bool failed;

	struct weft_inbox inbox; /* Empty if the shared one serves. */
	struct weft_list hash_node, failed_node;
};

/* A work request that asked for a completion. */
struct weft_signal {
	struct weft_list node;
	struct weft_queue *queue;
	uint32_t posted; /* The queue's count after this request. */
	void *staging;
	struct weft_ticket ticket;
};

struct weft_verbs_link {
	struct weft_link link;
	struct weft_verbs *verbs;
	struct weft_queue *queue; /* own_queue, or the inlet's. */
	size_t max_send;
	/* Kept ready for the next packet. A datagram's has the destination. */
	struct ibv_send_wr send;
	struct ibv_sge piece;

	struct weft_queue own_queue;
	struct rdma_cm_id *id;
	struct weft_greeting greeting; /* Kept until the route is known. */
	bool dialled;
	uint8_t traffic_class;

	struct weft_list closed_node;
	uint64_t advanced_at_ms; /* When a dialler last took a step of its call. */
	uint64_t free_at_ms;
};

struct weft_verbs_call {
	struct weft_call call;
	struct rdma_cm_id *id;
	struct rdma_conn_param peer;
	struct weft_verbs_listener *listener;
};

struct weft_verbs {
	struct ibv_cq *cq; /* NULL until the first link. */

	/*
	 * The next send is built here.
	 * A short one goes inline, and leaves the buffer for the next.
	 */
	char *staging;
	size_t staged;
	struct weft_verbs_link *corked; /* The link that the staged bytes are for. */

	/* Any request can produce a completion if its link fails, so all count against the CQ. */
	size_t sends_unreaped, send_budget, receives_posted;

	struct weft_hash queues; /* By number. */
	struct weft_queue *recent_queue;
	struct weft_list due_inboxes, failed_queues, closed_links;
	/* Of the last batch of completions. `polled` is negative after an error. */
	int polled, taken;
	struct ibv_wc batch[WEFT_VERBS_BATCH];

	struct weft_inbox shared_inbox;
	struct weft_pool inbox_buffers, staging_buffers, signals;

	struct ibv_context **devices, *context;
	struct ibv_device_attr device;
	struct weft_port port;
	size_t max_transfer;
	uint64_t timeout_ms;
	bool wants_shared_inbox;
	struct ibv_pd *pd;
	struct weft_backend backend;
	struct weft_memory *memory;

	struct weft_poller *poller;
	struct rdma_event_channel *connection_channel;
	struct ibv_comp_channel *completion_channel;
	struct weft_watch connection_watch, completion_watch;
};

static inline struct weft_verbs_link *weft_verbs_link(struct weft_link *link)
{
	return WEFT_CONTAINER(link, struct weft_verbs_link, link);
}

/* The key of a buffer from one of the transport's registered pools. */
static inline uint32_t weft_buffer_key(const void *entry)
{
	return ((struct ibv_mr *)weft_pool_region(entry)->context)->lkey;
}

/* memory.c */
int weft_verbs_memory_init(struct weft_verbs *verbs, struct weft_memory *memory);
void weft_verbs_memory_destroy(struct weft_verbs *verbs);

/* device.c. Creates the queues that all links share, unless that has been done. */
int weft_verbs_start(struct weft_verbs *verbs);
int weft_verbs_make_completion_room(struct weft_verbs *verbs, size_t receives);

/* inbox.c. The caller sets srq or queue first. */
int weft_inbox_fill(struct weft_verbs *verbs, struct weft_inbox *inbox, size_t size,
		    size_t refill_at);
void weft_inbox_empty(struct weft_verbs *verbs, struct weft_inbox *inbox);

/* queue.c */
uint64_t weft_queue_hash(const struct weft_hash *table, const struct weft_list *node);
struct weft_queue *weft_queue_find(struct weft_verbs *verbs, uint32_t number);
int weft_queue_open_connected(struct weft_verbs_link *link);
int weft_queue_open_datagram(struct weft_verbs_link *link);
void weft_queue_stop(struct weft_queue *queue);
void weft_queue_close(struct weft_verbs *verbs, struct weft_queue *queue);
void weft_queue_fail(struct weft_verbs *verbs, struct weft_queue *queue, const char *cause);

/* send.c. Returns false if some are still owed, for want of room. */
bool weft_queue_return_credits(struct weft_verbs *verbs, struct weft_queue *queue);
void weft_signal_release(struct weft_signal *signal);

/* link.c */
struct weft_verbs_link *weft_verbs_link_create(struct weft_verbs *verbs, void *owner);
void weft_verbs_link_free(struct weft_verbs_link *link);

/* listener.c */
void weft_verbs_call_free(struct weft_verbs_call *call);
struct rdma_event_channel *weft_verbs_open_channel(void);
enum rdma_port_space weft_verbs_port_space(enum weft_service service);
void weft_verbs_copy_greeting(const struct rdma_cm_event *event, struct weft_greeting *greeting);

/* connect.c */
bool weft_verbs_serve_connections(struct weft_verbs *verbs, struct weft_link_event *event);

#endif
