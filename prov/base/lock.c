/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/lock.h"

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

static void step_outside(struct weft_lock *lock)
{
	/* Pairs with the load in weft_lock_revoke_bias. */
	atomic_store_explicit(&lock->inside, false, memory_order_release);
}

WEFT_NOINLINE void weft_lock_enter(struct weft_lock *lock)
{
	if (lock->biased) {
		atomic_store_explicit(&lock->inside, true, memory_order_relaxed);
		/*
		 * Pairs with the forced fence in weft_lock_revoke_bias: one side
		 * always sees the other.
		 */
		atomic_signal_fence(memory_order_seq_cst);
		if (!atomic_load_explicit(&lock->revoked, memory_order_relaxed))
			return;
		lock->biased = false;
		step_outside(lock);
	}
	pthread_mutex_lock(&lock->mutex);
}

WEFT_NOINLINE void weft_lock_leave(struct weft_lock *lock)
{
	if (lock->biased)
		step_outside(lock);
	else
		pthread_mutex_unlock(&lock->mutex);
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
	if (!lock->enabled || lock->biased)
		pthread_mutex_lock(&lock->mutex);
	lock->enabled = lock->permanent = true;
	lock->biased = false;
	step_outside(lock);
}
