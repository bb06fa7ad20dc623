/* SPDX-License-Identifier: BSD-2-Clause */
/* Address vectors. An fi_addr_t is an entry's index in the pool. */
#pragma once

#include <rdma/fi_domain.h>
#include <stdatomic.h>

#include "weft/base/hash.h"
#include "weft/core/name.h"
#include "weft/mem/pool.h"

/* It is read under the lock of any worker, and so changed under those of all. */
struct weft_av {
	struct fid_av fid;
	struct weft_domain *domain;
	struct weft_pool entries, hosts;
	struct weft_hash by_address, by_traits;
	struct weft_list endpoints;
	fi_addr_t index_mask; /* The bits above it name a receive context. */
	atomic_size_t users;
};

void weft_av_init(struct weft_av *av, unsigned context_bits);
void weft_av_destroy(struct weft_av *av);

/* Takes the lowest free index, and opens no connection. `name` is the application's word for it. */
int weft_av_insert(struct weft_av *av, const struct weft_address *address,
		   const struct weft_name *name, fi_addr_t *index);
void weft_av_remove(struct weft_av *av, fi_addr_t index);

/* The peer's own address, and the name that it was inserted by. An unused index has none. */
const struct weft_address *weft_av_at(const struct weft_av *av, fi_addr_t index);
struct weft_name weft_av_name_at(const struct weft_av *av, fi_addr_t index);

/* The index of a peer's own address, or FI_ADDR_NOTAVAIL. */
fi_addr_t weft_av_find(const struct weft_av *av, const struct weft_address *address);
