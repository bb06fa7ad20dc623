/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Copies out of another process's device memory. Opening an allocation's handle takes a
 * millisecond, so what was opened is kept for a while.
 */
#pragma once

#include "weft/base/trim.h"
#include "weft/mem/hmem.h"

/* An allocation as its owner describes it. This is part of the wire format. */
struct weft_ipc_handle {
	uint64_t base, size, id;
	uint8_t bytes[WEFT_IPC_HANDLE_SIZE];
};

/* What is open of one peer's memory. Its worker's lock guards it. */
struct weft_ipc_cache {
	struct weft_list mappings; /* The last used comes last. */
	size_t count;
	struct weft_trimmer *trimmer;
	struct weft_trimmable trimmable;
};

/* False unless the buffer is one piece of one allocation that can be shared. */
bool weft_ipc_export(struct weft_hmem *hmem, const struct weft_iov *buffer,
		     struct weft_ipc_handle *handle);

void weft_ipc_cache_init(struct weft_ipc_cache *cache, struct weft_trimmer *trimmer);
void weft_ipc_cache_empty(struct weft_ipc_cache *cache);

/* Where the buffer's first GPU reaches a piece of the peer's memory, or NULL. */
const void *weft_ipc_reach(struct weft_ipc_cache *cache, struct weft_hmem *hmem,
			   const struct weft_iov *buffer, const struct weft_ipc_handle *handle,
			   const struct iovec *piece);

/* Has that GPU fill the whole buffer from device memory, and waits for it. */
int weft_ipc_copy(struct weft_hmem *hmem, const struct weft_iov *buffer, const char *from);
