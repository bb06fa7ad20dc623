/* SPDX-License-Identifier: BSD-2-Clause */
/* Brings lanes up through the connection manager over UD. */
#include <sys/eventfd.h>

#include "../internal.h"

static struct weft_ud_offer offer_of(const struct weft_verbs_lane *lane,
				     const struct weft_address *from, const struct weft_address *to,
				     const struct weft_private_data *private_data)
{
	const struct weft_verbs_md *md = lane->verbs->md;
	struct weft_ud_offer offer = {
		.from.address = *from,
		.to = *to,
		.terms = {.qp_number = lane->qp ? lane->qp->number : 0,
			  .first_psn = lane->first_psn,
			  .mtu = (uint8_t)md->route.mtu,
			  .has_srq = md->wants_srq,
			  .reads_served = weft_verbs_reads(md, md->device.max_qp_rd_atom),
			  .traffic_class = lane->traffic_class},
		.private_data_length = (uint32_t)private_data->length};

	offer.from.address.host = offer.to.host = 0;
	memcpy(offer.private_data, private_data->bytes, private_data->length);
	return offer;
}

/* A random start keeps a late packet of an earlier lane with the same numbers out. */
static int open_qp(struct weft_verbs_lane *lane)
{
	lane->first_psn = weft_unique_number() & WEFT_PSN_MASK;
	return weft_qp_open_connected(lane);
}

static int start_qp(struct weft_verbs_lane *lane, const struct weft_ud_offer *peer)
{
	struct weft_verbs_md *md = lane->verbs->md;
	uint8_t reads = weft_verbs_reads(md, md->device.max_qp_init_rd_atom);
	struct ibv_qp_attr attr = {
		.ah_attr = weft_ud_path(&md->route, &peer->from),
		.path_mtu = (enum ibv_mtu)weft_min(md->route.mtu, peer->terms.mtu),
		.dest_qp_num = peer->terms.qp_number,
		.rq_psn = peer->terms.first_psn,
		.sq_psn = lane->first_psn,
		.max_dest_rd_atomic = weft_verbs_reads(md, md->device.max_qp_rd_atom),
		.max_rd_atomic = (uint8_t)weft_min(reads, peer->terms.reads_served),
		.timeout = weft_verbs_ack_timeout(lane),
		.retry_cnt = WEFT_VERBS_RETRIES};

	attr.ah_attr.grh.flow_label = weft_ud_next_flow_label(&md->route);
	if (lane->traffic_class)
		attr.ah_attr.grh.traffic_class = lane->traffic_class;
	if (weft_qp_start(lane->qp->ibv, &attr))
		return weft_refuse(FI_EHOSTUNREACH, FI_LOG_EP_CTRL, "%s finds no path to %s",
				   md->port.name, weft_address_text(&peer->from.address).text);
	weft_qp_learn_psns(lane->qp);
	return 0;
}

/* A knock or a probe, to port 0, needs no queue pair. */
int weft_ud_connect(struct weft_verbs_lane *lane, const struct weft_connect_params *params)
{
	int status = params->to->port && !params->is_knock ? open_qp(lane) : 0;

	if (status)
		return status;
	struct weft_ud_offer offer =
		offer_of(lane, weft_verbs_source(params), params->to, params->private_data);
	lane->ud_id = weft_ud_request(&lane->verbs->ud_channel,
				      &(struct weft_ud_place){*params->to, params->ud_address},
				      &offer, lane);
	return lane->ud_id ? 0 : -FI_ENOMEM;
}

int weft_ud_reply(struct weft_verbs_lane *lane, struct weft_verbs_connreq *connreq,
		  const struct weft_private_data *reply)
{
	const struct weft_ud_offer *peer = &connreq->ud_offer;
	int status = open_qp(lane);

	lane->traffic_class = peer->terms.traffic_class;
	if (status || (status = start_qp(lane, peer)))
		return status;
	weft_qp_agree_on_credits(lane->qp, peer->terms.has_srq);
	struct weft_ud_offer offer = offer_of(lane, &peer->to, &peer->from.address, reply);
	lane->ud_id = connreq->ud_id;
	connreq->ud_id = NULL;
	weft_ud_accept(lane->ud_id, &offer, lane);
	return 0;
}

static struct weft_private_data private_data_of(const struct weft_ud_offer *offer)
{
	struct weft_private_data data = {.length = offer->private_data_length};

