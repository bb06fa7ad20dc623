/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which rings a consumer polls, and how it goes to sleep.
 *
 * A producer rings the bell after every packet unless the ring is marked `polled`. The consumer
 * watches a link from the time its bell rings, marks it once it has proved busy, and lets it go
 * when it falls idle.
 *
 * A producer may read the mark just before it is removed, while its packet is not visible yet. A
 * fence on every send would close that gap, and halve the message rate. So the consumer pays: the
 * next sweeps look at every ring, and before sleeping it forces the fence on all producers with
 * membarrier(2). A consumer that sleeps often never marks a ring, and so pays nothing.
 */
#include <sys/socket.h>

#include "internal.h"
#include "weft/lock.h"

/* The first may come at once, so it takes two to be sure that a whole interval has passed. */
#define FULL_SWEEPS 2

int weft_shm_open(struct weft_shm *shm, struct weft_poller *poller,
		  const struct weft_settings *settings)
{
	void *bell = NULL;
	int status;

	*shm = (struct weft_shm){
		.poller = poller,
		.direct_copy = settings->shm_direct_copy,
		.has_membarrier = weft_fence_enrol(),
	};
	weft_list_init(&shm->watched);
	for (size_t bit = 0; bit < WEFT_BELL_BITS; bit++)
		weft_list_init(&shm->links_by_bit[bit]);
	status = weft_segment_create("weft-bell", sizeof(*shm->bell), &shm->bell_fd, &bell);
	shm->bell = bell;
	return status;
}

void weft_shm_close(struct weft_shm *shm)
{
	weft_segment_unmap((void *)shm->bell, sizeof(*shm->bell));
	weft_fd_close(shm->bell_fd);
}

static void watch_if_ready(struct weft_shm_link *link)
{
	if (weft_list_linked(&link->watched_node) || !weft_ring_ready(&link->in))
		return;
	weft_list_append(&link->shm->watched, &link->watched_node);
	link->slots_when_watched = link->in.read.slots;
	link->slots_at_sweep = link->in.read.slots - 1;
}

static void watch_ready_links(struct weft_shm *shm, uint64_t bits)
{
	for (bits &= ~WEFT_BELL_ASLEEP; bits; bits &= bits - 1)
		WEFT_LIST_FOREACH(node, &shm->links_by_bit[weft_lowest_bit(bits)])
			watch_if_ready(WEFT_CONTAINER(node, struct weft_shm_link, bit_node));
}

void weft_shm_start_watching(struct weft_shm_link *link)
{
	weft_list_append(&link->shm->links_by_bit[link->bit], &link->bit_node);
	/* The acceptor may have written, and rung, before we knew that the link was up. */
	watch_if_ready(link);
}

WEFT_NOINLINE void weft_shm_ring_bell(struct weft_shm_link *link)
{
	/* Pairs with the exchanges in weft_shm_answer_bell and weft_shm_arm. */
	uint64_t before = atomic_fetch_or(link->peer_bell, link->peer_bell_mask);

	if ((before & WEFT_BELL_ASLEEP) && !(before & link->peer_bell_mask))
		send(link->wake_socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

WEFT_NOINLINE void weft_shm_answer_bell(struct weft_shm *shm)
{
	/* Pairs with weft_shm_ring_bell: the packets of those who rang are visible after this. */
	watch_ready_links(shm, atomic_exchange(shm->bell, 0));
}

static void set_polled(struct weft_shm_link *link, bool polled)
{
	if (link->polled == polled)
		return;
	link->polled = polled;
	if (!polled) {
		link->shm->owes_membarrier = true;
		link->shm->full_sweeps_due = FULL_SWEEPS;
	}
	atomic_store_explicit(&link->in.ring->polled, polled, memory_order_relaxed);
}

WEFT_NOINLINE void weft_shm_report(struct weft_shm_link *link)
{
	bool busy = link->in.read.slots - link->slots_when_watched >= WEFT_RING_SLOTS / 8;

	if (weft_ring_report(&link->in))
		weft_shm_ring_bell(link);
	if (busy && weft_list_linked(&link->watched_node) && link->shm->has_membarrier &&
	    link->peer_has_membarrier)
		set_polled(link, true);
}

/* An idle link loses its mark at one sweep and its place at the next, so no packet has to wait. */
static void cool_if_idle(struct weft_shm_link *link)
{
	if (link->slots_at_sweep != link->in.read.slots)
		link->slots_at_sweep = link->in.read.slots;
	else if (link->polled)
		set_polled(link, false);
	else if (!weft_ring_ready(&link->in))
		weft_list_remove(&link->watched_node);
}

WEFT_NOINLINE void weft_shm_sweep(struct weft_shm *shm, uint64_t now)
{
	shm->last_sweep = now;
	WEFT_LIST_FOREACH(node, &shm->watched)
		cool_if_idle(WEFT_CONTAINER(node, struct weft_shm_link, watched_node));
	if (shm->full_sweeps_due) {
		shm->full_sweeps_due--;
		watch_ready_links(shm, UINT64_MAX);
	}
}

bool weft_shm_arm(struct weft_shm *shm)
{
	uint64_t silent = 0;

	WEFT_LIST_FOREACH(node, &shm->watched) {
		struct weft_shm_link *link =
			WEFT_CONTAINER(node, struct weft_shm_link, watched_node);

		if (weft_ring_ready(&link->in))
			return false;
		set_polled(link, false);
		weft_list_remove(node);
	}
	if (shm->owes_membarrier) {
		/* Pairs with the compiler fence in weft_ring_publish. */
		weft_fence_all();
		shm->owes_membarrier = false;
		watch_ready_links(shm, UINT64_MAX);
	}
	/* Pairs with weft_shm_ring_bell: either it sees that we sleep, or we see its bit. */
	return weft_list_empty(&shm->watched) &&
	       (atomic_compare_exchange_strong(shm->bell, &silent, WEFT_BELL_ASLEEP) ||
		silent == WEFT_BELL_ASLEEP);
}
