/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * For LD_PRELOAD: counts what a process asks of its RDMA device, and prints the totals at exit.
 * The data path's verbs are inline calls through the device's table, so that table is patched.
 */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>

static struct ibv_context_ops driver;
static unsigned long work_requests, doorbells, completions;

static int count_post_send(struct ibv_qp *qp, struct ibv_send_wr *first,
			   struct ibv_send_wr **refused)
{
	doorbells++;
	for (const struct ibv_send_wr *request = first; request; request = request->next)
		work_requests++;
	return driver.post_send(qp, first, refused);
}

static int count_poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *entries)
{
	int count = driver.poll_cq(cq, room, entries);

	if (count > 0)
		completions += (unsigned long)count;
	return count;
}

/* Nothing can be posted or polled before this has been called. */
struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
			     struct ibv_comp_channel *channel, int comp_vector)
{
	__typeof__(ibv_create_cq) *create = dlvsym(RTLD_NEXT, "ibv_create_cq", "IBVERBS_1.1");

	if (context->ops.post_send != count_post_send) {
		driver = context->ops;
		context->ops.post_send = count_post_send;
		context->ops.poll_cq = count_poll_cq;
	}
	return create(context, cqe, cq_context, channel, comp_vector);
}

static __attribute__((destructor)) void print_counts(void)
{
	fprintf(stderr,
		"verbs: {\"work_requests\": %lu, \"doorbells\": %lu, \"completions\": %lu}\n",
		work_requests, doorbells, completions);
}
