/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The reader's side of weft/base/board.h. Root may read any user's board, so nothing in one is
 * trusted, and it is copied and not mapped.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "top.h"

#define BOARD_LINK "/memfd:" WEFT_BOARD_NAME " (deleted)"
#define LARGEST_SNAPSHOT (256 * WEFT_MIB)

/* The process could swap its descriptor for another file's, so that is checked once it is held. */
static int reopen(pid_t pid, int fd, long file_system, int access)
{
	struct statfs holder;
	struct stat file;
	char path[64];
	int opened = -1;

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", pid, fd);
	int held = open(path, O_PATH | O_CLOEXEC);
	if (held < 0)
		return -1;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", held);
	if (!fstatfs(held, &holder) && holder.f_type == file_system && !fstat(held, &file) &&
	    (S_ISREG(file.st_mode) || S_ISFIFO(file.st_mode)))
		opened = open(path, access | O_NONBLOCK | O_CLOEXEC);
	close(held);
	return opened;
}

/* A head that cannot be read comes back zeroed. */
static struct weft_board_head head_of(const struct process *process)
{
	struct weft_board_head head;

	if (pread(process->board, &head, sizeof(head), 0) != sizeof(head))
		memset(&head, 0, sizeof(head));
	return head;
}

static uint64_t sequence_of(const struct process *process)
{
	struct weft_board_head head = head_of(process);

	return head.sequence;
}

static uint64_t event_count_of(const struct process *process)
{
	struct weft_board_head head = head_of(process);

	return head.event_count;
}

static int find_board(DIR *descriptors)
{
	char link[sizeof(BOARD_LINK)];

	for (const struct dirent *entry; (entry = readdir(descriptors));)
		if (readlinkat(dirfd(descriptors), entry->d_name, link, sizeof(link)) ==
			    sizeof(link) - 1 &&
		    !memcmp(link, BOARD_LINK, sizeof(link) - 1))
			return (int)strtol(entry->d_name, NULL, 10);
	return -1;
}

int board_attach(struct process *process)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/fd", process->pid);
	DIR *descriptors = opendir(path);
	if (!descriptors)
		return errno == ENOENT ? ESRCH : errno;
	int fd = find_board(descriptors);
	closedir(descriptors);
	process->board = fd < 0 ? -1 : reopen(process->pid, fd, TMPFS_MAGIC, O_RDONLY);
	/* Pairs with the store of the version in weft_board_open. */
	struct weft_board_head head = head_of(process);
	uint32_t version = head.version;
	process->state = version == WEFT_BOARD_VERSION ? SILENT : OTHER_VERSION;
	if (!version)
		board_detach(process);
	return version ? 0 : ENODATA;
}

void board_detach(struct process *process)
{
	if (process->board >= 0)
		close(process->board);
	process->board = -1;
}

/* With an end for reading too, the write brings no SIGPIPE. A full pipe has requests enough. */
void board_ask(struct process *process)
{
	struct weft_board_head head = head_of(process);
	int pipe = reopen(process->pid, head.pipe, PIPEFS_MAGIC, O_RDWR);

	process->awaited_sequence = weft_align_up(head.sequence, 2) + 2;
	if (pipe < 0 || (write(pipe, "?", 1) < 0 && errno != EAGAIN))
		process->state = GONE;
	if (pipe >= 0)
		close(pipe);
}

/* The two reads of the sequence pair with its two steps in weft_board_post. */
bool board_take_snapshot(struct process *process, bool even_if_old)
{
	uint64_t sequence = sequence_of(process);
	struct weft_board_head head = head_of(process);
	size_t size = head.snapshot_size;

	if (sequence % 2 || (sequence < process->awaited_sequence && !even_if_old) || !size ||
	    size > LARGEST_SNAPSHOT)
		return false;
	char *bytes = make_room(NULL, 0, size);
	bool is_whole =
		pread(process->board, bytes, size, sizeof(struct weft_board)) == (ssize_t)size &&
		sequence_of(process) == sequence;
	if (is_whole) {
		process->snapshot.time_ns = head.snapshot_time_ns;
		snapshot_parse(&process->snapshot, bytes, size);
	}
	free(bytes);
	return is_whole;
}

/* The two reads of the count pair with its store in add_event. The next event may be half written.
 */
void board_take_events(struct process *process)
{
	static struct weft_board copy;
	uint64_t end = event_count_of(process);

	if (pread(process->board, &copy, sizeof(copy), 0) != sizeof(copy))
		return;
	uint64_t next = weft_max(event_count_of(process), end);
	for (uint64_t i = next - weft_min(next, WEFT_BOARD_EVENTS - 1); i < end; i++) {
		struct weft_event *event = APPEND(&process->events);

		*event = copy.events[i % WEFT_BOARD_EVENTS];
		event->text[sizeof(event->text) - 1] = '\0';
	}
}
