/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The registration cache: keeps regions of watched memory registered after their use.
 *
 * A region is exactly the buffer that was asked for, and is never widened or merged, so that a key
 * which a peer has seen opens nothing else. The memory's mutex guards the cache.
 */
#pragma once

#include "weft/mem/monitor.h"
#include "weft/mem/region.h"

#define WEFT_CACHE_MAPPINGS 16

struct weft_cache {
	size_t max_entries, max_bytes;
	struct weft_tree by_range;
	_Atomic size_t count; /* Workers glance at it without the mutex. */
	size_t bytes;
	struct weft_list by_age;

	uint64_t cursor; /* In the monitor's log. */
	/* Spares most misses a look at the mappings. */
	struct weft_range watched[WEFT_CACHE_MAPPINGS];
	size_t next_watched;

	uint64_t hits, misses;
};

void weft_cache_init(struct weft_cache *cache, size_t max_entries, size_t max_bytes);
void weft_cache_destroy(struct weft_cache *cache);

/* Drops the entries whose pages have gone, which unpins those. */
void weft_cache_refresh(struct weft_cache *cache);

/*
 * A region that covers the buffer, with no reference added, or NULL. After a miss, *cacheable says
 * whether a region that is registered from now on may be inserted.
 */
struct weft_region *weft_cache_find(struct weft_cache *cache, const void *base, size_t length,
				    unsigned access, bool *cacheable);

/* Takes a reference of its own. */
void weft_cache_insert(struct weft_cache *cache, struct weft_region *region);

/* Drops the entries that nobody else uses. Returns true if there were any. */
bool weft_cache_shed(struct weft_cache *cache);
