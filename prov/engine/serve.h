/* SPDX-License-Identifier: BSD-2-Clause */
/* The target's half of one-sided operations. */
#ifndef WEFT_ENGINE_SERVE_H
#define WEFT_ENGINE_SERVE_H

#include "peer.h"
#include "pins.h"

/* A peer's operation that has been checked against the exposures that it names. */
struct weft_visit {
	struct weft_list node; /* In the engine's visits, while a long transfer lasts. */
	struct weft_peer *peer;
	uint64_t flags; /* Those of a completion at the target. */
	uint64_t data;
	struct weft_vector memory;
	struct weft_offers offers;
	/* One for each piece; NULL for an empty one. */
	struct weft_exposure *exposures[WEFT_IOV_LIMIT];
};

/* Takes any of the packets that start an operation. Returns false for a malformed one. */
bool weft_serve(struct weft_peer *peer, const struct weft_header *header, const void *payload);

/* Reports and frees the visit of a long transfer. */
void weft_serve_finish(struct weft_visit *visit, struct weft_failure failure);

/* Lets the transfers on this memory finish, or after the linger time ends their links. */
void weft_serve_end_transfers(struct weft_exposure *exposure);

#endif
