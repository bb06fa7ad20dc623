/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads and writes by the NICs, in pieces. */
#pragma once

#include "weft/session/txq.h"

/* From this length on, a transfer is worth splitting. */
#define WEFT_MIN_STRIPED (256 * WEFT_KIB)

/* A rail has no key for a buffer. The transfer may be tried in another way. */
#define WEFT_NO_KEY ((struct weft_failure){FI_ENOKEY, WEFT_CAUSE_RESOURCES})

/* Its lane broke, on a NIC that does not say which request it refused. It may be tried again. */
#define WEFT_MAYBE_REFUSED ((struct weft_failure){FI_ENOKEY, WEFT_CAUSE_PEER_LOST})

/* A write may have landed, so it must not be repeated. */
#define WEFT_IN_DOUBT ((struct weft_failure){FI_ECONNABORTED, WEFT_CAUSE_IN_DOUBT})

/* It was not done, since it would have overtaken a request that has to be tried again. */
#define WEFT_OVERTAKING ((struct weft_failure){FI_EAGAIN, WEFT_CAUSE_BEHIND_FAILURE})

/* All that it points to must last as long as the completion. Without regions, pieces are copied. */
struct weft_transfer {
	struct weft_rdma rdma;
	enum weft_wr_type type;
	bool is_striped; /* Otherwise its pieces keep their place among the session's packets. */
	bool more; /* Another write follows at once. */
	bool keeps_order; /* See weft_wr. */
	size_t *posted;
	struct weft_completion *completion; /* It gains a part for each piece. */
};

/* For use in a flush. It is done when all is posted, or the completion has a failure. */
enum weft_progress weft_session_transfer(struct weft_session *session,
					 const struct weft_transfer *transfer);

/* Posts one piece on a lane of the session, as the transport's `post` does. */
WEFT_INLINE int weft_session_post(struct weft_session *session, struct weft_lane *lane,
				  const struct weft_wr *wr)
{
	int status = weft_lane_post(lane, wr);

	if (weft_likely(!status))
		session->local->stats.rails[lane->iface->rail].rdma_bytes += wr->length;
	return status;
}

/* Reads a byte that nobody wants, to learn that the peer's NIC is there. */
int weft_session_touch(struct weft_session *session, bool keeps_order,
		       struct weft_completion *completion);

/*
 * A bit for each of our rails that has a stripe, if a transfer of this length would use them. It
 * has them opened for later ones.
 */
unsigned weft_session_stripes_for(struct weft_session *session, size_t length);
