/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/poller.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "weft/base/log.h"

int weft_poller_open(struct weft_poller *poller)
{
	poller->fd = epoll_create1(EPOLL_CLOEXEC);
	return poller->fd < 0 ? weft_failed(FI_LOG_CORE, "epoll_create1") : 0;
}

WEFT_HOT struct weft_watch *weft_poller_next(struct weft_poller *poller)
{
	struct epoll_event event;

	/* libc's wrapper is a cancellation point, and the caller holds a lock. */
	if (syscall(SYS_epoll_pwait, poller->fd, &event, 1, 0, NULL, 0) != 1)
		return NULL;
	struct weft_watch *watch = event.data.ptr;
	watch->events = event.events;
	return watch;
}

size_t weft_poller_harvest(struct weft_poller *poller, struct weft_watch **watches)
{
	struct epoll_event events[WEFT_WATCHES_AT_ONCE];
	long count = syscall(SYS_epoll_pwait, poller->fd, events, WEFT_COUNT(events), 0, NULL, 0);

	for (long i = 0; i < count; i++)
		watches[i] = events[i].data.ptr;
	return count < 0 ? 0 : (size_t)count;
}

int weft_watch_for(struct weft_watch *watch, struct weft_poller *poller, weft_watch_fn *serve,
		   int fd, uint32_t events)
{
	struct epoll_event event = {.events = events, .data.ptr = watch};

	if (epoll_ctl(poller->fd, watch->poller ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, fd, &event))
		return weft_failed(FI_LOG_CORE, "epoll_ctl");
	*watch = (struct weft_watch){.poller = poller, .serve = serve, .fd = fd};
	return 0;
}

int weft_watch_start(struct weft_watch *watch, struct weft_poller *poller, weft_watch_fn *serve,
		     int fd)
{
	watch->poller = NULL;
	return weft_watch_for(watch, poller, serve, fd, EPOLLIN);
}

void weft_watch_stop(struct weft_watch *watch)
{
	/* Closing would not do: a forked child's copy keeps a descriptor in the set. */
	if (watch->poller)
		epoll_ctl(watch->poller->fd, EPOLL_CTL_DEL, watch->fd, NULL);
	watch->poller = NULL;
}

int weft_fd_set_nonblocking(int fd)
{
	int flags = fcntl(fd, F_GETFL);

	if (flags < 0 || fcntl(fd, F_SETFL, flags | O_NONBLOCK))
		return weft_failed(FI_LOG_CORE, "fcntl");
	return 0;
}

void weft_fd_close(int fd)
{
	if (fd >= 0)
		close(fd);
}
