/* SPDX-License-Identifier: BSD-2-Clause */
/* Brings links up through librdmacm: resolve the address, resolve the route, connect or accept. */
#include <errno.h>

#include "internal.h"
#include "weft/clock.h"
#include "weft/log.h"

#define RESOLVE_TIMEOUT_MS 2000
#define MAX_READS_IN_FLIGHT 16
#define TRANSPORT_RETRIES 6 /* Soft-RoCE takes 7 to mean for ever. */
#define NOT_READY_RETRY_FOR_EVER 7
#define NOT_READY_WAIT_1_MS 14 /* librdmacm's default stalls the sender for 655 ms. */

static bool is_datagram(const struct weft_verbs_link *link)
{
	return link->id->ps == RDMA_PS_UDP;
}

static struct rdma_conn_param our_terms(const struct weft_verbs *verbs,
					const struct weft_greeting *greeting)
{
	return (struct rdma_conn_param){
		.private_data = greeting->bytes,
		.private_data_len = (uint8_t)greeting->length,
		.responder_resources = (uint8_t)weft_min(MAX_READS_IN_FLIGHT,
							 (size_t)verbs->device.max_qp_rd_atom),
		.initiator_depth = (uint8_t)weft_min(MAX_READS_IN_FLIGHT,
						     (size_t)verbs->device.max_qp_init_rd_atom),
		.retry_count = TRANSPORT_RETRIES,
		.rnr_retry_count = NOT_READY_RETRY_FOR_EVER,
	};
}

static int check_device(const struct weft_verbs_link *link)
{
	if (link->id->verbs == link->verbs->context)
		return 0;
	return weft_refuse(FI_EHOSTUNREACH, FI_LOG_EP_CTRL,
			   "the route to a peer does not go through %s", link->verbs->port.name);
}

/*
 * A device waits 4 µs × 2^n for each acknowledgement. All its tries together take up to half
 * the timeout, which leaves room for devices that wait twice as long as they are told.
 */
static uint8_t ack_timeout(uint64_t timeout_ms)
{
	const unsigned shortest = 14, longest = 24;
	uint64_t units =
		weft_min(timeout_ms, UINT32_MAX) * 1000000 / 4096 / 2 / (TRANSPORT_RETRIES + 1);

	return (uint8_t)weft_min(weft_max(weft_log2_ceil(units + 1), shortest + 1) - 1, longest);
}

static int open_connection_queue(struct weft_verbs_link *link)
{
	uint8_t timeout = ack_timeout(link->verbs->timeout_ms);

	/* Where this and the not-ready timer cannot be set, the defaults are only slower. */
	rdma_set_option(link->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout,
			sizeof(timeout));
	return weft_queue_open_connected(link);
}

static void shorten_not_ready_wait(struct weft_queue *queue)
{
	struct ibv_qp_attr attr = {.min_rnr_timer = NOT_READY_WAIT_1_MS};

	if (!queue->inbox.size)
		ibv_modify_qp(queue->qp, &attr, IBV_QP_MIN_RNR_TIMER);
}

static int start_resolving(struct weft_verbs_link *link, const struct weft_dial *dial)
{
	struct weft_address any_port = *dial->from;
	union weft_sockaddr from, to;

	any_port.port = 0;
	weft_address_export(&any_port, &from);
	weft_address_export(dial->to, &to);
	if (rdma_create_id(link->verbs->connection_channel, &link->id, link,
			   weft_verbs_port_space(dial->service)))
		return weft_failed(FI_LOG_EP_CTRL, "rdma_create_id");
	if (link->traffic_class &&
	    rdma_set_option(link->id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &link->traffic_class,
			    sizeof(link->traffic_class)))
		return weft_failed(FI_LOG_EP_CTRL, "setting the traffic class");
	if (rdma_resolve_addr(link->id, &from.any, &to.any, RESOLVE_TIMEOUT_MS))
		return weft_failed(FI_LOG_EP_CTRL, "rdma_resolve_addr");
	return 0;
}

/* Hands over a link that was set up well, and disposes of any other. */
static int finish(struct weft_verbs_link *link, int status, struct weft_link **result)
{
	if (status)
		weft_verbs_hang_up(&link->link);
	else
		*result = &link->link;
	return status;
}

int weft_verbs_dial(struct weft_verbs *verbs, const struct weft_dial *dial, struct weft_link *inlet,
		    struct weft_link **result)
{
	struct weft_verbs_link *link;
	int status = weft_verbs_start(verbs);

	if (status)
		return status;
	link = weft_verbs_link_create(verbs, dial->owner);
	if (!link)
		return -FI_ENOMEM;
	link->dialled = true;
	link->traffic_class = dial->traffic_class;
	link->greeting = *dial->greeting;
	if (inlet) {
		link->queue = weft_verbs_link(inlet)->queue;
		link->max_send = verbs->port.datagram_size;
	}
	return finish(link, start_resolving(link, dial), result);
}

