/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/mem/memory.h"

#include <rdma/fi_errno.h>

#include "weft/mem/sealed.h"

#define BUSY_RETRY_MS 100

static void drop_losses(struct weft_memory *memory)
{
	struct weft_monitor_entry *entry;

	while ((entry = weft_monitor_next_lost(&memory->monitor))) {
		struct weft_region *region = WEFT_CONTAINER(entry, struct weft_region, watch);

		if (entry->purpose == WEFT_WATCH_FOR_CACHE)
			weft_cache_drop(&memory->cache, region);
		else
			weft_region_mark_stale(region);
	}
}

static void collect(struct weft_monitor_client *client)
{
	struct weft_memory *memory = WEFT_CONTAINER(client, struct weft_memory, monitor);

	pthread_mutex_lock(&memory->mutex);
	drop_losses(memory);
	pthread_mutex_unlock(&memory->mutex);
}

void weft_memory_init(struct weft_memory *memory, const struct weft_settings *settings)
{
	pthread_mutex_init(&memory->mutex, NULL);
	weft_monitor_join(&memory->monitor, settings->monitor, collect);
	weft_cache_init(&memory->cache, &memory->monitor, settings->cache_entries,
			weft_settings_cache_size(settings));
	memory->follows_regions = settings->follow_regions;
	memory->loses_pages_at_fork = false;
	weft_list_init(&memory->fork_node);
	memory->backend_count = 0;
	memory->ignores_aliases = false;
	memory->hmem = NULL;
	memory->sealed = (struct weft_tree){0};
	memory->bounce = NULL;
	memory->must_trim = false;
	weft_trimmer_init(&memory->trimmer);
	WEFT_POOL_INIT_FOR(&memory->regions, struct weft_region, &memory->trimmer);
}

void weft_memory_destroy(struct weft_memory *memory)
{
	weft_memory_unguard(memory);
	pthread_mutex_lock(&memory->mutex);
	weft_cache_clear(&memory->cache);
	weft_sealed_destroy(memory);
	pthread_mutex_unlock(&memory->mutex);
	weft_monitor_leave(&memory->monitor);
	weft_pool_destroy(&memory->regions);
}

int weft_memory_add_backend(struct weft_memory *memory, struct weft_backend *backend)
{
	if (memory->backend_count == WEFT_MAX_BACKENDS)
		return -FI_ENOSPC;
	backend->memory = memory;
	memory->ignores_aliases |= backend->ignores_aliases;
	backend->slot = memory->backend_count++;
	memory->backends[backend->slot] = backend;
	return 0;
}

