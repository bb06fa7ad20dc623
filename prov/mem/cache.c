/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/mem/cache.h"

#define region_at(node) WEFT_CONTAINER(node, struct weft_region, cache_range)

static struct weft_range range_of(const void *base, size_t length)
{
	return (struct weft_range){(uintptr_t)base, (uintptr_t)base + length};
}

/* An operation that still uses the region keeps it registered until it ends. */
static void drop(struct weft_cache *cache, struct weft_region *region)
{
	cache->count--;
	cache->bytes -= region->length;
	weft_tree_remove(&cache->by_range, &region->cache_range);
	weft_list_remove(&region->cache_node);
	weft_region_release(region);
}

static void forget(struct weft_cache *cache, struct weft_range gone)
{
	struct weft_tree_query overlapping = {0, gone.end - 1, gone.start + 1, UINT64_MAX};

	WEFT_TREE_FOREACH(node, &cache->by_range, &overlapping)
		drop(cache, region_at(node));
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
	struct weft_range buffer = range_of(base, length);
	struct weft_tree_query covering = {0, buffer.start, buffer.end, UINT64_MAX};
	struct weft_tree_node *node = weft_tree_last_match(&cache->by_range, &covering);

	while (node && !weft_region_covers(region_at(node), base, length, access))
		node = weft_tree_previous_match(node, &covering);
	return node ? region_at(node) : NULL;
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
	struct weft_range range = range_of(newcomer->base, newcomer->length);
	struct weft_tree_query covered = {range.start, range.end, 0, range.end};

	WEFT_TREE_FOREACH(node, &cache->by_range, &covered)
		if (!(region_at(node)->access & ~newcomer->access))
			drop(cache, region_at(node));
	WEFT_FOREACH(struct weft_region, region, &cache->by_age, cache_node) {
		if (cache->count < cache->max_entries &&
		    cache->bytes + newcomer->length <= cache->max_bytes)
			break;
		drop(cache, region);
	}
}

void weft_cache_insert(struct weft_cache *cache, struct weft_region *region)
{
	struct weft_range range = range_of(region->base, region->length);

	make_room(cache, weft_region_hold(region));
	cache->count++;
	cache->bytes += region->length;
	region->cache_range = (struct weft_tree_node){.start = range.start, .end = range.end};
	weft_tree_insert(&cache->by_range, &region->cache_range);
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
