/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A trim learns what is not needed without any help from get and put. It moves all free entries
 * from the stack to the set of resting ones, and a get that finds the stack empty wakes the lowest
 * of those. So the work gathers in the first regions, and a region that still rests as a whole at
 * the next trim has not been used in between.
 */
#include "weft/mem/pool.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "weft/base/log.h"
#include "weft/mem/pages.h"

/* At most this much of a huge page is left over. */
#define BLOCK_SIZE (64 * WEFT_KIB)

/* The regions that a pool adds while it is smaller than this are never given back. */
#define KEPT_SIZE (256 * WEFT_KIB)

/* From this size on, a pool grows by huge pages. */
#define LARGE_SIZE (4 * WEFT_MIB)

#define pool_of(member) WEFT_CONTAINER(member, struct weft_pool, trimmable)

static void *entry_address(const struct weft_pool *pool, size_t index)
{
	return pool->blocks[index >> pool->block_shift].first +
	       (index & pool->position_mask) * pool->stride;
}

static void *entry_in_region(const struct weft_pool_region *region, size_t position)
{
	return (char *)region->base + region->pool->first_offset + position * region->pool->stride;
}

void *weft_pool_at(const struct weft_pool *pool, size_t index)
{
	if (index >= pool->entry_count || !pool->blocks[index >> pool->block_shift].first)
		return NULL;
	void *entry = entry_address(pool, index);
	return weft_pool_label(entry)->generation & 1 ? entry : NULL;
}

WEFT_HOT void *weft_pool_resolve(const struct weft_pool *pool, weft_handle handle)
{
	void *entry = weft_pool_at(pool, (uint32_t)handle);

	return entry && weft_pool_handle(entry) == handle ? entry : NULL;
}

WEFT_NOINLINE void *weft_pool_take_lowest(struct weft_pool *pool)
{
	return entry_address(pool, weft_bitset_take_lowest(&pool->free_set));
}

WEFT_NOINLINE void weft_pool_mark_free(struct weft_pool *pool, size_t index)
{
	weft_bitset_add(&pool->free_set, index);
}

void weft_pool_report_double_release(const struct weft_pool *pool, size_t index)
{
	weft_warn(FI_LOG_CORE, "bug: entry %zu of pool \"%s\" was released twice", index,
		  pool->attr.name);
}

static bool resize_stack(struct weft_pool *pool, size_t size)
{
	void **stack = reallocarray(pool->free_stack, size, sizeof(void *));

	if (!stack)
		return false;
	pool->free_stack = stack;
	pool->stack_size = size;
	return true;
}

static bool extend_blocks(struct weft_pool *pool, size_t count)
{
	struct weft_pool_block *blocks = reallocarray(pool->blocks, count, sizeof(*blocks));

	if (!blocks)
		return false;
	pool->blocks = blocks;
	while (pool->block_count < count)
		blocks[pool->block_count++] = (struct weft_pool_block){0};
	return true;
}

/* Tables that are too large do no harm. */
static bool reserve_tables(struct weft_pool *pool, size_t entries)
{
	size_t size = (size_t)1 << weft_max(weft_log2_ceil(entries), pool->block_shift);
	size_t blocks = size >> pool->block_shift;

	return (blocks <= pool->block_count || extend_blocks(pool, blocks)) &&
	       weft_bitset_reserve(&pool->free_set, size) &&
	       (entries <= pool->stack_size || pool->attr.order != WEFT_POOL_LAST_FREED ||
		resize_stack(pool, size));
}

static struct weft_pool_region *map_region(struct weft_pool *pool, size_t entries, bool huge)
{
	struct weft_pool_region *region = malloc(sizeof(*region));

	if (!region)
		return NULL;
	*region = (struct weft_pool_region){
		.pool = pool,
		.size = huge ? WEFT_HUGE_PAGE_SIZE : pool->first_offset + entries * pool->stride,
		.quiet = huge || pool->starved,
		.kept = pool->capacity * pool->stride < KEPT_SIZE,
		.entries = entries};
	region->base =
		huge ? weft_pages_map_huge(pool->attr.region_added) : weft_pages_map(&region->size);
	if (region->base)
		return region;
	free(region);
	return NULL;
}

