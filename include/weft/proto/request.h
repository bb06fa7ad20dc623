/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Requests: the sends that could not be finished within the call that posted them, and one-sided
 * operations. One is accepted, queued, started and ended, whichever protocol carries it.
 */
#pragma once

#include "weft/proto/context.h"

/* These completions wait for word from the peer. */
#define WEFT_PEER_LEVELS (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)

enum weft_wreck_reach {
	WEFT_STRANDS_NONE,
	WEFT_STRANDS_FENCED,
	WEFT_STRANDS_ALL,
};

/*
 * A request that its session has failed *strands* those that are ordered behind it, and that were
 * posted before the application could know. All numbers are serials, and all bounds are exclusive.
 */
struct weft_wreck {
	const struct weft_reporter *reporter; /* It grows while that has the error. */
	uint32_t after, all_after, before;
	enum weft_wreck_reach reach;
};

/* The count of a session's requests. */
struct weft_sendq {
	uint32_t accepted, started;
	uint32_t announced; /* Their RTS has left, and they may wait long for a receive. */
	uint32_t reply_bytes; /* What the started ones have used of WEFT_REPLY_WINDOW. */
	uint32_t direct; /* The started ones that a NIC carries out. */
	uint32_t barriers, shared_barriers; /* The second are among the first. */
	uint32_t serial; /* The next one's. */
	bool shares_reading; /* The shared barriers are reads, and not writes. */
	bool fenced; /* The oldest queued one waits for started ones to end. */
	uint64_t full_since_ms; /* 0 unless the last one was refused. */
	struct weft_wreck wreck;
};

/* The first member of a pool's entry. Its completion reports it and frees it. */
struct weft_request {
	union {
		struct weft_submission submission;
		struct weft_pending pending; /* The former's. */
	};
	struct weft_completion completion;
	struct weft_session *session;
	struct weft_sendq *sendq;

	uint64_t flags, data;
	void *context;
	struct weft_iov buffer;
	struct weft_descs descs;
	char *copy; /* Of an inject's bytes, or an atomic's operands. */
	size_t copy_length;
	struct weft_index_node by_context;
	uint32_t reply_cost, serial;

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
enum weft_check_step {
	WEFT_CHECK_NEEDLESS, /* Or passed. */
	WEFT_CHECK_PLANNED,
	WEFT_CHECK_STARTED,
	WEFT_CHECK_FAILED,
	WEFT_CHECK_UNANSWERED,
};

/* A look at the standing of the target's region; see rdma/check.c. */
struct weft_check {
	enum weft_check_step step;
	uint32_t first_block, last_block; /* Of the operation. */
	struct weft_nic_address place;
	uint64_t veiled_address; /* It tells the region from a later one in the same entry. */
	struct {
		struct weft_standing standing;
		uint64_t veiled_address;
	} answer;
	struct weft_pending pending;
	struct weft_completion completion;
};

struct weft_direct {
	struct weft_rdma_peer *peer;
	uint64_t lookups_before;
	uint8_t refusals, rereads;
	bool is_active, is_ruled_out, is_striped;
	size_t posted;
	struct weft_mrs mrs;
	struct weft_remote_buffer remote;
	struct weft_check check;
};

struct weft_rma {
	struct weft_request request;
	struct weft_rma_header header;
	struct weft_rma_iov targets[WEFT_IOV_LIMIT];
	bool awaits_rts; /* Of a long read. */
	uint64_t asked_at_ms; /* For that. */
	struct weft_direct direct;
};

/* Checks an operation, and makes a request of it that the caller fills in and submits. */
int weft_request_create(struct weft_session *session, struct weft_sendq *sendq,
			enum weft_pool_id pool, const struct weft_operation *operation,
			const struct weft_iov *buffer, struct weft_request **request);

/* Reserves its entry, and copies the buffers that the caller may reuse. A failure frees it. */
int weft_request_accept(struct weft_request *request, const struct weft_iov *to_copy, size_t count);

/* order.c. False while a fence, a barrier, the reply window or `hold` keeps the request back. */
bool weft_request_start(struct weft_request *request, bool hold);

/* For one that has failed; and if there is a wreck, for a new one and for the oldest queued. */
void weft_request_strand_followers(const struct weft_request *failed);
void weft_request_join_wreck(const struct weft_request *request);
bool weft_request_end_if_stranded(struct weft_request *request);

/* Ends them all now, so that the application reads their errors with that of their cause. */
void weft_sendq_end_stranded(struct weft_session *session, const struct weft_sendq *sendq);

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
	weft_index_add(&weft_session_ep(request->session)->requests, &request->by_context,
		       (uintptr_t)request->context);
}

/* For one that nothing keeps back. */
WEFT_INLINE void weft_request_count_start(struct weft_request *request)
{
	struct weft_sendq *sendq = request->sendq;

	request->started = true;
	sendq->started++;
	sendq->reply_bytes += request->reply_cost;
	if (request->is_barrier) {
		sendq->barriers++;
		sendq->shared_barriers += request->shares_barrier;
		sendq->shares_reading = request->flags & FI_READ;
		weft_session_bar(request->session, 1);
	}
	if (request->flags & (FI_RMA | FI_ATOMIC) && !request->was_requeued)
		weft_session_count_sent(request->session, FI_WEFT_ONE_SIDED,
					request->buffer.length);
}

/* Whether an older request has been put back behind this one. */
static inline bool weft_request_would_overtake(struct weft_request *request)
{
	const struct weft_list *next = request->pending.node.next;

	return next != weft_session_queue(request->session, WEFT_Q_ORDERED) &&
	       (int32_t)(WEFT_CONTAINER(next, struct weft_request, pending.node)->serial -
			 request->serial) < 0;
}

/* Leaves the request to the NIC or to the peer's answer. */
static inline void weft_request_send_off(struct weft_request *request, enum weft_queue queue)
{
	request->left = request->sent_off = true;
	weft_session_enqueue(request->session, queue, &request->pending);
	if (queue == WEFT_Q_UNACKED || !weft_session_iface(request->session)->ops->nic)
		weft_session_await_peer(request->session);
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
