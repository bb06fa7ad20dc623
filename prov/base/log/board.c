/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/board.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "weft/base/clock.h"
#include "weft/base/memfd.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* Guards the pointer and the events. */
static struct weft_board *board;
static int board_fd = -1, pipe_fd = -1;

static void use(struct weft_board *mapping)
{
	pthread_mutex_lock(&mutex);
	board = mapping;
	pthread_mutex_unlock(&mutex);
}

void weft_board_close(void)
{
	struct weft_board *mapping = board;
	int error = errno;

	use(NULL);
	if (mapping)
		munmap(mapping, sizeof(*mapping));
	if (board_fd >= 0)
		close(board_fd);
	if (pipe_fd >= 0)
		close(pipe_fd);
	board_fd = pipe_fd = -1;
	errno = error;
}

/* Readers open an end for writing by themselves. */
static int open_pipe(void)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK))
		return -1;
	close(ends[1]);
	return ends[0];
}

int weft_board_open(void)
{
	struct weft_board *mapping = MAP_FAILED;

	pipe_fd = open_pipe();
	if (pipe_fd >= 0)
		board_fd = weft_memfd_create(WEFT_BOARD_NAME, sizeof(*board), F_SEAL_SHRINK);
	if (board_fd >= 0)
		mapping =
			mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED, board_fd, 0);
	if (mapping == MAP_FAILED) {
		weft_board_close();
		return -1;
	}
	mapping->head.pipe = pipe_fd;
	/* Pairs with the read of the head in weft_top's board_attach. */
	mapping->head.version = WEFT_BOARD_VERSION;
	use(mapping);
	return pipe_fd;
}

bool weft_board_is_asked(void)
{
	char requests[4096];
	ssize_t length = read(pipe_fd, requests, sizeof(requests));

	/* A stopped process may have let the pipe fill up. */
	while (length == sizeof(requests) && read(pipe_fd, requests, sizeof(requests)) > 0)
		continue;
	return length > 0;
}

/* The two steps of the sequence pair with the two reads of it in board_take_snapshot. */
void weft_board_post(const void *snapshot, size_t size)
{
	board->head.sequence++;
	bool is_whole = pwrite(board_fd, snapshot, size, sizeof(*board)) == (ssize_t)size;
	board->head.snapshot_size = is_whole ? size : 0;
	board->head.snapshot_time_ns = weft_wall_clock_ns();
	board->head.sequence++;
}

static struct weft_event *event_at(uint64_t number)
{
	return &board->events[number % WEFT_BOARD_EVENTS];
}

/* A fault that repeats must not push out what led to it. */
static void add_event(const char *text, bool was_logged)
{
	uint64_t count = board->head.event_count;
	struct weft_event *event = event_at(count - 1);

	if (count && !strncmp(event->text, text, sizeof(event->text) - 1)) {
		event->time_ns = weft_wall_clock_ns();
		event->repetitions++;
		return;
	}
	event = event_at(count);
	*event = (struct weft_event){weft_wall_clock_ns(), 1, was_logged, ""};
	snprintf(event->text, sizeof(event->text), "%.*s", (int)sizeof(event->text) - 1, text);
	/* Pairs with the reads of the count in weft_top's board_take_events. */
	board->head.event_count = count + 1;
}

void weft_board_note(const char *text, bool was_logged)
{
	pthread_mutex_lock(&mutex);
	if (board)
		add_event(text, was_logged);
	pthread_mutex_unlock(&mutex);
}

size_t weft_board_recall(uint64_t *number, struct weft_event *event)
{
	pthread_mutex_lock(&mutex);
	uint64_t count = board ? board->head.event_count : 0;
	size_t left = weft_min(count - weft_min(*number, count), WEFT_BOARD_EVENTS);
	if (left) {
		*event = *event_at(count - left);
		event_at(count - left)->was_logged = true;
		*number = count - left + 1;
	}
	pthread_mutex_unlock(&mutex);
	return left;
}

static void after_fork_in_child(void)
{
	pthread_mutex_init(&mutex, NULL);
	weft_board_close();
}

__attribute__((constructor)) static void set_up(void)
{
	pthread_atfork(NULL, NULL, after_fork_in_child);
}
