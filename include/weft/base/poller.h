/* SPDX-License-Identifier: BSD-2-Clause */
/* Many descriptors behind one, which is readable while any of them is. */
#pragma once

#include "weft/base/compiler.h"

struct weft_poller {
	int fd;
};

struct weft_watch;

/* Serves a ready descriptor. Returns true if it has filled in an event for whoever polls. */
typedef bool weft_watch_fn(struct weft_watch *watch, void *event);

struct weft_watch {
	struct weft_poller *poller; /* NULL while the descriptor is not being watched. */
	weft_watch_fn *serve;
	int fd;
};

int weft_poller_open(struct weft_poller *poller);

/*
 * A ready watch, or NULL; ready ones take turns. A watch stays ready until it is served. They come
 * singly because handling one may free another.
 */
struct weft_watch *weft_poller_next(struct weft_poller *poller);

int weft_watch_start(struct weft_watch *watch, struct weft_poller *poller, weft_watch_fn *serve,
		     int fd);

/* Leaves the descriptor open. Does nothing to a zeroed or stopped watch. */
void weft_watch_stop(struct weft_watch *watch);

int weft_fd_set_nonblocking(int fd);

/* Does nothing to a negative descriptor. */
void weft_fd_close(int fd);
