/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The monitor's two threads, and when they run. The *reader* takes the kernel's events, and must
 * never allocate, free or wait. The *collector* does all else: it has clients unpin what they have
 * lost, and disarms what holds nothing any more.
 */
#include <errno.h>
#include <poll.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "internal.h"
#include "weft/base/clock.h"
#include "weft/base/lock.h"
#include "weft/base/log.h"
#include "weft/base/poller.h"
#include "weft/base/settings.h"
#include "weft/base/thread.h"

/* A mapping that has just lost its last entry often gets another at once. */
#define SWEEP_DELAY_MS 200

static struct monitor {
	pthread_mutex_t clients_mutex; /* Held while they collect. */
	struct weft_list clients;

	pthread_mutex_t users_mutex; /* Guards the rest. The collector never takes it. */
	size_t users;
	enum weft_monitor_obstacle lasting_obstacle;
	int lasting_error;
	pthread_t reader, collector;
	int reader_fd; /* An eventfd that ends the reader. */
	sem_t collector_is_ready;
	atomic_bool is_stopping;
} monitor;

static void *read_events(void *unused)
{
	struct pollfd fds[] = {{.fd = weft_uffd.fd, .events = POLLIN},
			       {.fd = monitor.reader_fd, .events = POLLIN}};

	while (!fds[1].revents && !(fds[0].revents & POLLNVAL))
		if (poll(fds, WEFT_COUNT(fds), -1) > 0 && fds[0].revents)
			weft_entries_take_event();
	/* Takes over the descriptor from stop_reader, whose write is the counterpart. */
	if (fds[1].revents)
		eventfd_read(monitor.reader_fd, &(eventfd_t){0});
	/* Joining this thread may unmap a stack, and nobody would read that event. */
	weft_uffd_close();
	return unused;
}

/* Returns whether anything is left to sweep. */
static bool collect(void)
{
	eventfd_read(weft_entries.collector_fd, &(eventfd_t){0});
	pthread_mutex_lock(&weft_entries.mutex);
	size_t closings = weft_entries.gate_closings;
	bool has_spent = weft_entries.spent.count;
	weft_entries.gate_closings = 0;
	pthread_mutex_unlock(&weft_entries.mutex);

	pthread_mutex_lock(&monitor.clients_mutex);
	WEFT_FOREACH(struct weft_monitor_client, client, &monitor.clients, node)
		if (client->has_losses)
			client->collect(client);
	pthread_mutex_unlock(&monitor.clients_mutex);
	while (closings--)
		weft_gate_open();
	return has_spent;
}

/*
 * A thread's first call of the allocator maps an arena. The collector's would come just after an
 * munmap, and so could take the hole that the program is about to fill with MAP_FIXED.
 */
static void take_arena(void)
{
	void *volatile first = malloc(1);

	free(first);
	sem_post(&monitor.collector_is_ready);
}

static void *run_collector(void *unused)
{
	struct pollfd wake_up = {.fd = weft_entries.collector_fd, .events = POLLIN};
	uint64_t sweep_at_ms = WEFT_NEVER;

	take_arena();
	while (!monitor.is_stopping) {
		poll(&wake_up, 1, sweep_at_ms == WEFT_NEVER ? -1 : SWEEP_DELAY_MS);
		if (collect())
			sweep_at_ms = weft_min(sweep_at_ms, weft_clock_ms() + SWEEP_DELAY_MS);
		if (weft_clock_ms() >= sweep_at_ms) {
			weft_arming_sweep();
			sweep_at_ms = WEFT_NEVER;
		}
	}
	return unused;
}

static void close_descriptors(void)
{
	weft_uffd_close();
	weft_fd_close(monitor.reader_fd);
	weft_fd_close(weft_entries.collector_fd);
	monitor.reader_fd = weft_entries.collector_fd = -1;
}

static void stop_reader(void)
{
	eventfd_write(monitor.reader_fd, 1);
	pthread_join(monitor.reader, NULL);
}

/* Returns an errno. */
static int start_threads(void)
{
	monitor.is_stopping = false;
	monitor.reader_fd = eventfd(0, EFD_CLOEXEC);
	weft_entries.collector_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (monitor.reader_fd < 0 || weft_entries.collector_fd < 0 || !weft_uffd_open())
		return errno;
	int status = weft_thread_start(&monitor.reader, "weft-monitor", read_events, NULL);
	if (status)
		return -status;
	sem_init(&monitor.collector_is_ready, 0, 0);
	status = weft_thread_start(&monitor.collector, "weft-collector", run_collector, NULL);
	if (status)
		stop_reader();
	while (!status && sem_wait(&monitor.collector_is_ready))
		continue;
	return -status;
}

/* Closing would disarm all, but a child that has yet to exec may hold the descriptor too. */
static void stop(void)
{
	monitor.is_stopping = true;
	eventfd_write(weft_entries.collector_fd, 1);
	pthread_join(monitor.collector, NULL);
	weft_arming_sweep();
	stop_reader();
	for (size_t closings = weft_entries.gate_closings; closings; closings--)
		weft_gate_open();
	close_descriptors();
	weft_entries_reset();
}

