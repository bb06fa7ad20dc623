/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A thread that unmaps watched pages waits in the kernel until the monitor has read the event, and
 * may hold the allocator's lock meanwhile. So the monitor only appends to a fixed log, and nothing
 * allocates or frees under its mutex.
 *
 * Ranges are registered for write protection, which is never switched on. That brings the events
 * and no page faults, and an unprivileged process may do it.
 */
#include "weft/mem/monitor.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "weft/base/log.h"
#include "weft/base/thread.h"

#define LOG_SIZE 256

/* Linux 5.11 */
#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif

static const struct weft_range everything = {0, UINTPTR_MAX};

static pthread_mutex_t start_mutex = PTHREAD_MUTEX_INITIALIZER;
static bool start_tried, fork_handled;
static int start_error;
static _Atomic int events_fd = -1;

/* Held from reading an event to logging it, so that no reader can come in between. */
static pthread_mutex_t log_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct weft_range changes[LOG_SIZE];
static uint64_t change_count;

static void log_change(struct weft_range range)
{
	changes[change_count++ % LOG_SIZE] = range;
}

static void log_event(const struct uffd_msg *event)
{
	if (event->event == UFFD_EVENT_REMAP)
		log_change((struct weft_range){event->arg.remap.from,
					       event->arg.remap.from + event->arg.remap.len});
	else
		log_change((struct weft_range){event->arg.remove.start, event->arg.remove.end});
}

static void *read_events(void *unused)
{
	struct pollfd events = {.fd = events_fd, .events = POLLIN};
	struct uffd_msg event;

	while (!(events.revents & POLLNVAL)) {
		poll(&events, 1, -1);
		pthread_mutex_lock(&log_mutex);
		if (read(events.fd, &event, sizeof(event)) == sizeof(event))
			log_event(&event);
		pthread_mutex_unlock(&log_mutex);
	}
	return unused;
}

/* Before Linux 5.12, a parent that writes to a pinned page after a fork leaves it to the child. */
static void after_fork_in_parent(void)
{
	pthread_mutex_lock(&log_mutex);
	log_change(everything);
	pthread_mutex_unlock(&log_mutex);
}

/* The child has neither the thread nor the registrations, and starts afresh if it needs to. */
static void after_fork_in_child(void)
{
	pthread_mutex_init(&start_mutex, NULL);
	pthread_mutex_init(&log_mutex, NULL);
	if (events_fd >= 0)
		close(events_fd);
	events_fd = -1;
	start_tried = false;
	log_change(everything);
}

static int open_events(void)
{
	struct uffdio_api api = {.api = UFFD_API,
				 .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
					     UFFD_FEATURE_EVENT_REMAP};
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);

	/* Kernels before 5.11 lack the last flag. */
	if (fd < 0 && errno == EINVAL)
		fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);
	if (fd < 0)
		return -errno;
	if (!ioctl(fd, UFFDIO_API, &api) && api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP)
		return fd;
	close(fd);
	return -ENOTSUP;
}

static int start(void)
{
	pthread_t thread;

	if (!fork_handled && pthread_atfork(NULL, after_fork_in_parent, after_fork_in_child))
		return ENOMEM;
	fork_handled = true;
	int status = open_events();
	if (status < 0)
		return -status;
	events_fd = status;
	status = weft_thread_start(&thread, "weft-monitor", read_events, NULL);
	if (!status)
		return pthread_detach(thread);
	close(events_fd);
	events_fd = -1;
	return -status;
}

int weft_monitor_start(void)
{
	pthread_mutex_lock(&start_mutex);
	if (!start_tried)
		start_error = start();
	if (!start_tried && start_error)
		weft_info(FI_LOG_MR,
			  "no userfaultfd (%s), so buffers are registered anew for each use",
			  strerror(start_error));
	start_tried = true;
	int error = start_error;
	pthread_mutex_unlock(&start_mutex);
	return error;
}

/* Whole mappings are registered: a part would be split off, and make mremap refuse the whole. */
bool weft_monitor_watch(struct weft_range *range)
{
	struct weft_range mappings = *range;
	struct uffdio_register request = {.mode = UFFDIO_REGISTER_MODE_WP};

	if (weft_monitor_start() || !weft_find_anonymous_mappings(&mappings))
		return false;
	request.range = (struct uffdio_range){mappings.start, mappings.end - mappings.start};
	/* Look again: another thread may have replaced a neighbour before it was watched. */
	return !ioctl(events_fd, UFFDIO_REGISTER, &request) && weft_find_anonymous_mappings(range);
}

/*
 * An unmapping is reported after the fact, and by then another thread may have been given the same
 * address. The kernel refuses even an empty request with EAGAIN for just that time.
 */
bool weft_monitor_settled(void)
{
	return events_fd < 0 ||
	       !ioctl(events_fd, UFFDIO_WRITEPROTECT, &(struct uffdio_writeprotect){0}) ||
	       errno != EAGAIN;
}

bool weft_monitor_next(uint64_t *cursor, struct weft_range *changed)
{
	pthread_mutex_lock(&log_mutex);
	uint64_t behind = change_count - *cursor;
	if (behind > LOG_SIZE) {
		*changed = everything;
		*cursor = change_count;
	} else if (behind) {
		*changed = changes[(*cursor)++ % LOG_SIZE];
	}
	pthread_mutex_unlock(&log_mutex);
	return behind;
}
