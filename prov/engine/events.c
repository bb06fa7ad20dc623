/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/events.h"

#include <stdlib.h>
#include <string.h>

#include "weft/log.h"

void weft_events_init(struct weft_events *events, struct weft_alarm *alarm)
{
	pthread_mutex_init(&events->mutex, NULL);
	weft_list_init(&events->queue);
	events->alarm = alarm;
}

void weft_event_free(struct weft_event *event)
{
	weft_list_remove(&event->node);
	fi_freeinfo(event->info);
	free(event);
}

void weft_events_destroy(struct weft_events *events)
{
	WEFT_LIST_FOREACH(node, &events->queue)
		weft_event_free(WEFT_CONTAINER(node, struct weft_event, node));
	pthread_mutex_destroy(&events->mutex);
}

int weft_events_push(struct weft_events *events, const struct weft_event *event, const void *data)
{
	struct weft_event *copy = malloc(sizeof(*copy) + event->length);

	if (!copy)
		return weft_refuse(FI_ENOMEM, FI_LOG_EQ, "no memory for an event");
	*copy = *event;
	if (event->length)
		memcpy(copy->data, data, event->length);
	pthread_mutex_lock(&events->mutex);
	weft_list_append(&events->queue, &copy->node);
	pthread_mutex_unlock(&events->mutex);
	if (events->alarm)
		weft_alarm_ring(events->alarm);
	return 0;
}

void weft_events_forget(struct weft_events *events, const struct fid *fid)
{
	pthread_mutex_lock(&events->mutex);
	WEFT_LIST_FOREACH(node, &events->queue) {
		struct weft_event *event = WEFT_CONTAINER(node, struct weft_event, node);

		if (event->fid == fid)
			weft_event_free(event);
	}
	pthread_mutex_unlock(&events->mutex);
}
