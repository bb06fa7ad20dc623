/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Copies a payload into a ring, through the cache or past it.
 *
 * An ordinary store must first take its line back from the consumer's cache. Between cores that
 * share no cache, as on most AMD processors, that is several times slower than a non-temporal
 * store, which goes straight to memory. Between other cores it is several times faster. Processes
 * move, so the producer times both now and then. The consumer sees no difference.
 */
#ifndef WEFT_SHM_FILL_H
#define WEFT_SHM_FILL_H

#include "weft/vector.h"

/* For less, waiting for non-temporal stores to land takes longer than they save. */
#define WEFT_FILL_LEAST WEFT_KIB

/* In each period of so many payloads, a trial times a few in each way. */
#define WEFT_FILL_PERIOD 1024
#define WEFT_FILL_LAPS 3

/* All zeros is a filler that goes through the cache until its first trial. */
struct weft_filler {
	uint16_t payloads;
	bool bypasses_cache;
	/* In nanoseconds for each KiB. */
	uint32_t cached_costs[WEFT_FILL_LAPS], bypass_costs[WEFT_FILL_LAPS];
};

/* `to` starts a cache line, and the rest of the payload's last line may be overwritten. */
void weft_fill_long(struct weft_filler *filler, void *to, const void *from, size_t length);

/* Ends a trial: chooses the way from its costs. */
void weft_fill_judge(struct weft_filler *filler);

/* For a payload that weft_ring_reserve has placed. */
WEFT_INLINE void weft_fill(struct weft_filler *filler, void *to, const void *from, size_t length)
{
	if (weft_likely(length < WEFT_FILL_LEAST))
		weft_copy(to, from, length);
	else
		weft_fill_long(filler, to, from, length);
}

#endif
