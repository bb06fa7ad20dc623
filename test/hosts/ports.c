/* SPDX-License-Identifier: BSD-2-Clause */
/* Hosts with aliases, several devices, and ports that have no address. No setting is needed. */
#include <arpa/inet.h>

#include "hosts.h"

HOSTS_SUITE(ports);

#define PORT "7300"
#define ADD_SECOND_DEVICE                                            \
	"ip link add second type dummy && ip link set second up && " \
	"rdma link add rxe1 type rxe netdev second"

/* Returns NULL if weft offers nothing. */
static struct fi_info *ask(const char *address, const char *port, uint64_t flags)
{
	struct fi_info *hints = hints_for((struct options){0}), *info = NULL;
	int status = fi_getinfo(api_version(), address, port, flags, hints, &info);

	fi_freeinfo(hints);
	cr_assert(!status || status == -FI_ENODATA);
	return status ? NULL : info;
}

/* Opens a node from the one answer that there must be. */
static void open_from(struct node *node, struct fi_info *info, const char *device, const char *ip)
{
	cr_assert(info && !info->next);
	cr_assert_str_eq(info->domain_attr->name, device);
	cr_assert_str_eq(inet_ntoa(((struct sockaddr_in *)info->src_addr)->sin_addr), ip);
	open_node(node, (struct options){.info = info});
	fi_freeinfo(info);
}

Test(ports, an_alias_carries_messages_from_its_own_address)
{
	const char *const aliases[] = {"203.0.113.1", "203.0.113.2"};
	const char *here = aliases[this_host()], *there = aliases[!this_host()];

	shell("ip address add 203.0.113.$((NODE + 1))/24 dev eth0 label eth0:alias");
	open_from(&b, ask(there, PORT, 0), "rxe0", here);
	open_from(&a, ask(here, PORT, FI_SOURCE), "rxe0", here);
	EXPECT_RESULT(fi_av_insertsvc(a.av, there, PORT, &a.peer, 0, NULL), 1);
	meet("open");
	swap_messages(&a, 100 * KIB);
	meet("done");
	close_all();
	shell("ip address del 203.0.113.$((NODE + 1))/24 dev eth0");
}

Test(ports, a_second_device_is_offered_once_it_has_an_address_and_follows_the_route)
{
	const char *const hosts[] = {"198.51.100.1", "198.51.100.2"};

	shell(ADD_SECOND_DEVICE);
	open_from(&a, ask(NULL, NULL, 0), "rxe0", hosts[this_host()]);
	close_all();

	shell("ip address add 192.0.2.1/24 dev second");
	open_from(&a, ask(hosts[!this_host()], PORT, 0), "rxe0", hosts[this_host()]);
	close_all();
	open_from(&a, ask("192.0.2.99", PORT, 0), "rxe1", "192.0.2.1");
	open_from(&b, ask("192.0.2.1", NULL, FI_SOURCE), "rxe1", "192.0.2.1");
	a.peer = introduce(&a, &b);
	await_arrival(&a, &b);
	shell("test $(cat /sys/class/infiniband/rxe1/ports/1/hw_counters/rcvd_pkts) -gt 0");
	close_all();
	shell("ip address flush dev second");
}

Test(ports, without_any_address_the_log_says_what_is_missing)
{
	shell("ip address flush dev eth0 scope global");
	cr_expect_null(ask(NULL, NULL, 0));
	cr_expect(LOGGED("no RDMA port is both active and has an address"));
	shell("ip address add 198.51.100.$((NODE + 1))/24 dev eth0");
}

static void expect_port_named(struct fid_cq *cq)
{
	struct fi_cq_err_entry error = {0};
	struct fi_cq_tagged_entry entry;

	AWAIT(fi_cq_read(cq, &entry, 1) != -FI_EAGAIN);
	EXPECT_RESULT(fi_cq_readerr(cq, &error, 0), 1);
	const char *text = fi_cq_strerror(cq, error.prov_errno, error.err_data, NULL, 0);
	cr_assert(strstr(text, "own RDMA port is down"), "the cause is \"%s\"", text);
}

Test(ports, one_that_goes_down_is_named_as_the_cause)
{
	setenv("FI_WEFT_TIMEOUT", "1s", 1);
	setenv("FI_WEFT_LINGER", "0", 1);
	shell("ip link add flaky type dummy && ip address add 10.9.0.1/24 dev flaky && "
	      "ip link set flaky up && rdma link add rxe9 type rxe netdev flaky");
	open_from(&a, ask("10.9.0.1", NULL, FI_SOURCE), "rxe9", "10.9.0.1");
	open_from(&b, ask("10.9.0.1", NULL, FI_SOURCE), "rxe9", "10.9.0.1");
	a.peer = introduce(&a, &b);
	await_arrival(&a, &b);
	use_default_log_level();
	shell("ip link set flaky down");
	for (int with_lane = 1; with_lane >= 0; with_lane--) {
		OK(fi_tsend(a.ep, blank(MIB), MIB, NULL, a.peer, 1, NULL));
		expect_port_named(a.tx);
	}
	cr_assert(LOGGED("the port rxe9 has gone down"));
	close_all();
	shell("ip address flush dev flaky");
}

/* Queue pairs hold the old entry of the table of GIDs, so the address comes back at another. */
Test(ports, set_up_over_ud_follows_an_address_that_goes_and_comes_back)
{
	setenv("FI_WEFT_VERBS_UD_SETUP", "yes", 1);
	shell("ip link add flapping type dummy && ip address add 10.8.0.1/24 dev flapping && "
	      "ip link set flapping up && rdma link add rxe8 type rxe netdev flapping");
	open_from(&a, ask("10.8.0.1", NULL, FI_SOURCE), "rxe8", "10.8.0.1");
	open_from(&b, ask("10.8.0.1", NULL, FI_SOURCE), "rxe8", "10.8.0.1");
	a.peer = introduce(&a, &b);
	await_arrival(&a, &b);
	shell("gids=/sys/class/infiniband/rxe8/ports/1/gids && old=$(grep -ls ffff:0a08:0001 $gids/*) && "
	      "ip address flush dev flapping scope global && while grep -qs ffff:0a08 $old; do sleep 0.1; done && "
	      "ip address add 10.8.0.1/24 dev flapping && "
	      "until new=$(grep -ls ffff:0a08:0001 $gids/*); [ $new ]; do sleep 0.1; done && [ $new != $old ]");
	await_arrival(&a, &b);
	cr_assert(stats_of(a.ep).reconnections);
	close_all();
	shell("ip address flush dev flapping");
}
