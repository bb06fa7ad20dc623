/* SPDX-License-Identifier: BSD-2-Clause */
/* Sockets that deliver in pieces of any length, through buffers of any size, as Linux's would. */
#include "sockets.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "transport/tcp/socket.h"

#define FIRST_FD (1 << 20)
#define MOST_SOCKETS (1 << 20)
#define FIRST_TIMEOUT (200 * MS)
#define SYN_TIMEOUT SECOND
#define MOST_SYNS 7
#define MOST_DOUBLINGS 9

static struct sim_socket *sockets[MOST_SOCKETS];
static int count;

struct sim_socket *socket_of(int fd)
{
	return fd >= FIRST_FD ? sockets[fd - FIRST_FD] : NULL;
}

static struct sim_socket *create(struct host *host, enum socket_state state)
{
	struct sim_socket *socket = allocate(sizeof(*socket));

	REQUIRE(count < MOST_SOCKETS, "there are too many sockets");
	*socket = (struct sim_socket){
		.host = host,
		.fd = FIRST_FD + count,
		.state = state,
		.own = {.family = AF_INET, .ip = {10, 0, 0, (uint8_t)(host->number + 1)}},
		.out.capacity = WEFT_KIB << below(10),
		.in.capacity = 4 * WEFT_KIB << below(8),
		.heard_at_ns = sim_now_ns};
	weft_list_init(&socket->queue_node);
	weft_list_init(&socket->queue);
	weft_list_init(&socket->watches);
	weft_list_append(&host->sockets, &socket->node);
	return sockets[count++] = socket;
}

static void put(struct byte_queue *queue, const void *bytes, size_t length)
{
	queue->bytes = realloc(queue->bytes, queue->length + length + 1);
	REQUIRE(queue->bytes, "out of memory");
	memcpy(queue->bytes + queue->length, bytes, length);
	queue->length += length;
}

static void drop(struct byte_queue *queue, size_t length)
{
	queue->length -= length;
	if (length)
		memmove(queue->bytes, queue->bytes + length, queue->length);
}

static bool reaches(const struct sim_socket *from, unsigned to)
{
	return is_socket_path_open(from->host->number, to);
}

static uint64_t latency(void)
{
	return between(10 * US, 300 * US);
}

static void reset(struct sim_socket *socket, int error)
{
	if (socket->state == RESET)
		return;
	socket->state = RESET;
	socket->error = error;
	socket_notify(socket, EPOLLHUP);
}

static void on_reset(void *socket)
{
	reset(socket, ECONNRESET);
}

void socket_kill(struct sim_socket *socket)
{
	if (socket->peer && socket->state != RESET && reaches(socket, socket->peer->host->number))
		after(latency(), on_reset, socket->peer);
	reset(socket, ECONNABORTED);
}

static void move(void *subject);

static void keep_moving(struct sim_socket *socket, uint64_t delay_ns)
{
	if (!socket->is_moving && socket->state == ESTABLISHED &&
	    (socket->out.length || (socket->is_closing && !socket->peer->has_end)))
		after(delay_ns, move, socket), socket->is_moving = true;
}

/* Returns whether the peer's kernel acknowledges, and does not reset. */
static bool deliver(struct sim_socket *socket)
{
	struct sim_socket *peer = socket->peer;
	size_t waiting = socket->out.length - socket->arrived;
	size_t length = weft_min(waiting, peer->in.capacity - peer->in.length);

	if (waiting && (peer->is_stopped || !weft_list_linked(&peer->node)))
		reset(peer, ECONNRESET);
	if (peer->state == RESET)
		return false;
	length = length && one_in(3) ? between(1, length) : length;
	if (length)
		put(&peer->in, socket->out.bytes + socket->arrived, length);
	socket->arrived += length;
	peer->has_end |= socket->is_closing && length == waiting;
	if (length || peer->has_end)
		socket_notify(peer, socket_events(peer) & ~EPOLLOUT);
	return true;
}

