/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_getinfo, settings, and the lifetimes of objects. */
#include <netinet/in.h>
#include <rdma/fi_collective.h>

#include "../support/harness.h"

SUITE(info);

static int ask(struct fi_info *hints, struct fi_info **info)
{
	struct fi_info *answer = NULL;
	int status = fi_getinfo(api_version(), NULL, NULL, 0, hints, &answer);

	fi_freeinfo(hints);
	if (info)
		*info = answer;
	else
		fi_freeinfo(answer);
	return status;
}

Test(info, lists_rdm_first_with_nothing_layered_on_top)
{
	const enum fi_ep_type types[] = {FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM};
	/* MPICH starts with version 0; other programs ask for the library's own. */
	const uint32_t versions[] = {0, FI_VERSION(1, 5), fi_version()};

	for (size_t v = 0; v < COUNT(versions); v++) {
		struct fi_info *list, *info;

		OK(fi_getinfo(versions[v], NULL, NULL, 0, NULL, &list));
		info = list;
		for (size_t i = 0; i < COUNT(types) - over_iwarp(); i++, info = info->next) {
			cr_assert(info);
			cr_assert_str_eq(info->fabric_attr->prov_name, "weft");
			cr_assert_str_eq(info->domain_attr->name, over_verbs() ? first_device()
								  : over_tcp() ? "eth0"
									       : "shm");
			cr_assert_eq(info->ep_attr->type, types[i]);
			cr_assert_eq(info->addr_format, FI_SOCKADDR_IN);
			cr_assert_eq(info->mode, 0);
			cr_assert_eq(!!(info->caps & FI_REMOTE_COMM), !over_shm());
			if (!over_tcp())
				continue;
			info = info->next;
			cr_assert_str_eq(info->domain_attr->name, "lo");
			cr_assert(info->ep_attr->type == types[i] &&
				  !(info->caps & FI_REMOTE_COMM));
		}
		cr_assert_null(info);
		fi_freeinfo(list);
	}
}

Test(info, answers_open_mpi)
{
	struct fi_info *hints = hints_for((struct options){.caps = FI_TAGGED | FI_DIRECTED_RECV |
								   FI_LOCAL_COMM | FI_REMOTE_COMM}),
		       *info;

	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->tx_attr->op_flags = hints->rx_attr->op_flags = FI_COMPLETION;
	hints->domain_attr->av_type = FI_AV_MAP;
	hints->domain_attr->cq_data_size = 4;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	OK(ask(hints, &info));
	cr_assert_eq(info->mode | (uint64_t)info->domain_attr->mr_mode, 0);
	cr_assert_eq(info->tx_attr->op_flags & info->rx_attr->op_flags, FI_COMPLETION);
	cr_assert_eq(info->domain_attr->threading, FI_THREAD_DOMAIN);
	cr_assert_eq(info->domain_attr->av_type, FI_AV_MAP);
	cr_assert(info->ep_attr->mem_tag_format >> 63);
	cr_assert(info->tx_attr->size >= 4096 && info->rx_attr->size >= 65536);
	cr_assert_eq(info->tx_attr->caps, FI_TAGGED | FI_SEND);
	cr_assert(info->rx_attr->caps & FI_DIRECTED_RECV);
	fi_freeinfo(info);
}

Test(info, grants_only_the_primary_capabilities_asked_for)
{
	struct fi_info *info;

	OK(ask(hints_for((struct options){.caps = FI_MSG | FI_SEND}), &info));
	cr_assert_eq(info->caps & (FI_MSG | FI_TAGGED | FI_SEND | FI_RECV | FI_DIRECTED_RECV |
				   FI_SOURCE | FI_RMA),
		     FI_MSG | FI_SEND);
	fi_freeinfo(info);

	open_node(&a, (struct options){.caps = FI_MSG | FI_SEND});
	EXPECT_RESULT(fi_recv(a.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL), -FI_EOPNOTSUPP);
	EXPECT_RESULT(fi_tinject(a.ep, NULL, 0, introduce(&a, &a), 1), -FI_EOPNOTSUPP);
	EXPECT_RESULT(fi_barrier(a.ep, 0, NULL), -FI_ENOSYS);
}

