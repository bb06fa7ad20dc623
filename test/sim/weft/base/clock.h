/* SPDX-License-Identifier: BSD-2-Clause */
/* Takes the place of weft's own header, so that all of weft reads the virtual clock. */
#pragma once

#include <stdint.h>
#include <time.h>

#define WEFT_NEVER UINT64_MAX

extern uint64_t sim_now_ns;

static inline uint64_t weft_clock_ns(void)
{
	return sim_now_ns;
}

static inline uint64_t weft_wall_clock_ns(void)
{
	return sim_now_ns;
}

static inline uint64_t weft_clock_ms(void)
{
	return sim_now_ns / 1000000;
}

static inline uint64_t weft_clock_ticks(void)
{
	return sim_now_ns;
}