static void move(void *subject)
{
	struct sim_socket *socket = subject, *peer = socket->peer;
	bool is_there = socket->state == ESTABLISHED && reaches(socket, peer->host->number);
	bool was_full = socket->out.length == socket->out.capacity;
	bool acknowledges = is_there && deliver(socket);

	socket->is_moving = false;
	if (!is_there || !reaches(peer, socket->host->number)) {
		keep_moving(socket, FIRST_TIMEOUT << weft_min(socket->retries++, MOST_DOUBLINGS));
		return;
	}
	if (!acknowledges) {
		reset(socket, ECONNRESET);
		return;
	}
	if (was_full && socket->arrived)
		socket_notify(socket, EPOLLOUT);
	drop(&socket->out, socket->arrived);
	socket->arrived = socket->retries = 0;
	socket->heard_at_ns = sim_now_ns;
	keep_moving(socket, peer->in.length < peer->in.capacity ? latency() : FIRST_TIMEOUT);
}

static struct sim_socket *listener_at(const struct host *host, uint16_t port)
{
	WEFT_FOREACH(struct sim_socket, socket, &host->sockets, node)
		if (socket->state == LISTENING && socket->own.port == port)
			return socket;
	return NULL;
}

static void establish(struct sim_socket *socket, struct sim_socket *listener)
{
	struct sim_socket *peer = create(listener->host, ESTABLISHED);

	peer->remote = socket->own;
	peer->peer = socket;
	socket->peer = peer;
	socket->state = ESTABLISHED;
	socket->retries = 0;
	socket->heard_at_ns = sim_now_ns;
	weft_list_append(&listener->queue, &peer->queue_node);
	socket_notify(socket, EPOLLOUT);
	socket_notify(listener, EPOLLIN);
}

static void send_syn(void *subject)
{
	struct sim_socket *socket = subject;
	struct host *host = host_at(&socket->remote, &(unsigned){0});

	if (socket->state != CONNECTING)
		return;
	bool is_answered = host && reaches(socket, host->number) &&
			   is_socket_path_open(host->number, socket->host->number);
	if (is_answered && listener_at(host, socket->remote.port))
		establish(socket, listener_at(host, socket->remote.port));
	else if (is_answered || socket->retries == MOST_SYNS)
		reset(socket, is_answered ? ECONNREFUSED : ETIMEDOUT);
	else
		after(SYN_TIMEOUT << socket->retries++, send_syn, socket);
}

int weft_tcp_socket_bind(struct weft_address *address)
{
	static uint16_t ports = 50000;
	struct sim_socket *socket = create(current_host, BOUND);

	socket->own.port = address->port = address->port ? address->port : ports++;
	return socket->fd;
}

int weft_tcp_socket_listen(int fd)
{
	socket_of(fd)->state = LISTENING;
	return 0;
}

int weft_tcp_socket_accept(int listener, struct weft_address *from, struct weft_address *to)
{
	struct sim_socket *socket =
		WEFT_LIST_FIRST(&socket_of(listener)->queue, struct sim_socket, queue_node);

	if (!socket)
		return -EAGAIN;
	weft_list_remove(&socket->queue_node);
	*from = socket->remote;
	*to = socket->own;
	return socket->fd;
}

int weft_tcp_socket_connect(const struct weft_address *to, WEFT_UNUSED uint8_t traffic_class)
{
	struct sim_socket *socket = create(current_host, CONNECTING);

	socket->remote = *to;
	after(latency(), send_syn, socket);
	return socket->fd;
}

void weft_tcp_socket_set_class(WEFT_UNUSED int fd, WEFT_UNUSED int family,
			       WEFT_UNUSED uint8_t traffic_class)
{
}

static void send_keepalive(void *subject)
{
	struct sim_socket *socket = subject, *peer = socket->peer;

	if (!socket->keeps_alive || socket->state != ESTABLISHED ||
	    !weft_list_linked(&socket->node))
		return;
	if (peer->state == RESET && reaches(socket, peer->host->number) &&
	    reaches(peer, socket->host->number))
		reset(socket, ECONNRESET);
	after(SECOND, send_keepalive, socket);
}

