/* SPDX-License-Identifier: BSD-2-Clause */
/* The matcher, against a model that searches everything in order; and the steps that it takes. */
#include "weft/core/match.h"

#include <criterion/criterion.h>
#include <stdlib.h>

enum {
	SLOTS = 400,
	TAGS = 2048,
	STEPS = 40000
};

static struct weft_matcher matcher;
static struct weft_posted posted[SLOTS];
static struct weft_unexpected unexpected[SLOTS];
static unsigned posted_at[SLOTS], unexpected_at[SLOTS]; /* The step, or 0 for a free slot. */
static unsigned seed, mask_count;

static unsigned below(unsigned limit)
{
	return (unsigned)rand_r(&seed) % limit;
}

static struct weft_source *some_peer(void)
{
	/* To the matcher, a peer is a pointer to its identity. */
	static void *peers[3] = {&peers[0], &peers[1], &peers[2]};

	return (struct weft_source *)&peers[below(3)];
}

static struct weft_selector some_selector(void)
{
	/* No message has the high bit, so a receive that has it must also ignore it. */
	uint64_t tag = below(TAGS) | (uint64_t)!below(8) << 40;
	uint64_t ignore = below(mask_count) | (uint64_t)below(2) << 40;

	return (struct weft_selector){tag, ignore, below(2) ? some_peer() : NULL};
}

static bool accepts(const struct weft_selector *selector, uint64_t tag,
		    const struct weft_source *source)
{
	return (selector->tag | selector->ignore) == (tag | selector->ignore) &&
	       (selector->source == source || !selector->source);
}

static void unpost(size_t slot)
{
	weft_match_remove_posted(&matcher, &posted[slot]);
	posted_at[slot] = 0;
}

static void arrive(unsigned step, size_t slot)
{
	struct weft_source *source = some_peer();
	uint64_t tag = below(TAGS);
	int oldest = -1;

	for (int i = 0; i < SLOTS; i++)
		if (posted_at[i] && accepts(&posted[i].selector, tag, source) &&
		    (oldest < 0 || posted_at[i] < posted_at[oldest]))
			oldest = i;
	cr_assert_eq(weft_match_find_posted(&matcher, tag, source),
		     oldest < 0 ? NULL : &posted[oldest]);
	if (oldest >= 0) {
		unpost((size_t)oldest);
	} else if (!unexpected_at[slot]) {
		unexpected[slot] = (struct weft_unexpected){.tag = tag, .source = source};
		unexpected_at[slot] = step;
		weft_match_add_unexpected(&matcher, &unexpected[slot]);
	}
}

static void post(unsigned step, size_t slot)
{
	struct weft_selector selector = some_selector();
	int oldest = -1;

	for (int i = 0; i < SLOTS; i++)
		if (unexpected_at[i] &&
		    accepts(&selector, unexpected[i].tag, unexpected[i].source) &&
		    (oldest < 0 || unexpected_at[i] < unexpected_at[oldest]))
			oldest = i;
	cr_assert_eq(weft_match_find_unexpected(&matcher, &selector),
		     oldest < 0 ? NULL : &unexpected[oldest]);
	if (oldest >= 0) {
		weft_match_remove_unexpected(&matcher, &unexpected[oldest]);
		unexpected_at[oldest] = 0;
	} else if (posted_at[slot]) {
		unpost(slot); /* As a cancel does. */
	} else {
		posted[slot].selector = selector;
		posted_at[slot] = step;
		weft_match_add_posted(&matcher, &posted[slot]);
	}
}

Test(match, finds_the_oldest_with_few_and_with_many_patterns)
{
	weft_matcher_init(&matcher);
	for (mask_count = 1; mask_count <= 256; mask_count *= 4) {
		for (unsigned i = 1; i <= STEPS; i++) {
			unsigned step = mask_count * STEPS + i;

			/* Each side leads in turn, so that both queues get deep and run empty. */
			if (below(100) < (i / 2000 % 2 ? 80 : 20))
				arrive(step, below(SLOTS));
			else
				post(step, below(SLOTS));
		}
	}
	weft_matcher_destroy(&matcher);
}

enum {
	DEEP = 5000,
	ROUNDS = 4
};

/* Tags, and masks to use in turn. */
struct family {
	const char *name;
	uint64_t (*tag)(uint64_t number);
	uint64_t (*mask)(uint64_t number);
};

static uint64_t counted(uint64_t number)
{
	return number;
}

static uint64_t scattered(uint64_t number)
{
	return weft_hash_mix(weft_hash_mix(number + 1));
}

static uint64_t unused_bits(uint64_t number)
{
	return number << 32;
}

static uint64_t two_low_bits(uint64_t number)
{
	return 1ULL << number % 10 | 1ULL << number / 10 % 10;
}

static uint64_t field(uint64_t number)
{
	return ((1ULL << (8 + number / 40 * 8)) - 1) << number % 40;
}

static uint64_t any_bits(uint64_t number)
{
	return scattered(~number - 1);
}

static const struct family families[] = {{"bits that no tag has", counted, unused_bits},
					 {"two low bits", counted, two_low_bits},
					 {"fields", scattered, field},
					 {"any bits", scattered, any_bits}};

static struct weft_posted receives[DEEP];
static struct weft_unexpected messages[DEEP];