static void unmap_region(struct weft_pool_region *region)
{
	ASAN_UNPOISON_MEMORY_REGION(region->base, region->size);
	munmap(region->base, region->size);
	free(region);
}

/* Gives the region the lowest indices that are vacant. Its entries are then all in use. */
static void label_entries(struct weft_pool *pool, struct weft_pool_region *region)
{
	for (size_t position = 0; position < region->entries; position++) {
		void *entry = entry_in_region(region, position);
		size_t offset = position & pool->position_mask;

		if (!offset) {
			while (pool->blocks[pool->next_block].first)
				pool->next_block++;
			pool->blocks[pool->next_block].first = entry;
		}
		size_t index = pool->next_block << pool->block_shift | offset;
		*weft_pool_label(entry) = (struct weft_pool_label){
			region, (uint32_t)index, pool->blocks[pool->next_block].generation + 1};
		pool->entry_count = weft_max(pool->entry_count, index + 1);
	}
}

static void add_entries(struct weft_pool *pool, struct weft_pool_region *region)
{
	label_entries(pool, region);
	pool->capacity += region->entries;
	/* Backwards, so that the stack too hands out a new region from its start. */
	for (size_t position = region->entries; position--;) {
		void *entry = entry_in_region(region, position);

		if (pool->attr.entry_added)
			pool->attr.entry_added(pool->attr.context, entry);
		weft_pool_put(entry);
	}
}

static int add_region(struct weft_pool *pool, size_t entries, bool huge)
{
	struct weft_pool_region *region = reserve_tables(pool, pool->capacity + entries)
						  ? map_region(pool, entries, huge)
						  : NULL;

	if (!region) {
		if (!huge && !pool->starved)
			weft_alert(FI_LOG_CORE, "no memory for pool \"%s\"", pool->attr.name);
		return -FI_ENOMEM;
	}
	int status =
		pool->attr.region_added ? pool->attr.region_added(pool->attr.context, region) : 0;
	if (status) {
		unmap_region(region);
		return status;
	}
	add_entries(pool, region);
	weft_list_append(&pool->regions, &region->node);
	if (pool->attr.trimmer && !region->kept)
		weft_list_include(&pool->attr.trimmer->members, &pool->trimmable.node);
	return 0;
}

static bool add_huge_region(struct weft_pool *pool)
{
	size_t entries =
		(WEFT_HUGE_PAGE_SIZE - pool->first_offset) / pool->stride & ~pool->position_mask;

	return pool->capacity * pool->stride >= LARGE_SIZE &&
	       entries >= pool->attr.region_entries &&
	       entries <= pool->attr.max_entries - pool->capacity &&
	       !add_region(pool, entries, true);
}

static void wake_entry(struct weft_pool *pool)
{
	void *entry = weft_pool_take_lowest(pool);

	weft_pool_region(entry)->resting--;
	pool->resting--;
	pool->free_stack[pool->free_count++] = entry;
}

WEFT_NOINLINE int weft_pool_grow(struct weft_pool *pool)
{
	size_t entries =
		weft_min(pool->attr.region_entries, pool->attr.max_entries - pool->capacity);

	if (pool->resting) {
		wake_entry(pool);
		return 0;
	}
	if (!entries)
		return -FI_ENOMEM;
	/* Where memory is short, a small region may still be had. */
	int status = add_huge_region(pool) ? 0 : add_region(pool, entries, false);
	pool->starved = status;
	return status;
}

static void release_region(struct weft_pool *pool, struct weft_pool_region *region)
{
	if (pool->attr.region_released)
		pool->attr.region_released(pool->attr.context, region);
	weft_list_remove(&region->node);
	unmap_region(region);
}