void weft_tcp_socket_keep_alive(int fd, bool is_on)
{
	socket_of(fd)->keeps_alive = is_on;
	if (is_on)
		after(SECOND, send_keepalive, socket_of(fd));
}

/* These kernels keep their small buffers, so that lanes block. */
void weft_tcp_socket_make_room(WEFT_UNUSED int fd, WEFT_UNUSED int bytes)
{
}

int weft_tcp_socket_error(int fd)
{
	return -socket_of(fd)->error;
}

ssize_t weft_tcp_socket_send(int fd, const struct iovec *pieces, size_t piece_count)
{
	struct sim_socket *socket = socket_of(fd);
	size_t before = socket->out.length;

	if (socket->state != ESTABLISHED || socket->is_closing)
		return -EPIPE;
	for (size_t i = 0; i < piece_count; i++)
		put(&socket->out, pieces[i].iov_base,
		    weft_min(pieces[i].iov_len, socket->out.capacity - socket->out.length));
	keep_moving(socket, latency());
	return socket->out.length > before ? (ssize_t)(socket->out.length - before) : -EAGAIN;
}

ssize_t weft_tcp_socket_peek(int fd)
{
	const struct sim_socket *socket = socket_of(fd);

	if (socket->in.length)
		return 1;
	return socket_events(socket) & EPOLLRDHUP ? -ECONNRESET : -EAGAIN;
}

static void on_window(void *subject)
{
	struct sim_socket *socket = subject;

	if (socket->retries || socket->state != ESTABLISHED)
		return;
	bool was_moving = socket->is_moving;
	socket->is_moving = false;
	move(socket);
	socket->is_moving |= was_moving;
}

ssize_t weft_tcp_socket_receive(int fd, const struct iovec *pieces, size_t piece_count)
{
	struct sim_socket *socket = socket_of(fd);
	size_t total = 0;

	if (!socket->in.length)
		return weft_tcp_socket_peek(fd);
	if (socket->in.length == socket->in.capacity)
		after(latency(), on_window, socket->peer);
	for (size_t i = 0; i < piece_count; i++) {
		size_t length = weft_min(pieces[i].iov_len, socket->in.length - total);

		memcpy(pieces[i].iov_base, socket->in.bytes + total, length);
		total += length;
	}
	drop(&socket->in, total);
	return (ssize_t)total;
}

struct weft_socket_state weft_tcp_socket_state(int fd)
{
	const struct sim_socket *socket = socket_of(fd);

	return (struct weft_socket_state){
		.has_ended = socket_events(socket) & EPOLLRDHUP,
		.unacknowledged = (uint32_t)socket->out.length,
		.silent_ms =
			socket->retries ? (uint32_t)((sim_now_ns - socket->heard_at_ns) / MS) : 0};
}

static void shut(struct sim_socket *socket)
{
	if (socket->state != ESTABLISHED)
		reset(socket, ECONNRESET);
	socket->is_closing = true;
	keep_moving(socket, latency());
}

void weft_tcp_socket_stop(int fd)
{
	struct sim_socket *socket = socket_of(fd);

	socket->is_stopped = true;
	shut(socket);
	socket_notify(socket, EPOLLHUP);
}

static void release(struct sim_socket *socket, bool aborts)
{
	weft_list_remove(&socket->node);
	WEFT_FOREACH(struct sim_socket, queued, &socket->queue, queue_node) {
		weft_list_remove(&queued->queue_node);
		socket_kill(queued);
	}
	if (aborts || socket->in.length)
		socket_kill(socket);
	else
		shut(socket);
}

void weft_tcp_socket_abort(int fd)
{
	if (fd < 0)
		return;
	REQUIRE(weft_list_empty(&socket_of(fd)->watches), "a socket is closed while it is watched");
	release(socket_of(fd), true);
}

void weft_tcp_socket_close(int fd)
{
	if (fd >= 0)
		release(socket_of(fd), false);
}

void host_close_sockets(struct host *host)
{
	WEFT_FOREACH(struct sim_socket, socket, &host->sockets, node)
		release(socket, false);
}
