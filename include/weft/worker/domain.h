/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A domain: its memory, its keys, and the workers that serve its endpoints.
 *
 * A transfer that is not triggered, or a read of a queue, takes the lock of one worker. All else
 * takes the whole domain, which is the locks of all its workers in order.
 */
#pragma once

#include "weft/worker/worker.h"

/* Who has lately read a worker's queues. It is only a UD address, so updates may race. */
struct weft_reader {
	_Atomic uintptr_t thread; /* 0 for nobody. */
	_Atomic uint64_t doubted_since; /* In ticks. 0 if it has read since the last doubt. */
};

struct weft_domain {
	struct fid_domain fid;

	/* The caller of weft_domain_start fills in these. */
	struct weft_port port;
	struct weft_settings settings;
	bool threaded; /* Several of the application's threads may be inside at once. */
	bool unified; /* The application serialises its control calls with its transfers. */
	bool automatic; /* Threads of ours drive progress. */
	bool announces_all; /* See weft_budget. */
	bool ignores_claims_descriptors;
	struct weft_hmem *hmem; /* NULL without FI_HMEM. Stopping closes it. */

	struct weft_memory memory;
	struct weft_keys keys;
	struct weft_nics nics;

	struct weft_worker *workers[WEFT_MAX_WORKERS]; /* They last as long as the domain. */
	atomic_uint worker_count;
	unsigned worker_limit;
	struct weft_reader readers[WEFT_MAX_WORKERS];

	struct weft_fabric *fabric;
	struct weft_job_key job_key;
	bool has_long_names;
	uint8_t traffic_class;
	atomic_size_t users;
	size_t watchers[2]; /* The wait objects whose epoll sets hold its workers'; see api/wait.c.
			     */
};

#define WEFT_FOR_WORKERS(worker, domain)                                                          \
	for (struct weft_worker *const *worker##_at = (domain)->workers, *worker;                 \
	     worker##_at < (domain)->workers + (domain)->worker_count && (worker = *worker##_at); \
	     worker##_at++)

/* domain.c. These two are called without any lock. The domain starts zeroed. */
int weft_domain_start(struct weft_domain *domain, int mr_mode);
void weft_domain_stop(struct weft_domain *domain);

/*
 * Both take the whole domain. Locking is for control calls, which any thread may make at any time.
 * Acquiring is for the calls that the threading model covers, and keeps the lock's bias.
 */
void weft_domain_lock(struct weft_domain *domain);
void weft_domain_acquire(struct weft_domain *domain);
void weft_domain_unlock(struct weft_domain *domain);

/* Acquires the domain for one round of progress on each worker. */
void weft_domain_poll(struct weft_domain *domain);

/* The rest of these need the whole domain. */
void weft_domain_progress(struct weft_domain *domain);
void weft_domain_control(struct weft_domain *domain);

/* From now on, threads of ours drive progress whenever the application does not. */
void weft_domain_make_automatic(struct weft_domain *domain);

/* Makes progress until `done` says so, or for the limit. Others may enter meanwhile. */
bool weft_domain_linger(struct weft_domain *domain, uint64_t limit_ms, bool (*done)(void *argument),
			void *argument);

/* cancel.c. Closes a region to peers. Their transfers may finish while they move, and then fail. */
void weft_domain_withdraw(struct weft_domain *domain, struct weft_mr *mr);

/* worker.c. A worker for an endpoint that shares nothing: its own, as far as the limit allows. */
struct weft_worker *weft_domain_choose_worker(struct weft_domain *domain);

/* Puts a queue or a counter under this worker's lock: by moving it, or by merging two locks. */
void weft_worker_adopt(struct weft_worker *worker, struct weft_home *home);

/* Leaves the domain with one lock for good, for a counter that any worker may have to change. */
void weft_domain_merge_locks(struct weft_domain *domain);

/* The slow half of weft_home_enter. */
struct weft_worker *weft_home_detour(struct weft_home *home, struct weft_worker *worker,
				     bool reading);

static inline void weft_home_init(struct weft_home *home, struct weft_domain *domain)
{
	*home = (struct weft_home){.loop = &domain->workers[0]->loop};
}

/*
 * Takes the lock that guards a queue or a counter, and returns its worker. Reading any queue must
 * move the whole domain forward, so a reader first polls the workers that no other thread does.
 */
WEFT_INLINE struct weft_worker *weft_home_enter(struct weft_home *home, bool reading)
{
	struct weft_worker *worker = weft_home_worker(home);

	/* A domain whose lock is biased has only one worker. */
	return weft_lock_enter_by_bias(&worker->loop.lock)
		       ? worker
		       : weft_home_detour(home, worker, reading);
}

/* The slow halves take the worker, so that the short path never works out the lock's address. */
void weft_worker_detour(struct weft_worker *worker);
void weft_worker_drop(struct weft_worker *worker);

WEFT_INLINE void weft_worker_enter(struct weft_worker *worker)
{
	if (!weft_lock_enter_by_bias(&worker->loop.lock))
		weft_worker_detour(worker);
}

WEFT_INLINE void weft_worker_leave(struct weft_worker *worker)
{
	if (!weft_lock_leave_by_bias(&worker->loop.lock))
		weft_worker_drop(worker);
}
