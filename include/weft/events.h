/* SPDX-License-Identifier: BSD-2-Clause */
/* The contents of an event queue. It has its own lock, as it serves several domains. */
#ifndef WEFT_EVENTS_H
#define WEFT_EVENTS_H

#include "weft/completion.h"

struct weft_event {
	struct weft_list node;
	uint32_t type;
	bool written; /* By the application, so `data` is the whole entry. */
	struct fid *fid;
	struct fi_info *info; /* Owned until the event is read. */
	struct weft_failure failure;
	size_t length;
	uint8_t data[];
};

struct weft_events {
	pthread_mutex_t mutex;
	struct weft_list queue;
	struct weft_alarm *alarm; /* May be NULL. */
};

void weft_events_init(struct weft_events *events, struct weft_alarm *alarm);
void weft_events_destroy(struct weft_events *events);

/* Queues a copy of the event, followed by event->length bytes of data. */
int weft_events_push(struct weft_events *events, const struct weft_event *event, const void *data);

/* Drops the events about an object that is being closed. */
void weft_events_forget(struct weft_events *events, const struct fid *fid);

/* Unlinks and frees an event. The caller holds the mutex. */
void weft_event_free(struct weft_event *event);

#endif
