/* SPDX-License-Identifier: BSD-2-Clause */
/* Takes connection requests. A listener has its own event channel, so it needs no domain. */
#include <stdatomic.h>
#include <sys/socket.h>

#include "../internal.h"

#define BACKLOG 1024

struct weft_verbs_listener {
	struct weft_listener base;
	struct rdma_event_channel *channel;
	struct rdma_cm_id *id;
	int socket; /* It only holds the port, or is negative. */
	atomic_uint references; /* An unanswered request needs the channel, even after unbinding. */
};

#define listener_of(pointer) WEFT_CONTAINER(pointer, struct weft_verbs_listener, base)

enum rdma_port_space weft_verbs_port_space(enum weft_service service)
{
	return service == WEFT_DATAGRAM ? RDMA_PS_UDP : RDMA_PS_TCP;
}

void weft_verbs_copy_private_data(const struct rdma_cm_event *event,
				  struct weft_private_data *private_data)
{
	/* The parameters of a connection and of a datagram route start alike. */
	const struct rdma_conn_param *peer = &event->param.conn;

	private_data->length =
		peer->private_data ? weft_min(peer->private_data_len, WEFT_PRIVATE_DATA_MAX) : 0;
	if (private_data->length)
		memcpy(private_data->bytes, peer->private_data, private_data->length);
}

/* The kernel calls a port that the wildcard has, or cannot have, an address that is missing. */
static int bind_id(struct rdma_cm_id *id, struct weft_address address)
{
	union weft_sockaddr sockaddr;

	weft_address_export_bare(&address, &sockaddr);
	if (!rdma_bind_addr(id, &sockaddr.any))
		return 0;
	if (errno != EADDRNOTAVAIL || !address.port)
		return weft_negative(-errno);
	address.port = 0;
	weft_address_export_bare(&address, &sockaddr);
	return rdma_bind_addr(id, &sockaddr.any) ? -FI_EADDRNOTAVAIL : -FI_EADDRINUSE;
}

/* rdma_cm chooses a port without asking TCP, whose ports iWARP shares or takes over. */
static int hold_tcp_port(struct weft_verbs_listener *listener)
{
	struct sockaddr *address = rdma_get_local_addr(listener->id);
	const struct ibv_context *device = listener->id->verbs;
	int yes = 1;

	if (listener->id->ps != RDMA_PS_TCP ||
	    (device && device->device->transport_type != IBV_TRANSPORT_IWARP))
		return 0;
	listener->socket = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (listener->socket < 0 ||
	    setsockopt(listener->socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes)) ||
	    bind(listener->socket, address, (socklen_t)weft_sockaddr_size(address->sa_family)))
		return weft_negative(-errno);
	return 0;
}

static int take_address(struct weft_verbs_listener *listener, enum weft_service service,
			struct weft_address *address)
{
	struct weft_address wildcard = {.family = address->family, .port = address->port};
	int yes = 1;

	listener->channel = weft_verbs_open_channel();
	if (!listener->channel)
		return weft_negative(-errno);
	if (rdma_create_id(listener->channel, &listener->id, NULL, weft_verbs_port_space(service)))
		return weft_failed(FI_LOG_EP_CTRL, "rdma_create_id");
	/* IPv6's wildcard would take IPv4's callers and ports too. */
	if (address->host &&
	    rdma_set_option(listener->id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &yes, sizeof(yes)))
		return weft_failed(FI_LOG_EP_CTRL, "rdma_set_option");
	int status = bind_id(listener->id, address->host ? wildcard : *address);
	if (!status && !address->port)
		status = hold_tcp_port(listener);
	if (!status)
		address->port = ntohs(rdma_get_src_port(listener->id));
	return status;
}

int weft_verbs_bind(const struct weft_claim *claim, struct weft_address *address,
		    struct weft_listener **result)
{
	struct weft_verbs_listener *listener = calloc(1, sizeof(*listener));

	if (!listener)
		return -FI_ENOMEM;
	listener->references = 1;
	listener->socket = -1;
	int status = take_address(listener, claim->service, address);
	if (status)
		weft_verbs_unbind(&listener->base);
	else
		*result = &listener->base;
	return status;
}

static void release(struct weft_verbs_listener *listener)
{
	if (--listener->references)
		return;
	if (listener->channel)
		weft_verbs_close_channel(listener->channel);
	free(listener);
}

void weft_verbs_unbind(struct weft_listener *base)
{
	struct weft_verbs_listener *listener = listener_of(base);

	weft_watch_stop(&base->watch);
	if (listener->id)
		rdma_destroy_id(listener->id);
	weft_fd_close(listener->socket);
	release(listener);
}

