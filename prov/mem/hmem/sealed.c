/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/mem/sealed.h"

#include <sys/mman.h>

#include "weft/base/log.h"
#include "weft/mem/pages.h"

#define BOUNCE_SIZE (64 * WEFT_KIB)

/* Further rails may lack the way to a device, and then carry none of its memory. */
bool weft_region_seal(struct weft_region *region)
{
	struct weft_memory *memory = region->memory;
	struct weft_range range = weft_region_range(region);
	uint8_t gpu = region->allocation.gpu;

	if (!memory->backend_count ||
	    (gpu != WEFT_FOREIGN && weft_hmem_gpu(memory->hmem, gpu)->traits.needs_flush) ||
	    weft_region_attach(region, 1))
		return false;
	weft_region_share(region, (1U << memory->backend_count) - 1,
			  (uint32_t[WEFT_MAX_BACKENDS]){0});
	region->is_sealed = true;
	region->by_range = (struct weft_tree_node){.start = range.start, .end = range.end};
	weft_tree_insert(&memory->sealed, &region->by_range);
	return true;
}

void weft_sealed_withdraw(struct weft_region *region)
{
	weft_tree_remove(&region->memory->sealed, &region->by_range);
}

struct weft_region *weft_sealed_find(struct weft_memory *memory, const struct iovec *piece,
				     unsigned access)
{
	return weft_region_search(&memory->sealed, piece->iov_base, piece->iov_len, access);
}

static struct weft_region *bounce_buffer(struct weft_memory *memory)
{
	size_t size = BOUNCE_SIZE;
	void *pages = memory->bounce ? NULL : weft_pages_map(&size);

	if (pages)
		memory->bounce = weft_region_register(memory, memory->backends[0], pages, size,
						      WEFT_ACCESS_OWN_PAGES);
	if (pages && !memory->bounce)
		munmap(pages, size);
	return memory->bounce;
}

static int copy_part(const struct weft_region *region, char *device, char *host, size_t length,
		     bool to_device)
{
	struct weft_backend *nic = region->memory->backends[0];
	const struct weft_region *bounce = region->memory->bounce;

	if (to_device)
		return nic->copy(nic, region, device, bounce, memcpy(bounce->base, host, length),
				 length);
	int status = nic->copy(nic, bounce, bounce->base, region, device, length);
	if (!status)
		memcpy(host, bounce->base, length);
	return status;
}

int weft_sealed_copy(struct weft_memory *memory, const struct iovec *piece, char *host,
		     bool to_piece)
{
	pthread_mutex_lock(&memory->mutex);
	const struct weft_region *region =
		weft_sealed_find(memory, piece, to_piece ? WEFT_ACCESS_LOCAL_WRITE : 0);
	int status = !region ? -FI_EIO : bounce_buffer(memory) ? 0 : -FI_ENOMEM;

	for (size_t done = 0; !status && done < piece->iov_len; done += BOUNCE_SIZE)
		status = copy_part(region, (char *)piece->iov_base + done, host + done,
				   weft_min(piece->iov_len - done, BOUNCE_SIZE), to_piece);
	pthread_mutex_unlock(&memory->mutex);
	if (!region)
		weft_alert(FI_LOG_MR, "no open region lets a NIC %s the device memory at %p",
			   to_piece ? "write" : "read", piece->iov_base);
	return status;
}

static const char *obstacle(struct weft_memory *memory)
{
	const struct weft_hmem *hmem = memory->hmem;
	struct weft_backend *nic = memory->backend_count ? memory->backends[0] : NULL;
	unsigned ways = nic ? nic->ways_to_devices(nic) : 0;

	if (!hmem->needs_descriptors)
		return "without FI_MR_HMEM, only the driver knows where a buffer is";
	if (!hmem->allows_p2p)
		return "FI_HMEM_DISABLE_P2P is set";
	struct weft_gpu_traits gpus = hmem->ops ? hmem->ops->common_traits()
						: (struct weft_gpu_traits){.has_dmabuf = true};
	if (gpus.needs_flush)
		return "a GPU sees what a NIC has written only after its driver's flush";
	if (!(ways & WEFT_BY_PEER_MEMORY) && !(ways & WEFT_BY_DMABUF && gpus.has_dmabuf))
		return "no NIC reaches the GPU; weft_info says what to do";
	return NULL;
}

static bool seal_open_regions(struct weft_memory *memory)
{
	struct weft_region *region;

	for (size_t index = 0; (region = weft_pool_next(&memory->regions, &index));)
		if (region->tenure == WEFT_REGION_OPEN && region->allocation.gpu != WEFT_HOST &&
		    !region->is_sealed && !weft_region_seal(region))
			return false;
	return true;
}

const char *weft_sealed_forbid_driver(struct weft_memory *memory)
{
	const char *fault = memory->hmem->forbids_driver ? NULL : obstacle(memory);

	if (fault)
		return fault;
	pthread_mutex_lock(&memory->mutex);
	if (!seal_open_regions(memory))
		fault = "the NIC cannot reach an open region";
	memory->hmem->forbids_driver = !fault;
	/* Only the driver could say that these have been freed. */
	WEFT_FOREACH(struct weft_region, region, &memory->cache.on_device, check_node)
		weft_cache_drop(&memory->cache, region);
	pthread_mutex_unlock(&memory->mutex);
	return fault;
}

void weft_sealed_destroy(struct weft_memory *memory)
{
	if (!memory->bounce)
		return;
	struct iovec pages = {memory->bounce->base, memory->bounce->length};
	weft_region_release(memory->bounce);
	munmap(pages.iov_base, pages.iov_len);
}
