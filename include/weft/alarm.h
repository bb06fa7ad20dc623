/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Wakes the threads that sleep on one wait object. Each sleeper has a descriptor of its own, since
 * one that they shared could be drained by the first to wake before the others had seen it.
 * All calls are safe from any thread.
 */
#ifndef WEFT_ALARM_H
#define WEFT_ALARM_H

#include <pthread.h>

#include "weft/list.h"

struct weft_sleeper {
	struct weft_list node;
	int fd; /* Readable from a ring of the alarm until the sleeper is next set or unset. */
	bool rung;
};

struct weft_alarm {
	pthread_mutex_t mutex;
	struct weft_list set; /* Those whom the next ring wakes. */
	struct weft_list spare;
};

void weft_alarm_init(struct weft_alarm *alarm);
void weft_alarm_destroy(struct weft_alarm *alarm);

int weft_alarm_borrow(struct weft_alarm *alarm, struct weft_sleeper **sleeper);
void weft_alarm_give_back(struct weft_alarm *alarm, struct weft_sleeper *sleeper);

/* Set the alarm, then check what you are waiting for, then sleep on the sleeper's descriptor. */
void weft_alarm_set(struct weft_alarm *alarm, struct weft_sleeper *sleeper);
void weft_alarm_unset(struct weft_alarm *alarm, struct weft_sleeper *sleeper);
void weft_alarm_ring(struct weft_alarm *alarm);

/* False once the alarm has rung. */
bool weft_alarm_is_set(struct weft_alarm *alarm, const struct weft_sleeper *sleeper);

/* An alarm's one-shot interest in some source of events. The source's lock guards it. */
struct weft_subscription {
	struct weft_list node;
	struct weft_alarm *alarm;
};

/* Rings and removes each subscription in the list. */
void weft_subscriptions_ring(struct weft_list *subscriptions);

static inline void weft_subscriptions_notify(struct weft_list *subscriptions)
{
	if (weft_unlikely(!weft_list_empty(subscriptions)))
		weft_subscriptions_ring(subscriptions);
}

#endif
