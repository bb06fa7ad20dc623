/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Copies a payload into a ring, through the cache or past it.
 *
 * An ordinary store must first take its line back from the consumer's cache. Between cores that
 * share no cache, as on most AMD processors, that is several times slower than a non-temporal
 * store, which goes straight to memory. Between other cores it is several times faster. Processes
 * move, so the producer times both now and then. The consumer sees no difference.
 */
#pragma once

#include "weft/base/autotune.h"
#include "weft/base/iov.h"
#include "weft/transport/shm_ring.h"

/* For less, waiting for non-temporal stores to land takes longer than they save. */
#define WEFT_FILL_LEAST WEFT_KIB

/* The methods of a lane's tuner, which holds a trial once in so many payloads. */
enum {
	WEFT_FILL_CACHED,
	WEFT_FILL_PAST_CACHE
};
#define WEFT_FILL_PERIOD 1024

/* During a first lap, the lines are in nobody's cache and the pages may be missing. */
#define WEFT_FILLER_INIT                    \
	((struct weft_tuner){.until_trial = \
				     WEFT_ARENA_SHORT_LAP * WEFT_CHUNK_SIZE / WEFT_FILL_LEAST})

/* A near tie goes to the cache, since we do not time the consumer's reads from memory. */
static inline uint64_t weft_fill_cost(unsigned method, uint64_t ticks)
{
	return method == WEFT_FILL_CACHED ? ticks : ticks + ticks / 2;
}

/* For WEFT_FILL_LEAST bytes or more. `to` starts a cache line, and the rest of the payload's last
 * line may be overwritten. */
void weft_fill(struct weft_tuner *filler, void *to, const void *from, size_t length);
