/* SPDX-License-Identifier: BSD-2-Clause */
#include "pins.h"

#include "peer.h"

bool weft_pins_take(struct weft_pins *pins, struct weft_engine *engine,
		    const struct weft_vector *buffer, size_t length,
		    const struct weft_offers *offers, unsigned access)
{
	const struct weft_backend *device = weft_verbs_backend(engine->verbs);

	for (pins->count = 0; pins->count < buffer->count; pins->count++) {
		const struct iovec *piece = &buffer->iov[pins->count];
		size_t used = weft_min(piece->iov_len, length);
		struct weft_region *region = NULL;

		if (used)
			region = weft_region_acquire(&engine->memory, device, piece->iov_base, used,
						     access, offers->regions[pins->count]);
		if (used && !region) {
			weft_pins_drop(pins);
			return false;
		}
		pins->regions[pins->count] = region;
		length -= used;
	}
	return true;
}

void weft_pins_drop(struct weft_pins *pins)
{
	for (; pins->count; pins->count--)
		if (pins->regions[pins->count - 1])
			weft_region_release(pins->regions[pins->count - 1]);
}

static struct weft_rdma piece_at(const struct weft_transfer *transfer, size_t offset, size_t limit)
{
	size_t local_offset = offset, remote_offset = offset;
	size_t local = weft_vector_seek(transfer->local, &local_offset);
	size_t remote = weft_vector_seek(&transfer->remote->vector, &remote_offset);
	const struct iovec *here = &transfer->local->iov[local],
			   *there = &transfer->remote->vector.iov[remote];

	return (struct weft_rdma){
		.local = (char *)here->iov_base + local_offset,
		.region = transfer->pins->regions[local],
		.remote_address = (uintptr_t)there->iov_base + remote_offset,
		.remote_key = transfer->remote->keys[remote],
		.length = weft_min(limit, weft_min(here->iov_len - local_offset,
						   there->iov_len - remote_offset)),
		.writing = transfer->writing,
	};
}

bool weft_transfer_post(struct weft_peer *peer, const struct weft_transfer *transfer,
			size_t *posted, const struct weft_ticket *ticket)
{
	size_t limit = weft_verbs_max_transfer(peer->endpoint->engine->verbs);

	while (*posted < transfer->length) {
		struct weft_rdma piece = piece_at(transfer, *posted, limit);

		/* Requests complete in order, so the last speaks for all. */
		if (!weft_verbs_transfer(peer->link, &piece,
					 *posted + piece.length == transfer->length ? ticket
										    : NULL))
			return false;
		*posted += piece.length;
	}
	return true;
}
