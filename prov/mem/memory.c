/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/mem/memory.h"

#include <rdma/fi_errno.h>

#define BUSY_RETRY_MS 100

void weft_memory_init(struct weft_memory *memory, size_t cache_entries, size_t cache_bytes)
{
	pthread_mutex_init(&memory->mutex, NULL);
	weft_cache_init(&memory->cache, cache_entries, cache_bytes);
	memory->backend_count = 0;
	memory->must_trim = false;
	weft_trimmer_init(&memory->trimmer);
	WEFT_POOL_INIT_FOR(&memory->regions, struct weft_region, &memory->trimmer);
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
	backend->memory = memory;
	backend->slot = memory->backend_count++;
	memory->backends[backend->slot] = backend;
	return 0;
}

/* Another worker may be registering for milliseconds, and refreshes the cache itself. */
void weft_memory_refresh(struct weft_memory *memory)
{
	if (pthread_mutex_trylock(&memory->mutex))
		return;
	weft_cache_refresh(&memory->cache);
	pthread_mutex_unlock(&memory->mutex);
}

uint64_t weft_memory_trim(struct weft_memory *memory, uint64_t now_ms)
{
	memory->must_trim = false;
	if (pthread_mutex_trylock(&memory->mutex))
		return now_ms + BUSY_RETRY_MS;
	uint64_t next_ms = weft_trimmer_run(&memory->trimmer, now_ms);
	pthread_mutex_unlock(&memory->mutex);
	return next_ms;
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
					size_t length, unsigned access, weft_handle descriptor,
					enum weft_uncached uncached)
{
	struct weft_region *region = weft_pool_resolve(&memory->regions, descriptor);
	struct weft_cache_memo *memo = NULL;

	if (region && weft_region_covers(region, base, length, access) && reuse(region, backend))
		return region;
	region = weft_cache_find(&memory->cache, base, length, access, &memo);
	if (region)
		return reuse(region, backend);
	if (!memo && uncached == WEFT_STAGE)
		return NULL;
	region = weft_region_register(memory, backend, base, length, access);
	if (region && memo)
		weft_cache_insert(&memory->cache, region, memo);
	else if (memo)
		weft_cache_refuse(memo);
	return region;
}

bool weft_mrs_acquire(struct weft_mrs *mrs, const struct weft_backend *backend,
		      const struct weft_iov *buffer, size_t length, const struct weft_descs *descs,
		      unsigned access, enum weft_uncached uncached)
{
	bool acquired = true;

	if (length > WEFT_MAX_STAGED)
		uncached = WEFT_REGISTER;
	pthread_mutex_lock(&backend->memory->mutex);
	for (mrs->count = 0; acquired && mrs->count < buffer->count; mrs->count++) {
		const struct iovec *piece = &buffer->iov[mrs->count];
		size_t used = weft_min(piece->iov_len, length);

		mrs->regions[mrs->count] =
			used ? weft_region_acquire(backend->memory, backend, piece->iov_base, used,
						   access, descs->regions[mrs->count], uncached)
			     : NULL;
		acquired = !used || mrs->regions[mrs->count];
		length -= used;
	}
	pthread_mutex_unlock(&backend->memory->mutex);
	if (!acquired)
		weft_mrs_release(mrs);
	return acquired;
}

void weft_mrs_release(struct weft_mrs *mrs)
{
	while (mrs->count) {
		struct weft_region *region = mrs->regions[--mrs->count];
		pthread_mutex_t *mutex = region ? &region->memory->mutex : NULL;

		if (!region)
			continue;
		pthread_mutex_lock(mutex);
		weft_region_release(region);
		pthread_mutex_unlock(mutex);
	}
}

void weft_mrs_share(const struct weft_mrs *mrs, unsigned slots, uint32_t keys[][WEFT_MAX_BACKENDS])
{
	for (size_t i = 0; i < mrs->count; i++) {
		struct weft_region *region = mrs->regions[i];

		if (!region)
			continue;
		pthread_mutex_lock(&region->memory->mutex);
		weft_region_share(region, slots, keys[i]);
		pthread_mutex_unlock(&region->memory->mutex);
	}
}

bool weft_region_local_key(struct weft_region *region, const struct weft_backend *backend,
			   uint32_t *key)
{
	pthread_mutex_lock(&region->memory->mutex);
	bool is_attached = !weft_region_attach(region, 1U << backend->slot);
	*key = region->slots[backend->slot].local_key;
	pthread_mutex_unlock(&region->memory->mutex);
	return is_attached;
}
