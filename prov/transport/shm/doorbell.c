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

/* Each poll looks at so many rings at most, unless more are marked. The others' producers ring. */
#define MOST_ACTIVE 128

static void deactivate(struct weft_shm_lane *lane)
{
	lane->shm->active_count -= weft_list_linked(&lane->active_node);
	weft_list_remove(&lane->active_node);
}

static void deactivate_oldest(struct weft_shm *shm)
{
	WEFT_FOREACH(struct weft_shm_lane, lane, &shm->active, active_node) {
		if (!lane->polled && !weft_ring_ready(&lane->in)) {
			deactivate(lane);
			return;
		}
	}
}

static void activate_if_ready(struct weft_shm_lane *lane)
{
	if (weft_list_linked(&lane->active_node) || !weft_ring_ready(&lane->in))
		return;
	weft_list_append(&lane->shm->active, &lane->active_node);
	lane->shm->active_count++;
	lane->slots_when_active = lane->in.read;
	lane->slots_at_sweep = lane->in.read - 1;
}

static struct weft_list *lanes_at(struct weft_shm *shm, unsigned bit, unsigned key)
{
	return key ? &shm->lanes_by_key[bit][key] : &shm->lanes_by_bit[bit];
}

static void activate_by_keys(struct weft_shm *shm, unsigned bit, uint64_t keys)
{
	for (; keys; keys &= keys - 1)
		WEFT_FOREACH(struct weft_shm_lane, lane, lanes_at(shm, bit, weft_lowest_bit(keys)),
			     bit_node)
			activate_if_ready(lane);
}

static void activate_all_ready(struct weft_shm *shm)
{
	for (unsigned bit = 0; bit < WEFT_DOORBELL_BITS; bit++)
		activate_by_keys(shm, bit, shm->lanes_by_key ? UINT64_MAX : 1);
}

static bool open_keys(struct weft_shm *shm)
{
	if (shm->lanes_by_key)
		return true;
	shm->lanes_by_key = malloc(WEFT_DOORBELL_BITS * sizeof(*shm->lanes_by_key));
	for (size_t bit = 0; shm->lanes_by_key && bit < WEFT_DOORBELL_BITS; bit++)
		for (size_t key = 0; key < WEFT_DOORBELL_KEYS; key++)
			weft_list_init(&shm->lanes_by_key[bit][key]);
	return shm->lanes_by_key;
}

/* Without memory for keys, more lanes share key 0. */
void weft_shm_assign_doorbell(struct weft_shm_lane *lane)
{
	struct weft_shm *shm = lane->shm;
	uint8_t key = shm->lane_count++ / WEFT_DOORBELL_BITS % WEFT_DOORBELL_KEYS;

	lane->bit = shm->next_bit++ % WEFT_DOORBELL_BITS;
	lane->key = key && open_keys(shm) ? key : 0;
	weft_list_init(&lane->active_node);
	weft_list_init(&lane->bit_node);
}

void weft_shm_attach_doorbell(struct weft_shm_lane *lane)
{
	weft_list_append(lanes_at(lane->shm, lane->bit, lane->key), &lane->bit_node);
	/* The acceptor may have written, and rung, before we knew that the lane was up. */
	activate_if_ready(lane);
}

void weft_shm_leave_doorbell(struct weft_shm_lane *lane)
{
	deactivate(lane);
	weft_list_remove(&lane->bit_node);
	lane->shm->lane_count--;
}

WEFT_NOINLINE void weft_shm_ring_doorbell(struct weft_shm_lane *lane)
{
	struct weft_shm_segment *peer = lane->peer_segment;
	uint64_t mask = (uint64_t)1 << lane->peer_bit;

	/* Both pair with the exchanges in weft_shm_read_doorbell, and the second with weft_shm_arm.
	 */
	if (lane->peer_key)
		atomic_fetch_or(&peer->doorbell_keys[lane->peer_bit],
				(uint64_t)1 << lane->peer_key);
	uint64_t before = atomic_fetch_or(&peer->doorbell, mask);
	if ((before & WEFT_DOORBELL_ASLEEP) && !(before & mask))
		weft_shm_send_byte(lane, WEFT_BYTE_FOR_SLEEPER);
}

WEFT_NOINLINE void weft_shm_read_doorbell(struct weft_shm *shm)
{
	/* Both pair with weft_shm_ring_doorbell: the packets of those who rang are now visible. */
	uint64_t bits = atomic_exchange(shm->doorbell, 0) & ~WEFT_DOORBELL_ASLEEP;

	for (; bits; bits &= bits - 1) {
		unsigned bit = weft_lowest_bit(bits);
		uint64_t keys = shm->lanes_by_key
					? atomic_exchange(&shm->segment->doorbell_keys[bit], 0)
					: 0;

		activate_by_keys(shm, bit, keys | 1);
		if (shm->active_count > MOST_ACTIVE)
			deactivate_oldest(shm);
	}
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
		deactivate(lane);
}

WEFT_NOINLINE void weft_shm_sweep(struct weft_shm *shm, uint64_t now)
{
	shm->last_sweep = now;
	WEFT_FOREACH(struct weft_shm_lane, lane, &shm->active, active_node)
		cool_if_idle(lane);
	if (shm->full_sweeps_due) {
		shm->full_sweeps_due--;
		activate_all_ready(shm);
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
		deactivate(lane);
	}
	if (shm->owes_membarrier) {
		/* Pairs with the compiler fence in weft_ring_commit. */
		weft_fence_all();
		shm->owes_membarrier = false;
		activate_all_ready(shm);
	}
	/* Pairs with weft_shm_ring_doorbell: either it sees that we sleep, or we see its bit. */
	return weft_list_empty(&shm->active) &&
	       (atomic_compare_exchange_strong(shm->doorbell, &silent, WEFT_DOORBELL_ASLEEP) ||
		silent == WEFT_DOORBELL_ASLEEP);
}
