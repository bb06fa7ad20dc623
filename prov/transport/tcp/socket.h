/* SPDX-License-Identifier: BSD-2-Clause */
/* The transport's system calls, which the simulator replaces. Errors are negative, and unlogged. */
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include "weft/core/address.h"

/* These three return a descriptor that does not block. Binding fills in a port of 0. */
int weft_tcp_socket_bind(struct weft_address *address);
int weft_tcp_socket_accept(int listener, struct weft_address *from, struct weft_address *to);
int weft_tcp_socket_connect(const struct weft_address *to, uint8_t traffic_class);

int weft_tcp_socket_listen(int socket);
void weft_tcp_socket_set_class(int socket, int family, uint8_t traffic_class);

/* For a handshake, in which we have nothing to send that would show a reset to have been lost. */
void weft_tcp_socket_keep_alive(int socket, bool is_on);

/* Has the kernel of a connected socket take so much while nobody reads, if its limits allow. */
void weft_tcp_socket_make_room(int socket, int bytes);

/* How connecting has ended, once the socket is writable. */
int weft_tcp_socket_error(int socket);

ssize_t weft_tcp_socket_send(int socket, const struct iovec *pieces, size_t count);

/* The end of the stream is -FI_ECONNRESET. */
ssize_t weft_tcp_socket_receive(int socket, const struct iovec *pieces, size_t count);
ssize_t weft_tcp_socket_peek(int socket);

struct weft_socket_state {
	bool has_ended;
	uint32_t unacknowledged; /* Of the bytes that we have written. */
	uint32_t silent_ms; /* Since the peer's kernel was heard, if ours has had to try again. */
	uint32_t round_trip_us; /* The shortest, which no delayed acknowledgement has swollen. */
};

struct weft_socket_state weft_tcp_socket_state(int socket);

/* From now on it acknowledges nothing. What has arrived can be read, and its watches fire. */
void weft_tcp_socket_stop(int socket);

/* Only the second leaves the kernel to deliver what was written. Both ignore a negative socket. */
void weft_tcp_socket_abort(int socket);
void weft_tcp_socket_close(int socket);
