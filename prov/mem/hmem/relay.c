/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/mem/relay.h"

#define BLOCK_SIZE (64 * WEFT_KIB)
#define BLOCKS 1024

/* The process has one on each GPU that it sends from, for all of its domains. */
struct weft_relay {
	struct weft_ipc_handle handle; /* Its id is 0 until it is allocated. */
	bool is_refused;
	bool is_taken[BLOCKS];
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct weft_relay relays[WEFT_MAX_GPUS];

static bool exists(const struct weft_relay *relay, const struct weft_hmem *hmem)
{
	struct weft_allocation now;

	return relay->handle.id && !hmem->ops->locate((void *)relay->handle.base, &now) &&
	       now.id == relay->handle.id;
}

static bool create(struct weft_relay *relay, struct weft_hmem *hmem, struct weft_gpu *gpu)
{
	struct weft_iov whole;
	uint64_t base;

	if (hmem->ops->allocate(gpu, BLOCKS * BLOCK_SIZE, &base))
		return false;
	weft_iov_single(&whole, (void *)base, BLOCKS * BLOCK_SIZE);
	if (!weft_ipc_export(hmem, &whole, &relay->handle)) {
		hmem->ops->deallocate(gpu, base);
		return false;
	}
	relay->handle.is_lasting = true;
	return true;
}

/* A reset of the GPU frees it after all. A GPU that is full is not asked for each message. */
static bool provide(struct weft_relay *relay, struct weft_hmem *hmem, struct weft_gpu *gpu)
{
	if (!relay->is_refused && !exists(relay, hmem))
		relay->is_refused = !create(relay, hmem, gpu);
	return !relay->is_refused;
}

static void find_room(struct weft_relayed *place, struct weft_relay *relay, size_t blocks)
{
	static const bool none_taken[WEFT_LONGEST_RELAYED / BLOCK_SIZE];
	bool *first = memmem(relay->is_taken, BLOCKS, none_taken, blocks);

	if (!first)
		return;
	memset(first, true, blocks);
	*place =
		(struct weft_relayed){relay, (uint32_t)(first - relay->is_taken), (uint32_t)blocks};
}

/* The pages of managed memory may be in the host's. */
static bool qualifies(struct weft_hmem *hmem, const struct weft_iov *buffer)
{
	struct weft_allocation allocation;

	return buffer->count == 1 && buffer->length <= WEFT_LONGEST_RELAYED &&
	       !hmem->override.size && !hmem->ops->locate(buffer->iov->iov_base, &allocation) &&
	       !allocation.is_managed;
}

void weft_relay_take(struct weft_relayed *place, struct weft_hmem *hmem,
		     const struct weft_iov *buffer)
{
	struct weft_gpu *gpu = weft_hmem_gpu_of(hmem, buffer);
	struct weft_ipc_handle handle;

	if (!qualifies(hmem, buffer))
		return;
	pthread_mutex_lock(&mutex);
	if (provide(&relays[gpu->ordinal], hmem, gpu))
		find_room(place, &relays[gpu->ordinal],
			  weft_align_up(buffer->length, BLOCK_SIZE) / BLOCK_SIZE);
	pthread_mutex_unlock(&mutex);
	if (place->relay &&
	    weft_hmem_read(hmem, buffer, 0, weft_relay_describe(place, &handle), buffer->length))
		weft_relay_give_back(place);
}

void weft_relay_give_back(struct weft_relayed *place)
{
	pthread_mutex_lock(&mutex);
	memset(&place->relay->is_taken[place->first_block], false, place->blocks);
	pthread_mutex_unlock(&mutex);
	place->relay = NULL;
}

void *weft_relay_describe(const struct weft_relayed *place, struct weft_ipc_handle *handle)
{
	pthread_mutex_lock(&mutex);
	*handle = place->relay->handle;
	pthread_mutex_unlock(&mutex);
	return (char *)handle->base + place->first_block * BLOCK_SIZE;
}
