/* SPDX-License-Identifier: BSD-2-Clause */
/* Event queues. One has its own lock, as it serves several domains. */
#pragma once

#include "weft/base/tree.h"
#include "weft/core/completion.h"
#include "weft/core/operation.h"
#include "weft/core/wait.h"

struct weft_event {
	struct weft_list node;
	struct weft_tree_node by_fid;
	uint32_t type;
	bool written; /* By the application, so `data` is the whole entry. */
	struct fid *fid;
	struct fi_info *info; /* Owned until the event is read. */
	struct weft_failure failure;
	size_t length;
	uint8_t data[];
};

struct weft_eq {
	struct fid_eq fid;
	struct weft_fabric *fabric;
	pthread_mutex_t mutex;
	struct weft_list queue;
	struct weft_tree by_fid;
	struct weft_waitq *waitq; /* May be NULL. */

	pthread_mutex_t sources_mutex; /* Taken before any worker's lock. */
	struct weft_list sources;
	struct weft_waitable waitable;
	uint8_t last_error_data[WEFT_CONNECTION_DATA_SIZE];
	atomic_size_t users;
};

void weft_eq_init(struct weft_eq *eq);
void weft_eq_destroy(struct weft_eq *eq);

/* Queues a copy of the event, followed by event->length bytes of data. */
int weft_eq_push(struct weft_eq *eq, const struct weft_event *event, const void *data);

/* Drops the events about an object that is being closed. */
void weft_eq_forget(struct weft_eq *eq, const struct fid *fid);

/* Unlinks and frees an event. The caller holds the mutex. */
void weft_eq_drop(struct weft_eq *eq, struct weft_event *event);
