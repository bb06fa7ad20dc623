/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A worker's table of the routes to other hosts. All the peers on one host share an entry, so only
 * the first call there has to find out which route works.
 */
#pragma once

#include "weft/transport/transport.h"

struct weft_route_table {
	struct weft_pool entries;
	struct weft_hash by_ip;
};

void weft_route_table_init(struct weft_route_table *table, struct weft_trimmer *trimmer);
void weft_route_table_destroy(struct weft_route_table *table);

/* Adds a reference to the entry for a name's IP and routes. Returns its id, or 0 without memory. */
uint32_t weft_route_table_hold(struct weft_route_table *table, const struct weft_address *address,
			       const struct weft_routes *routes);

/* Both take an id of 0, for which there is no entry. */
void weft_route_table_release(struct weft_route_table *table, uint32_t id);
struct weft_known_routes *weft_route_table_at(const struct weft_route_table *table, uint32_t id);
