/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The progress thread. A permanent one lives as long as the worker.
 *
 * Any other runs while anything is unflushed. An application does not wait for an inject, and may
 * not call again for minutes.
 */
#include <poll.h>

#include "weft/base/loop.h"
#include "weft/base/thread.h"

/* While the application is polling, the thread keeps out of its way for ever longer. */
#define SHORTEST_NAP_NS 50000
#define LONGEST_NAP_NS 2000000
#define CALM_NAPS 10

/* Takes no lock until the application stops polling, or has had nothing held up for a while. */
static void stand_by(const struct weft_loop *loop, size_t nap_ns)
{
	uint64_t rounds;
	int calm_naps = 0;

	do {
		rounds = weft_gauge_read(&loop->rounds);
		nanosleep(&(struct timespec){.tv_nsec = (long)nap_ns}, NULL);
		nap_ns = weft_min(2 * nap_ns, LONGEST_NAP_NS);
		calm_naps = weft_async_is_needed(loop) ? 0 : calm_naps + 1;
	} while (!loop->async.dismissed && calm_naps < CALM_NAPS &&
		 (calm_naps || rounds != weft_gauge_read(&loop->rounds)));
}

/* Releases the lock. Returns the loop's count of rounds after the thread's own last one. */
static uint64_t serve_and_sleep(struct weft_loop *loop)
{
	struct weft_async *async = &loop->async;
	struct pollfd fds[] = {{.fd = async->waiter->fd, .events = POLLIN},
			       {.fd = loop->poller.fd, .events = POLLIN}};

	weft_waitq_add(&async->waitq, async->waiter);
	bool idle = async->arm(&async->subscription) && weft_async_is_needed(loop);
	uint64_t rounds = weft_gauge_read(&loop->rounds);
	weft_lock_release(&loop->lock);
	/* A mutex is not fair, so even a busy thread steps aside. */
	if (idle)
		poll(fds, WEFT_COUNT(fds), -1);
	else
		sched_yield();
	return rounds;
}

static void *run(void *argument)
{
	struct weft_loop *loop = argument;

	if (!loop->async.permanent)
		stand_by(loop, LONGEST_NAP_NS);
	for (weft_lock_take(&loop->lock); weft_async_is_needed(loop); weft_lock_take(&loop->lock))
		if (serve_and_sleep(loop) != weft_gauge_read(&loop->rounds))
			stand_by(loop, SHORTEST_NAP_NS);
	weft_list_remove(&loop->async.subscription.node);
	loop->async.state = WEFT_ASYNC_FINISHED;
	weft_lock_release(&loop->lock);
	return NULL;
}

int weft_async_open(struct weft_async *async)
{
	weft_waitq_init(&async->waitq);
	async->subscription.waitq = &async->waitq;
	weft_list_init(&async->subscription.node);
	return weft_waitq_borrow(&async->waitq, &async->waiter);
}

void weft_async_close(struct weft_async *async)
{
	if (async->waiter)
		weft_waitq_give_back(&async->waitq, async->waiter);
	weft_waitq_destroy(&async->waitq);
}

bool weft_async_start(struct weft_loop *loop)
{
	struct weft_async *async = &loop->async;

	if (async->state == WEFT_ASYNC_RUNNING)
		return true;
	if (async->state == WEFT_ASYNC_FINISHED)
		pthread_join(async->id, NULL);
	async->state = weft_thread_start(&async->id, "weft-progress", run, loop)
			       ? WEFT_ASYNC_OWED
			       : WEFT_ASYNC_RUNNING;
	return async->state == WEFT_ASYNC_RUNNING;
}

void weft_async_tend(struct weft_loop *loop)
{
	struct weft_async *async = &loop->async;

	if (async->state == WEFT_ASYNC_OWED && weft_async_is_needed(loop)) {
		weft_async_start(loop);
	} else if (weft_async_needs_tending(async)) {
		if (async->state == WEFT_ASYNC_FINISHED)
			pthread_join(async->id, NULL);
		async->state = WEFT_ASYNC_ABSENT;
	}
}

void weft_async_stop(struct weft_loop *loop)
{
	struct weft_async *async = &loop->async;

	weft_lock_take(&loop->lock);
	bool exists = async->state == WEFT_ASYNC_RUNNING || async->state == WEFT_ASYNC_FINISHED;
	async->dismissed = true;
	weft_waitq_wake(&async->waitq);
	weft_lock_release(&loop->lock);
	if (exists)
		pthread_join(async->id, NULL);
}
