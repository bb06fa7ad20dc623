/* SPDX-License-Identifier: BSD-2-Clause */
/* Only iWARP needs rdma_cm to reach itself. Elsewhere no subnet manager is asked. */
#include "pair.h"

#include <poll.h>

#define DEPTH 4
#define TIMEOUT_250_MS 16
#define RETRIES 3

static struct ibv_qp *create_qp(struct weft_pair *pair, struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC,
		.send_cq = pair->cq,
		.recv_cq = pair->cq,
		.cap = {DEPTH, DEPTH, 1, 1, pair->domain.extends_sends ? WEFT_TRIAL_INLINE : 0}};

	return weft_verbs_create_qp(&pair->domain, id, &attr);
}

static bool connect_directly(struct weft_pair *pair)
{
	const struct weft_ud_route *route = &pair->md->route;
	struct ibv_qp *qp = pair->sender = pair->receiver = create_qp(pair, NULL);
	struct ibv_qp_attr attr = {.ah_attr = weft_ud_path_to_self(route),
				   .path_mtu = route->mtu,
				   .dest_qp_num = qp ? qp->qp_num : 0,
				   .max_dest_rd_atomic = 1,
				   .max_rd_atomic = 1,
				   .timeout = TIMEOUT_250_MS,
				   .retry_cnt = RETRIES};

	return qp &&
	       !weft_qp_initialize(qp, route, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE) &&
	       !weft_qp_start(qp, &attr);
}

/* A request must have the token, since anybody may call the listener meanwhile. */
static struct rdma_cm_id *await(struct weft_pair *pair, enum rdma_cm_event_type type,
				const uint64_t *token)
{
	struct pollfd ready = {.fd = pair->events->fd, .events = POLLIN};
	struct rdma_cm_event *event;

	for (int waited_ms = 0; rdma_get_cm_event(pair->events, &event); waited_ms++)
		if (errno != EAGAIN || waited_ms == WEFT_TRIAL_PATIENCE_MS ||
		    (poll(&ready, 1, 1) < 0 && errno != EINTR))
			return NULL;
	struct rdma_cm_id *id = event->id;
	const struct rdma_conn_param *peer = &event->param.conn;
	bool is_request = event->event == RDMA_CM_EVENT_CONNECT_REQUEST;
	bool is_it = event->event == type &&
		     (!token || (peer->private_data_len >= sizeof(*token) &&
				 !memcmp(peer->private_data, token, sizeof(*token))));

	rdma_ack_cm_event(event);
	if (is_request && !is_it)
		rdma_destroy_id(id);
	return is_it ? id : NULL;
}

static bool listen_and_resolve(struct weft_pair *pair)
{
	union weft_sockaddr own;

	weft_address_export_bare(&pair->md->port.address, &own);
	pair->events = weft_verbs_open_channel();
	return pair->events && !rdma_create_id(pair->events, &pair->listener, NULL, RDMA_PS_TCP) &&
	       !rdma_bind_addr(pair->listener, &own.any) && !rdma_listen(pair->listener, 1) &&
	       !rdma_create_id(pair->events, &pair->caller, NULL, RDMA_PS_TCP) &&
	       !rdma_resolve_addr(pair->caller, &own.any, rdma_get_local_addr(pair->listener),
				  WEFT_TRIAL_PATIENCE_MS) &&
	       await(pair, RDMA_CM_EVENT_ADDR_RESOLVED, NULL) &&
	       !rdma_resolve_route(pair->caller, WEFT_TRIAL_PATIENCE_MS) &&
	       await(pair, RDMA_CM_EVENT_ROUTE_RESOLVED, NULL);
}

static bool connect_by_rdma_cm(struct weft_pair *pair)
{
	uint64_t token = weft_unique_number();
	struct rdma_conn_param terms = {.private_data = &token,
					.private_data_len = sizeof(token),
					.responder_resources = 1,
					.initiator_depth = 1,
					.retry_count = RETRIES};

	if (!listen_and_resolve(pair))
		return false;
	pair->sender = create_qp(pair, pair->caller);
	if (!pair->sender || rdma_connect(pair->caller, &terms))
		return false;
	pair->callee = await(pair, RDMA_CM_EVENT_CONNECT_REQUEST, &token);
	pair->receiver = pair->callee ? create_qp(pair, pair->callee) : NULL;
	return pair->receiver && !rdma_accept(pair->callee, &terms) &&
	       await(pair, RDMA_CM_EVENT_ESTABLISHED, NULL) &&
	       await(pair, RDMA_CM_EVENT_ESTABLISHED, NULL);
}

bool weft_pair_open(struct weft_pair *pair, const struct weft_verbs_md *md,
		    enum weft_ability ability)
{
	*pair = (struct weft_pair){.md = md, .channel = ibv_create_comp_channel(md->context)};
	if (!pair->channel || weft_fd_set_nonblocking(pair->channel->fd))
		return false;
	weft_queue_domain_open(&pair->domain, md->pd, ability >= WEFT_CAN_EXTEND_SENDS,
			       ability == WEFT_CAN_EXTEND_POLLS);
	pair->cq = weft_verbs_create_cq(&pair->domain, 4UL * DEPTH, NULL, pair->channel);
	if (!pair->cq)
		return false;
	return md->is_iwarp ? connect_by_rdma_cm(pair) : md->has_route && connect_directly(pair);
}

static void destroy_id(struct rdma_cm_id *id)
{
	if (!id)
		return;
	id->qp = NULL;
	rdma_destroy_id(id);
}

/* A call's id cannot go before that is answered, so the other side's go first. */
void weft_pair_close(struct weft_pair *pair)
{
	destroy_id(pair->callee);
	destroy_id(pair->listener);
	destroy_id(pair->caller);
	if (pair->receiver && pair->receiver != pair->sender)
		ibv_destroy_qp(pair->receiver);
	if (pair->sender)
		ibv_destroy_qp(pair->sender);
	if (pair->events)
		weft_verbs_close_channel(pair->events);
	if (pair->cq)
		ibv_destroy_cq(pair->cq);
	weft_queue_domain_close(&pair->domain);
	if (pair->channel)
		ibv_destroy_comp_channel(pair->channel);
	*pair = (struct weft_pair){0};
}
