/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Intrusive circular lists.
 * A node outside any list points at itself, so removing it is harmless.
 */
#ifndef WEFT_LIST_H
#define WEFT_LIST_H

#include "weft/compiler.h"

struct weft_list {
	struct weft_list *next, *prev;
};

static inline void weft_list_init(struct weft_list *list)
{
	list->next = list;
	list->prev = list;
}

static inline bool weft_list_empty(const struct weft_list *list)
{
	return list->next == list;
}

static inline bool weft_list_linked(const struct weft_list *node)
{
	return node->next != node;
}

static inline void weft_list_append(struct weft_list *list, struct weft_list *node)
{
	struct weft_list *last = list->prev;

	node->next = list;
	node->prev = last;
	last->next = node;
	list->prev = node;
}

/* For lists that are sets: a node that is a member already keeps its place. */
static inline void weft_list_include(struct weft_list *list, struct weft_list *node)
{
	if (!weft_list_linked(node))
		weft_list_append(list, node);
}

static inline void weft_list_remove(struct weft_list *node)
{
	node->prev->next = node->next;
	node->next->prev = node->prev;
	weft_list_init(node);
}

static inline void weft_list_move(struct weft_list *list, struct weft_list *node)
{
	weft_list_remove(node);
	weft_list_append(list, node);
}

#define WEFT_LIST_FIRST(list, type, member) \
	(weft_list_empty(list) ? NULL : WEFT_CONTAINER((list)->next, type, member))

/* The body may remove the current node, but no other. */
#define WEFT_LIST_FOREACH(node, list)                                                          \
	for (struct weft_list *node = (list)->next, *node##_next = node->next; node != (list); \
	     node = node##_next, node##_next = node->next)

#endif
