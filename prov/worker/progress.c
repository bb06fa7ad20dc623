/* SPDX-License-Identifier: BSD-2-Clause */
/* A round of progress, and the control pass that ends some of them: descriptors and timers. */
#include "internal.h"
#include "weft/transport/fastpath.h"

/* Asking each large pool takes as long as the rest of a quiet pass. */
#define PASSES_PER_SLACK_CHECK 32
#define READER_PATIENCE_NS 200000

static void serve_timers(struct weft_worker *worker)
{
	struct weft_loop *loop = &worker->loop;
	uint64_t now_ms = weft_clock_ms();

	weft_timers_run(&loop->timers, now_ms);
	weft_worker_serve_sessions(worker);
	uint64_t next_ms = weft_trimmer_run(&loop->trimmer, now_ms);
	next_ms = weft_min(next_ms, weft_ifaces_tidy(&worker->ifaces, now_ms));
	next_ms = weft_min(next_ms, weft_memory_trim(&worker->domain->memory, now_ms));
	weft_loop_wake_at(loop, weft_min(next_ms, weft_timers_next(&loop->timers)));
}

/* The watch may be NULL. */
static WEFT_NOINLINE void serve_all(struct weft_worker *worker, struct weft_watch *watch)
{
	if (watch)
		weft_worker_serve_watch(worker, watch);
	weft_worker_serve_sessions(worker);
	weft_worker_serve_descriptors(worker);
	weft_worker_fire_triggers(worker);
	if (!worker->loop.control_interval)
		serve_timers(worker);
	if (weft_memory_needs_refresh(&worker->domain->memory))
		weft_memory_refresh(&worker->domain->memory);
	weft_ifaces_push(&worker->ifaces, false);
}

/*
 * A thread that still reads a worker's queues lifts the doubt at its next read. It gets time for
 * that, because a helper who takes its lock in between would put it to sleep.
 */
static void doubt_reader(struct weft_reader *reader, uint64_t now)
{
	uint64_t since = atomic_load_explicit(&reader->doubted_since, memory_order_relaxed);

	if (!since)
		atomic_store_explicit(&reader->doubted_since, now, memory_order_relaxed);
	else if (now > since + READER_PATIENCE_NS)
		atomic_store_explicit(&reader->thread, 0, memory_order_relaxed);
}

static WEFT_NOINLINE void doubt_other_readers(struct weft_worker *worker)
{
	struct weft_domain *domain = worker->domain;

	for (unsigned i = 0; i < domain->worker_count; i++)
		if (domain->workers[i] != worker)
			doubt_reader(&domain->readers[i], worker->loop.last_control);
}

static WEFT_NOINLINE void look_for_slack(struct weft_worker *worker)
{
	worker->passes_to_slack_check = PASSES_PER_SLACK_CHECK;
	if (weft_trimmer_must_resume(&worker->loop.trimmer) || worker->domain->memory.must_trim)
		weft_loop_hurry(&worker->loop);
}

/* What NICs do by themselves needs no processor at the other end. */
static bool needs_peer(const struct weft_session *session)
{
	const struct weft_peer *peer = weft_session_peer(session);

	return peer->sendq.started > peer->sendq.direct || peer->source.bulk.gets ||
	       peer->source.bulk.offers || peer->rdma.is_fencing ||
	       (peer->source.credit.stalled && peer->sendq.accepted);
}

/* All that can fail a connection or set a timer asks for haste, so a quiet pass is brief. */
WEFT_NOINLINE void weft_worker_control(struct weft_worker *worker)
{
	struct weft_loop *loop = &worker->loop;
	struct weft_watch *watch = NULL;

	if (weft_unlikely(!worker->passes_to_slack_check--))
		look_for_slack(worker);
	if (!loop->control_interval || weft_memory_needs_refresh(&worker->domain->memory) ||
	    !weft_list_empty(&loop->due_counters) || (watch = weft_poller_next(&loop->poller)))
		serve_all(worker, watch);
	weft_loop_end_control(loop);
	if (!weft_list_empty(&worker->sessions.awaited))
		weft_sessions_review_waits(&worker->sessions, needs_peer);
	if (worker->domain->worker_count > 1)
		doubt_other_readers(worker);
	weft_ifaces_sweep(&worker->ifaces, loop->last_control);
}

