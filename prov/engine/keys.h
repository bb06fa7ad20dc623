/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds exposed memory by its key: here for the target, and in the catalogue for its peers. */
#ifndef WEFT_ENGINE_KEYS_H
#define WEFT_ENGINE_KEYS_H

#include "weft/exposure.h"
#include "weft/hash.h"
#include "wire.h"

struct weft_exposure {
	struct weft_list node;
	struct weft_engine *engine;
	uint64_t key;
	char *base;
	uint64_t origin; /* What peers call the first byte. */
	size_t length;
	uint64_t access;
	struct weft_region *region; /* NULL unless the application keeps the pages in place. */
	struct weft_counter *writes;
	struct weft_wire_listing *listing; /* NULL if it is not in the catalogue. */
	size_t transfers;
};

struct weft_keys {
	struct weft_hash by_key;
	struct weft_pool exposures;
	uint64_t serial;
	/* For provider keys on a device: what peers read to check a key without our help. */
	struct weft_wire_listing *catalogue;
	struct weft_region *catalogue_region;
};

void weft_keys_init(struct weft_keys *keys);
void weft_keys_destroy(struct weft_keys *keys);
struct weft_exposure *weft_keys_find(const struct weft_keys *keys, uint64_t key);

/* The catalogue's registered region, or NULL if the domain cannot have one. */
const struct weft_region *weft_keys_catalogue(struct weft_engine *engine);

#endif
