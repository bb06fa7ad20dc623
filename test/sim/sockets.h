/* SPDX-License-Identifier: BSD-2-Clause */
/* The simulated kernels' TCP, under weft's real transport. */
#pragma once

#include "network.h"

struct byte_queue {
	char *bytes;
	size_t length, capacity;
};

enum socket_state {
	BOUND,
	LISTENING,
	CONNECTING,
	ESTABLISHED,
	RESET,
};

struct sim_socket {
	struct host *host;
	struct weft_list node; /* Among its host's, until it is closed. */
	struct weft_list queue_node, queue; /* Of a listener. */
	struct weft_list watches;
	struct sim_socket *peer;
	int fd, error;
	enum socket_state state;
	struct weft_address own, remote;

	struct byte_queue out, in;
	size_t arrived; /* What the peer has of `out`, without our knowing. */
	bool is_stopped, is_closing, has_end, is_moving, keeps_alive;
	unsigned retries;
	uint64_t heard_at_ns;
};

/* epoll.c. Tells the socket's watches of these events, and says which a socket has now. */
void socket_notify(struct sim_socket *socket, uint32_t events);
uint32_t socket_events(const struct sim_socket *socket);
struct weft_watch *host_next_socket_watch(struct host *host, bool takes);

/* sockets.c. NULL for a descriptor that is real. */
struct sim_socket *socket_of(int fd);

/* As ss -K does. */
void socket_kill(struct sim_socket *socket);
void host_close_sockets(struct host *host);
