/* SPDX-License-Identifier: BSD-2-Clause */
/* Each case goes up to a limit or follows a rule, and then breaks it. */
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "check.h"

static void too_much_inline(void)
{
	struct ibv_send_wr wr;

	connect_ends();
	wr = request(&connector, IBV_WR_RDMA_WRITE, INLINE_SIZE);
	wr.send_flags |= IBV_SEND_INLINE;
	post(&connector, wr);
	wr.sg_list->length++;
	VIOLATE(post(&connector, wr));
}

static void post_one_piece_more(enum ibv_wr_opcode opcode, int allowed)
{
	struct ibv_send_wr wr;

	connect_ends();
	wr = request(&connector, opcode, 8);
	wr.num_sge = allowed;
	post(&connector, wr);
	wr.num_sge++;
	VIOLATE(post(&connector, wr));
}

static void too_many_send_pieces(void)
{
	post_one_piece_more(IBV_WR_RDMA_WRITE, 2);
}

static void too_many_read_pieces(void)
{
	post_one_piece_more(IBV_WR_RDMA_READ, 1);
}

static void too_many_receive_pieces(void)
{
	prepare_connector();
	post_receive(&connector, 1);
	VIOLATE(post_receive(&connector, 2));
}

static void create_queue_pair(enum ibv_qp_type type, uint32_t send_pieces, uint32_t receive_pieces)
{
	struct ibv_qp_init_attr attr;

	prepare_connector();
	attr = usual_queue_pair(&connector);
	attr.qp_type = type;
	attr.cap.max_send_sge = send_pieces;
	attr.cap.max_recv_sge = receive_pieces;
	VIOLATE(ibv_create_qp(connector.pd, &attr));
}

static void too_wide_a_send_queue(void)
{
	create_queue_pair(IBV_QPT_RC, 4, 1);
}

static void too_wide_a_receive_queue(void)
{
	create_queue_pair(IBV_QPT_RC, 3, 2);
}

static void a_datagram_queue(void)
{
	create_queue_pair(IBV_QPT_UD, 1, 1);
}

static void a_datagram_identifier(void)
{
	listen_on_host();
	VIOLATE(rdma_create_id(acceptor.channel, &connector.id, NULL, RDMA_PS_UDP));
}

static void a_shared_receive_queue(void)
{
	prepare_connector();
	VIOLATE(ibv_create_srq(connector.pd, &(struct ibv_srq_init_attr){.attr = {1, 1, 0}}));
}

static void immediate_data(void)
{
	connect_ends();
	post_receive(&acceptor, 1);
	VIOLATE(post(&connector, request(&connector, IBV_WR_SEND_WITH_IMM, 8)));
}

static void too_long_a_message(void)
{
	struct ibv_port_attr port;

	connect_ends();
	MUST(!ibv_query_port(connector.id->verbs, connector.id->port_num, &port));
	MUST(port.max_msg_sz < BUFFER_SIZE);
	post(&connector, request(&connector, IBV_WR_RDMA_WRITE, port.max_msg_sz));
	VIOLATE(post(&connector, request(&connector, IBV_WR_RDMA_WRITE, port.max_msg_sz + 1)));
}

static void a_send_before_connecting(void)
{
	prepare_connector();
	VIOLATE(post(&connector, request(&connector, IBV_WR_SEND, 8)));
}

static void fill_send_queue(void)
{
	struct ibv_send_wr wr = request(&connector, IBV_WR_RDMA_WRITE, 1);

	wr.send_flags = 0;
	for (int i = 1; i < DEPTH; i++)
		post(&connector, wr);
	write_and_wait(&connector);
}

static void a_send_slot_not_yet_polled(void)
{
	connect_ends();
	fill_send_queue();
	next_completion(&connector);
	fill_send_queue();
	VIOLATE(write_and_wait(&connector));
}

