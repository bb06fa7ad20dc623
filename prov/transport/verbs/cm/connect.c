/* SPDX-License-Identifier: BSD-2-Clause */
/* Brings lanes up through librdmacm: resolve the address, resolve the route, connect or accept. */
#include "../internal.h"

#define MANAGEMENT_QUEUE_PAIR 1
#define REJECTED_FOR_NO_LISTENER 8 /* InfiniBand's "invalid service ID". */

/* On iWARP, a rejection with no data at all looks like a port where nobody listens. */
static const struct weft_private_data not_now = {.length = 2, .bytes = {'w', 'n'}};

static bool is_datagram(const struct weft_verbs_lane *lane)
{
	return lane->id->ps == RDMA_PS_UDP;
}

static struct rdma_conn_param conn_param(const struct weft_verbs *verbs,
					 const struct weft_private_data *private_data)
{
	return (struct rdma_conn_param){.private_data = private_data->bytes,
					.private_data_len = (uint8_t)private_data->length,
					.responder_resources = weft_verbs_reads(
						verbs->md, verbs->md->device.max_qp_rd_atom),
					.initiator_depth = weft_verbs_reads(
						verbs->md, verbs->md->device.max_qp_init_rd_atom),
					.retry_count = WEFT_VERBS_RETRIES,
					.rnr_retry_count = WEFT_VERBS_RNR_RETRY_FOR_EVER};
}

static int open_connection_qp(struct weft_verbs_lane *lane)
{
	uint8_t timeout = weft_verbs_ack_timeout(lane);

	/* Where this and the not-ready timer cannot be set, the defaults are only slower. */
	rdma_set_option(lane->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout,
			sizeof(timeout));
	return weft_qp_open_connected(lane);
}

static void shorten_not_ready_wait(struct weft_qp *qp)
{
	struct ibv_qp_attr attr = {.min_rnr_timer = WEFT_VERBS_RNR_WAIT_1_MS};

	if (!qp->rq.size)
		ibv_modify_qp(qp->ibv, &attr, IBV_QP_MIN_RNR_TIMER);
}

/* As a connection's error, FI_EACCES would say that the peer has another job key. */
static int explain_lack_of_id(void)
{
	if (errno != EACCES)
		return weft_failed(FI_LOG_EP_CTRL, "rdma_create_id");
	weft_alert(
		FI_LOG_EP_CTRL,
		"rdma_cm refuses a process that has changed its user or capabilities; open the domain after that");
	return -FI_EPERM;
}

static int start_resolving(struct weft_verbs_lane *lane, const struct weft_connect_params *params)
{
	struct weft_address any_port = *weft_verbs_source(params);
	union weft_sockaddr from, to;

	lane->is_unanswered = true;
	any_port.port = 0;
	weft_address_export_bare(&any_port, &from);
	weft_address_export_bare(params->to, &to);
	if (rdma_create_id(lane->verbs->connection_channel, &lane->id, lane,
			   weft_verbs_port_space(params->service)))
		return explain_lack_of_id();
	if (weft_verbs_set_class(lane->id, lane->traffic_class))
		return weft_failed(FI_LOG_EP_CTRL, "setting the traffic class");
	if (rdma_resolve_addr(lane->id, &from.any, &to.any, WEFT_RESOLVE_TIMEOUT_MS))
		return weft_failed(FI_LOG_EP_CTRL, "rdma_resolve_addr");
	if (!params->to->port)
		weft_paths_check(lane->verbs);
	return 0;
}

/* A peer on this host may yet turn up on shared memory. */
static int start_calling(struct weft_verbs_lane *lane, const struct weft_connect_params *params)
{
	if (lane->verbs->md->ud_cm && params->ud_address.queue_pair &&
	    params->service == WEFT_RELIABLE)
		return weft_ud_connect(lane, params);
	if (lane->verbs->md->is_iwarp && !params->to->port)
		return weft_probe_start(lane, params);
	if (lane->verbs->connection_channel)
		return start_resolving(lane, params);
	return params->to_this_host ? -FI_ECONNREFUSED : -EDESTADDRREQ;
}

int weft_verbs_connect(struct weft_iface *iface, const struct weft_connect_params *params,
		       struct weft_lane **result)
{
	struct weft_verbs *verbs = weft_verbs_of(iface);
	struct weft_verbs_lane *lane;
	int status = params->service == WEFT_DATAGRAM && !params->ud_lane
			     ? -FI_EIO
			     : weft_verbs_lane_create(verbs, params->owner, &lane);

	if (status)
		return status;
	lane->is_active = true;
	lane->is_patient = params->is_patient;
	lane->traffic_class = params->traffic_class;
	lane->private_data = *params->private_data;
	if (params->ud_lane) {
		lane->qp = weft_verbs_lane(params->ud_lane)->qp;
		lane->max_send = verbs->md->port.datagram_size;
	}
	return weft_lane_hand_over(&lane->lane, start_calling(lane, params), result);
}

