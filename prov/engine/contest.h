/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Finds the faster way to get long messages from a peer on this host.
 *
 * Two cores that share a cache stream through the ring twice as fast as the kernel copies, and two
 * that do not can be slower than it. Processes and virtual CPUs move, so the only way to know is to
 * time both.
 */
#ifndef WEFT_ENGINE_CONTEST_H
#define WEFT_ENGINE_CONTEST_H

#include "weft/compiler.h"

enum weft_method {
	WEFT_BY_STREAM,
	WEFT_BY_COPY,
	WEFT_METHODS
};

/* The transfers that one cost is taken from. */
#define WEFT_HEAT 4

/* A system call's fixed cost counts for less as lengths grow, so each range has its own winner. */
#define WEFT_LENGTH_RANGES 3

/* Costs are in nanoseconds for each KiB. */
struct weft_contestant {
	uint32_t cost; /* 0 until it has finished a heat. */
	uint32_t laps[WEFT_HEAT];
	uint32_t lap_count;
};

struct weft_race {
	struct weft_contestant methods[WEFT_METHODS];
	int32_t bytes_until_trial;
	uint32_t trials_left;
};

/* All zeros is a contest that has not begun. */
struct weft_contest {
	struct weft_race races[WEFT_LENGTH_RANGES];
	uint64_t last_finish;
};

/* Mostly the faster method so far, and now and then the other, to see whether that has changed. */
enum weft_method weft_contest_choose(struct weft_contest *contest, size_t length);

/* Transfers may overlap. Each is charged only for the time since the one before it finished. */
void weft_contest_record(struct weft_contest *contest, enum weft_method method, size_t length,
			 uint64_t started, uint64_t now);

#endif
