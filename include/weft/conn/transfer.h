/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads and writes by the NICs, in pieces. */
#pragma once

#include "weft/conn/txq.h"

/* A rail has no key for a buffer. The transfer may be tried in another way. */
#define WEFT_NO_KEY ((struct weft_failure){FI_ENOKEY, WEFT_CAUSE_RESOURCES})

/* All that it points to must last as long as the completion. Without regions, pieces are copied. */
struct weft_transfer {
	struct weft_rdma rdma;
	enum weft_kept_type type;
	bool is_striped; /* Otherwise its pieces keep their place among the connection's packets. */
	bool more; /* Another write follows at once. */
	size_t *posted;
	struct weft_completion *completion; /* It gains a part for each piece. */
};

/* For use in a flush. It is done when all is posted, or the completion has a failure. */
enum weft_progress weft_conn_transfer(struct weft_conn *conn, const struct weft_transfer *transfer);

/* Posts one piece on a lane of the connection, as the transport's `post` does. */
WEFT_INLINE int weft_conn_post(struct weft_conn *conn, struct weft_lane *lane,
			       const struct weft_kept *kept)
{
	int status = weft_lane_ops(lane)->post(lane, kept);

	if (weft_likely(!status))
		conn->local->stats.rails[lane->iface->rail].rdma_bytes += kept->length;
	return status;
}

/* Reads a byte that nobody wants, to learn that the peer's NIC is there. */
int weft_conn_touch(struct weft_conn *conn, struct weft_completion *completion);

/*
 * A bit for each of our rails that has a stripe, if a transfer of this length would use them. It
 * has them opened for later ones.
 */
unsigned weft_conn_stripes_for(struct weft_conn *conn, size_t length);
