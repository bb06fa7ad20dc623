/* SPDX-License-Identifier: BSD-2-Clause */
/* What the files of direct RMA share. */
#pragma once

#include "weft/proto/buffer.h"
#include "weft/proto/rdma.h"
#include "weft/session/transfer.h"

enum weft_verdict {
	WEFT_BY_NIC,
	WEFT_BY_PROCESSOR,
	WEFT_NOT_KNOWN_YET, /* The connection is scheduled when it is. */
	WEFT_REFUSED,
};

static inline uint64_t weft_rma_access(const struct weft_rma *rma)
{
	return rma->request.flags & FI_READ ? FI_REMOTE_READ : FI_REMOTE_WRITE;
}

/* lookup.c */
enum weft_key_state {
	WEFT_KEY_ASKED,
	WEFT_KEY_UNREADABLE,
	WEFT_KEY_VEILED,
	WEFT_KEY_UNVEILED, /* By `key`, which is the region's. */
};

struct weft_known_key {
	struct weft_list hash_node;
	struct weft_session *session;
	uint32_t home, index; /* Where the search starts, and the entry that it has come to. */
	enum weft_key_state state;
	bool is_hashed; /* It is for one key of the caller's, and not for all that name an index. */
	bool is_reused;
	uint64_t key;
	struct weft_key_entry entry;
	uint64_t veiled_address;

	struct weft_list peer_node;
	struct weft_pending pending;
	struct weft_completion completion;
	struct weft_nic_address chunk;
	uint64_t serial; /* Of its look-up, among the worker's. */
	uint64_t read_at; /* In ticks. */
};

struct weft_known_key *weft_known_key_find(const struct weft_rma *rma, uint64_t key);

/* It asks too. NULL without memory, or if the key has no entry. */
struct weft_known_key *weft_known_key_create(const struct weft_rma *rma, uint64_t key);
void weft_known_key_ask(struct weft_known_key *known);
void weft_known_key_unveil(struct weft_known_key *known, uint64_t key);
struct weft_nic_address weft_known_key_place(const struct weft_known_key *known);
void weft_known_key_forget(struct weft_known_key *known);
void weft_rdma_forget_keys(struct weft_rdma_peer *peer);
void weft_rdma_leave_queue(struct weft_session *session, struct weft_pending *pending,
			   struct weft_failure failure);

/* check.c. The last gives what is to become of an operation that its NIC has done. */
bool weft_rdma_can_check(const struct weft_rma *rma);
void weft_rdma_plan_check(struct weft_rma *rma, const struct weft_known_key *known);
void weft_rdma_start_check(struct weft_rma *rma);
struct weft_failure weft_rdma_end_check(struct weft_rma *rma);

/* keys.c. Checks every span, and fills in the remote buffer, or the cause of a refusal. */
enum weft_verdict weft_rdma_resolve(struct weft_rma *rma, enum weft_cause *cause);

/* The entry of the first span's key, if NICs may use that without a look or a check; or NULL. */
const struct weft_key_entry *weft_rdma_trusted_entry(const struct weft_rma *rma);

static inline bool weft_key_entry_covers(const struct weft_key_entry *entry,
					 const struct weft_rma_iov *span)
{
	return weft_rma_iov_within(span, entry->origin, entry->length);
}

/* What the peer's NIC calls the span's first byte. */
static inline uint64_t weft_key_entry_alias(const struct weft_key_entry *entry,
					    const struct weft_rma_iov *span)
{
	return entry->start.address + span->address - entry->origin;
}

/* For an operation that a NIC could not do. */
void weft_rdma_distrust_keys(struct weft_rma *rma, bool was_refused);

/* peer.c. Whether the peer's processor has taken all our messages. If not, it is asked to say so.
 */
bool weft_rdma_messages_have_arrived(struct weft_session *session, struct weft_rdma_peer *peer,
				     const struct weft_credit *credit);
