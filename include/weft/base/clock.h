/* SPDX-License-Identifier: BSD-2-Clause */
/* Three clocks: a true one for deadlines, a cheap one for pacing, and the wall's for people. */
#pragma once

#include <stdint.h>
#include <time.h>

#define WEFT_NEVER UINT64_MAX

static inline uint64_t weft_clock_read(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static inline uint64_t weft_clock_ns(void)
{
	return weft_clock_read(CLOCK_MONOTONIC);
}

static inline uint64_t weft_wall_clock_ns(void)
{
	return weft_clock_read(CLOCK_REALTIME);
}

static inline uint64_t weft_clock_ms(void)
{
	return weft_clock_ns() / 1000000;
}

/*
 * Nanoseconds to within a factor of two or so. It may step backwards when a thread changes cores,
 * so compare unsigned differences: a step then only makes something happen early.
 */
static inline uint64_t weft_clock_ticks(void)
{
#ifdef __x86_64__
	return __builtin_ia32_rdtsc() / 2;
#else
	return weft_clock_ns();
#endif
}
