/* SPDX-License-Identifier: BSD-2-Clause */
/* Clients that take weft under its own name. */
#include "client.h"

/* Of libfabric 1.19. */
#define OPT_SHARED_MEMORY_PERMITTED (FI_OPT_XPU_TRIGGER + 2)

CLIENT_SUITE(client_direct);

Test(client_direct, lci)
{
	hints->caps = FI_RMA | FI_MSG;
	hints->tx_attr->inject_size = 64;
	hints->domain_attr->mr_mode = PROVIDER_KEYS | FI_MR_LOCAL | FI_MR_ENDPOINT;
	hints->domain_attr->threading = FI_THREAD_SAFE;
	hints->domain_attr->control_progress = hints->domain_attr->data_progress =
		FI_PROGRESS_MANUAL;
	OK(ask(6));
	cr_assert(offers->domain_attr->cq_data_size >= 4 && offers->domain_attr->mr_key_size <= 8);
	offers->tx_attr->size = 64;
	open_strangers((struct options){
		.info = offers, .av_type = FI_AV_MAP, .format = FI_CQ_FORMAT_DATA});
	cr_assert_leq(name_of(&b.ep->fid).length, 48);
	/* FI_RMA is a capability, and no kind of access. */
	struct window pool =
		enroll(&b, blank(MIB), MIB, FI_RMA | FI_SEND | FI_RECV | ANY_ACCESS, 0);
	struct fi_msg packet = {&(struct iovec){patterned(64, 2), 64}, .iov_count = 1,
				.addr = a.peer, .data = 1ULL << 32};
	OK(fi_recv(b.ep, pool.bytes, KIB, fi_mr_desc(pool.mr), FI_ADDR_UNSPEC, NULL));
	POST(fi_sendmsg(a.ep, &packet, FI_INJECT | FI_COMPLETION | FI_REMOTE_CQ_DATA));
	cr_assert_eq(expect_entry(b.rx).data, packet.data);
	expect_pattern(pool.bytes, 64, 2);
	expect_entry(a.tx);
	expect_announced_write(pool, FI_COMPLETION);
	expect_round_trip(pool, MIB, 1);
	expect_transport(a.ep);
}

/* Its default context is the target endpoint, to which it binds more after enabling it. */
static struct fid_stx *open_element(struct node *node)
{
	struct fi_cntr_attr counter = {.wait_obj = FI_WAIT_UNSPEC};
	struct fid_stx *shared;

	open_node(node,
		  (struct options){.info = offers, .av_type = FI_AV_TABLE, .selective = true});
	OK(fi_stx_context(node->domain, NULL, &shared, NULL));
	OK(fi_cntr_open(node->domain, &counter, &node->remote_writes, NULL));
	OK(fi_cntr_open(node->domain, &counter, &node->writes, NULL));
	OK(fi_cntr_open(node->domain, &counter, &node->reads, NULL));
	OK(fi_ep_bind(node->ep, &shared->fid, 0));
	OK(fi_ep_bind(node->ep, &node->writes->fid, FI_WRITE));
	OK(fi_ep_bind(node->ep, &node->reads->fid, FI_READ));
	return shared;
}

