/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/mem/ipc.h"

#include <stdlib.h>

struct weft_ipc_mapping {
	struct weft_list node;
	uint64_t base, size, id; /* As the peer has them. */
	uint64_t opened; /* 0 if the handle was refused, which is worth remembering too. */
	struct weft_hmem *hmem;
	struct weft_gpu_stamp stamp;
	size_t copies;
	bool is_lasting, used_since_trim;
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

/* The last copy that uses it drops it again. */
static void drop(struct weft_ipc_mapping *mapping)
{
	weft_list_remove(&mapping->node);
	mapping->is_lasting = false;
	if (mapping->copies)
		return;
	if (mapping->opened && weft_hmem_has_kept(mapping->hmem, mapping->stamp))
		mapping->hmem->ops->close_ipc(mapping->stamp.gpu, mapping->opened);
	free(mapping);
}

/* Closing may wait for a kernel, so it is not done once the driver is forbidden. */
static void trim(struct weft_trimmable *member)
{
	struct weft_ipc_cache *cache = WEFT_CONTAINER(member, struct weft_ipc_cache, trimmable);

	WEFT_FOREACH(struct weft_ipc_mapping, mapping, &cache->mappings, node) {
		if (mapping->used_since_trim || mapping->hmem->forbids_driver)
			mapping->used_since_trim = false;
		else
			drop(mapping);
	}
	if (weft_list_empty(&cache->mappings))
		weft_list_remove(&cache->trimmable.node);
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

void weft_ipc_cache_empty(struct weft_ipc_cache *cache)
{
	WEFT_FOREACH(struct weft_ipc_mapping, mapping, &cache->mappings, node)
		drop(mapping);
	weft_list_remove(&cache->trimmable.node);
}

/* A relay in the same place has gone in a reset, and the driver would refuse to open both. */
static bool is_obsolete(const struct weft_ipc_mapping *mapping,
			const struct weft_ipc_handle *handle)
{
	return (mapping->id != handle->id && mapping->base < handle->base + handle->size &&
		handle->base < mapping->base + mapping->size) ||
	       !weft_hmem_has_kept(mapping->hmem, mapping->stamp);
}

static struct weft_ipc_mapping *find(struct weft_ipc_cache *cache, const struct weft_gpu *gpu,
				     const struct weft_ipc_handle *handle)
{
	WEFT_FOREACH(struct weft_ipc_mapping, mapping, &cache->mappings, node) {
		if (is_obsolete(mapping, handle))
			drop(mapping);
		else if (mapping->id == handle->id && mapping->stamp.gpu == gpu)
			return mapping;
	}
	return NULL;
}

static struct weft_ipc_mapping *open_mapping(struct weft_ipc_cache *cache, struct weft_hmem *hmem,
					     struct weft_gpu *gpu,
					     const struct weft_ipc_handle *handle)
{
	struct weft_ipc_mapping *mapping = malloc(sizeof(*mapping));

	if (!mapping)
		return NULL;
	*mapping = (struct weft_ipc_mapping){.base = handle->base,
					     .size = handle->size,
					     .id = handle->id,
					     .hmem = hmem,
					     .stamp = weft_gpu_stamp(gpu),
					     .is_lasting = handle->is_lasting};
	hmem->ops->open_ipc(gpu, handle->bytes, &mapping->opened);
	weft_list_append(&cache->mappings, &mapping->node);
	weft_list_include(&cache->trimmer->members, &cache->trimmable.node);
	return mapping;
}

const void *weft_ipc_reach(struct weft_ipc_copy *copy, struct weft_ipc_cache *cache,
			   struct weft_hmem *hmem, const struct weft_iov *buffer,
			   const struct weft_ipc_handle *handle, const struct iovec *piece)
{
	struct weft_gpu *gpu = weft_hmem_gpu_of(hmem, buffer);

	if (!contains(handle, piece))
		return NULL;
	struct weft_ipc_mapping *mapping = find(cache, gpu, handle);
	copy->mapping = mapping = mapping ? mapping : open_mapping(cache, hmem, gpu, handle);
	if (!mapping)
		return NULL;
	mapping->copies++;
	mapping->used_since_trim = true;
	if (!mapping->opened)
		return NULL;
	return (const void *)(uintptr_t)(mapping->opened + (uintptr_t)piece->iov_base -
					 handle->base);
}

int weft_ipc_end(struct weft_ipc_copy *copy, struct weft_hmem *hmem, bool blocks)
{
	int status = weft_dma_await(hmem, &copy->dma, blocks);
	struct weft_ipc_mapping *mapping = copy->mapping;

	if (status == -FI_EAGAIN || !mapping)
		return status;
	copy->mapping = NULL;
	if (!--mapping->copies && !mapping->is_lasting)
		drop(mapping);
	return status;
}
