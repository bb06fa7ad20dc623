/* SPDX-License-Identifier: BSD-2-Clause */
/* The index of posted receives. Each is hashed once, and a message looks once for each pattern. */
#include "weft/core/match.h"

#include <stdlib.h>

/* The indexed receives that have one pattern. */
struct weft_posted_group {
	struct weft_list in_order, in_index;
	struct weft_pattern pattern;
	uint64_t first_rank; /* None of its receives is older. */
	size_t receives;
};

static uint64_t hash_posted(WEFT_UNUSED const struct weft_hash *table, const struct weft_list *node)
{
	const struct weft_selector *selector =
		&WEFT_CONTAINER(node, struct weft_posted, in_index)->selector;

	return weft_pattern_hash(weft_pattern_of(selector), selector->tag, selector->source);
}

static uint64_t hash_group(WEFT_UNUSED const struct weft_hash *table, const struct weft_list *node)
{
	return weft_hash_mix(
		WEFT_CONTAINER(node, struct weft_posted_group, in_index)->pattern.ignore);
}

void weft_matcher_init(struct weft_matcher *matcher)
{
	*matcher = (struct weft_matcher){.last_indexed = &matcher->posted};
	weft_list_init(&matcher->posted);
	weft_list_init(&matcher->unexpected);
	weft_list_init(&matcher->groups);
	weft_hash_init(&matcher->index, hash_posted);
	weft_hash_init(&matcher->groups_by_pattern, hash_group);
}

void weft_matcher_destroy(struct weft_matcher *matcher)
{
	WEFT_FOREACH(struct weft_posted_group, group, &matcher->groups, in_order)
		free(group);
	weft_hash_destroy(&matcher->index);
	weft_hash_destroy(&matcher->groups_by_pattern);
	weft_match_unindex_unexpected(matcher);
}

/* Makes the group if there is none. NULL without memory. */
static struct weft_posted_group *group_for(struct weft_matcher *matcher,
					   struct weft_pattern pattern)
{
	uint64_t hash = weft_hash_mix(pattern.ignore);

	WEFT_FOREACH(struct weft_posted_group, known,
		     weft_hash_bucket(&matcher->groups_by_pattern, hash), in_index)
		if (weft_pattern_equal(known->pattern, pattern))
			return known;
	struct weft_posted_group *group = malloc(sizeof(*group));
	if (!group)
		return NULL;
	*group = (struct weft_posted_group){.pattern = pattern, .first_rank = matcher->clock + 1};
	weft_list_append(&matcher->groups, &group->in_order);
	weft_hash_insert(&matcher->groups_by_pattern, &group->in_index, hash);
	return group;
}

static void leave_group(struct weft_matcher *matcher, struct weft_posted_group *group)
{
	if (--group->receives)
		return;
	weft_list_remove(&group->in_order);
	weft_hash_remove(&matcher->groups_by_pattern, &group->in_index);
	weft_hash_trim(&matcher->groups_by_pattern);
	free(group);
}

static void index_posted(struct weft_matcher *matcher)
{
	while (matcher->last_indexed->next != &matcher->posted) {
		struct weft_posted *posted =
			WEFT_CONTAINER(matcher->last_indexed->next, struct weft_posted, in_order);

		posted->group = group_for(matcher, weft_pattern_of(&posted->selector));
		if (!posted->group)
			return;
		posted->group->receives++;
		posted->rank = ++matcher->clock;
		weft_hash_insert(&matcher->index, &posted->in_index,
				 hash_posted(&matcher->index, &posted->in_index));
		matcher->last_indexed = &posted->in_order;
		matcher->steps++;
	}
}

WEFT_NOINLINE void weft_match_unindex_posted(struct weft_matcher *matcher,
					     struct weft_posted *posted)
{
	leave_group(matcher, posted->group);
	weft_hash_remove(&matcher->index, &posted->in_index);
	weft_hash_trim(&matcher->index);
	if (matcher->last_indexed == &posted->in_order)
		matcher->last_indexed = posted->in_order.prev;
}

static struct weft_posted *oldest_in_group(struct weft_matcher *matcher,
					   const struct weft_posted_group *group, uint64_t tag,
					   const struct weft_source *source)
{
	uint64_t hash = weft_pattern_hash(group->pattern, tag, source);

	matcher->steps++;
	WEFT_FOREACH(struct weft_posted, posted, weft_hash_bucket(&matcher->index, hash),
		     in_index) {
		if (posted->group == group && weft_selects(&posted->selector, tag, source))
			return posted;
		matcher->steps++;
	}
	return NULL;
}

static struct weft_posted *look_up_posted(struct weft_matcher *matcher, uint64_t tag,
					  const struct weft_source *source)
{
	struct weft_posted *oldest = NULL;

	WEFT_FOREACH(struct weft_posted_group, group, &matcher->groups, in_order) {
		if (oldest && oldest->rank < group->first_rank)
			break;
		struct weft_posted *found = oldest_in_group(matcher, group, tag, source);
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
		found = scan_posted(matcher, tag, source, WEFT_MATCH_SHALLOW, &saw_all);
	if (found || saw_all)
		return found;
	index_posted(matcher);
	found = look_up_posted(matcher, tag, source);
	return found ? found : scan_posted(matcher, tag, source, SIZE_MAX, &saw_all);
}
