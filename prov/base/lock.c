/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/lock.h"

#include <linux/membarrier.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

bool weft_fence_enrol(void)
{
	return !syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED, 0, 0);
}

void weft_fence_all(void)
{
	syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL_EXPEDITED, 0, 0);
}

void weft_lock_init(struct weft_lock *lock, bool enabled)
{
	*lock = (struct weft_lock){.enabled = enabled,
				   .permanent = enabled,
				   .mutex = &lock->own_mutex,
				   .own_mutex = PTHREAD_MUTEX_INITIALIZER};
}

/* The mutex is replaced only by a thread that holds it, so it stays once we have it. */
static bool keep_if_current(struct weft_lock *lock, pthread_mutex_t *taken)
{
	if (weft_likely(taken == lock->mutex))
		return true;
	pthread_mutex_unlock(taken);
	return false;
}

void weft_lock_take(struct weft_lock *lock)
{
	pthread_mutex_t *mutex;

	do {
		mutex = lock->mutex;
		pthread_mutex_lock(mutex);
	} while (!keep_if_current(lock, mutex));
}

bool weft_lock_try(struct weft_lock *lock)
{
	pthread_mutex_t *mutex = lock->mutex;

	return !pthread_mutex_trylock(mutex) && keep_if_current(lock, mutex);
}

void weft_lock_drop(struct weft_lock *lock)
{
	pthread_mutex_unlock(lock->mutex);
}

static void step_outside(struct weft_lock *lock)
{
	/* Pairs with the load in weft_lock_revoke_bias. */
	atomic_store_explicit(&lock->inside, false, memory_order_release);
}

WEFT_NOINLINE void weft_lock_enter(struct weft_lock *lock)
{
	if (lock->biased) {
		atomic_store_explicit(&lock->inside, true, memory_order_relaxed);
		/* Pairs with weft_lock_revoke_bias's forced fence: one side sees the other. */
		atomic_signal_fence(memory_order_seq_cst);
		if (!atomic_load_explicit(&lock->revoked, memory_order_relaxed))
			return;
		lock->biased = false;
		step_outside(lock);
	}
	weft_lock_take(lock);
}

WEFT_NOINLINE void weft_lock_leave(struct weft_lock *lock)
{
	if (lock->biased)
		step_outside(lock);
	else
		weft_lock_drop(lock);
}

void weft_lock_revoke_bias(struct weft_lock *lock)
{
	if (atomic_exchange(&lock->revoked, true))
		return;
	weft_fence_all();
	/* Pairs with the store in step_outside. */
	while (atomic_load_explicit(&lock->inside, memory_order_acquire))
		poll(NULL, 0, 1);
}

void weft_lock_switch_on(struct weft_lock *lock, bool biased)
{
	lock->revoked = lock->enabled || !biased;
	if (lock->enabled)
		return;
	lock->enabled = true;
	lock->biased = biased;
	weft_lock_enter(lock);
}

void weft_lock_switch_off(struct weft_lock *lock)
{
	if (lock->permanent)
		return;
	weft_lock_leave(lock);
	lock->enabled = lock->biased = false;
}

void weft_lock_make_permanent(struct weft_lock *lock)
{
	if (lock->permanent)
		return;
	if (!lock->enabled || lock->biased)
		weft_lock_take(lock);
	lock->enabled = lock->permanent = true;
	lock->biased = false;
	step_outside(lock);
}
