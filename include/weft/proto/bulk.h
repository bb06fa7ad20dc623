/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Bulk transfers, which rendezvous and long one-sided operations are built on. One side offers a
 * buffer. The other gets it directly, or asks with a CTS for a stream of DATA, and ends with an
 * ATS. Each side's outcome goes to a completion. The buffer and its descriptors must last until
 * then.
 */
#pragma once

#include "weft/mem/pipeline.h"
#include "weft/mem/relay.h"
#include "weft/proto/buffer.h"

struct weft_bulk_send {
	struct weft_pending pending;
	struct weft_session *session;
	struct weft_bulk *bulk;
	struct weft_completion *owner; /* NULL once the buffer is revoked. */
	const struct weft_iov *buffer;
	struct weft_mrs mrs;
	bool is_open, streaming, is_pushed, has_lent;
	bool revocable; /* The owner sets it before it describes an offer that it may revoke. */
	uint64_t leased_until_ms;
	size_t wanted, sent;
	weft_handle receiver;
	struct weft_pipeline pipeline; /* For streaming from a device. */
	struct weft_relayed relayed;
};

struct weft_bulk_get {
	struct weft_pending pending;
	struct weft_completion completion;
	struct weft_session *session;
	struct weft_bulk *bulk;
	struct weft_completion *owner;
	const struct weft_iov *buffer;
	struct weft_mrs mrs;
	struct weft_remote_buffer remote;
	struct weft_index_node by_offer;
	size_t length, moved;
	bool streaming; /* The CTS has been sent. */
	uint64_t timed_from; /* 0 unless it is a sample for the tuner. */
	struct weft_pipeline pipeline; /* For a stream to a device. */
	struct weft_ipc_copy ipc;
};

/* send.c. Without descriptors, the peer is given no direct access. NULL without memory. */
struct weft_bulk_send *weft_bulk_offer(struct weft_session *session, struct weft_bulk *bulk,
				       const struct weft_iov *buffer,
				       const struct weft_descs *descs,
				       struct weft_completion *completion);

/*
 * For an offer that needs no match, before it is described and sent. If it is short enough, its
 * stream follows at once, which saves the round trip for a CTS.
 */
void weft_bulk_push(struct weft_bulk_send *send);

/*
 * Promises not to revoke an offer for a while, so that a NIC's read of it needs no round trip to be
 * confirmed. Returns for how many ms, which is 0 if no NIC will read it.
 */
#define WEFT_LEASE_MS 100
uint64_t weft_bulk_lease(struct weft_bulk_send *send);

/* What the owner must tell the peer. Returns its length. */
size_t weft_bulk_describe(const struct weft_bulk_send *send, struct weft_wire_buffer *description);

/* Asks the receiver to end the transfer, unless it has begun. */
void weft_bulk_ask_back(struct weft_bulk_send *send);

/* Ends an offer that the peer has not been told of. */
void weft_bulk_drop(struct weft_bulk_send *send, struct weft_failure failure);

/* Ends one that it has, at once and without harm to the lane. The peer's half fails likewise. */
void weft_bulk_revoke(struct weft_bulk_send *send, struct weft_failure failure);

bool weft_bulk_on_cts(struct weft_session *session, const struct weft_header *header,
		      const void *payload);
bool weft_bulk_on_ats(struct weft_session *session, const struct weft_header *header);

/* get.c. Gets as much as fits. It may complete before it returns. */
void weft_bulk_get(struct weft_session *session, struct weft_bulk *bulk,
		   const struct weft_iov *buffer, const struct weft_descs *descs,
		   const struct weft_remote_buffer *remote, struct weft_completion *completion);

/* Fails a get and the peer's half: now, or when the NIC has let go of the buffer. */
void weft_bulk_abort_get(struct weft_bulk_get *get, struct weft_failure failure);

/* The get of the peer's offer with this handle, or NULL. */
struct weft_bulk_get *weft_bulk_find_get(const struct weft_session *session, weft_handle handle);

/* Ends the peer's transfer with this handle, or refuses it. */
void weft_bulk_send_ats(struct weft_session *session, weft_handle handle, enum weft_cause cause);

/* The rest of the contiguous host memory that such a packet is for, which may be empty. */
struct iovec weft_bulk_room(const struct weft_session *session, const struct weft_header *header);

/* The payload may be in that room already. */
bool weft_bulk_on_data(struct weft_session *session, const struct weft_header *header,
		       const void *payload);

/* abort.c: for an object that closes while transfers use it. A filter picks them by owner. */
struct weft_bulk_filter {
	bool (*selects)(const struct weft_completion *owner, const void *object);
	const void *object;
};

/* Changes while the transfers move. It is 0 if there is none that is worth waiting for. */
uint64_t weft_bulk_remaining(struct weft_pools *pools, struct weft_bulk_filter filter);

/* It leaves those that our NIC works on, or that are leased. Returns whether there are any. */
bool weft_bulk_abort(struct weft_pools *pools, struct weft_bulk_filter filter,
		     struct weft_failure failure);

/* The last resort for those: ends their lanes. */
void weft_bulk_cut(struct weft_pools *pools, struct weft_bulk_filter filter,
		   struct weft_failure failure);

/* Handles are each peer's own. */
static inline uint64_t weft_bulk_key(const struct weft_session *session, weft_handle handle)
{
	return weft_hash_mix((uintptr_t)session) ^ handle;
}

static inline void weft_bulk_open_pipeline(const struct weft_session *session,
					   struct weft_pipeline *pipeline,
					   const struct weft_iov *buffer, size_t length)
{
	struct weft_pools *pools = weft_session_ep(session)->pools;

	if (!pipeline->buffer)
		weft_pipeline_open(pipeline, &pools->of[WEFT_POOL_STAGES], &pools->buffers, buffer,
				   length);
}
