/* SPDX-License-Identifier: BSD-2-Clause */
/* Counters. The lock of its home guards one. */
#pragma once

#include "weft/core/wait.h"

struct weft_counter {
	struct fid_cntr fid;
	struct weft_home home;
	uint64_t successes, errors;
	uint64_t adjustment; /* What the application has put on top of the successes. */
	uint64_t value_seen, errors_seen; /* By the last read or wait. */

	/* The operations that wait for a threshold, and the lowest of those. */
	struct weft_list triggers, triggering_node;
	uint64_t next_threshold;

	struct weft_domain *domain;
	struct weft_waitable waitable;
	atomic_size_t users;
};

static inline uint64_t weft_counter_value(const struct weft_counter *counter)
{
	return counter->successes + counter->adjustment;
}

/* This only marks triggers due. The worker starts them in its next control pass. */
WEFT_INLINE void weft_counter_add(struct weft_counter *counter)
{
	counter->successes++;
	if (weft_unlikely(!weft_list_empty(&counter->triggers)) &&
	    weft_counter_value(counter) >= counter->next_threshold)
		weft_loop_hurry(counter->home.loop);
	weft_subscriptions_notify(&counter->home.loop->waiters);
}
