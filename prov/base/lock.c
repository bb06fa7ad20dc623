/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/lock.h"

#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct gate {
	pthread_mutex_t mutex;
	pthread_cond_t opened;
	struct weft_list locks;
	size_t closings;
} gate;

static bool membarrier(int command)
{
	return !syscall(SYS_membarrier, command, 0, 0);
}

bool weft_fence_enrol(void)
{
	return membarrier(MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED);
}

void weft_fence_all(void)
{
	membarrier(MEMBARRIER_CMD_GLOBAL_EXPEDITED);
}

/* A forked child uses none of its parent's locks, and lacks the thread that would open the gate. */
static void reset_gate(void)
{
	gate = (struct gate){.mutex = PTHREAD_MUTEX_INITIALIZER,
			     .opened = PTHREAD_COND_INITIALIZER};
	weft_list_init(&gate.locks);
}

__attribute__((constructor)) static void set_up_gate(void)
{
	reset_gate();
	pthread_atfork(NULL, NULL, reset_gate);
}

void weft_gate_close(void)
{
	pthread_mutex_lock(&gate.mutex);
	if (!gate.closings++)
		WEFT_FOREACH(struct weft_lock, lock, &gate.locks, gate_node)
			lock->detours |= WEFT_DETOUR_GATE;
	pthread_mutex_unlock(&gate.mutex);
}

void weft_gate_open(void)
{
	pthread_mutex_lock(&gate.mutex);
	if (!--gate.closings) {
		WEFT_FOREACH(struct weft_lock, lock, &gate.locks, gate_node)
			lock->detours &= (unsigned char)~WEFT_DETOUR_GATE;
		pthread_cond_broadcast(&gate.opened);
	}
	pthread_mutex_unlock(&gate.mutex);
}

/* A thread that was cancelled in the wait would keep the mutex. */
static void pass_gate(const struct weft_lock *lock)
{
	int state;

	if (weft_likely(!(lock->detours & WEFT_DETOUR_GATE)))
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	pthread_mutex_lock(&gate.mutex);
	while (gate.closings)
		pthread_cond_wait(&gate.opened, &gate.mutex);
	pthread_mutex_unlock(&gate.mutex);
	pthread_setcancelstate(state, NULL);
}

void weft_lock_init(struct weft_lock *lock, bool biased)
{
	*lock = (struct weft_lock){.mutex = &lock->own_mutex,
				   .own_mutex = PTHREAD_MUTEX_INITIALIZER};
	if (!biased || !membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED))
		weft_lock_unbias(lock);
	pthread_mutex_lock(&gate.mutex);
	weft_list_append(&gate.locks, &lock->gate_node);
	if (gate.closings)
		lock->detours |= WEFT_DETOUR_GATE;
	pthread_mutex_unlock(&gate.mutex);
}

void weft_lock_destroy(struct weft_lock *lock)
{
	pthread_mutex_lock(&gate.mutex);
	weft_list_remove(&lock->gate_node);
	pthread_mutex_unlock(&gate.mutex);
}

/* The mutex is replaced only by a thread that holds it, so it stays once we have it. */
static bool keep_if_current(struct weft_lock *lock, pthread_mutex_t *taken)
{
	if (weft_likely(taken == lock->mutex))
		return true;
	pthread_mutex_unlock(taken);
	return false;
}

static WEFT_NOINLINE void wait_for(struct weft_lock *lock, pthread_mutex_t *mutex)
{
	lock->waiters++;
	pthread_mutex_lock(mutex);
	lock->waiters--;
}

static void lock_mutex(struct weft_lock *lock)
{
	pthread_mutex_t *mutex;

	pass_gate(lock);
	do {
		mutex = lock->mutex;
		if (pthread_mutex_trylock(mutex))
			wait_for(lock, mutex);
	} while (!keep_if_current(lock, mutex));
}

/* An owner never sleeps inside, so the wait is short. */
static void revoke_bias(struct weft_lock *lock)
{
	lock->detours |= WEFT_DETOUR_REVOKED;
	membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
	/* Pairs with the stores in weft_lock_leave_by_bias and weft_lock_detour. */
	while (atomic_load_explicit(&lock->owner_is_inside, memory_order_acquire))
		sched_yield();
}

void weft_lock_detour(struct weft_lock *lock)
{
	/* Pairs with the load in revoke_bias. */
	atomic_store_explicit(&lock->owner_is_inside, false, memory_order_release);
	lock_mutex(lock);
	lock->is_held_by_mutex = true;
}

void weft_lock_take(struct weft_lock *lock)
{
	lock_mutex(lock);
	if (weft_lock_is_biased(lock))
		revoke_bias(lock);
	lock->is_held_by_mutex = true;
}

bool weft_lock_try(struct weft_lock *lock)
{
	pthread_mutex_t *mutex = lock->mutex;

	if (pthread_mutex_trylock(mutex) || !keep_if_current(lock, mutex))
		return false;
	lock->is_held_by_mutex = true;
	return true;
}

void weft_lock_drop(struct weft_lock *lock)
{
	lock->is_held_by_mutex = false;
	/* Pairs with the load in weft_lock_enter_by_bias. */
	if (lock->detours & WEFT_DETOUR_REVOKED)
		lock->detours &= (unsigned char)~WEFT_DETOUR_REVOKED;
	pthread_mutex_unlock(lock->mutex);
}
