/* SPDX-License-Identifier: BSD-2-Clause */
#include "pins.h"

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
