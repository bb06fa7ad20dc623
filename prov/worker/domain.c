/* SPDX-License-Identifier: BSD-2-Clause */
/* What concerns all of a domain's workers: their locks, and progress on all of them. */
#include <poll.h>
#include <unistd.h>

#include "internal.h"
#include "weft/base/memlock.h"

#define LINGER_NAP_MS 1

/* A worker pins a few MiB for a NIC, and most of the limit should be left for the application. */
#define LOCKED_MEMORY_PER_WORKER (32 * WEFT_MIB)

/* A thread may well have several endpoints, but many more workers would only be more to poll. */
#define WORKERS_PER_PROCESSOR 4

static unsigned worker_limit(const struct weft_domain *domain)
{
	size_t limit = weft_min(WEFT_MAX_WORKERS,
				WORKERS_PER_PROCESSOR * (size_t)sysconf(_SC_NPROCESSORS_ONLN));

	if (domain->nics.count)
		limit = weft_min(limit, weft_memlock_limit() / LOCKED_MEMORY_PER_WORKER /
						domain->nics.count);
	return domain->threaded && limit ? (unsigned)limit : 1;
}

int weft_domain_start(struct weft_domain *domain, int mr_mode)
{
	weft_memory_init(&domain->memory, &domain->settings);
	domain->memory.hmem = domain->hmem;
	if (domain->hmem)
		domain->hmem->memory = &domain->memory;
	int status =
		weft_nics_open(&domain->nics, &domain->port, &domain->settings, &domain->memory);
	weft_keys_init(&domain->keys, &domain->memory, mr_mode,
		       domain->settings.verbs_direct_rma ? (1U << domain->nics.count) - 1 : 0);
	domain->worker_limit = worker_limit(domain);
	if (!status)
		status = weft_worker_open(domain);
	if (status)
		weft_domain_stop(domain);
	else
		weft_domain_unlock(domain);
	return status;
}

void weft_domain_stop(struct weft_domain *domain)
{
	WEFT_FOR_WORKERS(worker, domain)
		weft_agent_leave(&worker->loop);
	WEFT_FOR_WORKERS(worker, domain)
		weft_worker_close(worker);
	weft_keys_destroy(&domain->keys);
	weft_memory_destroy(&domain->memory);
	weft_nics_close(&domain->nics);
	weft_hmem_close(domain->hmem);
}

/* The count of workers changes only under the first one's lock. */
static void lock_further_workers(struct weft_domain *domain)
{
	for (unsigned i = 1; i < domain->worker_count; i++)
		pthread_mutex_lock(&domain->workers[i]->loop.lock.own_mutex);
}

void weft_domain_acquire(struct weft_domain *domain)
{
	weft_lock_acquire(&domain->workers[0]->loop.lock);
	lock_further_workers(domain);
}

void weft_domain_lock(struct weft_domain *domain)
{
	if (domain->unified)
		weft_lock_acquire(&domain->workers[0]->loop.lock);
	else
		weft_lock_take(&domain->workers[0]->loop.lock);
	lock_further_workers(domain);
}

void weft_domain_unlock(struct weft_domain *domain)
{
	for (unsigned i = 1; i < domain->worker_count; i++)
		pthread_mutex_unlock(&domain->workers[i]->loop.lock.own_mutex);
	weft_lock_release(&domain->workers[0]->loop.lock);
}

static WEFT_NOINLINE void progress(struct weft_worker *worker)
{
	weft_worker_progress(worker);
}

void weft_domain_progress(struct weft_domain *domain)
{
	WEFT_FOR_WORKERS(worker, domain)
		progress(worker);
}

void weft_domain_poll(struct weft_domain *domain)
{
	weft_domain_acquire(domain);
	weft_domain_progress(domain);
	weft_domain_unlock(domain);
}

void weft_domain_make_automatic(struct weft_domain *domain)
{
	domain->automatic = true;
	WEFT_FOR_WORKERS(worker, domain) {
		worker->loop.agency.is_permanent = true;
		weft_agent_summon(&worker->loop);
	}
}

void weft_domain_control(struct weft_domain *domain)
{
	WEFT_FOR_WORKERS(worker, domain)
		weft_worker_control(worker);
}

/*
 * Polls the workers whose queues nobody has read lately, or only this thread. A helper counts as a
 * reader, or all threads would fight over the lock of an idle worker.
 */
static void help_others(struct weft_worker *own)
{
	struct weft_domain *domain = own->domain;
	uintptr_t self = (uintptr_t)pthread_self();

	for (unsigned i = 0; i < domain->worker_count; i++) {
		struct weft_reader *reader = &domain->readers[i];
		uintptr_t thread = atomic_load_explicit(&reader->thread, memory_order_relaxed);
		struct weft_worker *worker = domain->workers[i];

		if (thread != self && thread && worker != own)
			continue;
		if (thread != self ||
		    atomic_load_explicit(&reader->doubted_since, memory_order_relaxed)) {
			atomic_store_explicit(&reader->doubted_since, 0, memory_order_relaxed);
			atomic_store_explicit(&reader->thread, self, memory_order_relaxed);
		}
		if (worker != own && weft_lock_try(&worker->loop.lock)) {
			progress(worker);
			weft_worker_leave(worker);
		}
	}
}

WEFT_NOINLINE struct weft_worker *weft_home_detour(struct weft_home *home,
						   struct weft_worker *worker, bool reading)
{
	if (reading && worker->domain->worker_count > 1)
		help_others(worker);
	weft_lock_detour(&worker->loop.lock);
	/* A home moves at most once, and only under the whole domain. */
	if (weft_unlikely(worker != weft_home_worker(home))) {
		weft_worker_leave(worker);
		worker = weft_home_worker(home);
		weft_lock_acquire(&worker->loop.lock);
	}
	return worker;
}

bool weft_domain_linger(struct weft_domain *domain, uint64_t limit_ms, bool (*done)(void *argument),
			void *argument)
{
	uint64_t deadline_ms = weft_clock_ms() + limit_ms;

	for (;;) {
		weft_domain_control(domain);
		weft_domain_progress(domain);
		if (done(argument))
			return true;
		if (weft_clock_ms() >= deadline_ms)
			return false;
		weft_domain_unlock(domain);
		poll(NULL, 0, LINGER_NAP_MS);
		weft_domain_lock(domain);
	}
}
