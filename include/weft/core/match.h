/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Matches messages with receives, oldest first, in constant time at any depth.
 *
 * Most traffic matches at the head of a queue, and never touches an index. A queue is indexed only
 * when a search goes deep. A receive's pattern, which is its mask and whether it names a source,
 * decides what is hashed; programs use very few patterns, and a search looks once in each.
 */
#pragma once

#include "weft/base/hash.h"

/* Receives that would need more patterns than this are searched in order. */
#define WEFT_POSTED_PATTERNS 8

/* Waiting messages are indexed for this many patterns at a time; the least recent gives way. */
#define WEFT_UNEXPECTED_VIEWS 4

struct weft_source;

/*
 * Receives name a source by its identity: the one that stands for all the contexts of a scalable
 * endpoint, towards all the members of shared queues. That is a source's first member, and usually
 * points to the source itself. Nothing else about a source matters here.
 */
WEFT_INLINE struct weft_source *weft_identity(const struct weft_source *source)
{
	return *(struct weft_source *const *)(const void *)source;
}

struct weft_pattern {
	uint64_t ignore;
	bool directed;
};

/* What a receive asks for. */
struct weft_selector {
	uint64_t tag, ignore;
	struct weft_source *source; /* NULL for any. */
};

struct weft_posted {
	struct weft_list in_order;
	struct weft_selector selector;
	uint64_t rank; /* Grows with posting order; 0 until the receive is indexed. */
	struct weft_list in_index;
	unsigned pattern;
};

struct weft_unexpected {
	struct weft_list in_order;
	struct weft_list in_view[WEFT_UNEXPECTED_VIEWS];
	uint64_t tag;
	struct weft_source *source;
};

struct weft_view {
	struct weft_hash index;
	struct weft_pattern pattern;
	struct weft_list *last_indexed;
	uint64_t last_use; /* 0 if the view has never been used. */
	unsigned number;
};

struct weft_matcher {
	struct weft_list posted, unexpected;

	struct weft_hash index;
	struct weft_list *last_indexed; /* The indexed receives are always the oldest. */
	struct weft_pattern patterns[WEFT_POSTED_PATTERNS];
	size_t pattern_users[WEFT_POSTED_PATTERNS];
	uint64_t clock;

	struct weft_view views[WEFT_UNEXPECTED_VIEWS];
};

void weft_matcher_init(struct weft_matcher *matcher);
void weft_matcher_destroy(struct weft_matcher *matcher);

/* The slow halves of the inline functions below. */
struct weft_posted *weft_match_search_posted(struct weft_matcher *matcher, uint64_t tag,
					     const struct weft_source *source);
void weft_match_unindex_posted(struct weft_matcher *matcher, struct weft_posted *posted);

/* The oldest waiting message that the selector accepts. It stays queued. */
struct weft_unexpected *weft_match_find_unexpected(struct weft_matcher *matcher,
						   const struct weft_selector *selector);
void weft_match_add_unexpected(struct weft_matcher *matcher, struct weft_unexpected *unexpected);
void weft_match_remove_unexpected(struct weft_matcher *matcher, struct weft_unexpected *unexpected);

WEFT_INLINE bool weft_selects(const struct weft_selector *selector, uint64_t tag,
			      const struct weft_source *source)
{
	return !((selector->tag ^ tag) & ~selector->ignore) &&
	       (!selector->source || selector->source == weft_identity(source));
}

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
