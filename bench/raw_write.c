/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Usage: raw-write SECONDS
 *
 * The least that a confirmed 8 B write can cost: an inline write with a read chained to it, between
 * two queue pairs of the first device. A second thread polls, as a target that waits would.
 */
#include <err.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define PORT 1
#define GID_INDEX 1
#define DEPTH 16
#define BATCH 100

#define REQUIRE(condition) ((condition) ? (void)0 : errx(1, "failed: %s", #condition))

static struct {
	uint64_t source, target, sink;
} memory;

static struct ibv_qp *create_qp(struct ibv_pd *pd)
{
	struct ibv_cq *cq = ibv_create_cq(pd->context, DEPTH, NULL, NULL, 0);
	struct ibv_qp_init_attr attr = {.send_cq = cq,
					.recv_cq = cq,
					.cap = {DEPTH, 1, 1, 1, sizeof(memory.source)},
					.qp_type = IBV_QPT_RC};
	struct ibv_qp *qp = cq ? ibv_create_qp(pd, &attr) : NULL;

	REQUIRE(qp);
	return qp;
}

static void connect_qp(struct ibv_qp *qp, uint32_t peer)
{
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
				   .port_num = PORT,
				   .qp_access_flags =
					   IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
				   .path_mtu = IBV_MTU_4096,
				   .dest_qp_num = peer,
				   .max_rd_atomic = 1,
				   .max_dest_rd_atomic = 1,
				   .timeout = 14,
				   .retry_cnt = 7,
				   .ah_attr = {.is_global = 1,
					       .port_num = PORT,
					       .grh = {.sgid_index = GID_INDEX, .hop_limit = 1}}};

	REQUIRE(!ibv_query_gid(qp->context, PORT, GID_INDEX, &attr.ah_attr.grh.dgid));
	REQUIRE(!ibv_modify_qp(
		qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	REQUIRE(!ibv_modify_qp(qp, &attr,
			       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				       IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				       IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	REQUIRE(!ibv_modify_qp(qp, &attr,
			       IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				       IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void pin_to(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	REQUIRE(!sched_setaffinity(0, sizeof(set), &set));
}

static void *wait_as_target(void *cq)
{
	struct ibv_wc completion;

	pin_to(1);
	while (!ibv_poll_cq(cq, 1, &completion))
		continue;
	return NULL;
}

static void write_once(struct ibv_qp *qp, const struct ibv_mr *mr)
{
	struct ibv_sge source = {(uintptr_t)&memory.source, sizeof(memory.source), mr->lkey};
	struct ibv_sge sink = {(uintptr_t)&memory.sink, 1, mr->lkey};
	struct ibv_send_wr read = {.sg_list = &sink,
				   .num_sge = 1,
				   .opcode = IBV_WR_RDMA_READ,
				   .send_flags = IBV_SEND_SIGNALED,
				   .wr.rdma = {(uintptr_t)&memory.target, mr->rkey}};
	struct ibv_send_wr write = read, *refused;
	struct ibv_wc completion;

	write.next = &read;
	write.sg_list = &source;
	write.opcode = IBV_WR_RDMA_WRITE;
	write.send_flags = IBV_SEND_INLINE;
	memory.source++;
	REQUIRE(!ibv_post_send(qp, &write, &refused));
	while (!ibv_poll_cq(qp->send_cq, 1, &completion))
		continue;
	REQUIRE(completion.status == IBV_WC_SUCCESS && memory.target == memory.source);
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* The clock is read once for each batch. */
static double mean_us(struct ibv_qp *qp, const struct ibv_mr *mr, double seconds)
{
	double started = now(), elapsed;
	size_t count = 0;

	do {
		for (size_t i = 0; i < BATCH; i++, count++)
			write_once(qp, mr);
		elapsed = now() - started;
	} while (elapsed < seconds);
	return elapsed * 1e6 / (double)count;
}

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && *devices ? ibv_open_device(*devices) : NULL;
	struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
	pthread_t thread;

	REQUIRE(argc == 2 && pd);
	struct ibv_mr *mr = ibv_reg_mr(pd, &memory, sizeof(memory),
				       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
					       IBV_ACCESS_REMOTE_WRITE);
	struct ibv_qp *initiator = create_qp(pd), *target = create_qp(pd);
	REQUIRE(mr);
	connect_qp(initiator, target->qp_num);
	connect_qp(target, initiator->qp_num);
	REQUIRE(!pthread_create(&thread, NULL, wait_as_target, target->recv_cq));
	pin_to(0);
	mean_us(initiator, mr, 0);
	printf("{\"bytes\": 8, \"mean_us\": %f}\n", mean_us(initiator, mr, strtod(argv[1], NULL)));
	return 0;
}
