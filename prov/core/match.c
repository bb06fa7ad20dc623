/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/core/match.h"

/* Up to this depth, looking at each entry is faster than hashing. */
#define SHALLOW 6
#define TAG_RUN 256

static struct weft_pattern pattern_of(const struct weft_selector *selector)
{
	return (struct weft_pattern){selector->ignore, selector->source != NULL};
}

static bool same_pattern(struct weft_pattern a, struct weft_pattern b)
{
	return a.ignore == b.ignore && a.directed == b.directed;
}

/*
 * Equal for a receive of this pattern and for every message that it accepts. Programs mostly count
 * their tags up, so neighbouring tags get neighbouring buckets, which a deep queue then finds
 * cached.
 */
static uint64_t hash_under(struct weft_pattern pattern, uint64_t tag,
			   const struct weft_source *source)
{
	tag |= pattern.ignore;
	return weft_hash_mix(weft_hash_mix(tag / TAG_RUN) +
			     (pattern.directed ? (uintptr_t)weft_identity(source) : 0)) +
	       tag % TAG_RUN;
}

static uint64_t hash_selector(const struct weft_selector *selector)
{
	return hash_under(pattern_of(selector), selector->tag, selector->source);
}

static uint64_t hash_posted(WEFT_UNUSED const struct weft_hash *table, const struct weft_list *node)
{
	return hash_selector(&WEFT_CONTAINER(node, struct weft_posted, in_index)->selector);
}

static struct weft_unexpected *unexpected_in_view(const struct weft_view *view,
						  const struct weft_list *node)
{
	return WEFT_CONTAINER(node - view->number, struct weft_unexpected, in_view[0]);
}

static uint64_t hash_unexpected(const struct weft_hash *table, const struct weft_list *node)
{
	const struct weft_view *view = WEFT_CONTAINER(table, struct weft_view, index);
	const struct weft_unexpected *unexpected = unexpected_in_view(view, node);

	return hash_under(view->pattern, unexpected->tag, unexpected->source);
}

void weft_matcher_init(struct weft_matcher *matcher)
{
	*matcher = (struct weft_matcher){.last_indexed = &matcher->posted};
	weft_list_init(&matcher->posted);
	weft_list_init(&matcher->unexpected);
	weft_hash_init(&matcher->index, hash_posted);
	for (unsigned i = 0; i < WEFT_UNEXPECTED_VIEWS; i++) {
		weft_hash_init(&matcher->views[i].index, hash_unexpected);
		matcher->views[i].last_indexed = &matcher->unexpected;
		matcher->views[i].number = i;
	}
}

void weft_matcher_destroy(struct weft_matcher *matcher)
{
	weft_hash_destroy(&matcher->index);
	for (unsigned i = 0; i < WEFT_UNEXPECTED_VIEWS; i++)
		weft_hash_destroy(&matcher->views[i].index);
}

/* The place of a pattern, which is taken now if need be, or -1 if none is free. */
static int place_pattern(struct weft_matcher *matcher, struct weft_pattern pattern)
{
	int vacant = -1;

	for (int i = 0; i < WEFT_POSTED_PATTERNS; i++) {
		if (matcher->pattern_users[i] && same_pattern(matcher->patterns[i], pattern))
			return i;
		if (!matcher->pattern_users[i] && vacant < 0)
			vacant = i;
	}
	if (vacant >= 0)
		matcher->patterns[vacant] = pattern;
	return vacant;
}

static void index_posted(struct weft_matcher *matcher)
{
	while (matcher->last_indexed->next != &matcher->posted) {
		struct weft_posted *posted =
			WEFT_CONTAINER(matcher->last_indexed->next, struct weft_posted, in_order);
		int place = place_pattern(matcher, pattern_of(&posted->selector));

		if (place < 0)
			return;
		matcher->pattern_users[place]++;
		posted->pattern = (unsigned)place;
		posted->rank = ++matcher->clock;
		weft_hash_insert(&matcher->index, &posted->in_index,
				 hash_selector(&posted->selector));
		matcher->last_indexed = &posted->in_order;
	}
}

WEFT_NOINLINE void weft_match_unindex_posted(struct weft_matcher *matcher,
					     struct weft_posted *posted)
{
	matcher->pattern_users[posted->pattern]--;
	weft_hash_remove(&matcher->index, &posted->in_index);
	if (matcher->last_indexed == &posted->in_order)
		matcher->last_indexed = posted->in_order.prev;
}

static struct weft_posted *oldest_of_pattern(struct weft_matcher *matcher, unsigned place,
					     uint64_t tag, const struct weft_source *source)
{
	WEFT_FOREACH(struct weft_posted, posted,
		     weft_hash_bucket(&matcher->index,
				      hash_under(matcher->patterns[place], tag, source)),
		     in_index)
		if (posted->pattern == place && weft_selects(&posted->selector, tag, source))
			return posted;
	return NULL;
}

