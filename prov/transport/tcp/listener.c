/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Takes calls. Anyone may connect, so until its greeting is whole a caller holds only a descriptor,
 * for a bounded time, and among a bounded number.
 */
#include <fcntl.h>
#include <sys/timerfd.h>

#include "internal.h"
#include "weft/core/host.h"

#define MOST_SLOW_CALLERS 128
#define PATIENCE_MS 5000

struct weft_tcp_listener {
	struct weft_listener base;
	int socket;
	int spare_fd; /* Given up to turn a caller away when the process has no descriptor left. */
	struct weft_address address;
	enum weft_scope scope;
	uint32_t host;
	void (*take_stripe)(void *owner, struct weft_tcp_caller *caller);

	struct weft_list slow_callers; /* The oldest first. */
	size_t slow_count;
	struct weft_watch timer; /* It is open only while there are any. */
};

#define listener_of(pointer) WEFT_CONTAINER(pointer, struct weft_tcp_listener, base)

int weft_greeting_send(int socket, struct weft_greeting *greeting,
		       const struct weft_private_data *data)
{
	greeting->magic = WEFT_GREETING_MAGIC;
	greeting->length = (uint8_t)data->length;
	memcpy(greeting->data, data->bytes, data->length);
	return weft_tcp_socket_send(socket, &(struct iovec){greeting, sizeof(*greeting)}, 1) ==
			       sizeof(*greeting)
		       ? 0
		       : -FI_ECONNRESET;
}

int weft_greeting_receive(int socket, struct weft_greeting *greeting, size_t *received,
			  struct weft_private_data *data)
{
	const uint32_t magic = WEFT_GREETING_MAGIC;
	struct iovec rest = {(char *)greeting + *received, sizeof(*greeting) - *received};
	ssize_t length = weft_tcp_socket_receive(socket, &rest, 1);

	if (length < 0)
		return length == -FI_EAGAIN ? -FI_EAGAIN : -FI_ECONNRESET;
	*received += (size_t)length;
	if (memcmp(greeting, &magic, weft_min(*received, sizeof(magic))) != 0)
		return -FI_ENOPROTOOPT;
	if (*received < sizeof(*greeting))
		return -FI_EAGAIN;
	if (greeting->length > sizeof(greeting->data))
		return -FI_ENOPROTOOPT;
	data->length = greeting->length;
	memcpy(data->bytes, greeting->data, data->length);
	return 0;
}

/* Starting anywhere spares a host's ranks trying each other's ports. */
static int bind_in_range(struct weft_address *address, size_t range)
{
	size_t first = range & UINT16_MAX, count = (range >> 16) - first + 1;
	size_t start = weft_unique_number() % count;
	int socket = -FI_EADDRINUSE;

	for (size_t i = 0; socket == -FI_EADDRINUSE && i < count; i++) {
		address->port = (uint16_t)(first + (start + i) % count);
		socket = weft_tcp_socket_bind(address);
	}
	if (socket != -FI_EADDRINUSE)
		return socket;
	weft_alert(FI_LOG_EP_CTRL, "all ports from %zu to %zu are in use; widen FI_WEFT_TCP_PORTS",
		   first, range >> 16);
	return -FI_EADDRNOTAVAIL;
}

int weft_tcp_bind(const struct weft_claim *claim, struct weft_address *address,
		  struct weft_listener **result)
{
	bool is_wild = (address->host || claim->scope == WEFT_AT_EVERY_IP) &&
		       !weft_address_is_loopback(address);
	struct weft_address bound = {.family = address->family, .port = address->port};
	struct weft_tcp_listener *listener = malloc(sizeof(*listener));

	if (!listener)
		return -FI_ENOMEM;
	if (!is_wild)
		bound = *address;
	int socket = bound.port || !claim->ports ? weft_tcp_socket_bind(&bound)
						 : bind_in_range(&bound, claim->ports);
	if (socket < 0) {
		free(listener);
		return socket;
	}
	address->port = bound.port;
	*listener = (struct weft_tcp_listener){.socket = socket,
					       .spare_fd = -1,
					       .address = *address,
					       .scope = claim->scope,
					       .host = weft_host_digest()};
	weft_list_init(&listener->slow_callers);
	*result = &listener->base;
	return 0;
}

static void stop_waiting_for(struct weft_tcp_caller *caller)
{
	struct weft_tcp_listener *listener = caller->listener;

	if (!weft_list_linked(&caller->node))
		return;
	weft_watch_stop(&caller->watch);
	weft_list_remove(&caller->node);
	if (--listener->slow_count || !listener->timer.poller)
		return;
	weft_watch_stop(&listener->timer);
	weft_fd_close(listener->timer.fd);
}

