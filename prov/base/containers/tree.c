/* SPDX-License-Identifier: BSD-2-Clause */
/* An AVL tree. Each node sums up the ends below it, so that a search can skip whole subtrees. */
#include "weft/base/tree.h"

enum side {
	LEFT,
	RIGHT
};

static int height_of(const struct weft_tree_node *node)
{
	return node ? node->height : 0;
}

static void sum_up(struct weft_tree_node *node)
{
	node->min_end = node->max_end = node->end;
	node->height = 1;
	for (int side = LEFT; side <= RIGHT; side++) {
		const struct weft_tree_node *child = node->children[side];

		if (!child)
			continue;
		node->min_end = weft_min(node->min_end, child->min_end);
		node->max_end = weft_max(node->max_end, child->max_end);
		if (child->height >= node->height)
			node->height = child->height + 1;
	}
}

static void set_child(struct weft_tree_node *parent, int side, struct weft_tree_node *child)
{
	parent->children[side] = child;
	if (child)
		child->parent = parent;
}

/* Hangs the heir, which may be NULL, where the node hangs. */
static void replace(struct weft_tree *tree, const struct weft_tree_node *node,
		    struct weft_tree_node *heir)
{
	struct weft_tree_node *parent = node->parent;

	*(parent ? &parent->children[parent->children[RIGHT] == node] : &tree->root) = heir;
	if (heir)
		heir->parent = parent;
}

/* Lifts the child on that side above the node, and returns it. */
static struct weft_tree_node *lift(struct weft_tree *tree, struct weft_tree_node *node, int side)
{
	struct weft_tree_node *child = node->children[side];

	replace(tree, node, child);
	set_child(node, side, child->children[!side]);
	set_child(child, !side, node);
	sum_up(node);
	sum_up(child);
	return child;
}

static void rebalance_from(struct weft_tree *tree, struct weft_tree_node *node)
{
	for (; node; node = node->parent) {
		int side = height_of(node->children[RIGHT]) > height_of(node->children[LEFT]);
		struct weft_tree_node *taller = node->children[side];

		if (!taller || taller->height - height_of(node->children[!side]) < 2) {
			sum_up(node);
			continue;
		}
		if (taller->children[!side] &&
		    taller->children[!side]->height > height_of(taller->children[side]))
			lift(tree, taller, !side);
		node = lift(tree, node, side);
	}
}

void weft_tree_insert(struct weft_tree *tree, struct weft_tree_node *node)
{
	struct weft_tree_node **link = &tree->root;

	node->parent = node->children[LEFT] = node->children[RIGHT] = NULL;
	while (*link) {
		node->parent = *link;
		link = &(*link)->children[node->start >= (*link)->start];
	}
	*link = node;
	rebalance_from(tree, node);
}

static struct weft_tree_node *leftmost(struct weft_tree_node *node)
{
	while (node->children[LEFT])
		node = node->children[LEFT];
	return node;
}

void weft_tree_remove(struct weft_tree *tree, struct weft_tree_node *node)
{
	if (!node->children[LEFT] || !node->children[RIGHT]) {
		replace(tree, node, node->children[!node->children[LEFT]]);
		rebalance_from(tree, node->parent);
		return;
	}
	struct weft_tree_node *heir = leftmost(node->children[RIGHT]);
	struct weft_tree_node *lowest_change = heir->parent == node ? heir : heir->parent;

	replace(tree, heir, heir->children[RIGHT]);
	replace(tree, node, heir);
	set_child(heir, LEFT, node->children[LEFT]);
	set_child(heir, RIGHT, node->children[RIGHT]);
	rebalance_from(tree, lowest_change);
}

struct weft_tree_node *weft_tree_first(const struct weft_tree *tree)
{
	return tree->root ? leftmost(tree->root) : NULL;
}

static bool may_hold_match(const struct weft_tree_node *subtree,
			   const struct weft_tree_query *query)
{
	return subtree && subtree->max_end >= query->min_end && subtree->min_end <= query->max_end;
}

static struct weft_tree_node *last_candidate(struct weft_tree_node *node,
					     const struct weft_tree_query *query)
{
	while (node->start <= query->max_start && may_hold_match(node->children[RIGHT], query))
		node = node->children[RIGHT];
	return node;
}

static struct weft_tree_node *previous_candidate(struct weft_tree_node *node,
						 const struct weft_tree_query *query)
{
	if (may_hold_match(node->children[LEFT], query))
		return last_candidate(node->children[LEFT], query);
	while (node->parent && node->parent->children[LEFT] == node)
		node = node->parent;
	return node->parent;
}

static struct weft_tree_node *match_from(struct weft_tree_node *node,
					 const struct weft_tree_query *query)
{
	for (; node && node->start >= query->min_start; node = previous_candidate(node, query))
		if (node->start <= query->max_start && node->end >= query->min_end &&
		    node->end <= query->max_end)
			return node;
	return NULL;
}

struct weft_tree_node *weft_tree_last_match(const struct weft_tree *tree,
					    const struct weft_tree_query *query)
{
	return tree->root ? match_from(last_candidate(tree->root, query), query) : NULL;
}

struct weft_tree_node *weft_tree_previous_match(struct weft_tree_node *node,
						const struct weft_tree_query *query)
{
	return match_from(previous_candidate(node, query), query);
}
