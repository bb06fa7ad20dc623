/* SPDX-License-Identifier: BSD-2-Clause */
/* What ties a completion queue, a counter or an event queue to workers and to a wait object. */
#pragma once

#include <rdma/fi_eq.h>

#include "weft/base/loop.h"
#include "weft/base/ready.h"

#define WEFT_MAX_WORKERS 16

/* The worker whose lock guards an object. It moves once, when the object is first bound. */
struct weft_home {
	struct weft_loop *_Atomic loop;
	struct weft_interest
		*interests; /* Those of the poll sets and the wait set that it is in. */
	bool bound;
};

/* Follows any change to a completion queue or a counter that a thread or a set may wait for. */
WEFT_INLINE void weft_home_announce(struct weft_home *home)
{
	if (weft_unlikely(home->interests))
		weft_interests_mark(home->interests);
	weft_subscriptions_notify(&home->loop->waiters);
}

/* What a sleeper must watch. */
struct weft_wait_source {
	struct weft_domain *domain; /* All its workers are armed and watched. */
	int fd; /* Without a domain, a descriptor, or -1. */
};

struct weft_waitable {
	/* Set by the owner. */
	struct weft_wait_source source;
	struct weft_home *home; /* NULL for an event queue. */
	bool (*has_news)(struct weft_waitable *waitable); /* Entered without any worker's lock. */

	enum fi_wait_obj kind;
	struct weft_wait *wait; /* NULL for FI_WAIT_NONE. */
	struct weft_interest interest; /* That of a wait set. */
};
