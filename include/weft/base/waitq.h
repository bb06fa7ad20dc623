/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Wakes the threads that sleep on one wait object. Each waiter has a descriptor of its own, since
 * one that they shared could be drained by the first to wake before the others had seen it.
 * All calls are safe from any thread.
 */
#pragma once

#include <pthread.h>

#include "weft/base/list.h"

struct weft_waiter {
	struct weft_list node;
	int fd; /* Readable from a wake-up until the waiter is next added or removed. */
	bool woken;
};

struct weft_waitq {
	pthread_mutex_t mutex;
	struct weft_list waiting;
	struct weft_list spare;
};

void weft_waitq_init(struct weft_waitq *waitq);
void weft_waitq_destroy(struct weft_waitq *waitq);

int weft_waitq_borrow(struct weft_waitq *waitq, struct weft_waiter **waiter);
void weft_waitq_give_back(struct weft_waitq *waitq, struct weft_waiter *waiter);

/* Add the waiter, then check what you are waiting for, then sleep on the waiter's descriptor. */
void weft_waitq_add(struct weft_waitq *waitq, struct weft_waiter *waiter);
void weft_waitq_remove(struct weft_waitq *waitq, struct weft_waiter *waiter);
void weft_waitq_wake(struct weft_waitq *waitq);

/* False once the waiter has been woken. */
bool weft_waitq_has(struct weft_waitq *waitq, const struct weft_waiter *waiter);

/* A wait queue's one-shot interest in some source of events. The source's lock guards it. */
struct weft_subscription {
	struct weft_list node;
	struct weft_waitq *waitq;
};

/* Wakes and removes each subscription in the list. */
void weft_subscriptions_wake(struct weft_list *subscriptions);

static inline void weft_subscriptions_notify(struct weft_list *subscriptions)
{
	if (weft_unlikely(!weft_list_empty(subscriptions)))
		weft_subscriptions_wake(subscriptions);
}