	memcpy(data.bytes, offer->private_data, data.length);
	return data;
}

static bool on_request(const struct weft_ud_event *request, struct weft_lane_event *event)
{
	const struct weft_ud_listener *listener = request->owner;
	struct weft_verbs_connreq *connreq = malloc(sizeof(*connreq));

	if (!connreq) {
		weft_ud_release(request->id, NULL);
		return false;
	}
	*connreq = (struct weft_verbs_connreq){
		.connreq = {.transport = WEFT_OVER_VERBS,
			    .from = request->peer.from.address,
			    .to = request->peer.to,
			    .ud_address = request->peer.from.ud_address,
			    .private_data = private_data_of(&request->peer)},
		.ud_channel = listener->channel,
		.ud_id = request->id,
		.ud_offer = request->peer};
	*event = (struct weft_lane_event){.type = WEFT_LANE_CONNREQ,
					  .owner = listener->base.owner,
					  .connreq = &connreq->connreq};
	return true;
}

static int on_accepted(struct weft_verbs_lane *lane, const struct weft_ud_offer *peer)
{
	int status = lane->qp ? start_qp(lane, peer) : -FI_ECONNRESET;

	if (status)
		return status;
	weft_ud_confirm(lane->ud_id);
	weft_qp_agree_on_credits(lane->qp, peer->terms.has_srq);
	return 0;
}

static int outcome_of(const struct weft_ud_event *event)
{
	switch (event->type) {
	case WEFT_UD_ACCEPTED:
		return on_accepted(event->owner, &event->peer);
	case WEFT_UD_ESTABLISHED:
		return 0;
	case WEFT_UD_DISCONNECTED:
		return -FI_ECONNRESET;
	default:
		return -FI_ECONNREFUSED;
	}
}

static bool serve(struct weft_watch *watch, void *result)
{
	struct weft_verbs *verbs = WEFT_CONTAINER(watch, struct weft_verbs, ud_watch);
	struct weft_lane_event *event = result;
	struct weft_ud_event next;

	if (!weft_ud_next_event(&verbs->ud_channel, &next))
		return false;
	if (next.type == WEFT_UD_REQUESTED)
		return on_request(&next, event);
	struct weft_lane *lane = &((struct weft_verbs_lane *)next.owner)->lane;
	int status = outcome_of(&next);
	lane->advanced_at_ms = weft_clock_ms();
	*event = (struct weft_lane_event){.type = status ? WEFT_LANE_DOWN : WEFT_LANE_UP,
					  .owner = lane->owner,
					  .lane = lane,
					  .error = -status,
					  .nobody_listens = next.type == WEFT_UD_NO_LISTENER};
	/* What a failed queue pair was accepted with must not pass for a reason. */
	if (!status || next.type == WEFT_UD_REJECTED)
		event->private_data = private_data_of(&next.peer);
	return true;
}

int weft_ud_open_channel(struct weft_verbs *verbs, struct weft_poller *poller)
{
	struct weft_ud_channel *channel = &verbs->ud_channel;

	weft_list_init(&channel->ids);
	channel->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (channel->fd < 0)
		return weft_failed(FI_LOG_DOMAIN, "eventfd");
	channel->cm = verbs->md->ud_cm;
	verbs->iface.ud_address = weft_ud_address_of(&verbs->md->route);
	return weft_watch_start(&verbs->ud_watch, poller, serve, channel->fd);
}

void weft_ud_close_channel(struct weft_verbs *verbs)
{
	weft_watch_stop(&verbs->ud_watch);
	if (verbs->ud_channel.cm)
		weft_fd_close(verbs->ud_channel.fd);
}

int weft_ud_open_listener(struct weft_iface *iface, const struct weft_address *address, void *owner,
			  struct weft_listener **result)
{
	struct weft_ud_listener *listener = malloc(sizeof(*listener));

	if (!listener)
		return -FI_ENOMEM;
	*listener = (struct weft_ud_listener){.base.owner = owner,
					      .channel = &weft_verbs_of(iface)->ud_channel,
					      .address = *address};
	weft_ud_listen(listener);
	*result = &listener->base;
	return 0;
}

void weft_ud_close_listener(struct weft_listener *base)
{
	struct weft_ud_listener *listener = WEFT_CONTAINER(base, struct weft_ud_listener, base);

	weft_ud_unlisten(listener);
	free(listener);
}
