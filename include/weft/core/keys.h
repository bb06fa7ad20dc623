/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory regions, found by key: in a hash by their owner, and in the key table by its peers. */
#pragma once

#include <rdma/fi_domain.h>

#include "weft/core/counter.h"
#include "weft/core/key_table.h"
#include "weft/mem/turnover.h"

struct weft_mr {
	struct fid_mr fid;
	struct weft_domain *domain;
	struct weft_region *local_region; /* For the application's own operations, or NULL. */
	struct weft_counter *writes;
	struct weft_allocation allocation;
	struct iovec buffer;
	uintptr_t shift; /* As a region's. */
	uint64_t opened_at_ms;
	bool is_fleeting; /* It is expected to close soon, and leaves pinning to the cache. */

	/* The rest is for the operations of peers. */
	uint64_t access; /* FI_REMOTE_READ and FI_REMOTE_WRITE, or 0 if they have none. */
	uint64_t auth_key; /* Unless it is 0, only endpoints with this job key serve the region. */
	uint64_t origin; /* What peers call the first byte. */
	struct weft_region *region; /* NULL unless the application keeps the pages in place. */
	struct weft_region *exposed; /* Its registration for peers' NICs, or NULL. */
	struct weft_list node;
	void *slot; /* Its index is the region's place in the key table. */
	struct weft_key_entry *entry; /* NULL if it is not in the key table. */
	unsigned entries_passed; /* By a caller's key, in search of a free one. */
	atomic_size_t transfers; /* The long ones under way, on any worker. */
};

/* A domain's. It is read under the lock of any worker, and so changed under those of all. */
struct weft_keys {
	int mr_mode; /* FI_MR_PROV_KEY, FI_MR_VIRT_ADDR and FI_MR_ALLOCATED, in any mix. */
	uint64_t auth_key; /* The digest of the domain's own, or 0. Exposed regions have it. */
	bool expects_counters; /* The domain has FI_RMA_EVENT. */
	struct weft_memory *memory;
	struct weft_hash by_key;
	struct weft_pool slots;
	struct weft_key_table table;
	struct weft_turnover turnover;
	struct weft_number_stock stock;
};

/* `nics` has a bit for each back end through which peers may reach regions by themselves. */
void weft_keys_init(struct weft_keys *keys, struct weft_memory *memory, int mr_mode, unsigned nics);
void weft_keys_destroy(struct weft_keys *keys);

/* Whether we count on its pages to stay where they were registered, as device memory's do. */
static inline bool weft_mr_is_allocated(const struct weft_keys *keys, const struct weft_mr *mr)
{
	return (keys->mr_mode & FI_MR_ALLOCATED && !mr->is_fleeting) ||
	       mr->allocation.gpu != WEFT_HOST;
}

struct weft_mr *weft_keys_find(const struct weft_keys *keys, uint64_t key);

/*
 * Opens a region to peers. The key in its fid is the caller's, or is filled in if the domain has
 * FI_MR_PROV_KEY. Returns -FI_ENOKEY if it is taken.
 */
int weft_keys_insert(struct weft_keys *keys, struct weft_mr *mr, uint64_t access);

/* Whether peers were to reach it by themselves, but need our processor after all. */
bool weft_mr_needs_processor(const struct weft_keys *keys, const struct weft_mr *mr);

/* From now on, peers reach the region only through our processor. */
void weft_mr_conceal(struct weft_mr *mr);

/* No new operation finds the region. Those under way hold their own references to its memory. */
void weft_keys_remove(struct weft_keys *keys, struct weft_mr *mr);
