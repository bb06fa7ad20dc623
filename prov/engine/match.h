/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Matches messages with receives, oldest first, in constant time at any depth.
 *
 * Most traffic matches at the head of a queue, and never touches an index. A queue is indexed only
 * when a search goes deep. A receive's pattern, which is its mask and whether it names a source,
 * decides what is hashed; programs use very few patterns, and a search looks once in each.
 */
#ifndef WEFT_ENGINE_MATCH_H
#define WEFT_ENGINE_MATCH_H

#include "weft/hash.h"

/* Receives that would need more patterns than this are searched in order. */
#define WEFT_POSTED_PATTERNS 8

/* Waiting messages are indexed for this many patterns at a time; the least recent gives way. */
#define WEFT_ARRIVED_VIEWS 4

struct weft_peer;

/*
 * Receives name a source by its identity: the peer that stands for all the contexts of a scalable
 * endpoint, towards all the members of shared queues. That is a peer's first member, and usually
 * points to the peer itself.
 */
WEFT_INLINE struct weft_peer *weft_identity(const struct weft_peer *peer)
{
	return *(struct weft_peer *const *)(const void *)peer;
}

struct weft_pattern {
	uint64_t ignore;
	bool directed;
};

/* What a receive asks for. */
struct weft_selector {
	uint64_t tag, ignore;
	struct weft_peer *source; /* NULL for any. */
};

struct weft_posted {
	struct weft_list in_order;
	struct weft_selector selector;
	uint64_t rank; /* Grows with posting order; 0 until the receive is indexed. */
	struct weft_list in_index;
	unsigned pattern;
};

struct weft_arrived {
	struct weft_list in_order;
	struct weft_list in_view[WEFT_ARRIVED_VIEWS];
	uint64_t tag;
	struct weft_peer *source;
};

struct weft_view {
	struct weft_hash index;
	struct weft_pattern pattern;
	struct weft_list *last_indexed;
	uint64_t last_use; /* 0 if the view has never been used. */
	unsigned number;
};

struct weft_matcher {
	struct weft_list posted, arrived;

	struct weft_hash index;
	struct weft_list *last_indexed; /* The indexed receives are always the oldest. */
	struct weft_pattern patterns[WEFT_POSTED_PATTERNS];
	size_t pattern_users[WEFT_POSTED_PATTERNS];
	uint64_t clock;

	struct weft_view views[WEFT_ARRIVED_VIEWS];
};

void weft_matcher_init(struct weft_matcher *matcher);
void weft_matcher_destroy(struct weft_matcher *matcher);

/* The slow halves of the inline functions below. */
struct weft_posted *weft_match_search_posted(struct weft_matcher *matcher, uint64_t tag,
					     const struct weft_peer *source);
void weft_match_unindex_posted(struct weft_matcher *matcher, struct weft_posted *posted);

/* The oldest waiting message that the selector accepts. It stays queued. */
struct weft_arrived *weft_match_find_arrived(struct weft_matcher *matcher,
					     const struct weft_selector *selector);
void weft_match_add_arrived(struct weft_matcher *matcher, struct weft_arrived *arrived);
void weft_match_remove_arrived(struct weft_matcher *matcher, struct weft_arrived *arrived);

WEFT_INLINE bool weft_selects(const struct weft_selector *selector, uint64_t tag,
			      const struct weft_peer *source)
{
	return !((selector->tag ^ tag) & ~selector->ignore) &&
	       (!selector->source || selector->source == weft_identity(source));
}

/* The oldest receive that accepts the message. It stays posted. */
WEFT_INLINE struct weft_posted *weft_match_find_posted(struct weft_matcher *matcher, uint64_t tag,
						       const struct weft_peer *source)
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

#endif
