/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/core/av.h"

#include <rdma/fi_errno.h>

struct entry {
	struct weft_list node;
	struct weft_address address;
	/* A name with a UD address is the peer's own address, and so need not be kept. */
	union {
		struct weft_address name;
		struct {
			uint16_t no_family;
			struct weft_ud_address ud_address;
		};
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
	weft_hash_init(&av->by_address, hash_of);
	weft_list_init(&av->endpoints);
	av->index_mask = UINT64_MAX >> context_bits;
}

void weft_av_destroy(struct weft_av *av)
{
	for (size_t index = 0; weft_pool_in_use(&av->entries); index++)
		weft_av_remove(av, index);
	weft_pool_destroy(&av->entries);
	weft_hash_destroy(&av->by_address);
}

int weft_av_insert(struct weft_av *av, const struct weft_address *address,
		   const struct weft_address *name, struct weft_ud_address ud_address,
		   fi_addr_t *index)
{
	struct entry *entry = weft_pool_get(&av->entries);

	if (!entry)
		return -FI_ENOMEM;
	entry->address = *address;
	entry->name = *name;
	if (ud_address.queue_pair && weft_address_equal(address, name)) {
		entry->no_family = AF_UNSPEC;
		entry->ud_address = ud_address;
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
	weft_hash_remove(&av->by_address, &entry->node);
	weft_pool_put(entry);
}

const struct weft_address *weft_av_at(const struct weft_av *av, fi_addr_t index)
{
	const struct entry *entry = weft_pool_at(&av->entries, index);

	return entry ? &entry->address : NULL;
}

const struct weft_address *weft_av_name_at(const struct weft_av *av, fi_addr_t index)
{
	const struct entry *entry = weft_pool_at(&av->entries, index);

	if (!entry)
		return NULL;
	return entry->name.family ? &entry->name : &entry->address;
}

struct weft_ud_address weft_av_ud_address_at(const struct weft_av *av, fi_addr_t index)
{
	const struct entry *entry = weft_pool_at(&av->entries, index);

	return entry && !entry->name.family ? entry->ud_address : (struct weft_ud_address){0};
}

WEFT_NOINLINE fi_addr_t weft_av_find(const struct weft_av *av, const struct weft_address *address)
{
	WEFT_FOREACH(struct entry, entry,
		     weft_hash_bucket(&av->by_address, weft_address_hash(address)), node)
		if (weft_address_equal(&entry->address, address))
			return weft_pool_index(entry);
	return FI_ADDR_NOTAVAIL;
}
