/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Finds the faster of two ways to copy, by timing both. Which one wins depends on whether two cores
 * share a cache, and processes and virtual CPUs move, so the loser gets a trial now and then.
 */
#pragma once

#include "weft/base/compiler.h"

/* The samples that one cost is taken from. */
#define WEFT_TUNE_WINDOW 4

/* Costs are in ticks for each KiB. */
struct weft_tuned_method {
	uint32_t cost; /* 0 until a window is full. */
	uint32_t samples[WEFT_TUNE_WINDOW];
	uint32_t sample_count;
};

/* All zeros is a tuner that prefers method 0, and begins with a trial. */
struct weft_tuner {
	int32_t until_trial;
	uint8_t trial_left; /* A trial is a window of the loser, and then one of the winner. */
	uint8_t winner, challenger;
	bool in_trial; /* The last choice was part of one. */
	bool is_pinned;
	struct weft_tuned_method methods[2];
};

/* Settles on a method for good. */
static inline void weft_tuner_pin(struct weft_tuner *tuner, unsigned method)
{
	*tuner =
		(struct weft_tuner){.until_trial = 1, .winner = (uint8_t)method, .is_pinned = true};
}

/* The method for the next copy. A trial begins whenever the weights have added up to the period. */
unsigned weft_tuner_choose(struct weft_tuner *tuner, int32_t weight, int32_t period);
void weft_tuner_record(struct weft_tuner *tuner, unsigned method, uint64_t ticks, size_t length);

/* Counts a copy that had no choice towards the next trial. */
static inline void weft_tuner_pass(struct weft_tuner *tuner)
{
	tuner->until_trial -= !tuner->is_pinned && tuner->until_trial > 0;
}

/* Whether the next choice is part of a trial, for a caller that times only those. */
static inline bool weft_tuner_on_trial(const struct weft_tuner *tuner)
{
	return tuner->trial_left || tuner->until_trial <= 0;
}

/* The first trials meet pages that were never touched, so their period starts short and doubles. */
#define WEFT_TUNE_DOUBLINGS 6

/* A system call's fixed cost counts for less as lengths grow, so each bucket has its own winner. */
struct weft_bucket_tuner {
	struct weft_tuner buckets[3];
	uint8_t doublings[3];
	uint64_t last_finish;

	/* When both sides copy, different methods are the slowest of all. So one side follows. */
	bool follows, has_lead;
	uint8_t lead_bucket, lead_method;
};

void weft_bucket_tuner_pin(struct weft_bucket_tuner *tuner, unsigned method);

/* Notes the other side's choice for a copy of its own. It counts for one of ours, of such a length.
 */
void weft_bucket_tuner_observe(struct weft_bucket_tuner *tuner, unsigned method, size_t length);
unsigned weft_bucket_tuner_choose(struct weft_bucket_tuner *tuner, size_t length);

/*
 * Each copy is charged for the time since the one before it finished. So copies may overlap, and a
 * method also pays for the cache misses that it leaves to the application, and to the other side.
 */
void weft_bucket_tuner_record(struct weft_bucket_tuner *tuner, unsigned method, size_t length,
			      uint64_t started, uint64_t now);
