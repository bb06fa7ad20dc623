/* SPDX-License-Identifier: BSD-2-Clause */
/* Clients that take only providers whose names they know, and so need an alias. */
#include <arpa/inet.h>

#include "client.h"

CLIENT_SUITE(client_aliased);

static void serve_mercury(const char *provider, uint32_t protocol, size_t depth)
{
	name_provider(provider);
	hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_DIRECTED_RECV | FI_MULTI_RECV;
	hints->mode = FI_ASYNC_IOV | FI_CONTEXT;
	hints->addr_format = FI_SOCKADDR_IN;
	hints->ep_attr->protocol = protocol;
	hints->tx_attr->op_flags = FI_INJECT_COMPLETE;
	hints->tx_attr->size = hints->rx_attr->size = depth;
	hints->domain_attr->mr_mode = PROVIDER_KEYS | FI_MR_LOCAL | FI_MR_ENDPOINT;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->threading = FI_THREAD_SAFE;
	hints->domain_attr->control_progress = hints->domain_attr->data_progress =
		FI_PROGRESS_MANUAL;
	OK(ask(20));
	struct options options = {.info = offer_of(offers, provider), .wait = FI_WAIT_FD};
	cr_assert(options.info && options.info->addr_format == FI_SOCKADDR_IN);
	open_node(&a, options);
	open_node(&b, options);
	set_least_room(b.ep);
	cr_assert_eq(name_of(&b.ep->fid).length, b.info->src_addrlen);
	/* A server learns of its client from the first request. */
	a.peer = insert_name(&a, rebuilt(name_of(&b.ep->fid)));
	expect_multi_receive(a.ep, a.peer, b.ep);
	expect_tagged(a.ep, KIB, insert_name(&b, rebuilt(name_of(&a.ep->fid))), NULL, blank(KIB));
	expect_round_trip(enroll(&b, blank(MIB), MIB, ANY_ACCESS, 0), MIB, 1);
	expect_transport(a.ep);
	close_all();
}

Test(client_aliased, mercury)
{
	answer_as("verbs,tcp,tcp;ofi_rxm", "weft,verbs,tcp");
	serve_mercury("verbs;ofi_rxm", FI_PROTO_RXM, 0);
	serve_mercury("tcp;ofi_rxm", FI_PROTO_RXM, 0);
	serve_mercury("tcp", FI_PROTO_XNET, 4096);
}

Test(client_aliased, adios2_sst)
{
	answer_as("verbs", "weft,verbs");
	hints->caps = FI_MSG | FI_SEND | FI_RECV | FI_RMA | ANY_ACCESS;
	hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_MSG_PREFIX | FI_ASYNC_IOV | FI_RX_CQ_DATA;
	hints->domain_attr->control_progress = FI_PROGRESS_AUTO;
	/* It rates the data plane by one question, and opens it by another. */
	hints->domain_attr->mr_mode = LEGACY_MR_BASIC;
	OK(ask(5));
	cr_assert(offer_of(offers, "verbs;ofi_rxm"));
	hints->domain_attr->mr_mode = PROVIDER_KEYS | FI_MR_LOCAL;
	hints->domain_attr->threading = FI_THREAD_SAFE;
	OK(ask(5));
	struct fi_info *offer = offer_of(offers, "verbs;ofi_rxm");
	cr_assert(offer && offer->src_addr);
	/* Whatever the answer, it sets these, and proposes the same key for every region. */
	offer->domain_attr->mr_mode |= FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_LOCAL;
	open_strangers((struct options){.info = offer,
					.av_type = FI_AV_MAP,
					.format = FI_CQ_FORMAT_DATA,
					.wait = FI_WAIT_UNSPEC});
	struct window step = enroll(&b, patterned(MIB, 1), MIB, FI_WRITE | FI_REMOTE_READ, 0);
	char *copy = blank(MIB);
	post_rma(copy, MIB, step, 0, FI_READ);
	expect_entry(a.tx);
	expect_pattern(copy, MIB, 1);
	expect_announced_write(enroll(&b, blank(MIB), MIB, FI_REMOTE_WRITE, 0), 0);
	expect_transport(a.ep);
}

/* Active messages have endpoints of their own, from a question of their own. */
static struct fid_ep *open_for_messages(struct node *node)
{
	struct fid_ep *ep;

	OK(fi_endpoint(node->domain, offers, &ep, NULL));
	OK(fi_ep_bind(ep, &node->tx->fid, FI_TRANSMIT));
	OK(fi_ep_bind(ep, &node->rx->fid, FI_RECV));
	set_least_room(ep);
	OK(fi_ep_bind(ep, &node->av->fid, 0));
	OK(fi_enable(ep));
	return ep;
}

