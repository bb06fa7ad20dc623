/* SPDX-License-Identifier: BSD-2-Clause */
/* The engine's slow path: descriptors, timers, and going to sleep. */
#include <poll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "channel.h"
#include "peer.h"
#include "weft/clock.h"

/* After any event the descriptors are checked often, and then ever more rarely. */
#define SHORTEST_INTERVAL_NS 8000
#define LONGEST_INTERVAL_NS 1000000

#define EVENTS_PER_PASS 64
#define LINGER_NAP_MS 1

void weft_engine_hurry(struct weft_engine *engine)
{
	engine->control_interval = 0;
	engine->clock_skips = 0;
	weft_subscriptions_notify(&engine->waiters);
}

static bool serve(struct weft_engine *engine, struct weft_watch *watch,
		  struct weft_link_event *event)
{
	uint64_t expirations;

	switch (watch->kind) {
	case WEFT_WATCH_TIMER:
		if (read(watch->fd, &expirations, sizeof(expirations)) > 0)
			engine->timer_due_ms = WEFT_NEVER;
		return false;
	case WEFT_WATCH_SHM_LINK:
		return weft_shm_serve_link(watch, event);
	case WEFT_WATCH_VERBS_CONNECTIONS:
	case WEFT_WATCH_VERBS_COMPLETIONS:
		return weft_verbs_serve(engine->verbs, watch, event);
	default:
		return weft_listener_serve(watch, event);
	}
}

static void bury_doomed(struct weft_engine *engine)
{
	while (!weft_list_empty(&engine->doomed_peers))
		weft_peer_tear_down(
			WEFT_CONTAINER(engine->doomed_peers.next, struct weft_peer, state_node));
}

static void serve_descriptors(struct weft_engine *engine)
{
	struct weft_link_event event;
	struct weft_watch *watch;

	for (int i = 0; i < EVENTS_PER_PASS && (watch = weft_poller_next(&engine->poller)); i++) {
		if (serve(engine, watch, &event))
			weft_handle_link_event(&event);
		bury_doomed(engine);
		weft_engine_hurry(engine);
	}
}

static uint64_t redial(struct weft_engine *engine, uint64_t now_ms)
{
	uint64_t next_ms = WEFT_NEVER;

	/* A peer that fails again rejoins the list with a later time. */
	WEFT_LIST_FOREACH(node, &engine->waiting_peers) {
		struct weft_peer *peer = WEFT_CONTAINER(node, struct weft_peer, state_node);

		if (peer->retry_at_ms <= now_ms)
			weft_peer_dial(peer);
	}
	bury_doomed(engine);
	WEFT_LIST_FOREACH(node, &engine->waiting_peers)
		next_ms = weft_min(next_ms,
				   WEFT_CONTAINER(node, struct weft_peer, state_node)->retry_at_ms);
	return next_ms;
}

static void set_timer(struct weft_engine *engine, uint64_t due_ms)
{
	struct itimerspec when = {0};

	if (due_ms == engine->timer_due_ms)
		return;
	if (due_ms != WEFT_NEVER)
		when.it_value =
			(struct timespec){(time_t)(due_ms / 1000), (long)(due_ms % 1000 * 1000000)};
	timerfd_settime(engine->timer.fd, TFD_TIMER_ABSTIME, &when, NULL);
	engine->timer_due_ms = due_ms;
}

static void serve_timers(struct weft_engine *engine)
{
	uint64_t now_ms = weft_clock_ms();
	uint64_t next_ms = weft_watchdog_tick(engine, now_ms);

	next_ms = weft_min(next_ms, redial(engine, now_ms));
	if (engine->verbs)
		next_ms = weft_min(next_ms, weft_verbs_tidy(engine->verbs, now_ms));
	set_timer(engine, next_ms);
}

static WEFT_NOINLINE void serve_all(struct weft_engine *engine)
{
	bury_doomed(engine);
	serve_descriptors(engine);
	weft_engine_fire_triggers(engine);
	if (!engine->control_interval)
		serve_timers(engine);
	if (engine->memory.cache.count)
		weft_cache_refresh(&engine->memory.cache);
	weft_engine_reap_thread(engine);
}

/*
 * All that can doom a peer or set a timer is an event or asks for haste, so a quiet pass is brief.
 */
WEFT_NOINLINE void weft_engine_control(struct weft_engine *engine)
{
	if (!engine->control_interval || engine->memory.cache.count || engine->thread.finished ||
	    !weft_list_empty(&engine->triggering_counters) || weft_poller_next(&engine->poller))
		serve_all(engine);
	engine->last_control = weft_clock_ticks();
	engine->round_of_last_control = weft_gauge_read(&engine->rounds);
	if (weft_shm_sweep_due(&engine->shm, engine->last_control))
		weft_shm_sweep(&engine->shm, engine->last_control);
	engine->control_interval = weft_min(
		LONGEST_INTERVAL_NS, SHORTEST_INTERVAL_NS + engine->control_interval * 3 / 2);
}

bool weft_engine_linger(struct weft_engine *engine, bool (*done)(void *argument), void *argument)
{
	uint64_t deadline_ms = weft_clock_ms() + engine->settings.linger_ms;

	for (;;) {
		weft_engine_control(engine);
		weft_engine_progress(engine);
		if (done(argument))
			return true;
		if (weft_clock_ms() >= deadline_ms)
			return false;
		weft_lock_release(engine->lock);
		poll(NULL, 0, LINGER_NAP_MS);
		weft_lock_acquire(engine->lock);
	}
}

/* A blocked verbs link needs nothing: room comes with a completion. */
static bool await_room(struct weft_engine *engine)
{
	WEFT_LIST_FOREACH(node, &engine->due_peers) {
		struct weft_peer *peer = WEFT_CONTAINER(node, struct weft_peer, due_node);
		struct weft_link *link = peer->link;

		/* That patience ends sooner than a sleep could. */
		if (!weft_list_empty(&peer->impatient_pulls))
			return false;
		if (weft_link_is_local(link) && !weft_ring_await_room(&weft_shm_link(link)->out))
			return false;
	}
	return true;
}

bool weft_engine_arm(struct weft_engine *engine, struct weft_subscription *subscription)
{
	weft_engine_control(engine);
	weft_engine_flush(engine);
	if (await_room(engine) && weft_shm_arm(&engine->shm) &&
	    (!engine->polls_verbs || weft_verbs_arm(engine->verbs)))
		weft_list_include(&engine->waiters, &subscription->node);
	else
		weft_subscriptions_notify(&engine->waiters);
	/* If this finds anything, it ends the subscription again. */
	weft_engine_progress(engine);
	return weft_list_linked(&subscription->node);
}
