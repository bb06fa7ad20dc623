/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Requests: the sends that could not be finished within the call that posted them, and one-sided
 * operations. One is accepted, queued, started and ended, whichever protocol carries it.
 */
#pragma once

#include "weft/proto/context.h"

/* These completions wait for word from the peer. */
#define WEFT_PEER_LEVELS (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)

/* The count of a connection's requests. */
struct weft_sendq {
	uint32_t accepted, started;
	uint32_t
		announced; /* Those whose RTS has left, and that may wait for a receive for long. */
	uint32_t reply_bytes; /* What the started ones have used of WEFT_REPLY_WINDOW. */
	uint32_t direct; /* The started ones that a NIC carries out. */
	uint32_t shared_barriers; /* Among the connection's. */
	uint64_t full_since_ms; /* 0 unless the last one was refused. */
	bool fenced; /* The oldest queued one waits for started ones to end. */
};

/* The first member of a pool's entry. Its completion reports it and frees it. */
struct weft_request {
	struct weft_pending pending;
	struct weft_completion completion;
	struct weft_conn *conn;
	struct weft_sendq *sendq;

	uint64_t flags, data;
	void *context;
	struct weft_iov buffer;
	struct weft_descs descs;
	char *copy; /* Of an inject's bytes, or an atomic's operands. */
	size_t copy_length;
	struct weft_index_node by_context;
	uint32_t reply_cost;

	bool started;
	bool left; /* The peer may have heard of it. */
	bool announced;
	bool orphaned; /* Its context has closed: it reports nothing, and fills no buffer. */
	bool is_barrier; /* Nothing may overtake it. */
	bool shares_barrier; /* Except others like it. */
	bool was_requeued;
	bool sent_off; /* It needs no further step from us to arrive. */
};

struct weft_send {
	struct weft_request request;
	uint64_t tag;
	size_t sent;
	bool is_lone; /* The application has polled since it last made such a request. */
	struct weft_bulk_send *bulk; /* Of a rendezvous. */
};

/* See rdma.h. */
struct weft_direct {
	struct weft_rdma_peer *peer;
	uint32_t lookups_before;
	uint8_t refusals, rereads;
	bool is_active, is_ruled_out, is_striped;
	size_t posted;
	struct weft_mrs mrs;
	struct weft_remote_buffer remote;
};

struct weft_rma {
	struct weft_request request;
	struct weft_rma_header header;
	struct weft_rma_iov targets[WEFT_IOV_LIMIT];
	bool awaits_rts; /* Of a long read. */
	struct weft_direct direct;
};

/* Checks an operation, and makes a request of it that the caller fills in and submits. */
int weft_request_create(struct weft_conn *conn, struct weft_sendq *sendq, enum weft_pool_id pool,
			const struct weft_operation *operation, const struct weft_iov *buffer,
			struct weft_request **request);

/* Reserves its entry, and copies the buffers that the caller may reuse. A failure frees it. */
int weft_request_accept(struct weft_request *request, const struct weft_iov *to_copy, size_t count);

/* Returns false while a fence, a barrier, the reply window or `hold` keeps the request back. */
bool weft_request_start(struct weft_request *request, bool hold);

/* Both are for one whose completion and cancelling were taken over. The second starts it anew. */
void weft_request_end(struct weft_request *request, struct weft_failure failure);
void weft_request_requeue(struct weft_request *request);

/* A send's RTS has left. From here on, its bulk transfer stands for it. */
void weft_request_announce(struct weft_request *request);

/* Moves bytes that have yet to leave into a buffer of ours. Returns false without memory. */
bool weft_request_keep_copy(struct weft_request *request, const struct weft_iov *parts,
			    size_t count);

/* The request that a bulk transfer's owner is, or NULL if that is something else. */
const struct weft_request *weft_request_owning(const struct weft_completion *owner);

/* The last step of accepting one. */
WEFT_INLINE void weft_request_enrol(struct weft_request *request)
{
	request->sendq->accepted++;
	weft_index_add(&weft_conn_ep(request->conn)->requests, &request->by_context,
		       (uintptr_t)request->context);
}

/* For one that nothing keeps back. */
WEFT_INLINE void weft_request_count_start(struct weft_request *request)
{
	struct weft_sendq *sendq = request->sendq;

	request->started = true;
	sendq->started++;
	sendq->reply_bytes += request->reply_cost;
	sendq->shared_barriers += request->shares_barrier;
	request->conn->barriers += request->is_barrier;
	if (request->flags & (FI_RMA | FI_ATOMIC) && !request->was_requeued)
		weft_conn_count_sent(request->conn, FI_WEFT_ONE_SIDED, request->buffer.length);
}

/* Leaves the request to the NIC or to the peer's answer. */
static inline void weft_request_send_off(struct weft_request *request, enum weft_queue queue)
{
	request->left = request->sent_off = true;
	weft_conn_enqueue(request->conn, queue, &request->pending);
}

static inline struct weft_request *weft_request_of(struct weft_pending *pending)
{
	return pending ? WEFT_CONTAINER(pending, struct weft_request, pending) : NULL;
}

WEFT_INLINE struct fi_cq_tagged_entry weft_send_entry(uint64_t flags, void *context)
{
	uint64_t kind = flags & (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE);

	return (struct fi_cq_tagged_entry){.op_context = context,
					   .flags = kind |
						    (flags & (FI_MSG | FI_TAGGED) ? FI_SEND : 0)};
}

static inline const struct weft_reporter *weft_send_reporter(const struct weft_base_ep *ep,
							     uint64_t flags)
{
	if (flags & FI_READ)
		return &ep->report.read;
	return flags & FI_WRITE ? &ep->report.write : &ep->report.send;
}
