/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Watching without userfaultfd's write protection, which arm64 has only from Linux 6.10.
 *
 * The other mode traps faults on missing pages, and a system call that meets one fails. So only
 * pages that are pinned, and thus resident, are registered. A thread that is about to discard some
 * waits until its event has been read, and nobody can tell which before that. So at any event all
 * are given up first. Nothing here allocates.
 */
#pragma once

#include "weft/mem/mappings.h"

/* Each splits a mapping into up to four, and a process may have 65,530. */
#define WEFT_RESIDENT_RANGES 2048

struct weft_resident {
	size_t count;
	struct weft_range ranges[WEFT_RESIDENT_RANGES];
};

/* The range is whole pages, and the set has room. */
bool weft_resident_add(struct weft_resident *set, int events_fd, struct weft_range pages);
void weft_resident_clear(struct weft_resident *set, int events_fd);

/* For pages that the set has lost track of. */
void weft_resident_unregister(int events_fd, struct weft_range range);
