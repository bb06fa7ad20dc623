/* SPDX-License-Identifier: BSD-2-Clause */
/* Connections that are set up over UD: by choice on RoCE, and on InfiniBand without an address. */
#include <netinet/in.h>

#include "../support/remote.h"
#include "../support/rounds.h"
#include "../support/strict.h"

static void start(void)
{
	setenv("FI_WEFT_VERBS_UD_SETUP", "yes", 1);
	harness_start();
	STRICT(fail)(NULL, 0);
}

TestSuite(handshake, .init = start, .fini = harness_finish);

static void expect_no_rdma_cm(void)
{
	EXPECT_RESULT(STRICT(uses)("rdma_connect") + STRICT(uses)("rdma_resolve_route"), 0);
}

Test(handshake, survives_lost_datagrams_and_broken_lanes_without_rdma_cm)
{
	struct traffic of_a, of_b;

	setenv("FI_WEFT_REPEAT_WRITES", "yes", 1);
	setenv("FI_WEFT_TIMEOUT", "5min", 1);
	STRICT(lose_datagrams)(8);
	open_route(RDM_PROVIDER_KEYS, (struct options){0});
	offer_traffic(&of_a, &a);
	offer_traffic(&of_b, &b);
	accept_traffic(&of_a);
	accept_traffic(&of_b);
	expect_no_rdma_cm();
	STRICT(break_at_random)(15);
	while (stats_of(a.ep).reconnections < 8) {
		start_round(&of_a, false);
		start_round(&of_b, false);
		finish_round(&of_a);
		finish_round(&of_b);
	}
	STRICT(break_at_random)(0);
	expect_connections(a.ep, 1);
	expect_transport(a.ep);
}

Test(handshake, a_name_comes_back_from_the_vector_as_it_went_in)
{
	open_strangers((struct options){0});
	struct name name = name_of(&b.ep->fid), found = {.length = sizeof(found.bytes)};

	OK(fi_av_lookup(a.av, a.peer, found.bytes, &found.length));
	cr_assert(found.length == name.length && !memcmp(found.bytes, name.bytes, name.length));
}

Test(handshake, a_peer_that_only_computes_is_not_taken_for_dead)
{
	setenv("FI_WEFT_TIMEOUT", "1s", 1);
	open_strangers((struct options){0});
	b.paused = true;
	OK(fi_send(a.ep, NULL, 0, NULL, a.peer, NULL));
	drive_for_ms(2000);
	b.paused = false;
	expect_entry(a.tx);
	expect_no_rdma_cm();
}

Test(handshake, a_killed_peer_fails_its_operations_in_the_end)
{
	struct remote victim = fork_remote(NULL);

	setenv("FI_WEFT_TIMEOUT", "1s", 1);
	open_node(&a, (struct options){.caps = REMOTE_CAPS});
	open_remote(&victim, NULL);
	exchange_with(&victim, 8);
	expect_no_rdma_cm();
	OK(fi_recv(a.ep, NULL, 0, NULL, victim.address, NULL));
	kill_child(victim.child);
	AWAIT(fi_cq_read(a.rx, &(struct fi_cq_tagged_entry){0}, 1) == -FI_EAVAIL);
}

Test(handshake, a_caller_that_is_killed_before_it_is_accepted_holds_nothing_up_for_good)
{
	struct remote victim = fork_remote(NULL);

	as_if_stopped();
	setenv("FI_WEFT_TIMEOUT", "1s", 1);
	/* Otherwise it would leave only a knock, which is never accepted. */
	setenv("FI_WEFT_ADMIT_ALL", "yes", 1);
	open_node(&a, (struct options){.caps = REMOTE_CAPS});
	open_remote(&victim, NULL);
	a.paused = true;
	remote_send(&victim, name_of(&a.ep->fid), 8, 1);
	drive_for_ms(200);
	kill_child(victim.child);
	a.paused = false;
	AWAIT(STRICT(connections)());
	OK(fi_send(a.ep, NULL, 0, NULL, victim.address, NULL));
	AWAIT(fi_cq_read(a.tx, &(struct fi_cq_tagged_entry){0}, 1) == -FI_EAVAIL);
}

