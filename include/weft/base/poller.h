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
	uint32_t events; /* Those for which weft_poller_next has given it. */
};

int weft_poller_open(struct weft_poller *poller);

/*
 * A ready watch, or NULL; ready ones take turns. The caller must serve it, as it may be ready only
 * once. They come singly because handling one may free another.
 */
struct weft_watch *weft_poller_next(struct weft_poller *poller);

/* For those who free no watch meanwhile: gives up to WEFT_WATCHES_AT_ONCE, and their count. */
#define WEFT_WATCHES_AT_ONCE 64
size_t weft_poller_harvest(struct weft_poller *poller, struct weft_watch **watches);

int weft_watch_start(struct weft_watch *watch, struct weft_poller *poller, weft_watch_fn *serve,
		     int fd);

/* The same for other epoll events than EPOLLIN. On a watch that has started, it replaces them. */
int weft_watch_for(struct weft_watch *watch, struct weft_poller *poller, weft_watch_fn *serve,
		   int fd, uint32_t events);

/* Leaves the descriptor open. Does nothing to a zeroed or stopped watch. */
void weft_watch_stop(struct weft_watch *watch);

int weft_fd_set_nonblocking(int fd);

/* Does nothing to a negative descriptor. */
void weft_fd_close(int fd);
