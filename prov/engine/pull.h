/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The receiver's half of a rendezvous: moving a buffer that the peer has
 * announced into one of ours.
 */
#ifndef WEFT_ENGINE_PULL_H
#define WEFT_ENGINE_PULL_H

#include "peer.h"
#include "pins.h"

/* Where the data goes, and who is told: a receive, a read of ours, or a peer's write. */
struct weft_landing {
	const struct weft_vector *buffer;
	const struct weft_offers *offers;
	void (*finish)(struct weft_peer *peer, const struct weft_landing *landing,
		       struct weft_failure failure);
	void *owner;
	struct weft_envelope envelope; /* Of a message. */
};

struct weft_pull {
	struct weft_list node;
	struct weft_peer *peer;
	struct weft_landing landing;
	bool fetching; /* The sender has been asked to stream it through the link. */
	uint64_t timed_from; /* 0 unless it counts in the peer's contest. */
	size_t length; /* What the landing has room for. */
	size_t moved;
	struct weft_remote_buffer source;
	struct weft_pins pins;
};

/* Every outcome is a call to the landing's `finish`, perhaps before this returns. */
void weft_pull_start(struct weft_peer *peer, const struct weft_landing *landing,
		     const struct weft_remote_buffer *source);

/* Posts RDMA reads. Returns false if the link ran out of room. */
bool weft_pull_flush(struct weft_peer *peer);

/* Finishes the landing and frees the pull. On success it also tells the sender. */
void weft_pull_finish(struct weft_pull *pull, struct weft_failure failure);

/*
 * Takes over from a local sender that has stopped streaming.
 * Returns false if it must be called again.
 */
bool weft_pull_watch_sender(struct weft_peer *peer);

/* Returns false for a malformed packet. */
bool weft_pull_on_chunk(struct weft_peer *peer, const struct weft_header *header,
			const void *payload);

#endif
