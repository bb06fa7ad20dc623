/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/loop.h"

#include <sys/timerfd.h>
#include <unistd.h>

#include "weft/base/log.h"

/* After any event the descriptors are checked often, and then ever more rarely. */
#define SHORTEST_INTERVAL_NS 8000
#define LONGEST_INTERVAL_NS 1000000

#define SPINNING_NS 4000
#define CLOCK_SKIPS 7
#define ROUNDS_PER_CONTROL 8

static bool serve_timer(struct weft_watch *watch, WEFT_UNUSED void *event)
{
	uint64_t expirations;

	if (read(watch->fd, &expirations, sizeof(expirations)) > 0)
		WEFT_CONTAINER(watch, struct weft_loop, timer)->timer_due_ms = WEFT_NEVER;
	return false;
}

static int open_agency(struct weft_agency *agency)
{
	agency->alarm = -1;
	weft_waitq_init(&agency->waitq);
	agency->subscription.waitq = &agency->waitq;
	weft_list_init(&agency->subscription.node);
	int status = weft_waitq_borrow(&agency->waitq, &agency->waiter);
	if (!status)
		weft_waitq_add(&agency->waitq, agency->waiter);
	return status;
}

int weft_loop_open(struct weft_loop *loop, bool biased)
{
	int status = open_agency(&loop->agency);

	loop->poller.fd = -1;
	if (!status)
		status = weft_poller_open(&loop->poller);
	weft_lock_init(&loop->lock, biased);
	weft_list_init(&loop->waiters);
	weft_list_init(&loop->due_counters);
	weft_trimmer_init(&loop->trimmer);
	loop->has_membarrier = weft_fence_enrol();
	loop->timer_due_ms = WEFT_NEVER;
	loop->timer.fd = status ? -1 : timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	if (loop->timer.fd < 0)
		return status ? status : weft_failed(FI_LOG_DOMAIN, "timerfd_create");
	return weft_watch_start(&loop->timer, &loop->poller, serve_timer, loop->timer.fd);
}

void weft_loop_close(struct weft_loop *loop)
{
	weft_fd_close(loop->timer.fd);
	weft_fd_close(loop->agency.alarm);
	weft_fd_close(loop->poller.fd);
	if (loop->agency.waiter)
		weft_waitq_give_back(&loop->agency.waitq, loop->agency.waiter);
	weft_waitq_destroy(&loop->agency.waitq);
	weft_lock_destroy(&loop->lock);
}

WEFT_NOINLINE void weft_loop_hurry(struct weft_loop *loop)
{
	loop->control_interval = 0;
	loop->clock_skips = 0;
	weft_subscriptions_notify(&loop->waiters);
}

void weft_loop_wake_at(struct weft_loop *loop, uint64_t due_ms)
{
	struct itimerspec when = {0};

	if (due_ms == loop->timer_due_ms)
		return;
	if (due_ms != WEFT_NEVER)
		when.it_value =
			(struct timespec){(time_t)(due_ms / 1000), (long)(due_ms % 1000 * 1000000)};
	timerfd_settime(loop->timer.fd, TFD_TIMER_ABSTIME, &when, NULL);
	loop->timer_due_ms = due_ms;
}

void weft_loop_wake_by(struct weft_loop *loop, uint64_t due_ms)
{
	if (due_ms < loop->timer_due_ms)
		weft_loop_wake_at(loop, due_ms);
}

void weft_loop_set(struct weft_loop *loop, struct weft_timer *timer, uint64_t due_ms)
{
	weft_timer_set(&loop->timers, timer, due_ms);
	weft_loop_wake_by(loop, due_ms);
}

/* A caller that polls about once an interval would otherwise make a system call every time. */
WEFT_INLINE bool control_is_worthwhile(const struct weft_loop *loop, uint64_t now)
{
	return weft_gauge_read(&loop->rounds) - loop->round_of_last_control >= ROUNDS_PER_CONTROL ||
	       (now - loop->last_control) / ROUNDS_PER_CONTROL >= loop->control_interval;
}

/* Even the cheap clock takes longer than the rest of a poll, so a spinning caller reads it less. */
WEFT_HOT bool weft_loop_end_round(struct weft_loop *loop)
{
	unsigned skips = loop->clock_skips;

	weft_gauge_add(&loop->rounds, 1);
	if (skips) {
		loop->clock_skips = skips - 1;
		return false;
	}
	uint64_t now = weft_clock_ticks();
	if (now - loop->last_clock < SPINNING_NS)
		loop->clock_skips = CLOCK_SKIPS;
	loop->last_clock = now;
	return weft_unlikely(now - loop->last_control >= loop->control_interval) &&
	       control_is_worthwhile(loop, now);
}

void weft_loop_end_control(struct weft_loop *loop)
{
	loop->last_control = weft_clock_ticks();
	loop->round_of_last_control = weft_gauge_read(&loop->rounds);
	loop->control_interval = weft_min(LONGEST_INTERVAL_NS,
					  SHORTEST_INTERVAL_NS + loop->control_interval * 3 / 2);
}
