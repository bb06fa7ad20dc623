/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/region.h"

#include <rdma/fi_errno.h>

void weft_memory_init(struct weft_memory *memory, size_t cache_entries, size_t cache_bytes)
{
	weft_cache_init(&memory->cache, cache_entries, cache_bytes);
	memory->backend_count = 0;
	WEFT_POOL_INIT_FOR(&memory->regions, struct weft_region);
}

void weft_memory_destroy(struct weft_memory *memory)
{
	weft_cache_destroy(&memory->cache);
	weft_pool_destroy(&memory->regions);
}

int weft_memory_add_backend(struct weft_memory *memory, struct weft_backend *backend)
{
	if (memory->backend_count == WEFT_MAX_BACKENDS)
		return -FI_ENOSPC;
	backend->slot = memory->backend_count++;
	memory->backends[backend->slot] = backend;
	return 0;
}

struct weft_region *weft_region_create(struct weft_memory *memory, const void *base, size_t length,
				       unsigned access)
{
	struct weft_region *region = weft_pool_get(&memory->regions);

	if (region)
		*region = (struct weft_region){.memory = memory,
					       .base = (char *)base,
					       .length = length,
					       .access = access,
					       .references = 1};
	return region;
}

static void detach(struct weft_region *region, unsigned slots)
{
	region->attached &= ~slots;
	for (; slots; slots &= slots - 1) {
		struct weft_backend *backend = region->memory->backends[weft_lowest_bit(slots)];

		backend->detach(backend, &region->slots[backend->slot]);
	}
}

int weft_region_attach(struct weft_region *region, unsigned slots)
{
	unsigned before = region->attached;

	for (slots &= ~before; slots; slots &= slots - 1) {
		struct weft_backend *backend = region->memory->backends[weft_lowest_bit(slots)];
		int status = backend->attach(backend, region, &region->slots[backend->slot]);

		if (status) {
			detach(region, region->attached & ~before);
			return status;
		}
		region->attached |= 1U << backend->slot;
	}
	return 0;
}

void weft_region_release(struct weft_region *region)
{
	if (--region->references)
		return;
	detach(region, region->attached);
	weft_pool_put(region);
}

struct weft_region *weft_region_register(struct weft_memory *memory,
					 const struct weft_backend *backend, const void *base,
					 size_t length, unsigned access)
{
	struct weft_region *region = weft_region_create(memory, base, length, access);

	if (!region || !weft_region_attach(region, 1U << backend->slot))
		return region;
	weft_region_release(region);
	return NULL;
}

static struct weft_region *reuse(struct weft_region *region, const struct weft_backend *backend)
{
	weft_region_hold(region);
	if (!weft_region_attach(region, 1U << backend->slot))
		return region;
	weft_region_release(region);
	return NULL;
}

struct weft_region *weft_region_acquire(struct weft_memory *memory,
					const struct weft_backend *backend, const void *base,
					size_t length, unsigned access, weft_handle offered)
{
	struct weft_region *region = weft_pool_resolve(&memory->regions, offered);
	bool cacheable = false;

	if (region && weft_region_covers(region, base, length, access) && reuse(region, backend))
		return region;
	region = weft_cache_find(&memory->cache, base, length, access, &cacheable);
	if (region)
		return reuse(region, backend);
	region = weft_region_register(memory, backend, base, length, access);
	if (region && cacheable)
		weft_cache_insert(&memory->cache, region);
	return region;
}