static void too_many_receives(void)
{
	prepare_connector();
	for (int i = 0; i < DEPTH; i++)
		post_receive(&connector, 1);
	VIOLATE(post_receive(&connector, 1));
}

static void a_completion_too_many(void)
{
	connect_ends();
	for (int i = 0; i < CQ_SIZE - DEPTH + 1; i++) {
		post_receive(&connector, 1);
		post(&acceptor, request(&acceptor, IBV_WR_SEND, 8));
		next_completion(&acceptor);
	}
	for (int i = 1; i < DEPTH; i++)
		write_and_wait(&connector);
	MUST(!ibv_poll_cq(connector.cq, 0, NULL));
	write_and_wait(&connector);
	VIOLATE(next_completion(&connector));
}

/* The write overlaps the read on each side whose offset is under 8. */
static void write_after_read(size_t local_offset, size_t remote_offset, unsigned flags)
{
	struct ibv_send_wr wr;

	post(&connector, request(&connector, IBV_WR_RDMA_READ, 8));
	wr = request(&connector, IBV_WR_RDMA_WRITE, 8);
	wr.sg_list->addr += local_offset;
	wr.wr.rdma.remote_addr += remote_offset;
	wr.send_flags |= flags;
	post(&connector, wr);
}

static void order_reads_properly(void)
{
	connect_ends();
	write_after_read(8, 8, 0);
	write_after_read(0, 0, IBV_SEND_FENCE);
	for (int i = 0; i < DEPTH; i++)
		next_completion(&connector);
	post(&connector, request(&connector, IBV_WR_RDMA_WRITE, 8));
}

static void no_fence_for_the_source(void)
{
	order_reads_properly();
	VIOLATE(write_after_read(7, 8, 0));
}

static void no_fence_for_the_target(void)
{
	order_reads_properly();
	VIOLATE(write_after_read(8, 7, 0));
}

static void inline_data_behind_a_fence(void)
{
	order_reads_properly();
	VIOLATE(write_after_read(0, 8, IBV_SEND_FENCE | IBV_SEND_INLINE));
}

static void connect_with(uint8_t data_length, uint8_t reads, uint8_t served_reads)
{
	struct rdma_conn_param terms = usual_terms();

	prepare_connector();
	terms.private_data_len = data_length;
	terms.initiator_depth = reads;
	terms.responder_resources = served_reads;
	VIOLATE(rdma_connect(connector.id, &terms));
}

static void too_much_connect_data(void)
{
	connect_with(57, 2, 2);
}

static void too_many_reads(void)
{
	connect_with(0, 3, 2);
}

static void too_many_served_reads(void)
{
	connect_with(0, 2, 3);
}

static void accept_with(uint8_t data_length, uint8_t reads)
{
	struct rdma_conn_param terms = usual_terms();

	place_call();
	terms.private_data_len = data_length;
	terms.initiator_depth = reads;
	VIOLATE(rdma_accept(acceptor.id, &terms));
}

static void too_much_accept_data(void)
{
	accept_with(197, 1);
}

static void more_reads_than_offered(void)
{
	accept_with(0, 2);
}

static void a_read_without_resources(void)
{
	struct rdma_conn_param terms = usual_terms();

	place_call();
	terms.initiator_depth = 0;
	MUST(!rdma_accept(acceptor.id, &terms));
	VIOLATE(post(&acceptor, request(&acceptor, IBV_WR_RDMA_READ, 8)));
}

static void too_much_reject_data(void)
{
	place_call();
	VIOLATE(rdma_reject(acceptor.id, usual_terms().private_data, 149));
}

static void an_open_connection_event(void)
{
	connect_ends();
	MUST(!rdma_disconnect(connector.id));
	next_event(&acceptor, RDMA_CM_EVENT_DISCONNECTED);
	rdma_destroy_qp(acceptor.id);
	VIOLATE(rdma_destroy_id(acceptor.id));
}

