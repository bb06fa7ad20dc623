/* SPDX-License-Identifier: BSD-2-Clause */
#include "keys.h"

#include <inttypes.h>
#include <stdlib.h>

#include "serve.h"
#include "weft/log.h"

/* With all of these a peer needs only the key, and the pages stay where they were registered. */
#define DIRECT_MODE (FI_MR_PROV_KEY | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED)

static uint64_t hash_of(const struct weft_hash *table, const struct weft_list *node)
{
	(void)table;
	return weft_hash_mix(WEFT_CONTAINER(node, struct weft_exposure, node)->key);
}

void weft_keys_init(struct weft_keys *keys)
{
	*keys = (struct weft_keys){.serial = weft_unique_number()};
	weft_hash_init(&keys->by_key, hash_of);
	weft_pool_init(&keys->exposures,
		       &(struct weft_pool_attr){.name = "exposures",
						.entry_size = sizeof(struct weft_exposure),
						.region_entries = 64,
						.order = WEFT_POOL_LOWEST_INDEX});
}

void weft_keys_destroy(struct weft_keys *keys)
{
	if (keys->catalogue_region)
		weft_region_release(keys->catalogue_region);
	free(keys->catalogue);
	weft_pool_destroy(&keys->exposures);
	weft_hash_destroy(&keys->by_key);
}

struct weft_exposure *weft_keys_find(const struct weft_keys *keys, uint64_t key)
{
	WEFT_LIST_FOREACH(node, weft_hash_bucket(&keys->by_key, weft_hash_mix(key)))
		if (WEFT_CONTAINER(node, struct weft_exposure, node)->key == key)
			return WEFT_CONTAINER(node, struct weft_exposure, node);
	return NULL;
}

const struct weft_region *weft_keys_catalogue(struct weft_engine *engine)
{
	struct weft_keys *keys = &engine->keys;

	if (!engine->verbs || (engine->mr_mode & DIRECT_MODE) != DIRECT_MODE)
		return NULL;
	if (!keys->catalogue)
		keys->catalogue = calloc(WEFT_CATALOGUE_SIZE, sizeof(*keys->catalogue));
	if (keys->catalogue && !keys->catalogue_region)
		keys->catalogue_region = weft_region_register(
			&engine->memory, weft_verbs_backend(engine->verbs), keys->catalogue,
			WEFT_CATALOGUE_SIZE * sizeof(*keys->catalogue), WEFT_ACCESS_REMOTE_READ);
	return keys->catalogue_region;
}

/*
 * A peer writes straight to the memory only with a provider key; otherwise we read from the peer.
 */
static unsigned device_access(const struct weft_exposure *exposure)
{
	unsigned writing =
		WEFT_ACCESS_LOCAL_WRITE |
		(exposure->engine->mr_mode & FI_MR_PROV_KEY ? WEFT_ACCESS_REMOTE_WRITE : 0);

	return (exposure->access & FI_REMOTE_READ ? WEFT_ACCESS_REMOTE_READ : 0) |
	       (exposure->access & FI_REMOTE_WRITE ? writing : 0);
}

/* Memory that cannot be listed is served by our own processor, like all under the caller's keys. */
static bool can_list(struct weft_exposure *exposure)
{
	struct weft_engine *engine = exposure->engine;

	return exposure->region && exposure->length > WEFT_SHORT_ACCESS &&
	       weft_pool_index(exposure) < WEFT_CATALOGUE_SIZE && weft_keys_catalogue(engine) &&
	       !weft_region_attach(exposure->region, 1U << weft_verbs_backend(engine->verbs)->slot);
}

static void choose_key(struct weft_exposure *exposure)
{
	struct weft_engine *engine = exposure->engine;
	struct weft_keys *keys = &engine->keys;
	size_t index = weft_pool_index(exposure);
	bool listed = can_list(exposure);

	do {
		keys->serial++;
		exposure->key = listed ? weft_wire_key(weft_remote_key(engine, exposure->region),
						       keys->serial, index)
				       : weft_hash_mix(keys->serial);
	} while (exposure->key == FI_KEY_NOTAVAIL || weft_keys_find(keys, exposure->key));
	if (!listed)
		return;
	exposure->listing = &keys->catalogue[index];
	*exposure->listing =
		(struct weft_wire_listing){weft_wire_key_digest(exposure->key), exposure->origin,
					   exposure->length, exposure->access};
}

int weft_exposure_open(struct weft_engine *engine, const struct iovec *buffer, uint64_t access,
		       uint64_t *key, struct weft_exposure **result)
{
	struct weft_exposure *exposure;

	if (!(engine->mr_mode & FI_MR_PROV_KEY) && weft_keys_find(&engine->keys, *key))
		return weft_refuse(FI_ENOKEY, FI_LOG_MR, "another region has the key 0x%" PRIx64,
				   *key);
	exposure = weft_pool_get(&engine->keys.exposures);
	if (!exposure)
		return -FI_ENOMEM;
	*exposure = (struct weft_exposure){
		.engine = engine,
		.key = *key,
		.base = buffer->iov_base,
		.origin = engine->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)buffer->iov_base : 0,
		.length = buffer->iov_len,
		.access = access};
	if (engine->mr_mode & FI_MR_ALLOCATED)
		exposure->region = weft_region_create(&engine->memory, exposure->base,
						      exposure->length, device_access(exposure));
	if (engine->mr_mode & FI_MR_PROV_KEY)
		choose_key(exposure);
	weft_hash_insert(&engine->keys.by_key, &exposure->node, weft_hash_mix(exposure->key));
	*key = exposure->key;
	*result = exposure;
	return 0;
}

static void unlist(struct weft_exposure *exposure)
{
	if (exposure->listing)
		*exposure->listing = (struct weft_wire_listing){0};
	exposure->listing = NULL;
}

/* The device counts nothing, so every write must now come through us. */
void weft_exposure_count_writes(struct weft_exposure *exposure, struct weft_counter *counter)
{
	unlist(exposure);
	exposure->writes = counter;
}

void weft_exposure_close(struct weft_exposure *exposure)
{
	unlist(exposure);
	weft_hash_remove(&exposure->engine->keys.by_key, &exposure->node);
	if (exposure->transfers)
		weft_serve_end_transfers(exposure);
	if (exposure->region)
		weft_region_release(exposure->region);
	weft_pool_put(exposure);
}
