/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A worker's event loop: its lock, descriptors and timer, the threads that sleep on it, and the
 * pace of its control pass. The layers below the worker get its attention through this.
 */
#pragma once

#include <stdio.h>

#include "weft/base/clock.h"
#include "weft/base/lock.h"
#include "weft/base/poller.h"
#include "weft/base/timer.h"
#include "weft/base/trim.h"
#include "weft/base/waitq.h"

/* A count that the lock guards, but that the agent also glances at without it. */
struct weft_gauge {
	_Atomic uint64_t value;
};

WEFT_INLINE uint64_t weft_gauge_read(const struct weft_gauge *gauge)
{
	return atomic_load_explicit(&gauge->value, memory_order_relaxed);
}

WEFT_INLINE void weft_gauge_add(struct weft_gauge *gauge, int64_t amount)
{
	atomic_store_explicit(&gauge->value, weft_gauge_read(gauge) + (uint64_t)amount,
			      memory_order_relaxed);
}

enum weft_agency_state {
	WEFT_AGENCY_WATCHING, /* For any event. While work waits, it also looks in now and then. */
	WEFT_AGENCY_DEFERRING, /* To the program. Unless that polls, it then serves the event. */
	WEFT_AGENCY_RESTING, /* The program takes a flood of events, so only a summons counts. */
};

struct weft_loop;

/* A loop's standing with the agent; see agent.h. */
struct weft_agency {
	/* Serves the loop, under its lock. Returns true if the agent may then sleep. */
	bool (*attend)(struct weft_loop *loop);
	/* Makes a round of progress, likewise. Returns true if anything came. */
	bool (*poll)(struct weft_loop *loop);
	/* Writes its part of a snapshot, likewise. */
	void (*show)(struct weft_loop *loop, FILE *out);
	bool has_joined;
	bool is_woken; /* A peer waits, and may have more for us in a moment. */
	bool is_vigilant; /* It also comes for the events of connections. */
	atomic_bool is_permanent, is_summoned;
	struct weft_waitq waitq;
	struct weft_waiter *waiter;
	struct weft_subscription subscription;

	/* See weft_agent_set_alarm. */
	atomic_bool is_holding;
	int alarm; /* Negative until it is opened. */
	uint64_t alarm_at_ns;

	/* The agent's own. */
	bool is_alarmed, owes_snapshot;
	enum weft_agency_state state;
	struct weft_list node;
	uint64_t due_ns, watching_since_ns;
	uint64_t nap_ns, rest_ns; /* The first is 0 unless it looks in. */
	uint64_t rounds, rounds_at_visit; /* The loop's: at the last change of state, and visit. */
	unsigned calm_naps;
};

struct weft_loop {
	struct weft_lock lock;
	struct weft_list waiters; /* The subscriptions that any change must wake. */
	struct weft_list due_counters; /* Those at home here that have reached a threshold. */
	struct weft_gauge rounds; /* Of progress. */
	struct weft_gauge unflushed; /* What must leave although nobody waits for it. */

	unsigned clock_skips;
	uint64_t round_of_last_control;
	uint64_t last_clock, last_control, control_interval; /* In ticks. */

	struct weft_poller poller;
	struct weft_timers timers;
	struct weft_watch timer;
	uint64_t timer_due_ms;
	struct weft_trimmer trimmer;
	bool has_membarrier;
	struct weft_agency agency;
};

/* The loop starts zeroed. Close it also after a failure. */
int weft_loop_open(struct weft_loop *loop, bool biased);
void weft_loop_close(struct weft_loop *loop);

/* Something has started that control must follow up soon, and that waiters have not armed for. */
void weft_loop_hurry(struct weft_loop *loop);

/* Has the next control pass come within so many ticks of the last, if the program spins. */
static inline void weft_loop_pace(struct weft_loop *loop, uint64_t interval)
{
	loop->control_interval = weft_min(loop->control_interval, interval);
}

/* Has a control pass come by then, and with the second also fire a timer. */
void weft_loop_wake_by(struct weft_loop *loop, uint64_t due_ms);
void weft_loop_set(struct weft_loop *loop, struct weft_timer *timer, uint64_t due_ms);

/* Has a control pass come then, and none for a timer before. */
void weft_loop_wake_at(struct weft_loop *loop, uint64_t due_ms);

/* Ends a round of progress, and says whether a control pass is due. */
bool weft_loop_end_round(struct weft_loop *loop);
void weft_loop_end_control(struct weft_loop *loop);