static void an_open_completion_event(void)
{
	struct ibv_cq *cq;
	void *context;

	connect_ends();
	MUST(!ibv_req_notify_cq(connector.cq, 0));
	post(&connector, request(&connector, IBV_WR_RDMA_WRITE, 1));
	MUST(!ibv_get_cq_event(connector.wake_ups, &cq, &context));
	rdma_destroy_qp(connector.id);
	VIOLATE(ibv_destroy_cq(cq));
}

static void an_open_asynchronous_event(void)
{
	struct ibv_srq_init_attr attr = {.attr = {DEPTH, 1, 0}};
	struct ibv_qp_init_attr shared;
	struct ibv_recv_wr *refused;
	struct ibv_async_event event;
	struct rdma_conn_param terms = usual_terms();

	place_call();
	rdma_destroy_qp(acceptor.id);
	shared = usual_queue_pair(&acceptor);
	shared.srq = ibv_create_srq(acceptor.pd, &attr);
	MUST(shared.srq && !ibv_post_srq_recv(shared.srq, &(struct ibv_recv_wr){0}, &refused));
	MUST(!ibv_modify_srq(shared.srq, &(struct ibv_srq_attr){.srq_limit = 2}, IBV_SRQ_LIMIT));
	MUST(!rdma_create_qp(acceptor.id, acceptor.pd, &shared) &&
	     !rdma_accept(acceptor.id, &terms));
	rdma_ack_cm_event(next_event(&connector, RDMA_CM_EVENT_ESTABLISHED));
	post(&connector, request(&connector, IBV_WR_SEND, 0));
	MUST(!ibv_get_async_event(acceptor.id->verbs, &event));
	rdma_destroy_qp(acceptor.id);
	VIOLATE(ibv_destroy_srq(shared.srq));
}

static void no_receive_in_this_process(void)
{
	connect_ends();
	post_receive(&acceptor, 1);
	post(&connector, request(&connector, IBV_WR_SEND, 8));
	post_receive(&connector, 1);
	next_completion(&acceptor);
	post(&acceptor, request(&acceptor, IBV_WR_SEND, 8));
	VIOLATE(post(&connector, request(&connector, IBV_WR_SEND, 8)));
}

static _Noreturn void accept_and_idle(int report)
{
	struct rdma_conn_param terms = usual_terms();

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	listen_on_host();
	MUST(write(report, &host, sizeof(host)) == sizeof(host));
	take_call();
	MUST(!rdma_accept(acceptor.id, &terms));
	for (;;)
		pause();
}

static void no_receive_in_another_process(void)
{
	struct rdma_conn_param terms = usual_terms();
	int ends[2];

	MUST(!pipe(ends));
	if (!fork())
		accept_and_idle(ends[1]);
	MUST(read(ends[0], &host, sizeof(host)) == sizeof(host));
	find_route();
	MUST(!rdma_connect(connector.id, &terms));
	rdma_ack_cm_event(next_event(&connector, RDMA_CM_EVENT_ESTABLISHED));
	post(&connector, request(&connector, IBV_WR_SEND, 8));
	VIOLATE(next_completion(&connector));
}

static void the_acceptor_sending_first(void)
{
	connect_ends();
	post_receive(&connector, 1);
	VIOLATE(post(&acceptor, request(&acceptor, IBV_WR_SEND, 8)));
}

static void a_read_into_local_memory(void)
{
	connect_ends();
	post(&connector, request(&connector, IBV_WR_RDMA_READ, 8));
	connector.mr = ibv_reg_mr(connector.pd, connector.buffer, 8, IBV_ACCESS_LOCAL_WRITE);
	MUST(connector.mr);
	VIOLATE(post(&connector, request(&connector, IBV_WR_RDMA_READ, 8)));
}

static struct ibv_cq_ex *extended_cq(void)
{
	prepare_connector();
	return ibv_create_cq_ex(connector.pd->context, &(struct ibv_cq_init_attr_ex){.cqe = 1});
}

