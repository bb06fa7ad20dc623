/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The index of unexpected messages: a table of them in order of arrival, and views of that table.
 * A view hashes the rows under one pattern, and catches up with new rows only when it is used.
 *
 * A message that leaves just empties its row. A table that is full, or mostly empty, is thrown away
 * with its views. So many messages have come or gone by then that they pay for the next one, and
 * views that are no longer wanted do not come back.
 */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "weft/core/match.h"

#define MIN_ROWS 256
#define SPARSE 16

/* This bounds the memory for each message. Further patterns share views. */
#define MAX_VIEWS 64

/* How many times the cost of making the views may be lost to sharing them. */
#define TOLERATED_WASTE 4

/* Row 0 is never used, so that 0 can end a chain. */
struct row {
	uint64_t tag;
	struct weft_unexpected *message; /* NULL once it has left. */
};

struct chain {
	uint32_t first, last;
};

struct view {
	struct weft_pattern pattern;
	uint32_t last_row; /* That it has hashed. */
	struct chain *chains;
	uint32_t *next; /* For each row. */
};

struct weft_unexpected_index {
	struct weft_list *last_indexed; /* The indexed messages are always the oldest. */
	size_t capacity, messages;
	size_t chain_count; /* Of each view; a power of two. */
	uint32_t last_row;
	uint64_t varying; /* The bits in which any row's tag differs from the first's. */
	uint64_t hashed, wasted; /* Rows put into views, and rows passed over in shared ones. */
	size_t view_count;
	struct view views[MAX_VIEWS];
	struct row rows[];
};

#define message_at(node) WEFT_CONTAINER(node, struct weft_unexpected, in_order)

void weft_match_unindex_unexpected(struct weft_matcher *matcher)
{
	struct weft_unexpected_index *index = matcher->unexpected_index;

	if (!index)
		return;
	for (struct weft_list *node = index->last_indexed; node != &matcher->unexpected;
	     node = node->prev)
		message_at(node)->row = 0;
	for (size_t i = 0; i < index->view_count; i++)
		free(index->views[i].chains);
	free(index);
	matcher->unexpected_index = NULL;
}

/* Leaves room for as many messages again as are waiting. */
static bool create_index(struct weft_matcher *matcher)
{
	size_t depth = 0;

	WEFT_LIST_FOREACH(node, &matcher->unexpected)
		depth++;
	size_t capacity = weft_max(MIN_ROWS, 2 * depth);
	struct weft_unexpected_index *index =
		capacity > UINT32_MAX ? NULL
				      : malloc(sizeof(*index) + capacity * sizeof(struct row));
	if (index)
		*index = (struct weft_unexpected_index){
			.last_indexed = &matcher->unexpected,
			.capacity = capacity,
			.chain_count = (size_t)1 << weft_log2_ceil(capacity / 2)};
	matcher->unexpected_index = index;
	return index;
}

/* Returns false if the table is too small. */
static bool add_rows(struct weft_matcher *matcher)
{
	struct weft_unexpected_index *index = matcher->unexpected_index;

	while (index->last_indexed->next != &matcher->unexpected) {
		struct weft_unexpected *message = message_at(index->last_indexed->next);

		if (index->last_row == index->capacity - 1)
			return false;
		message->row = ++index->last_row;
		index->rows[message->row] = (struct row){message->tag, message};
		index->varying |= message->tag ^ index->rows[1].tag;
		index->messages++;
		index->last_indexed = &message->in_order;
		matcher->steps++;
	}
	return true;
}

/* Gives every message a row. Views that were shared out for other patterns do not last for ever. */
static bool update_index(struct weft_matcher *matcher)
{
	const struct weft_unexpected_index *index = matcher->unexpected_index;

	if (index && index->wasted <= TOLERATED_WASTE * index->hashed && add_rows(matcher))
		return true;
	weft_match_unindex_unexpected(matcher);
	return create_index(matcher) && add_rows(matcher);
}

static void reset_view(const struct weft_unexpected_index *index, struct view *view,
		       struct weft_pattern pattern)
{
	view->pattern = pattern;
	view->last_row = 0;
	memset(view->chains, 0, index->chain_count * sizeof(*view->chains));
}

static struct view *add_view(struct weft_unexpected_index *index, struct weft_pattern pattern)
{
	struct view *view = &index->views[index->view_count];

	view->chains = malloc(index->chain_count * sizeof(*view->chains) +
			      index->capacity * sizeof(*view->next));
	if (!view->chains)
		return NULL;
	view->next = (uint32_t *)(view->chains + index->chain_count);
	reset_view(index, view, pattern);
	index->view_count++;
	return view;
}

/* The finest pattern whose chains hold all that either of these accepts. */
static struct weft_pattern merge(struct weft_pattern a, struct weft_pattern b)
{
	return (struct weft_pattern){a.ignore | b.ignore, a.directed && b.directed};
}

/* What sharing would cost. A view that can serve as it is comes before any that must change. */
static unsigned distance(struct weft_pattern view, struct weft_pattern wanted)
{
	const unsigned source_bits = 16, change = 128;

	return (unsigned)__builtin_popcountll(view.ignore ^ wanted.ignore) +
	       (view.directed != wanted.directed ? source_bits : 0) +
	       (weft_pattern_equal(view, merge(view, wanted)) ? 0 : change);
}

static struct view *share_view(struct weft_unexpected_index *index, struct weft_pattern pattern)
{
	struct view *nearest = index->views;
	unsigned least = UINT_MAX;

