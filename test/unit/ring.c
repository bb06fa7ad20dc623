/* SPDX-License-Identifier: BSD-2-Clause */
/* The shared-memory rings, and the arena that they borrow from. */
#include <criterion/criterion.h>
#include <stdlib.h>

#include "weft/transport/shm_ring.h"

#define LANES 8

static struct weft_shm_segment segment;
static struct weft_arena arena;

static struct lane {
	struct weft_ring_pair rings;
	struct weft_ring_writer writer;
	struct weft_ring_reader reader;
	uint32_t written, read;
	bool told_of_room;
} lanes[LANES];

static void set_up(void)
{
	weft_arena_init(&arena, &segment, NULL);
	for (struct lane *lane = lanes; lane < lanes + LANES; lane++) {
		weft_ring_writer_init(&lane->writer, &lane->rings, 0, &arena);
		weft_ring_reader_init(&lane->reader, &lane->rings, 0);
		lane->reader.arena = (const uint8_t *)segment.chunks;
	}
}

TestSuite(ring, .init = set_up);

static uint8_t byte_for(const struct lane *lane, uint32_t number)
{
	return (uint8_t)(number * LANES + (uint32_t)(lane - lanes));
}

static bool put(struct lane *lane, size_t length)
{
	struct weft_packet packet;

	if (!weft_ring_reserve(&lane->writer, length, &packet))
		return false;
	*packet.header = (struct weft_header){.length = (uint16_t)length, .word = lane->written};
	memset(packet.payload, byte_for(lane, lane->written++), length);
	weft_ring_commit(&lane->writer, length);
	return true;
}

static size_t put_all(struct lane *lane, size_t length)
{
	size_t count = 0;

	while (put(lane, length))
		count++;
	return count;
}

static bool take(struct lane *lane)
{
	static uint8_t expected[WEFT_RING_MAX_PAYLOAD];
	struct weft_header header;
	const void *payload;

	if (!weft_ring_ready(&lane->reader))
		return false;
	payload = weft_ring_take(&lane->reader, &header);
	memset(expected, byte_for(lane, lane->read), header.length);
	cr_assert(header.word == lane->read++ && !memcmp(payload, expected, header.length));
	if (weft_ring_report_due(&lane->reader))
		lane->told_of_room |= weft_ring_report(&lane->reader);
	weft_ring_release(&lane->reader);
	return true;
}

static void take_all(struct lane *lane)
{
	while (take(lane))
		continue;
	cr_assert_eq(lane->read, lane->written);
}

static void warm(struct lane *lane, size_t length)
{
	while (weft_arena_warm(&lane->writer, length))
		continue;
}

static void start_near_the_end(struct lane *lane)
{
	const uint32_t count = UINT32_MAX - 2000;

	lane->writer.written = lane->writer.consumed = count;
	lane->writer.ring->consumed = lane->reader.read = lane->reader.reported = count;
}

Test(ring, lanes_that_share_an_arena_keep_packets_whole_and_in_order_while_their_counts_wrap)
{
	const size_t limits[] = {WEFT_RING_SHORT_PAYLOAD, 200, WEFT_RING_MAX_PAYLOAD};
	unsigned seed = 1;

	for (size_t i = 0; i < LANES; i++)
		start_near_the_end(&lanes[i]);
	for (unsigned step = 0; step < 400000; step++) {
		size_t length = (size_t)rand_r(&seed) % (limits[step / 7000 % 3] + 1);
		struct lane *lane = &lanes[rand_r(&seed) % (1 + step / 11000 % LANES)];

		if (step / 21000 % 2 && rand_r(&seed) % 16)
			length = WEFT_RING_MAX_PAYLOAD;
		/* Warming must spare every unread payload, of any lane. */
		if (step % 5 == 0)
			warm(lane, length * (step % 4 + 1));
		if (rand_r(&seed) % 100 >= (step / 3000 % 2 ? 70 : 30))
			take(lane);
		else if (!put(lane, length))
			cr_assert_neq(lane->written, lane->read, "an empty ring has no room");
	}
	for (size_t i = 0; i < LANES; i++)
		take_all(&lanes[i]);
}