static void ending_a_poll_that_found_nothing(void)
{
	struct ibv_cq_ex *cq = extended_cq();

	MUST(cq && ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}));
	VIOLATE(ibv_end_poll(cq));
}

static void starting_a_request_twice(void)
{
	prepare_connector();
	struct ibv_qp *qp = ibv_create_qp_ex(
		connector.pd->context,
		&(struct ibv_qp_init_attr_ex){.qp_type = IBV_QPT_RC,
					      .send_cq = connector.cq,
					      .recv_cq = connector.cq,
					      .cap = {1, 1, 1, 1, 0},
					      .comp_mask = IBV_QP_INIT_ATTR_PD |
							   IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
					      .pd = connector.pd,
					      .send_ops_flags = IBV_QP_EX_WITH_SEND});
	MUST(qp);
	ibv_wr_start(ibv_qp_to_qp_ex(qp));
	VIOLATE(ibv_wr_start(ibv_qp_to_qp_ex(qp)));
}

const struct check violations[] = {
	CASE(ending_a_poll_that_found_nothing, "mlx5", "no ibv_start_poll has succeeded"),
	CASE(starting_a_request_twice, "mlx5", "ibv_wr_start comes twice"),
	CASE(too_much_inline, "iwarp", "49 bytes are sent inline"),
	CASE(too_many_send_pieces, "mlx5", "a send has 3 pieces"),
	CASE(too_many_read_pieces, "irdma", "a read has 2 pieces"),
	CASE(too_many_receive_pieces, "mlx5", "a receive has 2 pieces"),
	CASE(too_wide_a_send_queue, "irdma", "a send queue asks for 4 pieces"),
	CASE(too_wide_a_receive_queue, "iwarp", "a receive queue asks for 2 pieces"),
	CASE(a_datagram_queue, "iwarp", "only reliable connections"),
	CASE(a_datagram_identifier, "iwarp", "only reliable connections"),
	CASE(a_shared_receive_queue, "irdma", "max_srq is 0"),
	CASE(immediate_data, "irdma", "immediate data"),
	CASE(too_long_a_message, "iwarp", "max_msg_sz"),
	CASE(a_send_before_connecting, "mlx5", "ready to send"),
	CASE(a_send_slot_not_yet_polled, "mlx5", "a send queue of 4 is full"),
	CASE(too_many_receives, "mlx5", "a receive queue of 4 is full"),
	CASE(a_completion_too_many, "mlx5", "a completion queue of 6 is overrun"),
	CASE(no_fence_for_the_source, "mlx5", "read is to fill"),
	CASE(no_fence_for_the_target, "mlx5", "read is to fetch"),
	CASE(inline_data_behind_a_fence, "mlx5", "read is to fill"),
	CASE(too_much_connect_data, "iwarp", "rdma_connect has 57 bytes"),
	CASE(too_much_accept_data, "mlx5", "rdma_accept has 197 bytes"),
	CASE(too_much_reject_data, "mlx5", "rdma_reject has 149 bytes"),
	CASE(too_many_reads, "iwarp", "max_qp_init_rd_atom"),
	CASE(too_many_served_reads, "iwarp", "max_qp_rd_atom"),
	CASE(more_reads_than_offered, "mlx5", "offered to serve fewer"),
	CASE(a_read_without_resources, "mlx5", "initiator_depth is 0"),
	CASE(an_open_connection_event, "iwarp", "rdma_destroy_id comes before"),
	CASE(an_open_completion_event, "mlx5", "ibv_destroy_cq comes before"),
	CASE(an_open_asynchronous_event, "mlx5", "ibv_destroy_srq comes before"),
	CASE(no_receive_in_this_process, "iwarp", "before the receive that it needs"),
	CASE(no_receive_in_another_process, "iwarp", "found no receive posted"),
	CASE(the_acceptor_sending_first, "iwarp", "the connector sends first"),
	CASE(a_read_into_local_memory, "iwarp", "lacks remote write access"),
	{0},
};
