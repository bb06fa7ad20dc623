/* SPDX-License-Identifier: BSD-2-Clause */
/* Takes connection requests from local peers. A socket becomes one once its handshake has come. */
#include <fcntl.h>
#include <ifaddrs.h>

#include "internal.h"
#include "weft/base/fork.h"
#include "weft/core/host.h"

#define FIRST_FREE_PORT 32768
#define FREE_PORT_COUNT 28000
#define MOST_SILENT_CALLERS 128

struct weft_shm_listener {
	struct weft_listener base;
	int socket;
	int spare_fd; /* Given up to turn a peer away when the process has no descriptor left. */
	struct weft_list silent_connreqs;
	struct weft_address address;
	struct weft_listener *wildcard; /* For those who call at the host's other IPs, or NULL. */
};

#define listener_of(pointer) WEFT_CONTAINER(pointer, struct weft_shm_listener, base)

static int bind_socket(enum weft_service service, const struct weft_address *address,
		       struct weft_listener **result)
{
	int socket = weft_socket_open(service, address, true);

	if (socket < 0)
		return socket;
	struct weft_shm_listener *listener = malloc(sizeof(*listener));
	if (!listener) {
		weft_socket_close(socket);
		return -FI_ENOMEM;
	}
	*listener =
		(struct weft_shm_listener){.socket = socket, .spare_fd = -1, .address = *address};
	weft_list_init(&listener->silent_connreqs);
	*result = &listener->base;
	return 0;
}

/* It calls, since binding would make one who binds at the same moment fail. */
static int check_free(struct weft_address ip, uint16_t port)
{
	ip.port = port;
	int socket = weft_socket_open(WEFT_CONNECTED, &ip, false);

	weft_socket_close(socket);
	if (socket >= 0 || socket == -FI_EAGAIN)
		return -FI_EADDRINUSE;
	return socket == -FI_EMFILE ? socket : 0;
}

/* A passive endpoint at the loopback address has its port at all of the host's IPs. */
static int check_overlap(const struct weft_address *address)
{
	struct ifaddrs *list;
	int status = 0;

	if (!weft_address_is_loopback(address))
		return check_free(weft_address_loopback(address->family), address->port);
	if (getifaddrs(&list))
		return weft_failed(FI_LOG_EP_CTRL, "getifaddrs");
	for (const struct ifaddrs *entry = list; entry && !status; entry = entry->ifa_next) {
		struct weft_address ip;

		if (!weft_address_import(&ip, entry->ifa_addr, sizeof(union weft_sockaddr)) &&
		    ip.family == address->family)
			status = check_free(ip, address->port);
	}
	freeifaddrs(list);
	return status;
}

int weft_shm_bind(const struct weft_claim *claim, struct weft_address *address,
		  struct weft_listener **result)
{
	enum weft_service service = claim->service;
	struct weft_listener *listener;
	int status = service == WEFT_CONNECTED && address->port ? check_overlap(address) : 0;

	if (status)
		return status;
	if (!address->port)
		address->port =
			(uint16_t)(FIRST_FREE_PORT + weft_unique_number() % FREE_PORT_COUNT);
	struct weft_address wildcard = {.family = address->family, .port = address->port};
	status = bind_socket(service, address, &listener);
	if (status)
		return status;
	/* Where the loopback address is the domain's, callers put it in place of every other. */
	if (address->host && !weft_address_is_loopback(address))
		status = bind_socket(service, &wildcard, &listener_of(listener)->wildcard);
	if (status)
		weft_shm_unbind(listener);
	else
		*result = listener;
	return status;
}

static void keep_spare_fd(struct weft_shm_listener *listener)
{
	listener->spare_fd = open("/", O_PATH | O_CLOEXEC);
}

void weft_shm_connreq_free(struct weft_shm_connreq *connreq)
{
	weft_watch_stop(&connreq->watch);
	weft_list_remove(&connreq->node);
	weft_fd_close(connreq->fds[WEFT_FD_SEGMENT]);
	weft_fd_close(connreq->fds[WEFT_FD_RINGS]);
	weft_socket_close(connreq->socket);
	free(connreq);
}

static void close_listener(struct weft_shm_listener *listener)
{
	WEFT_FOREACH(struct weft_shm_connreq, connreq, &listener->silent_connreqs, node)
		weft_shm_connreq_free(connreq);
	weft_watch_stop(&listener->base.watch);
	weft_fd_close(listener->spare_fd);
	weft_socket_close(listener->socket);
	free(listener);
}

void weft_shm_unbind(struct weft_listener *base)
{
	struct weft_shm_listener *listener = listener_of(base);

	if (listener->wildcard)
		close_listener(listener_of(listener->wildcard));
	close_listener(listener);
}

/* A connection left in the queue would keep the socket readable, and its peer waiting. */
static void turn_away(struct weft_shm_listener *listener)
{
	weft_alert(FI_LOG_EP_CTRL, "no descriptor left for a local peer; raise ulimit -n");
	weft_fd_close(listener->spare_fd);
	weft_socket_close(weft_withheld_accept(listener->socket));
	keep_spare_fd(listener);
}

