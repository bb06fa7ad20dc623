/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The indexed buffer pool: entries of one size that never move, grown a region at a time.
 *
 * Each entry has a stable index and a generation count, which together make a handle. A handle can
 * go to a device or a peer and come back: a stale or forged one then resolves to NULL.
 * A large pool grows by huge pages, and one with a trimmer gives back the regions that go unused.
 * A pool has no lock of its own.
 */
#pragma once

#include "weft/base/trim.h"
#include "weft/mem/bitset.h"

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)(address), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)(address), (void)(size))
#endif

/* Never 0, so 0 can stand for no entry. */
typedef uint64_t weft_handle;

struct weft_pool;

struct weft_pool_region {
	struct weft_pool *pool;
	void *base;
	size_t size;
	void *context; /* For the hooks; a NIC's registration goes here. */
	bool quiet; /* If adding it fails, that is no news, and a hook should log nothing. */
	bool kept; /* No trim takes it. */
	size_t entries, resting;
	struct weft_list node;
};

/* A run of indices that one region has, or that is vacant. */
struct weft_pool_block {
	char *first; /* NULL if vacant. */
	uint32_t generation; /* The latest that any earlier entry with one of its indices had. */
};

enum weft_pool_order {
	WEFT_POOL_LAST_FREED, /* The fastest, and the entry is likely to be in the cache. */
	WEFT_POOL_LOWEST_INDEX, /* Keeps the indices in use dense. */
};

struct weft_pool_attr {
	const char *name;
	size_t entry_size;
	size_t alignment; /* A power of two up to the page size; at least 16 is given. */
	size_t region_entries; /* While the pool is small. Rounded up to a power of two. */
	size_t max_entries; /* 0 for no limit. */
	enum weft_pool_order order;

	/* The hooks are optional. An error from region_added undoes the growth. */
	int (*region_added)(void *context, struct weft_pool_region *region);
	void (*region_released)(void *context, struct weft_pool_region *region);
	/* What this writes lasts: the pool never stores anything in a free entry. */
	void (*entry_added)(void *context, void *entry);
	void *context;

	struct weft_trimmer *trimmer; /* Optional, and only for WEFT_POOL_LAST_FREED. */
	/*
	 * Optional: where the owner holds an entry ready for its next use. Lest that alone keep a
	 * region, a trim may exchange it for another with the same bytes.
	 */
	char **standby;
};

/* Stands directly before each entry. */
struct weft_pool_label {
	struct weft_pool_region *region;
	uint32_t index;
	uint32_t generation; /* Odd while the entry is in use. */
};

struct weft_pool {
	size_t free_count; /* Without those that rest. */
	void **free_stack; /* For WEFT_POOL_LAST_FREED. */
	struct weft_pool_attr attr;

	/* An index is a block's number, then a position in that block. */
	struct weft_pool_block *blocks;
	size_t entry_count; /* All indices are below this, though some may be vacant. */
	size_t first_offset, stride;
	unsigned block_shift;
	size_t position_mask;

	struct weft_list regions; /* Oldest first. */
	size_t capacity; /* The entries in those. */
	size_t stack_size, block_count;
	size_t next_block; /* None before it is vacant. */
	bool starved; /* The last attempt to grow failed, and has been logged. */

	/* The free entries under WEFT_POOL_LOWEST_INDEX; otherwise, those resting since a trim. */
	struct weft_bitset free_set;
	size_t resting;
	bool has_spare_region; /* The last trim left one with all its entries at rest. */
	struct weft_trimmable trimmable;
};

/* Allocates nothing. The pool must stay where it is from here on. */
void weft_pool_init(struct weft_pool *pool, const struct weft_pool_attr *attr);

/* Frees all memory. Entries still in use are logged as leaks, and their number is returned. */
size_t weft_pool_destroy(struct weft_pool *pool);

/* Raises free_count, with a new region if no entry rests. On failure the pool is as it was. */
int weft_pool_grow(struct weft_pool *pool);

/* The entry with this index if it is in use, else NULL. */
void *weft_pool_at(const struct weft_pool *pool, size_t index);

