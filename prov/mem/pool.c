/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/mem/pool.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "weft/base/log.h"

#define HUGE_PAGE_SIZE (2 * WEFT_MIB)
#define WORD_BITS 64

void weft_pool_init(struct weft_pool *pool, const struct weft_pool_attr *attr)
{
	size_t alignment = weft_max(attr->alignment, sizeof(struct weft_pool_label));

	/* Each label sits in the padding at the end of the entry before it. */
	*pool = (struct weft_pool){
		.attr = *attr,
		.first_offset = alignment,
		.stride =
			weft_align_up(attr->entry_size + sizeof(struct weft_pool_label), alignment),
		.region_shift = weft_log2_ceil(attr->region_entries)};
	pool->position_mask = ((size_t)1 << pool->region_shift) - 1;
	if (!attr->max_entries || attr->max_entries > UINT32_MAX)
		pool->attr.max_entries = UINT32_MAX;
}

static void *entry_address(const struct weft_pool *pool, size_t index)
{
	size_t position = index & pool->position_mask;
	char *base = pool->regions[index >> pool->region_shift]->base;

	return base + pool->first_offset + position * pool->stride;
}

void *weft_pool_at(const struct weft_pool *pool, size_t index)
{
	if (index >= pool->entry_count)
		return NULL;
	void *entry = entry_address(pool, index);
	return weft_pool_label(entry)->generation & 1 ? entry : NULL;
}

WEFT_HOT void *weft_pool_resolve(const struct weft_pool *pool, weft_handle handle)
{
	void *entry = weft_pool_at(pool, (uint32_t)handle);

	return entry && weft_pool_handle(entry) == handle ? entry : NULL;
}

static size_t words_for(size_t bits)
{
	return (bits + WORD_BITS - 1) / WORD_BITS;
}

void *weft_pool_take_lowest(struct weft_pool *pool)
{
	size_t group = 0, word, index;

	/* One step of this loop passes over 4,096 entries. */
	while (!pool->free_words[group])
		group++;
	word = group * WORD_BITS + weft_lowest_bit(pool->free_words[group]);
	index = word * WORD_BITS + weft_lowest_bit(pool->free_bits[word]);
	pool->free_bits[word] &= pool->free_bits[word] - 1;
	if (!pool->free_bits[word])
		pool->free_words[group] &= pool->free_words[group] - 1;
	return entry_address(pool, index);
}

WEFT_NOINLINE void weft_pool_mark_free(struct weft_pool *pool, size_t index)
{
	size_t word = index / WORD_BITS;

	pool->free_bits[word] |= (uint64_t)1 << index % WORD_BITS;
	pool->free_words[word / WORD_BITS] |= (uint64_t)1 << word % WORD_BITS;
}

void weft_pool_report_double_release(const struct weft_pool *pool, size_t index)
{
	weft_warn(FI_LOG_CORE, "bug: entry %zu of pool \"%s\" was released twice", index,
		  pool->attr.name);
}

static bool grow_bitmap(uint64_t **bitmap, size_t old_bits, size_t new_bits)
{
	size_t old_words = words_for(old_bits), new_words = words_for(new_bits);
	uint64_t *grown = reallocarray(*bitmap, new_words, sizeof(*grown));

	if (!grown)
		return false;
	memset(grown + old_words, 0, (new_words - old_words) * sizeof(*grown));
	*bitmap = grown;
	return true;
}

static bool grow_free_set(struct weft_pool *pool, size_t capacity)
{
	if (pool->attr.order == WEFT_POOL_LOWEST_INDEX)
		return grow_bitmap(&pool->free_bits, pool->table_capacity, capacity) &&
		       grow_bitmap(&pool->free_words, words_for(pool->table_capacity),
				   words_for(capacity));
	void **stack = reallocarray(pool->free_stack, capacity, sizeof(void *));
	if (stack)
		pool->free_stack = stack;
	return stack;
}

/* Makes room in the tables for one more region. Tables that are too large do no harm. */
static bool grow_tables(struct weft_pool *pool)
{
	size_t capacity = weft_max(2 * pool->table_capacity, (size_t)1 << pool->region_shift);

	if (pool->entry_count < pool->table_capacity)
		return true;
	struct weft_pool_region **regions =
		reallocarray(pool->regions, capacity >> pool->region_shift, sizeof(void *));
	if (!regions)
		return false;
	pool->regions = regions;
	if (!grow_free_set(pool, capacity))
		return false;
	pool->table_capacity = capacity;
	return true;
}

static bool map_pages(struct weft_pool_region *region, size_t size, size_t page_size, int flags)
{
	region->size = weft_align_up(size, page_size);
	region->base = mmap(NULL, region->size, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
	return region->base != MAP_FAILED;
}

/* Tries reserved huge pages, then transparent ones, and says nothing if it gets neither. */
static bool map_region(struct weft_pool_region *region, size_t size)
{
	const int huge_flags = MAP_HUGETLB | (int)weft_log2_ceil(HUGE_PAGE_SIZE) << MAP_HUGE_SHIFT;
	bool large = size >= HUGE_PAGE_SIZE;

	if (large && map_pages(region, size, HUGE_PAGE_SIZE, huge_flags))
		return true;
	if (!map_pages(region, size, (size_t)sysconf(_SC_PAGESIZE), 0))
		return false;
	if (large)
		madvise(region->base, region->size, MADV_HUGEPAGE);
	return true;
}

static void free_region(struct weft_pool_region *region)
{
	ASAN_UNPOISON_MEMORY_REGION(region->base, region->size);
	munmap(region->base, region->size);
	free(region);
}

static void add_entries(struct weft_pool *pool, struct weft_pool_region *region, size_t count)
{
	size_t first = pool->entry_count;

	pool->regions[first >> pool->region_shift] = region;
	pool->entry_count += count;
	/* Backwards, so that the stack too hands out a new region from its start. */
	for (size_t index = first + count; index-- > first;) {
		void *entry = entry_address(pool, index);

		*weft_pool_label(entry) = (struct weft_pool_label){region, (uint32_t)index, 1};
		if (pool->attr.entry_added)
			pool->attr.entry_added(pool->attr.context, entry);
		weft_pool_put(entry);
	}
}

int weft_pool_grow(struct weft_pool *pool)
{
	size_t count = weft_min((size_t)1 << pool->region_shift,
				pool->attr.max_entries - pool->entry_count);
	int status = 0;

	if (!count || !grow_tables(pool))
		return -FI_ENOMEM;
	struct weft_pool_region *region = calloc(1, sizeof(*region));
	if (!region || !map_region(region, pool->first_offset + count * pool->stride)) {
		free(region);
		weft_alert(FI_LOG_CORE, "no memory for pool \"%s\"", pool->attr.name);
		return -FI_ENOMEM;
	}
	region->pool = pool;
	if (pool->attr.region_added)
		status = pool->attr.region_added(pool->attr.context, region);
	if (status) {
		free_region(region);
		return status;
	}
	add_entries(pool, region, count);
	return 0;
}

size_t weft_pool_destroy(struct weft_pool *pool)
{
	size_t leaks = weft_pool_in_use(pool);

	if (leaks)
		weft_warn(FI_LOG_CORE, "bug: pool \"%s\" leaked %zu entries", pool->attr.name,
			  leaks);
	for (size_t i = 0; i << pool->region_shift < pool->entry_count; i++) {
		if (pool->attr.region_released)
			pool->attr.region_released(pool->attr.context, pool->regions[i]);
		free_region(pool->regions[i]);
	}
	free(pool->regions);
	free(pool->free_stack);
	free(pool->free_bits);
	free(pool->free_words);
	return leaks;
}
