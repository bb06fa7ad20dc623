/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A witness shows whether shared pages are still their file's. It is a second mapping of them that
 * nobody can touch. When the file loses a page the kernel clears it in every mapping, and only in
 * this one does no fault bring in a new one.
 */
#pragma once

#include "weft/mem/mappings.h"

/* The buffer lies within one shared mapping. Returns NULL if the kernel cannot do it. */
void *weft_witness_create(struct weft_range buffer);
void weft_witness_destroy(void *witness, struct weft_range buffer);

/* Whether a part of the buffer has the pages that it had when the witness was made. */
bool weft_witness_vouches(const void *witness, struct weft_range buffer, struct weft_range part);
