/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/directory.h"

#include "peer.h"

struct entry {
	struct weft_list node;
	struct weft_address address;
};

static struct weft_address key_of(const struct weft_directory *directory,
				  const struct weft_list *node)
{
	return weft_address_localize(&WEFT_CONTAINER(node, struct entry, node)->address,
				     &directory->home);
}

static uint64_t hash_of(const struct weft_hash *table, const struct weft_list *node)
{
	struct weft_address key =
		key_of(WEFT_CONTAINER(table, struct weft_directory, by_address), node);

	return weft_address_hash(&key);
}

void weft_directory_init(struct weft_directory *directory, const struct weft_address *home,
			 unsigned context_bits)
{
	weft_pool_init(&directory->entries,
		       &(struct weft_pool_attr){.name = "addresses",
						.entry_size = sizeof(struct entry),
						.region_entries = 1024,
						.order = WEFT_POOL_LOWEST_INDEX});
	weft_hash_init(&directory->by_address, hash_of);
	weft_list_init(&directory->endpoints);
	directory->home = *home;
	directory->index_mask = UINT64_MAX >> context_bits;
}

void weft_directory_destroy(struct weft_directory *directory)
{
	for (size_t index = 0; weft_pool_in_use(&directory->entries); index++)
		weft_directory_remove(directory, index);
	weft_pool_destroy(&directory->entries);
	weft_hash_destroy(&directory->by_address);
}

int weft_directory_insert(struct weft_directory *directory, const struct weft_address *address,
			  fi_addr_t *index)
{
	struct entry *entry = weft_pool_get(&directory->entries);

	if (!entry)
		return -FI_ENOMEM;
	entry->address = *address;
	weft_hash_insert(&directory->by_address, &entry->node,
			 hash_of(&directory->by_address, &entry->node));
	*index = weft_pool_index(entry);
	return 0;
}

int weft_directory_remove(struct weft_directory *directory, fi_addr_t index)
{
	struct entry *entry = weft_pool_at(&directory->entries, index);
	struct weft_address key;

	if (!entry)
		return -FI_EINVAL;
	key = key_of(directory, &entry->node);
	WEFT_LIST_FOREACH(node, &directory->endpoints)
		weft_peer_forget_index(WEFT_CONTAINER(node, struct weft_endpoint, directory_node),
				       index, &key);
	weft_hash_remove(&directory->by_address, &entry->node);
	weft_pool_put(entry);
	return 0;
}

const struct weft_address *weft_directory_at(const struct weft_directory *directory,
					     fi_addr_t index)
{
	const struct entry *entry = weft_pool_at(&directory->entries, index);

	return entry ? &entry->address : NULL;
}

WEFT_NOINLINE fi_addr_t weft_directory_find(const struct weft_directory *directory,
					    const struct weft_address *address)
{
	WEFT_LIST_FOREACH(node,
			  weft_hash_bucket(&directory->by_address, weft_address_hash(address))) {
		struct weft_address key = key_of(directory, node);

		if (weft_address_equal(&key, address))
			return weft_pool_index(WEFT_CONTAINER(node, struct entry, node));
	}
	return FI_ADDR_NOTAVAIL;
}