void weft_verbs_connreq_free(struct weft_verbs_connreq *connreq)
{
	if (connreq->id)
		rdma_destroy_id(connreq->id);
	if (connreq->ud_id)
		weft_ud_release(connreq->ud_id, NULL);
	if (connreq->listener)
		release(connreq->listener);
	free(connreq);
}

/* On RoCE a connection gets the client's MTU, and nobody compares that with the other side's. */
static bool exceeds_mtu(struct rdma_cm_id *id)
{
	struct ibv_port_attr port;

	return id->ps == RDMA_PS_TCP && id->route.num_paths &&
	       !ibv_query_port(id->verbs, id->port_num, &port) &&
	       id->route.path_rec->mtu > port.active_mtu;
}

static struct weft_verbs_connreq *new_connreq(struct weft_verbs_listener *listener,
					      const struct rdma_cm_event *request)
{
	struct weft_verbs_connreq *connreq = calloc(1, sizeof(*connreq));

	if (!connreq)
		return NULL;
	connreq->connreq.transport = WEFT_OVER_VERBS;
	connreq->connreq.exceeds_mtu = exceeds_mtu(request->id);
	connreq->id = request->id;
	connreq->listener = listener;
	listener->references++;
	connreq->peer = request->param.conn;
	weft_verbs_copy_private_data(request, &connreq->connreq.private_data);
	weft_address_import(&connreq->connreq.from, rdma_get_peer_addr(request->id),
			    sizeof(union weft_sockaddr));
	weft_address_import(&connreq->connreq.to, rdma_get_local_addr(request->id),
			    sizeof(union weft_sockaddr));
	return connreq;
}

/* Other events are about requests that wait for a reply; accepting one finds out. */
static bool serve_listener(struct weft_watch *watch, void *event)
{
	struct weft_verbs_listener *listener =
		WEFT_CONTAINER(watch, struct weft_verbs_listener, base.watch);
	struct weft_verbs_connreq *connreq = NULL;
	struct rdma_cm_id *request = NULL;
	struct rdma_cm_event *cm_event;

	if (rdma_get_cm_event(listener->channel, &cm_event))
		return false;
	if (cm_event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		request = cm_event->id;
		connreq = new_connreq(listener, cm_event);
	}
	rdma_ack_cm_event(cm_event);
	if (connreq)
		*(struct weft_lane_event *)event =
			(struct weft_lane_event){.type = WEFT_LANE_CONNREQ,
						 .owner = listener->base.owner,
						 .connreq = &connreq->connreq};
	else if (request)
		rdma_destroy_id(request);
	return connreq;
}

bool weft_verbs_is_called(const struct weft_iface *iface, const struct weft_connreq *generic)
{
	const struct weft_verbs_connreq *connreq =
		WEFT_CONTAINER(generic, struct weft_verbs_connreq, connreq);
	const struct rdma_cm_id *id = connreq->id;

	if (!id)
		return connreq->ud_channel == &weft_verbs_of(iface)->ud_channel;
	return id->verbs && id->port_num == iface->port->number &&
	       !strcmp(ibv_get_device_name(id->verbs->device), iface->port->device);
}

void weft_verbs_reject(struct weft_connreq *rejected, const struct weft_private_data *reply)
{
	struct weft_verbs_connreq *connreq =
		WEFT_CONTAINER(rejected, struct weft_verbs_connreq, connreq);

	if (connreq->ud_id)
		weft_ud_release(connreq->ud_id, reply);
	else
		rdma_reject(connreq->id, reply->bytes, (uint8_t)reply->length);
	connreq->ud_id = NULL;
	weft_verbs_connreq_free(connreq);
}

void weft_verbs_accept_ud(struct weft_connreq *accepted, struct weft_lane *ud_lane,
			  const struct weft_private_data *reply)
{
	struct weft_verbs_connreq *connreq =
		WEFT_CONTAINER(accepted, struct weft_verbs_connreq, connreq);
	struct rdma_conn_param param = {.private_data = reply->bytes,
					.private_data_len = (uint8_t)reply->length,
					.qp_num = weft_verbs_lane(ud_lane)->qp->number};

	/* On another device, the number would be that of somebody else's queue pair. */
	if (weft_verbs_check_device(weft_verbs_lane(ud_lane)->verbs->md, connreq->id))
		rdma_reject(connreq->id, NULL, 0);
	else if (rdma_accept(connreq->id, &param))
		weft_warn(FI_LOG_EP_CTRL, "rdma_accept: %s", strerror(errno));
	weft_verbs_connreq_free(connreq);
}

int weft_verbs_listen(struct weft_listener *base, struct weft_poller *poller)
{
	struct weft_verbs_listener *listener = listener_of(base);

	if (rdma_listen(listener->id, BACKLOG))
		return weft_failed(FI_LOG_EP_CTRL, "rdma_listen");
	return weft_watch_start(&base->watch, poller, serve_listener, listener->channel->fd);
}
