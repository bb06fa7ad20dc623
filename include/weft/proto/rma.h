/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * RMA and atomics at the target's processor. Short operations are done as their packet arrives, and
 * answered in that order. A long one is a bulk transfer. Each completes only when the target's
 * memory has been read or written, so that a refusal always becomes an error entry.
 */
#pragma once

#include "weft/proto/ack.h"
#include "weft/proto/bulk.h"

/* Marks a long read's handle, since an ATS may name either that or a bulk transfer. */
#define WEFT_READ_HANDLE ((weft_handle)1 << 31)

/* A peer's operation that has been checked against the regions that it names. */
struct weft_rma_target {
	struct weft_completion completion; /* Of a long one. */
	struct weft_session *session;
	uint64_t flags, data; /* Those of a completion entry at the target. */
	struct weft_iov memory;
	struct weft_descs descs;
	struct weft_mr *mrs[WEFT_IOV_LIMIT]; /* One for each piece; NULL for an empty one. */
};

/* The longest read or write that is one packet each way on the connection's lane. */
static inline size_t weft_rma_short_limit(const struct weft_session *session, uint64_t flags)
{
	return weft_max(WEFT_SHORT_RMA,
			flags & FI_READ ? weft_session_caps(session)->max_reply : 0);
}

static inline bool weft_rma_is_long(const struct weft_rma *rma)
{
	return rma->request.buffer.length >
	       weft_rma_short_limit(rma->request.session, rma->request.flags);
}

/* rma.c: the initiator. */
uint32_t weft_rma_reply_cost(const struct weft_rma *rma);
enum weft_progress weft_rma_send_short(struct weft_rma *rma);
void weft_rma_send_long(struct weft_rma *rma, struct weft_bulk *bulk);

/*
 * Accepts and sends a short one without a copy or a queue, if nothing waits and its packet is with
 * the peer at once. The parts are its body. Otherwise it returns false, and has changed nothing.
 */
bool weft_rma_post_short(struct weft_rma *rma, const struct weft_iov *parts, size_t count);

/* Sends an accepted short read past the queue, if nothing waits. It has no body to be kept. */
bool weft_rma_post_read(struct weft_rma *rma);

/* The two answers to a long read. */
bool weft_rma_on_read_rts(struct weft_session *session, struct weft_bulk *bulk,
			  const struct weft_header *header, const void *payload);
bool weft_rma_on_read_refusal(struct weft_session *session, const struct weft_header *header);

/* rma_target.c. Takes any of the packets that start an operation. */
bool weft_rma_on_request(struct weft_session *session, struct weft_acks *acks,
			 struct weft_bulk *bulk, const struct weft_header *header,
			 const void *payload);

/* Reports the CQ data of a write that a NIC has done. */
bool weft_rma_on_wrote(struct weft_session *session, const struct weft_header *header);

/* Filters of bulk transfers: those that use a region, and those that owe an endpoint an entry. */
bool weft_rma_uses_region(const struct weft_completion *owner, const void *mr);
bool weft_rma_reports_to(const struct weft_completion *owner, const void *ep);
