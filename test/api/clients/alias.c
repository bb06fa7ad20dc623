/* SPDX-License-Identifier: BSD-2-Clause */
/* weft under other providers' names. */
#include <ifaddrs.h>

#include "client.h"

CLIENT_SUITE(client_alias);

Test(client_alias, each_has_the_types_and_protocols_of_its_namesake)
{
	static const struct {
		const char *name;
		uint32_t protocols[FI_EP_RDM + 1];
	} aliases[] = {
		{"verbs", {[FI_EP_MSG] = FI_PROTO_RDMA_CM_IB_RC, [FI_EP_DGRAM] = FI_PROTO_IB_UD}},
		{"verbs;ofi_rxm", {[FI_EP_RDM] = FI_PROTO_RXM}},
		{"tcp", {[FI_EP_MSG] = FI_PROTO_SOCK_TCP, [FI_EP_RDM] = FI_PROTO_XNET}},
		{"tcp;ofi_rxm", {[FI_EP_RDM] = FI_PROTO_RXM}}};

	answer_as("verbs,tcp,tcp;ofi_rxm", "weft,verbs,tcp");
	for (enum fi_ep_type type = FI_EP_MSG; type <= FI_EP_RDM; type++) {
		hints->ep_attr->type = type;
		ask(17);
		/* Not every transport has datagrams. */
		bool exists = offer_of(offers, "weft");
		cr_assert(exists || type == FI_EP_DGRAM);
		for (size_t i = 0; i < COUNT(aliases); i++) {
			uint32_t protocol = exists ? aliases[i].protocols[type] : 0;

			cr_assert_eq(!offer_of(offers, aliases[i].name), !protocol, "%s, type %d",
				     aliases[i].name, type);
			FOR_OFFERS(offer, aliases[i].name)
				cr_assert_eq(offer->ep_attr->protocol, protocol);
		}
	}
}

static bool is_named_after_its_interface(const struct fi_info *offer)
{
	const struct sockaddr_in *source = offer->src_addr;
	struct ifaddrs *all;
	bool found = false;

	OK(getifaddrs(&all));
	for (const struct ifaddrs *each = all; each; each = each->ifa_next)
		found |= each->ifa_addr && each->ifa_addr->sa_family == AF_INET &&
			 !strcmp(each->ifa_name, offer->domain_attr->name) &&
			 ((struct sockaddr_in *)each->ifa_addr)->sin_addr.s_addr ==
				 source->sin_addr.s_addr;
	freeifaddrs(all);
	return found;
}

Test(client_alias, the_domains_of_tcp_are_named_after_interfaces)
{
	/* An RDMA device has no loopback address. */
	if (over_verbs())
		setenv("FI_WEFT_TRANSPORTS", "verbs,shm", 1);
	answer_as("tcp", "weft,tcp");
	name_provider("tcp");
	hints->addr_format = FI_SOCKADDR_IN;
	OK(ask(17));
	FOR_OFFERS(offer, "tcp")
		cr_assert(is_named_after_its_interface(offer), "%s", offer->domain_attr->name);
	OK(ask_with(hints, api_version(), "127.0.0.1"));
	cr_assert_str_eq(offers->domain_attr->name, "lo");
	cr_assert_null(offers->next);
}

Test(client_alias, the_interface_of_tcp_also_chooses_among_rdma_ports)
{
	if (over_verbs())
		setenv("FI_WEFT_TRANSPORTS", "verbs,shm", 1);
	setenv("FI_TCP_IFACE", "lo", 1);
	answer_as("tcp", "weft,tcp");
	name_provider("tcp");
	OK(ask(17));
	cr_assert(offer_of(offers, "tcp"));
	FOR_OFFERS(offer, "tcp")
		cr_assert_str_eq(offer->domain_attr->name, "lo");
}

static void expect_only_weft(void)
{
	for (const struct fi_info *offer = offers; offer; offer = offer->next)
		cr_assert_str_eq(offer->fabric_attr->prov_name, "weft");
}

Test(client_alias, none_answers_for_weft_or_for_a_name_that_was_not_chosen)
{
	answer_as("verbs", "weft,verbs");
	name_provider("weft");
	OK(ask(17));
	expect_only_weft();
	name_provider("tcp");
	EXPECT_RESULT(ask(17), -FI_ENODATA);
	name_provider("tcp;ofi_rxm");
	EXPECT_RESULT(ask(17), -FI_ENODATA);
}

Test(client_alias, weft_itself_claims_no_other_protocol)
{
	answer_as("verbs", "weft,verbs");
	hints->ep_attr->protocol = FI_PROTO_RXM;
	OK(ask(17));
	cr_assert_null(offer_of(offers, "weft"));
	name_provider("weft");
	EXPECT_RESULT(ask(17), -FI_ENODATA);
}

Test(client_alias, an_mpi_is_offered_only_weft)
{
	answer_as("verbs,tcp", "weft,verbs,tcp");
	fi_freeinfo(hints);
	hints = hints_for((struct options){.as_mpi = true});
	name_provider(NULL);
	OK(ask(17));
	expect_only_weft();
	OK(ask_with(NULL, api_version(), NULL));
	expect_only_weft();
}

/* Node a knows only b's IP and port. An empty job key is none. */
static void open_with_keys(const char *of_a, const char *of_b)
{
	answer_as("verbs", "weft,verbs");
	name_provider("verbs;ofi_rxm");
	hints->caps = FI_TAGGED;
	hints->addr_format = FI_SOCKADDR_IN;
	OK(ask(17));
	setenv("FI_WEFT_JOB_KEY", of_a, 1);
	open_node(&a, (struct options){.info = offers});
	setenv("FI_WEFT_JOB_KEY", of_b, 1);
	open_node(&b, (struct options){.info = offers});
	a.peer = insert_name(&a, rebuilt(name_of(&b.ep->fid)));
}

static void expect_refusal(void)
{
	OK(fi_tsend(a.ep, NULL, 0, NULL, a.peer, 0, &a));
	expect_error(a.tx, FI_EACCES);
}

Test(client_alias, is_reached_by_ip_and_port_and_says_what_it_is)
{
	open_with_keys("", "");
	expect_tagged(a.ep, KIB, FI_ADDR_UNSPEC, NULL, blank(KIB));
	expect_transport(a.ep);
	cr_assert(LOGGED("this is weft, in the place of verbs;ofi_rxm"));
}

Test(client_alias, can_be_told_to_want_the_whole_name)
{
	setenv("FI_WEFT_ADMIT_ALL", "no", 1);
	open_with_keys("", "");
	expect_refusal();
}

Test(client_alias, a_job_key_keeps_strangers_out)
{
	open_with_keys("the key of another job", "the key of this job");
	expect_refusal();
	close_node(&a);
	open_node(&a, (struct options){.info = offers});
	a.peer = insert_name(&a, rebuilt(name_of(&b.ep->fid)));
	expect_tagged(a.ep, KIB, FI_ADDR_UNSPEC, NULL, blank(KIB));
	expect_transport(a.ep);
}
