/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The engine's own thread. Under automatic progress it lives as long as the engine.
 *
 * Under manual progress it is a courier. An application does not wait for an inject, and may not
 * call again for minutes, so while anything of that kind is held up the thread sees it off. The
 * domain's lock is switched on for just that time.
 */
#include "weft/thread.h"

#include <poll.h>

#include "state.h"

/* While the application is polling, the thread keeps out of its way for ever longer. */
#define SHORTEST_NAP_NS 50000
#define LONGEST_NAP_NS 2000000
#define CALM_NAPS 10

static void nap(struct weft_engine *engine, long nanoseconds)
{
	pthread_mutex_unlock(&engine->lock->mutex);
	nanosleep(&(struct timespec){.tv_nsec = nanoseconds}, NULL);
	pthread_mutex_lock(&engine->lock->mutex);
}

/*
 * Takes no lock while the application polls: until that stops, or has had
 * nothing held up for a while.
 */
static void stand_by(const struct weft_engine *engine)
{
	uint64_t rounds;
	int calm_naps = 0;

	do {
		rounds = weft_gauge_read(&engine->rounds);
		nanosleep(&(struct timespec){.tv_nsec = LONGEST_NAP_NS}, NULL);
		calm_naps = weft_gauge_read(&engine->obligations) ? 0 : calm_naps + 1;
	} while (!engine->thread.dismissed && calm_naps < CALM_NAPS &&
		 (calm_naps || rounds != weft_gauge_read(&engine->rounds)));
}

static bool is_needed(const struct weft_engine *engine)
{
	return !engine->thread.dismissed &&
	       (engine->thread.permanent || weft_gauge_read(&engine->obligations));
}

/* Returns the engine's count of rounds after the thread's own last one. */
static uint64_t serve_and_sleep(struct weft_engine *engine)
{
	struct weft_thread *thread = &engine->thread;
	struct pollfd fds[] = {{.fd = thread->sleeper->fd, .events = POLLIN},
			       {.fd = engine->poller.fd, .events = POLLIN}};
	uint64_t rounds;
	bool idle;

	weft_alarm_set(&thread->alarm, thread->sleeper);
	idle = weft_engine_arm(engine, &thread->subscription) && is_needed(engine);
	rounds = weft_gauge_read(&engine->rounds);
	pthread_mutex_unlock(&engine->lock->mutex);
	/* A mutex is not fair, so even a busy thread steps aside. */
	if (idle)
		poll(fds, WEFT_COUNT(fds), -1);
	else
		sched_yield();
	pthread_mutex_lock(&engine->lock->mutex);
	return rounds;
}

static void *run(void *argument)
{
	struct weft_engine *engine = argument;
	long nap_ns = LONGEST_NAP_NS;
	uint64_t rounds;

	if (!engine->thread.permanent)
		stand_by(engine);
	weft_lock_revoke_bias(engine->lock);
	pthread_mutex_lock(&engine->lock->mutex);
	rounds = weft_gauge_read(&engine->rounds);
	while (is_needed(engine)) {
		if (weft_gauge_read(&engine->rounds) == rounds) {
			rounds = serve_and_sleep(engine);
			nap_ns = SHORTEST_NAP_NS;
		} else {
			rounds = weft_gauge_read(&engine->rounds);
			nap(engine, nap_ns);
			nap_ns = (long)weft_min(2 * (size_t)nap_ns, LONGEST_NAP_NS);
		}
	}
	weft_list_remove(&engine->thread.subscription.node);
	engine->thread.finished = true;
	pthread_mutex_unlock(&engine->lock->mutex);
	return NULL;
}

static void join(struct weft_thread *thread)
{
	pthread_join(thread->id, NULL);
	weft_alarm_give_back(&thread->alarm, thread->sleeper);
	weft_alarm_destroy(&thread->alarm);
	*thread = (struct weft_thread){0};
}

void weft_engine_reap_thread(struct weft_engine *engine)
{
	if (!engine->thread.finished)
		return;
	join(&engine->thread);
	weft_lock_switch_off(engine->lock);
}

int weft_engine_start_thread(struct weft_engine *engine)
{
	struct weft_thread *thread = &engine->thread;
	int status;

	weft_engine_reap_thread(engine);
	if (thread->running)
		return 0;
	weft_alarm_init(&thread->alarm);
	thread->subscription.alarm = &thread->alarm;
	weft_list_init(&thread->subscription.node);
	status = weft_alarm_borrow(&thread->alarm, &thread->sleeper);
	if (status)
		return status;
	weft_lock_switch_on(engine->lock, !thread->permanent && engine->shm.has_membarrier);
	status = weft_thread_start(&thread->id, "weft-progress", run, engine);
	thread->running = !status;
	if (status) {
		weft_lock_switch_off(engine->lock);
		weft_alarm_give_back(&thread->alarm, thread->sleeper);
		weft_alarm_destroy(&thread->alarm);
	}
	return status;
}

void weft_engine_stop_thread(struct weft_engine *engine)
{
	if (!engine->thread.running)
		return;
	weft_lock_acquire(engine->lock);
	engine->thread.dismissed = true;
	weft_alarm_ring(&engine->thread.alarm);
	weft_lock_release(engine->lock);
	join(&engine->thread);
}
