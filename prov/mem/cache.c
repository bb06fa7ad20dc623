/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/mem/cache.h"

#include <stdlib.h>
#include <string.h>

static struct weft_range range_of(const void *base, size_t length)
{
	return (struct weft_range){(uintptr_t)base, (uintptr_t)base + length};
}

/* The position of the first entry that starts beyond the address. */
static size_t position_after(const struct weft_cache *cache, const void *address)
{
	size_t low = 0, high = cache->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if ((uintptr_t)cache->by_base[middle]->base <= (uintptr_t)address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* An operation that still uses the region keeps it registered until it ends. */
static void drop(struct weft_cache *cache, struct weft_region *region)
{
	size_t position = position_after(cache, region->base) - 1;

	while (cache->by_base[position] != region)
		position--;
	cache->count--;
	memmove(&cache->by_base[position], &cache->by_base[position + 1],
		(cache->count - position) * sizeof(void *));
	cache->bytes -= region->length;
	if (!cache->count)
		cache->longest = 0;
	weft_list_remove(&region->cache_node);
	weft_region_release(region);
}

static void forget(struct weft_cache *cache, struct weft_range gone)
{
	WEFT_FOREACH(struct weft_region, region, &cache->by_age, cache_node)
		if (weft_ranges_overlap(gone, range_of(region->base, region->length)))
			drop(cache, region);
	for (size_t i = 0; i < WEFT_CACHE_MAPPINGS; i++)
		if (weft_ranges_overlap(gone, cache->watched[i]))
			cache->watched[i] = (struct weft_range){0};
}

void weft_cache_init(struct weft_cache *cache, size_t max_entries, size_t max_bytes)
{
	*cache = (struct weft_cache){.max_entries = max_entries, .max_bytes = max_bytes};
	weft_list_init(&cache->by_age);
}

void weft_cache_destroy(struct weft_cache *cache)
{
	forget(cache, (struct weft_range){0, UINTPTR_MAX});
	free(cache->by_base);
}

void weft_cache_refresh(struct weft_cache *cache)
{
	struct weft_range gone;

	while (weft_monitor_next(&cache->cursor, &gone))
		forget(cache, gone);
}

static struct weft_region *search(struct weft_cache *cache, const void *base, size_t length,
				  unsigned access)
{
	for (size_t position = position_after(cache, base); position--;) {
		struct weft_region *region = cache->by_base[position];

		if (weft_region_covers(region, base, length, access))
			return region;
		if ((uintptr_t)base - (uintptr_t)region->base >= cache->longest)
			break;
	}
	return NULL;
}

static bool watch(struct weft_cache *cache, struct weft_range range)
{
	for (size_t i = 0; i < WEFT_CACHE_MAPPINGS; i++)
		if (weft_range_contains(cache->watched[i], range))
			return true;
	if (!weft_monitor_watch(&range))
		return false;
	cache->watched[cache->next_watched++ % WEFT_CACHE_MAPPINGS] = range;
	return true;
}

struct weft_region *weft_cache_find(struct weft_cache *cache, const void *base, size_t length,
				    unsigned access, bool *cacheable)
{
	bool usable = cache->max_entries && length <= cache->max_bytes && weft_monitor_settled();
	struct weft_region *region = NULL;

	if (usable) {
		weft_cache_refresh(cache);
		region = search(cache, base, length, access);
	}
	if (region) {
		cache->hits++;
		weft_list_move(&cache->by_age, &region->cache_node);
		return region;
	}
	cache->misses++;
	*cacheable = usable && watch(cache, range_of(base, length));
	return NULL;
}

static void make_room(struct weft_cache *cache, const struct weft_region *newcomer)
{
	WEFT_FOREACH(struct weft_region, region, &cache->by_age, cache_node)
		if (cache->count >= cache->max_entries ||
		    cache->bytes + newcomer->length > cache->max_bytes ||
		    weft_region_covers(newcomer, region->base, region->length, region->access))
			drop(cache, region);
}

void weft_cache_insert(struct weft_cache *cache, struct weft_region *region)
{
	if (!cache->by_base)
		cache->by_base = calloc(cache->max_entries, sizeof(void *));
	if (!cache->by_base)
		return;
	make_room(cache, region);
	size_t position = position_after(cache, region->base);
	memmove(&cache->by_base[position + 1], &cache->by_base[position],
		(cache->count - position) * sizeof(void *));
	cache->by_base[position] = weft_region_hold(region);
	cache->count++;
	cache->bytes += region->length;
	cache->longest = weft_max(cache->longest, region->length);
	weft_list_append(&cache->by_age, &region->cache_node);
}

bool weft_cache_shed(struct weft_cache *cache)
{
	size_t before = cache->count;

	WEFT_FOREACH(struct weft_region, region, &cache->by_age, cache_node)
		if (region->references == 1)
			drop(cache, region);
	return cache->count < before;
}
