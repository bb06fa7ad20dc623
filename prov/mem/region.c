/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/mem/region.h"

#include <fcntl.h>
#include <unistd.h>

#include "weft/base/hash.h"
#include "weft/mem/memory.h"

/* No process has addresses there. */
#define FIRST_ALIAS ((uint64_t)1 << 60)
#define ALIASES ((uint64_t)1 << 62)
#define LARGEST_PAGE (1024 * WEFT_MIB)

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

/*
 * A device's keys are easy to guess, so it is the alias that keeps a peer to what it was given. It
 * keeps the buffer's alignment, so that the device can map huge pages as such.
 */
static uint64_t choose_alias(const struct weft_region *region)
{
	uint64_t alignment = (uint64_t)1 << weft_log2_ceil(weft_min(
				     weft_max(region->length, WEFT_ALIAS_BLOCK), LARGEST_PAGE));

	if (region->memory->ignores_aliases)
		return (uintptr_t)region->base;
	return FIRST_ALIAS + (weft_unique_number() % ALIASES & -alignment) +
	       (uintptr_t)region->base % alignment;
}

static WEFT_NOINLINE int attach(struct weft_region *region, unsigned slots)
{
	unsigned before = region->attached;

	if (region->is_sealed && slots & ~before)
		return -FI_EOPNOTSUPP;
	if (!region->alias)
		region->alias = choose_alias(region);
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

int weft_region_attach(struct weft_region *region, unsigned slots)
{
	return weft_likely(region->attached && !(slots & ~region->attached))
		       ? 0
		       : attach(region, slots);
}

void weft_region_detach(struct weft_region *region)
{
	detach(region, region->attached);
}

void weft_region_release(struct weft_region *region)
{
	struct weft_memory *memory = region->memory;

	/* The application's own reference keeps only the handle of a stale one. */
	if (--region->references > (region->tenure == WEFT_REGION_STALE))
		return;
	detach(region, region->attached);
	if (region->references)
		return;
	weft_pool_put(region);
	if (weft_trimmer_must_resume(&memory->trimmer))
		memory->must_trim = true;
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

struct weft_region *weft_region_reuse(struct weft_region *region,
				      const struct weft_backend *backend)
{
	weft_region_hold(region);
	if (!weft_region_attach(region, 1U << backend->slot))
		return region;
	weft_region_release(region);
	return NULL;
}

void weft_region_share(struct weft_region *region, unsigned slots, uint32_t keys[WEFT_MAX_BACKENDS])
{
	for (; slots; slots &= slots - 1)
		weft_region_attach(region, 1U << weft_lowest_bit(slots));
	for (unsigned slot = 0; slot < WEFT_MAX_BACKENDS; slot++)
		keys[slot] = region->attached & 1U << slot ? region->slots[slot].remote_key : 0;
}

/* A flush must follow what a NIC writes to some devices, and we never hear of a peer's own write.
 */
static bool can_see_writes(struct weft_gpu_traits gpu, unsigned access)
{
	/* Only a read of the device confirms a peer's write. */
	if (access & WEFT_ACCESS_REMOTE_WRITE && !(access & WEFT_ACCESS_REMOTE_READ))
		return false;
	if (!gpu.needs_flush)
		return true;
	return !(access & WEFT_ACCESS_REMOTE_WRITE) &&
	       (gpu.can_flush || !(access & WEFT_ACCESS_LOCAL_WRITE));
}

static bool export_foreign(const struct weft_region *region, struct weft_dmabuf *dmabuf)
{
	if (!can_see_writes((struct weft_gpu_traits){0}, region->access))
		return false;
	*dmabuf = *region->allocation.dmabuf;
	dmabuf->fd = fcntl(dmabuf->fd, F_DUPFD_CLOEXEC, 0);
	return dmabuf->fd >= 0;
}

bool weft_region_export(const struct weft_region *region, struct weft_dmabuf *dmabuf)
{
	struct weft_hmem *hmem = region->memory->hmem;
	size_t page = (size_t)sysconf(_SC_PAGESIZE), offset = (uintptr_t)region->base % page;

	if (!hmem->allows_p2p || region->allocation.is_managed)
		return false;
	if (region->allocation.gpu == WEFT_FOREIGN)
		return export_foreign(region, dmabuf);
	struct weft_gpu *gpu = weft_hmem_gpu(hmem, region->allocation.gpu);
	if (!can_see_writes(gpu->traits, region->access))
		return false;
	dmabuf->offset = offset;
	if (!gpu->traits.has_dmabuf ||
	    hmem->ops->export_dmabuf(gpu, (uintptr_t)region->base - offset,
				     weft_align_up(offset + region->length, page), &dmabuf->fd))
		dmabuf->fd = -1;
	return true;
}

struct weft_region *weft_region_search(const struct weft_tree *tree, const void *base,
				       size_t length, unsigned access)
{
	struct weft_range buffer = weft_range_of(base, length);
	struct weft_tree_query covering = {0, buffer.start, buffer.end, UINT64_MAX};

	for (struct weft_tree_node *node = weft_tree_last_match(tree, &covering); node;
	     node = weft_tree_previous_match(node, &covering)) {
		struct weft_region *region = WEFT_CONTAINER(node, struct weft_region, by_range);

		if (weft_region_covers(region, base, length, access))
			return region;
	}
	return NULL;
}
