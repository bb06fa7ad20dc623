/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The registration cache: keeps regions of watched memory registered after their use.
 *
 * A region is exactly the buffer that was asked for, and is never widened or merged, so that a key
 * which a peer has seen opens nothing else. Device memory is not watched; its entries are checked
 * against their allocation's id. The memory's mutex guards the cache.
 */
#pragma once

#include "weft/mem/monitor.h"
#include "weft/mem/region.h"

#define WEFT_CACHE_MEMOS 16
#define WEFT_CACHE_MEMO_USES 100

/* What a look at the mappings has shown. It spares most misses another. */
struct weft_cache_memo {
	struct weft_mappings mappings;
	bool watched;
	unsigned uses; /* Nothing tells when unwatched mappings go, so a refusal wears out. */
};

struct weft_cache {
	size_t max_entries, max_bytes;
	struct weft_tree by_range;
	_Atomic size_t count; /* Workers glance at it without the mutex. */
	size_t bytes;
	struct weft_list by_age;

	struct weft_list on_device; /* In the order in which they are to be checked. */
	_Atomic uint64_t cursor; /* In the monitor's log. Workers glance at this too. */
	struct weft_cache_memo memos[WEFT_CACHE_MEMOS];
	size_t next_memo;

	uint64_t hits, misses;
};

void weft_cache_init(struct weft_cache *cache, size_t max_entries, size_t max_bytes);
void weft_cache_destroy(struct weft_cache *cache);

/* Drops the entries whose pages have gone, which unpins those. */
void weft_cache_refresh(struct weft_cache *cache);

/*
 * A region that covers the buffer, with no reference added, or NULL. After a miss, *memo is what
 * inserting the buffer takes, or NULL if it cannot be kept. That lasts until the next call.
 */
struct weft_region *weft_cache_find(struct weft_cache *cache, const void *base, size_t length,
				    unsigned access, struct weft_cache_memo **memo);

/* Keeps a region that has just been registered, with a reference of its own, if it can. */
void weft_cache_insert(struct weft_cache *cache, struct weft_region *region,
		       struct weft_cache_memo *memo);

/* The same two for device memory. A region must lie within its allocation. */
struct weft_region *weft_cache_find_on_device(struct weft_cache *cache, const void *base,
					      size_t length, unsigned access, uint64_t id);
void weft_cache_insert_on_device(struct weft_cache *cache, struct weft_region *region);

/* Drops one entry if its allocation is gone. A registration keeps freed device memory taken. */
void weft_cache_check_next(struct weft_cache *cache, const struct weft_gpu_ops *ops);

/* For a buffer that could not be registered, so that the next try does not look it up again. */
void weft_cache_refuse(struct weft_cache_memo *memo);

/* Drops the entries that nobody else uses. Returns true if there were any. */
bool weft_cache_shed(struct weft_cache *cache);
