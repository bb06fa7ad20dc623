/* SPDX-License-Identifier: BSD-2-Clause */
/* The receiver's half of a rendezvous: moving an announced message into the receive it matched. */
#ifndef WEFT_ENGINE_PULL_H
#define WEFT_ENGINE_PULL_H

#include "receive.h"

enum weft_pull_state {
	WEFT_PULL_READING, /* By RDMA. */
	WEFT_PULL_SHARED, /* The sender is copying the second part. */
	WEFT_PULL_FETCHING, /* The sender streams it through the link. */
};

struct weft_pull {
	struct weft_list node;
	struct weft_peer *peer;
	struct weft_receive *receive;
	struct weft_envelope envelope;
	enum weft_pull_state state;
	size_t length; /* What the receive has room for. */
	size_t moved;
	struct weft_remote_buffer source;
	struct weft_pins pins;
};

/* With no receive, the message is discarded. Every outcome is a completion. */
void weft_pull_start(struct weft_peer *peer, struct weft_receive *receive,
		     const struct weft_envelope *envelope, const struct weft_remote_buffer *source);

/* Posts RDMA reads. Returns false if the link ran out of room. */
bool weft_pull_flush(struct weft_peer *peer);

/* Reports the receive and frees the pull. On success it also tells the sender. */
void weft_pull_finish(struct weft_pull *pull, struct weft_failure failure);

/* The peer's pull with this handle if it is in this state, else NULL. */
struct weft_pull *weft_pull_resolve(struct weft_peer *peer, weft_handle handle,
				    enum weft_pull_state state);

/* These return false for a malformed packet. */
bool weft_pull_on_chunk(struct weft_peer *peer, const struct weft_header *header,
			const void *payload);
bool weft_pull_on_shared(struct weft_peer *peer, const struct weft_header *header);

#endif
