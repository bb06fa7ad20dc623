/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Finds entries by a word, where searches are rare and entries are many, as for fi_cancel. To enter
 * and to leave are list operations. Only a search hashes the entries that are new since the last.
 */
#pragma once

#include "weft/base/hash.h"

struct weft_index_node {
	struct weft_list link;
	uint64_t key;
};

struct weft_index {
	struct weft_list recent;
	struct weft_hash hashed; /* Its count includes entries that have left. */
};

void weft_index_init(struct weft_index *index);
void weft_index_destroy(struct weft_index *index);

static inline void weft_index_add(struct weft_index *index, struct weft_index_node *node,
				  uint64_t key)
{
	node->key = key;
	weft_list_append(&index->recent, &node->link);
}

/* Does nothing to a node that has left already. */
static inline void weft_index_remove(struct weft_index_node *node)
{
	weft_list_remove(&node->link);
}

/* The oldest entry with this key, or with `after` the next. NULL if there is none. */
struct weft_index_node *weft_index_find(struct weft_index *index, uint64_t key,
					const struct weft_index_node *after);

/* The visitor may remove the entry that it is given. */
void weft_index_visit(struct weft_index *index,
		      void (*visit)(struct weft_index_node *node, void *argument), void *argument);

/* Fills in up to `most` entries, and returns how many. They are the oldest, as far as it knows. */
size_t weft_index_oldest(const struct weft_index *index, struct weft_index_node **nodes,
			 size_t most);