/* What the sessions send now are answers, and no part of a burst. */
static WEFT_NOINLINE void flush_sessions(struct weft_worker *worker)
{
	weft_sessions_flush(&worker->sessions);
	weft_ifaces_push(&worker->ifaces, false);
}

WEFT_INLINE void end_round(struct weft_worker *worker, bool busy)
{
	if (weft_unlikely(!weft_list_empty(&worker->sessions.due)))
		flush_sessions(worker);
	/* What a waiter armed has been used up. */
	if (busy)
		weft_subscriptions_notify(&worker->loop.waiters);
	worker->starved = !busy && worker->loop.clock_skips;
	if (weft_loop_end_round(&worker->loop))
		weft_worker_control(worker);
}

WEFT_HOT void weft_worker_progress(struct weft_worker *worker)
{
	end_round(worker, weft_worker_poll(worker));
}

/* Queued work would be held up, and so would another thread that wants the lock. */
WEFT_INLINE bool may_dwell(struct weft_worker *worker, const struct weft_cq *cq)
{
	return weft_ifaces_dwell(&worker->ifaces)->expects_answer && cq->direct.room &&
	       !cq->direct.filled && !worker->loop.lock.is_held_by_mutex &&
	       !weft_sessions_have_backlog(&worker->sessions);
}

/* A target of one-sided operations answers without an entry, and then awaits the next. */
static WEFT_NOINLINE void dwell(struct weft_worker *worker, const struct weft_cq *cq)
{
	struct weft_dwell *dwell = weft_ifaces_dwell(&worker->ifaces);
	bool busy;

	if (!may_dwell(worker, cq))
		return;
	uint64_t limit = weft_dwell_begin(dwell);
	unsigned turns = limit ? WEFT_DWELL_TURNS : 1;
	do {
		busy = weft_worker_await(worker, limit);
		if (busy)
			end_round(worker, true);
	} while (busy && --turns && may_dwell(worker, cq));
	if (limit)
		weft_dwell_record(dwell, busy);
}

WEFT_HOT void weft_worker_progress_for(struct weft_worker *worker, const struct weft_cq *cq)
{
	weft_worker_progress(worker);
	if (weft_unlikely(weft_ifaces_dwell(&worker->ifaces)->expects_answer) && !cq->direct.filled)
		dwell(worker, cq);
}

bool weft_worker_arm(struct weft_worker *worker, struct weft_subscription *subscription)
{
	look_for_slack(worker);
	weft_worker_control(worker);
	weft_sessions_flush(&worker->sessions);
	if (weft_sessions_await_room(&worker->sessions) && weft_ifaces_arm(&worker->ifaces))
		weft_list_include(&worker->loop.waiters, &subscription->node);
	else
		weft_subscriptions_notify(&worker->loop.waiters);
	/* If this finds anything, it ends the subscription again. */
	weft_worker_progress(worker);
	weft_sessions_time_waits(&worker->sessions);
	return weft_list_linked(&subscription->node);
}

bool weft_worker_stand_in(struct weft_loop *loop)
{
	struct weft_worker *worker = WEFT_CONTAINER(loop, struct weft_worker, loop);
	bool is_busy = weft_worker_poll(worker);

	end_round(worker, is_busy);
	return is_busy;
}

/* Unless work waits for it, the agent leaves what has arrived to the program's own polls. */
bool weft_worker_attend(struct weft_loop *loop)
{
	struct weft_worker *worker = WEFT_CONTAINER(loop, struct weft_worker, loop);

	weft_ifaces_push(&worker->ifaces, true);
	if (!weft_agent_is_needed(loop) && loop->agency.is_vigilant) {
		weft_worker_control(worker);
		flush_sessions(worker);
	}
	return !weft_agent_is_needed(loop) || weft_worker_arm(worker, &loop->agency.subscription);
}