/* Another worker may be registering for milliseconds. */
void weft_memory_refresh(struct weft_memory *memory)
{
	if (pthread_mutex_trylock(&memory->mutex))
		return;
	weft_cache_check_next(&memory->cache, memory->hmem->ops);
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

static struct weft_region *described_by(struct weft_memory *memory, weft_handle descriptor,
					const void *base, size_t length, unsigned access)
{
	struct weft_region *region = weft_pool_resolve(&memory->regions, descriptor);

	return region && region->tenure != WEFT_REGION_OURS &&
			       weft_region_covers(region, base, length, access)
		       ? region
		       : NULL;
}

struct weft_region *weft_region_acquire(struct weft_memory *memory,
					const struct weft_backend *backend, const void *base,
					size_t length, unsigned access, weft_handle descriptor,
					enum weft_uncached uncached)
{
	struct weft_region *region = described_by(memory, descriptor, base, length, access);
	bool can_keep = false;

	drop_losses(memory);
	if (region && weft_region_use_open(region, backend, weft_range_of(base, length)))
		return region;
	region = weft_cache_find(&memory->cache, base, length, access, &can_keep);
	if (region)
		return weft_region_reuse(region, backend);
	if (!can_keep && uncached == WEFT_STAGE)
		return NULL;
	region = weft_region_register(memory, backend, base, length, access);
	if (region && can_keep)
		weft_cache_insert(&memory->cache, region);
	else if (can_keep)
		weft_monitor_refuse(weft_range_of(base, length));
	return region;
}

/* A buffer may span mappings that are replaced one by one, and one id would not tell of that. */
static bool is_one_allocation(struct weft_hmem *hmem, const struct weft_region *region)
{
	struct weft_allocation last;

	return !weft_hmem_locate(hmem, region->base + region->length - 1, &last) &&
	       last.id == region->allocation.id;
}

static struct weft_region *register_on_device(const struct weft_backend *backend,
					      const struct iovec *piece, unsigned access,
					      const struct weft_allocation *allocation)
{
	struct weft_memory *memory = backend->memory;
	struct weft_region *region =
		weft_region_create(memory, piece->iov_base, piece->iov_len, access);

	if (!region)
		return NULL;
	region->allocation = *allocation;
	if (weft_region_attach(region, 1U << backend->slot)) {
		weft_region_release(region);
		return NULL;
	}
	if (is_one_allocation(memory->hmem, region))
		weft_cache_insert_on_device(&memory->cache, region);
	return region;
}

static struct weft_region *acquire_on_device(const struct weft_backend *backend,
					     const struct iovec *piece, uint8_t gpu,
					     unsigned access, weft_handle descriptor)
{
	struct weft_memory *memory = backend->memory;
	struct weft_region *region =
		described_by(memory, descriptor, piece->iov_base, piece->iov_len, access);
	struct weft_allocation allocation;

	if (region && weft_region_reuse(region, backend))
		return region;
	if (weft_hmem_is_sealed(memory->hmem, gpu)) {
		region = weft_sealed_find(memory, piece, access);
		return region ? weft_region_reuse(region, backend) : NULL;
	}
	if (weft_hmem_locate(memory->hmem, piece->iov_base, &allocation) ||
	    allocation.gpu == WEFT_HOST)
		return NULL;
	region = weft_cache_find_on_device(&memory->cache, piece->iov_base, piece->iov_len, access,
					   allocation.id);
	return region ? weft_region_reuse(region, backend)
		      : register_on_device(backend, piece, access, &allocation);
}

/* A stale descriptor says nothing. One for a dma-buf without addresses moves the piece to ours. */
static const struct weft_region *region_of(struct weft_memory *memory, struct iovec *piece,
					   weft_handle descriptor)
{
	const struct weft_region *region = weft_pool_resolve(&memory->regions, descriptor);
	void *base = (void *)((uintptr_t)piece->iov_base + (region ? region->shift : 0));

	if (!described_by(memory, descriptor, base, piece->iov_len, 0))
		return weft_sealed_find(memory, piece, 0);
	piece->iov_base = base;
	return region;
}

/* False if only the driver can tell. */
static bool recall_gpu(struct weft_memory *memory, struct iovec *piece, weft_handle descriptor,
		       uint8_t *gpu)
{
	const struct weft_hmem *hmem = memory->hmem;

	if (!descriptor && (hmem->needs_descriptors || !hmem->has_foreign))
		return hmem->needs_descriptors;
	pthread_mutex_lock(&memory->mutex);
	const struct weft_region *region = region_of(memory, piece, descriptor);
	if (region)
		*gpu = region->allocation.gpu;
	pthread_mutex_unlock(&memory->mutex);
	return region || hmem->forbids_driver;
}

int weft_memory_locate(struct weft_memory *memory, struct weft_iov *buffer,
		       const struct weft_descs *descs)
{
	for (size_t i = 0; i < buffer->count; i++) {
		weft_handle descriptor =
			descs ? descs->regions[i] : (uintptr_t)WEFT_UNKNOWN_DESCRIPTOR;
		struct iovec *piece = &buffer->iov[i];
		struct weft_allocation allocation;

		if (!piece->iov_len || recall_gpu(memory, piece, descriptor, &buffer->gpus[i]))
			continue;
		int status = weft_hmem_locate(memory->hmem, piece->iov_base, &allocation);
		if (status)
			return status;
		buffer->gpus[i] = allocation.gpu;
	}
	return 0;
}

bool weft_mrs_acquire(struct weft_mrs *mrs, const struct weft_backend *backend,
		      const struct weft_iov *buffer, size_t length, const struct weft_descs *descs,
		      unsigned access, enum weft_uncached uncached)
{
	bool acquired = true;

	if (length > WEFT_MAX_STAGED || buffer->on_device)
		uncached = WEFT_REGISTER;
	pthread_mutex_lock(&backend->memory->mutex);
	for (mrs->count = 0; acquired && mrs->count < buffer->count; mrs->count++) {
		size_t i = mrs->count;
		struct iovec used = {buffer->iov[i].iov_base,
				     weft_min(buffer->iov[i].iov_len, length)};

		if (!used.iov_len)
			mrs->regions[i] = NULL;
		else if (buffer->gpus[i] != WEFT_HOST)
			mrs->regions[i] = acquire_on_device(backend, &used, buffer->gpus[i], access,
							    descs->regions[i]);
		else
			mrs->regions[i] = weft_region_acquire(backend->memory, backend,
							      used.iov_base, used.iov_len, access,
							      descs->regions[i], uncached);
		acquired = !used.iov_len || mrs->regions[i];
		length -= used.iov_len;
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

void weft_mrs_share(const struct weft_mrs *mrs, unsigned slots, struct weft_iov *pieces,
		    uint32_t keys[][WEFT_MAX_BACKENDS])
{
	for (size_t i = 0; i < mrs->count; i++) {
		struct weft_region *region = mrs->regions[i];

		if (!region)
			continue;
		pthread_mutex_lock(&region->memory->mutex);
		weft_region_share(region, slots, keys[i]);
		pthread_mutex_unlock(&region->memory->mutex);
		pieces->iov[i].iov_base =
			(void *)(uintptr_t)weft_region_address(region, pieces->iov[i].iov_base);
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
