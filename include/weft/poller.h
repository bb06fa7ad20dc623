/* SPDX-License-Identifier: BSD-2-Clause */
/* Many descriptors behind one, which is readable while any of them is. */
#ifndef WEFT_POLLER_H
#define WEFT_POLLER_H

#include "weft/compiler.h"

struct weft_poller {
	int fd;
};

/* Tells whoever polls which layer a ready descriptor belongs to. */
enum weft_watch_kind {
	WEFT_WATCH_TIMER,
	WEFT_WATCH_SHM_LISTENER,
	WEFT_WATCH_SHM_CALLER,
	WEFT_WATCH_SHM_LINK,
	WEFT_WATCH_VERBS_LISTENER,
	WEFT_WATCH_VERBS_CONNECTIONS,
	WEFT_WATCH_VERBS_COMPLETIONS,
};

struct weft_watch {
	struct weft_poller *poller; /* NULL while the descriptor is not being watched. */
	enum weft_watch_kind kind;
	int fd;
};

int weft_poller_open(struct weft_poller *poller);
void weft_poller_close(struct weft_poller *poller);

/*
 * A ready watch, or NULL; ready ones take turns. A watch stays ready until it is served. They come
 * singly because handling one may free another.
 */
struct weft_watch *weft_poller_next(struct weft_poller *poller);

int weft_watch_start(struct weft_watch *watch, struct weft_poller *poller,
		     enum weft_watch_kind kind, int fd);

/* Leaves the descriptor open. Does nothing to a zeroed or stopped watch. */
void weft_watch_stop(struct weft_watch *watch);

int weft_fd_set_nonblocking(int fd);

/* Does nothing to a negative descriptor. */
void weft_fd_close(int fd);

#endif
