/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The registrations that let the device reach each piece of a caller's
 * buffer, and RDMA through them.
 */
#ifndef WEFT_ENGINE_PINS_H
#define WEFT_ENGINE_PINS_H

#include "state.h"

struct weft_pins {
	size_t count; /* 0 until the buffer is pinned. */
	struct weft_region *regions[WEFT_IOV_LIMIT];
};

/* The handles of the regions that the application offered, one for each piece. */
struct weft_offers {
	weft_handle regions[WEFT_IOV_LIMIT];
};

WEFT_INLINE void weft_offers_init(struct weft_offers *offers,
				  const struct weft_operation *operation)
{
	for (size_t i = 0; i < operation->count; i++)
		offers->regions[i] =
			operation->descriptors ? (uintptr_t)operation->descriptors[i] : 0;
}

/* Registers the first `length` bytes, all or nothing. Empty pieces get no region. */
bool weft_pins_take(struct weft_pins *pins, struct weft_engine *engine,
		    const struct weft_vector *buffer, size_t length,
		    const struct weft_offers *offers, unsigned access);
void weft_pins_drop(struct weft_pins *pins);

struct weft_transfer {
	const struct weft_vector *local;
	const struct weft_pins *pins;
	const struct weft_remote_buffer *remote;
	size_t length;
	bool writing;
};

/*
 * Posts requests from *posted bytes on, cut at the pieces' ends and the device's limit. The last
 * carries the ticket, if there is one. Returns false if the link ran out of room.
 */
bool weft_transfer_post(struct weft_peer *peer, const struct weft_transfer *transfer,
			size_t *posted, const struct weft_ticket *ticket);

#endif
