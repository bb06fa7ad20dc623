/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/core/key_table.h"

#include <sys/mman.h>

#include "weft/mem/pages.h"

_Static_assert(WEFT_MAX_BACKENDS == WEFT_MAX_RAILS, "a rail's number is that of its back end");

/* The caller holds the memory's mutex. */
static struct weft_region *map_chunk(const struct weft_key_table *table, size_t size,
				     struct weft_nic_address *start)
{
	void *base = weft_pages_map(&size);
	struct weft_region *region =
		base ? weft_region_create(table->memory, base, size,
					  WEFT_ACCESS_REMOTE_READ | WEFT_ACCESS_OWN_PAGES)
		     : NULL;

	if (region)
		weft_region_share(region, table->nics, start->keys);
	if (region && region->attached) {
		start->address = weft_region_address(region, base);
		return region;
	}
	if (region)
		weft_region_release(region);
	if (base)
		munmap(base, size);
	return NULL;
}

void weft_key_table_destroy(struct weft_key_table *table)
{
	for (size_t chunk = 0; chunk < WEFT_KEY_CHUNKS; chunk++) {
		struct weft_region *region = table->chunks[chunk];

		if (!region)
			continue;
		struct iovec pages = {region->base, region->length};
		weft_region_close(region);
		munmap(pages.iov_base, pages.iov_len);
	}
}

const struct weft_nic_address *weft_key_table_publish(struct weft_key_table *table)
{
	if (!table->nics)
		return NULL;
	pthread_mutex_lock(&table->memory->mutex);
	if (!table->chunks[0])
		table->chunks[0] =
			map_chunk(table, sizeof(struct weft_key_table_head), &table->head);
	bool exists = table->chunks[0];
	pthread_mutex_unlock(&table->memory->mutex);
	return exists ? &table->head : NULL;
}

struct weft_key_entry *weft_key_table_entry(struct weft_key_table *table, uint32_t index)
{
	unsigned chunk = weft_wire_key_chunk(index);
	uint32_t first = weft_wire_chunk_start(chunk);

	if (index >= WEFT_KEY_UNLISTED || !weft_key_table_publish(table))
		return NULL;
	struct weft_key_table_head *head = (void *)table->chunks[0]->base;
	if (!chunk)
		return &head->entries[index];
	pthread_mutex_lock(&table->memory->mutex);
	if (!table->chunks[chunk])
		table->chunks[chunk] =
			map_chunk(table, first * sizeof(*head->entries), &head->chunks[chunk]);
	pthread_mutex_unlock(&table->memory->mutex);
	struct weft_key_entry *entries =
		table->chunks[chunk] ? (void *)table->chunks[chunk]->base : NULL;
	return entries ? &entries[index - first] : NULL;
}

struct weft_region *weft_key_table_expose(struct weft_key_table *table, struct weft_region *region,
					  struct weft_key_entry *entry,
					  struct weft_nic_address *start)
{
	if (!region)
		return NULL;
	if (weft_region_expose(region, table->nics, start->keys, entry->kind == WEFT_MOVABLE_PAGES,
			       (weft_shown_standing *)&entry->standing)) {
		start->address = weft_region_address(region, region->base);
		return region;
	}
	*start = (struct weft_nic_address){0};
	weft_region_close(region);
	return NULL;
}
