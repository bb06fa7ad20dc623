/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Copies out of another process's device memory. The program's own allocations are closed
 * before their owner hears that the copy is done. A relay (see relay.h) is kept open for a while.
 */
#pragma once

#include "weft/base/trim.h"
#include "weft/mem/hmem.h"

/* An allocation as its owner describes it. This is part of the wire format. */
struct weft_ipc_handle {
	uint64_t base, size, id;
	uint64_t is_lasting; /* It is a relay. */
	uint8_t bytes[WEFT_IPC_HANDLE_SIZE];
};

/* What is open of one peer's memory. Its worker's lock guards it. */
struct weft_ipc_cache {
	struct weft_list mappings;
	struct weft_trimmer *trimmer;
	struct weft_trimmable trimmable;
};

/* False unless the buffer is one piece of one allocation that can be shared. */
bool weft_ipc_export(struct weft_hmem *hmem, const struct weft_iov *buffer,
		     struct weft_ipc_handle *handle);

void weft_ipc_cache_init(struct weft_ipc_cache *cache, struct weft_trimmer *trimmer);
void weft_ipc_cache_empty(struct weft_ipc_cache *cache);

/* It starts zeroed. */
struct weft_ipc_copy {
	struct weft_dma dma;
	struct weft_ipc_mapping *mapping; /* Or NULL. */
};

/* Where the buffer's first GPU reaches a piece of the peer's memory until the copy ends, or NULL.
 */
const void *weft_ipc_reach(struct weft_ipc_copy *copy, struct weft_ipc_cache *cache,
			   struct weft_hmem *hmem, const struct weft_iov *buffer,
			   const struct weft_ipc_handle *handle, const struct iovec *piece);

/* As weft_dma_await. */
int weft_ipc_end(struct weft_ipc_copy *copy, struct weft_hmem *hmem, bool blocks);