void weft_tcp_caller_free(struct weft_tcp_caller *caller)
{
	stop_waiting_for(caller);
	weft_tcp_socket_abort(caller->socket);
	free(caller);
}

void weft_tcp_unbind(struct weft_listener *base)
{
	struct weft_tcp_listener *listener = listener_of(base);

	WEFT_FOREACH(struct weft_tcp_caller, caller, &listener->slow_callers, node)
		weft_tcp_caller_free(caller);
	weft_watch_stop(&base->watch);
	weft_fd_close(listener->spare_fd);
	weft_tcp_socket_abort(listener->socket);
	free(listener);
}

static void answer(struct weft_tcp_caller *caller, enum weft_greeting_type type,
		   const struct weft_private_data *data)
{
	weft_greeting_send(caller->socket, &(struct weft_greeting){.type = type}, data);
	weft_tcp_socket_close(caller->socket);
	free(caller);
}

void weft_tcp_reject(struct weft_connreq *connreq, const struct weft_private_data *reply)
{
	answer(weft_tcp_caller(connreq), WEFT_GREETING_REJECTED, reply);
}

/* An endpoint has one name, whichever route leads there, unless it is at all of its host's IPs. */
static void note_names(const struct weft_tcp_listener *listener, struct weft_tcp_caller *caller)
{
	struct weft_connreq *connreq = &caller->connreq;
	size_t size = weft_ip_size(listener->address.family);
	struct weft_address own = weft_address_identity(&listener->address);

	connreq->from = (struct weft_address){.family = own.family};
	memcpy(connreq->from.ip, caller->greeting.from, size);
	if (weft_address_is_loopback(&connreq->from))
		connreq->from.host = listener->host;
	if (listener->address.host && caller->greeting.host_mark)
		memcpy(own.ip, caller->greeting.to, size);
	else if (listener->address.host && !weft_address_is_loopback(&connreq->to))
		memcpy(own.ip, connreq->to.ip, size);
	connreq->to = own;
}

/* The request of a caller that has left would end the lane of one that took its place. */
static bool make_request(struct weft_tcp_caller *caller, struct weft_lane_event *event)
{
	const struct weft_tcp_listener *listener = caller->listener;
	const struct weft_greeting *greeting = &caller->greeting;

	if (greeting->type == WEFT_GREETING_WAKE) {
		weft_tcp_caller_free(caller);
		*event = (struct weft_lane_event){.type = WEFT_LANES_WOKEN};
		return true;
	}
	if (greeting->type == WEFT_GREETING_STRIPE && listener->take_stripe)
		listener->take_stripe(listener->base.owner, caller);
	if (greeting->type != WEFT_GREETING_REQUEST || listener->take_stripe ||
	    weft_tcp_socket_peek(caller->socket) != -FI_EAGAIN) {
		weft_tcp_caller_free(caller);
		return false;
	}
	if (greeting->host_mark && greeting->host_mark != weft_host_mark(listener->host)) {
		answer(caller, WEFT_GREETING_ELSEWHERE, &(struct weft_private_data){0});
		return false;
	}
	note_names(listener, caller);
	*event = (struct weft_lane_event){.type = WEFT_LANE_CONNREQ,
					  .owner = listener->base.owner,
					  .connreq = &caller->connreq};
	return true;
}

/* Returns -FI_EAGAIN for a caller that is still waited for, and 0 for an event. */
static int hear(struct weft_tcp_caller *caller, struct weft_lane_event *event)
{
	int status = weft_greeting_receive(caller->socket, &caller->greeting, &caller->received,
					   &caller->connreq.private_data);

	if (status == -FI_EAGAIN)
		return status;
	if (status == -FI_ENOPROTOOPT)
		weft_alert(
			FI_LOG_EP_CTRL,
			"refusing a caller at %s that does not speak weft's protocol; if it is a peer, select weft there too",
			weft_address_ip_text(&caller->connreq.source).text);
	stop_waiting_for(caller);
	if (!status)
		return make_request(caller, event) ? 0 : -FI_ECONNREFUSED;
	weft_tcp_caller_free(caller);
	return status;
}

static bool serve_caller(struct weft_watch *watch, void *event)
{
	return !hear(WEFT_CONTAINER(watch, struct weft_tcp_caller, watch), event);
}

static void set_timer(int timer)
{
	timerfd_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = 1}, NULL);
}

