/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/mem/bitset.h"

#include <stdlib.h>
#include <string.h>

#define WORD_BITS 64

static size_t words_for(size_t bits)
{
	return (bits + WORD_BITS - 1) / WORD_BITS;
}

static uint64_t bit(size_t number)
{
	return (uint64_t)1 << number % WORD_BITS;
}

static bool extend(uint64_t **bitmap, size_t old_bits, size_t new_bits)
{
	size_t old_words = words_for(old_bits), new_words = words_for(new_bits);
	uint64_t *grown = reallocarray(*bitmap, new_words, sizeof(*grown));

	if (!grown)
		return false;
	memset(grown + old_words, 0, (new_words - old_words) * sizeof(*grown));
	*bitmap = grown;
	return true;
}

bool weft_bitset_reserve(struct weft_bitset *set, size_t capacity)
{
	if (capacity <= set->capacity)
		return true;
	if (!extend(&set->words, set->capacity, capacity) ||
	    !extend(&set->groups, words_for(set->capacity), words_for(capacity)))
		return false;
	set->capacity = capacity;
	return true;
}

void weft_bitset_destroy(struct weft_bitset *set)
{
	free(set->words);
	free(set->groups);
}

void weft_bitset_add(struct weft_bitset *set, size_t number)
{
	size_t word = number / WORD_BITS, group = word / WORD_BITS;

	set->words[word] |= bit(number);
	set->groups[group] |= bit(word);
	set->first_group = weft_min(set->first_group, group);
}

void weft_bitset_remove(struct weft_bitset *set, size_t number)
{
	size_t word = number / WORD_BITS;

	set->words[word] &= ~bit(number);
	if (!set->words[word])
		set->groups[word / WORD_BITS] &= ~bit(word);
}

size_t weft_bitset_take_lowest(struct weft_bitset *set)
{
	while (!set->groups[set->first_group])
		set->first_group++;
	size_t word = set->first_group * WORD_BITS + weft_lowest_bit(set->groups[set->first_group]);
	size_t number = word * WORD_BITS + weft_lowest_bit(set->words[word]);
	weft_bitset_remove(set, number);
	return number;
}