Test(client_direct, sandia_openshmem)
{
	uint64_t sum = 40, addend = 2, before = 0;

	name_provider("weft");
	hints->caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT;
	hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	hints->tx_attr->inject_size = sizeof(long double);
	*hints->domain_attr = (struct fi_domain_attr){.threading = FI_THREAD_DOMAIN,
						      .data_progress = FI_PROGRESS_AUTO,
						      .resource_mgmt = FI_RM_ENABLED,
						      .mr_key_size = 1};
	OK(ask(5));
	cr_assert(offers->ep_attr->max_msg_size && offers->domain_attr->max_ep_stx_ctx);
	offers->domain_attr->mr_key_size = offers->ep_attr->tx_ctx_cnt = 0;
	offers->caps = offers->rx_attr->caps = hints->caps | ANY_ACCESS | FI_RECV;
	offers->tx_attr->caps = FI_RMA | FI_ATOMIC;
	offers->tx_attr->op_flags = 0;
	struct fid_stx *of_a = open_element(&a), *of_b = open_element(&b);
	struct window heap = enroll(&b, blank(MIB), MIB, READ_WRITE, 1);
	OK(fi_mr_bind(heap.mr, &b.remote_writes->fid, FI_REMOTE_WRITE));
	enroll(&b, &sum, sizeof(sum), READ_WRITE, 0);
	a.peer = introduce(&a, &b);
	POST(fi_inject_write(a.ep, patterned(16, 1), 16, a.peer, KIB, 1));
	OK(fi_cntr_wait(a.writes, 1, PATIENCE_MS));
	/* That count is all that shmem_quiet waits for. */
	expect_pattern(heap.bytes + KIB, 16, 1);
	OK(fi_cntr_wait(b.remote_writes, 1, PATIENCE_MS));
	POST(fi_fetch_atomic(a.ep, &addend, 1, NULL, &before, NULL, a.peer, 0, 0, FI_UINT64, FI_SUM,
			     NULL));
	OK(fi_cntr_wait(a.reads, 1, PATIENCE_MS));
	cr_assert(before == 40 && __atomic_load_n(&sum, __ATOMIC_ACQUIRE) == 42);
	expect_transport(a.ep);
	/* shmem_finalize closes these before the endpoint. */
	OK(fi_close(&of_a->fid));
	OK(fi_close(&of_b->fid));
}

Test(client_direct, charm)
{
	hints->caps = FI_TAGGED | FI_RMA | FI_REMOTE_READ;
	hints->mode = FI_CONTEXT;
	hints->domain_attr->mode = ~0ULL;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	OK(ask(0));
	cr_assert_eq(offers->domain_attr->mr_mode, LEGACY_MR_SCALABLE);
	open_strangers((struct options){.info = offers, .av_type = FI_AV_TABLE});
	expect_tagged(a.ep, KIB, FI_ADDR_UNSPEC, NULL, blank(KIB));
	/* The receiver of a long message reads it, although the hints lack FI_READ. */
	char *copy = blank(MIB);
	post_rma(copy, MIB, enroll(&b, patterned(MIB, 1), MIB, FI_REMOTE_READ, 51), 0, FI_READ);
	expect_entry(a.tx);
	expect_pattern(copy, MIB, 1);
	expect_transport(a.ep);
}

static struct fid_ep *open_scalable(struct node *node)
{
	struct fid_ep *scalable;

	OK(fi_scalable_ep(node->domain, node->info, &scalable, NULL));
	OK(fi_scalable_ep_bind(scalable, &node->av->fid, 0));
	return scalable;
}

