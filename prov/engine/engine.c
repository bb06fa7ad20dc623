/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens and closes an engine. */
#include <stdlib.h>
#include <sys/timerfd.h>

#include "pull.h"
#include "receive.h"
#include "send.h"
#include "serve.h"
#include "weft/clock.h"
#include "weft/log.h"

#define SMALLEST_BUFFER 128
#define BUFFER_REGION_SIZE (256 * WEFT_KIB)

static void init_pools(struct weft_engine *engine)
{
	struct weft_pool_attr buffers = {.name = "message buffers",
					 .entry_size =
						 sizeof(struct weft_message) + WEFT_EAGER_MAX};

	WEFT_POOL_INIT_FOR(&engine->receives, struct weft_receive);
	WEFT_POOL_INIT_FOR(&engine->sends, struct weft_send);
	WEFT_POOL_INIT_FOR(&engine->pulls, struct weft_pull);
	WEFT_POOL_INIT_FOR(&engine->visits, struct weft_visit);
	WEFT_POOL_INIT_FOR(&engine->peers, struct weft_peer);
	weft_pool_set_init(&engine->buffers, &buffers, SMALLEST_BUFFER, BUFFER_REGION_SIZE);
	weft_memory_init(&engine->memory, engine->settings.cache_entries,
			 weft_settings_cache_size(&engine->settings));
	weft_keys_init(&engine->keys);
	weft_direct_init(engine);
}

static int open_parts(struct weft_engine *engine, const struct weft_port *port)
{
	int status = weft_poller_open(&engine->poller);

	if (status)
		return status;
	engine->timer.fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	if (engine->timer.fd < 0)
		return weft_failed(FI_LOG_DOMAIN, "timerfd_create");
	status = weft_watch_start(&engine->timer, &engine->poller, WEFT_WATCH_TIMER,
				  engine->timer.fd);
	/* Rings carry an endpoint's messages to itself, whichever transports are in use. */
	if (!status)
		status = weft_shm_open(&engine->shm, &engine->poller, &engine->settings);
	if (!status && engine->transports & WEFT_VERBS)
		status = weft_verbs_open(port, &engine->poller, &engine->memory, &engine->settings,
					 &engine->verbs);
	return status;
}

static int start_automatic_progress(struct weft_engine *engine)
{
	int status;

	weft_lock_acquire(engine->lock);
	engine->thread.permanent = true;
	status = weft_engine_start_thread(engine);
	weft_lock_release(engine->lock);
	return status;
}

int weft_engine_open(const struct weft_engine_attr *attr, struct weft_engine **result)
{
	struct weft_engine *engine = calloc(1, sizeof(*engine));
	int status;

	if (!engine)
		return -FI_ENOMEM;
	engine->settings = *attr->settings;
	engine->transports = weft_transports_for(attr->port, attr->settings);
	engine->lock = attr->lock;
	engine->mr_mode = attr->mr_mode;
	engine->timer.fd = engine->shm.bell_fd = -1;
	engine->timer_due_ms = WEFT_NEVER;
	weft_list_init(&engine->waiters);
	weft_list_init(&engine->due_peers);
	weft_list_init(&engine->waiting_peers);
	weft_list_init(&engine->doomed_peers);
	weft_list_init(&engine->remote_peers);
	weft_list_init(&engine->long_visits);
	weft_list_init(&engine->triggering_counters);
	init_pools(engine);
	status = open_parts(engine, attr->port);
	if (!status && attr->automatic)
		status = start_automatic_progress(engine);
	if (status)
		weft_engine_close(engine);
	else
		*result = engine;
	return status;
}

void weft_engine_close(struct weft_engine *engine)
{
	weft_engine_stop_thread(engine);
	weft_pool_destroy(&engine->listings);
	weft_keys_destroy(&engine->keys);
	weft_memory_destroy(&engine->memory);
	if (engine->verbs)
		weft_verbs_close(engine->verbs);
	weft_shm_close(&engine->shm);
	weft_fd_close(engine->timer.fd);
	weft_poller_close(&engine->poller);
	weft_pool_destroy(&engine->receives);
	weft_pool_destroy(&engine->sends);
	weft_pool_destroy(&engine->pulls);
	weft_pool_destroy(&engine->visits);
	weft_pool_destroy(&engine->peers);
	weft_pool_set_destroy(&engine->buffers);
	free(engine);
}

int weft_engine_fd(const struct weft_engine *engine)
{
	return engine->poller.fd;
}

struct weft_list *weft_engine_waiters(struct weft_engine *engine)
{
	return &engine->waiters;
}

struct weft_memory *weft_engine_memory(struct weft_engine *engine)
{
	return &engine->memory;
}
