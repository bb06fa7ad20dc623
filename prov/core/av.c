/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/core/av.h"

#include <rdma/fi_errno.h>

/* The parts of a name that the processes of one host have in common. It has no padding. */
struct traits {
	struct weft_address synonym; /* Such as localhost, without a port. Or none. */
	struct weft_routes routes;
	uint16_t job_mark, lid;
};

struct host {
	struct weft_list node;
	struct traits traits;
	size_t entries;
};

struct entry {
	struct weft_list node;
	struct weft_address address;
	struct weft_secret secret;
	uint32_t queue_pair : 24;
	uint32_t host; /* Its index. */
};

static uint64_t hash_of_host(WEFT_UNUSED const struct weft_hash *table,
			     const struct weft_list *node)
{
	return weft_hash_bytes(&WEFT_CONTAINER(node, struct host, node)->traits,
			       sizeof(struct traits));
}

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
	weft_pool_init(&av->hosts, &(struct weft_pool_attr){.name = "hosts",
							    .entry_size = sizeof(struct host),
							    .region_entries = 64,
							    .order = WEFT_POOL_LOWEST_INDEX});
	weft_hash_init(&av->by_traits, hash_of_host);
	weft_hash_init(&av->by_address, hash_of);
	weft_list_init(&av->endpoints);
	av->index_mask = UINT64_MAX >> context_bits;
}

void weft_av_destroy(struct weft_av *av)
{
	for (size_t index = 0; weft_pool_in_use(&av->entries); index++)
		weft_av_remove(av, index);
	weft_pool_destroy(&av->entries);
	weft_pool_destroy(&av->hosts);
	weft_hash_destroy(&av->by_traits);
	weft_hash_destroy(&av->by_address);
}

static struct traits traits_of(const struct weft_name *name, const struct weft_address *address)
{
	struct traits traits = {.routes = name->routes, .job_mark = name->job_mark};

	if (weft_address_equal(address, &name->address))
		traits.lid = (uint16_t)name->ud_address.lid;
	else
		traits.synonym = name->address;
	traits.synonym.port = 0;
	return traits;
}

/* NULL without memory. */
static struct host *find_or_add_host(struct weft_av *av, const struct traits *traits)
{
	uint64_t hash = weft_hash_bytes(traits, sizeof(*traits));

	WEFT_FOREACH(struct host, known, weft_hash_bucket(&av->by_traits, hash), node)
		if (!memcmp(&known->traits, traits, sizeof(*traits)))
			return known;
	struct host *host = weft_pool_get(&av->hosts);
	if (host) {
		*host = (struct host){.traits = *traits};
		weft_hash_insert(&av->by_traits, &host->node, hash);
	}
	return host;
}

int weft_av_insert(struct weft_av *av, const struct weft_address *address,
		   const struct weft_name *name, fi_addr_t *index)
{
	struct traits traits = traits_of(name, address);
	struct entry *entry = weft_pool_get(&av->entries);
	struct host *host = entry ? find_or_add_host(av, &traits) : NULL;

	if (!host) {
		if (entry)
			weft_pool_put(entry);
		return -FI_ENOMEM;
	}
	host->entries++;
	*entry = (struct entry){.address = *address,
				.secret = name->secret,
				.queue_pair =
					traits.synonym.family ? 0 : name->ud_address.queue_pair,
				.host = (uint32_t)weft_pool_index(host)};
	weft_hash_insert(&av->by_address, &entry->node, hash_of(&av->by_address, &entry->node));
	*index = weft_pool_index(entry);
	return 0;
}

void weft_av_remove(struct weft_av *av, fi_addr_t index)
{
	struct entry *entry = weft_pool_at(&av->entries, index);

	if (!entry)
		return;
	struct host *host = weft_pool_at(&av->hosts, entry->host);
	if (!--host->entries) {
		weft_hash_remove(&av->by_traits, &host->node);
		weft_pool_put(host);
	}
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
	const struct traits *traits =
		&((struct host *)weft_pool_at(&av->hosts, entry->host))->traits;
	struct weft_address address = traits->synonym.family ? traits->synonym : entry->address;
	address.port = entry->address.port;
	return (struct weft_name){.address = address,
				  .ud_address = {entry->queue_pair, traits->lid},
				  .job_mark = traits->job_mark,
				  .secret = entry->secret,
				  .routes = traits->routes};
}

WEFT_NOINLINE fi_addr_t weft_av_find(const struct weft_av *av, const struct weft_address *address)
{
	WEFT_FOREACH(struct entry, entry,
		     weft_hash_bucket(&av->by_address, weft_address_hash(address)), node)
		if (weft_address_equal(&entry->address, address))
			return weft_pool_index(entry);
	return FI_ADDR_NOTAVAIL;
}
