/* SPDX-License-Identifier: BSD-2-Clause */
/* The two ways to fill a ring, and the trial between them. Only x86-64 has the second. */
#include <stdatomic.h>
#include <string.h>

#include "weft/base/clock.h"
#include "weft/transport/shm_fill.h"

#ifdef __x86_64__
#include <emmintrin.h>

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
	/* weft_ring_commit's release does not order such stores. Pairs with weft_ring_ready. */
	_mm_sfence();
}

WEFT_INLINE void copy(unsigned method, void *to, const void *from, size_t length)
{
	if (method == WEFT_FILL_PAST_CACHE)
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

static WEFT_NOINLINE void time_copy(struct weft_tuner *filler, unsigned method, void *to,
				    const void *from, size_t length)
{
	uint64_t started = ticks_once_stored(), ticks;

	copy(method, to, from, length);
	ticks = ticks_once_stored() - started;
	weft_tuner_record(filler, method, weft_fill_cost(method, ticks), length);
}

WEFT_NOINLINE void weft_fill(struct weft_tuner *filler, void *to, const void *from, size_t length)
{
	bool on_trial = weft_tuner_on_trial(filler);
	unsigned method = weft_tuner_choose(filler, 1, WEFT_FILL_PERIOD);

	if (weft_unlikely(on_trial))
		time_copy(filler, method, to, from, length);
	else
		copy(method, to, from, length);
}
#else
void weft_fill(WEFT_UNUSED struct weft_tuner *filler, void *to, const void *from, size_t length)
{
	memcpy(to, from, length);
}
#endif
