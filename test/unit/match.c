/* SPDX-License-Identifier: BSD-2-Clause */
/* The matcher, against a model that searches everything in order. */
#include "weft/core/match.h"

#include <criterion/criterion.h>
#include <stdlib.h>

enum {
	SLOTS = 400,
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
	return (struct weft_selector){below(256), below(mask_count), below(2) ? some_peer() : NULL};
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
	uint64_t tag = below(256);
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

Test(match, finds_the_oldest_with_few_and_with_too_many_patterns)
{
	weft_matcher_init(&matcher);
	for (mask_count = 1; mask_count <= 16; mask_count *= 2) {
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
