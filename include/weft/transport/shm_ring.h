/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The shared-memory data path: a ring with one producer and one consumer, and the doorbell.
 *
 * A slot is one cache line with a sequence number, the header and a short payload. A longer payload
 * goes into the ring's bulk area, at a place that both sides work out for themselves. So the
 * consumer trusts nothing but a length, and old payload can never look like a sequence number.
 *
 * A consumer polls only the rings that have been busy lately. The producer of any other ring rings
 * the consumer's doorbell, which also wakes it if it sleeps. doorbell.c explains the hand-over.
 */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>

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
#define WEFT_RING_BULK (512 * WEFT_KIB)
#define WEFT_RING_SHORT_LAP (128 * WEFT_KIB)
#define WEFT_RING_SHORT_PAYLOAD 32
#define WEFT_RING_MAX_PAYLOAD (16 * WEFT_KIB)

/* Some processors fetch cache lines in pairs, so independent words keep this far apart. */
#define WEFT_RING_APART (2 * WEFT_CACHE_LINE)

struct weft_slot {
	_Atomic uint32_t sequence; /* The number of packets written, this one included. */
	uint32_t unused;
	struct weft_header header;
	uint8_t payload[WEFT_RING_SHORT_PAYLOAD];
};

_Static_assert(sizeof(struct weft_slot) == WEFT_CACHE_LINE, "a slot is one cache line");

/* How far one side has come. Both counts wrap. */
struct weft_ring_position {
	alignas(uint64_t) uint32_t slots;
	uint32_t bytes;
};

struct weft_ring {
	/* Rarely written, so both sides keep the line cached. */
	alignas(WEFT_RING_APART) _Atomic uint32_t polled; /* The producer may skip the doorbell. */
	_Atomic uint32_t closed; /* A side has left: it reads no more, and may reuse its buffers. */
	_Atomic uint32_t revocations; /* The buffers that it has taken back without asking. */

	alignas(WEFT_RING_APART) _Atomic struct weft_ring_position consumed;
	_Atomic uint32_t wants_room; /* The producer sleeps until `consumed` moves. */

	alignas(WEFT_RING_APART) struct weft_slot slots[WEFT_RING_SLOTS];
	uint8_t bulk[WEFT_RING_BULK];
};

struct weft_ring_writer {
	struct weft_ring *ring;
	struct weft_ring_position written;
	/* As last seen; read again only when the ring seems full. */
	struct weft_ring_position consumed;
};

struct weft_ring_reader {
	struct weft_ring *ring;
	struct weft_ring_position read;
	struct weft_ring_position reported;
};

/*
 * Moves *bytes past a payload, and returns where that starts. A payload never wraps.
 *
 * A long stream is half as fast again if lines leave a core's own cache before they are reused. So
 * its full-sized payloads go round all of the bulk space. The others turn back early, and so a lane
 * without streams never touches most of its pages.
 */
WEFT_INLINE size_t weft_ring_place(uint32_t *bytes, size_t length)
{
	size_t size = weft_align_up(length, WEFT_CACHE_LINE);
	size_t offset = *bytes % WEFT_RING_BULK;
	size_t lap = length == WEFT_RING_MAX_PAYLOAD ? WEFT_RING_BULK : WEFT_RING_SHORT_LAP;

	if (offset + size > lap) {
		*bytes += (uint32_t)(WEFT_RING_BULK - offset);
		offset = 0;
	}
	*bytes += (uint32_t)size;
	return offset;
}

WEFT_INLINE bool weft_ring_fits(const struct weft_ring_writer *writer, uint32_t bytes_after)
{
	return writer->written.slots - writer->consumed.slots < WEFT_RING_SLOTS &&
	       bytes_after - writer->consumed.bytes <= WEFT_RING_BULK;
}

WEFT_INLINE bool weft_ring_is_closed(const struct weft_ring *ring)
{
	return atomic_load_explicit(&ring->closed, memory_order_relaxed);
}

/* Finds room for a packet, which the caller must then fill and commit. */
WEFT_INLINE bool weft_ring_reserve(struct weft_ring_writer *writer, size_t length,
				   struct weft_packet *packet)
{
	struct weft_slot *slot = &writer->ring->slots[writer->written.slots % WEFT_RING_SLOTS];
	uint32_t bytes = writer->written.bytes;