/* A reply on iWARP. */
struct long_reply {
	uint8_t hello[WEFT_PRIVATE_DATA_MAX];
	struct weft_echo echo;
};

static int accept_with(struct weft_verbs_lane *lane, struct rdma_conn_param param)
{
	struct long_reply reply = {.echo = weft_verbs_own_echo(lane->verbs->md)};

	if (lane->verbs->md->is_iwarp) {
		memcpy(reply.hello, param.private_data, param.private_data_len);
		param.private_data = &reply;
		param.private_data_len = sizeof(reply);
	}
	if (rdma_accept(lane->id, &param))
		return weft_negative(errno == EINVAL || errno == EPIPE ? -FI_ECONNRESET : -errno);
	if (lane->verbs->md->is_iwarp)
		lane->dial.step = WEFT_DIAL_WAITING;
	return 0;
}

static int send_reply(struct weft_verbs_lane *lane, const struct rdma_conn_param *peer,
		      const struct weft_private_data *reply)
{
	struct rdma_conn_param param = conn_param(lane->verbs, reply);
	int status = weft_verbs_check_device(lane->verbs->md, lane->id);

	lane->id->context = lane;
	if (status)
		return status;
	if (rdma_migrate_id(lane->id, lane->verbs->connection_channel))
		return weft_failed(FI_LOG_EP_CTRL, "rdma_migrate_id");
	status = open_connection_qp(lane);
	if (status)
		return status;
	weft_qp_agree_on_credits(lane->qp, peer->srq);
	param.responder_resources =
		(uint8_t)weft_min(param.responder_resources, peer->responder_resources);
	param.initiator_depth = (uint8_t)weft_min(param.initiator_depth, peer->initiator_depth);
	status = accept_with(lane, param);
	if (status)
		return status;
	weft_paths_learn(lane->verbs, lane->id, lane->traffic_class);
	weft_qp_learn_psns(lane->qp);
	shorten_not_ready_wait(lane->qp);
	return 0;
}

int weft_verbs_accept(struct weft_iface *iface, struct weft_connreq *accepted,
		      const struct weft_private_data *reply, void *owner, struct weft_lane **result)
{
	struct weft_verbs_connreq *connreq =
		WEFT_CONTAINER(accepted, struct weft_verbs_connreq, connreq);
	struct weft_verbs_lane *lane;
	int status = weft_verbs_lane_create(weft_verbs_of(iface), owner, &lane);

	if (status) {
		weft_verbs_reject(accepted, &not_now);
		return status;
	}
	lane->is_patient = accepted->is_patient;
	lane->traffic_class = accepted->traffic_class;
	lane->id = connreq->id;
	connreq->id = NULL;
	status = lane->id ? send_reply(lane, &connreq->peer, reply)
			  : weft_ud_reply(lane, connreq, reply);
	if (status && lane->id)
		rdma_reject(lane->id, not_now.bytes, (uint8_t)not_now.length);
	status = weft_lane_hand_over(&lane->lane, status, result);
	weft_verbs_connreq_free(connreq);
	return status ? status : -FI_EINPROGRESS;
}

static int on_address(struct weft_verbs_lane *lane)
{
	int status = weft_verbs_check_device(lane->verbs->md, lane->id);

	return status ? status : weft_paths_resolve(lane);
}

/* Nobody accepts a request to port 0. */
static bool needs_own_qp(const struct weft_verbs_lane *lane)
{
	return !is_datagram(lane) && rdma_get_dst_port(lane->id);
}

static int on_route(struct weft_verbs_lane *lane)
{
	struct rdma_conn_param param = conn_param(lane->verbs, &lane->private_data);
	int status = needs_own_qp(lane) ? open_connection_qp(lane) : 0;

	if (!lane->has_kept_path)
		weft_paths_learn(lane->verbs, lane->id, lane->traffic_class);
	/* Without one, naming any other would end the connection that has that number. */
	param.qp_num = MANAGEMENT_QUEUE_PAIR;
	if (status)
		return status;
	if (lane->verbs->md->is_iwarp)
		return weft_dial_start(lane, &param);
	return rdma_connect(lane->id, &param) ? weft_failed(FI_LOG_EP_CTRL, "rdma_connect") : 0;
}

static int on_datagram_reply(struct weft_verbs_lane *lane, struct rdma_ud_param *peer)
{
	/* Otherwise it is the route's, which is the site's default. */
	if (lane->traffic_class)
		peer->ah_attr.grh.traffic_class = lane->traffic_class;
	lane->send.wr.ud.ah = ibv_create_ah(lane->verbs->md->pd, &peer->ah_attr);
	lane->send.wr.ud.remote_qpn = peer->qp_num;
	lane->send.wr.ud.remote_qkey = peer->qkey;
	return lane->send.wr.ud.ah ? 0 : weft_failed(FI_LOG_EP_CTRL, "ibv_create_ah");
}

