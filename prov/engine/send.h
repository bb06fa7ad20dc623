/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A request: a send that could not be finished within the call that posted it,
 * or a one-sided operation.
 */
#ifndef WEFT_ENGINE_SEND_H
#define WEFT_ENGINE_SEND_H

#include "peer.h"
#include "pins.h"

/* These completions wait for word from the peer. */
#define WEFT_PEER_LEVELS (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)

enum weft_send_state {
	WEFT_SEND_QUEUED,
	WEFT_SEND_AWAITS_ACK,
	WEFT_SEND_AWAITS_DEVICE,
	WEFT_SEND_ANNOUNCED,
	WEFT_SEND_STREAMING,
	WEFT_SEND_AWAITS_OFFER, /* These two are long reads. */
	WEFT_SEND_PULLING,
	WEFT_SEND_CHECKING, /* These two are direct transfers. */
	WEFT_SEND_MOVING,
};

struct weft_send {
	struct weft_list node; /* In the peer's list for its state. */
	struct weft_peer *peer;
	enum weft_send_state state;
	uint64_t tag, data, flags;
	void *context;

	struct weft_vector buffer;
	char *copy; /* Of an inject's bytes, or an atomic's operands. */
	size_t copy_length;
	bool started;
	size_t sent;

	/* For a rendezvous. */
	struct weft_offers offers;
	struct weft_pins pins;
	bool is_open; /* Counted among the peer's open buffers. */
	size_t wanted;
	weft_handle pull;
	/* The peer's read that this serves, or NULL if the request is ours. */
	struct weft_visit *visit;

	/* For one-sided operations. */
	bool is_long;
	struct weft_access_terms terms;
	struct weft_span targets[WEFT_IOV_LIMIT];
	struct weft_wire_listing *listings;
};

WEFT_INLINE uint8_t weft_wire_flags(uint64_t flags)
{
	return (flags & FI_TAGGED ? WEFT_TAGGED : 0) |
	       (flags & FI_REMOTE_CQ_DATA ? WEFT_HAS_DATA : 0);
}

WEFT_INLINE struct fi_cq_tagged_entry weft_send_entry(uint64_t flags, void *context)
{
	uint64_t kind = flags & (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE);

	return (struct fi_cq_tagged_entry){.op_context = context,
					   .flags = kind |
						    (flags & (FI_MSG | FI_TAGGED) ? FI_SEND : 0)};
}

static inline void weft_send_move(struct weft_send *send, enum weft_send_state state,
				  struct weft_list *list)
{
	send->state = state;
	weft_list_move(list, &send->node);
}

/* trigger.c */
bool weft_trigger_cancel(struct weft_endpoint *endpoint, void *context);
void weft_trigger_discard_all(struct weft_endpoint *endpoint);

static inline const struct weft_reporter *weft_send_reporter(const struct weft_endpoint *endpoint,
							     uint64_t flags)
{
	if (flags & FI_READ)
		return &endpoint->report.read;
	return flags & FI_WRITE ? &endpoint->report.write : &endpoint->report.send;
}

/* request.c. A request that is in no list, and reports to nobody yet. */
struct weft_send *weft_send_allocate(struct weft_peer *peer, const struct weft_vector *buffer,
				     uint64_t flags);

/* Checks an operation, and makes a request that must then be submitted. */
int weft_send_create(struct weft_endpoint *endpoint, const struct weft_operation *operation,
		     const struct weft_vector *buffer, struct weft_send **send);

/*
 * Queues the request, with a copy of the buffers that the caller may reuse at
 * once. A failure frees it.
 */
int weft_send_submit(struct weft_send *send, const struct weft_vector *to_copy, size_t count);

/* Reports the request and frees it. */
void weft_send_finish(struct weft_send *send, struct weft_failure failure);

/* The peer's send with this handle if it is in this state, else NULL. */
struct weft_send *weft_send_resolve(struct weft_peer *peer, weft_handle handle,
				    enum weft_send_state state);

/*
 * The functions that put something on the link return false if it ran out of room. The handlers of
 * packets return false for a malformed one.
 */
bool weft_send_flush_queue(struct weft_peer *peer);

/* send.c: messages. */
bool weft_send_awaits_credit(const struct weft_send *send);
bool weft_send_message(struct weft_send *send);

/* Sends the next part of the buffer under a header whose length is set. */
bool weft_send_piece(struct weft_send *send, const struct weft_header *header,
		     const struct weft_ticket *ticket);

/* access.c: one-sided operations. */
bool weft_access_start(struct weft_send *send);

/* Has the target's processor take part in a long one. */
void weft_access_ask_target(struct weft_send *send);
bool weft_access_on_ack(struct weft_peer *peer, uint32_t count);
bool weft_access_on_reply(struct weft_peer *peer, const struct weft_header *header,
			  const void *payload);
bool weft_access_on_offer(struct weft_peer *peer, const struct weft_header *header,
			  const void *payload);

/* direct.c: long ones that only the devices take part in. */
void weft_direct_init(struct weft_engine *engine);

/* Tells a new peer where our catalogue is, if we have one. */
void weft_direct_invite(struct weft_peer *peer);
bool weft_direct_on_catalogue(struct weft_peer *peer, const struct weft_header *header);
bool weft_direct_is_possible(const struct weft_send *send);

/* Returns false if the operation must go another way. */
bool weft_direct_start(struct weft_send *send);
void weft_direct_on_listings(struct weft_send *send);
bool weft_direct_flush(struct weft_peer *peer);

/* announce.c: the sender's half of a rendezvous. */
bool weft_announce(struct weft_send *send);

/* Opens the buffer to the peer if it can, and returns the length of the description. */
size_t weft_announce_describe(struct weft_send *send, struct weft_wire_buffer *description);

/* Offers the memory that the peer's long read asks for. Returns false without memory. */
bool weft_announce_visit(struct weft_visit *visit, weft_handle read);
void weft_announce_close_buffer(struct weft_send *send);
bool weft_announce_flush_streams(struct weft_peer *peer);
bool weft_announce_on_fetch(struct weft_peer *peer, const struct weft_header *header,
			    const void *payload);
bool weft_announce_on_done(struct weft_peer *peer, const struct weft_header *header);

#endif
