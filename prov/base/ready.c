/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/ready.h"

void weft_ready_init(struct weft_ready_list *list)
{
	pthread_mutex_init(&list->mutex, NULL);
	weft_list_init(&list->marked);
	list->count = 0;
}

void weft_ready_destroy(struct weft_ready_list *list)
{
	pthread_mutex_destroy(&list->mutex);
}

static void unmark(struct weft_interest *interest)
{
	weft_list_remove(&interest->node);
	interest->list->count--;
	interest->marked = false;
}

struct weft_interest *weft_ready_take(struct weft_ready_list *list)
{
	pthread_mutex_lock(&list->mutex);
	struct weft_interest *interest =
		WEFT_CONTAINER(list->marked.next, struct weft_interest, node);
	unmark(interest);
	pthread_mutex_unlock(&list->mutex);
	return interest;
}

void weft_interest_mark(struct weft_interest *interest)
{
	struct weft_ready_list *list = interest->list;

	if (!list || interest->marked)
		return;
	pthread_mutex_lock(&list->mutex);
	if (!interest->marked) {
		weft_list_append(&list->marked, &interest->node);
		list->count++;
		interest->marked = true;
	}
	pthread_mutex_unlock(&list->mutex);
}

void weft_interests_add(struct weft_interest **chain, struct weft_interest *interest)
{
	interest->next = *chain;
	*chain = interest;
}

void weft_interests_remove(struct weft_interest **chain, struct weft_interest *interest)
{
	while (*chain != interest)
		chain = &(*chain)->next;
	*chain = interest->next;
	pthread_mutex_lock(&interest->list->mutex);
	if (interest->marked)
		unmark(interest);
	pthread_mutex_unlock(&interest->list->mutex);
}

WEFT_NOINLINE void weft_interests_mark(struct weft_interest *chain)
{
	for (; chain; chain = chain->next)
		weft_interest_mark(chain);
}
