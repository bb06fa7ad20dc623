/* SPDX-License-Identifier: BSD-2-Clause */
/* A mutex that costs one predictable branch while it is switched off. */
#ifndef WEFT_LOCK_H
#define WEFT_LOCK_H

#include <pthread.h>

#include "weft/compiler.h"

struct weft_lock {
	bool enabled;
	bool permanent; /* Never switched off. */
	pthread_mutex_t mutex;
};

static inline void weft_lock_init(struct weft_lock *lock, bool enabled)
{
	*lock = (struct weft_lock){
		.enabled = enabled, .permanent = enabled, .mutex = PTHREAD_MUTEX_INITIALIZER};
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

/* Both are called between acquire and release, by the only thread that can be using the lock. */
static inline void weft_lock_switch_on(struct weft_lock *lock)
{
	if (lock->enabled)
		return;
	pthread_mutex_lock(&lock->mutex);
	lock->enabled = true;
}

static inline void weft_lock_switch_off(struct weft_lock *lock)
{
	if (lock->permanent)
		return;
	lock->enabled = false;
	pthread_mutex_unlock(&lock->mutex);
}

#endif
