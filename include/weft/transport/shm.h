/* SPDX-License-Identifier: BSD-2-Clause */
/* The shared-memory transport: lanes between endpoints on one host, and from one to itself. */
#pragma once

#include <sys/types.h>

#include "weft/transport/shm_dwell.h"
#include "weft/transport/shm_fill.h"
#include "weft/transport/shm_ring.h"

#define WEFT_SWEEP_INTERVAL_NS 10000000

/* The iface. Each worker has one. */
struct weft_shm {
	_Atomic uint64_t *doorbell;
	struct weft_list active; /* The lanes to poll. */

	struct weft_dwell dwell;
	struct weft_iface iface;
	struct weft_loop *loop;
	const struct weft_settings *settings;
	struct weft_shm_segment *segment;
	int segment_fd;
	struct weft_arena arena;
	struct weft_list closed_lanes; /* Their readers may still need chunks. */
	unsigned next_bit;
	size_t lane_count, active_count;
	struct weft_list lanes_by_bit[WEFT_DOORBELL_BITS]; /* Those with key 0. */
	struct weft_list (*lanes_by_key)[WEFT_DOORBELL_KEYS]; /* NULL until any has another. */

	bool owes_membarrier; /* A producer may have skipped the doorbell since the last one. */
	uint64_t last_sweep; /* In ticks. */
	unsigned full_sweeps_due;
};

struct weft_shm_lane {
	struct weft_lane lane;
	struct weft_list active_node;
	uint64_t last_send_round;
	struct weft_shm *shm;
	struct weft_ring_reader in;
	struct weft_ring_writer out;

	struct weft_list bit_node, closed_node;
	uint8_t bit, key, peer_bit, peer_key;
	uint32_t slots_when_active, slots_at_sweep;
	uint32_t written_at_question;
	bool polled; /* What we have told the producer. */

	struct weft_shm_segment *peer_segment; /* NULL until the lane is up. */
	bool peer_has_membarrier;

	struct weft_watch watch;
	uint64_t socket_checked_at; /* In ticks. */
	int socket;
	int wake_socket; /* The same as `socket`, except in a loop. */
	struct weft_ring_pair *rings;
	struct weft_tuner filler;

	/* For direct copies. The token proves that the process behind the id is still the peer. */
	bool direct_copy;
	struct weft_bucket_tuner copy_tuner;
	uint32_t revocations_noted;
	pid_t peer_pid;
	uint64_t token, peer_token, peer_token_address;
	struct weft_ipc_cache ipc;
};

extern const struct weft_transport weft_shm_transport;

int weft_shm_open(struct weft_shm *shm, struct weft_loop *loop,
		  const struct weft_settings *settings);

/* A lane from an endpoint to itself. It is up at once. */
int weft_shm_loop(struct weft_shm *shm, void *owner, struct weft_lane **lane);

int weft_shm_check_peer(struct weft_lane *lane, bool thorough);

/* Activates the lanes whose producers have rung. */
void weft_shm_read_doorbell(struct weft_shm *shm);
void weft_shm_ring_doorbell(struct weft_shm_lane *lane);

/* Gives space back to the producer. */
void weft_shm_report(struct weft_shm_lane *lane);

/* Takes idle lanes off the active list. */
void weft_shm_sweep(struct weft_shm *shm, uint64_t now);

static inline bool weft_shm_sweep_due(const struct weft_shm *shm, uint64_t now)
{
	return (shm->full_sweeps_due || !weft_list_empty(&shm->active)) &&
	       now - shm->last_sweep >= WEFT_SWEEP_INTERVAL_NS;
}

#define weft_shm_lane(pointer) WEFT_CONTAINER(pointer, struct weft_shm_lane, lane)

WEFT_INLINE bool weft_shm_doorbell_rang(const struct weft_shm *shm)
{
	return atomic_load_explicit(shm->doorbell, memory_order_relaxed) & ~WEFT_DOORBELL_ASLEEP;
}

/* For a payload that weft_ring_reserve has placed. */
void weft_shm_fill_long(struct weft_shm_lane *lane, void *to, const void *from, size_t length);

WEFT_INLINE void weft_shm_fill(struct weft_shm_lane *lane, void *to, const void *from,
			       size_t length)
{
	if (weft_likely(length < WEFT_FILL_LEAST))
		weft_copy(to, from, length);
	else
		weft_shm_fill_long(lane, to, from, length);
}

WEFT_INLINE void weft_shm_commit(struct weft_shm_lane *lane, size_t length)
{
	lane->shm->dwell.expects_answer = true;
	if (weft_unlikely(!weft_ring_commit(&lane->out, length)))
		weft_shm_ring_doorbell(lane);
}

/* attach.c. Lets a peer copy from this process under Yama, unless only init relates the two. */
void weft_shm_allow_attach(pid_t peer);
