/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The engine: one for each domain. It owns the transports and the pools, and moves all the domain's
 * endpoints forward. Callers hold the domain's lock for every call into it or its endpoints.
 */
#ifndef WEFT_ENGINE_H
#define WEFT_ENGINE_H

#include "weft/alarm.h"
#include "weft/lock.h"
#include "weft/port.h"
#include "weft/region.h"
#include "weft/settings.h"

struct weft_engine;

struct weft_engine_attr {
	const struct weft_port *port;
	const struct weft_settings *settings;
	struct weft_lock *lock; /* Released by the engine only while a close waits for peers. */
	int mr_mode; /* FI_MR_PROV_KEY, FI_MR_VIRT_ADDR and FI_MR_ALLOCATED, in any mix. */
	bool automatic; /* A thread drives progress. */
};

/* These two are called without the lock. */
int weft_engine_open(const struct weft_engine_attr *attr, struct weft_engine **engine);
void weft_engine_close(struct weft_engine *engine);

/* Handles what has arrived, sends what is queued, and now and then looks after connections. */
void weft_engine_progress(struct weft_engine *engine);

/* Looks after connections now: serves the descriptors and the timers. */
void weft_engine_control(struct weft_engine *engine);

/*
 * Prepares to sleep. After a true result, anything that needs progress makes the engine's
 * descriptor readable, and anything that another thread does meanwhile rings the subscription.
 */
bool weft_engine_arm(struct weft_engine *engine, struct weft_subscription *subscription);

int weft_engine_fd(const struct weft_engine *engine);

/* Starts the triggered operations whose counters have reached their thresholds. */
void weft_engine_fire_triggers(struct weft_engine *engine);

/* The subscriptions that a change to a completion queue or counter must ring. */
struct weft_list *weft_engine_waiters(struct weft_engine *engine);

struct weft_memory *weft_engine_memory(struct weft_engine *engine);

#endif