/* The first entry in use from *index on, which then moves past it, or NULL. */
static inline void *weft_pool_next(const struct weft_pool *pool, size_t *index)
{
	void *entry = NULL;

	while (!entry && *index < pool->entry_count)
		entry = weft_pool_at(pool, (*index)++);
	return entry;
}

/* The entry that the handle was made for if it has not been released since, else NULL. */
void *weft_pool_resolve(const struct weft_pool *pool, weft_handle handle);

/* The parts of weft_pool_get and weft_pool_put that are not worth inlining. */
void *weft_pool_take_lowest(struct weft_pool *pool);
void weft_pool_mark_free(struct weft_pool *pool, size_t index);
void weft_pool_report_double_release(const struct weft_pool *pool, size_t index);

static inline struct weft_pool_label *weft_pool_label(const void *entry)
{
	return (struct weft_pool_label *)entry - 1;
}

static inline size_t weft_pool_index(const void *entry)
{
	return weft_pool_label(entry)->index;
}

static inline struct weft_pool_region *weft_pool_region(const void *entry)
{
	return weft_pool_label(entry)->region;
}

static inline weft_handle weft_pool_handle(const void *entry)
{
	return (weft_handle)weft_pool_label(entry)->generation << 32 | weft_pool_index(entry);
}

static inline size_t weft_pool_in_use(const struct weft_pool *pool)
{
	return pool->capacity - pool->free_count - pool->resting;
}

struct weft_pool_use {
	size_t bytes, bytes_in_use;
};

static inline void weft_pool_add_use(const struct weft_pool *pool, struct weft_pool_use *use)
{
	use->bytes += pool->capacity * pool->stride;
	use->bytes_in_use += weft_pool_in_use(pool) * pool->stride;
}

WEFT_INLINE void *weft_pool_hand_out(struct weft_pool *pool, void *entry)
{
	weft_pool_label(entry)->generation++;
	ASAN_UNPOISON_MEMORY_REGION(entry, pool->attr.entry_size);
	return entry;
}

/* For a caller that knows the pool to be WEFT_POOL_LAST_FREED, and to have a free entry. */
WEFT_INLINE void *weft_pool_pop(struct weft_pool *pool)
{
	return weft_pool_hand_out(pool, pool->free_stack[--pool->free_count]);
}

/* Returns NULL if the pool is at its maximum or cannot grow. */
WEFT_INLINE void *weft_pool_get(struct weft_pool *pool)
{
	if (weft_unlikely(!pool->free_count) && weft_pool_grow(pool))
		return NULL;
	if (weft_likely(pool->attr.order == WEFT_POOL_LAST_FREED))
		return weft_pool_pop(pool);
	pool->free_count--;
	return weft_pool_hand_out(pool, weft_pool_take_lowest(pool));
}

/* The counterpart of weft_pool_pop, for a caller that also knows the entry to be in use. */
WEFT_INLINE void weft_pool_push(struct weft_pool *pool, void *entry)
{
	weft_pool_label(entry)->generation++;
	ASAN_POISON_MEMORY_REGION(entry, pool->attr.entry_size);
	pool->free_stack[pool->free_count++] = entry;
}

/* Releasing an entry twice is logged and changes nothing. */
WEFT_INLINE void weft_pool_put(void *entry)
{
	struct weft_pool_label *label = weft_pool_label(entry);
	/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it misreads the label. */
	struct weft_pool *pool = label->region->pool;

	if (weft_unlikely(!(label->generation & 1))) {
		weft_pool_report_double_release(pool, label->index);
		return;
	}
	if (weft_likely(pool->attr.order == WEFT_POOL_LAST_FREED)) {
		weft_pool_push(pool, entry);
		return;
	}
	label->generation++;
	ASAN_POISON_MEMORY_REGION(entry, pool->attr.entry_size);
	weft_pool_mark_free(pool, label->index);
	pool->free_count++;
}

/* A plain pool of one type of structure. */
#define WEFT_POOL_INIT_FOR(pool, type, its_trimmer)                                 \
	weft_pool_init(pool, &(struct weft_pool_attr){.name = #type,                \
						      .entry_size = sizeof(type),   \
						      .alignment = WEFT_CACHE_LINE, \
						      .region_entries = 64,         \
						      .trimmer = (its_trimmer)})