/* Threads send through a scalable endpoint that is never enabled, to plain ones. */
static void serve_chapel(bool has_fixed_heap)
{
	uint64_t *sum = blank(MIB), addend = 2;

	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_PROV_KEY |
				      FI_MR_ENDPOINT | (has_fixed_heap ? FI_MR_ALLOCATED : 0);
	OK(ask_with(hints, api_version(), NULL));
	cr_assert(has_fixed_heap || !offers->domain_attr->mr_mode, "it would demand a fixed heap");
	cr_assert(offers->domain_attr->max_ep_tx_ctx > 1);
	offers->ep_attr->tx_ctx_cnt = 3;
	struct options options = {.info = offers, .format = FI_CQ_FORMAT_DATA, .wait = FI_WAIT_SET};
	open_domain(&a, options);
	open_node(&b, options);
	struct fid_ep *scalable = open_scalable(&a);
	OK(fi_tx_context(scalable, 1, NULL, &a.ep, NULL));
	OK(fi_ep_bind(a.ep, &a.tx->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_enable(a.ep));
	a.peer = introduce(&a, &b);
	set_least_room(b.ep);
	expect_multi_receive(a.ep, a.peer, b.ep);
	struct window heap = enroll(&b, has_fixed_heap ? sum : NULL,
				    has_fixed_heap ? MIB : SIZE_MAX, FI_RECV | READ_WRITE, 0);
	heap.bytes = (char *)sum;
	heap.address = (uintptr_t)sum;
	POST(fi_atomic(a.ep, &addend, 1, NULL, a.peer, heap.address, heap.key, FI_UINT64, FI_SUM,
		       NULL));
	expect_entry(a.tx);
	post_rma(&addend, sizeof(addend), heap, sizeof(*sum), FI_READ | FI_FENCE | FI_COMPLETION);
	expect_entry(a.tx);
	cr_assert(*sum == 2 && addend == 0);
	expect_round_trip(heap, MIB, 1);
	expect_transport(b.ep);
	OK(fi_close(&a.ep->fid));
	a.ep = scalable;
	close_all();
}

Test(client_direct, chapel)
{
	hints->caps = FI_MSG | FI_MULTI_RECV | FI_RMA | FI_ATOMIC | FI_FENCE | BOTH_REACHES;
	hints->tx_attr->op_flags = FI_COMPLETION;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_ATOMIC_WAW | FI_ORDER_SAS;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->av_type = FI_AV_TABLE;
	serve_chapel(true);
	serve_chapel(false);
}

/* A worker has a pair of contexts. The node's endpoint is the one that receives. */
static struct fid_ep *open_worker(struct node *node, struct fid_ep **sender)
{
	open_domain(node, (struct options){.info = offers, .av_type = FI_AV_TABLE});
	struct fid_ep *scalable = open_scalable(node);
	OK(fi_rx_context(scalable, 0, offers->rx_attr, &node->ep, NULL));
	OK(fi_ep_bind(node->ep, &node->rx->fid, FI_RECV));
	OK(fi_tx_context(scalable, 0, offers->tx_attr, sender, NULL));
	OK(fi_ep_bind(*sender, &node->tx->fid, FI_SEND));
	OK(fi_enable(node->ep));
	OK(fi_enable(*sender));
	OK(fi_enable(scalable));
	return scalable;
}

Test(client_direct, oneccl)
{
	struct fid_ep *senders[2], *scalables[2];

	hints->caps = FI_TAGGED | FI_DIRECTED_RECV;
	hints->mode = FI_CONTEXT;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->control_progress = hints->domain_attr->data_progress =
		FI_PROGRESS_MANUAL;
	OK(ask(10));
	cr_assert(offers->domain_attr->max_ep_tx_ctx > 1);
	hints->ep_attr->tx_ctx_cnt = hints->ep_attr->rx_ctx_cnt = 1;
	OK(ask(10));
	scalables[0] = open_worker(&a, &senders[0]);
	scalables[1] = open_worker(&b, &senders[1]);
	/* With one worker, an address has no bits for the context. */
	a.peer = insert_name(&a, name_of(&scalables[1]->fid));
	expect_tagged(senders[0], MIB, insert_name(&b, name_of(&scalables[0]->fid)), NULL,
		      blank(MIB));
	expect_transport(senders[0]);
	for (size_t i = 0; i < 2; i++) {
		struct node *node = i ? &b : &a;

		OK(fi_close(&node->ep->fid));
		OK(fi_close(&senders[i]->fid));
		node->ep = scalables[i];
	}
}

static void forbid_shared_memory(struct node *node)
{
	EXPECT_RESULT(fi_setopt(&node->ep->fid, FI_OPT_ENDPOINT, OPT_SHARED_MEMORY_PERMITTED,
				&(bool){false}, sizeof(bool)),
		      over_shm() ? -FI_EOPNOTSUPP : 0);
}

/* Its last question, which is the one for host memory. */
Test(client_direct, nccl_plug_in)
{
	hints->caps = FI_MSG | FI_TAGGED | BOTH_REACHES;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->mr_mode = PROVIDER_KEYS | FI_MR_LOCAL | FI_MR_ENDPOINT;
	hints->domain_attr->mr_key_size = 2;
	hints->domain_attr->threading = FI_THREAD_SAFE;
	OK(ask(6));
	cr_assert(offers->ep_attr->mem_tag_format >> 32 && offers->domain_attr->mr_key_size >= 2);
	open_strangers((struct options){.info = offers, .before_enabling = forbid_shared_memory});
	cr_assert_leq(name_of(&b.ep->fid).length, 56);
	/* A listener knows itself, for the reads with which it flushes. */
	introduce(&b, &b);
	struct window in = enroll(&b, blank(MIB), MIB, FI_SEND | FI_RECV, 0);
	expect_tagged(a.ep, MIB, FI_ADDR_UNSPEC, fi_mr_desc(in.mr), in.bytes);
	expect_transport(a.ep);
}