Test(ring, only_long_payloads_go_past_the_short_lap)
{
	for (uint32_t i = 0; i < 100; i++)
		cr_assert(put(lanes, WEFT_ARENA_LONG_PAYLOAD - 1) && take(lanes));
	cr_assert_eq(weft_bit_count(arena.touched), WEFT_ARENA_SHORT_LAP);
	for (uint32_t i = 0; i < 100; i++)
		cr_assert(put(lanes, WEFT_ARENA_LONG_PAYLOAD) && take(lanes));
	cr_assert_eq(weft_bit_count(arena.touched), 32);
}

Test(ring, nearly_every_payload_of_a_ping_pong_finds_its_lines_warm)
{
	for (size_t length = WEFT_KIB; length <= WEFT_ARENA_LONG_PAYLOAD; length *= 2) {
		unsigned found = 0;

		for (unsigned i = 0; i < 1000; i++) {
			cr_assert(put(lanes, length));
			found += weft_ring_payload_is_warm(&lanes->writer);
			warm(lanes, length);
			take(lanes);
		}
		cr_assert_gt(found, 900, "%u of %zu bytes", found, length);
	}
}

Test(ring, warming_touches_no_new_page)
{
	cr_assert(put(lanes, WEFT_KIB));
	memset(segment.chunks[1], 1, WEFT_CHUNK_SIZE);
	warm(lanes, WEFT_EAGER_MAX);
	cr_assert(segment.chunks[1][0] && arena.touched == 1);
}

Test(ring, each_stopped_reader_holds_less_and_the_last_lane_has_its_reserve)
{
	const size_t packets[] = {33, 12, 5, 2, 1, 1};

	for (size_t i = 0; i < WEFT_COUNT(packets); i++)
		cr_assert_eq(put_all(&lanes[i], WEFT_RING_MAX_PAYLOAD), packets[i]);
	cr_assert_eq(arena.free, 0);
	for (int i = 0; i < 100; i++)
		cr_assert(put(&lanes[LANES - 1], WEFT_RING_MAX_PAYLOAD) && take(&lanes[LANES - 1]));
	for (size_t i = 0; i < LANES; i++)
		take_all(&lanes[i]);
}

Test(ring, chunks_that_have_been_read_go_to_another_lane)
{
	size_t most = put_all(&lanes[0], WEFT_RING_MAX_PAYLOAD);

	take_all(&lanes[0]);
	cr_assert_eq(put_all(&lanes[1], WEFT_RING_MAX_PAYLOAD), most);
}

static void expect_to_be_told_of_room(struct lane *lane, size_t length)
{
	put_all(lane, length);
	lane->told_of_room = false;
	cr_assert(weft_ring_await_room(&lane->writer));
	take_all(lane);
	cr_assert(lane->told_of_room);
	cr_assert_not(weft_ring_report(&lane->reader), "it was told twice");
	cr_assert_not(weft_ring_await_room(&lane->writer), "room had come back already");
}

Test(ring, a_sleeping_producer_is_told_of_room_once)
{
	expect_to_be_told_of_room(lanes, 0);
	expect_to_be_told_of_room(lanes, 100);
	for (size_t i = 0; i + 1 < LANES; i++)
		put_all(&lanes[i], WEFT_RING_MAX_PAYLOAD);
	cr_assert(put(&lanes[LANES - 1], 100));
	expect_to_be_told_of_room(&lanes[LANES - 1], WEFT_RING_MAX_PAYLOAD);
}

Test(ring, an_impossible_length_or_place_is_caught)
{
	const struct {
		uint32_t place;
		uint16_t length;
	} forged[] = {{0, WEFT_RING_MAX_PAYLOAD + 1},
		      {1, 100},
		      {WEFT_ARENA_SIZE - WEFT_CACHE_LINE, 100},
		      {WEFT_RING_RESERVE_PLACE + WEFT_CACHE_LINE, WEFT_RING_MAX_PAYLOAD},
		      {WEFT_RING_RESERVE_PLACE + WEFT_CHUNK_SIZE, 100}};
	struct weft_header header;

	for (size_t i = 0; i < WEFT_COUNT(forged); i++) {
		put(lanes, 0);
		lanes->writer.ring->slots[i].place = forged[i].place;
		lanes->writer.ring->slots[i].header.length = forged[i].length;
		cr_assert_null(weft_ring_take(&lanes->reader, &header), "case %zu", i);
	}
}
