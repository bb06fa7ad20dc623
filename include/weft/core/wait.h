/* SPDX-License-Identifier: BSD-2-Clause */
/* What ties a completion queue, a counter or an event queue to workers and to a wait object. */
#pragma once

#include <rdma/fi_eq.h>

#include "weft/base/loop.h"

#define WEFT_MAX_WORKERS 16

/* The worker whose lock guards an object. It moves once, when the object is first bound. */
struct weft_home {
	struct weft_loop *_Atomic loop;
	bool bound;
};

/* Something that can end a wait. Callbacks are entered without any worker's lock. */
struct weft_wait_member {
	/* Set by the owner. With a domain, all its workers are armed and watched. */
	struct weft_domain *domain;
	int fd; /* Without a domain, a descriptor to watch, or -1. */
	bool (*has_news)(struct weft_wait_member *member); /* May be NULL. */

	struct weft_list node;
	unsigned workers; /* Those that are watched so far. */
	struct weft_subscription subscriptions[WEFT_MAX_WORKERS];
};

struct weft_waitable {
	enum fi_wait_obj kind;
	struct weft_wait *wait; /* NULL for FI_WAIT_NONE. */
	struct weft_wait_member member;
};
