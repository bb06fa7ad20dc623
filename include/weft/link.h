/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the engine and both transports share. A link is one ordered channel of packets to one peer.
 * Transports never call the engine: they return packets and events when it polls them.
 */
#ifndef WEFT_LINK_H
#define WEFT_LINK_H

#include "weft/address.h"
#include "weft/settings.h"

/* Every packet starts with this. A transport reads only `length`; wire.h explains the rest. */
struct weft_header {
	uint8_t type;
	uint8_t flags;
	uint16_t length; /* Of the payload. */
	uint32_t word;
	uint64_t first, second;
};

/* Where a packet lies, or is to be built. */
struct weft_packet {
	struct weft_header *header;
	void *payload;
};

/* Each kind of endpoint has its own ports, and talks only to its own kind. */
enum weft_service {
	WEFT_RELIABLE = 1,
	WEFT_CONNECTED,
	WEFT_DATAGRAM,
};

/* The first member of each transport's link. */
struct weft_link {
	enum weft_transport transport;
	void *owner; /* The engine's. NULL once the link is closed. */
};

/* The private data of an InfiniBand connection request is the tightest limit. */
#define WEFT_GREETING_MAX 56

/* The engine's bytes that travel with a call and with its answer. They may arrive zero-padded. */
struct weft_greeting {
	size_t length;
	uint8_t bytes[WEFT_GREETING_MAX];
};

/* Who calls whom, for a transport's dial function. */
struct weft_dial {
	enum weft_service service;
	const struct weft_address *from, *to;
	const struct weft_greeting *greeting;
	void *owner;
	uint8_t traffic_class; /* The type-of-service byte, for both directions of the link. */
};

/*
 * A peer's request for a link.
 * It belongs to no domain, and is freed by accepting or rejecting it.
 */
struct weft_call {
	enum weft_transport transport;
	struct weft_address from; /* Only the IP is meaningful. */
	struct weft_greeting greeting;
	bool exceeds_mtu; /* The caller has chosen packets that are too large for our port. */
};

enum weft_link_event_type {
	WEFT_LINK_CALLED, /* `call` has come to the listener of `owner`. */
	WEFT_LINK_UP, /* The link may send. A dialler gets the answer in `greeting`. */
	WEFT_LINK_DOWN, /* The link is over, or was refused, perhaps with a `greeting`. */
};

struct weft_link_event {
	enum weft_link_event_type type;
	void *owner;
	struct weft_link *link;
	struct weft_call *call;
	/* Positive. FI_ESHUTDOWN if the transport knows that the peer left on purpose. */
	int error;
	struct weft_greeting greeting;
};

#endif
