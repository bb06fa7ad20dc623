/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/hash.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#define MIN_BUCKETS 16
#define KEPT_BUCKETS 4096
#define SPARSE 16

void weft_hash_init(struct weft_hash *table, weft_hash_fn *hash_of)
{
	*table = (struct weft_hash){.buckets = &table->only_bucket, .hash_of = hash_of};
	weft_list_init(&table->only_bucket);
}

void weft_hash_destroy(struct weft_hash *table)
{
	if (table->buckets != &table->only_bucket)
		free(table->buckets);
}

static void resize(struct weft_hash *table, size_t size)
{
	struct weft_list *buckets = malloc(size * sizeof(*buckets));

	if (!buckets)
		return;
	for (size_t i = 0; i < size; i++)
		weft_list_init(&buckets[i]);
	for (size_t i = 0; i <= table->mask; i++)
		WEFT_LIST_FOREACH(node, &table->buckets[i])
			weft_list_append(&buckets[table->hash_of(table, node) & (size - 1)], node);
	weft_hash_destroy(table);
	table->buckets = buckets;
	table->mask = size - 1;
}

void weft_hash_insert(struct weft_hash *table, struct weft_list *node, uint64_t hash)
{
	if (table->count++ > table->mask)
		resize(table, weft_max(MIN_BUCKETS, 2 * (table->mask + 1)));
	weft_list_append(weft_hash_bucket(table, hash), node);
}

void weft_hash_trim(struct weft_hash *table)
{
	size_t size = table->mask + 1;

	if (size > KEPT_BUCKETS && table->count < size / SPARSE)
		resize(table, weft_max(KEPT_BUCKETS, 2 * size / SPARSE));
}

uint64_t weft_hash_bytes(const void *bytes, size_t length)
{
	uint64_t hash = length;

	for (size_t done = 0; done < length; done += sizeof(hash)) {
		uint64_t word = 0;

		memcpy(&word, (const char *)bytes + done, weft_min(sizeof(word), length - done));
		hash = weft_hash_mix(weft_hash_mix(hash) + word);
	}
	return hash;
}

/* The kernel gives up to 256 bytes whole or not at all. */
static void fill_at_random(void *bytes, size_t length)
{
	while (getrandom(bytes, length, 0) < 0 && errno == EINTR)
		continue;
}

uint64_t weft_unique_number(void)
{
	uint64_t number = 0;

	fill_at_random(&number, sizeof(number));
	return number;
}

uint64_t weft_unique_number_from(struct weft_number_stock *stock)
{
	if (!stock->count) {
		fill_at_random(stock->numbers, sizeof(stock->numbers));
		stock->count = WEFT_COUNT(stock->numbers);
	}
	return stock->numbers[--stock->count];
}