Test(client_aliased, gasnet)
{
	answer_as("verbs", "weft,verbs");
	hints->caps = FI_RMA | FI_MSG | FI_MULTI_RECV;
	hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	hints->domain_attr->mr_mode = PROVIDER_KEYS | FI_MR_ENDPOINT;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->control_progress = FI_PROGRESS_MANUAL;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->av_type = FI_AV_TABLE;
	OK(ask(9));
	const struct fi_info *offer = offer_of(offers, "verbs;ofi_rxm");
	cr_assert(offer && offer->domain_attr->mr_mode == PROVIDER_KEYS);
	name_provider("verbs;ofi_rxm");
	hints->domain_attr->name = strdup(offer->domain_attr->name);
	/* It would rather choose keys, which spares it a table of all ranks'. */
	hints->domain_attr->mr_mode &= ~FI_MR_PROV_KEY;
	hints->caps = FI_RMA;
	OK(ask(9));
	cr_assert(!offers->mode && !(offers->domain_attr->mr_mode & FI_MR_PROV_KEY));
	open_strangers((struct options){.info = offers, .format = FI_CQ_FORMAT_DATA});
	expect_round_trip(enroll(&b, blank(MIB), MIB, READ_WRITE, 1), MIB, 1);
	expect_transport(a.ep);

	hints->caps = FI_MSG | FI_MULTI_RECV;
	hints->mode = FI_CONTEXT;
	OK(ask(9));
	struct fid_ep *from = open_for_messages(&a), *to = open_for_messages(&b);
	expect_multi_receive(from, insert_name(&a, name_of(&to->fid)), to);
	expect_transport(from);
	OK(fi_close(&from->fid));
	OK(fi_close(&to->fid));
}

Test(client_aliased, nixl)
{
	answer_as("tcp", "weft,tcp");
	hints->caps = FI_MSG | FI_RMA | BOTH_REACHES;
	hints->mode = FI_CONTEXT;
	hints->domain_attr->mr_mode = ~(LEGACY_MR_BASIC | LEGACY_MR_SCALABLE);
	OK(ask(18));
	cr_assert(offer_of(offers, "tcp"));
	/* It names the domain but not the provider, and takes the first answer. */
	hints->domain_attr->name = strdup(offer_of(offers, "tcp")->domain_attr->name);
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_ALLOCATED;
	hints->domain_attr->threading = FI_THREAD_COMPLETION;
	hints->caps |= FI_HMEM;
	if (ask(18)) {
		hints->caps &= ~FI_HMEM;
		OK(ask(18));
	}
	open_strangers((struct options){.info = offers, .format = FI_CQ_FORMAT_DATA});
	cr_assert_leq(name_of(&b.ep->fid).length, 56);
	struct window notice = enroll(&b, blank(KIB), KIB, FI_SEND | FI_RECV, 0);
	OK(fi_recv(b.ep, notice.bytes, KIB, fi_mr_desc(notice.mr), FI_ADDR_UNSPEC, NULL));
	POST(fi_senddata(a.ep, patterned(KIB, 2), KIB, NULL, 9, a.peer, NULL));
	cr_assert_eq(expect_entry(b.rx).data, 9);
	expect_pattern(notice.bytes, KIB, 2);
	expect_entry(a.tx);
	/* A buffer's address is its key. */
	char *bytes = blank(MIB);
	struct window window = enroll(&b, bytes, MIB, ANY_ACCESS, (uintptr_t)bytes);
	expect_announced_write(window, 0);
	expect_round_trip(window, MIB, 1);
	expect_transport(a.ep);
}

/* It asks without hints, and drops the entries that have a capability it does not expect. */
static void find_interface(const char *provider, uint32_t protocol, uint64_t unwanted, char *ip)
{
	OK(ask_with(NULL, api_version(), NULL));
	FOR_OFFERS(offer, provider) {
		if (offer->ep_attr->type != FI_EP_MSG || offer->ep_attr->protocol != protocol ||
		    offer->addr_format != FI_SOCKADDR_IN ||
		    (offer->caps & (FI_MSG | FI_RMA | unwanted)) != (FI_MSG | FI_RMA))
			continue;
		inet_ntop(AF_INET, &((struct sockaddr_in *)offer->src_addr)->sin_addr, ip,
			  INET_ADDRSTRLEN);
		return;
	}
	cr_assert_fail("no interface of %s would be listed", provider);
}

static void open_at(struct node *node, const char *ip, uint64_t access)
{
	hints->caps = FI_RMA | access;
	OK(ask_with(hints, api_version(), ip));
	open_domain(node, (struct options){.info = offers,
					   .type = FI_EP_MSG,
					   .format = FI_CQ_FORMAT_DATA,
					   .wait = FI_WAIT_UNSPEC});
}

static void serve_mxl(const char *provider, uint32_t protocol, uint64_t unwanted)
{
	char ip[INET_ADDRSTRLEN];

	find_interface(provider, protocol, unwanted, ip);
	name_provider(provider);
	hints->ep_attr->type = FI_EP_MSG;
	hints->addr_format = FI_SOCKADDR_IN;
	hints->domain_attr->mr_mode = PROVIDER_KEYS | FI_MR_LOCAL;
	open_at(&a, ip, FI_WRITE);
	open_at(&b, ip, FI_REMOTE_WRITE);
	start_listening(&b);
	open_endpoint(&a, NULL);
	connect_pair_at(name_of(&b.pep->fid).bytes);
	expect_announced_write(enroll(&b, blank(MIB), MIB, FI_REMOTE_WRITE, 0x9e3779b97f4a7c15),
			       FI_DELIVERY_COMPLETE);
	expect_transport(a.ep);
	close_all();
}

Test(client_aliased, mxl)
{
	answer_as("verbs,tcp", "weft,verbs,tcp");
	serve_mxl("verbs", FI_PROTO_RDMA_CM_IB_RC, FI_HMEM);
	serve_mxl("tcp", FI_PROTO_SOCK_TCP, FI_TAGGED);
}
