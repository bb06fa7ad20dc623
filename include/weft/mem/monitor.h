/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tells when pages leave this process, through userfaultfd. There is one monitor for the process,
 * since a mapping can belong to only one userfaultfd. All calls are safe from any thread.
 */
#pragma once

#include "weft/base/compiler.h"

struct weft_range {
	uintptr_t start, end;
};

static inline bool weft_ranges_overlap(struct weft_range a, struct weft_range b)
{
	return a.start < b.end && b.start < a.end;
}

static inline bool weft_range_contains(struct weft_range outer, struct weft_range inner)
{
	return outer.start <= inner.start && inner.end <= outer.end;
}

/* Returns 0, or the errno with which the kernel denies this process the monitor. */
int weft_monitor_start(void);

/* Starts to watch a range, and widens it to all that is then known to be watched around it. */
bool weft_monitor_watch(struct weft_range *range);

/*
 * False while some thread is inside a call that takes watched pages away. After a true result,
 * every change that the caller can have seen is among those that weft_monitor_next gives.
 */
bool weft_monitor_settled(void);

/* Gives the next range that has changed, and advances the reader's cursor, which starts at 0. */
bool weft_monitor_next(uint64_t *cursor, struct weft_range *changed);

/* Widens a range to the mappings that hold it. False unless all are private and anonymous. */
bool weft_find_anonymous_mappings(struct weft_range *range);
