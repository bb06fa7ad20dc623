/* SPDX-License-Identifier: BSD-2-Clause */
/* A mutex that costs one predictable branch while it is switched off. */
#ifndef WEFT_LOCK_H
#define WEFT_LOCK_H

#include <pthread.h>

#include "weft/compiler.h"

struct weft_lock {
	bool enabled; /* Set only while no thread is between acquire and release. */
	pthread_mutex_t mutex;
};

static inline void weft_lock_init(struct weft_lock *lock, bool enabled)
{
	*lock = (struct weft_lock){.enabled = enabled, .mutex = PTHREAD_MUTEX_INITIALIZER};
}

static inline void weft_lock_acquire(struct weft_lock *lock)
{
	if (weft_unlikely(lock->enabled))
		pthread_mutex_lock(&lock->mutex);
}

static inline void weft_lock_release(struct weft_lock *lock)
{
	if (weft_unlikely(lock->enabled))
		pthread_mutex_unlock(&lock->mutex);
}

#endif
