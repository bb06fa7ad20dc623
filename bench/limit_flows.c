/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A preload that has the kernel pace each TCP connection at 1 Gbit/s, as a network that limits each
 * flow would. Accepted sockets inherit the limit.
 */
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

#define BYTES_PER_SECOND 125000000

int socket(int domain, int type, int protocol)
{
	int fd = (int)syscall(SYS_socket, domain, type, protocol);

	if (fd >= 0 && (domain == AF_INET || domain == AF_INET6))
		setsockopt(fd, SOL_SOCKET, SO_MAX_PACING_RATE, &(unsigned){BYTES_PER_SECOND},
			   sizeof(unsigned));
	return fd;
}
