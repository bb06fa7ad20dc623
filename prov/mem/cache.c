/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/mem/cache.h"

#include "weft/mem/witness.h"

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
	weft_list_remove(&region->check_node);
	if (region->witness)
		weft_witness_destroy(region->witness, range_of(region->base, region->length));
	weft_region_release(region);
}

static void forget(struct weft_cache *cache, struct weft_range gone)
{
	struct weft_tree_query overlapping = {0, gone.end - 1, gone.start + 1, UINT64_MAX};

	WEFT_TREE_FOREACH(node, &cache->by_range, &overlapping)
		drop(cache, region_at(node));
	for (size_t i = 0; i < WEFT_CACHE_MEMOS; i++)
		if (weft_ranges_overlap(gone, cache->memos[i].mappings.range))
			cache->memos[i] = (struct weft_cache_memo){0};
}

void weft_cache_init(struct weft_cache *cache, size_t max_entries, size_t max_bytes)
{
	*cache = (struct weft_cache){.max_entries = max_entries, .max_bytes = max_bytes};
	weft_list_init(&cache->by_age);
	weft_list_init(&cache->on_device);
}

void weft_cache_destroy(struct weft_cache *cache)
{
	forget(cache, (struct weft_range){0, UINTPTR_MAX});
}

void weft_cache_refresh(struct weft_cache *cache)
{
	uint64_t cursor = cache->cursor;
	struct weft_range gone;

	while (weft_monitor_next(&cursor, &gone))
		forget(cache, gone);
	atomic_store_explicit(&cache->cursor, cursor, memory_order_relaxed);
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

static bool is_stale(const struct weft_region *region, struct weft_range part)
{
	return region->allocation.gpu != WEFT_HOST ||
	       (region->witness &&
		!weft_witness_vouches(region->witness, range_of(region->base, region->length),
				      part));
}

static bool refuses(const struct weft_cache_memo *memo)
{
	return memo->mappings.backing > weft_monitor_reach();
}

static struct weft_cache_memo *recall(struct weft_cache *cache, struct weft_range buffer)
{
	struct weft_cache_memo *memo;

	for (memo = cache->memos; memo < cache->memos + WEFT_CACHE_MEMOS; memo++)
		if (weft_range_contains(memo->mappings.range, buffer) &&
		    (memo->watched || (refuses(memo) && memo->uses++ < WEFT_CACHE_MEMO_USES)))
			return memo;
	memo = &cache->memos[cache->next_memo++ % WEFT_CACHE_MEMOS];
	*memo = (struct weft_cache_memo){.mappings = weft_find_mappings(buffer)};
	return memo;
}

static struct weft_cache_memo *admit(struct weft_cache *cache, struct weft_range buffer)
{
	struct weft_cache_memo *memo = weft_monitor_start() ? NULL : recall(cache, buffer);

	return memo && !refuses(memo) ? memo : NULL;
}

static struct weft_region *hit(struct weft_cache *cache, struct weft_region *region)
{
	cache->hits++;
	weft_list_move(&cache->by_age, &region->cache_node);
	return region;
}

struct weft_region *weft_cache_find(struct weft_cache *cache, const void *base, size_t length,
				    unsigned access, struct weft_cache_memo **memo)
{
	bool usable = cache->max_entries && length <= cache->max_bytes && weft_monitor_settled();
	struct weft_region *region = NULL;

	if (usable) {
		weft_cache_refresh(cache);
		region = search(cache, base, length, access);
	}
	if (region && !is_stale(region, range_of(base, length)))
		return hit(cache, region);
	if (region)
		drop(cache, region);
	cache->misses++;
	*memo = usable ? admit(cache, range_of(base, length)) : NULL;
	return NULL;
}

static bool watch(struct weft_region *region, struct weft_cache_memo *memo)
{
	struct weft_range buffer = range_of(region->base, region->length);

	if (!memo->watched && !weft_monitor_watch(buffer, &memo->mappings))
		return false;
	if (memo->mappings.backing != WEFT_SHARED)
		return true;
	region->witness = weft_witness_create(buffer);
	return region->witness;
}

void weft_cache_refuse(struct weft_cache_memo *memo)
{
	if (!memo->watched)
		memo->mappings.backing = WEFT_UNWATCHABLE;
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

static void keep(struct weft_cache *cache, struct weft_region *region)
{
	struct weft_range range = range_of(region->base, region->length);

	make_room(cache, weft_region_hold(region));
	cache->count++;
	cache->bytes += region->length;
	region->cache_range = (struct weft_tree_node){.start = range.start, .end = range.end};
	weft_tree_insert(&cache->by_range, &region->cache_range);
	weft_list_append(&cache->by_age, &region->cache_node);
	weft_list_init(&region->check_node);
}

void weft_cache_insert(struct weft_cache *cache, struct weft_region *region,
		       struct weft_cache_memo *memo)
{
	memo->watched = watch(region, memo);
	if (memo->watched)
		keep(cache, region);
	else
		weft_cache_refuse(memo);
}

struct weft_region *weft_cache_find_on_device(struct weft_cache *cache, const void *base,
					      size_t length, unsigned access, uint64_t id)
{
	struct weft_region *region;

	while ((region = search(cache, base, length, access))) {
		if (region->allocation.gpu != WEFT_HOST && region->allocation.id == id)
			return hit(cache, region);
		drop(cache, region);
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
		drop(cache, region);
	else
		weft_list_move(&cache->on_device, &region->check_node);
}

bool weft_cache_shed(struct weft_cache *cache)
{
	size_t before = cache->count;

	WEFT_FOREACH(struct weft_region, region, &cache->by_age, cache_node)
		if (region->references == 1)
			drop(cache, region);
	return cache->count < before;
}
