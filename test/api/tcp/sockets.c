/* SPDX-License-Identifier: BSD-2-Clause */
#include "sockets.h"

#include <dirent.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "../support/ledger.h"

_Thread_local struct system_calls system_calls;

static bool is_established(int fd)
{
	struct tcp_info info;

	return !getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}) &&
	       info.tcpi_state == TCP_ESTABLISHED;
}

size_t list_sockets(int sockets[MOST_SOCKETS])
{
	DIR *folder = opendir("/proc/self/fd");
	size_t count = 0;

	cr_assert(folder);
	for (const struct dirent *entry; count < MOST_SOCKETS && (entry = readdir(folder));) {
		int fd = (int)strtol(entry->d_name, NULL, 10);

		if (sockets)
			sockets[count] = fd;
		count += fd > STDERR_FILENO && is_established(fd);
	}
	closedir(folder);
	return count;
}

/* The agent may have closed it meanwhile. */
void reset_socket(int socket)
{
	(void)!connect(socket, &(struct sockaddr){AF_UNSPEC, {0}}, sizeof(struct sockaddr));
}

int dial(struct name name)
{
	int caller = socket(AF_INET, SOCK_STREAM, 0);

	OK(connect(caller, (const void *)name.bytes, sizeof(struct sockaddr_in)));
	return caller;
}

static long counted_syscall(long number, long first, long second, long third, long fourth,
			    long fifth, long sixth)
{
	system_calls.sends += number == SYS_sendto || number == SYS_sendmsg;
	system_calls.receives += number == SYS_recvfrom || number == SYS_recvmsg;
	system_calls.polls += number == SYS_epoll_pwait;
	return syscall(number, first, second, third, fourth, fifth, sixth);
}

void count_system_calls(void)
{
	redirect("syscall", counted_syscall);
}
