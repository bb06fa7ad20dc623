/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An intrusive hash table. Nodes with equal hashes stay in insertion order, which message matching
 * relies on. The caller walks a bucket and compares its own keys.
 */
#pragma once

#include "weft/base/list.h"

struct weft_hash;

/* Recomputes a node's hash when the table is resized, which saves storing it in every node. */
typedef uint64_t weft_hash_fn(const struct weft_hash *table, const struct weft_list *node);

struct weft_hash {
	struct weft_list *buckets;
	size_t mask;
	size_t count;
	weft_hash_fn *hash_of;
	struct weft_list only_bucket; /* Serves until the first growth. */
};

void weft_hash_init(struct weft_hash *table, weft_hash_fn *hash_of);
void weft_hash_destroy(struct weft_hash *table);

/* Cannot fail: without memory to grow, the buckets only get longer. */
void weft_hash_insert(struct weft_hash *table, struct weft_list *node, uint64_t hash);

static inline void weft_hash_remove(struct weft_hash *table, struct weft_list *node)
{
	weft_list_remove(node);
	table->count--;
}

/* Shrinks a large table that is mostly empty. Unlike a removal, it ends any walk of a bucket. */
void weft_hash_trim(struct weft_hash *table);

static inline struct weft_list *weft_hash_bucket(const struct weft_hash *table, uint64_t hash)
{
	return &table->buckets[hash & table->mask];
}

/* Lets every bit of the word reach the low bits, which choose the bucket. */
static inline uint64_t weft_hash_mix(uint64_t word)
{
	const uint64_t golden_ratio = 0x9e3779b97f4a7c15;

	word = (word ^ word >> 32) * golden_ratio;
	return word ^ word >> 32;
}

/* Gives 0 for no bytes. It is not cryptographic. */
uint64_t weft_hash_bytes(const void *bytes, size_t length);

/* A number that nobody can predict. It is 0 where the kernel refuses, and no fabric opens there. */
uint64_t weft_unique_number(void);

/* The same with fewer system calls. A stock starts as zeros, and is not for a forked child. */
struct weft_number_stock {
	uint64_t numbers[32];
	size_t count;
};

uint64_t weft_unique_number_from(struct weft_number_stock *stock);
