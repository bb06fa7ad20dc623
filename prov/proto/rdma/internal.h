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

/* keys.c. Checks every span, and fills in the remote buffer, or the cause of a refusal. */
enum weft_verdict weft_rdma_resolve(struct weft_rma *rma, enum weft_cause *cause);

/* The entry of a key, if that is known and needs no new look; otherwise NULL. */
const struct weft_key_entry *weft_rdma_trusted_entry(const struct weft_session *session,
						     uint64_t key);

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

/* For an operation that a NIC has refused. */
void weft_rdma_distrust_keys(struct weft_rma *rma);
void weft_rdma_forget_keys(struct weft_rdma_peer *peer);

/* peer.c. Whether the peer's processor has taken all our messages. If not, it is asked to say so.
 */
bool weft_rdma_messages_have_arrived(struct weft_session *session, struct weft_rdma_peer *peer,
				     const struct weft_credit *credit);
