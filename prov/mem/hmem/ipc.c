/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/mem/ipc.h"

#include <stdlib.h>

#define MOST_MAPPINGS 64

struct mapping {
	struct weft_list node;
	uint64_t base, size, id; /* As the peer has them. */
	uint64_t opened; /* 0 if the handle was refused, which is worth remembering too. */
	struct weft_hmem *hmem;
	struct weft_gpu *gpu;
	bool used_since_trim;
};

static bool contains(const struct weft_ipc_handle *handle, const struct iovec *piece)
{
	uint64_t offset = (uintptr_t)piece->iov_base - handle->base;

	return offset <= handle->size && piece->iov_len <= handle->size - offset;
}

bool weft_ipc_export(struct weft_hmem *hmem, const struct weft_iov *buffer,
		     struct weft_ipc_handle *handle)
{
	struct weft_allocation allocation;

	if (buffer->count != 1 || weft_hmem_locate(hmem, buffer->iov->iov_base, &allocation) ||
	    allocation.gpu == WEFT_HOST || allocation.is_managed)
		return false;
	*handle = (struct weft_ipc_handle){
		.base = allocation.base, .size = allocation.size, .id = allocation.id};
	return contains(handle, buffer->iov) &&
	       !hmem->ops->export_ipc(weft_hmem_gpu(hmem, allocation.gpu), allocation.base,
				      handle->bytes);
}

static void drop(struct weft_ipc_cache *cache, struct mapping *mapping)
{
	if (mapping->opened)
		mapping->hmem->ops->close_ipc(mapping->gpu, mapping->opened);
	weft_list_remove(&mapping->node);
	free(mapping);
	if (!--cache->count)
		weft_list_remove(&cache->trimmable.node);
}

/* What the peer has freed stays taken on its device for as long as we have it open. */
static void trim(struct weft_trimmable *member)
{
	struct weft_ipc_cache *cache = WEFT_CONTAINER(member, struct weft_ipc_cache, trimmable);

	WEFT_FOREACH(struct mapping, mapping, &cache->mappings, node) {
		if (mapping->used_since_trim)
			mapping->used_since_trim = false;
		else
			drop(cache, mapping);
	}
}

static bool has_slack(WEFT_UNUSED const struct weft_trimmable *member)
{
	return true;
}

void weft_ipc_cache_init(struct weft_ipc_cache *cache, struct weft_trimmer *trimmer)
{
	*cache = (struct weft_ipc_cache){.trimmer = trimmer,
					 .trimmable = {.trim = trim, .has_slack = has_slack}};
	weft_list_init(&cache->mappings);
	weft_list_init(&cache->trimmable.node);
}

static void drop_oldest(struct weft_ipc_cache *cache, size_t kept)
{
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that drop unlinks the first. */
	WEFT_FOREACH(struct mapping, mapping, &cache->mappings, node)
		if (cache->count > kept)
			drop(cache, mapping);
}

void weft_ipc_cache_empty(struct weft_ipc_cache *cache)
{
	drop_oldest(cache, 0);
}

/* Another allocation in the same place has been freed, and the driver would refuse to open both. */
static struct mapping *find(struct weft_ipc_cache *cache, const struct weft_gpu *gpu,
			    const struct weft_ipc_handle *handle)
{
	WEFT_FOREACH(struct mapping, mapping, &cache->mappings, node) {
		if (mapping->id == handle->id && mapping->gpu == gpu)
			return mapping;
		if (mapping->id != handle->id && mapping->base < handle->base + handle->size &&
		    handle->base < mapping->base + mapping->size)
			drop(cache, mapping);
	}
	return NULL;
}

static struct mapping *open_mapping(struct weft_ipc_cache *cache, struct weft_hmem *hmem,
				    struct weft_gpu *gpu, const struct weft_ipc_handle *handle)
{
	struct mapping *mapping = malloc(sizeof(*mapping));

	if (!mapping)
		return NULL;
	drop_oldest(cache, MOST_MAPPINGS - 1);
	*mapping = (struct mapping){.base = handle->base,
				    .size = handle->size,
				    .id = handle->id,
				    .hmem = hmem,
				    .gpu = gpu};
	hmem->ops->open_ipc(gpu, handle->bytes, &mapping->opened);
	weft_list_init(&mapping->node);
	weft_list_include(&cache->trimmer->members, &cache->trimmable.node);
	cache->count++;
	return mapping;
}

const void *weft_ipc_reach(struct weft_ipc_cache *cache, struct weft_hmem *hmem,
			   const struct weft_iov *buffer, const struct weft_ipc_handle *handle,
			   const struct iovec *piece)
{
	struct weft_gpu *gpu = weft_hmem_gpu_of(hmem, buffer);

	if (!contains(handle, piece))
		return NULL;
	struct mapping *mapping = find(cache, gpu, handle);
	if (!mapping)
		mapping = open_mapping(cache, hmem, gpu, handle);
	if (!mapping)
		return NULL;
	mapping->used_since_trim = true;
	weft_list_move(&cache->mappings, &mapping->node);
	if (!mapping->opened)
		return NULL;
	return (const void *)(uintptr_t)(mapping->opened + (uintptr_t)piece->iov_base -
					 handle->base);
}

int weft_ipc_copy(struct weft_hmem *hmem, const struct weft_iov *buffer, const char *from)
{
	struct weft_gpu *gpu = weft_hmem_gpu_of(hmem, buffer);
	int status = 0;

	for (size_t i = 0; !status && i < buffer->count; from += buffer->iov[i++].iov_len)
		status =
			hmem->ops->copy(gpu, buffer->iov[i].iov_base, from, buffer->iov[i].iov_len);
	return hmem->ops->wait(gpu) ? -FI_EIO : status;
}
