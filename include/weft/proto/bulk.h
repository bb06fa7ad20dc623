/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Bulk transfers, which rendezvous and long one-sided operations are built on. One side offers a
 * buffer. The other gets it directly, or asks with a CTS for a stream of DATA, and ends with an
 * ATS. Each side's outcome goes to a completion. The buffer and its descriptors must last until
 * then.
 */
#pragma once

#include "weft/base/autotune.h"
#include "weft/proto/context.h"

/* A connection's. It starts zeroed. */
struct weft_bulk {
	uint32_t offers, gets; /* Those under way. */
	uint32_t open_buffers; /* The offers that the peer's processor may copy from. */

	bool data_seen; /* Since the last look at the clock. */
	uint64_t data_seen_at; /* In ticks. */
	struct weft_bucket_tuner tuner;
};

struct weft_bulk_send {
	struct weft_pending pending;
	struct weft_conn *conn;
	struct weft_bulk *bulk;
	struct weft_completion *owner;
	const struct weft_iov *buffer;
	struct weft_mrs mrs;
	bool is_open, streaming;
	size_t wanted, sent;
	weft_handle receiver;
};

struct weft_bulk_get {
	struct weft_pending pending;
	struct weft_completion completion;
	struct weft_conn *conn;
	struct weft_bulk *bulk;
	struct weft_completion *owner;
	const struct weft_iov *buffer;
	struct weft_mrs mrs;
	struct weft_remote_buffer remote;
	size_t length, moved;
	bool streaming; /* The CTS has been sent. */
	uint64_t timed_from; /* 0 unless it is a sample for the tuner. */
};

/* bulk_send.c. Without descriptors, the peer is given no direct access. NULL without memory. */
struct weft_bulk_send *weft_bulk_offer(struct weft_conn *conn, struct weft_bulk *bulk,
				       const struct weft_iov *buffer,
				       const struct weft_descs *descs,
				       struct weft_completion *completion);

/* What the owner must tell the peer. Returns its length. */
size_t weft_bulk_describe(const struct weft_bulk_send *send, struct weft_wire_buffer *description);

bool weft_bulk_on_cts(struct weft_conn *conn, const struct weft_header *header,
		      const void *payload);
bool weft_bulk_on_ats(struct weft_conn *conn, const struct weft_header *header);

/* bulk_get.c. Gets as much as fits. It may complete before it returns. */
void weft_bulk_get(struct weft_conn *conn, struct weft_bulk *bulk, const struct weft_iov *buffer,
		   const struct weft_descs *descs, const struct weft_remote_buffer *remote,
		   struct weft_completion *completion);

/* Ends the peer's transfer with this handle, or refuses it. */
void weft_bulk_send_ats(struct weft_conn *conn, weft_handle handle, enum weft_cause cause);

bool weft_bulk_on_data(struct weft_conn *conn, const struct weft_header *header,
		       const void *payload);
