/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/mem/cache.h"

#define region_at(node) WEFT_CONTAINER(node, struct weft_region, by_range)

void weft_cache_drop(struct weft_cache *cache, struct weft_region *region)
{
	cache->count--;
	cache->bytes -= region->length;
	weft_tree_remove(&cache->by_range, &region->by_range);
	weft_list_remove(&region->cache_node);
	weft_list_remove(&region->check_node);
	weft_monitor_remove(&region->watch);
	weft_region_release(region);
}

void weft_cache_init(struct weft_cache *cache, struct weft_monitor_client *monitor,
		     size_t max_entries, size_t max_bytes)
{
	*cache = (struct weft_cache){
		.monitor = monitor, .max_entries = max_entries, .max_bytes = max_bytes};
	weft_list_init(&cache->by_age);
	weft_list_init(&cache->on_device);
}

void weft_cache_clear(struct weft_cache *cache)
{
	WEFT_FOREACH(struct weft_region, region, &cache->by_age, cache_node)
		weft_cache_drop(cache, region);
}

static struct weft_region *hit(struct weft_cache *cache, struct weft_region *region)
{
	cache->hits++;
	weft_list_move(&cache->by_age, &region->cache_node);
	return region;
}

struct weft_region *weft_cache_find(struct weft_cache *cache, const void *base, size_t length,
				    unsigned access, bool *can_keep)
{
	struct weft_range buffer = weft_range_of(base, length);
	struct weft_region *region = weft_region_search(&cache->by_range, base, length, access);
	enum weft_pages_verdict verdict = region && region->allocation.gpu == WEFT_HOST
						  ? weft_monitor_check(&region->watch, buffer)
						  : WEFT_PAGES_CHANGED;

	if (verdict == WEFT_PAGES_SAME)
		return hit(cache, region);
	if (region && verdict == WEFT_PAGES_CHANGED)
		weft_cache_drop(cache, region);
	cache->misses++;
	*can_keep = verdict == WEFT_PAGES_CHANGED && cache->max_entries &&
		    length <= cache->max_bytes &&
		    weft_monitor_admits(cache->monitor, buffer, WEFT_WATCH_FOR_CACHE);
	return NULL;
}

static void make_room(struct weft_cache *cache, const struct weft_region *newcomer)
{
	struct weft_range range = weft_region_range(newcomer);
	struct weft_tree_query covered = {range.start, range.end, 0, range.end};

	WEFT_TREE_FOREACH(node, &cache->by_range, &covered)
		if (!(region_at(node)->access & ~newcomer->access))
			weft_cache_drop(cache, region_at(node));
	WEFT_FOREACH(struct weft_region, region, &cache->by_age, cache_node) {
		if (cache->count < cache->max_entries &&
		    cache->bytes + newcomer->length <= cache->max_bytes)
			break;
		weft_cache_drop(cache, region);
	}
}

static void keep(struct weft_cache *cache, struct weft_region *region)
{
	struct weft_range range = weft_region_range(region);

	make_room(cache, weft_region_hold(region));
	cache->count++;
	cache->bytes += region->length;
	region->by_range = (struct weft_tree_node){.start = range.start, .end = range.end};
	weft_tree_insert(&cache->by_range, &region->by_range);
	weft_list_append(&cache->by_age, &region->cache_node);
	weft_list_init(&region->check_node);
}

void weft_cache_insert(struct weft_cache *cache, struct weft_region *region)
{
	if (weft_monitor_add(cache->monitor, &region->watch, weft_region_range(region),
			     WEFT_WATCH_FOR_CACHE))
		keep(cache, region);
}

struct weft_region *weft_cache_find_on_device(struct weft_cache *cache, const void *base,
					      size_t length, unsigned access, uint64_t id)
{
	struct weft_region *region;

	while ((region = weft_region_search(&cache->by_range, base, length, access))) {
		if (region->allocation.gpu != WEFT_HOST && region->allocation.id == id)
			return hit(cache, region);
		weft_cache_drop(cache, region);
	}
	cache->misses++;
	return NULL;
}

void weft_cache_insert_on_device(struct weft_cache *cache, struct weft_region *region)
{
	if (!cache->max_entries || region->length > cache->max_bytes)
		return;
	keep(cache, region);
	weft_list_append(&cache->on_device, &region->check_node);
}

void weft_cache_check_next(struct weft_cache *cache, const struct weft_gpu_ops *ops)
{
	struct weft_region *region =
		WEFT_LIST_FIRST(&cache->on_device, struct weft_region, check_node);
	struct weft_allocation now;

	if (!region)
		return;
	if (ops->locate(region->base, &now) || now.gpu == WEFT_HOST ||
	    now.id != region->allocation.id)
		weft_cache_drop(cache, region);
	else
		weft_list_move(&cache->on_device, &region->check_node);
}

bool weft_cache_shed(struct weft_cache *cache)
{
	size_t before = cache->count;

	WEFT_FOREACH(struct weft_region, region, &cache->by_age, cache_node)
		if (region->references == 1)
			weft_cache_drop(cache, region);
	return cache->count < before;
}
