/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A worker's event loop: its lock, descriptors and timer, the threads that sleep on it, and the
 * pace of its control pass. The layers below the worker get its attention through this.
 */
#pragma once

#include "weft/base/clock.h"
#include "weft/base/lock.h"
#include "weft/base/poller.h"
#include "weft/base/trim.h"
#include "weft/base/waitq.h"

/* A count that the lock guards, but that the progress thread also glances at without it. */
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

enum weft_async_state {
	WEFT_ASYNC_ABSENT,
	WEFT_ASYNC_OWED, /* It could not be started, and each control pass tries again. */
	WEFT_ASYNC_RUNNING,
	WEFT_ASYNC_FINISHED, /* It has yet to be joined. */
};

/* The progress thread. */
struct weft_async {
	/* Makes progress. Returns true if the thread may then sleep. */
	bool (*arm)(struct weft_subscription *subscription);
	enum weft_async_state state;
	atomic_bool permanent, dismissed;
	pthread_t id;
	struct weft_waitq waitq;
	struct weft_waiter *waiter;
	struct weft_subscription subscription;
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
	struct weft_watch timer;
	uint64_t timer_due_ms;
	struct weft_trimmer trimmer;
	bool has_membarrier;
	struct weft_async async;
};

/* The loop starts zeroed. Close it also after a failure. */
int weft_loop_open(struct weft_loop *loop, bool biased);
void weft_loop_close(struct weft_loop *loop);

/* Something has started that control must follow up soon, and that waiters have not armed for. */
void weft_loop_hurry(struct weft_loop *loop);
void weft_loop_set_timer(struct weft_loop *loop, uint64_t due_ms);

/* Ends a round of progress, and says whether a control pass is due. */
bool weft_loop_end_round(struct weft_loop *loop);
void weft_loop_end_control(struct weft_loop *loop);

/* async.c. What the thread will need is taken with the loop. Close it also after a failure. */
int weft_async_open(struct weft_async *async);
void weft_async_close(struct weft_async *async);

/* Stopping is for good, and is the only one of these that is called without the lock. */
bool weft_async_start(struct weft_loop *loop);
void weft_async_tend(struct weft_loop *loop);
void weft_async_stop(struct weft_loop *loop);

static inline bool weft_async_is_needed(const struct weft_loop *loop)
{
	return !loop->async.dismissed &&
	       (loop->async.permanent || weft_gauge_read(&loop->unflushed));
}

static inline bool weft_async_needs_tending(const struct weft_async *async)
{
	return async->state == WEFT_ASYNC_OWED || async->state == WEFT_ASYNC_FINISHED;
}
