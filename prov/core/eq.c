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

void weft_event_free(struct weft_event *event)
{
	weft_list_remove(&event->node);
	fi_freeinfo(event->info);
	free(event);
}

void weft_eq_destroy(struct weft_eq *eq)
{
	WEFT_FOREACH(struct weft_event, event, &eq->queue, node)
		weft_event_free(event);
	pthread_mutex_destroy(&eq->mutex);
	pthread_mutex_destroy(&eq->sources_mutex);
	free(eq);
}

int weft_eq_push(struct weft_eq *eq, const struct weft_event *event, const void *data)
{
	struct weft_event *copy = malloc(sizeof(*copy) + event->length);

	if (!copy)
		return weft_refuse(FI_ENOMEM, FI_LOG_EQ, "no memory for an event");
	*copy = *event;
	if (event->length)
		memcpy(copy->data, data, event->length);
	pthread_mutex_lock(&eq->mutex);
	weft_list_append(&eq->queue, &copy->node);
	pthread_mutex_unlock(&eq->mutex);
	if (eq->waitq)
		weft_waitq_wake(eq->waitq);
	return 0;
}

void weft_eq_forget(struct weft_eq *eq, const struct fid *fid)
{
	pthread_mutex_lock(&eq->mutex);
	WEFT_FOREACH(struct weft_event, event, &eq->queue, node)
		if (event->fid == fid)
			weft_event_free(event);
	pthread_mutex_unlock(&eq->mutex);
}