/* Gives up the indices of a region whose entries all rest. */
static void vacate_blocks(struct weft_pool *pool, const struct weft_pool_region *region)
{
	for (size_t position = 0; position < region->entries; position++) {
		const struct weft_pool_label *label =
			weft_pool_label(entry_in_region(region, position));
		size_t number = label->index >> pool->block_shift;
		struct weft_pool_block *block = &pool->blocks[number];

		/* Generations wrap round, so the later of two is the one that is less far ahead. */
		if ((int32_t)(label->generation - block->generation) > 0)
			block->generation = label->generation;
		block->first = NULL;
		pool->next_block = weft_min(pool->next_block, number);
		weft_bitset_remove(&pool->free_set, label->index);
	}
	pool->capacity -= region->entries;
	pool->resting -= region->entries;
	while (!pool->blocks[(pool->entry_count - 1) >> pool->block_shift].first)
		pool->entry_count = (pool->entry_count - 1) & ~pool->position_mask;
}

static bool is_spare(const struct weft_pool_region *region)
{
	return !region->kept && region->resting == region->entries;
}

static void rest_free_entries(struct weft_pool *pool)
{
	pool->has_spare_region = false;
	pool->resting += pool->free_count;
	while (pool->free_count) {
		const struct weft_pool_label *label =
			weft_pool_label(pool->free_stack[--pool->free_count]);

		weft_bitset_add(&pool->free_set, label->index);
		label->region->resting++;
		pool->has_spare_region |= is_spare(label->region);
	}
}

/* All free entries rest, so the next is the lowest, and the oldest region has that if it has any.
 */
static void move_standby(struct weft_pool *pool, char **standby)
{
	const struct weft_pool_region *oldest =
		WEFT_CONTAINER(pool->regions.next, struct weft_pool_region, node);
	char *old = *standby;

	if (!old || weft_pool_region(old)->kept || !oldest->resting)
		return;
	*standby = memcpy(weft_pool_get(pool), old, pool->attr.entry_size);
	weft_pool_put(old);
}

static void trim(struct weft_trimmable *member)
{
	struct weft_pool *pool = pool_of(member);

	WEFT_FOREACH(struct weft_pool_region, region, &pool->regions, node) {
		if (!is_spare(region))
			continue;
		vacate_blocks(pool, region);
		release_region(pool, region);
	}
	if (WEFT_CONTAINER(pool->regions.prev, struct weft_pool_region, node)->kept)
		weft_list_remove(&member->node);
	rest_free_entries(pool);
	if (pool->attr.standby)
		move_standby(pool, pool->attr.standby);
	if (pool->capacity <= pool->stack_size / 4)
		resize_stack(pool, pool->capacity);
}

static bool has_slack(const struct weft_trimmable *member)
{
	return pool_of(member)->free_count || pool_of(member)->has_spare_region;
}

void weft_pool_init(struct weft_pool *pool, const struct weft_pool_attr *attr)
{
	size_t alignment = weft_max(attr->alignment, sizeof(struct weft_pool_label));

	/* Each label sits in the padding at the end of the entry before it. */
	*pool = (struct weft_pool){
		.attr = *attr,
		.first_offset = alignment,
		.stride =
			weft_align_up(attr->entry_size + sizeof(struct weft_pool_label), alignment),
		.block_shift = weft_log2_ceil(attr->region_entries),
		.trimmable = {.trim = trim, .has_slack = has_slack}};
	pool->attr.region_entries = (size_t)1 << pool->block_shift;
	while (pool->block_shift && pool->stride << pool->block_shift > BLOCK_SIZE)
		pool->block_shift--;
	pool->position_mask = ((size_t)1 << pool->block_shift) - 1;
	if (!attr->max_entries || attr->max_entries > UINT32_MAX)
		pool->attr.max_entries = UINT32_MAX;
	weft_list_init(&pool->regions);
	weft_list_init(&pool->trimmable.node);
}

size_t weft_pool_destroy(struct weft_pool *pool)
{
	size_t leaks = weft_pool_in_use(pool);

	if (leaks)
		weft_warn(FI_LOG_CORE, "bug: pool \"%s\" leaked %zu entries", pool->attr.name,
			  leaks);
	if (pool->capacity) {
		WEFT_FOREACH(struct weft_pool_region, region, &pool->regions, node)
			release_region(pool, region);
		weft_list_remove(&pool->trimmable.node);
	}
	free(pool->blocks);
	free(pool->free_stack);
	weft_bitset_destroy(&pool->free_set);
	return leaks;
}
