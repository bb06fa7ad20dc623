/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The progress thread. Under automatic progress it lives as long as the worker.
 *
 * Under manual progress it runs while anything is unflushed. An application does not wait for an
 * inject, and may not call again for minutes. The worker's lock is switched on for just that time.
 */
#include <poll.h>

#include "weft/base/loop.h"
#include "weft/base/thread.h"

/* While the application is polling, the thread keeps out of its way for ever longer. */
#define SHORTEST_NAP_NS 50000
#define LONGEST_NAP_NS 2000000
#define CALM_NAPS 10

static void nap(struct weft_loop *loop, long nanoseconds)
{
	weft_lock_drop(&loop->lock);
	nanosleep(&(struct timespec){.tv_nsec = nanoseconds}, NULL);
	weft_lock_take(&loop->lock);
}

/* Takes no lock until the application stops polling, or has had nothing held up for a while. */
static void stand_by(const struct weft_loop *loop)
{
	uint64_t rounds;
	int calm_naps = 0;

	do {
		rounds = weft_gauge_read(&loop->rounds);
		nanosleep(&(struct timespec){.tv_nsec = LONGEST_NAP_NS}, NULL);
		calm_naps = weft_gauge_read(&loop->unflushed) ? 0 : calm_naps + 1;
	} while (!loop->async.dismissed && calm_naps < CALM_NAPS &&
		 (calm_naps || rounds != weft_gauge_read(&loop->rounds)));
}

static bool is_needed(const struct weft_loop *loop)
{
	return !loop->async.dismissed &&
	       (loop->async.permanent || weft_gauge_read(&loop->unflushed));
}

/* Returns the loop's count of rounds after the thread's own last one. */
static uint64_t serve_and_sleep(struct weft_loop *loop)
{
	struct weft_async *async = &loop->async;
	struct pollfd fds[] = {{.fd = async->waiter->fd, .events = POLLIN},
			       {.fd = loop->poller.fd, .events = POLLIN}};

	weft_waitq_add(&async->waitq, async->waiter);
	bool idle = async->arm(&async->subscription) && is_needed(loop);
	uint64_t rounds = weft_gauge_read(&loop->rounds);
	weft_lock_drop(&loop->lock);
	/* A mutex is not fair, so even a busy thread steps aside. */
	if (idle)
		poll(fds, WEFT_COUNT(fds), -1);
	else
		sched_yield();
	weft_lock_take(&loop->lock);
	return rounds;
}

static void *run(void *argument)
{
	struct weft_loop *loop = argument;
	long nap_ns = LONGEST_NAP_NS;

	if (!loop->async.permanent)
		stand_by(loop);
	weft_lock_revoke_bias(&loop->lock);
	weft_lock_take(&loop->lock);
	uint64_t rounds = weft_gauge_read(&loop->rounds);
	while (is_needed(loop)) {
		if (weft_gauge_read(&loop->rounds) == rounds) {
			rounds = serve_and_sleep(loop);
			nap_ns = SHORTEST_NAP_NS;
		} else {
			rounds = weft_gauge_read(&loop->rounds);
			nap(loop, nap_ns);
			nap_ns = (long)weft_min(2 * (size_t)nap_ns, LONGEST_NAP_NS);
		}
	}
	weft_list_remove(&loop->async.subscription.node);
	loop->async.finished = true;
	weft_lock_drop(&loop->lock);
	return NULL;
}

static void join(struct weft_async *async)
{
	pthread_join(async->id, NULL);
	weft_waitq_give_back(&async->waitq, async->waiter);
	weft_waitq_destroy(&async->waitq);
	*async = (struct weft_async){.arm = async->arm};
}

void weft_async_reap(struct weft_loop *loop)
{
	if (!loop->async.finished)
		return;
	join(&loop->async);
	weft_lock_switch_off(&loop->lock);
}

int weft_async_start(struct weft_loop *loop)
{
	struct weft_async *async = &loop->async;

	weft_async_reap(loop);
	if (async->running)
		return 0;
	weft_waitq_init(&async->waitq);
	async->subscription.waitq = &async->waitq;
	weft_list_init(&async->subscription.node);
	int status = weft_waitq_borrow(&async->waitq, &async->waiter);
	if (status)
		return status;
	weft_lock_switch_on(&loop->lock, !async->permanent && loop->has_membarrier);
	status = weft_thread_start(&async->id, "weft-progress", run, loop);
	async->running = !status;
	if (status) {
		weft_lock_switch_off(&loop->lock);
		weft_waitq_give_back(&async->waitq, async->waiter);
		weft_waitq_destroy(&async->waitq);
	}
	return status;
}

void weft_async_stop(struct weft_loop *loop)
{
	if (!loop->async.running)
		return;
	weft_lock_acquire(&loop->lock);
	loop->async.dismissed = true;
	weft_waitq_wake(&loop->async.waitq);
	weft_lock_release(&loop->lock);
	join(&loop->async);
}
