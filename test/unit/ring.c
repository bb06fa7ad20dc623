/* SPDX-License-Identifier: BSD-2-Clause */
/* The shared-memory ring. */
#include <criterion/criterion.h>
#include <stdlib.h>

#include "weft/transport/shm_ring.h"

static struct weft_ring ring;
static struct weft_ring_writer writer = {.ring = &ring};
static struct weft_ring_reader reader = {.ring = &ring};

static bool put(uint32_t number, size_t length)
{
	struct weft_packet packet;

	if (!weft_ring_reserve(&writer, length, &packet))
		return false;
	*packet.header = (struct weft_header){.length = (uint16_t)length, .word = number};
	memset(packet.payload, (uint8_t)number, length);
	weft_ring_commit(&writer);
	return true;
}

static bool take(uint32_t number)
{
	static uint8_t expected[UINT16_MAX];
	struct weft_header header;
	const void *payload;

	if (!weft_ring_ready(&reader))
		return false;
	payload = weft_ring_take(&reader, &header);
	memset(expected, (uint8_t)number, header.length);
	cr_assert(header.word == number && !memcmp(payload, expected, header.length));
	if (weft_ring_report_due(&reader))
		weft_ring_report(&reader);
	return true;
}

Test(ring, keeps_packets_whole_and_in_order_while_its_counts_wrap)
{
	const struct weft_ring_position near_the_end = {UINT32_MAX - 2000, (uint32_t)-WEFT_MIB};
	const size_t limits[] = {WEFT_RING_SHORT_PAYLOAD, 200, WEFT_RING_MAX_PAYLOAD};
	uint32_t written = 0, read = 0;
	unsigned seed = 1;

	writer.written = writer.consumed = reader.read = reader.reported = near_the_end;
	ring.consumed = near_the_end;
	for (unsigned step = 0; step < 200000; step++) {
		size_t length = (size_t)rand_r(&seed) % (limits[step / 7000 % 3] + 1);

		if (step / 21000 % 2 && rand_r(&seed) % 16)
			length = WEFT_RING_MAX_PAYLOAD;
		if (rand_r(&seed) % 100 >= (step / 3000 % 2 ? 70 : 30))
			read += take(read);
		else if (put(written, length))
			written++;
		else
			cr_assert_neq(written, read, "an empty ring has no room");
	}
	while (take(read))
		read++;
	cr_assert_eq(read, written);
}

Test(ring, only_full_sized_payloads_go_past_the_short_lap)
{
	for (uint32_t i = 0; i < 100; i++)
		cr_assert(put(1, WEFT_RING_MAX_PAYLOAD - 1) && take(1));
	cr_assert_null(
		memchr(ring.bulk + WEFT_RING_SHORT_LAP, 1, WEFT_RING_BULK - WEFT_RING_SHORT_LAP));
	for (uint32_t i = 0; i < 100; i++)
		cr_assert(put(1, WEFT_RING_MAX_PAYLOAD) && take(1));
	cr_assert_eq(ring.bulk[WEFT_RING_BULK - 1], 1);
}

Test(ring, a_sleeping_producer_is_told_of_room_once)
{
	uint32_t count = 0, read = 0;

	while (put(count, 0))
		count++;
	cr_assert_eq(count, WEFT_RING_SLOTS);
	cr_assert(weft_ring_await_room(&writer));
	cr_assert(take(read++));
	cr_assert(weft_ring_report(&reader));
	cr_assert_not(weft_ring_report(&reader));
	cr_assert_not(weft_ring_await_room(&writer), "room had come back already");
}

Test(ring, an_impossible_length_is_caught)
{
	struct weft_header header;

	put(0, 0);
	ring.slots[0].header.length = WEFT_RING_MAX_PAYLOAD + 1;
	cr_assert_null(weft_ring_take(&reader, &header));
}
