/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/core/eq.h"

#include <stdlib.h>
#include <string.h>

#include "weft/base/log.h"

void weft_eq_init(struct weft_eq *eq)
{
	pthread_mutex_init(&eq->mutex, NULL);
	weft_list_init(&eq->queue);
	pthread_mutex_init(&eq->sources_mutex, NULL);
	weft_list_init(&eq->sources);
}

void weft_eq_drop(struct weft_eq *eq, struct weft_event *event)
{
	weft_list_remove(&event->node);
	weft_tree_remove(&eq->by_fid, &event->by_fid);
	fi_freeinfo(event->info);
	free(event);
}

void weft_eq_destroy(struct weft_eq *eq)
{
	WEFT_FOREACH(struct weft_event, event, &eq->queue, node)
		weft_eq_drop(eq, event);
	pthread_mutex_destroy(&eq->mutex);
	pthread_mutex_destroy(&eq->sources_mutex);
}

int weft_eq_push(struct weft_eq *eq, const struct weft_event *event, const void *data)
{
	struct weft_event *copy = malloc(sizeof(*copy) + event->length);

	if (!copy)
		return weft_refuse(FI_ENOMEM, FI_LOG_EQ, "no memory for an event");
	*copy = *event;
	copy->by_fid = (struct weft_tree_node){.start = (uintptr_t)event->fid};
	if (event->length)
		memcpy(copy->data, data, event->length);
	pthread_mutex_lock(&eq->mutex);
	weft_list_append(&eq->queue, &copy->node);
	weft_tree_insert(&eq->by_fid, &copy->by_fid);
	pthread_mutex_unlock(&eq->mutex);
	weft_interest_mark(&eq->waitable.interest);
	if (eq->waitq)
		weft_waitq_wake(eq->waitq);
	return 0;
}

void weft_eq_forget(struct weft_eq *eq, const struct fid *fid)
{
	struct weft_tree_query about_it = {(uintptr_t)fid, (uintptr_t)fid, 0, 0};

	pthread_mutex_lock(&eq->mutex);
	WEFT_TREE_FOREACH(node, &eq->by_fid, &about_it)
		weft_eq_drop(eq, WEFT_CONTAINER(node, struct weft_event, by_fid));
	pthread_mutex_unlock(&eq->mutex);
}
