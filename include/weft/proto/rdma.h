/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Direct RMA: reads and writes which the target's processor never sees.
 *
 * A NIC that refuses a request breaks the lane. So the initiator reads each key's entry from the
 * target's key table, remembers it, and checks every operation itself. Only a region that has
 * closed since can still be refused. The session then heals, and the key is looked up anew.
 */
#pragma once

#include "weft/proto/request.h"

/* A connection's. */
struct weft_rdma_peer {
	struct weft_list known_keys;
	int64_t vouched; /* Our credit, as it would be without the messages since the last FENCE. */
	uint16_t access; /* What the peer's endpoint lets a NIC do, while the lane has one. */
	bool has_told : 1, was_told : 1, may_read : 1, may_write : 1,
		hashes_keys : 1; /* By KEY_TABLE. */
	bool is_fencing;
};

void weft_rdma_init_pools(struct weft_pools *pools, struct weft_trimmer *trimmer);
void weft_rdma_init(struct weft_rdma_peer *peer);
void weft_rdma_on_down(struct weft_session *session, struct weft_rdma_peer *peer);

void weft_rdma_on_lane(const struct weft_session *session, struct weft_rdma_peer *peer);

/* Tells a new peer of our key table, once. Its first packet shows that it can hear us. */
void weft_rdma_announce(struct weft_session *session, struct weft_rdma_peer *peer);

/* Takes KEY_TABLE and FENCE. */
bool weft_rdma_on_packet(struct weft_session *session, struct weft_rdma_peer *peer,
			 const struct weft_header *header, const void *payload);

/* For an operation that is being posted. */
static inline void weft_rdma_prepare(struct weft_rma *rma, struct weft_rdma_peer *peer)
{
	rma->direct.peer = peer;
	rma->direct.lookups_before = weft_session_ep(rma->request.session)->pools->lookups;
	rma->direct.refusals = rma->direct.rereads = 0;
	rma->direct.mrs.count = 0;
	rma->direct.is_active = false;
	rma->direct.check.step = WEFT_CHECK_NEEDLESS;
	rma->direct.is_ruled_out = rma->request.flags & FI_ATOMIC;
}

/* Posts an accepted one at once if it is short and plain, its key is known, and nothing waits. */
bool weft_rdma_post_short(struct weft_rma *rma);

/* Whether it is a plain read whose key shows that only the target's processor knows the region. */
static inline bool weft_rdma_reads_unlisted_key(const struct weft_rma *rma)
{
	return (rma->request.flags & (FI_RMA | FI_READ)) == (FI_RMA | FI_READ) &&
	       rma->direct.peer->access && !rma->direct.peer->hashes_keys &&
	       rma->header.iov_count == 1 && rma->targets->length &&
	       weft_wire_key_index(rma->targets->key) == WEFT_KEY_UNLISTED;
}

/* Asks for the keys of one that has to queue, so that many look-ups share a round trip. */
void weft_rdma_prefetch(const struct weft_rma *rma);

/* Returns false if the operation is for the target's processor. */
bool weft_rdma_progress(struct weft_rma *rma, const struct weft_credit *credit,
			enum weft_progress *progress);
