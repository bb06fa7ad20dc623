/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The shared-memory data path: a ring with one producer and one consumer, and the doorbell.
 *
 * A slot is one cache line with a sequence number, the header and a short payload. A longer payload
 * goes into a chunk of the producer's arena, or of the ring's reserve, and the slot says where. So
 * old payload can never look like a sequence number.
 *
 * A consumer polls only the rings that have been busy lately. The producer of any other ring rings
 * the consumer's doorbell, which also wakes it if it sleeps. doorbell.c explains the hand-over.
 */
#pragma once

#include "weft/transport/shm_arena.h"
#include "weft/transport/transport.h"

/* Two ends in one process map a ring twice, which hides its ordering from ThreadSanitizer. */
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define WEFT_RING_TELL_SANITIZER(order) __tsan_##order((void *)weft_address_hash)
#else
#define WEFT_RING_TELL_SANITIZER(order) ((void)0)
#endif

#define WEFT_RING_SLOTS 512
#define WEFT_RING_READ_AHEAD 2
#define WEFT_RING_FETCH_BYTES 512
#define WEFT_RING_SHORT_PAYLOAD 32
#define WEFT_RING_MAX_PAYLOAD WEFT_CHUNK_SIZE
#define WEFT_RING_REPORT_BYTES (2 * WEFT_CHUNK_SIZE)

/* A place is an offset in the arena, which the reserve is taken to follow. */
#define WEFT_RING_RESERVE_PLACE WEFT_ARENA_SIZE

/* Some processors fetch cache lines in pairs, so independent words keep this far apart. */
#define WEFT_RING_APART (2 * WEFT_CACHE_LINE)

struct weft_slot {
	_Atomic uint32_t sequence; /* The number of packets written, this one included. */
	_Atomic uint32_t place; /* Of a payload that is not short. */
	struct weft_header header;
	uint8_t payload[WEFT_RING_SHORT_PAYLOAD];
};

_Static_assert(sizeof(struct weft_slot) == WEFT_CACHE_LINE, "a slot is one cache line");

struct weft_ring {
	/* Rarely written, so both sides keep the line cached. */
	alignas(WEFT_RING_APART) _Atomic uint32_t polled; /* The producer may skip the doorbell. */
	_Atomic uint32_t closed; /* A side has left: it reads no more, and may reuse its buffers. */
	_Atomic uint32_t revocations; /* The buffers that it has taken back without asking. */

	alignas(WEFT_RING_APART) _Atomic uint32_t
		consumed; /* Like all counts of packets, it wraps. */
	_Atomic uint32_t wants_room; /* The producer sleeps until `consumed` moves. */

	alignas(WEFT_RING_APART) struct weft_slot slots[WEFT_RING_SLOTS];
};

/* What the two ends of a lane share. */
struct weft_ring_pair {
	uint8_t reserves[2][WEFT_CHUNK_SIZE];
	struct weft_ring rings[2];
};

struct weft_ring_writer {
	struct weft_ring *ring;
	uint32_t written;
	uint32_t consumed; /* As last seen; read again only when room seems short. */

	struct weft_chunk *chunk;
	uint32_t filled; /* Of that chunk. Without one, it seems full. */
	uint32_t place; /* Of the payload that was reserved last. */

	struct weft_arena *arena;
	uint64_t held; /* A bit for each of the arena's chunks. */
	struct weft_chunk reserve;
	bool reserve_used_since_trim;
	struct weft_list reserve_node;
};

struct weft_ring_reader {
	struct weft_ring *ring;
	uint32_t read, reported;
	size_t unreported_bytes;
	const uint8_t *arena, *reserve; /* The producer's. */
	const uint8_t *expected; /* The line after the last payload. */
};

static inline void weft_ring_writer_init(struct weft_ring_writer *writer,
					 struct weft_ring_pair *pair, size_t index,
					 struct weft_arena *arena)
{
	*writer = (struct weft_ring_writer){
		.ring = &pair->rings[index],
		.filled = WEFT_CHUNK_SIZE,
		.arena = arena,
		.reserve = {.bytes = pair->reserves[index], .place = WEFT_RING_RESERVE_PLACE}};
	weft_list_init(&writer->reserve_node);
}

/* The arena follows, once it is mapped. */
static inline void weft_ring_reader_init(struct weft_ring_reader *reader,
					 struct weft_ring_pair *pair, size_t index)
{
	*reader = (struct weft_ring_reader){.ring = &pair->rings[index],
					    .reserve = pair->reserves[index]};
}

