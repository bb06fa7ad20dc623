/* SPDX-License-Identifier: BSD-2-Clause */
/* Repeats a pattern of traffic in batches, with the clock and the checks outside each batch. */
#ifndef BENCH_TIMING_H
#define BENCH_TIMING_H

#include "tests.h"

struct traffic {
	/* This rank's part in one repetition, if it has one. */
	void (*step)(struct bench *bench, size_t messages);
	/* The messages from one sender in a repetition, and their size. */
	size_t messages, size;
	/* Whether this rank ends up with data to verify. */
	bool receives;
};

/* Only rank 0's is meaningful. */
struct timing {
	double step_ns;
	/* With those that were not timed. */
	uint64_t all_steps;
};

struct timing time_steps(struct bench *bench, const struct traffic *traffic);

/* Runs one batch of rank 0's length, and times each step in the ranks that pass samples. */
void sample_steps(struct bench *bench, const struct traffic *traffic, uint64_t steps,
		  double *samples_ns);

#endif
