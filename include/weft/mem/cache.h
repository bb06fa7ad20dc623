/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The registration cache: keeps regions of watched memory registered after their use.
 *
 * A region is exactly the buffer that was asked for, and is never widened or merged, so that a key
 * which a peer has seen opens nothing else. Device memory is not watched; its entries are checked
 * against their allocation's id. The memory's mutex guards the cache.
 */
#pragma once

#include "weft/mem/region.h"

struct weft_cache {
	struct weft_monitor_client *monitor;
	size_t max_entries, max_bytes;
	struct weft_tree by_range;
	_Atomic size_t count; /* Workers glance at it without the mutex. */
	size_t bytes;
	struct weft_list by_age;

	struct weft_list on_device; /* In the order in which they are to be checked. */

	uint64_t hits, misses;
};

void weft_cache_init(struct weft_cache *cache, struct weft_monitor_client *monitor,
		     size_t max_entries, size_t max_bytes);
void weft_cache_clear(struct weft_cache *cache);

/* An operation that still uses the region keeps it registered until it ends. */
void weft_cache_drop(struct weft_cache *cache, struct weft_region *region);

/*
 * A region that covers the buffer, with no reference added, or NULL. After a miss, *can_keep says
 * whether the buffer is worth inserting.
 */
struct weft_region *weft_cache_find(struct weft_cache *cache, const void *base, size_t length,
				    unsigned access, bool *can_keep);

/* Keeps a region that has just been registered, with a reference of its own, if it can. */
void weft_cache_insert(struct weft_cache *cache, struct weft_region *region);

/* The same two for device memory. A region must lie within its allocation. */
struct weft_region *weft_cache_find_on_device(struct weft_cache *cache, const void *base,
					      size_t length, unsigned access, uint64_t id);
void weft_cache_insert_on_device(struct weft_cache *cache, struct weft_region *region);

/* Drops one entry if its allocation is gone. A registration keeps freed device memory taken. */
void weft_cache_check_next(struct weft_cache *cache, const struct weft_gpu_ops *ops);

/* Drops the entries that nobody else uses. Returns true if there were any. */
bool weft_cache_shed(struct weft_cache *cache);
