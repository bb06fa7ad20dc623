/* SPDX-License-Identifier: BSD-2-Clause */
/* What the layer does to a program that breaks no rule. */
#include <errno.h>

#include "../control.h"
#include "check.h"
#include "weft/base/clock.h"

static void small_limits_are_advertised(void)
{
	struct ibv_device_attr device;
	struct ibv_qp_init_attr attr;

	prepare_connector();
	MUST(!ibv_query_device(connector.id->verbs, &device));
	MUST(device.max_sge == 1 && device.max_qp_rd_atom == 2 && !device.max_srq);
	MUST(connector.id->verbs->device->transport_type == IBV_TRANSPORT_IWARP);
	attr = usual_queue_pair(&connector);
	MUST(ibv_create_qp(connector.pd, &attr) && attr.cap.max_send_wr == DEPTH);
	attr.cap.max_inline_data++;
	MUST(!ibv_create_qp(connector.pd, &attr) && errno == EINVAL);
}

static int completions_after_destruction(void)
{
	struct ibv_wc completion;

	connect_ends();
	write_and_wait(&connector);
	rdma_destroy_qp(connector.id);
	return ibv_poll_cq(connector.cq, 1, &completion);
}

static void completions_go_with_their_queue(void)
{
	MUST(completions_after_destruction() == 0);
}

static void completions_outlive_their_queue(void)
{
	MUST(completions_after_destruction() == 1);
}

static void failed_completions_are_scrambled(void)
{
	struct ibv_send_wr wr;
	struct ibv_wc failure;

	connect_ends();
	wr = request(&connector, IBV_WR_RDMA_WRITE, 8);
	wr.wr.rdma.remote_addr += BUFFER_SIZE;
	post(&connector, wr);
	failure = next_completion(&connector);
	MUST(failure.status == IBV_WC_REM_ACCESS_ERR && failure.wr_id == wr.wr_id);
	MUST(failure.qp_num == connector.id->qp->qp_num);
	MUST(failure.opcode == IBV_WC_RECV && failure.byte_len > BUFFER_SIZE);
}

static void the_chosen_call_fails_once(void)
{
	size_t objects;

	listen_on_host();
	objects = weft_strict_objects();
	weft_strict_fail("ibv_alloc_pd", 2);
	MUST(ibv_alloc_pd(acceptor.id->verbs) && !weft_strict_has_failed());
	MUST(!ibv_alloc_pd(acceptor.id->verbs) && errno == ENOMEM && weft_strict_has_failed());
	acceptor.pd = ibv_alloc_pd(acceptor.id->verbs);
	MUST(acceptor.pd && weft_strict_objects() == objects + 2);
	MUST(!ibv_dealloc_pd(acceptor.pd) && weft_strict_objects() == objects + 1);
}

/* A lower bound, which no slowness can break. */
static void events_can_be_late(void)
{
	const uint64_t delay_ms = 300;
	uint64_t start_ms;

	connect_ends();
	weft_strict_delay(delay_ms);
	MUST(!rdma_disconnect(connector.id));
	start_ms = weft_clock_ms();
	next_event(&acceptor, RDMA_CM_EVENT_DISCONNECTED);
	MUST(weft_clock_ms() - start_ms >= delay_ms);
}

const struct check behaviours[] = {
	CASE(small_limits_are_advertised, "iwarp", NULL),
	CASE(completions_go_with_their_queue, "mlx5", NULL),
	CASE(completions_outlive_their_queue, "iwarp", NULL),
	CASE(failed_completions_are_scrambled, "mlx5", NULL),
	CASE(the_chosen_call_fails_once, "mlx5", NULL),
	CASE(events_can_be_late, "mlx5", NULL),
	{0},
};
