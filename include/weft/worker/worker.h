/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A worker serves one endpoint, or those that share a queue or a counter. It has its own lock,
 * pools and ifaces, so threads that keep to different workers rarely meet.
 */
#pragma once

#include "weft/proto/context.h"

struct weft_worker {
	struct weft_ifaces ifaces;
	uint8_t passes_to_slack_check;
	bool starved; /* The caller spins, and its last poll found nothing. */
	struct weft_loop loop;
	struct weft_sessions sessions;
	struct weft_pools pools;
	struct weft_list absent; /* Peers that receives name, but no lane reaches. Oldest first. */
	struct weft_timer absence_timer;
	struct weft_domain *domain;
	size_t endpoints;
	uint64_t round_of_last_send; /* That needed a request. */

	/* For snapshots. */
	struct weft_list placed; /* Its endpoints. */
	struct fi_weft_stats closed; /* The sum of those that it has had. */
};

/* progress.c. The caller holds the worker's lock. */

/* Handles what has arrived, sends what is queued, and now and then looks after connections. */
void weft_worker_progress(struct weft_worker *worker);

/* The same for a read of this queue. Rather than leave that empty, it may wait a few microseconds.
 */
void weft_worker_progress_for(struct weft_worker *worker, const struct weft_cq *cq);

/* Looks after connections now: serves the descriptors and the timers. */
void weft_worker_control(struct weft_worker *worker);

/*
 * Prepares to sleep. After a true result, anything that needs progress makes the loop's poller
 * readable, and anything that another thread does meanwhile wakes the subscription.
 */
bool weft_worker_arm(struct weft_worker *worker, struct weft_subscription *subscription);

/* What the agent does for a program that does not poll; see struct weft_agency. */
bool weft_worker_attend(struct weft_loop *loop);
bool weft_worker_stand_in(struct weft_loop *loop);

/* trigger.c. Starts the operations whose counters have reached their thresholds. */
void weft_worker_fire_triggers(struct weft_worker *worker);

WEFT_INLINE struct weft_worker *weft_home_worker(const struct weft_home *home)
{
	/* Pairs with the store in weft_worker_adopt. */
	return WEFT_CONTAINER(atomic_load_explicit(&home->loop, memory_order_acquire),
			      struct weft_worker, loop);
}
