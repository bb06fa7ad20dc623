/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sealed regions are device memory that only NICs may touch: a caller's dma-buf, or any where the
 * program has forbidden calls to the GPU's driver. Such a region is registered with all NICs as it
 * opens. What the driver would copy to or from the host, a NIC sends to itself.
 */
#pragma once

#include "weft/mem/memory.h"

/* The caller of these three holds the memory's mutex. The first is false if its NIC refuses. */
bool weft_region_seal(struct weft_region *region);
void weft_sealed_withdraw(struct weft_region *region);
struct weft_region *weft_sealed_find(struct weft_memory *memory, const struct iovec *piece,
				     unsigned access);

int weft_sealed_copy(struct weft_memory *memory, const struct iovec *piece, char *host,
		     bool to_piece);

/* Seals all device memory, for good. Returns NULL, or why that cannot be. */
const char *weft_sealed_forbid_driver(struct weft_memory *memory);

void weft_sealed_destroy(struct weft_memory *memory);
