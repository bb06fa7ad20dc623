/* SPDX-License-Identifier: BSD-2-Clause */
/* Private, anonymous memory for pools. Both calls give NULL if there is none; munmap frees it. */
#pragma once

#include "weft/base/compiler.h"

#define WEFT_HUGE_PAGE_SIZE (2 * WEFT_MIB)

/* Rounds the size up to whole pages. */
void *weft_pages_map(size_t *size);

/*
 * A reserved huge page, or else aligned memory for which the kernel is asked to use one.
 * What is to be pinned gets the latter: fork copies pinned pages, and fails on an empty reserve.
 */
void *weft_pages_map_huge(bool to_be_pinned);
