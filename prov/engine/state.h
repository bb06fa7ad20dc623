/* SPDX-License-Identifier: BSD-2-Clause */
/* The engine and the endpoint, as only the engine's own files see them. */
#ifndef WEFT_ENGINE_STATE_H
#define WEFT_ENGINE_STATE_H

#include "keys.h"
#include "match.h"
#include "weft/listener.h"
#include "weft/pool_set.h"
#include "weft/shm.h"
#include "weft/verbs.h"
#include "wire.h"

/* A count that the lock guards, but that the engine's thread also glances at without it. */
struct weft_gauge {
	_Atomic uint64_t value;
};

WEFT_INLINE uint64_t weft_gauge_read(const struct weft_gauge *gauge)
{
	return atomic_load_explicit(&gauge->value, memory_order_relaxed);
}

WEFT_INLINE void weft_gauge_add(struct weft_gauge *gauge, int64_t amount)
{
	atomic_store_explicit(&gauge->value, weft_gauge_read(gauge) + (uint64_t)amount,
			      memory_order_relaxed);
}

struct weft_thread {
	pthread_t id;
	bool running, permanent, finished;
	atomic_bool dismissed;
	struct weft_alarm alarm;
	struct weft_sleeper *sleeper;
	struct weft_subscription subscription;
};

#define WEFT_HEARD_HOSTS 64

struct weft_engine {
	struct weft_shm shm;
	struct weft_verbs *verbs; /* NULL if the domain has no device. */
	bool polls_verbs; /* Set by the first verbs link. */
	bool corked; /* A packet sent with FI_MORE is waiting for company. */
	struct weft_gauge rounds; /* Of progress. */
	uint64_t round_of_last_control;
	bool starved; /* The caller spins, and its last poll found nothing. */
	unsigned clock_skips;
	uint64_t last_clock, last_control, control_interval; /* In ticks. */

	struct weft_list waiters;
	struct weft_list due_peers; /* They have something to send at the end of this round. */
	struct weft_list waiting_peers; /* They will be dialled again. */
	struct weft_list doomed_peers;
	struct weft_list remote_peers; /* They have a verbs link, in any state. */
	uint64_t next_tick_ms;
	struct weft_address heard_hosts[WEFT_HEARD_HOSTS]; /* Since the last tick, by their hash. */

	struct weft_pool receives, sends, pulls, visits, listings, peers;
	struct weft_pool_set buffers; /* Unmatched messages, and what had to wait for a link. */
	struct weft_memory memory;
	struct weft_keys keys;
	struct weft_list long_visits;
	struct weft_list triggering_counters;
	int mr_mode;

	size_t open_buffers; /* The sum of all local peers'. */
	struct weft_gauge obligations; /* The sum of all peers'. */
	struct weft_thread thread;

	struct weft_poller poller;
	struct weft_watch timer;
	uint64_t timer_due_ms;

	struct weft_settings settings;
	unsigned transports;
	struct weft_lock *lock;
};

struct weft_endpoint {
	struct weft_engine *engine;

	/* The peers that the application has named, by fi_addr_t. */
	struct weft_peer **named;
	size_t named_count;
	fi_addr_t address_mask; /* 0 on a connected endpoint, whose one peer has every address. */
	size_t short_limit; /* Up to here, a send needs no request. */

	/* The endpoint whose matchers serve: this one, or a shared one. */
	struct weft_endpoint *queues;
	struct weft_endpoint_reporters report;
	struct weft_endpoint_bindings bound;
	unsigned transports;
	struct weft_endpoint_attr attr;
	struct fi_weft_stats stats; /* The members that are counted as things happen. */

	struct weft_matcher matchers[2]; /* Untagged, then tagged. */
	struct weft_list claimed;
	size_t min_multi_recv;
	/* Of shared queues; the one used last comes first. */
	struct weft_list members, member_node;

	/* Flow control: the cost of unmatched messages, and the sum of the peers' windows. */
	int64_t held, promised;

	struct weft_hash peers_by_address;
	struct weft_list peers;
	struct weft_peer *inlet; /* Stands for all who send datagrams over verbs. */
	struct weft_list directory_node;

	struct weft_address address;
	struct weft_listener listener;
	struct weft_hello hello; /* What this endpoint says when it calls or answers. */
	/* FI_SEND and FI_RECV: the halves whose operations end without a report. */
	uint64_t closing;
};

static inline struct weft_matcher *weft_matcher_for(struct weft_endpoint *endpoint, uint64_t flags)
{
	return &endpoint->queues->matchers[!!(flags & FI_TAGGED)];
}

WEFT_INLINE void weft_traffic_add(struct fi_weft_traffic table[][FI_WEFT_PROTOCOL_COUNT],
				  enum weft_transport transport, enum fi_weft_protocol protocol,
				  size_t bytes)
{
	struct fi_weft_traffic *traffic =
		&table[transport == WEFT_SHM ? FI_WEFT_SHM : FI_WEFT_VERBS][protocol];

	traffic->messages++;
	traffic->bytes += bytes;
}

/* stats.c */
void weft_endpoint_log_stats(const struct weft_endpoint *endpoint);

/* For a region that is registered with the engine's device. */
static inline uint32_t weft_remote_key(const struct weft_engine *engine,
				       const struct weft_region *region)
{
	return region->slots[weft_verbs_backend(engine->verbs)->slot].remote_key;
}

/* control.c */

/* Something has started that control must follow up soon, and that sleepers have not armed for. */
void weft_engine_hurry(struct weft_engine *engine);

/*
 * Drives progress until `done` says so, or the linger time has passed.
 * Others may take the lock meanwhile.
 */
bool weft_engine_linger(struct weft_engine *engine, bool (*done)(void *argument), void *argument);

/* thread.c. Stopping is the only one of these that is called without the lock. */
int weft_engine_start_thread(struct weft_engine *engine);
void weft_engine_reap_thread(struct weft_engine *engine);
void weft_engine_stop_thread(struct weft_engine *engine);

/* progress.c. Handles all that a link has received so far. */
void weft_engine_drain(struct weft_engine *engine, struct weft_link *link);

/* Sends what is due. The peers that stay due have no room on their links. */
void weft_engine_flush(struct weft_engine *engine);

/* listener.c */
bool weft_listener_serve(struct weft_watch *watch, struct weft_link_event *event);

/* Returns false, having refused the call, unless it is from our version, service and job. */
bool weft_call_screen(struct weft_call *call, enum weft_service service, uint64_t job_key,
		      struct weft_hello *hello);
void weft_call_refuse(struct weft_call *call, enum weft_verdict verdict);

/* Puts as much of the application's connection data in a hello as fits. */
void weft_hello_set_data(struct weft_hello *hello, const void *data, size_t length);

#endif
