/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A worker's lock, which is biased if the application serialises its transfers and reads of queues.
 *
 * Those calls are then the lock's *owner*. An owner only notes that it is inside, with no fence and
 * no atomic instruction. Control calls and our own threads may still come at any time. They take
 * the mutex and revoke the bias, and so pay for both sides. The bias is back when they leave.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "weft/base/list.h"

/* The reasons that send an owner to the mutex. Different threads set them, so they are a set. */
enum weft_detour {
	WEFT_DETOUR_UNBIASED = 1 << 0,
	WEFT_DETOUR_REVOKED = 1 << 1,
	WEFT_DETOUR_GATE = 1 << 2,
};

struct weft_lock {
	atomic_bool owner_is_inside;
	bool is_held_by_mutex;
	atomic_uchar detours;
	atomic_uint waiters; /* For the mutex. */
	/* Its own, until the worker comes to share a queue or a counter with another. */
	pthread_mutex_t *_Atomic mutex;
	pthread_mutex_t own_mutex;
	struct weft_list gate_node;
};

/* The lock has no bias where the kernel cannot revoke one. */
void weft_lock_init(struct weft_lock *lock, bool biased);
void weft_lock_destroy(struct weft_lock *lock);

/* The slow halves of acquiring and releasing. */
void weft_lock_detour(struct weft_lock *lock);
void weft_lock_drop(struct weft_lock *lock);

/* After a false result, the caller must go on with weft_lock_detour. */
WEFT_INLINE bool weft_lock_enter_by_bias(struct weft_lock *lock)
{
	atomic_store_explicit(&lock->owner_is_inside, true, memory_order_relaxed);
	/* Pairs with the fence that revoke_bias forces on this thread: one side sees the other. */
	atomic_signal_fence(memory_order_seq_cst);
	/* Pairs with the clearing of WEFT_DETOUR_REVOKED in weft_lock_drop. */
	return weft_likely(!atomic_load_explicit(&lock->detours, memory_order_acquire));
}

/* For the owner. */
WEFT_INLINE void weft_lock_acquire(struct weft_lock *lock)
{
	if (!weft_lock_enter_by_bias(lock))
		weft_lock_detour(lock);
}

/* For any other thread. Trying is only for a lock without bias. */
void weft_lock_take(struct weft_lock *lock);
bool weft_lock_try(struct weft_lock *lock);

/* After a false result, the caller must go on with weft_lock_drop. */
WEFT_INLINE bool weft_lock_leave_by_bias(struct weft_lock *lock)
{
	if (weft_unlikely(lock->is_held_by_mutex))
		return false;
	/* Pairs with the load in revoke_bias. */
	atomic_store_explicit(&lock->owner_is_inside, false, memory_order_release);
	return true;
}

/* For whoever holds it. */
WEFT_INLINE void weft_lock_release(struct weft_lock *lock)
{
	if (!weft_lock_leave_by_bias(lock))
		weft_lock_drop(lock);
}

/* For good, since others will come too often to revoke it each time. It needs weft_lock_take. */
static inline void weft_lock_unbias(struct weft_lock *lock)
{
	lock->detours |= WEFT_DETOUR_UNBIASED;
}

static inline bool weft_lock_is_wanted(const struct weft_lock *lock)
{
	return atomic_load_explicit(&lock->waiters, memory_order_relaxed);
}

static inline bool weft_lock_is_biased(const struct weft_lock *lock)
{
	return !(atomic_load_explicit(&lock->detours, memory_order_relaxed) & WEFT_DETOUR_UNBIASED);
}

/*
 * While the gate is closed, nobody gets any lock of this process, though holders carry on. It opens
 * when it has been opened as often as closed, by any threads. Neither call allocates or frees.
 */
void weft_gate_close(void);
void weft_gate_open(void);

/* Once a process has enrolled, any process can force a full fence on its running threads. */
bool weft_fence_enrol(void);
void weft_fence_all(void);
