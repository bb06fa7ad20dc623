/* SPDX-License-Identifier: BSD-2-Clause */
#include "tap.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "harness.h"
#include "ledger.h"

static void (*listener)(struct hello *hello);
static int (*real_rdma_connect)(void *id, void *parameters);

/*
 * A request over UD is allocated, filled in, and then handed to a thread that an eventfd wakes. A
 * table may grow in between, so a thread's last two allocations count. Any thread may free them.
 */
static struct iovec allocations[64][2];
static size_t thread_count;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void search(const void *bytes, size_t length)
{
	static const char head[] = {'w', 'f', WIRE_VERSION};
	struct hello *hello = memmem(bytes, length, head, sizeof(head));

	if (hello && (const char *)(hello + 1) <= (const char *)bytes + length)
		listener(hello);
}

static ssize_t tapped_sendmsg(int socket, const struct msghdr *message, int flags)
{
	search(message->msg_iov->iov_base, message->msg_iov->iov_len);
	return sendmsg(socket, message, flags);
}

/* TCP goes past libc. */
static long tapped_syscall(long number, long fd, long bytes, long length, long flags, long fifth,
			   long sixth)
{
	if (number == SYS_sendto)
		search((const void *)bytes, (size_t)length);
	return syscall(number, fd, bytes, length, flags, fifth, sixth);
}

/* A struct rdma_conn_param starts with a pointer to its private data. */
static int tapped_rdma_connect(void *id, void *parameters)
{
	search(*(const void **)parameters, sizeof(struct hello));
	return real_rdma_connect(id, parameters);
}

static struct iovec *lock_own_allocations(void)
{
	static _Thread_local struct iovec *own;

	pthread_mutex_lock(&mutex);
	if (!own)
		own = allocations[thread_count++ % COUNT(allocations)];
	return own;
}

static void *tapped_malloc(size_t size)
{
	struct iovec *own = lock_own_allocations();
	void *bytes = calloc(1, size);

	own[1] = own[0];
	own[0] = (struct iovec){bytes, size};
	pthread_mutex_unlock(&mutex);
	return bytes;
}

static void tapped_free(void *bytes)
{
	pthread_mutex_lock(&mutex);
	for (size_t thread = 0; thread < COUNT(allocations); thread++)
		for (size_t i = 0; i < COUNT(*allocations); i++)
			if (allocations[thread][i].iov_base == bytes)
				allocations[thread][i] = (struct iovec){0};
	pthread_mutex_unlock(&mutex);
	free(bytes);
}

static int tapped_eventfd_write(int fd, eventfd_t value)
{
	struct iovec *own = lock_own_allocations();

	for (size_t i = 0; i < COUNT(*allocations); i++)
		if (own[i].iov_base && own[i].iov_len < KIB / 2)
			search(own[i].iov_base, own[i].iov_len);
	memset(own, 0, sizeof(*allocations));
	pthread_mutex_unlock(&mutex);
	return eventfd_write(fd, value);
}

void tap_hellos(void (*see)(struct hello *hello))
{
	bool is_first = !listener;

	listener = see;
	if (!is_first)
		return;
	redirect("sendmsg", tapped_sendmsg);
	real_rdma_connect = redirect("rdma_connect", tapped_rdma_connect);
	redirect("syscall", tapped_syscall);
	redirect("malloc", tapped_malloc);
	redirect("free", tapped_free);
	redirect("eventfd_write", tapped_eventfd_write);
}