WEFT_INLINE bool weft_ring_is_closed(const struct weft_ring *ring)
{
	return atomic_load_explicit(&ring->closed, memory_order_relaxed);
}

WEFT_INLINE uint32_t weft_ring_consumed(const struct weft_ring *ring)
{
	/* Pairs with weft_ring_release and weft_ring_report: the consumer is done with the space.
	 */
	uint32_t consumed = atomic_load_explicit(&ring->consumed, memory_order_acquire);

	WEFT_RING_TELL_SANITIZER(acquire);
	return consumed;
}

WEFT_INLINE void weft_ring_refresh(struct weft_ring_writer *writer)
{
	writer->consumed = weft_ring_consumed(writer->ring);
}

WEFT_INLINE bool weft_ring_has_slot(struct weft_ring_writer *writer)
{
	if (weft_unlikely(writer->written - writer->consumed >= WEFT_RING_SLOTS))
		weft_ring_refresh(writer);
	return writer->written - writer->consumed < WEFT_RING_SLOTS;
}

/* Finds room for a packet, which the caller must then fill and commit. */
WEFT_INLINE bool weft_ring_reserve(struct weft_ring_writer *writer, size_t length,
				   struct weft_packet *packet)
{
	struct weft_slot *slot = &writer->ring->slots[writer->written % WEFT_RING_SLOTS];

	if (weft_unlikely(!weft_ring_has_slot(writer)))
		return false;
	packet->header = &slot->header;
	packet->payload = slot->payload;
	if (length <= WEFT_RING_SHORT_PAYLOAD)
		return true;
	if (weft_unlikely(writer->filled + length > WEFT_CHUNK_SIZE) &&
	    !weft_arena_lend(writer, length))
		return false;
	packet->payload = writer->chunk->bytes + writer->filled;
	writer->place = writer->chunk->place + writer->filled;
	writer->filled += (uint32_t)weft_align_up(length, WEFT_CACHE_LINE);
	writer->chunk->last_packet = writer->written + 1;
	return true;
}

/* For the payload that was reserved last, unless that is short. */
WEFT_INLINE bool weft_ring_payload_is_warm(const struct weft_ring_writer *writer)
{
	return writer->chunk->warmed >= writer->filled;
}

/* Asks early for a slot, so that the stores to it need not wait for the consumer's core. */
WEFT_INLINE void weft_ring_prefetch(const struct weft_ring_writer *writer, unsigned ahead)
{
	weft_prefetch_for_writing(
		&writer->ring->slots[(writer->written + ahead) % WEFT_RING_SLOTS]);
}

/* Returns true if the consumer is polling this ring, and false if it needs the doorbell. */
WEFT_INLINE bool weft_ring_commit(struct weft_ring_writer *writer, size_t length)
{
	struct weft_ring *ring = writer->ring;
	struct weft_slot *slot = &ring->slots[writer->written++ % WEFT_RING_SLOTS];

	/* Any sooner, and the consumer that spins on the slot would take its line back meanwhile.
	 */
	if (length > WEFT_RING_SHORT_PAYLOAD)
		atomic_store_explicit(&slot->place, writer->place, memory_order_relaxed);
	WEFT_RING_TELL_SANITIZER(release);
	/* Pairs with the acquire in weft_ring_ready. */
	atomic_store_explicit(&slot->sequence, writer->written, memory_order_release);
	/* Pairs with weft_shm_arm's membarrier, which makes it a full fence when it matters. */
	atomic_signal_fence(memory_order_seq_cst);
	return atomic_load_explicit(&ring->polled, memory_order_relaxed);
}

WEFT_INLINE struct weft_slot *weft_ring_next_slot(const struct weft_ring_reader *reader)
{
	return &reader->ring->slots[reader->read % WEFT_RING_SLOTS];
}

WEFT_INLINE void weft_ring_read_ahead(const struct weft_ring_reader *reader)
{
	__builtin_prefetch(
		&reader->ring->slots[(reader->read + WEFT_RING_READ_AHEAD) % WEFT_RING_SLOTS]);
}

WEFT_INLINE bool weft_ring_ready(const struct weft_ring_reader *reader)
{
	/* Pairs with the release in weft_ring_commit. */
	return atomic_load_explicit(&weft_ring_next_slot(reader)->sequence, memory_order_acquire) ==
	       reader->read + 1;
}

