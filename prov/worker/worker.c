/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens and closes workers, and decides which of them serves an endpoint or guards a queue. */
#include "internal.h"

#define SMALLEST_BUFFER 64
#define BUFFER_REGION_SIZE (256 * WEFT_KIB)

static void init_pools(struct weft_pools *pools, struct weft_hmem *hmem,
		       struct weft_trimmer *trimmer)
{
	struct weft_pool_attr buffers = {.name = "message buffers",
					 .entry_size = sizeof(struct weft_message) + WEFT_EAGER_MAX,
					 .trimmer = trimmer};

	WEFT_POOL_INIT_FOR(&pools->of[WEFT_POOL_RECEIVES], struct weft_receive, trimmer);
	WEFT_POOL_INIT_FOR(&pools->of[WEFT_POOL_SENDS], struct weft_send, trimmer);
	WEFT_POOL_INIT_FOR(&pools->of[WEFT_POOL_BULK_SENDS], struct weft_bulk_send, trimmer);
	WEFT_POOL_INIT_FOR(&pools->of[WEFT_POOL_BULK_GETS], struct weft_bulk_get, trimmer);
	WEFT_POOL_INIT_FOR(&pools->of[WEFT_POOL_RMAS], struct weft_rma, trimmer);
	WEFT_POOL_INIT_FOR(&pools->of[WEFT_POOL_RMA_TARGETS], struct weft_rma_target, trimmer);
	WEFT_POOL_INIT_FOR(&pools->of[WEFT_POOL_PEERS], struct weft_peer, trimmer);
	weft_pipeline_init_pool(&pools->of[WEFT_POOL_STAGES], hmem, trimmer);
	weft_rdma_init_pools(pools, trimmer);
	weft_pool_set_init(&pools->buffers, &buffers, SMALLEST_BUFFER, BUFFER_REGION_SIZE);
	weft_index_init(&pools->announcements);
	weft_index_init(&pools->gets);
}

WEFT_NOINLINE void weft_worker_detour(struct weft_worker *worker)
{
	weft_lock_detour(&worker->loop.lock);
}

WEFT_NOINLINE void weft_worker_drop(struct weft_worker *worker)
{
	weft_lock_drop(&worker->loop.lock);
}

static int start(struct weft_worker *worker, struct weft_domain *domain)
{
	int status = weft_loop_open(&worker->loop, !domain->threaded && !domain->automatic);

	worker->domain = domain;
	worker->loop.agency.attend = weft_worker_attend;
	worker->loop.agency.poll = weft_worker_stand_in;
	worker->loop.agency.show = weft_worker_show;
	worker->loop.agency.is_vigilant = domain->settings.agent;
	worker->absence_timer.fire = weft_worker_call_absent;
	worker->sessions = (struct weft_sessions){.loop = &worker->loop,
						  .ifaces = &worker->ifaces,
						  .buffers = &worker->pools.buffers,
						  .settings = &domain->settings};
	weft_sessions_init(&worker->sessions);
	weft_list_init(&worker->absent);
	weft_list_init(&worker->placed);
	init_pools(&worker->pools, domain->hmem, &worker->loop.trimmer);
	weft_lock_acquire(&worker->loop.lock);
	if (!status)
		status = weft_ifaces_open(&worker->ifaces, &worker->loop, &domain->nics,
					  &domain->settings);
	worker->loop.agency.is_permanent = domain->automatic;
	if (!status)
		status = weft_agent_join(&worker->loop);
	if (!status && domain->automatic)
		weft_agent_summon(&worker->loop);
	return status;
}

int weft_worker_open(struct weft_domain *domain)
{
	struct weft_worker *worker = calloc(1, sizeof(*worker));
	int status = worker ? start(worker, domain) : -FI_ENOMEM;

	if (!status) {
		domain->workers[domain->worker_count] = worker;
		domain->worker_count++;
		/* A thread that sleeps on the domain has not armed this one. */
		weft_subscriptions_notify(&domain->workers[0]->loop.waiters);
	} else if (worker) {
		weft_worker_leave(worker);
		weft_agent_leave(&worker->loop);
		weft_worker_close(worker);
	}
	return status;
}

void weft_worker_close(struct weft_worker *worker)
{
	weft_ifaces_close(&worker->ifaces);
	weft_sessions_destroy(&worker->sessions);
	weft_loop_close(&worker->loop);
	for (size_t id = 0; id < WEFT_POOL_COUNT; id++)
		weft_pool_destroy(&worker->pools.of[id]);
	weft_pool_set_destroy(&worker->pools.buffers);
	weft_index_destroy(&worker->pools.announcements);
	weft_index_destroy(&worker->pools.gets);
	weft_hash_destroy(&worker->pools.known_keys);
	free(worker);
}

struct weft_worker *weft_domain_choose_worker(struct weft_domain *domain)
{
	struct weft_worker *idlest = domain->workers[0];

	WEFT_FOR_WORKERS(worker, domain)
		if (worker->endpoints < idlest->endpoints)
			idlest = worker;
	/* Sharing is only slower, so it also serves where another worker cannot be had. */
	if (!idlest->endpoints || domain->worker_count == domain->worker_limit ||
	    weft_worker_open(domain))
		return idlest;
	return domain->workers[domain->worker_count - 1];
}

/* All merged workers use the first one's mutex, so no order among locks is ever broken. */
void weft_workers_merge(struct weft_worker *one, struct weft_worker *other)
{
	pthread_mutex_t *first = &one->domain->workers[0]->loop.lock.own_mutex;

	if (one == other)
		return;
	one->loop.lock.mutex = first;
	other->loop.lock.mutex = first;
}

void weft_domain_merge_locks(struct weft_domain *domain)
{
	WEFT_FOR_WORKERS(worker, domain)
		weft_workers_merge(domain->workers[0], worker);
	domain->worker_limit = domain->worker_count;
}

void weft_worker_adopt(struct weft_worker *worker, struct weft_home *home)
{
	if (home->bound)
		weft_workers_merge(worker, weft_home_worker(home));
	else /* Pairs with the load in weft_home_worker. */
		atomic_store_explicit(&home->loop, &worker->loop, memory_order_release);
	home->bound = true;
}
