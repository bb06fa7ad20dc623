/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Matches messages with receives, oldest first, at a cost that does not grow with a queue's depth.
 *
 * Most traffic matches at the head of a queue, and never touches an index. A queue is indexed only
 * when a search goes deep. A receive's pattern, which is its mask and whether it names a source,
 * decides what is hashed. Without memory for an index, a queue is searched in order.
 */
#pragma once

#include "weft/core/selector.h"

/* Up to this depth, looking at each entry is faster than hashing. */
#define WEFT_MATCH_SHALLOW 6

struct weft_posted {
	struct weft_list in_order;
	struct weft_selector selector;
	uint64_t rank; /* Grows with posting order; 0 until the receive is indexed. */
	struct weft_list in_index;
	struct weft_posted_group *group;
};

struct weft_unexpected {
	struct weft_list in_order;
	size_t row; /* In the index; 0 until the message is indexed. */
	uint64_t tag;
	struct weft_source *source;
};

struct weft_matcher {
	struct weft_list posted, unexpected;

	struct weft_hash index; /* Of receives. */
	struct weft_list *last_indexed; /* The indexed receives are always the oldest. */
	struct weft_list groups; /* One for each pattern of those, oldest first. */
	struct weft_hash groups_by_pattern;
	uint64_t clock;

	struct weft_unexpected_index *unexpected_index; /* NULL until a search goes deep. */
	uint64_t steps; /* The entries that deep searches have indexed or looked at. */
};

/* match.c */

void weft_matcher_init(struct weft_matcher *matcher);
void weft_matcher_destroy(struct weft_matcher *matcher);

/* The slow halves of the inline functions below. */
struct weft_posted *weft_match_search_posted(struct weft_matcher *matcher, uint64_t tag,
					     const struct weft_source *source);
void weft_match_unindex_posted(struct weft_matcher *matcher, struct weft_posted *posted);

/* match_unexpected.c */

/* The oldest waiting message that the selector accepts. It stays queued. */
struct weft_unexpected *weft_match_find_unexpected(struct weft_matcher *matcher,
						   const struct weft_selector *selector);
void weft_match_add_unexpected(struct weft_matcher *matcher, struct weft_unexpected *unexpected);
void weft_match_remove_unexpected(struct weft_matcher *matcher, struct weft_unexpected *unexpected);

/* Frees the index of the waiting messages. The next deep search makes another. */
void weft_match_unindex_unexpected(struct weft_matcher *matcher);

/* The oldest receive that accepts the message. It stays posted. */
WEFT_INLINE struct weft_posted *weft_match_find_posted(struct weft_matcher *matcher, uint64_t tag,
						       const struct weft_source *source)
{
	struct weft_posted *oldest =
		WEFT_LIST_FIRST(&matcher->posted, struct weft_posted, in_order);

	if (!oldest || weft_selects(&oldest->selector, tag, source))
		return oldest;
	return weft_match_search_posted(matcher, tag, source);
}

WEFT_INLINE void weft_match_add_posted(struct weft_matcher *matcher, struct weft_posted *posted)
{
	posted->rank = 0;
	weft_list_append(&matcher->posted, &posted->in_order);
}

WEFT_INLINE void weft_match_remove_posted(struct weft_matcher *matcher, struct weft_posted *posted)
{
	if (posted->rank)
		weft_match_unindex_posted(matcher, posted);
	weft_list_remove(&posted->in_order);
}