	packet->header = &slot->header;
	packet->payload = slot->payload;
	if (length > WEFT_RING_SHORT_PAYLOAD)
		packet->payload = writer->ring->bulk + weft_ring_place(&bytes, length);
	if (weft_unlikely(!weft_ring_fits(writer, bytes))) {
		/* Pairs with weft_ring_report's store: the consumer is done with that space. */
		writer->consumed =
			atomic_load_explicit(&writer->ring->consumed, memory_order_acquire);
		if (!weft_ring_fits(writer, bytes))
			return false;
	}
	writer->written.bytes = bytes;
	return true;
}

/* Asks early for a slot, so that the stores to it need not wait for the consumer's core. */
WEFT_INLINE void weft_ring_prefetch(const struct weft_ring_writer *writer, unsigned ahead)
{
	weft_prefetch_for_writing(
		&writer->ring->slots[(writer->written.slots + ahead) % WEFT_RING_SLOTS]);
}

/* Returns true if the consumer is polling this ring, and false if it needs the doorbell. */
WEFT_INLINE bool weft_ring_commit(struct weft_ring_writer *writer)
{
	struct weft_ring *ring = writer->ring;
	struct weft_slot *slot = &ring->slots[writer->written.slots++ % WEFT_RING_SLOTS];

	WEFT_RING_TELL_SANITIZER(release);
	/* Pairs with the acquire in weft_ring_ready. */
	atomic_store_explicit(&slot->sequence, writer->written.slots, memory_order_release);
	/* Pairs with weft_shm_arm's membarrier, which makes it a full fence when it matters. */
	atomic_signal_fence(memory_order_seq_cst);
	return atomic_load_explicit(&ring->polled, memory_order_relaxed);
}

WEFT_INLINE struct weft_slot *weft_ring_next_slot(const struct weft_ring_reader *reader)
{
	return &reader->ring->slots[reader->read.slots % WEFT_RING_SLOTS];
}

WEFT_INLINE void weft_ring_read_ahead(const struct weft_ring_reader *reader)
{
	__builtin_prefetch(&reader->ring->slots[(reader->read.slots + WEFT_RING_READ_AHEAD) %
						WEFT_RING_SLOTS]);
}

WEFT_INLINE bool weft_ring_ready(const struct weft_ring_reader *reader)
{
	/* Pairs with the release in weft_ring_commit. */
	return atomic_load_explicit(&weft_ring_next_slot(reader)->sequence, memory_order_acquire) ==
	       reader->read.slots + 1;
}

/*
 * Takes the packet that is ready. The header is copied, because the peer could change the original
 * after it has been checked. Returns the payload, valid until the next report, or NULL if its
 * length is impossible.
 */
WEFT_INLINE const void *weft_ring_take(struct weft_ring_reader *reader, struct weft_header *header)
{
	const struct weft_slot *slot = weft_ring_next_slot(reader);

	WEFT_RING_TELL_SANITIZER(acquire);
	*header = slot->header;
	/* Has no counterpart: it stops the compiler from reading the slot instead of the copy. */
	atomic_signal_fence(memory_order_seq_cst);
	reader->read.slots++;
	if (header->length <= WEFT_RING_SHORT_PAYLOAD)
		return slot->payload;
	if (weft_unlikely(header->length > WEFT_RING_MAX_PAYLOAD))
		return NULL;
	return reader->ring->bulk + weft_ring_place(&reader->read.bytes, header->length);
}

/* Makes the packet that was just taken the next again. */
static inline void weft_ring_put_back(struct weft_ring_reader *reader, size_t length)
{
	reader->read.slots--;
	if (length > WEFT_RING_SHORT_PAYLOAD)
		reader->read.bytes -= (uint32_t)weft_align_up(length, WEFT_CACHE_LINE);
}

/* Space goes back a quarter of a lap at a time. A producer that is stuck has filled far more. */
WEFT_INLINE bool weft_ring_report_due(const struct weft_ring_reader *reader)
{
	return reader->read.slots - reader->reported.slots >= WEFT_RING_SLOTS / 4 ||
	       reader->read.bytes - reader->reported.bytes >= WEFT_RING_SHORT_LAP / 4;
}

/* Gives back the space of all that was taken. Returns true if the producer needs the doorbell. */
static inline bool weft_ring_report(struct weft_ring_reader *reader)
{
	reader->reported = reader->read;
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
	struct weft_ring_position consumed = atomic_load(&writer->ring->consumed);
	return consumed.slots == writer->consumed.slots;
}
