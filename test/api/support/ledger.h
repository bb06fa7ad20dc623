/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Comes between the plug-in and the libraries that it calls, by rewriting its table of imports.
 * Unlike a malloc of our own, that leaves libfabric, Criterion and the sanitizers as they are.
 */
#ifndef WEFT_TEST_API_LEDGER_H
#define WEFT_TEST_API_LEDGER_H

#include "harness.h"

/* Sends the plug-in's calls of a function to another, and returns the original. */
void *redirect(const char *function, void *replacement);

/* From now on, notes the memory that weft allocates and maps. */
void open_ledger(void);
size_t ledger_bytes(void);

/* Has the nth allocation or mapping from now fail, and only that one. 0 calls it off. */
void fail_allocation(unsigned nth);

/* How many allocations are left, up to and including the one that is to fail. */
unsigned allocations_to_failure(void);

#endif