#define REFUSED(change)                                                 \
	do {                                                            \
		struct fi_info *hints = hints_for((struct options){0}); \
		hints->change;                                          \
		cr_assert_eq(ask(hints, NULL), -FI_ENODATA, #change);   \
	} while (0)

Test(info, refuses_what_it_cannot_do)
{
	REFUSED(caps = FI_MSG | FI_HMEM);
	REFUSED(caps = FI_COLLECTIVE);
	REFUSED(caps = FI_MSG | FI_MULTICAST);
	REFUSED(addr_format = FI_ADDR_STR);
	REFUSED(ep_attr->type = FI_EP_DGRAM); /* With tagged messages. */
	REFUSED(ep_attr->protocol = FI_PROTO_RXM);
	REFUSED(ep_attr->tx_ctx_cnt = 1000);
	REFUSED(tx_attr->inject_size = 1 * MIB);
	REFUSED(tx_attr->iov_limit = 1000);
	REFUSED(tx_attr->comp_order = FI_ORDER_SAS);
	REFUSED(tx_attr->op_flags = FI_COMMIT_COMPLETE);
	REFUSED(domain_attr->cq_data_size = 9);
	REFUSED(domain_attr->name = strdup("mlx5_9"));
	REFUSED(fabric_attr->name = strdup("another"));
	cr_assert(LOGGED("inject_size", "1048576"));
	cr_assert(LOGGED("FI_HMEM"));
}

Test(info, resolves_node_and_service)
{
	struct fi_info *hints = hints_for((struct options){0}), *server, *client;

	OK(fi_getinfo(api_version(), NULL, "7471", FI_SOURCE, hints, &server));
	OK(fi_getinfo(api_version(), "localhost", "7471", 0, hints, &client));
	cr_assert_eq(ntohs(((struct sockaddr_in *)server->src_addr)->sin_port), 7471);
	cr_assert_null(server->dest_addr);
	cr_assert_eq(client->dest_addrlen, sizeof(struct sockaddr_in));
	cr_assert_arr_eq(client->dest_addr, server->src_addr, client->dest_addrlen);
	fi_freeinfo(server);
	fi_freeinfo(client);
	EXPECT_RESULT(
		fi_getinfo(api_version(), "no such host", NULL, FI_NUMERICHOST, hints, &client),
		-FI_ENODATA);
	fi_freeinfo(hints);
}

Test(info, a_wrong_setting_is_named_with_its_allowed_values)
{
	setenv("FI_WEFT_TRANSPORTS", "udp", 1);
	setenv("FI_WEFT_UNEXPECTED_LIMIT", "lots", 1);
	EXPECT_RESULT(ask(NULL, NULL), -FI_ENODATA);
	cr_assert(LOGGED(
		"FI_WEFT_TRANSPORTS is \"udp\", but must be one or more of shm, verbs and tcp"));
	cr_assert(LOGGED("FI_WEFT_UNEXPECTED_LIMIT is \"lots\", but must be a size"));
}

Test(info, objects_in_use_refuse_to_close)
{
	open_pair((struct options){.counters = true, .wait = FI_WAIT_SET});
	EXPECT_RESULT(fi_close(&a.fabric->fid), -FI_EBUSY);
	EXPECT_RESULT(fi_close(&a.domain->fid), -FI_EBUSY);
	EXPECT_RESULT(fi_close(&a.wait_set->fid), -FI_EBUSY);
	EXPECT_RESULT(fi_close(&a.av->fid), -FI_EBUSY);
	EXPECT_RESULT(fi_close(&a.tx->fid), -FI_EBUSY);
	EXPECT_RESULT(fi_close(&a.received->fid), -FI_EBUSY);
	await_arrival(&a, &b);
}

Test(info, an_endpoint_says_what_it_still_needs)
{
	struct fid_ep *ep;

	open_domain(&a, (struct options){0});
	open_domain(&b, (struct options){0});
	OK(fi_endpoint(a.domain, a.info, &ep, NULL));
	EXPECT_RESULT(fi_inject(ep, NULL, 0, 0), -FI_EOPBADSTATE);
	EXPECT_RESULT(fi_enable(ep), -FI_ENOAV);
	EXPECT_RESULT(fi_ep_bind(ep, &b.av->fid, 0), -FI_EDOMAIN);
	OK(fi_ep_bind(ep, &a.av->fid, 0));
	EXPECT_RESULT(fi_enable(ep), -FI_ENOCQ);
	OK(fi_ep_bind(ep, &a.tx->fid, FI_TRANSMIT | FI_RECV));
	EXPECT_RESULT(fi_ep_bind(ep, &a.rx->fid, FI_RECV), -FI_EINVAL);
	OK(fi_enable(ep));
	OK(fi_close(&ep->fid));
}

Test(info, closing_gives_every_descriptor_back)
{
	size_t before;

	/* librdmacm keeps its devices open from first use. */
	open_pair((struct options){0});
	close_all();
	before = open_descriptors();
	FOR_RELIABLE_PAIRS(.wait = FI_WAIT_FD, .counters = true)
		cr_assert_gt(open_descriptors(), before);
	cr_assert_eq(open_descriptors(), before);
}

Test(info, over_shm_closing_unmaps_every_ring)
{
	FOR_RELIABLE_PAIRS(.wait = FI_WAIT_FD, .counters = true)
		cr_assert_gt(ring_mappings(), 0);
	cr_assert_eq(ring_mappings(), 0);
}

Test(info, over_verbs_closing_unpins_all_memory)
{
	FOR_RELIABLE_PAIRS(.wait = FI_WAIT_FD, .counters = true)
		cr_assert_gt(process_memory("VmPin:"), 0);
	cr_assert_eq(process_memory("VmPin:"), 0);
}
