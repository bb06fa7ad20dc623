/* SPDX-License-Identifier: BSD-2-Clause */
/* A queue of timers: a pairing heap, so setting one allocates nothing and cannot fail. */
#pragma once

#include "weft/base/clock.h"
#include "weft/base/compiler.h"

/* It starts zeroed, but for `fire`. */
struct weft_timer {
	void (*fire)(struct weft_timer *timer);
	uint64_t due_ms;
	struct weft_timer *child, *sibling;
	struct weft_timer **place; /* What points to it, or NULL while it is not set. */
};

struct weft_timers {
	struct weft_timer *first;
};

/* A timer that is set for an earlier time keeps that. */
void weft_timer_set(struct weft_timers *timers, struct weft_timer *timer, uint64_t due_ms);
void weft_timer_cancel(struct weft_timers *timers, struct weft_timer *timer);

/* Fires those that are due. None may set itself for `now_ms` again. */
void weft_timers_run(struct weft_timers *timers, uint64_t now_ms);

static inline uint64_t weft_timers_next(const struct weft_timers *timers)
{
	return timers->first ? timers->first->due_ms : WEFT_NEVER;
}
