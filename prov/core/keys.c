/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/core/keys.h"

#include <inttypes.h>

#include "weft/base/log.h"

/* A program that asks for all of these counts on its NIC, as with the verbs provider. */
#define NIC_MODE (FI_MR_PROV_KEY | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED)

/* Keys that collide must not make the table much larger than their number warrants. */
#define MOST_ENTRIES_PER_KEY 16

/* A counter ends direct access, but the pages that pinning has filled stay. */
#define LONGEST_BEFORE_COUNTER (16 * WEFT_MIB)

static uint64_t hash_of(WEFT_UNUSED const struct weft_hash *table, const struct weft_list *node)
{
	return weft_hash_mix(WEFT_CONTAINER(node, struct weft_mr, node)->fid.key);
}

void weft_keys_init(struct weft_keys *keys, struct weft_memory *memory, int mr_mode, unsigned nics)
{
	*keys = (struct weft_keys){
		.mr_mode = mr_mode, .memory = memory, .table = {.memory = memory, .nics = nics}};
	weft_hash_init(&keys->by_key, hash_of);
	weft_pool_init(&keys->slots, &(struct weft_pool_attr){.name = "key slots",
							      .entry_size = 1,
							      .region_entries = 64,
							      .order = WEFT_POOL_LOWEST_INDEX});
}

