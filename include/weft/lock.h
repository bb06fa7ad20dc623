/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A domain's lock. It costs one predictable branch while it is switched off.
 *
 * An application that needs no lock gets one while a thread of ours is about. At first that lock is
 * biased: the application only notes that it is inside, with no fence. Our thread must revoke the
 * bias before it uses the mutex, and pays for both sides then.
 */
#ifndef WEFT_LOCK_H
#define WEFT_LOCK_H

#include <pthread.h>
#include <stdatomic.h>

#include "weft/compiler.h"

struct weft_lock {
	bool enabled;
	bool permanent; /* Never switched off. */
	bool biased; /* As far as the application has noticed. */
	atomic_bool inside, revoked;
	pthread_mutex_t mutex;
};

static inline void weft_lock_init(struct weft_lock *lock, bool enabled)
{
	*lock = (struct weft_lock){
		.enabled = enabled, .permanent = enabled, .mutex = PTHREAD_MUTEX_INITIALIZER};
}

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

/* Our thread calls this once, and may then use the mutex. */
void weft_lock_revoke_bias(struct weft_lock *lock);

/* Once a process has enrolled, any process can force a full fence on its running threads. */
bool weft_fence_enrol(void);
void weft_fence_all(void);

#endif
