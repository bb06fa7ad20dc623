/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The key table, which peers read with their NICs to learn how to reach a region.
 *
 * They remember what they have read, and devices give a closed region's key to a later one. But
 * that has another alias, so with an old key and an old alias a peer reaches nothing.
 */
#pragma once

#include "weft/core/wire.h"
#include "weft/mem/memory.h"

/* A domain's. Its chunks stay until it is destroyed. */
struct weft_key_table {
	struct weft_memory *memory;
	unsigned nics; /* A bit for the back end of each rail. With none, there is no table. */
	struct weft_region *chunks[WEFT_KEY_CHUNKS];
	struct weft_nic_address head;
};

void weft_key_table_destroy(struct weft_key_table *table);

/* Where peers find it, or NULL if it cannot be had. Any worker may ask. */
const struct weft_nic_address *weft_key_table_publish(struct weft_key_table *table);

/* These need the whole domain. Both return NULL if memory cannot be had, or be pinned. */
struct weft_key_entry *weft_key_table_entry(struct weft_key_table *table, uint32_t index);
/* Takes over a region that has just been opened, or NULL, and says how to reach it. */
struct weft_region *weft_key_table_expose(struct weft_key_table *table, struct weft_region *region,
					  struct weft_key_entry *entry,
					  struct weft_nic_address *start);
