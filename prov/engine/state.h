/* SPDX-License-Identifier: BSD-2-Clause */
/* The engine and the endpoint, as only the engine's own files see them. */
#ifndef WEFT_ENGINE_STATE_H
#define WEFT_ENGINE_STATE_H

#include "match.h"
#include "weft/listener.h"
#include "weft/pool_set.h"
#include "weft/shm.h"
#include "weft/verbs.h"
#include "wire.h"

struct weft_engine {
	struct weft_shm shm;
	struct weft_verbs *verbs; /* NULL if the domain has no device. */
	bool polls_verbs; /* Set by the first verbs link. */
	bool corked; /* A packet sent with FI_MORE is waiting for company. */
	bool skipped_clock;
	uint64_t last_control, control_interval; /* In ticks. */

	struct weft_list waiters;
	struct weft_list blocked_peers; /* Their links have no room for what is queued. */
	struct weft_list waiting_peers; /* They will be dialled again. */
	struct weft_list doomed_peers;

	struct weft_pool receives, sends, pulls, controls, peers;
	struct weft_pool_set buffers; /* Unmatched messages, and injects that had to wait. */
	struct weft_memory memory;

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

	struct weft_endpoint_bindings bound;
	struct weft_endpoint_attr attr;
	struct weft_matcher matchers[2]; /* Untagged, then tagged. */
	struct weft_list claimed;
	size_t min_multi_recv;

	/* Flow control: the cost of unmatched messages, and the sum of the peers' windows. */
	int64_t held, promised;

	struct weft_hash peers_by_address;
	struct weft_list peers;
	struct weft_peer *inlet; /* Stands for all who send datagrams over verbs. */
	struct weft_list directory_node;

	struct weft_address address;
	struct weft_listener listener;
	struct weft_hello hello; /* What this endpoint says when it calls or answers. */
	bool closing; /* Operations end without a report. */
};

static inline struct weft_matcher *weft_matcher_for(struct weft_endpoint *endpoint, uint64_t flags)
{
	return &endpoint->matchers[!!(flags & FI_TAGGED)];
}

/* control.c */

/* Serves the descriptors and the timers. Returns when the next timer is due. */
uint64_t weft_engine_control(struct weft_engine *engine);

/* Something has started that control must follow up soon, and that sleepers have not armed for. */
void weft_engine_hurry(struct weft_engine *engine);

/* progress.c. Handles all that a link has received so far. */
void weft_engine_drain(struct weft_engine *engine, struct weft_link *link);

/* listener.c */
bool weft_listener_serve(struct weft_watch *watch, struct weft_link_event *event);

/* Returns false, having refused the call, unless it is from our version, service and job. */
bool weft_call_screen(struct weft_call *call, enum weft_service service, uint64_t job_key,
		      struct weft_hello *hello);
void weft_call_refuse(struct weft_call *call, enum weft_verdict verdict);

/* Puts as much of the application's connection data in a hello as fits. */
void weft_hello_set_data(struct weft_hello *hello, const void *data, size_t length);

#endif