void weft_keys_destroy(struct weft_keys *keys)
{
	weft_key_table_destroy(&keys->table);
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

/* Through our processor, a peer's write is a read of ours. */
static unsigned nic_access(uint64_t access, unsigned for_writes)
{
	return (access & FI_REMOTE_READ ? WEFT_ACCESS_REMOTE_READ : 0) |
	       (access & FI_REMOTE_WRITE ? for_writes : 0);
}

/* Such as OpenSHMEM's heap, most of which a program never touches. */
static bool is_best_left_sparse(const struct weft_keys *keys, const struct weft_mr *mr)
{
	return keys->expects_counters && !weft_mr_is_allocated(keys, mr) &&
	       mr->buffer.iov_len > LONGEST_BEFORE_COUNTER;
}

static bool may_be_exposed(const struct weft_keys *keys, const struct weft_mr *mr)
{
	return mr->entry && mr->buffer.iov_len && mr->auth_key == keys->auth_key &&
	       !is_best_left_sparse(keys, mr);
}

bool weft_mr_needs_processor(const struct weft_keys *keys, const struct weft_mr *mr)
{
	return keys->mr_mode == NIC_MODE && may_be_exposed(keys, mr) && !mr->exposed;
}

static enum weft_memory_kind kind_of(const struct weft_keys *keys, const struct weft_mr *mr)
{
	if (mr->allocation.gpu != WEFT_HOST)
		return WEFT_DEVICE_PAGES;
	return weft_mr_is_allocated(keys, mr) ? WEFT_FIXED_PAGES : WEFT_MOVABLE_PAGES;
}

/* What a NIC cannot pin or guard is served by our processor. */
static bool list(struct weft_keys *keys, struct weft_mr *mr)
{
	struct weft_key_entry *entry = mr->entry;
	struct weft_nic_address start = {0};
	struct weft_veil veil;

	*entry = (struct weft_key_entry){.origin = mr->origin,
					 .length = mr->buffer.iov_len,
					 .access = (uint16_t)mr->access,
					 .kind = kind_of(keys, mr),
					 .keys_beyond = entry->keys_beyond};
	if (!weft_wire_veil(entry, mr->fid.key, &veil))
		return false;
	/* Peers may read the entry at any moment, so nothing is ever there without its veil. */
	if (may_be_exposed(keys, mr))
		mr->exposed = weft_key_table_expose(
			&keys->table,
			weft_region_open(keys->memory, &mr->buffer,
					 nic_access(mr->access, WEFT_ACCESS_REMOTE_WRITE),
					 &mr->allocation),
			entry, &start);
	weft_wire_apply_veil(&start, &veil);
	entry->start = start;
	entry->key_digest = veil.key_digest;
	return true;
}

static struct weft_key_entry *entry_in(struct weft_keys *keys, const struct weft_mr *mr,
				       unsigned chunk)
{
	return weft_key_table_entry(&keys->table, weft_wire_hashed_index(mr->fid.key, chunk));
}

static void place_callers_key(struct weft_keys *keys, struct weft_mr *mr)
{
	size_t most = MOST_ENTRIES_PER_KEY * weft_max(keys->by_key.count, WEFT_FIRST_KEY_ENTRIES);

	while ((mr->entry = entry_in(keys, mr, mr->entries_passed)) && mr->entry->key_digest) {
		mr->entry->keys_beyond++;
		mr->entry = NULL;
		if (++mr->entries_passed == WEFT_KEY_CHUNKS ||
		    2 * (size_t)weft_wire_chunk_start(mr->entries_passed) > most)
			return;
	}
}

static void give_up_place(struct weft_keys *keys, struct weft_mr *mr)
{
	while (mr->entries_passed)
		entry_in(keys, mr, --mr->entries_passed)->keys_beyond--;
	weft_pool_put(mr->slot);
}

static void choose_key(struct weft_keys *keys, struct weft_mr *mr)
{
	uint32_t index = (uint32_t)weft_pool_index(mr->slot);

	mr->entry = mr->is_fleeting ? NULL : weft_key_table_entry(&keys->table, index);
	uint64_t fixed = WEFT_KEY_CHUNKS, random = ~(uint64_t)WEFT_KEY_CHUNKS;
	if (mr->entry) {
		unsigned chunk = weft_wire_key_chunk(index);

		fixed = (uint64_t)index << WEFT_KEY_CHUNK_BITS | chunk;
		random = -((uint64_t)WEFT_FIRST_KEY_ENTRIES << chunk << WEFT_KEY_CHUNK_BITS);
	}
	do
		mr->fid.key = (weft_unique_number_from(&keys->stock) & random) | fixed;
	while (mr->fid.key == FI_KEY_NOTAVAIL || weft_keys_find(keys, mr->fid.key));
}

int weft_keys_insert(struct weft_keys *keys, struct weft_mr *mr, uint64_t access)
{
	if (!(keys->mr_mode & FI_MR_PROV_KEY) && weft_keys_find(keys, mr->fid.key))
		return weft_refuse(FI_ENOKEY, FI_LOG_MR, "another region has the key 0x%" PRIx64,
				   mr->fid.key);
	mr->slot = weft_pool_get(&keys->slots);
	if (!mr->slot)
		return -FI_ENOMEM;
	mr->access = access;
	mr->origin =
		keys->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)mr->buffer.iov_base - mr->shift : 0;
	if (keys->mr_mode & FI_MR_PROV_KEY)
		choose_key(keys, mr);
	else if (!mr->is_fleeting)
		place_callers_key(keys, mr);
	if (mr->entry && !list(keys, mr)) {
		give_up_place(keys, mr);
		return -FI_ENOMEM;
	}
	if (weft_mr_is_allocated(keys, mr))
		mr->region = weft_region_open(keys->memory, &mr->buffer,
					      nic_access(access, WEFT_ACCESS_LOCAL_WRITE),
					      &mr->allocation);
	weft_hash_insert(&keys->by_key, &mr->node, weft_hash_mix(mr->fid.key));
	return 0;
}

void weft_mr_conceal(struct weft_mr *mr)
{
	if (!mr->exposed)
		return;
	weft_region_close(mr->exposed);
	mr->exposed = NULL;
}

void weft_keys_remove(struct weft_keys *keys, struct weft_mr *mr)
{
	if (mr->entry) {
		mr->entry->key_digest = 0;
		weft_mr_conceal(mr);
	}
	weft_hash_remove(&keys->by_key, &mr->node);
	give_up_place(keys, mr);
}
