/* SPDX-License-Identifier: BSD-2-Clause */
/* A domain's regions, back ends and cache, and the registrations of one operation's buffer. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "weft/base/iov.h"
#include "weft/base/settings.h"
#include "weft/mem/cache.h"
#include "weft/mem/hmem.h"

struct weft_memory {
	pthread_mutex_t mutex; /* Workers share the memory. This is taken after their locks. */
	struct weft_pool regions;
	struct weft_trimmer trimmer; /* Any worker may run it. */
	atomic_bool must_trim; /* It has stopped, and a region has gone since. */
	struct weft_backend *backends[WEFT_MAX_BACKENDS];
	unsigned backend_count;
	struct weft_monitor_client monitor;
	struct weft_cache cache;
	bool follows_regions; /* Otherwise the pages of an open region are trusted to stay. */
	bool loses_pages_at_fork;
	bool ignores_aliases; /* One of its back ends does. */
	struct weft_list fork_node;
	struct weft_hmem *hmem; /* Or NULL. It is its owner's, and outlives the memory. */
	struct weft_tree sealed;
	struct weft_region *bounce; /* For copies of the sealed, or NULL. */
};

void weft_memory_init(struct weft_memory *memory, const struct weft_settings *settings);
void weft_memory_destroy(struct weft_memory *memory);
int weft_memory_add_backend(struct weft_memory *memory, struct weft_backend *backend);

/*
 * Pinning and unpinning a buffer take tens of microseconds. Up to this length it is faster to copy
 * it through the transport's own buffers, unless its registration can be kept for the next time.
 */
#define WEFT_MAX_STAGED (512 * WEFT_KIB)

/* What becomes of a buffer whose registration would serve only once. */
enum weft_uncached {
	WEFT_REGISTER,
	WEFT_STAGE, /* It gets no region. weft_mrs_acquire heeds this up to WEFT_MAX_STAGED. */
};

/*
 * A reference to a region that covers the buffer and is registered with the back end, or NULL if
 * the buffer cannot be registered. `descriptor` is the handle of a region that the application
 * named; it is used if it is valid and will do. Otherwise the cache is asked.
 */
struct weft_region *weft_region_acquire(struct weft_memory *memory,
					const struct weft_backend *backend, const void *base,
					size_t length, unsigned access, weft_handle descriptor,
					enum weft_uncached uncached);

/* The application's descriptors, one for each piece of a buffer. Each is a region's handle. */
struct weft_descs {
	weft_handle regions[WEFT_IOV_LIMIT];
};

/* The regions that let a NIC reach each piece of a buffer. Empty pieces have none. */
struct weft_mrs {
	size_t count; /* 0 until they are acquired. */
	struct weft_region *regions[WEFT_IOV_LIMIT];
};

WEFT_INLINE void weft_descs_init(struct weft_descs *descs, void *const *given, size_t count)
{
	for (size_t i = 0; i < count; i++)
		descs->regions[i] = given ? (uintptr_t)given[i] : 0;
}

/* No region has this descriptor, so its buffer is looked for by its address. */
#define WEFT_UNKNOWN_DESCRIPTOR ((void *)1)

/*
 * Finds out which pieces of a buffer are on a device: from their descriptors, or else from the
 * driver. With NULL it always asks that. It takes the mutex.
 */
int weft_memory_locate(struct weft_memory *memory, struct weft_iov *buffer,
		       const struct weft_descs *descs);

/* These take the mutex. The first registers `length` bytes, all or nothing. */
bool weft_mrs_acquire(struct weft_mrs *mrs, const struct weft_backend *backend,
		      const struct weft_iov *buffer, size_t length, const struct weft_descs *descs,
		      unsigned access, enum weft_uncached uncached);
void weft_mrs_release(struct weft_mrs *mrs);

/* A glance without the mutex. Nothing reports that device memory was freed, so that is polled. */
static inline bool weft_memory_needs_refresh(const struct weft_memory *memory)
{
	return memory->hmem && memory->cache.count && !memory->hmem->forbids_driver;
}

void weft_memory_refresh(struct weft_memory *memory);

/* So do these, which register with further back ends. The second is false if that fails. */
void weft_mrs_share(const struct weft_mrs *mrs, unsigned slots, struct weft_iov *pieces,
		    uint32_t keys[][WEFT_MAX_BACKENDS]);
bool weft_region_local_key(struct weft_region *region, const struct weft_backend *backend,
			   uint32_t *key);

/* Returns when to call it next. */
uint64_t weft_memory_trim(struct weft_memory *memory, uint64_t now_ms);

/*
 * open.c: the regions that the application keeps open. It has promised that their pages stay, but
 * an MPI's own cache of regions can miss a free. So they are followed, and serve only until their
 * pages change. All but the last two take the mutex. Opening gives NULL without memory, or if the
 * region must be sealed and cannot be.
 */
struct weft_region *weft_region_open(struct weft_memory *memory, const struct iovec *buffer,
				     unsigned access, const struct weft_allocation *allocation);
void weft_region_close(struct weft_region *region);

/* Registers it for peers' NICs, with as many of the slots as it can, and keeps its standing. */
bool weft_region_expose(struct weft_region *region, unsigned slots,
			uint32_t keys[WEFT_MAX_BACKENDS], bool may_move,
			weft_shown_standing *standing);

/* A reference, if the region has today's pages for this part of it, or else NULL. */
struct weft_region *weft_region_use_open(struct weft_region *region,
					 const struct weft_backend *backend,
					 struct weft_range part);
void weft_region_mark_stale(struct weft_region *region);

/* fork.c: for a kernel that does not copy pinned pages for a forked child. */
void weft_memory_guard_against_fork(struct weft_memory *memory);
void weft_memory_unguard(struct weft_memory *memory);

/* If so, what a NIC has written to them may have gone to a child's pages, and must be fetched
 * again. */
bool weft_mrs_predate_fork(const struct weft_mrs *mrs);
