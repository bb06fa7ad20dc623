/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tells a set which of its members may have news, so that it need not ask the others.
 * A member changes first and is marked second; the set takes the mark first and looks second.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "weft/base/list.h"

struct weft_ready_list {
	pthread_mutex_t mutex; /* No other lock is taken under it. */
	struct weft_list marked; /* Oldest first. */
	atomic_size_t count;
};

/* One set's interest in one member. */
struct weft_interest {
	struct weft_ready_list *list; /* While this is NULL, marking does nothing. */
	struct weft_list node;
	atomic_bool marked;
	struct weft_interest *next; /* In the member's chain, which the member's lock guards. */
};

void weft_ready_init(struct weft_ready_list *list);
void weft_ready_destroy(struct weft_ready_list *list);

/* Unmarks and returns the interest that was marked first. The list must have one. */
struct weft_interest *weft_ready_take(struct weft_ready_list *list);

/* Safe from any thread. */
void weft_interest_mark(struct weft_interest *interest);

void weft_interests_add(struct weft_interest **chain, struct weft_interest *interest);
void weft_interests_remove(struct weft_interest **chain, struct weft_interest *interest);
void weft_interests_mark(struct weft_interest *chain);