static bool serve_timer(struct weft_watch *watch, WEFT_UNUSED void *event)
{
	struct weft_tcp_listener *listener = WEFT_CONTAINER(watch, struct weft_tcp_listener, timer);

	set_timer(watch->fd);
	WEFT_FOREACH(struct weft_tcp_caller, caller, &listener->slow_callers, node)
		if (weft_clock_ms() - caller->since_ms > PATIENCE_MS)
			weft_tcp_caller_free(caller);
	return false;
}

static bool start_timer(struct weft_tcp_listener *listener)
{
	int timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);

	if (timer < 0 ||
	    weft_watch_start(&listener->timer, listener->base.watch.poller, serve_timer, timer)) {
		weft_fd_close(timer);
		return false;
	}
	set_timer(timer);
	return true;
}

static void drop_oldest(struct weft_tcp_listener *listener)
{
	weft_tcp_caller_free(
		WEFT_CONTAINER(listener->slow_callers.next, struct weft_tcp_caller, node));
}

/* A peer's greeting comes with its connection, so these seldom include one. It would call again. */
static void wait_for(struct weft_tcp_listener *listener, struct weft_tcp_caller *caller)
{
	if (listener->slow_count == MOST_SLOW_CALLERS)
		drop_oldest(listener);
	caller->since_ms = weft_clock_ms();
	weft_list_append(&listener->slow_callers, &caller->node);
	if ((!listener->slow_count++ && !start_timer(listener)) ||
	    weft_watch_start(&caller->watch, listener->base.watch.poller, serve_caller,
			     caller->socket))
		weft_tcp_caller_free(caller);
}

static int open_spare_fd(void)
{
	return open("/", O_PATH | O_CLOEXEC);
}

/* A connection left in the queue would keep the socket readable, and its caller waiting. */
static void cope_without_descriptors(struct weft_tcp_listener *listener)
{
	struct weft_address from, to;

	if (listener->slow_count) {
		drop_oldest(listener);
		return;
	}
	weft_alert(FI_LOG_EP_CTRL, "no descriptor left for a peer over TCP; raise ulimit -n");
	weft_fd_close(listener->spare_fd);
	weft_tcp_socket_abort(weft_tcp_socket_accept(listener->socket, &from, &to));
	listener->spare_fd = open_spare_fd();
}

/* The kernel calls one of its host's IPs from that IP, and drops such a packet from elsewhere. */
static bool is_in_scope(const struct weft_tcp_listener *listener,
			const struct weft_connreq *connreq)
{
	return listener->scope != WEFT_FROM_THIS_HOST || weft_address_is_loopback(&connreq->to) ||
	       weft_address_same_ip(&connreq->source, &connreq->to);
}

static bool serve_listener(struct weft_watch *watch, void *event)
{
	struct weft_tcp_listener *listener =
		WEFT_CONTAINER(watch, struct weft_tcp_listener, base.watch);
	struct weft_connreq connreq = {.transport = WEFT_OVER_TCP};
	int socket = weft_tcp_socket_accept(listener->socket, &connreq.source, &connreq.to);

	if (socket == -FI_EMFILE || socket == -ENFILE)
		cope_without_descriptors(listener);
	struct weft_tcp_caller *caller =
		socket >= 0 && is_in_scope(listener, &connreq) ? malloc(sizeof(*caller)) : NULL;
	if (!caller) {
		weft_tcp_socket_abort(socket);
		return false;
	}
	*caller = (struct weft_tcp_caller){
		.connreq = connreq, .socket = socket, .listener = listener};
	weft_list_init(&caller->node);
	int status = hear(caller, event);
	if (status == -FI_EAGAIN)
		wait_for(listener, caller);
	return !status;
}

int weft_tcp_listen(struct weft_listener *base, struct weft_poller *poller)
{
	struct weft_tcp_listener *listener = listener_of(base);
	int status = weft_tcp_socket_listen(listener->socket);

	if (status)
		return weft_refuse(-status, FI_LOG_EP_CTRL, "cannot listen at %s: %s",
				   weft_address_text(&listener->address).text,
				   fi_strerror(-status));
	listener->spare_fd = open_spare_fd();
	if (listener->spare_fd < 0)
		return weft_failed(FI_LOG_EP_CTRL, "open");
	return weft_watch_start(&base->watch, poller, serve_listener, listener->socket);
}

void weft_tcp_divert(struct weft_listener *listener,
		     void (*take)(void *owner, struct weft_tcp_caller *caller))
{
	listener_of(listener)->take_stripe = take;
}
