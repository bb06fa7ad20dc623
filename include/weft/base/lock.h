/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A worker's lock. It costs one predictable branch while it is switched off.
 *
 * An application that needs no lock gets one while a thread of ours is about. At first that lock is
 * biased: the application only notes that it is inside, with no fence. Our thread must revoke the
 * bias before it uses the mutex, and pays for both sides then.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "weft/base/compiler.h"

struct weft_lock {
	bool enabled;
	bool permanent; /* Never switched off. */
	bool biased; /* As far as the application has noticed. */
	atomic_bool inside, revoked;
	/* Its own, until the worker comes to share a queue or a counter with another. */
	pthread_mutex_t *_Atomic mutex;
	pthread_mutex_t own_mutex;
};

void weft_lock_init(struct weft_lock *lock, bool enabled);
void weft_lock_enter(struct weft_lock *lock);
void weft_lock_leave(struct weft_lock *lock);

/* For the application's threads. */
static inline void weft_lock_acquire(struct weft_lock *lock)
{
	if (weft_unlikely(lock->enabled))
		weft_lock_enter(lock);
}

static inline void weft_lock_release(struct weft_lock *lock)
{
	if (weft_unlikely(lock->enabled))
		weft_lock_leave(lock);
}

/* The application's thread calls these three between acquire and release. */
void weft_lock_switch_on(struct weft_lock *lock, bool biased);
void weft_lock_switch_off(struct weft_lock *lock);
void weft_lock_make_permanent(struct weft_lock *lock);

/* Our thread calls the first once. It may then use the others, as may all on a permanent lock. */
void weft_lock_revoke_bias(struct weft_lock *lock);
void weft_lock_take(struct weft_lock *lock);
bool weft_lock_try(struct weft_lock *lock);
void weft_lock_drop(struct weft_lock *lock);

/* Once a process has enrolled, any process can force a full fence on its running threads. */
bool weft_fence_enrol(void);
void weft_fence_all(void);
