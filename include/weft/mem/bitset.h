/* SPDX-License-Identifier: BSD-2-Clause */
/* A set of small numbers that quickly gives its lowest member. A zeroed one is empty. */
#pragma once

#include "weft/base/compiler.h"

struct weft_bitset {
	uint64_t *words; /* A bit for each number. */
	uint64_t *groups; /* A bit for each word that is not zero. */
	size_t first_group; /* Those before it are zero. */
	size_t capacity;
};

/* Makes room for the numbers below `capacity`. Returns false without memory. */
bool weft_bitset_reserve(struct weft_bitset *set, size_t capacity);
void weft_bitset_destroy(struct weft_bitset *set);

void weft_bitset_add(struct weft_bitset *set, size_t number);
void weft_bitset_remove(struct weft_bitset *set, size_t number);

/* The set must not be empty. */
size_t weft_bitset_take_lowest(struct weft_bitset *set);
