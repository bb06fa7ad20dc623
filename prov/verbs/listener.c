/* SPDX-License-Identifier: BSD-2-Clause */
/* Takes calls from remote peers. A listener has its own event channel, so it needs no domain. */
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "internal.h"
#include "weft/log.h"

#define BACKLOG 1024

struct weft_verbs_listener {
	struct rdma_event_channel *channel;
	struct rdma_cm_id *id;
	struct weft_watch watch;
	void *owner;
	atomic_uint references; /* An unanswered call needs the channel, even after unbinding. */
};

struct rdma_event_channel *weft_verbs_open_channel(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();

	if (!channel) {
		weft_warn(FI_LOG_FABRIC, "cannot open /dev/infiniband/rdma_cm: %s",
			  strerror(errno));
		return NULL;
	}
	if (weft_fd_set_nonblocking(channel->fd)) {
		rdma_destroy_event_channel(channel);
		return NULL;
	}
	return channel;
}

enum rdma_port_space weft_verbs_port_space(enum weft_service service)
{
	return service == WEFT_DATAGRAM ? RDMA_PS_UDP : RDMA_PS_TCP;
}

void weft_verbs_copy_greeting(const struct rdma_cm_event *event, struct weft_greeting *greeting)
{
	/* The parameters of a connection and of a datagram route start alike. */
	const struct rdma_conn_param *peer = &event->param.conn;

	greeting->length =
		peer->private_data ? weft_min(peer->private_data_len, WEFT_GREETING_MAX) : 0;
	if (greeting->length)
		memcpy(greeting->bytes, peer->private_data, greeting->length);
}

static int claim(struct weft_verbs_listener *listener, enum weft_service service,
		 struct weft_address *address)
{
	union weft_sockaddr sockaddr;

	listener->channel = weft_verbs_open_channel();
	if (!listener->channel)
		return weft_negative(-errno);
	if (rdma_create_id(listener->channel, &listener->id, NULL, weft_verbs_port_space(service)))
		return weft_failed(FI_LOG_EP_CTRL, "rdma_create_id");
	weft_address_export(address, &sockaddr);
	if (rdma_bind_addr(listener->id, &sockaddr.any))
		return weft_negative(-errno);
	address->port = ntohs(rdma_get_src_port(listener->id));
	return 0;
}

int weft_verbs_bind(enum weft_service service, struct weft_address *address,
		    struct weft_verbs_listener **result)
{
	struct weft_verbs_listener *listener = calloc(1, sizeof(*listener));
	int status;

	if (!listener)
		return -FI_ENOMEM;
	listener->references = 1;
	status = claim(listener, service, address);
	if (status)
		weft_verbs_unbind(listener);
	else
		*result = listener;
	return status;
}

int weft_verbs_listen(struct weft_verbs_listener *listener, struct weft_poller *poller, void *owner)
{
	listener->owner = owner;
	if (rdma_listen(listener->id, BACKLOG))
		return weft_failed(FI_LOG_EP_CTRL, "rdma_listen");
	return weft_watch_start(&listener->watch, poller, WEFT_WATCH_VERBS_LISTENER,
				listener->channel->fd);
}

static void release(struct weft_verbs_listener *listener)
{
	if (--listener->references)
		return;
	if (listener->channel)
		rdma_destroy_event_channel(listener->channel);
	free(listener);
}

void weft_verbs_unbind(struct weft_verbs_listener *listener)
{
	weft_watch_stop(&listener->watch);
	if (listener->id)
		rdma_destroy_id(listener->id);
	release(listener);
}

void weft_verbs_call_free(struct weft_verbs_call *call)
{
	if (call->id)
		rdma_destroy_id(call->id);
	release(call->listener);
	free(call);
}

/* On RoCE a connection gets the caller's MTU, and nobody compares that with the other side's. */
static bool exceeds_mtu(struct rdma_cm_id *id)
{
	struct ibv_port_attr port;

	return id->ps == RDMA_PS_TCP && id->route.num_paths &&
	       !ibv_query_port(id->verbs, id->port_num, &port) &&
	       id->route.path_rec->mtu > port.active_mtu;
}

static struct weft_verbs_call *note_call(struct weft_verbs_listener *listener,
					 const struct rdma_cm_event *request)
{
	struct weft_verbs_call *call = calloc(1, sizeof(*call));

	if (!call)
		return NULL;
	call->call.transport = WEFT_VERBS;
	call->call.exceeds_mtu = exceeds_mtu(request->id);
	call->id = request->id;
	call->listener = listener;
	listener->references++;
	call->peer = request->param.conn;
	weft_verbs_copy_greeting(request, &call->call.greeting);
	weft_address_import(&call->call.from, rdma_get_peer_addr(request->id),
			    sizeof(union weft_sockaddr));
	return call;
}

/* Other events are about calls that wait for an answer; accepting such a call finds out. */
bool weft_verbs_serve_listener(struct weft_watch *watch, struct weft_link_event *event)
{
	struct weft_verbs_listener *listener =
		WEFT_CONTAINER(watch, struct weft_verbs_listener, watch);
	struct weft_verbs_call *call = NULL;
	struct rdma_cm_id *caller = NULL;
	struct rdma_cm_event *cm_event;

	if (rdma_get_cm_event(listener->channel, &cm_event))
		return false;
	if (cm_event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		caller = cm_event->id;
		call = note_call(listener, cm_event);
	}
	rdma_ack_cm_event(cm_event);
	if (call)
		*event = (struct weft_link_event){
			.type = WEFT_LINK_CALLED, .owner = listener->owner, .call = &call->call};
	else if (caller)
		rdma_destroy_id(caller);
	return call;
}

void weft_verbs_reject(struct weft_call *rejected, const struct weft_greeting *answer)
{
	struct weft_verbs_call *call = WEFT_CONTAINER(rejected, struct weft_verbs_call, call);

	rdma_reject(call->id, answer->bytes, (uint8_t)answer->length);
	weft_verbs_call_free(call);
}

void weft_verbs_point_to_inlet(struct weft_call *accepted, struct weft_link *inlet,
			       const struct weft_greeting *answer)
{
	struct weft_verbs_call *call = WEFT_CONTAINER(accepted, struct weft_verbs_call, call);
	struct rdma_conn_param reply = {.private_data = answer->bytes,
					.private_data_len = (uint8_t)answer->length,
					.qp_num = weft_verbs_link(inlet)->queue->number};

	if (rdma_accept(call->id, &reply))
		weft_warn(FI_LOG_EP_CTRL, "rdma_accept: %s", strerror(errno));
	weft_verbs_call_free(call);
}
