/* SPDX-License-Identifier: BSD-2-Clause */
/* Size classes: pools whose entry sizes are powers of two, under a top class of any size. */
#pragma once

#include "weft/mem/pool.h"

#define WEFT_POOL_SET_MAX_CLASSES 16

struct weft_pool_set {
	size_t max_size;
	unsigned min_shift;
	unsigned class_count;
	struct weft_pool pools[WEFT_POOL_SET_MAX_CLASSES];
};

/*
 * attr->entry_size is the size of the top class. A region of any class takes about `region_size`
 * bytes, in place of attr->region_entries. The smallest class is raised if there would be too many.
 */
void weft_pool_set_init(struct weft_pool_set *set, const struct weft_pool_attr *attr,
			size_t min_size, size_t region_size);

/* Returns the number of leaked entries. */
size_t weft_pool_set_destroy(struct weft_pool_set *set);

/* The pool with the smallest entries that hold `size` bytes, or NULL if there is none. */
static inline struct weft_pool *weft_pool_set_choose(struct weft_pool_set *set, size_t size)
{
	if (weft_unlikely(size > set->max_size))
		return NULL;
	return &set->pools[weft_max(weft_log2_ceil(size), set->min_shift) - set->min_shift];
}

/* Release the entry with weft_pool_put. */
static inline void *weft_pool_set_get(struct weft_pool_set *set, size_t size)
{
	struct weft_pool *pool = weft_pool_set_choose(set, size);

	return pool ? weft_pool_get(pool) : NULL;
}
