/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Regions: one reference-counted handle for a buffer, with a slot for each back end that may need
 * to register it. A slot is filled when it is first needed and emptied with the last reference.
 * The caller holds the mutex of the memory.
 */
#pragma once

#include "weft/base/list.h"
#include "weft/base/tree.h"
#include "weft/mem/gpu.h"
#include "weft/mem/monitor.h"
#include "weft/mem/pool.h"

#define WEFT_MAX_BACKENDS 4

/* Regions are scattered too thinly for two to have aliases in the same block of this size. */
#define WEFT_ALIAS_BLOCK (64 * WEFT_KIB)

enum weft_access {
	WEFT_ACCESS_LOCAL_WRITE = 1 << 0,
	WEFT_ACCESS_REMOTE_READ = 1 << 1,
	WEFT_ACCESS_REMOTE_WRITE = 1 << 2,
	/* Whole pages that weft has mapped for itself, and that no forked child needs. */
	WEFT_ACCESS_OWN_PAGES = 1 << 3,
};

struct weft_registration {
	void *object; /* The back end's own. */
	uint32_t local_key, remote_key;
	bool is_dmabuf;
};

struct weft_region;

enum weft_way_to_devices {
	WEFT_BY_DMABUF = 1 << 0,
	WEFT_BY_PEER_MEMORY = 1 << 1,
};

struct weft_backend {
	int (*attach)(struct weft_backend *backend, const struct weft_region *region,
		      struct weft_registration *slot);
	void (*detach)(struct weft_backend *backend, struct weft_registration *slot);
	unsigned (*ways_to_devices)(struct weft_backend *backend);
	/* Has the NIC copy between two regions of its own, and waits for it. */
	int (*copy)(struct weft_backend *backend, const struct weft_region *destination, void *to,
		    const struct weft_region *source, const void *from, size_t length);
	bool ignores_aliases;
	/* Given by weft_memory_add_backend. */
	struct weft_memory *memory;
	unsigned slot;
};

/* What the application has to do with a region. */
enum weft_region_tenure {
	WEFT_REGION_OURS, /* Nothing, or nothing any more. */
	WEFT_REGION_OPEN,
	WEFT_REGION_STALE, /* It is open, but its pages have changed. It serves no new operation. */
};

struct weft_region {
	struct weft_memory *memory;
	char *base;
	uint64_t alias; /* What NICs call the first byte. It is chosen with the first slot. */
	size_t length;
	uintptr_t shift; /* From the caller's addresses to ours, if its dma-buf has none. */
	struct weft_allocation allocation; /* Its creator fills this in, for device memory. */
	unsigned access; /* A set of enum weft_access. */
	unsigned attached; /* A bit for each filled slot. */
	size_t references;
	struct weft_registration slots[WEFT_MAX_BACKENDS];
	struct weft_list cache_node, check_node;
	struct weft_tree_node by_range; /* In the cache, or among the sealed. */
	struct weft_monitor_entry watch;
	enum weft_region_tenure tenure;
	bool is_sealed; /* See sealed.h. */
	_Atomic bool predates_fork; /* See fork.c. */
	weft_shown_standing *standing; /* NULL unless it is exposed to peers' NICs. */
};

/* Returns a region with one reference and no slot filled, or NULL without memory. */
struct weft_region *weft_region_create(struct weft_memory *memory, const void *base, size_t length,
				       unsigned access);

/* Fills the slots whose bits are set, all or none. Slots that were filled before stay so. */
int weft_region_attach(struct weft_region *region, unsigned slots);

/* Whether a NIC may be given a region of device memory. The caller closes the dma-buf, if any. */
bool weft_region_export(const struct weft_region *region, struct weft_dmabuf *dmabuf);

/* Creates a region and fills the back end's slot, or returns NULL. */
struct weft_region *weft_region_register(struct weft_memory *memory,
					 const struct weft_backend *backend, const void *base,
					 size_t length, unsigned access);

void weft_region_detach(struct weft_region *region);
void weft_region_release(struct weft_region *region);

/* Adds a reference, and fills the back end's slot. NULL if that fails. */
struct weft_region *weft_region_reuse(struct weft_region *region,
				      const struct weft_backend *backend);

static inline struct weft_region *weft_region_hold(struct weft_region *region)
{
	region->references++;
	return region;
}

static inline struct weft_range weft_region_range(const struct weft_region *region)
{
	return weft_range_of(region->base, region->length);
}

/* What NICs call a byte of a region that has a slot. */
static inline uint64_t weft_region_address(const struct weft_region *region, const void *byte)
{
	return region->alias + ((uintptr_t)byte - (uintptr_t)region->base);
}

static inline bool weft_region_covers(const struct weft_region *region, const void *base,
				      size_t length, unsigned access)
{
	size_t offset = (uintptr_t)base - (uintptr_t)region->base;

	return offset <= region->length && length <= region->length - offset &&
	       !(access & ~region->access);
}

/* Fills as many of these slots as it can, and gives the remote key of each filled one, or 0. */
void weft_region_share(struct weft_region *region, unsigned slots,
		       uint32_t keys[WEFT_MAX_BACKENDS]);

/* In a tree of their ranges, one that covers the buffer, or NULL. */
struct weft_region *weft_region_search(const struct weft_tree *tree, const void *base,
				       size_t length, unsigned access);
