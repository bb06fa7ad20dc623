/* SPDX-License-Identifier: BSD-2-Clause */
/* Answers to the requests that want one. They come in order, so they name no request. */
#pragma once

#include "weft/proto/request.h"

/* The acknowledgements that we owe. Those of one round of progress share a packet. */
struct weft_acks {
	struct weft_pending pending;
	uint32_t owed;
};

void weft_acks_init(struct weft_acks *acks);

/* Both answer the peer's oldest request: with success, or with a refusal or a result. */
void weft_ack(struct weft_session *session, struct weft_acks *acks);
void weft_reply(struct weft_session *session, struct weft_acks *acks, enum weft_cause cause,
		const void *result, size_t length);

/* Like all handlers of packets, these return false for a malformed one. */
bool weft_on_ack(struct weft_session *session, uint32_t count);
bool weft_on_reply(struct weft_session *session, const struct weft_header *header,
		   const void *payload);
