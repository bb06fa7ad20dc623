/* SPDX-License-Identifier: BSD-2-Clause */
/* The contents of an address vector. An fi_addr_t is an entry's index in the pool. */
#ifndef WEFT_DIRECTORY_H
#define WEFT_DIRECTORY_H

#include <rdma/fabric.h>

#include "weft/address.h"
#include "weft/hash.h"
#include "weft/pool.h"

struct weft_directory {
	struct weft_pool entries;
	struct weft_hash by_address;
	struct weft_address home; /* What an address that only says "this host" stands for. */
	struct weft_list endpoints;
	fi_addr_t index_mask; /* The bits above it name a receive context. */
};

void weft_directory_init(struct weft_directory *directory, const struct weft_address *home,
			 unsigned context_bits);
void weft_directory_destroy(struct weft_directory *directory);

/* Takes the lowest free index, and opens no connection. */
int weft_directory_insert(struct weft_directory *directory, const struct weft_address *address,
			  fi_addr_t *index);
int weft_directory_remove(struct weft_directory *directory, fi_addr_t index);

/* The address as it was inserted, or NULL. */
const struct weft_address *weft_directory_at(const struct weft_directory *directory,
					     fi_addr_t index);

/* The index of a peer's own address, or FI_ADDR_NOTAVAIL. */
fi_addr_t weft_directory_find(const struct weft_directory *directory,
			      const struct weft_address *address);

#endif
