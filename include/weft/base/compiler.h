/* SPDX-License-Identifier: BSD-2-Clause */
/* Spellings for what C11 leaves to the compiler. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define weft_likely(condition) __builtin_expect(!!(condition), 1)
#define weft_unlikely(condition) __builtin_expect(!!(condition), 0)

/* For a hot path that is written once and specialised by its constant arguments. */
#define WEFT_INLINE static inline __attribute__((always_inline))

/* The same for a function that other files call. Link-time optimisation takes it across. */
#define WEFT_HOT inline __attribute__((always_inline))

/* Keeps a rare path, and the registers that it needs, out of its hot caller. */
#define WEFT_NOINLINE __attribute__((noinline))

#define WEFT_UNUSED __attribute__((unused))

/* The branch that is never taken has the compiler check the pointer's type. */
#define WEFT_CONTAINER(pointer, type, member) \
	((type *)(void *)((char *)(1 ? (pointer) : &((type *)0)->member) - offsetof(type, member)))

#define WEFT_COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define WEFT_KIB ((size_t)1 << 10)
#define WEFT_MIB ((size_t)1 << 20)
#define WEFT_CACHE_LINE 64

static inline size_t weft_min(size_t a, size_t b)
{
	return a < b ? a : b;
}

static inline size_t weft_max(size_t a, size_t b)
{
	return a > b ? a : b;
}

/* The alignment is a power of two. */
static inline size_t weft_align_up(size_t value, size_t alignment)
{
	return (value + alignment - 1) & ~(alignment - 1);
}

/* The smallest n for which 2^n >= value. */
static inline unsigned weft_log2_ceil(size_t value)
{
	return value <= 1 ? 0 : 64 - (unsigned)__builtin_clzll(value - 1);
}

/* The indices of the highest and of the lowest set bit of a word that is not zero. */
static inline unsigned weft_highest_bit(uint64_t word)
{
	return 63 ^ (unsigned)__builtin_clzll(word);
}

static inline unsigned weft_lowest_bit(uint64_t word)
{
	return (unsigned)__builtin_ctzll(word);
}

static inline unsigned weft_bit_count(uint64_t word)
{
	return (unsigned)__builtin_popcountll(word);
}

/* gcc uses the x86 instruction only when told to, though processors that lack it ignore it. */
static inline void weft_prefetch_for_writing(const void *address)
{
#ifdef __x86_64__
	__asm__("prefetchw %0" : : "m"(*(const char *)address));
#else
	__builtin_prefetch(address, 1);
#endif
}
