/* SPDX-License-Identifier: BSD-2-Clause */
/* Counters. The lock of its home guards one. */
#pragma once

#include "weft/base/tree.h"
#include "weft/core/wait.h"

struct weft_counter {
	struct fid_cntr fid;
	struct weft_home home;
	uint64_t successes, errors;
	uint64_t adjustment; /* What the application has put on top of the successes. */
	uint64_t value_seen, errors_seen; /* By the last read or wait. */

	/* The operations that wait for a threshold, and the lowest of those. */
	struct weft_tree triggers;
	uint64_t next_threshold;
	struct weft_list due_node;

	struct weft_domain *domain;
	struct weft_waitable waitable;
	atomic_size_t users;
};

static inline uint64_t weft_counter_value(const struct weft_counter *counter)
{
	return counter->successes + counter->adjustment;
}

static inline bool weft_counter_is_due(const struct weft_counter *counter)
{
	return counter->triggers.root && weft_counter_value(counter) >= counter->next_threshold;
}

/* Follows any change of the value or the triggers, and says whether one of those is due. */
WEFT_INLINE bool weft_counter_check_triggers(struct weft_counter *counter)
{
	if (weft_likely(!weft_counter_is_due(counter)))
		return false;
	weft_list_include(&counter->home.loop->due_counters, &counter->due_node);
	return true;
}

/* This only marks triggers due. The worker starts them in its next control pass. */
WEFT_INLINE void weft_counter_add(struct weft_counter *counter)
{
	counter->successes++;
	if (weft_counter_check_triggers(counter))
		weft_loop_hurry(counter->home.loop);
	weft_home_announce(&counter->home);
}
