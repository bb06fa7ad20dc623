/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which rings a consumer polls, and how it goes to sleep.
 *
 * A producer rings the doorbell after every packet unless the ring is marked `polled`. The consumer
 * keeps a lane on its active list from the time its doorbell rings, marks it once it has proved
 * busy, and lets it go when it falls idle.
 *
 * A producer may read the mark just before it is removed, while its packet is not visible yet. A
 * fence on every send would close that gap, and halve the message rate. So the consumer pays: the
 * next sweeps look at every ring, and before sleeping it forces the fence on all producers with
 * membarrier(2). A consumer that sleeps often never marks a ring, and so pays nothing.
 */
#include "internal.h"

/* The first may come at once, so it takes two to be sure that a whole interval has passed. */
#define FULL_SWEEPS 2

static void activate_if_ready(struct weft_shm_lane *lane)
{
	if (weft_list_linked(&lane->active_node) || !weft_ring_ready(&lane->in))
		return;
	weft_list_append(&lane->shm->active, &lane->active_node);
	lane->slots_when_active = lane->in.read;
	lane->slots_at_sweep = lane->in.read - 1;
}

static void activate_ready_lanes(struct weft_shm *shm, uint64_t bits)
{
	for (bits &= ~WEFT_DOORBELL_ASLEEP; bits; bits &= bits - 1)
		WEFT_FOREACH(struct weft_shm_lane, lane, &shm->lanes_by_bit[weft_lowest_bit(bits)],
			     bit_node)
			activate_if_ready(lane);
}

void weft_shm_attach_doorbell(struct weft_shm_lane *lane)
{
	weft_list_append(&lane->shm->lanes_by_bit[lane->bit], &lane->bit_node);
	/* The acceptor may have written, and rung, before we knew that the lane was up. */
	activate_if_ready(lane);
}

WEFT_NOINLINE void weft_shm_ring_doorbell(struct weft_shm_lane *lane)
{
	/* Pairs with the exchanges in weft_shm_read_doorbell and weft_shm_arm. */
	uint64_t before = atomic_fetch_or(&lane->peer_segment->doorbell, lane->peer_doorbell_mask);

	if ((before & WEFT_DOORBELL_ASLEEP) && !(before & lane->peer_doorbell_mask))
		send(lane->wake_socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

WEFT_NOINLINE void weft_shm_read_doorbell(struct weft_shm *shm)
{
	/* Pairs with weft_shm_ring_doorbell: the packets of those who rang are now visible. */
	activate_ready_lanes(shm, atomic_exchange(shm->doorbell, 0));
}

static void set_polled(struct weft_shm_lane *lane, bool polled)
{
	if (lane->polled == polled)
		return;
	lane->polled = polled;
	if (!polled) {
		lane->shm->owes_membarrier = true;
		lane->shm->full_sweeps_due = FULL_SWEEPS;
	}
	atomic_store_explicit(&lane->in.ring->polled, polled, memory_order_relaxed);
}

WEFT_NOINLINE void weft_shm_report(struct weft_shm_lane *lane)
{
	bool busy = lane->in.read - lane->slots_when_active >= WEFT_RING_SLOTS / 8;

	if (weft_ring_report(&lane->in))
		weft_shm_ring_doorbell(lane);
	if (busy && weft_list_linked(&lane->active_node) && lane->shm->loop->has_membarrier &&
	    lane->peer_has_membarrier)
		set_polled(lane, true);
}

/* An idle lane loses its mark at one sweep and its place at the next, so no packet has to wait. */
static void cool_if_idle(struct weft_shm_lane *lane)
{
	if (lane->slots_at_sweep != lane->in.read)
		lane->slots_at_sweep = lane->in.read;
	else if (lane->polled)
		set_polled(lane, false);
	else if (!weft_ring_ready(&lane->in))
		weft_list_remove(&lane->active_node);
}

WEFT_NOINLINE void weft_shm_sweep(struct weft_shm *shm, uint64_t now)
{
	shm->last_sweep = now;
	WEFT_FOREACH(struct weft_shm_lane, lane, &shm->active, active_node)
		cool_if_idle(lane);
	if (shm->full_sweeps_due) {
		shm->full_sweeps_due--;
		activate_ready_lanes(shm, UINT64_MAX);
	}
}

bool weft_shm_arm(struct weft_iface *iface)
{
	struct weft_shm *shm = weft_shm_of(iface);
	uint64_t silent = 0;

	WEFT_FOREACH(struct weft_shm_lane, lane, &shm->active, active_node) {
		if (weft_ring_ready(&lane->in))
			return false;
		set_polled(lane, false);
		weft_list_remove(&lane->active_node);
	}
	if (shm->owes_membarrier) {
		/* Pairs with the compiler fence in weft_ring_commit. */
		weft_fence_all();
		shm->owes_membarrier = false;
		activate_ready_lanes(shm, UINT64_MAX);
	}
	/* Pairs with weft_shm_ring_doorbell: either it sees that we sleep, or we see its bit. */
	return weft_list_empty(&shm->active) &&
	       (atomic_compare_exchange_strong(shm->doorbell, &silent, WEFT_DOORBELL_ASLEEP) ||
		silent == WEFT_DOORBELL_ASLEEP);
}
