/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/timer.h"

#include <criterion/criterion.h>

#include "weft/base/hash.h"

#define TIMERS 200

static struct weft_timers queue;
static struct weft_timer timers[TIMERS];
static uint64_t expected_ms[TIMERS]; /* 0 for one that is not set. */
static uint64_t now_ms = 1, last_fired_ms;

static void fire(struct weft_timer *timer)
{
	uint64_t *due_ms = &expected_ms[timer - timers];

	cr_assert(*due_ms && *due_ms <= now_ms && *due_ms >= last_fired_ms);
	last_fired_ms = *due_ms;
	*due_ms = 0;
}

static uint64_t earliest(void)
{
	uint64_t least = WEFT_NEVER;

	for (size_t i = 0; i < TIMERS; i++)
		if (expected_ms[i])
			least = weft_min(least, expected_ms[i]);
	return least;
}

Test(timer, each_fires_once_and_in_order_at_the_earliest_time_that_it_was_set_for)
{
	for (uint64_t step = 1; step < 50000; step++) {
		uint64_t chance = weft_hash_mix(weft_hash_mix(step)),
			 due_ms = now_ms + 1 + chance / 4096 % 500;
		size_t i = chance / 8 % TIMERS;

		timers[i].fire = fire;
		if (chance % 8 < 5) {
			weft_timer_set(&queue, &timers[i], due_ms);
			expected_ms[i] = expected_ms[i] ? weft_min(expected_ms[i], due_ms) : due_ms;
		} else if (chance % 8 < 7) {
			weft_timer_cancel(&queue, &timers[i]);
			expected_ms[i] = 0;
		} else {
			now_ms += i % 16;
			weft_timers_run(&queue, now_ms);
		}
		cr_assert(weft_timers_next(&queue) == earliest() && earliest() > now_ms);
	}
	cr_assert(last_fired_ms);
}
