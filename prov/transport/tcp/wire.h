/* SPDX-License-Identifier: BSD-2-Clause */
/* What goes over a socket: a greeting each way, and then frames. docs/protocol.md has the rules. */
#pragma once

#include "weft/core/wire.h"

#define WEFT_GREETING_MAGIC 0x31637477 /* "wtc1" */

enum weft_greeting_type {
	WEFT_GREETING_REQUEST = 1,
	WEFT_GREETING_ACCEPTED,
	WEFT_GREETING_REJECTED,
	WEFT_GREETING_ELSEWHERE, /* This is not the host that the caller means. */
	WEFT_GREETING_STRIPE, /* The data is the token of an offer. It has no answer. */
	WEFT_GREETING_WAKE, /* Asks for a poll, and has no answer either. */
};

struct weft_greeting {
	uint32_t magic;
	uint8_t type;
	uint8_t length; /* Of the data. */
	uint8_t traffic_class;
	uint8_t stripe;
	uint16_t host_mark; /* The callee's, or 0 for any host. */
	uint8_t service, unused;
	uint8_t from[16], to[16]; /* The IPs of the two names, whichever route the call takes. */
	uint8_t data[WEFT_PRIVATE_DATA_MAX];
};

enum weft_frame_type {
	WEFT_FRAME_ACK, /* It alone is no part of the stream that is acknowledged. */
	WEFT_FRAME_SEND, /* One or more packets. */
	WEFT_FRAME_RUN, /* A struct weft_wire_run. Its payload follows without padding. */
	WEFT_FRAME_HASTE, /* All that follows it is to wake the agent. */
	WEFT_FRAME_WANT_STRIPES,
	WEFT_FRAME_OFFER_STRIPES, /* A struct weft_stripe_offer. */
	WEFT_FRAME_STRIPES_READY,
	WEFT_FRAME_QUESTION, /* It is to be acknowledged at once. */
};

struct weft_frame {
	uint16_t length; /* Of its body, which is padded to WEFT_PACKET_ALIGNMENT. */
	uint8_t type;
	uint8_t wants_ack;
	uint32_t ack; /* How many bytes of the peer's stream the sender has read. */
};

#define WEFT_LONGEST_RUN WEFT_MIB

/* A striped run's pieces take turns on the stripes. */
#define WEFT_STRIPE_PIECE (128 * WEFT_KIB)
#define WEFT_UNSTRIPED UINT32_MAX

/* It counts as one send for each WEFT_SEND_PAYLOAD, and one for the rest. */
struct weft_wire_run {
	struct weft_header header; /* Of the first of those, but for its length. */
	uint32_t length;
	uint32_t first_stripe;
};

struct weft_stripe_offer {
	uint64_t token[2];
	uint16_t port, count;
	struct weft_routes routes;
};

static inline uint32_t weft_frame_size(const struct weft_frame *frame)
{
	return (uint32_t)(sizeof(*frame) + weft_align_up(frame->length, WEFT_PACKET_ALIGNMENT));
}

/* Positions in a stream wrap. */
static inline bool weft_has_reached(uint32_t position, uint32_t mark)
{
	return (int32_t)(position - mark) >= 0;
}
