/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/fork.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "weft/base/compiler.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t handlers_once = PTHREAD_ONCE_INIT;
static int handlers_error, cancel_state;

static struct {
	bool *by_fd;
	size_t size, count;
} withheld;

/*
 * The number stays taken, or what the child opens next would get the calls that weft's objects
 * still make on it. Closing first leaves room to open the stand-in, on which all those calls fail.
 */
static void replace(int fd)
{
	close(fd);
	int stand_in = open("/", O_PATH | O_CLOEXEC);
	if (stand_in < 0 || stand_in == fd)
		return;
	dup3(stand_in, fd, O_CLOEXEC);
	close(stand_in);
}

/* A thread that was cancelled in close or accept would leave every later fork waiting. */
static void lock(void)
{
	int state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	pthread_mutex_lock(&mutex);
	cancel_state = state;
}

/* The child may close and reuse the numbers, so its own children must keep them. */
static void after_fork_in_child(void)
{
	int error = errno;

	for (size_t fd = 0; fd < withheld.size; fd++) {
		if (withheld.by_fd[fd])
			replace((int)fd);
		withheld.by_fd[fd] = false;
	}
	withheld.count = 0;
	errno = error;
	weft_fork_unblock();
}

static void install_handlers(void)
{
	handlers_error = pthread_atfork(lock, weft_fork_unblock, after_fork_in_child);
}

void weft_fork_block(void)
{
	pthread_once(&handlers_once, install_handlers);
	lock();
}

void weft_fork_unblock(void)
{
	int state = cancel_state;

	pthread_mutex_unlock(&mutex);
	pthread_setcancelstate(state, NULL);
}

static bool make_room(size_t fd)
{
	size_t size = 2 * (fd + 1);

	if (fd < withheld.size)
		return true;
	bool *grown = realloc(withheld.by_fd, size * sizeof(*grown));
	if (!grown)
		return false;
	memset(grown + withheld.size, 0, (size - withheld.size) * sizeof(*grown));
	withheld.by_fd = grown;
	withheld.size = size;
	return true;
}

int weft_fork_withhold(int fd)
{
	if (handlers_error || !make_room((size_t)fd)) {
		errno = ENOMEM;
		return -1;
	}
	withheld.by_fd[fd] = true;
	withheld.count++;
	return 0;
}

void weft_fork_forget(int fd)
{
	if ((size_t)fd >= withheld.size || !withheld.by_fd[fd])
		return;
	withheld.by_fd[fd] = false;
	if (--withheld.count)
		return;
	free(withheld.by_fd);
	withheld.by_fd = NULL;
	withheld.size = 0;
}

static int withhold_and_unblock(int fd)
{
	if (fd >= 0 && weft_fork_withhold(fd)) {
		close(fd);
		fd = -1;
	}
	weft_fork_unblock();
	return fd;
}

int weft_withheld_socket(int family, int type)
{
	weft_fork_block();
	return withhold_and_unblock(socket(family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

int weft_withheld_accept(int listener)
{
	weft_fork_block();
	return withhold_and_unblock(accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

void weft_withheld_close(int fd)
{
	if (fd < 0)
		return;
	weft_fork_block();
	weft_fork_forget(fd);
	close(fd);
	weft_fork_unblock();
}