static int answer_call(struct weft_verbs_link *link, const struct rdma_conn_param *peer,
		       const struct weft_greeting *answer)
{
	struct rdma_conn_param terms = our_terms(link->verbs, answer);
	int status = check_device(link);

	link->id->context = link;
	if (status)
		return status;
	if (rdma_migrate_id(link->id, link->verbs->connection_channel))
		return weft_failed(FI_LOG_EP_CTRL, "rdma_migrate_id");
	status = open_connection_queue(link);
	if (status)
		return status;
	/* On iWARP the dialler must send first, so it hands over its window in packets. */
	if (!peer->srq)
		link->queue->credits = 0;
	terms.responder_resources =
		(uint8_t)weft_min(terms.responder_resources, peer->responder_resources);
	terms.initiator_depth = (uint8_t)weft_min(terms.initiator_depth, peer->initiator_depth);
	if (rdma_accept(link->id, &terms))
		return weft_negative(errno == EINVAL ? -FI_ECONNRESET : -errno);
	shorten_not_ready_wait(link->queue);
	return 0;
}

int weft_verbs_accept(struct weft_verbs *verbs, struct weft_call *accepted,
		      const struct weft_greeting *answer, void *owner, struct weft_link **result)
{
	struct weft_verbs_call *call = WEFT_CONTAINER(accepted, struct weft_verbs_call, call);
	int status = weft_verbs_start(verbs);
	struct weft_verbs_link *link = status ? NULL : weft_verbs_link_create(verbs, owner);

	if (!link) {
		weft_verbs_reject(accepted, &(struct weft_greeting){0});
		return status ? status : -FI_ENOMEM;
	}
	link->id = call->id;
	call->id = NULL;
	status = finish(link, answer_call(link, &call->peer, answer), result);
	weft_verbs_call_free(call);
	return status;
}

static int on_address(struct weft_verbs_link *link)
{
	int status = check_device(link);

	if (!status && rdma_resolve_route(link->id, RESOLVE_TIMEOUT_MS))
		status = weft_failed(FI_LOG_EP_CTRL, "rdma_resolve_route");
	return status;
}

static int on_route(struct weft_verbs_link *link)
{
	struct rdma_conn_param terms = our_terms(link->verbs, &link->greeting);
	int status = is_datagram(link) ? 0 : open_connection_queue(link);

	if (!status && rdma_connect(link->id, &terms))
		status = weft_failed(FI_LOG_EP_CTRL, "rdma_connect");
	return status;
}

static int on_datagram_answer(struct weft_verbs_link *link, struct rdma_ud_param *peer)
{
	peer->ah_attr.grh.traffic_class = link->traffic_class;
	link->send.wr.ud.ah = ibv_create_ah(link->verbs->pd, &peer->ah_attr);
	link->send.wr.ud.remote_qpn = peer->qp_num;
	link->send.wr.ud.remote_qkey = peer->qkey;
	return link->send.wr.ud.ah ? 0 : weft_failed(FI_LOG_EP_CTRL, "ibv_create_ah");
}

static int on_established(struct weft_verbs_link *link, struct rdma_cm_event *event)
{
	struct weft_queue *queue = link->queue;

	if (is_datagram(link))
		return on_datagram_answer(link, &event->param.ud);
	if (!link->dialled)
		return 0;
	shorten_not_ready_wait(queue);
	if (!event->param.conn.srq)
		queue->credits = WEFT_VERBS_WINDOW;
	if (queue->inbox.size) {
		queue->credits_owed += WEFT_VERBS_WINDOW;
		weft_list_include(&link->verbs->due_inboxes, &queue->inbox.due_node);
		weft_verbs_recycle(link->verbs);
	}
	return 0;
}

/* Returns 0 while the link is well. */
static int advance(struct weft_verbs_link *link, struct rdma_cm_event *event)
{
	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		return on_address(link);
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		return on_route(link);
	case RDMA_CM_EVENT_ESTABLISHED:
		return on_established(link, event);
	case RDMA_CM_EVENT_REJECTED:
		return -FI_ECONNREFUSED;
	case RDMA_CM_EVENT_UNREACHABLE:
		/* A datagram listener's refusal comes this way too, with a status above zero. */
		return event->status > 0 ? -FI_ECONNREFUSED : -FI_EHOSTUNREACH;
	case RDMA_CM_EVENT_ADDR_ERROR:
	case RDMA_CM_EVENT_ROUTE_ERROR:
		return -FI_EHOSTUNREACH;
	case RDMA_CM_EVENT_CONNECT_ERROR:
	case RDMA_CM_EVENT_DISCONNECTED:
		return -FI_ECONNRESET;
	case RDMA_CM_EVENT_DEVICE_REMOVAL:
		return -FI_ENODEV;
	default:
		return 0;
	}
}

uint64_t weft_verbs_advanced_at_ms(struct weft_link *link)
{
	return weft_verbs_link(link)->advanced_at_ms;
}

bool weft_verbs_serve_connections(struct weft_verbs *verbs, struct weft_link_event *event)
{
	struct weft_verbs_link *link;
	struct rdma_cm_event *cm_event;
	bool established;
	int status;

	if (rdma_get_cm_event(verbs->connection_channel, &cm_event))
		return false;
	link = cm_event->id->context;
	established = cm_event->event == RDMA_CM_EVENT_ESTABLISHED;
	link->advanced_at_ms = weft_clock_ms();
	status = advance(link, cm_event);
	*event = (struct weft_link_event){.type = status ? WEFT_LINK_DOWN : WEFT_LINK_UP,
					  .owner = link->link.owner,
					  .link = &link->link,
					  .error = -status};
	weft_verbs_copy_greeting(cm_event, &event->greeting);
	rdma_ack_cm_event(cm_event);
	return status || established;
}