static void queue_messages(const struct family *family, size_t depth)
{
	weft_matcher_init(&matcher);
	for (size_t i = 0; i < depth; i++) {
		messages[i] =
			(struct weft_unexpected){.tag = family->tag(i), .source = some_peer()};
		weft_match_add_unexpected(&matcher, &messages[i]);
	}
}

/* Each message that is taken comes again, so the depth stays, and the index's upkeep counts. */
static double steps_per_receive(const struct family *family, size_t masks, size_t depth)
{
	queue_messages(family, depth);
	for (size_t i = 0; i < ROUNDS * depth; i++) {
		struct weft_selector selector = {family->tag(below((unsigned)depth)),
						 family->mask(i % masks), NULL};
		struct weft_unexpected *found = weft_match_find_unexpected(&matcher, &selector);

		if (!found)
			cr_assert_fail("a message is lost");
		weft_match_remove_unexpected(&matcher, found);
		weft_match_add_unexpected(&matcher, found);
	}
	weft_matcher_destroy(&matcher);
	return (double)matcher.steps / (double)(ROUNDS * depth);
}

static double steps_per_message(const struct family *family, size_t masks, size_t depth)
{
	weft_matcher_init(&matcher);
	for (size_t i = 0; i < depth; i++) {
		receives[i].selector =
			(struct weft_selector){family->tag(i), family->mask(i % masks), NULL};
		weft_match_add_posted(&matcher, &receives[i]);
	}
	for (size_t i = 0; i < ROUNDS * depth; i++) {
		struct weft_posted *found = weft_match_find_posted(
			&matcher, family->tag(below((unsigned)depth)), some_peer());

		if (!found)
			cr_assert_fail("a receive is lost");
		weft_match_remove_posted(&matcher, found);
		weft_match_add_posted(&matcher, found);
	}
	cr_assert_leq(matcher.groups_by_pattern.count, masks);
	weft_matcher_destroy(&matcher);
	return (double)matcher.steps / (double)(ROUNDS * depth);
}

/* The hash tables are fuller at some depths than at others, which the margin allows for. */
static void expect_flat(double (*steps)(const struct family *family, size_t masks, size_t depth))
{
	static const size_t mask_counts[] = {1, 5, 9, 20, 100};

	for (size_t i = 0; i < WEFT_COUNT(families); i++) {
		for (size_t j = 0; j < WEFT_COUNT(mask_counts); j++) {
			double shallow = steps(&families[i], mask_counts[j], DEEP / 10),
			       deep = steps(&families[i], mask_counts[j], DEEP);

			cr_assert_leq(deep, 1.5 * shallow, "%zu masks of %s: %.1f steps, then %.1f",
				      mask_counts[j], families[i].name, shallow, deep);
		}
	}
}

Test(match, a_receive_costs_the_same_among_ten_times_the_messages)
{
	expect_flat(steps_per_receive);
}

Test(match, a_message_costs_the_same_among_ten_times_the_receives)
{
	expect_flat(steps_per_message);
}

static void peek(uint64_t tag, uint64_t ignore)
{
	if (!weft_match_find_unexpected(&matcher, &(struct weft_selector){tag, ignore, NULL}))
		cr_assert_fail("a message is lost");
}

Test(match, one_mask_is_cheap_again_after_thousands_have_shared_the_views)
{
	enum {
		DEPTH = 500,
		PEEKS = 20000
	};

	queue_messages(&families[3], DEPTH);
	for (uint64_t i = 0; i < 3000; i++)
		peek(scattered(DEPTH - 1), any_bits(i));
	for (size_t i = 0; i < 10 * PEEKS; i++)
		peek(scattered(DEPTH - 1), 0);
	matcher.steps = 0;
	for (size_t i = 0; i < PEEKS; i++)
		peek(scattered(i % DEPTH), 0);
	cr_assert_lt(matcher.steps, PEEKS);
	weft_matcher_destroy(&matcher);
}

Test(match, receives_of_one_tag_do_not_slow_another_pattern)
{
	weft_matcher_init(&matcher);
	for (size_t i = 0; i < DEEP; i++) {
		receives[i].selector = (struct weft_selector){i ? 1 : 8, !i, NULL};
		weft_match_add_posted(&matcher, &receives[i]);
	}
	cr_assert_null(weft_match_find_posted(&matcher, 0, some_peer()));
	matcher.steps = 0;
	cr_assert_null(weft_match_find_posted(&matcher, 0, some_peer()));
	cr_assert_lt(matcher.steps, 10);
	weft_matcher_destroy(&matcher);
}

Test(match, the_indexes_shrink_with_their_queues)
{
	queue_messages(&families[0], DEEP);
	for (size_t i = 0; i < DEEP; i++) {
		receives[i].selector = (struct weft_selector){DEEP + i, unused_bits(i), NULL};
		weft_match_add_posted(&matcher, &receives[i]);
	}
	peek(DEEP - 1, 0);
	cr_assert_null(weft_match_find_posted(&matcher, 0, some_peer()));
	cr_assert(matcher.unexpected_index && matcher.index.mask >= DEEP);
	for (size_t i = 0; i < DEEP; i++) {
		weft_match_remove_unexpected(&matcher, &messages[i]);
		weft_match_remove_posted(&matcher, &receives[i]);
	}
	cr_assert(!matcher.unexpected_index && weft_list_empty(&matcher.groups));
	cr_assert(matcher.index.mask < DEEP && matcher.groups_by_pattern.mask < DEEP);
	weft_matcher_destroy(&matcher);
}