void weft_shm_reject(struct weft_connreq *rejected, const struct weft_private_data *reply)
{
	struct weft_shm_connreq *connreq =
		WEFT_CONTAINER(rejected, struct weft_shm_connreq, connreq);
	struct weft_handshake refusal;

	memset(&refusal, 0, sizeof(refusal));
	weft_handshake_send(connreq->socket, &refusal, reply, NULL, 0);
	weft_shm_connreq_free(connreq);
}

/* Whoever has found the socket is on this host, whatever digest it has worked out. */
static void note_addresses(struct weft_shm_connreq *connreq)
{
	const struct weft_address *own = &connreq->listener->address;
	struct weft_address *from = &connreq->connreq.from, *to = &connreq->connreq.to;

	*from = connreq->handshake.from;
	*to = weft_address_identity(own);
	from->host = 0;
	if (weft_address_is_loopback(from))
		from->host = to->host ? to->host : weft_host_digest();
	if (weft_address_is_wildcard(own) || weft_address_is_loopback(own))
		memcpy(to->ip, connreq->handshake.to.ip, sizeof(to->ip));
	*to = weft_address_identity(to);
}

static bool receive_handshake(struct weft_watch *watch, void *event)
{
	struct weft_shm_connreq *connreq = WEFT_CONTAINER(watch, struct weft_shm_connreq, watch);
	int status = weft_handshake_receive(connreq->socket, &connreq->handshake,
					    &connreq->connreq.private_data, connreq->fds);

	/* The request of an endpoint that has left would end the lane of one that took its place.
	 */
	if (!status && weft_socket_has_hung_up(connreq->socket))
		status = -FI_ECONNRESET;
	if (status == -FI_ENOPROTOOPT)
		weft_shm_reject(&connreq->connreq, &(struct weft_private_data){0});
	else if (status && status != -FI_EAGAIN)
		weft_shm_connreq_free(connreq);
	if (status)
		return false;
	weft_watch_stop(&connreq->watch);
	weft_list_remove(&connreq->node);
	note_addresses(connreq);
	*(struct weft_lane_event *)event =
		(struct weft_lane_event){.type = WEFT_LANE_CONNREQ,
					 .owner = connreq->listener->base.owner,
					 .connreq = &connreq->connreq};
	return true;
}

/* A caller speaks as soon as it has connected, and one that is hung up on calls again. */
static void make_room_for_caller(struct weft_shm_listener *listener)
{
	size_t count = 0;

	WEFT_LIST_FOREACH(node, &listener->silent_connreqs)
		count++;
	if (count == MOST_SILENT_CALLERS)
		weft_shm_connreq_free(WEFT_CONTAINER(listener->silent_connreqs.next,
						     struct weft_shm_connreq, node));
}

static struct weft_shm_connreq *accept_socket(struct weft_shm_listener *listener)
{
	int socket = weft_withheld_accept(listener->socket);

	if (socket < 0) {
		if (errno == EMFILE || errno == ENFILE)
			turn_away(listener);
		return NULL;
	}
	struct weft_shm_connreq *connreq = malloc(sizeof(*connreq));
	if (!connreq) {
		weft_socket_close(socket);
		return NULL;
	}
	*connreq = (struct weft_shm_connreq){
		.connreq = {.transport = WEFT_OVER_SHM, .is_of_our_user = true},
		.fds = {-1, -1},
		.socket = socket,
		.listener = listener};
	make_room_for_caller(listener);
	weft_list_append(&listener->silent_connreqs, &connreq->node);
	if (weft_socket_check_peer(socket, &connreq->pid) ||
	    weft_watch_start(&connreq->watch, listener->base.watch.poller, receive_handshake,
			     socket)) {
		weft_shm_connreq_free(connreq);
		return NULL;
	}
	return connreq;
}

static bool serve_listener(struct weft_watch *watch, void *event)
{
	struct weft_shm_connreq *connreq =
		accept_socket(WEFT_CONTAINER(watch, struct weft_shm_listener, base.watch));

	return connreq && receive_handshake(&connreq->watch, event);
}

static int start(struct weft_shm_listener *listener, struct weft_poller *poller)
{
	if (listen(listener->socket, SOMAXCONN))
		return weft_failed(FI_LOG_EP_CTRL, "listen");
	keep_spare_fd(listener);
	if (listener->spare_fd < 0)
		return weft_failed(FI_LOG_EP_CTRL, "open");
	return weft_watch_start(&listener->base.watch, poller, serve_listener, listener->socket);
}

int weft_shm_listen(struct weft_listener *base, struct weft_poller *poller)
{
	struct weft_shm_listener *listener = listener_of(base);
	int status = start(listener, poller);

	if (status || !listener->wildcard)
		return status;
	listener->wildcard->owner = base->owner;
	return start(listener_of(listener->wildcard), poller);
}
