/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/core/av.h"

#include <rdma/fi_errno.h>

struct entry {
	struct weft_list node;
	struct weft_address address;
	struct weft_secret secret;
	bool has_whole_name; /* For what does not fit: routes, or a synonym such as localhost. */
	uint16_t lid;
	union {
		uint32_t queue_pair;
		uint32_t whole_name; /* Its index. */
	};
};

static uint64_t hash_of(WEFT_UNUSED const struct weft_hash *table, const struct weft_list *node)
{
	return weft_address_hash(&WEFT_CONTAINER(node, struct entry, node)->address);
}

void weft_av_init(struct weft_av *av, unsigned context_bits)
{
	weft_pool_init(&av->entries, &(struct weft_pool_attr){.name = "addresses",
							      .entry_size = sizeof(struct entry),
							      .region_entries = 1024,
							      .order = WEFT_POOL_LOWEST_INDEX});
	weft_pool_init(&av->whole_names,
		       &(struct weft_pool_attr){.name = "whole names",
						.entry_size = sizeof(struct weft_name),
						.region_entries = 64,
						.order = WEFT_POOL_LOWEST_INDEX});
	weft_hash_init(&av->by_address, hash_of);
	weft_list_init(&av->endpoints);
	av->index_mask = UINT64_MAX >> context_bits;
}

void weft_av_destroy(struct weft_av *av)
{
	for (size_t index = 0; weft_pool_in_use(&av->entries); index++)
		weft_av_remove(av, index);
	weft_pool_destroy(&av->entries);
	weft_pool_destroy(&av->whole_names);
	weft_hash_destroy(&av->by_address);
}

static bool keep_whole_name(struct weft_av *av, struct entry *entry, const struct weft_name *name)
{
	struct weft_name *copy = weft_pool_get(&av->whole_names);

	if (!copy)
		return false;
	*copy = *name;
	if (!weft_address_equal(&entry->address, &name->address))
		copy->ud_address = (struct weft_ud_address){0};
	entry->whole_name = (uint32_t)weft_pool_index(copy);
	return true;
}

int weft_av_insert(struct weft_av *av, const struct weft_address *address,
		   const struct weft_name *name, fi_addr_t *index)
{
	struct entry *entry = weft_pool_get(&av->entries);

	if (!entry)
		return -FI_ENOMEM;
	*entry = (struct entry){.address = *address,
				.secret = name->secret,
				.has_whole_name = name->routes.host_mark ||
						  !weft_address_equal(address, &name->address),
				.lid = (uint16_t)name->ud_address.lid,
				.queue_pair = name->ud_address.queue_pair};
	if (entry->has_whole_name && !keep_whole_name(av, entry, name)) {
		weft_pool_put(entry);
		return -FI_ENOMEM;
	}
	weft_hash_insert(&av->by_address, &entry->node, hash_of(&av->by_address, &entry->node));
	*index = weft_pool_index(entry);
	return 0;
}

void weft_av_remove(struct weft_av *av, fi_addr_t index)
{
	struct entry *entry = weft_pool_at(&av->entries, index);

	if (!entry)
		return;
	if (entry->has_whole_name)
		weft_pool_put(weft_pool_at(&av->whole_names, entry->whole_name));
	weft_hash_remove(&av->by_address, &entry->node);
	weft_pool_put(entry);
}

const struct weft_address *weft_av_at(const struct weft_av *av, fi_addr_t index)
{
	const struct entry *entry = weft_pool_at(&av->entries, index);

	return entry ? &entry->address : NULL;
}

struct weft_name weft_av_name_at(const struct weft_av *av, fi_addr_t index)
{
	const struct entry *entry = weft_pool_at(&av->entries, index);

	if (!entry)
		return (struct weft_name){0};
	if (entry->has_whole_name)
		return *(struct weft_name *)weft_pool_at(&av->whole_names, entry->whole_name);
	return (struct weft_name){.address = entry->address,
				  .ud_address = {entry->queue_pair, entry->lid},
				  .secret = entry->secret};
}

WEFT_NOINLINE fi_addr_t weft_av_find(const struct weft_av *av, const struct weft_address *address)
{
	WEFT_FOREACH(struct entry, entry,
		     weft_hash_bucket(&av->by_address, weft_address_hash(address)), node)
		if (weft_address_equal(&entry->address, address))
			return weft_pool_index(entry);
	return FI_ADDR_NOTAVAIL;
}
