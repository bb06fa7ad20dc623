/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/core/keys.h"

#include <inttypes.h>
#include <sys/mman.h>

#include "weft/base/log.h"
#include "weft/mem/pages.h"

#define TABLE_BYTES (WEFT_KEY_TABLE_SIZE * sizeof(*((struct weft_keys *)NULL)->table))

/* With all of these a peer needs only the key, and the pages stay where they were registered. */
#define NIC_MODE (FI_MR_PROV_KEY | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED)

static uint64_t hash_of(WEFT_UNUSED const struct weft_hash *table, const struct weft_list *node)
{
	return weft_hash_mix(WEFT_CONTAINER(node, struct weft_mr, node)->fid.key);
}

void weft_keys_init(struct weft_keys *keys, struct weft_memory *memory, int mr_mode)
{
	*keys = (struct weft_keys){
		.mr_mode = mr_mode, .memory = memory, .serial = weft_unique_number()};
	weft_hash_init(&keys->by_key, hash_of);
	weft_pool_init(&keys->slots, &(struct weft_pool_attr){.name = "key slots",
							      .entry_size = 1,
							      .region_entries = 64,
							      .order = WEFT_POOL_LOWEST_INDEX});
}

void weft_keys_destroy(struct weft_keys *keys)
{
	if (keys->table_region)
		weft_region_release(keys->table_region);
	if (keys->table)
		munmap(keys->table, TABLE_BYTES);
	weft_pool_destroy(&keys->slots);
	weft_hash_destroy(&keys->by_key);
}

struct weft_mr *weft_keys_find(const struct weft_keys *keys, uint64_t key)
{
	WEFT_FOREACH(struct weft_mr, mr, weft_hash_bucket(&keys->by_key, weft_hash_mix(key)), node)
		if (mr->fid.key == key)
			return mr;
	return NULL;
}

/* Any worker may be the first to need it, so the memory's mutex guards its creation. */
const struct weft_region *weft_keys_table(struct weft_keys *keys)
{
	if (!keys->nic || (keys->mr_mode & NIC_MODE) != NIC_MODE)
		return NULL;
	pthread_mutex_lock(&keys->memory->mutex);
	if (!keys->table)
		keys->table = weft_pages_map(&(size_t){TABLE_BYTES});
	if (keys->table && !keys->table_region)
		keys->table_region =
			weft_region_register(keys->memory, keys->nic, keys->table, TABLE_BYTES,
					     WEFT_ACCESS_REMOTE_READ | WEFT_ACCESS_OWN_PAGES);
	const struct weft_region *region = keys->table_region;
	pthread_mutex_unlock(&keys->memory->mutex);
	return region;
}

/* A peer writes straight to the memory only with a provider key. Otherwise we read from it. */
static unsigned nic_access(const struct weft_keys *keys, uint64_t access)
{
	unsigned writing = WEFT_ACCESS_LOCAL_WRITE |
			   (keys->mr_mode & FI_MR_PROV_KEY ? WEFT_ACCESS_REMOTE_WRITE : 0);

	return (access & FI_REMOTE_READ ? WEFT_ACCESS_REMOTE_READ : 0) |
	       (access & FI_REMOTE_WRITE ? writing : 0);
}

/* Memory that cannot be listed is served by our own processor, like all under the caller's keys. */
static bool can_list(struct weft_keys *keys, struct weft_mr *mr)
{
	return mr->region && mr->length > WEFT_SHORT_RMA && mr->auth_key == keys->auth_key &&
	       weft_pool_index(mr->slot) < WEFT_KEY_TABLE_SIZE && weft_keys_table(keys) &&
	       !weft_region_attach(mr->region, 1U << keys->nic->slot);
}

static void choose_key(struct weft_keys *keys, struct weft_mr *mr)
{
	size_t index = weft_pool_index(mr->slot);
	bool listed = can_list(keys, mr);

	do {
		keys->serial++;
		mr->fid.key = listed ? weft_wire_key(weft_region_remote_key(mr->region, keys->nic),
						     keys->serial, index)
				     : weft_hash_mix(keys->serial);
	} while (mr->fid.key == FI_KEY_NOTAVAIL || weft_keys_find(keys, mr->fid.key));
	if (!listed)
		return;
	mr->entry = &keys->table[index];
	*mr->entry = (struct weft_key_entry){weft_wire_key_digest(mr->fid.key), mr->origin,
					     mr->length, mr->access};
}

int weft_keys_insert(struct weft_keys *keys, struct weft_mr *mr, const struct iovec *buffer,
		     uint64_t access)
{
	if (!(keys->mr_mode & FI_MR_PROV_KEY) && weft_keys_find(keys, mr->fid.key))
		return weft_refuse(FI_ENOKEY, FI_LOG_MR, "another region has the key 0x%" PRIx64,
				   mr->fid.key);
	mr->slot = weft_pool_get(&keys->slots);
	if (!mr->slot)
		return -FI_ENOMEM;
	mr->access = access;
	mr->base = buffer->iov_base;
	mr->origin = keys->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)mr->base : 0;
	mr->length = buffer->iov_len;
	if (keys->mr_mode & FI_MR_ALLOCATED)
		mr->region = weft_region_create(keys->memory, mr->base, mr->length,
						nic_access(keys, access));
	if (keys->mr_mode & FI_MR_PROV_KEY)
		choose_key(keys, mr);
	weft_hash_insert(&keys->by_key, &mr->node, weft_hash_mix(mr->fid.key));
	return 0;
}

void weft_mr_unlist(struct weft_mr *mr)
{
	if (mr->entry)
		*mr->entry = (struct weft_key_entry){0};
	mr->entry = NULL;
}

void weft_keys_remove(struct weft_keys *keys, struct weft_mr *mr)
{
	weft_mr_unlist(mr);
	weft_hash_remove(&keys->by_key, &mr->node);
	weft_pool_put(mr->slot);
}
