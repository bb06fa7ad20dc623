/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/link/routes.h"

struct entry {
	struct weft_known_routes known;
	struct weft_address host; /* Without a port. */
	struct weft_list node;
	size_t references;
};

static uint64_t hash_of(WEFT_UNUSED const struct weft_hash *table, const struct weft_list *node)
{
	return weft_address_hash(&WEFT_CONTAINER(node, struct entry, node)->host);
}

void weft_route_table_init(struct weft_route_table *table, struct weft_trimmer *trimmer)
{
	WEFT_POOL_INIT_FOR(&table->entries, struct entry, trimmer);
	weft_hash_init(&table->by_ip, hash_of);
}

void weft_route_table_destroy(struct weft_route_table *table)
{
	weft_pool_destroy(&table->entries);
	weft_hash_destroy(&table->by_ip);
}

static struct entry *obtain(struct weft_route_table *table, const struct weft_address *host,
			    const struct weft_routes *routes)
{
	uint64_t hash = weft_address_hash(host);

	WEFT_FOREACH(struct entry, entry, weft_hash_bucket(&table->by_ip, hash), node)
		if (weft_address_equal(&entry->host, host) &&
		    !memcmp(&entry->known.list, routes, sizeof(*routes)))
			return entry;
	struct entry *entry = weft_pool_get(&table->entries);
	if (entry) {
		*entry = (struct entry){.known.list = *routes, .host = *host};
		weft_hash_insert(&table->by_ip, &entry->node, hash);
	}
	return entry;
}

uint32_t weft_route_table_hold(struct weft_route_table *table, const struct weft_address *address,
			       const struct weft_routes *routes)
{
	struct weft_address host = {.family = address->family};

	memcpy(host.ip, address->ip, sizeof(host.ip));
	struct entry *entry = obtain(table, &host, routes);
	if (!entry)
		return 0;
	entry->references++;
	return (uint32_t)weft_pool_index(entry) + 1;
}

static struct entry *entry_at(const struct weft_route_table *table, uint32_t id)
{
	return id ? weft_pool_at(&table->entries, id - 1) : NULL;
}

void weft_route_table_release(struct weft_route_table *table, uint32_t id)
{
	struct entry *entry = entry_at(table, id);

	if (!entry || --entry->references)
		return;
	weft_hash_remove(&table->by_ip, &entry->node);
	weft_pool_put(entry);
}

struct weft_known_routes *weft_route_table_at(const struct weft_route_table *table, uint32_t id)
{
	return id ? &entry_at(table, id)->known : NULL;
}
