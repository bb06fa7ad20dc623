/* SPDX-License-Identifier: BSD-2-Clause */
/* The two ways to fill a ring, and the choice between them. */
#include <criterion/criterion.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>

#include "weft/transport/shm_fill.h"
#include "weft/transport/shm_ring.h"

#define LONGEST WEFT_RING_MAX_PAYLOAD
#define UNTOUCHED 0xff
#define SETTLED_ON(method) \
	(&(struct weft_tuner){.until_trial = WEFT_FILL_PERIOD, .winner = (method)})

/* The bytes before an inaccessible page, so that reading past a payload is fatal. */
static const uint8_t *end_of_fenced_source(void)
{
	const size_t size = 64 * WEFT_KIB;
	uint8_t *source = mmap(NULL, 2 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	cr_assert(source != MAP_FAILED && !mprotect(source, size, PROT_READ | PROT_WRITE));
	for (size_t i = 0; i < size; i++)
		source[i] = (uint8_t)(i % 251);
	return source + size;
}

static void fill_and_check(struct weft_tuner *filler, const uint8_t *from, size_t length)
{
	static alignas(WEFT_CACHE_LINE) uint8_t to[LONGEST + WEFT_CACHE_LINE];

	memset(to, UNTOUCHED, sizeof(to));
	weft_fill(filler, to, from, length);
	cr_assert(!memcmp(to, from, length), "%zu bytes differ", length);
	cr_assert_eq(to[weft_align_up(length, WEFT_CACHE_LINE)], UNTOUCHED);
}

Test(fill, copies_every_length_exactly_in_both_ways_and_in_trials)
{
	const uint8_t *end = end_of_fenced_source();
	struct weft_tuner on_trial = {0};

	for (size_t length = WEFT_FILL_LEAST; length <= LONGEST; length++) {
		fill_and_check(SETTLED_ON(WEFT_FILL_CACHED), end - length, length);
		fill_and_check(SETTLED_ON(WEFT_FILL_PAST_CACHE), end - length, length);
		fill_and_check(&on_trial, end - length, length);
	}
}

Test(fill, bypasses_the_cache_only_while_that_is_clearly_faster)
{
	cr_assert_lt(weft_fill_cost(WEFT_FILL_PAST_CACHE, 100),
		     weft_fill_cost(WEFT_FILL_CACHED, 500));
	cr_assert_gt(weft_fill_cost(WEFT_FILL_PAST_CACHE, 100),
		     weft_fill_cost(WEFT_FILL_CACHED, 120));
}

#ifdef __x86_64__
Test(fill, every_period_times_both_ways_afresh)
{
	const uint8_t *from = end_of_fenced_source() - WEFT_FILL_LEAST;
	struct weft_tuner filler = WEFT_FILLER_INIT;
	struct weft_tuned_method *cached = &filler.methods[WEFT_FILL_CACHED],
				 *past = &filler.methods[WEFT_FILL_PAST_CACHE];

	for (unsigned period = 0; period < 3; period++) {
		cached->cost = past->cost = 0;
		for (unsigned i = 0; i < WEFT_FILL_PERIOD; i++)
			fill_and_check(&filler, from, WEFT_FILL_LEAST);
		cr_assert(cached->cost && past->cost);
		cr_assert_eq(filler.winner == WEFT_FILL_PAST_CACHE, past->cost <= cached->cost);
	}
}
#endif

#define PACKETS 200000

static struct weft_ring_pair rings;
static struct weft_shm_segment segment;

static void *produce_past_the_cache(void *unused)
{
	struct weft_ring_writer writer;
	struct weft_arena arena;
	uint32_t words[WEFT_FILL_LEAST / sizeof(uint32_t)];
	struct weft_packet packet;

	weft_arena_init(&arena, &segment, NULL);
	weft_ring_writer_init(&writer, &rings, 0, &arena);
	for (uint32_t number = 1; number <= PACKETS; number++) {
		for (size_t i = 0; i < WEFT_COUNT(words); i++)
			words[i] = number;
		while (!weft_ring_reserve(&writer, sizeof(words), &packet))
			sched_yield();
		packet.header->length = sizeof(words);
		weft_fill(SETTLED_ON(WEFT_FILL_PAST_CACHE), packet.payload, words, sizeof(words));
		weft_ring_commit(&writer, sizeof(words));
	}
	return unused;
}

Test(fill, a_payload_that_bypasses_the_cache_is_there_before_its_packet)
{
	struct weft_ring_reader reader;
	unsigned stale = 0;
	pthread_t producer;

	weft_ring_reader_init(&reader, &rings, 0);
	reader.arena = (const uint8_t *)segment.chunks;
	cr_assert(!pthread_create(&producer, NULL, produce_past_the_cache, NULL));
	for (uint32_t number = 1; number <= PACKETS; number++) {
		struct weft_header header;
		const uint32_t *words;

		while (!weft_ring_ready(&reader))
			sched_yield();
		words = weft_ring_take(&reader, &header);
		stale += words[header.length / sizeof(*words) - 1] != number;
		if (weft_ring_report_due(&reader))
			weft_ring_report(&reader);
	}
	pthread_join(producer, NULL);
	cr_assert_eq(stale, 0, "%u payloads were late", stale);
}