	for (struct view *view = index->views; view < index->views + MAX_VIEWS; view++) {
		unsigned cost = distance(view->pattern, pattern);

		if (cost < least) {
			least = cost;
			nearest = view;
		}
	}
	struct weft_pattern merged = merge(nearest->pattern, pattern);
	if (!weft_pattern_equal(merged, nearest->pattern))
		reset_view(index, nearest, merged);
	return nearest;
}

static struct view *view_for(struct weft_unexpected_index *index, struct weft_pattern pattern)
{
	for (size_t i = 0; i < index->view_count; i++)
		if (weft_pattern_equal(index->views[i].pattern, pattern))
			return &index->views[i];
	return index->view_count < MAX_VIEWS ? add_view(index, pattern)
					     : share_view(index, pattern);
}

static struct chain *chain_for(const struct weft_unexpected_index *index, const struct view *view,
			       uint64_t tag, const struct weft_source *source)
{
	return &view->chains[weft_pattern_hash(view->pattern, tag, source) &
			     (index->chain_count - 1)];
}

static void update_view(struct weft_matcher *matcher, struct view *view)
{
	struct weft_unexpected_index *index = matcher->unexpected_index;

	index->hashed += index->last_row - view->last_row;
	matcher->steps += index->last_row - view->last_row;
	while (view->last_row < index->last_row) {
		uint32_t number = ++view->last_row;
		const struct row *row = &index->rows[number];

		if (!row->message)
			continue;
		struct chain *chain =
			chain_for(index, view, row->tag,
				  view->pattern.directed ? row->message->source : NULL);
		*(chain->first ? &view->next[chain->last] : &chain->first) = number;
		chain->last = number;
		view->next[number] = 0;
	}
}

/* Unlinks the empty rows that it passes. */
static struct weft_unexpected *search_view(struct weft_matcher *matcher, struct view *view,
					   const struct weft_selector *selector)
{
	struct weft_unexpected_index *index = matcher->unexpected_index;
	struct chain *chain = chain_for(index, view, selector->tag, selector->source);
	uint32_t previous = 0;

	for (uint32_t *link = &chain->first; *link; matcher->steps++) {
		const struct row *row = &index->rows[*link];

		if (!row->message) {
			*link = view->next[*link];
		} else if (weft_selects(selector, row->tag, row->message->source)) {
			return row->message;
		} else {
			previous = *link;
			link = &view->next[previous];
		}
		if (!*link)
			chain->last = previous;
	}
	return NULL;
}

/* Ignoring a bit that all rows share is the same as asking for it, so many masks become one. */
static struct weft_selector narrow(const struct weft_unexpected_index *index,
				   const struct weft_selector *selector)
{
	uint64_t shared = selector->ignore & ~index->varying;

	return (struct weft_selector){(selector->tag & ~shared) | (index->rows[1].tag & shared),
				      selector->ignore & ~shared, selector->source};
}

static struct weft_unexpected *scan(struct weft_matcher *matcher,
				    const struct weft_selector *selector)
{
	WEFT_FOREACH(struct weft_unexpected, message, &matcher->unexpected, in_order) {
		if (weft_selects(selector, message->tag, message->source))
			return message;
		matcher->steps++;
	}
	return NULL;
}

static WEFT_NOINLINE struct weft_unexpected *look_up(struct weft_matcher *matcher,
						     const struct weft_selector *selector)
{
	if (!update_index(matcher))
		return scan(matcher, selector);
	struct weft_unexpected_index *index = matcher->unexpected_index;
	struct weft_selector narrowed = narrow(index, selector);
	struct view *view = view_for(index, weft_pattern_of(&narrowed));
	if (!view)
		return scan(matcher, selector);
	update_view(matcher, view);
	uint64_t steps_before = matcher->steps;
	struct weft_unexpected *found = search_view(matcher, view, &narrowed);
	if (!weft_pattern_equal(view->pattern, weft_pattern_of(&narrowed)))
		index->wasted += matcher->steps - steps_before;
	return found;
}

struct weft_unexpected *weft_match_find_unexpected(struct weft_matcher *matcher,
						   const struct weft_selector *selector)
{
	size_t depth = 0;

	WEFT_FOREACH(struct weft_unexpected, message, &matcher->unexpected, in_order) {
		if (weft_selects(selector, message->tag, message->source))
			return message;
		if (++depth == WEFT_MATCH_SHALLOW)
			return look_up(matcher, selector);
	}
	return NULL;
}

void weft_match_add_unexpected(struct weft_matcher *matcher, struct weft_unexpected *unexpected)
{
	unexpected->row = 0;
	weft_list_append(&matcher->unexpected, &unexpected->in_order);
}

static WEFT_NOINLINE void empty_row(struct weft_matcher *matcher, struct weft_unexpected *message)
{
	struct weft_unexpected_index *index = matcher->unexpected_index;

	index->rows[message->row].message = NULL;
	if (index->last_indexed == &message->in_order)
		index->last_indexed = message->in_order.prev;
	if (--index->messages < index->capacity / SPARSE && index->capacity > MIN_ROWS)
		weft_match_unindex_unexpected(matcher);
}

void weft_match_remove_unexpected(struct weft_matcher *matcher, struct weft_unexpected *unexpected)
{
	if (unexpected->row)
		empty_row(matcher, unexpected);
	weft_list_remove(&unexpected->in_order);
}
