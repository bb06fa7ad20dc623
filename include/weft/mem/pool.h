/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The indexed buffer pool: entries of one size that never move, grown a region at a time.
 *
 * Each entry has a stable index and a generation count, which together make a handle. A handle can
 * go to a device or a peer and come back: a stale or forged one then resolves to NULL.
 * A pool has no lock of its own.
 */
#pragma once

#include "weft/base/compiler.h"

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
};

enum weft_pool_order {
	WEFT_POOL_LAST_FREED, /* The fastest, and the entry is likely to be in the cache. */
	WEFT_POOL_LOWEST_INDEX, /* Keeps the indices in use dense. */
};

struct weft_pool_attr {
	const char *name;
	size_t entry_size;
	size_t alignment; /* A power of two up to the page size; at least 16 is given. */
	size_t region_entries; /* Rounded up to a power of two. */
	size_t max_entries; /* 0 for no limit. */
	enum weft_pool_order order;

	/* The hooks are optional. An error from region_added undoes the growth. */
	int (*region_added)(void *context, struct weft_pool_region *region);
	void (*region_released)(void *context, struct weft_pool_region *region);
	/* What this writes lasts: the pool never stores anything in a free entry. */
	void (*entry_added)(void *context, void *entry);
	void *context;
};

/* Stands directly before each entry. */
struct weft_pool_label {
	struct weft_pool_region *region;
	uint32_t index;
	uint32_t generation; /* Odd while the entry is in use. */
};

struct weft_pool {
	size_t free_count;
	void **free_stack; /* For WEFT_POOL_LAST_FREED. */
	struct weft_pool_attr attr;

	/* For WEFT_POOL_LOWEST_INDEX: a bit for each free entry, and one for each word of those. */
	uint64_t *free_bits, *free_words;

	struct weft_pool_region **regions;
	size_t entry_count;
	size_t table_capacity; /* In entries. */
	size_t first_offset, stride;
	/* An index is a region's number, then a position in that region. */
	unsigned region_shift;
	size_t position_mask;
};

/* Allocates nothing. The pool must stay where it is from here on. */
void weft_pool_init(struct weft_pool *pool, const struct weft_pool_attr *attr);

/* Frees all memory. Entries still in use are logged as leaks, and their number is returned. */
size_t weft_pool_destroy(struct weft_pool *pool);

/* Adds a region. On failure the pool is as it was. */
int weft_pool_grow(struct weft_pool *pool);

/* The entry with this index if it is in use, else NULL. */
void *weft_pool_at(const struct weft_pool *pool, size_t index);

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
	return pool->entry_count - pool->free_count;
}

struct weft_pool_use {
	size_t bytes, bytes_in_use;
};

static inline void weft_pool_add_use(const struct weft_pool *pool, struct weft_pool_use *use)
{
	use->bytes += pool->entry_count * pool->stride;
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
#define WEFT_POOL_INIT_FOR(pool, type)                                              \
	weft_pool_init(pool, &(struct weft_pool_attr){.name = #type,                \
						      .entry_size = sizeof(type),   \
						      .alignment = WEFT_CACHE_LINE, \
						      .region_entries = 64})
