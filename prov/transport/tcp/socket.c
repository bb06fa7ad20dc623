/* SPDX-License-Identifier: BSD-2-Clause */
#include "socket.h"

#include <errno.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "weft/base/fork.h"
#include "weft/base/log.h"

/* A caller that says nothing costs us no descriptor for this long. */
#define DEFERRED_SECONDS 5

/* Only libc's header names the states, and only the kernel's has all of struct tcp_info. */
#define ESTABLISHED 1

#define KEEPALIVE_SECONDS 1
#define MOST_KEEPALIVES 127

static void set(int socket, int level, int name, int value)
{
	setsockopt(socket, level, name, &value, sizeof(value));
}

static int close_after_failure(int socket)
{
	int error = errno;

	weft_withheld_close(socket);
	return weft_negative(-error);
}

/* Accepted sockets inherit these. */
static int create(int family)
{
	int socket = weft_withheld_socket(family, SOCK_STREAM);

	if (socket < 0)
		return weft_negative(-errno);
	set(socket, IPPROTO_TCP, TCP_NODELAY, 1);
	if (family == AF_INET6)
		set(socket, IPPROTO_IPV6, IPV6_V6ONLY, 1);
	return socket;
}

/*
 * With SO_REUSEADDR from the start, two endpoints that do not listen yet could have one port.
 * Without it at all, the connections of a predecessor would keep its port for a minute.
 */
int weft_tcp_socket_bind(struct weft_address *address)
{
	union weft_sockaddr name;
	socklen_t size = (socklen_t)weft_sockaddr_size(address->family);
	int socket = create(address->family);

	if (socket < 0)
		return socket;
	weft_address_export_bare(address, &name);
	int failed = bind(socket, &name.any, size);
	if (failed && errno == EADDRINUSE && address->port) {
		set(socket, SOL_SOCKET, SO_REUSEADDR, 1);
		failed = bind(socket, &name.any, size);
		set(socket, SOL_SOCKET, SO_REUSEADDR, 0);
	}
	if (failed || getsockname(socket, &name.any, &size))
		return close_after_failure(socket);
	address->port = ntohs(name.in.sin_port);
	return socket;
}

int weft_tcp_socket_listen(int socket)
{
	set(socket, SOL_SOCKET, SO_REUSEADDR, 1);
	set(socket, IPPROTO_TCP, TCP_DEFER_ACCEPT, DEFERRED_SECONDS);
	return listen(socket, INT32_MAX) ? weft_negative(-errno) : 0;
}

int weft_tcp_socket_accept(int listener, struct weft_address *from, struct weft_address *to)
{
	union weft_sockaddr peers, own;
	int socket = weft_withheld_accept(listener);

	if (socket < 0 || getpeername(socket, &peers.any, &(socklen_t){sizeof(peers)}) ||
	    getsockname(socket, &own.any, &(socklen_t){sizeof(own)}))
		return close_after_failure(socket);
	weft_address_import(from, &peers, sizeof(peers));
	weft_address_import(to, &own, sizeof(own));
	return socket;
}

void weft_tcp_socket_set_class(int socket, int family, uint8_t traffic_class)
{
	if (traffic_class && family == AF_INET)
		set(socket, IPPROTO_IP, IP_TOS, traffic_class);
	else if (traffic_class)
		set(socket, IPPROTO_IPV6, IPV6_TCLASS, traffic_class);
}

/* It is for the watchdog to give up on a silent host, so the kernel tries as often as it can. */
void weft_tcp_socket_keep_alive(int socket, bool is_on)
{
	if (is_on) {
		set(socket, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_SECONDS);
		set(socket, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_SECONDS);
		set(socket, IPPROTO_TCP, TCP_KEEPCNT, MOST_KEEPALIVES);
	}
	set(socket, SOL_SOCKET, SO_KEEPALIVE, is_on);
}

/*
 * The kernel enlarges a buffer to hold its low-water mark, within net.ipv4.tcp_rmem, and leaves it
 * so. SO_RCVBUF has a far lower limit, and would end the kernel's own tuning.
 */
void weft_tcp_socket_make_room(int socket, int bytes)
{
	set(socket, SOL_SOCKET, SO_RCVLOWAT, bytes);
	set(socket, SOL_SOCKET, SO_RCVLOWAT, 1);
}

/* libc's wrappers, here and below, are cancellation points, and the caller holds a lock. */
int weft_tcp_socket_connect(const struct weft_address *to, uint8_t traffic_class)
{
	union weft_sockaddr name;
	int socket = create(to->family);

	if (socket < 0)
		return socket;
	weft_tcp_socket_set_class(socket, to->family, traffic_class);
	weft_address_export_bare(to, &name);
	if (syscall(SYS_connect, socket, &name, weft_sockaddr_size(to->family)) &&
	    errno != EINPROGRESS)
		return close_after_failure(socket);
	return socket;
}

int weft_tcp_socket_error(int socket)
{
	int error = 0;

	getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
	return -error;
}

WEFT_HOT ssize_t weft_tcp_socket_send(int socket, const struct iovec *pieces, size_t count)
{
	struct msghdr message = {.msg_iov = (struct iovec *)pieces, .msg_iovlen = count};
	ssize_t sent = count == 1 ? syscall(SYS_sendto, socket, pieces->iov_base, pieces->iov_len,
					    MSG_NOSIGNAL, NULL, 0)
				  : syscall(SYS_sendmsg, socket, &message, MSG_NOSIGNAL);

	return sent < 0 ? weft_negative(-errno) : sent;
}

static ssize_t outcome_of_reading(ssize_t length)
{
	return length > 0 ? length : length ? weft_negative(-errno) : -FI_ECONNRESET;
}

WEFT_HOT ssize_t weft_tcp_socket_receive(int socket, const struct iovec *pieces, size_t count)
{
	struct msghdr message = {.msg_iov = (struct iovec *)pieces, .msg_iovlen = count};

	return outcome_of_reading(count == 1 ? syscall(SYS_recvfrom, socket, pieces->iov_base,
						       pieces->iov_len, 0, NULL, NULL)
					     : syscall(SYS_recvmsg, socket, &message, 0));
}

ssize_t weft_tcp_socket_peek(int socket)
{
	char byte;

	return outcome_of_reading(syscall(SYS_recvfrom, socket, &byte, 1, MSG_PEEK, NULL, NULL));
}

/* A peer whose buffer is full answers each probe of its window, so only one is ever out. */
struct weft_socket_state weft_tcp_socket_state(int socket)
{
	struct tcp_info info = {0};
	int queued = INT32_MAX;

	ioctl(socket, SIOCOUTQ, &queued);
	getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
	return (struct weft_socket_state){
		.has_ended = info.tcpi_state != ESTABLISHED,
		.round_trip_us = info.tcpi_min_rtt == UINT32_MAX ? 0 : info.tcpi_min_rtt,
		.unacknowledged = (uint32_t)queued,
		.silent_ms = info.tcpi_retransmits || info.tcpi_probes > 1 ? info.tcpi_last_ack_recv
									   : 0};
}

void weft_tcp_socket_stop(int socket)
{
	shutdown(socket, SHUT_RDWR);
}

/* Disconnecting also works while a child that is about to exec holds a copy of the descriptor. */
void weft_tcp_socket_abort(int socket)
{
	if (socket >= 0)
		syscall(SYS_connect, socket, &(struct sockaddr){AF_UNSPEC, {0}},
			sizeof(struct sockaddr));
	weft_withheld_close(socket);
}

void weft_tcp_socket_close(int socket)
{
	if (socket >= 0)
		shutdown(socket, SHUT_WR);
	weft_withheld_close(socket);
}
