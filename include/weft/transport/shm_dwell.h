/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a reader does on its first empty poll after a send, when the peer is likely to answer.
 *
 * It warms the lines that its next payloads will take, which moves their cache misses out of the
 * next send. And it dwells: an MPI's loop takes longer than a packet does, most of all where it
 * yields the processor, so the answer is seen sooner from inside the read. A dwell that catches
 * nothing has only delayed the caller, so each such miss doubles the number of sends that get none.
 */
#pragma once

#include "weft/base/settings.h"

#define WEFT_DWELL_NS 4000
#define WEFT_DWELL_TURNS 8
#define WEFT_DWELL_MOST_MISSES 8

struct weft_dwell {
	/* We have sent since the last packet came, or it has announced more. A dwell resets it. */
	bool expects_answer;
	uint8_t mode; /* 0, 1 or WEFT_AUTO. */
	uint8_t misses;
	uint16_t skips;

	/* The payloads since the last dwell, which the next are taken to resemble. */
	struct weft_ring_writer *writer;
	size_t filled;
};

/* How long this one may last, in ticks. Unless that is 0, its outcome is to be recorded. */
static inline uint64_t weft_dwell_begin(struct weft_dwell *dwell)
{
	if (!dwell->skips)
		return dwell->mode ? WEFT_DWELL_NS : 0;
	dwell->skips--;
	return 0;
}

static inline void weft_dwell_record(struct weft_dwell *dwell, bool answered)
{
	if (answered || dwell->mode != WEFT_AUTO) {
		dwell->misses /= 2;
		return;
	}
	dwell->misses += dwell->misses < WEFT_DWELL_MOST_MISSES;
	dwell->skips = (uint16_t)((1U << dwell->misses) / 2 - 1);
}
