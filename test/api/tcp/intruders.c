/* SPDX-License-Identifier: BSD-2-Clause */
/* Anyone may connect to an endpoint's port. That ends only their own connection. */
#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <sys/socket.h>

#include "../support/namespace.h"
#include "sockets.h"

SUITE(tcp_intruders);

#define MOST_SLOW_CALLERS 128

static bool is_dropped(int caller)
{
	char answer[128];
	ssize_t length = recv(caller, answer, sizeof(answer), MSG_DONTWAIT);

	return length == 0 || (length < 0 && errno == ECONNRESET);
}

static int call_with(const char *text)
{
	int caller = dial(name_of(&b.ep->fid));

	EXPECT_RESULT(send(caller, text, strlen(text), 0), strlen(text));
	return caller;
}

static void expect_business_as_usual(void)
{
	static struct node newcomer;

	open_node(&newcomer, (struct options){0});
	newcomer.peer = introduce(&newcomer, &b);
	await_arrival(&newcomer, &b);
	await_arrival(&a, &b);
	expect_connections(b.ep, 2);
	cr_assert(!stats_of(b.ep).reconnections);
}

Test(tcp_intruders, a_port_scan_and_a_web_request_leave_nothing_behind)
{
	open_pair((struct options){0});
	size_t descriptors = open_descriptors();
	for (int i = 0; i < 100; i++)
		close(call_with(i % 2 ? "" : "wt"));
	int browser = call_with("GET / HTTP/1.1\r\nHost: node0\r\n\r\n");
	AWAIT(is_dropped(browser));
	close(browser);
	AWAIT(open_descriptors() == descriptors);
	cr_assert(LOGGED("does not speak weft's protocol"));
	expect_business_as_usual();
}

Test(tcp_intruders, those_that_fall_silent_are_bounded_in_number_and_in_time)
{
	int callers[2 * MOST_SLOW_CALLERS];

	open_pair((struct options){0});
	size_t descriptors = open_descriptors() + COUNT(callers);
	for (size_t i = 0; i < COUNT(callers); i++) {
		callers[i] = call_with(i % 4 ? "wtc1" : "");
		drive_all();
		cr_assert_leq(open_descriptors(),
			      descriptors - COUNT(callers) + i + 2 + MOST_SLOW_CALLERS);
	}
	expect_business_as_usual();
	for (size_t i = 0; i < COUNT(callers); i++)
		AWAIT(is_dropped(callers[i]));
}

static void greet_in_every_way(struct fid *listener)
{
	for (uint8_t type = 0; type < 8; type++) {
		uint8_t greeting[100] = {'w', 't', 'c', '1', type};
		int caller = dial(name_of(listener));

		EXPECT_RESULT(send(caller, greeting, sizeof(greeting), 0), sizeof(greeting));
		AWAIT((!b.eq || fi_eq_read(b.eq, &(uint32_t){0}, NULL, 0, 0) == -FI_EAGAIN) &&
		      is_dropped(caller));
		close(caller);
	}
}

Test(tcp_intruders, a_greeting_without_a_hello_harms_no_kind_of_endpoint)
{
	FOR_RELIABLE_PAIRS() {
		greet_in_every_way(b.pep ? &b.pep->fid : &b.ep->fid);
		await_arrival(&a, &b);
		expect_connections(b.ep, 1);
	}
}

static struct sockaddr_in address_of(struct node *node)
{
	struct sockaddr_in address;

	memcpy(&address, name_of(&node->ep->fid).bytes, sizeof(address));
	return address;
}

static bool is_listened_at(struct sockaddr_in address)
{
	int caller = socket(AF_INET, SOCK_STREAM, 0);
	bool connects = !connect(caller, (void *)&address, sizeof(address));

	close(caller);
	return connects;
}

Test(tcp_intruders, a_server_listens_only_at_the_address_that_it_has_chosen)
{
	struct fi_info *hints = hints_for((struct options){0}), *info;

	OK(fi_getinfo(api_version(), FIRST_IP, "7500", FI_SOURCE, hints, &info));
	open_node(&a, (struct options){.info = info});
	struct sockaddr_in address = address_of(&a);
	cr_assert(is_listened_at(address));
	address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	cr_assert_not(is_listened_at(address));
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

Test(tcp_intruders, ports_are_taken_from_the_range_until_it_is_used_up)
{
	static struct node nodes[3];
	struct fid_ep *ep;

	setenv("FI_WEFT_TCP_PORTS", " 7510 - 7512", 1);
	for (size_t i = 0; i < COUNT(nodes); i++) {
		open_node(&nodes[i], (struct options){0});
		unsigned port = ntohs(address_of(&nodes[i]).sin_port);
		cr_assert(port >= 7510 && port <= 7512, "it took %u", port);
	}
	open_domain(&a, (struct options){0});
	int status = fi_endpoint(a.domain, a.info, &ep, NULL);
	if (!status) {
		OK(fi_ep_bind(ep, &a.av->fid, 0) || fi_ep_bind(ep, &a.tx->fid, FI_SEND | FI_RECV));
		status = fi_enable(ep);
		OK(fi_close(&ep->fid));
	}
	EXPECT_RESULT(status, -FI_EADDRNOTAVAIL);
	cr_assert(LOGGED("7510 to 7512", "FI_WEFT_TCP_PORTS"));
}

Test(tcp_intruders, the_tcp_providers_range_of_ports_counts_unless_it_is_wrong)
{
	setenv("FI_TCP_PORT_LOW_RANGE", "7520", 1);
	setenv("FI_TCP_PORT_HIGH_RANGE", "7520", 1);
	open_node(&a, (struct options){0});
	EXPECT_RESULT(ntohs(address_of(&a).sin_port), 7520);
	setenv("FI_TCP_PORT_HIGH_RANGE", "7000", 1);
	open_node(&b, (struct options){0});
	cr_assert(LOGGED("FI_TCP_PORT_HIGH_RANGE", "ignored"));
}

Test(tcp_intruders, the_tcp_providers_interface_is_ignored_where_there_is_none_of_that_name)
{
	setenv("FI_TCP_IFACE", " ETH0:1", 1);
	open_node(&a, (struct options){0});
	cr_assert_str_eq(a.info->domain_attr->name, "eth0");
	cr_assert_not(LOGGED("FI_TCP_IFACE", "ignored"));
	setenv("FI_TCP_IFACE", "eth", 1);
	open_node(&b, (struct options){0});
	cr_assert_str_eq(b.info->domain_attr->name, "eth0");
	cr_assert(LOGGED("FI_TCP_IFACE", "ignored"));
}

Test(tcp_intruders, the_tcp_providers_interface_counts_unless_wefts_own_choice_does)
{
	setenv("FI_TCP_IFACE", "lo", 1);
	open_node(&a, (struct options){0});
	cr_assert_str_eq(a.info->domain_attr->name, "lo");
	setenv("FI_WEFT_DEVICES", "eth0", 1);
	open_node(&b, (struct options){0});
	cr_assert_str_eq(b.info->domain_attr->name, "eth0");
}
