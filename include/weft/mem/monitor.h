/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tells when pages leave this process, through userfaultfd. There is one monitor for the process,
 * since a mapping can belong to only one userfaultfd. All calls are safe from any thread.
 */
#pragma once

#include "weft/mem/mappings.h"

/* Returns 0, the errno with which the kernel denies the monitor, or EDEADLK under Valgrind. */
int weft_monitor_start(void);

/* The hardest backing that is worth trying to watch, once it has started. */
enum weft_backing weft_monitor_reach(void);

/*
 * Starts to watch a buffer that is pinned, given the mappings that hold it. Changes those to all
 * that is then known to be watched around it.
 */
bool weft_monitor_watch(struct weft_range buffer, struct weft_mappings *mappings);

/*
 * False while some thread is inside a call that takes watched pages away. After a true result,
 * every change that the caller can have seen is among those that weft_monitor_next gives.
 */
bool weft_monitor_settled(void);

/* The cursor of a reader that has seen all. It takes no lock, and so may lag. */
uint64_t weft_monitor_end(void);

/* Gives the next range that has changed, and advances the reader's cursor, which starts at 0. */
bool weft_monitor_next(uint64_t *cursor, struct weft_range *changed);