/*
 * A payload mostly follows the last. By way of a branch, its address then does not depend on the
 * slot, so the processor can fetch both at once. The first lines come while the packet is matched.
 */
WEFT_INLINE const void *weft_ring_foresee(struct weft_ring_reader *reader, const uint8_t *payload,
					  size_t length)
{
	const uint8_t *foreseen = reader->expected;

	/* These keep the compiler from seeing that the two are equal, and from removing the branch.
	 */
	__asm__("" : "+r"(foreseen));
	if (weft_unlikely(payload != reader->expected)) {
		__asm__ volatile("");
		foreseen = payload;
	}
	for (size_t at = 0; at < weft_min(length, WEFT_RING_FETCH_BYTES); at += WEFT_CACHE_LINE)
		__builtin_prefetch(foreseen + at);
	reader->expected = payload + weft_align_up(length, WEFT_CACHE_LINE);
	return foreseen;
}

WEFT_INLINE const void *weft_ring_locate(struct weft_ring_reader *reader, size_t place,
					 size_t length)
{
	if (weft_unlikely(place % WEFT_CACHE_LINE ||
			  place % WEFT_CHUNK_SIZE + length > WEFT_CHUNK_SIZE))
		return NULL;
	if (weft_likely(place < WEFT_RING_RESERVE_PLACE)) {
		reader->unreported_bytes += length;
		return weft_ring_foresee(reader, reader->arena + place, length);
	}
	/* The reserve is the last thing that a producer tries before it waits. */
	reader->unreported_bytes = WEFT_RING_REPORT_BYTES;
	place -= WEFT_RING_RESERVE_PLACE;
	return place < WEFT_CHUNK_SIZE ? reader->reserve + place : NULL;
}

/*
 * Takes the packet that is ready. The header is copied, because the peer could change the original
 * after it has been checked. Returns the payload, valid until it is released or reported, or NULL
 * if its length or its place is impossible.
 */
WEFT_INLINE const void *weft_ring_take(struct weft_ring_reader *reader, struct weft_header *header)
{
	const struct weft_slot *slot = weft_ring_next_slot(reader);

	WEFT_RING_TELL_SANITIZER(acquire);
	*header = slot->header;
	/* Has no counterpart: it stops the compiler from reading the slot instead of the copy. */
	atomic_signal_fence(memory_order_seq_cst);
	reader->read++;
	if (header->length <= WEFT_RING_SHORT_PAYLOAD)
		return slot->payload;
	return weft_ring_locate(reader, atomic_load_explicit(&slot->place, memory_order_relaxed),
				header->length);
}

/* Makes the packet that was just taken the next again. */
static inline void weft_ring_put_back(struct weft_ring_reader *reader)
{
	reader->read--;
}

/* Gives back the space of all that was taken, but wakes nobody. Other lanes may want the chunks. */
WEFT_INLINE void weft_ring_release(struct weft_ring_reader *reader)
{
	WEFT_RING_TELL_SANITIZER(release);
	/* Pairs with weft_ring_consumed. */
	atomic_store_explicit(&reader->ring->consumed, reader->read, memory_order_release);
}

/* A producer that is stuck has filled all slots, or the reserve. */
WEFT_INLINE bool weft_ring_report_due(const struct weft_ring_reader *reader)
{
	return reader->read - reader->reported >= WEFT_RING_SLOTS / 4 ||
	       reader->unreported_bytes >= WEFT_RING_REPORT_BYTES;
}

/* Gives it back likewise. Returns true if the producer needs the doorbell. */
static inline bool weft_ring_report(struct weft_ring_reader *reader)
{
	reader->reported = reader->read;
	reader->unreported_bytes = 0;
	WEFT_RING_TELL_SANITIZER(release);
	/* Store then load, mirrored in weft_ring_await_room: one side always sees the other. */
	atomic_store(&reader->ring->consumed, reader->read);
	return atomic_load(&reader->ring->wants_room) &&
	       atomic_exchange(&reader->ring->wants_room, 0);
}

/* For a producer that found the ring full. Returns false if space has come back meanwhile. */
static inline bool weft_ring_await_room(struct weft_ring_writer *writer)
{
	/* Store then load, mirrored in weft_ring_report. */
	atomic_store(&writer->ring->wants_room, 1);
	return atomic_load(&writer->ring->consumed) == writer->consumed;
}
