/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A thread that unmaps watched pages waits in the kernel until the monitor has read the event, and
 * may hold the allocator's lock meanwhile. So the monitor only appends to a fixed log, and nothing
 * allocates or frees under its mutex.
 *
 * Mappings are registered for write protection, which is never switched on. That brings the events
 * and no page faults, and an unprivileged process may do it. resident.h serves kernels without it.
 */
#include "weft/mem/monitor.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "weft/base/log.h"
#include "weft/base/thread.h"
#include "weft/mem/resident.h"

#define LOG_SIZE 256

/* Linux 5.11 */
#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif

/* Linux 6.7. With it, any file's mappings can be registered. */
#ifndef UFFD_FEATURE_WP_ASYNC
#define UFFD_FEATURE_WP_ASYNC (1 << 15)
#endif

static const struct weft_range everything = {0, UINTPTR_MAX};

static pthread_mutex_t start_mutex = PTHREAD_MUTEX_INITIALIZER;
static bool start_tried, fork_handled;
static int start_error;
static _Atomic int events_fd = -1;
static bool has_write_protection;

/* Held from reading an event to logging it, so that no reader can come in between. */
static pthread_mutex_t log_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct weft_range changes[LOG_SIZE];
static _Atomic uint64_t change_count;
static struct weft_resident resident;

static void log_change(struct weft_range range)
{
	changes[change_count++ % LOG_SIZE] = range;
}

/* Copying a mapping, as for a witness, is reported as a move of no pages. */
static struct weft_range range_of(const struct uffd_msg *event)
{
	switch (event->event) {
	case UFFD_EVENT_REMAP:
		return (struct weft_range){event->arg.remap.from,
					   event->arg.remap.from + event->arg.remap.len};
	case UFFD_EVENT_PAGEFAULT:
		return (struct weft_range){event->arg.pagefault.address,
					   event->arg.pagefault.address + 1};
	default:
		return (struct weft_range){event->arg.remove.start, event->arg.remove.end};
	}
}

static void give_up_resident_pages(void)
{
	if (resident.count)
		log_change(everything);
	weft_resident_clear(&resident, events_fd);
}

/* Pages stay registered if they were moved, or a file was mapped over their neighbours. */
static void unregister_strays(const struct uffd_msg *event)
{
	if (event->event == UFFD_EVENT_REMAP)
		weft_resident_unregister(
			events_fd, (struct weft_range){event->arg.remap.to,
						       event->arg.remap.to + event->arg.remap.len});
	else if (event->event != UFFD_EVENT_UNMAP)
		weft_resident_unregister(events_fd, range_of(event));
}

static void take_event(void)
{
	struct uffd_msg event;

	give_up_resident_pages();
	if (read(events_fd, &event, sizeof(event)) != sizeof(event))
		return;
	struct weft_range changed = range_of(&event);
	if (changed.start < changed.end)
		log_change(changed);
	if (!has_write_protection)
		unregister_strays(&event);
}

static void *read_events(void *unused)
{
	struct pollfd events = {.fd = events_fd, .events = POLLIN};

	while (!(events.revents & POLLNVAL)) {
		if (poll(&events, 1, -1) <= 0)
			continue;
		pthread_mutex_lock(&log_mutex);
		take_event();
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
	weft_resident_clear(&resident, events_fd);
	log_change(everything);
}

static bool agree_on_features(int fd, uint64_t extra)
{
	struct uffdio_api api = {.api = UFFD_API,
				 .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
					     UFFD_FEATURE_EVENT_REMAP | extra};

	if (ioctl(fd, UFFDIO_API, &api))
		return false;
	has_write_protection = api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP;
	return true;
}

static int open_events(void)
{
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);

	/* Kernels before 5.11 lack the last flag. */
	if (fd < 0 && errno == EINVAL)
		fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);
	if (fd < 0)
		return -errno;
	if (agree_on_features(fd, UFFD_FEATURE_WP_ASYNC) || agree_on_features(fd, 0))
		return fd;
	close(fd);
	return -ENOTSUP;
}

/* Valgrind runs no other thread during munmap, which would wait for ours for ever. */
static bool is_under_valgrind(void)
{
	const char *preloaded = getenv("LD_PRELOAD");

	return preloaded && strstr(preloaded, "/vgpreload_core-");
}

static int start(void)
{
	pthread_t thread;

	if (is_under_valgrind())
		return EDEADLK;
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

static void warn_of_no_cache(int error)
{
	if (error == EDEADLK)
		weft_warn(FI_LOG_MR, "under Valgrind there is no registration cache: long messages "
				     "are copied or registered anew");
	else
		weft_warn(FI_LOG_MR,
			  "userfaultfd is denied (%s), so there is no registration cache: long "
			  "messages are copied or registered anew; weft_info says what to do",
			  strerror(error));
}

int weft_monitor_start(void)
{
	pthread_mutex_lock(&start_mutex);
	if (!start_tried)
		start_error = start();
	if (!start_tried && start_error)
		warn_of_no_cache(start_error);
	start_tried = true;
	int error = start_error;
	pthread_mutex_unlock(&start_mutex);
	return error;
}

enum weft_backing weft_monitor_reach(void)
{
	return has_write_protection ? WEFT_SHARED : WEFT_ANONYMOUS;
}

/* Whole mappings are registered: a part would be split off, and make mremap refuse the whole. */
static bool watch_mappings(struct weft_range buffer, struct weft_mappings *mappings)
{
	struct weft_range whole = mappings->range;
	struct uffdio_register request = {.range = {whole.start, whole.end - whole.start},
					  .mode = UFFDIO_REGISTER_MODE_WP};

	if (ioctl(events_fd, UFFDIO_REGISTER, &request))
		return false;
	/* Look again: another thread may have replaced a neighbour before it was watched. */
	*mappings = weft_find_mappings(buffer);
	return mappings->backing != WEFT_UNWATCHABLE;
}

static bool watch_resident_pages(struct weft_range pages)
{
	pthread_mutex_lock(&log_mutex);
	if (resident.count == WEFT_RESIDENT_RANGES)
		give_up_resident_pages();
	bool added = weft_resident_add(&resident, events_fd, pages);
	pthread_mutex_unlock(&log_mutex);
	return added;
}

bool weft_monitor_watch(struct weft_range buffer, struct weft_mappings *mappings)
{
	if (has_write_protection)
		return watch_mappings(buffer, mappings);
	mappings->range = weft_range_pages(buffer);
	return watch_resident_pages(mappings->range);
}

/*
 * An unmapping is reported after the fact, and by then another thread may have been given the same
 * address. The kernel refuses even an empty request with EAGAIN for just that time.
 */
bool weft_monitor_settled(void)
{
	return events_fd < 0 || !ioctl(events_fd, UFFDIO_ZEROPAGE, &(struct uffdio_zeropage){0}) ||
	       errno != EAGAIN;
}

uint64_t weft_monitor_end(void)
{
	return atomic_load_explicit(&change_count, memory_order_relaxed);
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
