/* SPDX-License-Identifier: BSD-2-Clause */
/* The tree of intervals, against a model that looks at every node. */
#include "weft/base/tree.h"

#include <criterion/criterion.h>
#include <stdlib.h>

enum {
	SLOTS = 300,
	SPAN = 100
};

static struct slot {
	struct weft_tree_node node;
	unsigned age; /* Zero while it is not in the tree. */
} slots[SLOTS];

static struct weft_tree tree;
static unsigned seed = 1;

static uint64_t below(uint64_t limit)
{
	return (uint64_t)rand_r(&seed) % limit;
}

static bool precedes(const struct slot *one, const struct slot *other)
{
	return one->node.start != other->node.start ? one->node.start < other->node.start
						    : one->age < other->age;
}

static bool meets(const struct slot *slot, const struct weft_tree_query *query)
{
	return slot->age && slot->node.start >= query->min_start &&
	       slot->node.start <= query->max_start && slot->node.end >= query->min_end &&
	       slot->node.end <= query->max_end;
}

static void toggle(struct slot *slot)
{
	static unsigned insertions;

	if (slot->age) {
		weft_tree_remove(&tree, &slot->node);
		slot->age = 0;
		return;
	}
	slot->node.start = below(SPAN);
	slot->node.end = slot->node.start + (below(SPAN) >> below(6));
	slot->age = ++insertions;
	weft_tree_insert(&tree, &slot->node);
}

static bool is_balanced(const struct weft_tree_node *node)
{
	int left = node->children[0] ? node->children[0]->height : 0;
	int right = node->children[1] ? node->children[1]->height : 0;

	return abs(left - right) < 2 && node->height == 1 + (left > right ? left : right);
}

static void check_shape(void)
{
	const struct slot *first = NULL;
	bool balanced = true;

	for (const struct slot *slot = slots; slot < slots + SLOTS; slot++) {
		balanced &= !slot->age || is_balanced(&slot->node);
		if (slot->age && (!first || precedes(slot, first)))
			first = slot;
	}
	cr_assert(balanced && weft_tree_first(&tree) == (first ? &first->node : NULL));
}

/* Removes some of what it finds, as it goes. */
static void check_query(const struct weft_tree_query *query)
{
	struct slot last = {.node.start = UINT64_MAX};
	size_t left = 0;

	for (size_t i = 0; i < SLOTS; i++)
		left += meets(&slots[i], query);
	WEFT_TREE_FOREACH(node, &tree, query) {
		struct slot *slot = WEFT_CONTAINER(node, struct slot, node);

		cr_assert(meets(slot, query) && precedes(slot, &last));
		last = *slot;
		left--;
		if (!below(50))
			toggle(slot);
	}
	cr_assert_eq(left, 0);
}

Test(tree, random_changes_keep_it_balanced_and_queries_miss_nothing)
{
	for (int step = 0; step < 10000; step++) {
		uint64_t start = below(SPAN), end = below(SPAN);

		toggle(&slots[below(SLOTS)]);
		check_shape();
		check_query(&(struct weft_tree_query){start, start + below(SPAN), end,
						      end + below(SPAN)});
	}
}
