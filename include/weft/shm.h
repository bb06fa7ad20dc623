/* SPDX-License-Identifier: BSD-2-Clause */
/* The shared-memory transport: links between endpoints on one host, and from one to itself. */
#ifndef WEFT_SHM_H
#define WEFT_SHM_H

#include <sys/types.h>

#include "weft/list.h"
#include "weft/poller.h"
#include "weft/shm_fill.h"
#include "weft/shm_ring.h"
#include "weft/vector.h"

/* A bell is one shared word. Links share its low bits; the top bit says that its owner sleeps. */
#define WEFT_BELL_BITS 63
#define WEFT_BELL_ASLEEP ((uint64_t)1 << WEFT_BELL_BITS)

#define WEFT_SWEEP_INTERVAL_NS 10000000

/* One for each domain. */
struct weft_shm {
	_Atomic uint64_t *bell;
	struct weft_list watched; /* The links to poll. */

	struct weft_poller *poller;
	int bell_fd;
	unsigned next_bit;
	struct weft_list links_by_bit[WEFT_BELL_BITS];
	bool direct_copy;
	bool has_membarrier;
	bool owes_membarrier; /* A producer may have skipped the bell since the last one. */
	uint64_t last_sweep; /* In ticks. */
	unsigned full_sweeps_due;
};

struct weft_shm_link {
	struct weft_link link;
	struct weft_ring_writer out;
	struct weft_ring_reader in;
	struct weft_list watched_node;

	struct weft_shm *shm;
	struct weft_list bit_node;
	unsigned bit;
	uint32_t slots_when_watched, slots_at_sweep;
	bool polled; /* What we have told the producer. */

	_Atomic uint64_t *peer_bell; /* NULL until the link is up. */
	uint64_t peer_bell_mask;
	bool peer_has_membarrier;

	struct weft_watch watch;
	int socket;
	int wake_socket; /* The same as `socket`, except in a loop. */
	struct weft_ring *rings;
	struct weft_filler filler;

	/* For direct copies. The token proves that the process behind the id is still the peer. */
	bool direct_copy;
	pid_t peer_pid;
	uint64_t token, peer_token, peer_token_address;
};

struct weft_shm_listener;

int weft_shm_open(struct weft_shm *shm, struct weft_poller *poller,
		  const struct weft_settings *settings);
void weft_shm_close(struct weft_shm *shm);

/* Claims an address, or returns -FI_EADDRINUSE. Calls are refused until weft_shm_listen. */
int weft_shm_bind(enum weft_service service, const struct weft_address *address,
		  struct weft_shm_listener **listener);
int weft_shm_listen(struct weft_shm_listener *listener, struct weft_poller *poller, void *owner);
void weft_shm_unbind(struct weft_shm_listener *listener);

/*
 * Starts a link; an event follows. Returns -FI_ECONNREFUSED if nobody on this host listens there,
 * -FI_EACCES if another user does, and -FI_EAGAIN if the listener has too many calls waiting.
 */
int weft_shm_dial(struct weft_shm *shm, const struct weft_dial *dial, struct weft_link **link);

/* These links are up at once, with no event. */
int weft_shm_accept(struct weft_shm *shm, struct weft_call *call,
		    const struct weft_greeting *answer, void *owner, struct weft_link **link);
int weft_shm_loop(struct weft_shm *shm, void *owner, struct weft_link **link);

void weft_shm_reject(struct weft_call *call, const struct weft_greeting *answer);

/* What was published stays readable for the peer. */
void weft_shm_hang_up(struct weft_shm_link *link);

/* Serve a ready descriptor, and return true if that gave an event. */
bool weft_shm_serve_listener(struct weft_watch *watch, struct weft_link_event *event);
bool weft_shm_serve_link(struct weft_watch *watch, struct weft_link_event *event);

/* Watches the links whose producers have rung. */
void weft_shm_answer_bell(struct weft_shm *shm);
void weft_shm_ring_bell(struct weft_shm_link *link);

/* Gives space back to the producer. */
void weft_shm_report(struct weft_shm_link *link);

/* Stops watching idle links. */
void weft_shm_sweep(struct weft_shm *shm, uint64_t now);

static inline bool weft_shm_sweep_due(const struct weft_shm *shm, uint64_t now)
{
	return (shm->full_sweeps_due || !weft_list_empty(&shm->watched)) &&
	       now - shm->last_sweep >= WEFT_SWEEP_INTERVAL_NS;
}

/* Makes the next packet wake the poller. Returns false if one is waiting already. */
bool weft_shm_arm(struct weft_shm *shm);

/*
 * Copies from a buffer in the peer's process into one of the same length here. It fails if the peer
 * has left the link, and if the kernel refuses, after which the link's direct_copy is off.
 */
bool weft_shm_read(struct weft_shm_link *link, const struct weft_vector *here,
		   const struct weft_vector *there);

static inline bool weft_shm_is_loop(const struct weft_shm_link *link)
{
	return link->in.ring == link->out.ring;
}

static inline struct weft_shm_link *weft_shm_link(struct weft_link *link)
{
	return WEFT_CONTAINER(link, struct weft_shm_link, link);
}

WEFT_INLINE bool weft_shm_bell_rang(const struct weft_shm *shm)
{
	return atomic_load_explicit(shm->bell, memory_order_relaxed) & ~WEFT_BELL_ASLEEP;
}

WEFT_INLINE void weft_shm_publish(struct weft_shm_link *link)
{
	if (weft_unlikely(!weft_ring_publish(&link->out)))
		weft_shm_ring_bell(link);
}

#endif
