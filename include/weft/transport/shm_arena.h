/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The space for payloads that do not fit a ring's slot. It belongs to the sending worker, whose
 * lanes borrow it a chunk at a time, so it does not grow with the number of peers. Every peer maps
 * it, and so can still read it when the sender is gone. Which chunks are free is the sender's own
 * business, and nothing that a peer writes can confuse that.
 */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>

#include "weft/base/trim.h"

#define WEFT_CHUNK_SIZE (16 * WEFT_KIB)
#define WEFT_ARENA_CHUNKS 48
#define WEFT_ARENA_SIZE (WEFT_ARENA_CHUNKS * WEFT_CHUNK_SIZE)

/* The chunks that all but long payloads keep to, if they can. These are never given back. */
#define WEFT_ARENA_SHORT_LAP 8
#define WEFT_ARENA_LONG_PAYLOAD (8 * WEFT_KIB)

/* A doorbell is one word. Lanes share its low bits; the top one says that we sleep. */
#define WEFT_DOORBELL_BITS 63
#define WEFT_DOORBELL_ASLEEP ((uint64_t)1 << WEFT_DOORBELL_BITS)

/* Once lanes must share a bit, a further word for it has a *key* for each. Key 0 is never rung. */
#define WEFT_DOORBELL_KEYS 64

/* What a worker shares with all its local peers. */
struct weft_shm_segment {
	uint8_t chunks[WEFT_ARENA_CHUNKS][WEFT_CHUNK_SIZE];
	_Atomic uint64_t doorbell;
	alignas(2 * WEFT_CACHE_LINE) _Atomic uint32_t is_copying; /* So it is silent, but polls. */
	alignas(2 * WEFT_CACHE_LINE) _Atomic uint64_t doorbell_keys[WEFT_DOORBELL_BITS];
};

struct weft_ring_writer;

struct weft_chunk {
	uint8_t *bytes;
	uint32_t place; /* How a slot names its start. */
	uint32_t warmed; /* Up to here, its lines were taken back from the last reader's cache. */
	uint32_t last_packet; /* The sequence number of the last that has a payload in it. */
};

struct weft_arena {
	/* Each has a bit for each chunk. */
	uint64_t free, touched, used_since_trim;
	struct weft_chunk chunks[WEFT_ARENA_CHUNKS];
	struct weft_ring_writer *holders[WEFT_ARENA_CHUNKS];
	unsigned next_to_check;

	struct weft_list touched_reserves; /* Of writers. */
	struct weft_trimmer *trimmer; /* Or NULL. */
	struct weft_trimmable trimmable;
};

void weft_arena_init(struct weft_arena *arena, struct weft_shm_segment *segment,
		     struct weft_trimmer *trimmer);
void weft_arena_destroy(struct weft_arena *arena);

/* Gives a writer an empty chunk. If there is none, its reader has yet to take a packet. */
bool weft_arena_lend(struct weft_ring_writer *writer, size_t length);

/* Takes back the chunks that the writer's reader is done with. Returns true if that was all. */
bool weft_arena_reclaim(struct weft_ring_writer *writer);

/* Takes back all of them, once the reader has left. */
void weft_arena_forget(struct weft_ring_writer *writer);

/*
 * Writes to a few of the lines that the writer's next `length` bytes of payload will take, so that
 * those are in its own cache by then. Returns false if none is left.
 */
bool weft_arena_warm(struct weft_ring_writer *writer, size_t length);
