/* SPDX-License-Identifier: BSD-2-Clause */
/* The two ways to fill a ring, and the trial between them. Only x86-64 has the second. */
#include <stdatomic.h>
#include <string.h>

#include "weft/clock.h"
#include "weft/shm_fill.h"
#include "weft/shm_ring.h"

void weft_fill_judge(struct weft_filler *filler)
{
	uint64_t cached = weft_median_of_three(filler->cached_costs);
	uint64_t bypass = weft_median_of_three(filler->bypass_costs);

	/* A near tie goes to the cache, since we do not time the consumer's reads from memory. */
	filler->bypasses_cache = cached > bypass + bypass / 2;
}

#ifdef __x86_64__
#include <emmintrin.h>

/* Until the ring has gone round, its lines are in nobody's cache and its pages may be missing. */
#define TRIAL_START (WEFT_RING_SHORT_LAP / WEFT_FILL_LEAST)

WEFT_INLINE void store_line(char *to, const char *from)
{
#pragma GCC unroll 4
	for (size_t i = 0; i < WEFT_CACHE_LINE; i += sizeof(__m128i))
		_mm_stream_si128((__m128i *)(to + i), _mm_loadu_si128((const void *)(from + i)));
}

static void copy_past_cache(char *to, const char *from, size_t length)
{
	size_t whole = length - length % WEFT_CACHE_LINE;

	for (size_t i = 0; i < whole; i += WEFT_CACHE_LINE)
		store_line(to + i, from + i);
	/* Memory would have to merge part of a line with the rest. */
	if (whole < length) {
		char last[WEFT_CACHE_LINE] = {0};

		memcpy(last, from + whole, length - whole);
		store_line(to + whole, last);
	}
	/* weft_ring_publish's release does not order such stores. Pairs with weft_ring_ready. */
	_mm_sfence();
}

WEFT_INLINE void copy(bool past_cache, void *to, const void *from, size_t length)
{
	if (past_cache)
		copy_past_cache(to, from, length);
	else
		memcpy(to, from, length);
}

/* These fences have no counterpart: the first waits for earlier stores, the second for itself. */
static uint64_t ticks_once_stored(void)
{
	_mm_mfence();
	_mm_lfence();
	return weft_clock_ticks();
}

static WEFT_NOINLINE void time_lap(struct weft_filler *filler, unsigned lap, void *to,
				   const void *from, size_t length)
{
	bool past_cache = lap >= WEFT_FILL_LAPS;
	uint32_t *costs = past_cache ? filler->bypass_costs : filler->cached_costs;
	uint64_t started = ticks_once_stored(), elapsed;

	copy(past_cache, to, from, length);
	elapsed = weft_min(ticks_once_stored() - started, UINT32_MAX);
	costs[lap % WEFT_FILL_LAPS] = (uint32_t)(elapsed * WEFT_KIB / length);
	if (lap == 2 * WEFT_FILL_LAPS - 1)
		weft_fill_judge(filler);
}

WEFT_NOINLINE void weft_fill_long(struct weft_filler *filler, void *to, const void *from,
				  size_t length)
{
	unsigned lap = (filler->payloads++ - TRIAL_START) % WEFT_FILL_PERIOD;

	if (weft_unlikely(lap < 2 * WEFT_FILL_LAPS))
		time_lap(filler, lap, to, from, length);
	else
		copy(filler->bypasses_cache, to, from, length);
}
#else
void weft_fill_long(struct weft_filler *filler, void *to, const void *from, size_t length)
{
	(void)filler;
	memcpy(to, from, length);
}
#endif
