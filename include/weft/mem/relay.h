/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * CUDA forbids freeing memory that another process has open, and a program may free a buffer as
 * soon as it is sent. Opening and closing for each message takes a millisecond. So all but the
 * longest messages are copied to a *relay*: device memory of weft's own, which is never freed, and
 * which peers can therefore keep open. A copy within a GPU takes a microsecond for each MiB or so.
 */
#pragma once

#include "weft/mem/ipc.h"

#define WEFT_LONGEST_RELAYED (16 * WEFT_MIB)

/* A message's place in a relay. It starts zeroed. */
struct weft_relayed {
	struct weft_relay *relay; /* NULL unless it has one. */
	uint32_t first_block, blocks;
};

/* Does nothing if the buffer does not qualify, or there is no room. */
void weft_relay_take(struct weft_relayed *place, struct weft_hmem *hmem,
		     const struct weft_iov *buffer);
void weft_relay_give_back(struct weft_relayed *place);

/* Returns the address of the copy. */
void *weft_relay_describe(const struct weft_relayed *place, struct weft_ipc_handle *handle);
