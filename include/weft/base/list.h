/* SPDX-License-Identifier: BSD-2-Clause */
/* Intrusive circular lists. A node in no list points at itself, so removing it is harmless. */
#pragma once

#include "weft/base/compiler.h"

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

static inline void *weft_list_entry(const struct weft_list *list, struct weft_list *node,
				    size_t offset)
{
	return node == list ? NULL : (char *)node - offset;
}

/* The body of either loop may remove the current entry or node, but no other. */
#define WEFT_FOREACH(type, entry, list, member)                                                 \
	for (type *entry = weft_list_entry(list, (list)->next, offsetof(type, member)),         \
		  *entry##_next;                                                                \
	     entry &&                                                                           \
	     (entry##_next = weft_list_entry(list, entry->member.next, offsetof(type, member)), \
	     true);                                                                             \
	     entry = entry##_next)

#define WEFT_LIST_FOREACH(node, list)                                                          \
	for (struct weft_list *node = (list)->next, *node##_next = node->next; node != (list); \
	     node = node##_next, node##_next = node->next)
