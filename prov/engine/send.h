/* SPDX-License-Identifier: BSD-2-Clause */
/* A send that could not be finished within the call that posted it. */
#ifndef WEFT_ENGINE_SEND_H
#define WEFT_ENGINE_SEND_H

#include "peer.h"
#include "pins.h"

enum weft_send_state {
	WEFT_SEND_QUEUED,
	WEFT_SEND_AWAITS_ACK,
	WEFT_SEND_AWAITS_DEVICE,
	WEFT_SEND_ANNOUNCED,
	WEFT_SEND_STREAMING,
};

struct weft_send {
	struct weft_list node; /* In the peer's list for its state. */
	struct weft_peer *peer;
	enum weft_send_state state;
	uint64_t tag, data, flags;
	void *context;

	struct weft_vector buffer;
	void *copy; /* What `buffer` points at, for an inject. */
	size_t sent;

	/* For a rendezvous. */
	struct weft_offers offers;
	struct weft_pins pins;
	size_t wanted;
	weft_handle pull;
};

WEFT_INLINE uint8_t weft_wire_flags(uint64_t flags)
{
	return (flags & FI_TAGGED ? WEFT_TAGGED : 0) |
	       (flags & FI_REMOTE_CQ_DATA ? WEFT_HAS_DATA : 0);
}

static inline void weft_send_move(struct weft_send *send, enum weft_send_state state,
				  struct weft_list *list)
{
	send->state = state;
	weft_list_move(list, &send->node);
}

/* send.c. Reports the send and frees it. */
void weft_send_finish(struct weft_send *send, struct weft_failure failure);

/* The peer's send with this handle if it is in this state, else NULL. */
struct weft_send *weft_send_resolve(struct weft_peer *peer, weft_handle handle,
				    enum weft_send_state state);

/* These return false if the link ran out of room. The first also stops for want of credit. */
bool weft_send_flush_queue(struct weft_peer *peer);
bool weft_send_flush_streams(struct weft_peer *peer);

bool weft_send_on_ack(struct weft_peer *peer);

/* announce.c: the sender's half of a rendezvous. Handlers return false for a malformed packet. */
bool weft_announce(struct weft_send *send);
bool weft_announce_on_fetch(struct weft_peer *peer, const struct weft_header *header,
			    const void *payload);
bool weft_announce_on_share(struct weft_peer *peer, const struct weft_header *header,
			    const void *payload);
bool weft_announce_on_done(struct weft_peer *peer, const struct weft_header *header);

#endif
