/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An intrusive, balanced tree of intervals, ordered by their starts and then by age. A user that
 * only wants an order leaves the ends at zero. A zeroed tree is empty.
 */
#pragma once

#include "weft/base/compiler.h"

struct weft_tree_node {
	uint64_t start, end; /* Set before insertion. */

	struct weft_tree_node *parent, *children[2];
	uint64_t min_end, max_end; /* Of the subtree. */
	int height;
};

struct weft_tree {
	struct weft_tree_node *root;
};

/* The bounds are inclusive. */
struct weft_tree_query {
	uint64_t min_start, max_start, min_end, max_end;
};

void weft_tree_insert(struct weft_tree *tree, struct weft_tree_node *node);
void weft_tree_remove(struct weft_tree *tree, struct weft_tree_node *node);

/* These give NULL if there is none. */
struct weft_tree_node *weft_tree_first(const struct weft_tree *tree);

/*
 * The last node that meets the query, and the one that does so before a given node. With only one
 * bound on the ends, each takes logarithmic time.
 */
struct weft_tree_node *weft_tree_last_match(const struct weft_tree *tree,
					    const struct weft_tree_query *query);
struct weft_tree_node *weft_tree_previous_match(struct weft_tree_node *node,
						const struct weft_tree_query *query);

/* Goes backwards. The body may remove the current node, but no other. */
#define WEFT_TREE_FOREACH(node, tree, query)                                                \
	for (struct weft_tree_node *node = weft_tree_last_match(tree, query), *node##_next; \
	     node && (node##_next = weft_tree_previous_match(node, query), true);           \
	     node = node##_next)