static int on_established(struct weft_verbs_lane *lane, struct rdma_cm_event *event)
{
	struct weft_qp *qp = lane->qp;

	if (is_datagram(lane))
		return on_datagram_reply(lane, &event->param.ud);
	if (!qp || event->status)
		return -FI_ECONNRESET;
	if (!lane->is_active)
		return 0;
	if (qp->failed)
		weft_list_include(&lane->verbs->failed_qps, &qp->failed_node);
	weft_qp_learn_psns(qp);
	shorten_not_ready_wait(qp);
	if (lane->verbs->md->is_iwarp &&
	    event->param.conn.private_data_len >= sizeof(struct long_reply)) {
		qp->echo = ((const struct long_reply *)event->param.conn.private_data)->echo;
		weft_verbs_start_nudging(lane);
	}
	weft_qp_agree_on_credits(qp, event->param.conn.srq);
	return 0;
}

/* Returns 0 while the lane is well. */
static int advance(struct weft_verbs_lane *lane, struct rdma_cm_event *event)
{
	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		return on_address(lane);
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		return on_route(lane);
	case RDMA_CM_EVENT_ESTABLISHED:
		return on_established(lane, event);
	case RDMA_CM_EVENT_REJECTED:
		return -FI_ECONNREFUSED;
	case RDMA_CM_EVENT_UNREACHABLE:
		/* A datagram listener's refusal comes this way too, with a status above zero. */
		return event->status > 0 ? -FI_ECONNREFUSED : -FI_EHOSTUNREACH;
	case RDMA_CM_EVENT_ADDR_ERROR:
		/* A host needs the manager to answer ARP too. */
		weft_paths_check(lane->verbs);
		return -FI_EHOSTUNREACH;
	case RDMA_CM_EVENT_ROUTE_ERROR:
		if (event->status == -ETIMEDOUT)
			weft_paths_note_silence(lane->verbs);
		return -FI_EHOSTUNREACH;
	case RDMA_CM_EVENT_CONNECT_ERROR:
	case RDMA_CM_EVENT_DISCONNECTED:
		return -FI_ECONNRESET;
	case RDMA_CM_EVENT_DEVICE_REMOVAL:
		weft_verbs_lose_device(lane->verbs->md);
		return -FI_ENODEV;
	default:
		return 0;
	}
}

/*
 * A listener that is overrun rejects too, and iWARP cannot tell that from none. On InfiniBand, a
 * host that has been given the peer's old LID would say that nobody listens.
 */
static void classify_failure(struct weft_verbs_lane *lane, const struct rdma_cm_event *cm_event,
			     struct weft_lane_event *event)
{
	if (cm_event->event == RDMA_CM_EVENT_UNREACHABLE)
		weft_paths_doubt(lane);
	if (cm_event->event != RDMA_CM_EVENT_REJECTED)
		return;
	event->nobody_listens =
		cm_event->status == REJECTED_FOR_NO_LISTENER && !weft_paths_doubt(lane);
	bool is_for_now = !memcmp(event->private_data.bytes, not_now.bytes, not_now.length);
	event->may_lack_listener = cm_event->status == -ECONNRESET && !is_for_now;
	event->gives_reason =
		event->private_data.length && *event->private_data.bytes && !is_for_now;
}

static bool on_lane_event(struct weft_verbs_lane *lane, struct rdma_cm_event *cm_event,
			  struct weft_lane_event *event)
{
	bool established = cm_event->event == RDMA_CM_EVENT_ESTABLISHED;

	weft_dial_end(lane);
	lane->lane.advanced_at_ms = weft_clock_ms();
	/* librdmacm has started the queue pair before it reports either. */
	lane->is_unanswered &= !established && cm_event->event != RDMA_CM_EVENT_CONNECT_ERROR;
	int status = advance(lane, cm_event);
	*event = (struct weft_lane_event){.type = status ? WEFT_LANE_DOWN : WEFT_LANE_UP,
					  .owner = lane->lane.owner,
					  .lane = &lane->lane,
					  .error = -status};
	weft_verbs_copy_private_data(cm_event, &event->private_data);
	classify_failure(lane, cm_event, event);
	return status || established;
}

/* The id of a closed lane may still have events, while a thread waits to destroy it. */
bool weft_verbs_serve_connections(struct weft_watch *watch, void *event)
{
	struct weft_verbs *verbs = WEFT_CONTAINER(watch, struct weft_verbs, connection_watch);
	struct rdma_cm_event *cm_event;

	if (rdma_get_cm_event(verbs->connection_channel, &cm_event))
		return false;
	struct rdma_cm_event seen = *cm_event;
	struct weft_verbs_lane *lane = cm_event->id->context;
	bool is_news = lane && lane->id && on_lane_event(lane, cm_event, event);

	rdma_ack_cm_event(cm_event);
	if (!lane)
		weft_paths_on_check(verbs, seen.event, seen.status);
	return is_news;
}