/* Valgrind runs no other thread during munmap, which would wait for ours for ever. */
static bool is_under_valgrind(void)
{
	const char *preloaded = getenv("LD_PRELOAD");

	return preloaded && strstr(preloaded, "/vgpreload_core-");
}

/*
 * With HMM, a GPU's kernels may touch any memory, but NVIDIA's driver kills one that faults in an
 * armed mapping. The program may load CUDA at any time, and that loads the module if need be.
 */
static bool may_gpu_fault(void)
{
	if (access("/dev/nvidiactl", R_OK))
		return false;
	FILE *parameter = fopen("/sys/module/nvidia_uvm/parameters/uvm_disable_hmm", "re");
	if (!parameter)
		return true;
	bool is_disabled = fgetc(parameter) == 'Y';
	fclose(parameter);
	return !is_disabled;
}

static void explain(enum weft_monitor_obstacle obstacle, int error)
{
	static const char effect[] =
		"there is no registration cache: long messages are copied or "
		"registered anew, and peers' reads and writes need this processor";

	if (obstacle == WEFT_MONITOR_UNDER_VALGRIND)
		weft_warn(FI_LOG_MR, "under Valgrind %s", effect);
	else if (obstacle == WEFT_MONITOR_BESIDE_HMM)
		weft_warn(
			FI_LOG_MR,
			"a GPU may fault on this process's memory, so %s; weft_info says what to do",
			effect);
	else
		weft_warn(FI_LOG_MR, "userfaultfd is denied (%s), so %s; weft_info says what to do",
			  strerror(error), effect);
}

/* A lack of descriptors, memory or threads may pass. */
static enum weft_monitor_obstacle start(void)
{
	if (monitor.lasting_obstacle) {
		errno = monitor.lasting_error;
		return monitor.lasting_obstacle;
	}
	int error = is_under_valgrind() ? EDEADLK : start_threads();
	if (!error)
		return WEFT_MONITOR_RUNS;
	close_descriptors();
	if (error != EMFILE && error != ENFILE && error != ENOMEM && error != EAGAIN) {
		monitor.lasting_obstacle =
			error == EDEADLK ? WEFT_MONITOR_UNDER_VALGRIND : WEFT_MONITOR_DENIED;
		monitor.lasting_error = error;
		explain(monitor.lasting_obstacle, error);
	}
	errno = error;
	return error == EDEADLK ? WEFT_MONITOR_UNDER_VALGRIND : WEFT_MONITOR_DENIED;
}

enum weft_monitor_obstacle weft_monitor_start(struct weft_monitor_client *client)
{
	static struct weft_throttle throttle;

	if (client->obstacle == WEFT_MONITOR_BESIDE_HMM && weft_throttle_passes(&throttle))
		explain(client->obstacle, 0);
	if (client->is_user || client->obstacle)
		return client->obstacle;
	pthread_mutex_lock(&monitor.users_mutex);
	enum weft_monitor_obstacle obstacle = monitor.users ? WEFT_MONITOR_RUNS : start();
	client->is_user = !obstacle;
	monitor.users += client->is_user;
	pthread_mutex_unlock(&monitor.users_mutex);
	return obstacle;
}

bool weft_monitor_admits(struct weft_monitor_client *client, struct weft_range buffer,
			 enum weft_watch_purpose purpose)
{
	return !weft_monitor_start(client) && weft_arming_admits(buffer, purpose);
}

void weft_monitor_join(struct weft_monitor_client *client, size_t setting,
		       void (*collect_losses)(struct weft_monitor_client *client))
{
	*client = (struct weft_monitor_client){.collect = collect_losses};
	if (!setting)
		client->obstacle = WEFT_MONITOR_DISABLED;
	else if (setting == WEFT_AUTO && may_gpu_fault())
		client->obstacle = WEFT_MONITOR_BESIDE_HMM;
	weft_list_init(&client->lost);
	pthread_mutex_lock(&monitor.clients_mutex);
	weft_list_append(&monitor.clients, &client->node);
	pthread_mutex_unlock(&monitor.clients_mutex);
}

void weft_monitor_leave(struct weft_monitor_client *client)
{
	pthread_mutex_lock(&monitor.clients_mutex);
	weft_list_remove(&client->node);
	pthread_mutex_unlock(&monitor.clients_mutex);
	pthread_mutex_lock(&monitor.users_mutex);
	if (client->is_user && !--monitor.users)
		stop();
	pthread_mutex_unlock(&monitor.users_mutex);
}

static void reset(void)
{
	monitor = (struct monitor){.clients_mutex = PTHREAD_MUTEX_INITIALIZER,
				   .users_mutex = PTHREAD_MUTEX_INITIALIZER,
				   .reader_fd = -1};
	weft_list_init(&monitor.clients);
}

/* The child has neither the threads nor the armed mappings, and starts afresh if it needs to. */
static void after_fork_in_child(void)
{
	close_descriptors();
	reset();
	weft_entries_reset();
	weft_arming_reset();
}

__attribute__((constructor)) static void set_up(void)
{
	reset();
	pthread_atfork(NULL, NULL, after_fork_in_child);
}