static struct weft_posted *look_up_posted(struct weft_matcher *matcher, uint64_t tag,
					  const struct weft_source *source)
{
	struct weft_posted *oldest = NULL;

	for (unsigned place = 0; place < WEFT_POSTED_PATTERNS; place++) {
		struct weft_posted *found = matcher->pattern_users[place]
						    ? oldest_of_pattern(matcher, place, tag, source)
						    : NULL;

		if (found && (!oldest || found->rank < oldest->rank))
			oldest = found;
	}
	return oldest;
}

/* Looks at up to `limit` receives that are not indexed. */
static struct weft_posted *scan_posted(struct weft_matcher *matcher, uint64_t tag,
				       const struct weft_source *source, size_t limit,
				       bool *saw_all)
{
	struct weft_list *node = matcher->last_indexed->next;

	for (; node != &matcher->posted && limit; node = node->next, limit--) {
		struct weft_posted *posted = WEFT_CONTAINER(node, struct weft_posted, in_order);

		if (weft_selects(&posted->selector, tag, source))
			return posted;
	}
	*saw_all = node == &matcher->posted;
	return NULL;
}

WEFT_NOINLINE struct weft_posted *weft_match_search_posted(struct weft_matcher *matcher,
							   uint64_t tag,
							   const struct weft_source *source)
{
	struct weft_posted *found =
		matcher->index.count ? look_up_posted(matcher, tag, source) : NULL;
	bool saw_all = false;

	if (!found)
		found = scan_posted(matcher, tag, source, SHALLOW, &saw_all);
	if (found || saw_all)
		return found;
	index_posted(matcher);
	found = look_up_posted(matcher, tag, source);
	return found ? found : scan_posted(matcher, tag, source, SIZE_MAX, &saw_all);
}

void weft_match_add_unexpected(struct weft_matcher *matcher, struct weft_unexpected *unexpected)
{
	for (unsigned i = 0; i < WEFT_UNEXPECTED_VIEWS; i++)
		weft_list_init(&unexpected->in_view[i]);
	weft_list_append(&matcher->unexpected, &unexpected->in_order);
}

static void remove_from_view(struct weft_view *view, struct weft_unexpected *unexpected)
{
	weft_hash_remove(&view->index, &unexpected->in_view[view->number]);
	if (view->last_indexed == &unexpected->in_order)
		view->last_indexed = unexpected->in_order.prev;
}

void weft_match_remove_unexpected(struct weft_matcher *matcher, struct weft_unexpected *unexpected)
{
	for (unsigned i = 0; i < WEFT_UNEXPECTED_VIEWS; i++)
		if (weft_list_linked(&unexpected->in_view[i]))
			remove_from_view(&matcher->views[i], unexpected);
	weft_list_remove(&unexpected->in_order);
}

static struct weft_view *view_for(struct weft_matcher *matcher, struct weft_pattern pattern)
{
	struct weft_view *stalest = matcher->views;

	for (struct weft_view *view = matcher->views; view < matcher->views + WEFT_UNEXPECTED_VIEWS;
	     view++) {
		if (view->last_use && same_pattern(view->pattern, pattern))
			return view;
		if (view->last_use < stalest->last_use)
			stalest = view;
	}
	while (stalest->last_indexed != &matcher->unexpected)
		remove_from_view(stalest, WEFT_CONTAINER(stalest->last_indexed,
							 struct weft_unexpected, in_order));
	stalest->pattern = pattern;
	return stalest;
}

static struct weft_unexpected *look_up_unexpected(struct weft_matcher *matcher,
						  const struct weft_selector *selector)
{
	struct weft_view *view = view_for(matcher, pattern_of(selector));

	view->last_use = ++matcher->clock;
	while (view->last_indexed->next != &matcher->unexpected) {
		view->last_indexed = view->last_indexed->next;
		struct weft_list *node =
			&WEFT_CONTAINER(view->last_indexed, struct weft_unexpected, in_order)
				 ->in_view[view->number];
		weft_hash_insert(&view->index, node, hash_unexpected(&view->index, node));
	}
	WEFT_LIST_FOREACH(node, weft_hash_bucket(&view->index, hash_selector(selector))) {
		struct weft_unexpected *unexpected = unexpected_in_view(view, node);

		if (weft_selects(selector, unexpected->tag, unexpected->source))
			return unexpected;
	}
	return NULL;
}

struct weft_unexpected *weft_match_find_unexpected(struct weft_matcher *matcher,
						   const struct weft_selector *selector)
{
	size_t depth = 0;

	WEFT_FOREACH(struct weft_unexpected, unexpected, &matcher->unexpected, in_order) {
		if (weft_selects(selector, unexpected->tag, unexpected->source))
			return unexpected;
		if (++depth == SHALLOW)
			return look_up_unexpected(matcher, selector);
	}
	return NULL;
}
