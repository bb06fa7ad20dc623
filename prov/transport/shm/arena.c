/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Lends the arena's chunks to lanes, and takes them back.
 *
 * A reader that has stopped keeps what was sent to it. So a lane may hold only twice as many chunks
 * as are still free, and each has one of its own in reserve, for when the arena has none for it.
 */
#include "internal.h"

#define BIT(index) ((uint64_t)1 << (index))
#define ALL_CHUNKS (BIT(WEFT_ARENA_CHUNKS) - 1)
#define WARMED_AT_ONCE WEFT_KIB
#define SHORT_LAP (BIT(WEFT_ARENA_SHORT_LAP) - 1)

#define FOR_CHUNKS(index, set)                                              \
	for (uint64_t index##_left = (set), index;                          \
	     index##_left && (index = weft_lowest_bit(index##_left), true); \
	     index##_left &= index##_left - 1)

#define arena_of(member) WEFT_CONTAINER(member, struct weft_arena, trimmable)

/* The counts wrap, and a reader's may be wrong, which then harms only what was meant for it. */
static bool is_unread(const struct weft_ring_writer *writer, uint32_t consumed,
		      const struct weft_chunk *chunk)
{
	return writer->written - chunk->last_packet < writer->written - consumed;
}

static void stop_filling(struct weft_ring_writer *writer, const struct weft_chunk *chunk)
{
	if (writer->chunk == chunk)
		writer->filled = WEFT_CHUNK_SIZE;
}

static void take_back(struct weft_ring_writer *writer, size_t index)
{
	stop_filling(writer, &writer->arena->chunks[index]);
	writer->arena->chunks[index].warmed = 0;
	writer->held &= ~BIT(index);
	writer->arena->free |= BIT(index);
}

bool weft_arena_reclaim(struct weft_ring_writer *writer)
{
	weft_ring_refresh(writer);
	FOR_CHUNKS(index, writer->held)
		if (!is_unread(writer, writer->consumed, &writer->arena->chunks[index]))
			take_back(writer, index);
	return !writer->held;
}

void weft_arena_forget(struct weft_ring_writer *writer)
{
	FOR_CHUNKS(index, writer->held)
		take_back(writer, index);
	weft_list_remove(&writer->reserve_node);
}

/* Idle lanes never ask for themselves. Each look is a cache miss, so the holders take turns. */
static void reclaim_from_another(struct weft_arena *arena, const struct weft_ring_writer *writer)
{
	uint64_t others = ALL_CHUNKS & ~arena->free & ~writer->held;
	uint64_t later = others & ~(BIT(arena->next_to_check) - 1);

	if (!others)
		return;
	unsigned index = weft_lowest_bit(later ? later : others);
	arena->next_to_check = index + 1;
	weft_arena_reclaim(arena->holders[index]);
}

static bool may_borrow(const struct weft_ring_writer *writer, uint64_t among)
{
	uint64_t free = writer->arena->free;

	return free & among && weft_bit_count(writer->held) < 2 * weft_bit_count(free);
}

static void start_filling(struct weft_ring_writer *writer, struct weft_chunk *chunk)
{
	struct weft_arena *arena = writer->arena;

	writer->chunk = chunk;
	writer->filled = 0;
	if (arena->trimmer && chunk->place >= WEFT_ARENA_SHORT_LAP * WEFT_CHUNK_SIZE)
		weft_list_include(&arena->trimmer->members, &arena->trimmable.node);
}

static void borrow(struct weft_ring_writer *writer)
{
	struct weft_arena *arena = writer->arena;
	unsigned index = weft_lowest_bit(arena->free);

	arena->free &= ~BIT(index);
	arena->touched |= BIT(index);
	arena->used_since_trim |= BIT(index);
	arena->holders[index] = writer;
	writer->held |= BIT(index);
	start_filling(writer, &arena->chunks[index]);
}

static bool use_reserve(struct weft_ring_writer *writer)
{
	if (is_unread(writer, writer->consumed, &writer->reserve))
		return false;
	writer->reserve_used_since_trim = true;
	weft_list_include(&writer->arena->touched_reserves, &writer->reserve_node);
	start_filling(writer, &writer->reserve);
	return true;
}

/* Long payloads are faster if lines leave the reader's own cache before they are reused. */
static uint64_t lap_for(size_t length)
{
	return length >= WEFT_ARENA_LONG_PAYLOAD ? ALL_CHUNKS : SHORT_LAP;
}

/* Chunks come back only when a lap has run out, so the reader's count is seldom read. */
WEFT_NOINLINE bool weft_arena_lend(struct weft_ring_writer *writer, size_t length)
{
	uint64_t lap = lap_for(length);

	if (!may_borrow(writer, lap))
		weft_arena_reclaim(writer);
	if (!may_borrow(writer, lap))
		reclaim_from_another(writer->arena, writer);
	if (!may_borrow(writer, ALL_CHUNKS))
		return use_reserve(writer);
	borrow(writer);
	return true;
}

/* It takes real stores: a processor drops most of so many prefetches. */
static bool warm(struct weft_chunk *chunk, size_t from, size_t to)
{
	size_t at = weft_max(from, chunk->warmed);
	size_t end = weft_min(weft_min(to, WEFT_CHUNK_SIZE), at + WARMED_AT_ONCE);

	if (at >= end)
		return false;
	for (; at < end; at += WEFT_CACHE_LINE)
		chunk->bytes[at] = 0;
	chunk->warmed = (uint32_t)at;
	return true;
}

/* It goes the way that weft_arena_lend will, but faults no page in. */
bool weft_arena_warm(struct weft_ring_writer *writer, size_t length)
{
	struct weft_arena *arena = writer->arena;
	size_t covered = WEFT_CHUNK_SIZE - writer->filled;
	uint64_t lap = lap_for(length);

	if (covered < length && !may_borrow(writer, lap)) {
		weft_arena_reclaim(writer);
		covered = WEFT_CHUNK_SIZE - writer->filled;
	}
	if (covered && writer->chunk != &writer->reserve &&
	    warm(writer->chunk, writer->filled, writer->filled + length))
		return true;
	FOR_CHUNKS(index, arena->free & arena->touched & lap) {
		if (covered >= length)
			break;
		if (warm(&arena->chunks[index], 0, length - covered))
			return true;
		covered += WEFT_CHUNK_SIZE;
	}
	return false;
}

static bool has_been_read(const struct weft_ring_writer *writer, const struct weft_chunk *chunk)
{
	return !is_unread(writer, weft_ring_consumed(writer->ring), chunk);
}

static void trim_reserve(struct weft_ring_writer *writer)
{
	if (!writer->reserve_used_since_trim && has_been_read(writer, &writer->reserve)) {
		stop_filling(writer, &writer->reserve);
		weft_segment_release(writer->reserve.bytes, WEFT_CHUNK_SIZE);
		weft_list_remove(&writer->reserve_node);
	}
	writer->reserve_used_since_trim = false;
}

/* Neighbours go together, since a page may be larger than a chunk. */
static void release_chunks(struct weft_arena *arena, uint64_t spare)
{
	arena->touched &= ~spare;
	FOR_CHUNKS(index, spare)
		arena->chunks[index].warmed = 0;
	while (spare) {
		unsigned first = weft_lowest_bit(spare), count = weft_lowest_bit(~(spare >> first));

		weft_segment_release(arena->chunks[first].bytes, count * WEFT_CHUNK_SIZE);
		spare &= ~(BIT(first + count) - 1);
	}
}

static void trim(struct weft_trimmable *member)
{
	struct weft_arena *arena = arena_of(member);

	FOR_CHUNKS(index, ALL_CHUNKS & ~SHORT_LAP)
		if (!(arena->free & BIT(index)))
			weft_arena_reclaim(arena->holders[index]);
	release_chunks(arena, arena->touched & arena->free & ~arena->used_since_trim & ~SHORT_LAP);
	arena->used_since_trim = 0;
	WEFT_FOREACH(struct weft_ring_writer, writer, &arena->touched_reserves, reserve_node)
		trim_reserve(writer);
	if (!(arena->touched & ~SHORT_LAP) && weft_list_empty(&arena->touched_reserves))
		weft_list_remove(&member->node);
}

static bool has_slack(const struct weft_trimmable *member)
{
	const struct weft_arena *arena = arena_of(member);

	FOR_CHUNKS(index, arena->touched & ~SHORT_LAP)
		if (arena->free & BIT(index) ||
		    has_been_read(arena->holders[index], &arena->chunks[index]))
			return true;
	WEFT_FOREACH(struct weft_ring_writer, writer, &arena->touched_reserves, reserve_node)
		if (has_been_read(writer, &writer->reserve))
			return true;
	return false;
}

void weft_arena_init(struct weft_arena *arena, struct weft_shm_segment *segment,
		     struct weft_trimmer *trimmer)
{
	*arena = (struct weft_arena){.free = ALL_CHUNKS,
				     .trimmer = trimmer,
				     .trimmable = {.trim = trim, .has_slack = has_slack}};
	weft_list_init(&arena->touched_reserves);
	weft_list_init(&arena->trimmable.node);
	for (uint32_t i = 0; i < WEFT_ARENA_CHUNKS; i++)
		arena->chunks[i] = (struct weft_chunk){.bytes = segment->chunks[i],
						       .place = i * (uint32_t)WEFT_CHUNK_SIZE};
}

void weft_arena_destroy(struct weft_arena *arena)
{
	weft_list_remove(&arena->trimmable.node);
}