Test(handshake, a_successors_name_redirects_the_call_to_its_predecessor)
{
	char port[8];

	setenv("FI_WEFT_TIMEOUT", "5min", 1);
	open_strangers((struct options){0});
	port_of(name_of(&b.ep->fid), port);
	close_node(&b);
	OK(fi_tinject(a.ep, NULL, 0, a.peer, 1));
	open_node(&b, (struct options){.port = port});
	OK(fi_av_remove(a.av, &a.peer, 1, 0));
	a.peer = introduce(&a, &b);
	await_arrival(&a, &b);
	expect_no_rdma_cm();
}

/* What a program makes of a host and a port. */
static fi_addr_t insert_bare_name_of_b(void)
{
	struct name name = name_of(&b.ep->fid);
	struct sockaddr_in6 in6;

	memcpy(&in6, name.bytes, sizeof(in6));
	if (in6.sin6_family == AF_INET6)
		in6.sin6_flowinfo = in6.sin6_scope_id = 0;
	else
		memset(&in6.sin6_addr, 0, sizeof(in6.sin6_addr));
	memcpy(name.bytes, &in6, sizeof(in6));
	return insert_name(&a, name);
}

Test(handshake, on_roce_a_bare_or_outdated_name_is_reached_through_rdma_cm)
{
	char port[8];

	setenv("FI_WEFT_TIMEOUT", "2s", 1);
	open_node(&a, (struct options){0});
	open_node(&b, (struct options){.port = "7100"});
	a.peer = insert_bare_name_of_b();
	await_arrival(&a, &b);
	cr_assert(STRICT(uses)("rdma_connect"));
	close_all();

	open_strangers((struct options){0});
	port_of(name_of(&b.ep->fid), port);
	close_node(&b);
	open_node(&b, (struct options){.port = port});
	await_arrival(&a, &b);
}

static void expect_no_domain(const char *setting, const char *value)
{
	struct fi_info *hints = hints_for((struct options){0}), *info;
	struct fid_fabric *fabric;

	setenv(setting, value, 1);
	OK(fi_getinfo(api_version(), NULL, NULL, 0, hints, &info));
	OK(fi_fabric(info->fabric_attr, &fabric, NULL));
	EXPECT_RESULT(fi_domain(fabric, info, &(struct fid_domain *){0}, NULL), -FI_EADDRNOTAVAIL);
	cr_assert(LOGGED(setting));
	OK(fi_close(&fabric->fid));
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

Test(handshake, on_roce_a_gid_that_is_not_the_addresses_is_named)
{
	expect_no_domain("FI_WEFT_VERBS_GID_INDEX", "200");
}

Test(handshake, on_infiniband_the_partition_and_the_service_level_are_as_set)
{
	expect_no_domain("FI_WEFT_VERBS_PARTITION", "0x8002");
	STRICT(use_second_partition)();
	setenv("FI_WEFT_VERBS_PARTITION", " 0X0001 ", 1);
	setenv("FI_WEFT_VERBS_SERVICE_LEVEL", "5", 1);
	open_pair((struct options){0});
	EXPECT_RESULT(STRICT(service_level)(), 5);
}

Test(handshake, on_infiniband_it_is_chosen_unasked_and_only_rdm_is_offered)
{
	struct fi_info *hints = hints_for((struct options){.type = FI_EP_MSG});

	unsetenv("FI_WEFT_VERBS_UD_SETUP");
	open_pair((struct options){.caps = REMOTE_CAPS});
	EXPECT_RESULT(a.info->addr_format, FI_SOCKADDR_IN6);
	exchange_with_b(MIB);
	EXPECT_RESULT(fi_getinfo(api_version(), NULL, NULL, 0, hints, &(struct fi_info *){0}),
		      -FI_ENODATA);
	fi_freeinfo(hints);
}

Test(handshake, on_infiniband_a_bare_name_gets_an_error_that_says_why)
{
	open_node(&a, (struct options){0});
	open_node(&b, (struct options){0});
	OK(fi_send(a.ep, NULL, 0, NULL, insert_bare_name_of_b(), NULL));
	expect_error(a.tx, FI_EHOSTUNREACH);
	cr_assert(LOGGED("fi_getname"));
}
