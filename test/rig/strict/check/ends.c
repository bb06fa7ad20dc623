/* SPDX-License-Identifier: BSD-2-Clause */
/* Connects two queue pairs on this host, within every profile's limits. */
#include <stdlib.h>

#include "check.h"

#define RESOLVE_TIMEOUT_MS 10000

struct end connector, acceptor;
struct sockaddr_in host;

struct rdma_cm_event *next_event(struct end *end, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	MUST(!rdma_get_cm_event(end->channel, &event));
	MUST(event->event == type);
	return event;
}

struct ibv_qp_init_attr usual_queue_pair(const struct end *end)
{
	return (struct ibv_qp_init_attr){.qp_type = IBV_QPT_RC,
					 .send_cq = end->cq,
					 .recv_cq = end->cq,
					 .cap = {DEPTH, DEPTH, 2, 1, INLINE_SIZE}};
}

struct rdma_conn_param usual_terms(void)
{
	static const char data[UINT8_MAX];

	return (struct rdma_conn_param){.private_data = data,
					.responder_resources = 1,
					.initiator_depth = 1,
					.retry_count = 7,
					.rnr_retry_count = 7};
}

static void equip(struct end *end)
{
	struct ibv_qp_init_attr attr;

	end->buffer = calloc(1, BUFFER_SIZE);
	end->pd = ibv_alloc_pd(end->id->verbs);
	end->wake_ups = ibv_create_comp_channel(end->id->verbs);
	MUST(end->buffer && end->pd && end->wake_ups);
	end->cq = ibv_create_cq(end->id->verbs, CQ_SIZE, NULL, end->wake_ups, 0);
	end->mr = ibv_reg_mr(end->pd, end->buffer, BUFFER_SIZE,
			     IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
				     IBV_ACCESS_REMOTE_WRITE);
	MUST(end->cq && end->mr);
	attr = usual_queue_pair(end);
	MUST(!rdma_create_qp(end->id, end->pd, &attr));
}

static void open_identifier(struct end *end)
{
	end->channel = rdma_create_event_channel();
	MUST(end->channel && !rdma_create_id(end->channel, &end->id, NULL, RDMA_PS_TCP));
}

void listen_on_host(void)
{
	open_identifier(&acceptor);
	MUST(!rdma_bind_addr(acceptor.id, (struct sockaddr *)&host) &&
	     !rdma_listen(acceptor.id, 1));
	host.sin_port = rdma_get_src_port(acceptor.id);
}

void find_route(void)
{
	open_identifier(&connector);
	MUST(!rdma_resolve_addr(connector.id, NULL, (struct sockaddr *)&host, RESOLVE_TIMEOUT_MS));
	rdma_ack_cm_event(next_event(&connector, RDMA_CM_EVENT_ADDR_RESOLVED));
	MUST(!rdma_resolve_route(connector.id, RESOLVE_TIMEOUT_MS));
	rdma_ack_cm_event(next_event(&connector, RDMA_CM_EVENT_ROUTE_RESOLVED));
	equip(&connector);
}

void take_call(void)
{
	struct rdma_cm_event *event = next_event(&acceptor, RDMA_CM_EVENT_CONNECT_REQUEST);

	acceptor.id = event->id;
	rdma_ack_cm_event(event);
	equip(&acceptor);
}

void prepare_connector(void)
{
	listen_on_host();
	find_route();
}

void place_call(void)
{
	struct rdma_conn_param terms = usual_terms();

	prepare_connector();
	terms.private_data_len = 56;
	MUST(!rdma_connect(connector.id, &terms));
	take_call();
}

void connect_ends(void)
{
	struct rdma_conn_param terms = usual_terms();

	place_call();
	terms.private_data_len = 196;
	MUST(!rdma_accept(acceptor.id, &terms));
	rdma_ack_cm_event(next_event(&connector, RDMA_CM_EVENT_ESTABLISHED));
	rdma_ack_cm_event(next_event(&acceptor, RDMA_CM_EVENT_ESTABLISHED));
}

struct ibv_send_wr request(const struct end *end, enum ibv_wr_opcode opcode, uint32_t length)
{
	const struct end *other = end == &connector ? &acceptor : &connector;
	static struct ibv_sge pieces[3];

	for (size_t i = 0; i < sizeof(pieces) / sizeof(pieces[0]); i++)
		pieces[i] = (struct ibv_sge){(uintptr_t)end->buffer, length, end->mr->lkey};
	return (struct ibv_send_wr){
		.wr_id = length,
		.sg_list = pieces,
		.num_sge = 1,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = {(uintptr_t)other->buffer, other->mr ? other->mr->rkey : 0}};
}

void post(const struct end *end, struct ibv_send_wr wr)
{
	struct ibv_send_wr *refused;

	MUST(!ibv_post_send(end->id->qp, &wr, &refused));
}

void post_receive(const struct end *end, int pieces)
{
	struct ibv_recv_wr wr = {.sg_list = request(end, IBV_WR_SEND, BUFFER_SIZE).sg_list,
				 .num_sge = pieces};
	struct ibv_recv_wr *refused;

	MUST(!ibv_post_recv(end->id->qp, &wr, &refused));
}

struct ibv_wc next_completion(const struct end *end)
{
	struct ibv_wc completion;
	int polled;

	do
		polled = ibv_poll_cq(end->cq, 1, &completion);
	while (!polled);
	MUST(polled == 1);
	return completion;
}

void write_and_wait(const struct end *end)
{
	struct ibv_send_wr wr = request(end, IBV_WR_RDMA_WRITE, 1);
	struct ibv_cq *cq;
	void *context;

	MUST(!ibv_req_notify_cq(end->cq, 0));
	post(end, wr);
	MUST(!ibv_get_cq_event(end->wake_ups, &cq, &context));
	ibv_ack_cq_events(cq, 1);
}
