/* SPDX-License-Identifier: BSD-2-Clause */
/* The ways to name an endpoint, and to learn who sent a message. */
#include <arpa/inet.h>
#include <stdio.h>

#include "../support/namespace.h"

SUITE(naming);

Test(naming, an_unknown_sender_is_an_error_that_holds_its_address)
{
	struct fi_cq_err_entry error;
	struct name sender;
	fi_addr_t source;
	char in[8] = "", port[8];

	open_node(&a, (struct options){0});
	open_node(&b, (struct options){.caps = FI_MSG | FI_SOURCE | FI_SOURCE_ERR});
	a.peer = introduce(&a, &b);
	sender = without_secret(name_of(&a.ep->fid));
	OK(fi_recv(b.ep, in, sizeof(in), NULL, 0, in));
	OK(fi_inject(a.ep, "first", 6, a.peer));
	error = expect_error(b.rx, FI_EADDRNOTAVAIL);
	cr_assert(error.op_context == in && error.len == 6 && error.err_data_size == sender.length);
	cr_assert_str_eq(in, "first");
	cr_assert_arr_eq(error.err_data, sender.bytes, sender.length);
	port_of(sender, port);
	cr_assert(strstr(fi_cq_strerror(b.rx, error.prov_errno, error.err_data, NULL, 0), port));

	EXPECT_RESULT(fi_av_insert(b.av, error.err_data, 1, &b.peer, 0, NULL), 1);
	OK(fi_recv(b.ep, in, sizeof(in), NULL, 0, in));
	OK(fi_inject(a.ep, "second", 7, a.peer));
	expect_entry_from(b.rx, &source);
	cr_assert_eq(source, b.peer);
	expect_transport(b.ep);
}

Test(naming, a_range_of_nodes_and_services_is_inserted_in_order)
{
	fi_addr_t indices[4];

	open_domain(&a, (struct options){0});
	EXPECT_RESULT(fi_av_insertsym(a.av, "203.0.113.9", 2, "4999", 2, indices, 0, NULL), 4);
	for (unsigned i = 0; i < COUNT(indices); i++) {
		struct sockaddr_in address;

		OK(fi_av_lookup(a.av, indices[i], &address, &(size_t){sizeof(address)}));
		cr_assert_eq(ntohl(address.sin_addr.s_addr) & 0xff, 9 + i / 2);
		cr_assert_eq(ntohs(address.sin_port), 4999 + i % 2);
	}
}

/* fabtests takes an answer of FI_AV_TABLE to mean that every new peer has the index 0. */
Test(naming, an_answer_prefers_no_type_of_address_vector)
{
	open_domain(&a, (struct options){0});
	cr_assert_eq(a.info->domain_attr->av_type, FI_AV_UNSPEC);
}

static void open_ipv6(struct node *node)
{
	struct fi_info *hints = hints_for((struct options){0});

	open_domain(node, (struct options){0});
	void *objects[] = {node->av, node->tx, node->rx, node->domain};
	for (size_t i = 0; i < COUNT(objects); i++)
		OK(fi_close(objects[i]));
	fi_freeinfo(node->info);
	hints->addr_format = FI_SOCKADDR_IN6;
	OK(fi_getinfo(api_version(), NULL, NULL, 0, hints, &node->info));
	fi_freeinfo(hints);
	OK(fi_domain(node->fabric, node->info, &node->domain, NULL));
	OK(fi_av_open(node->domain, &(struct fi_av_attr){0}, &node->av, NULL));
	OK(fi_cq_open(node->domain, &(struct fi_cq_attr){0}, &node->tx, NULL));
	OK(fi_cq_open(node->domain, &(struct fi_cq_attr){0}, &node->rx, NULL));
	open_endpoint(node, NULL);
}

Test(naming, ipv6_addresses_carry_messages)
{
	void *in = blank(100 * KIB);
	struct fi_cq_err_entry error;

	open_ipv6(&a);
	open_ipv6(&b);
	cr_assert_eq(name_of(&a.ep->fid).length, sizeof(struct sockaddr_in6));
	a.peer = introduce(&a, &b);
	OK(fi_recv(b.ep, in, 100 * KIB, NULL, 0, NULL));
	OK(fi_send(a.ep, patterned(100 * KIB, 6), 100 * KIB, NULL, a.peer, NULL));
	expect_entry(b.rx);
	expect_entry(a.tx);
	expect_pattern(in, 100 * KIB, 6);
	expect_transport(a.ep);

	/* An error tells the address by which b knows its peer. */
	OK(fi_recv(b.ep, NULL, 0, NULL, 0, NULL));
	OK(fi_inject(a.ep, "x", 1, a.peer));
	error = expect_error(b.rx, FI_ETRUNC);
	cr_assert_eq(error.err_data_size, sizeof(struct sockaddr_in6));
	cr_assert_arr_eq(error.err_data, without_secret(name_of(&a.ep->fid)).bytes,
			 error.err_data_size);
}

Test(naming, an_endpoint_takes_the_name_of_a_passive_one)
{
	struct name name;

	open_domain(&a, (struct options){.type = FI_EP_MSG});
	OK(fi_passive_ep(a.fabric, a.info, &a.pep, NULL));
	name = name_of(&a.pep->fid);
	a.info->handle = &a.pep->fid;
	open_endpoint(&a, NULL);
	cr_assert_arr_eq(name_of(&a.ep->fid).bytes, name.bytes, name.length);
}

static struct name accept_from(struct node *client)
{
	struct name peer = {.length = sizeof(peer.bytes)};
	struct fi_info *request;

	open_node(client, (struct options){.type = FI_EP_MSG});
	OK(fi_connect(client->ep, name_of(&b.pep->fid).bytes, NULL, 0));
	expect_event(&b, FI_CONNREQ, &request, NULL);
	open_endpoint(&b, request);
	OK(fi_accept(b.ep, NULL, 0));
	expect_event(&b, FI_CONNECTED, NULL, NULL);
	expect_event(client, FI_CONNECTED, NULL, NULL);
	await_arrival(client, &b);
	expect_transport(b.ep);
	OK(fi_getpeer(b.ep, peer.bytes, &peer.length));
	cr_assert_arr_eq(peer.bytes, request->dest_addr, peer.length);
	cr_assert_arr_eq(peer.bytes, name_of(&client->ep->fid).bytes, peer.length);
	fi_freeinfo(request);
	return peer;
}

Test(naming, a_server_tells_two_clients_apart)
{
	static struct node second;
	char ports[2][8];

	open_domain(&b, (struct options){.type = FI_EP_MSG});
	start_listening(&b);
	port_of(accept_from(&a), ports[0]);
	struct fid_ep *first = b.ep;
	port_of(accept_from(&second), ports[1]);
	OK(fi_close(&first->fid));
	cr_assert_str_neq(ports[0], ports[1]);
}

/* The caller is in the default domain, and learns the listener's address only afterwards. */
static void call_at(const char *listener, const char *ip)
{
	struct fi_info *hints = hints_for((struct options){.type = FI_EP_MSG}), *info;
	struct sockaddr_in address;

	OK(fi_getinfo(api_version(), listener, NULL, FI_SOURCE, hints, &info));
	open_domain(&b, (struct options){.type = FI_EP_MSG, .info = info});
	fi_freeinfo(hints);
	fi_freeinfo(info);
	start_listening(&b);
	memcpy(&address, name_of(&b.pep->fid).bytes, sizeof(address));
	address.sin_addr.s_addr = inet_addr(ip);
	open_node(&a, (struct options){.type = FI_EP_MSG});
	connect_pair_at(&address);
	await_arrival(&a, &b);
	await_arrival(&b, &a);
	expect_transport(a.ep);
	cr_assert_arr_eq(name_of(&b.ep->fid).bytes, &address,
			 offsetof(struct sockaddr_in, sin_zero));
	close_all();
}

static void call_the_second_ip(int socket)
{
	(void)socket;
	take_two_ips();
	call_at("0.0.0.0", SECOND_IP);
	call_at(SECOND_IP, SECOND_IP);
}

Test(naming, a_listener_on_the_wildcard_takes_a_call_at_the_second_ip)
{
	await_child(start_child(call_the_second_ip));
}

static void send_to_both_ips(enum fi_ep_type type, const char *port)
{
	const char *const ips[] = {SECOND_IP, FIRST_IP};

	open_node(&b, (struct options){.type = type, .port = port});
	open_node(&a, (struct options){.type = type});
	for (size_t i = 0; i < COUNT(ips); i++) {
		char in[16] = "";

		EXPECT_RESULT(fi_av_insertsvc(a.av, ips[i], port, &a.peer, 0, NULL), 1);
		OK(fi_recv(b.ep, in, sizeof(in), NULL, FI_ADDR_UNSPEC, NULL));
		OK(fi_send(a.ep, ips[i], strlen(ips[i]), NULL, a.peer, NULL));
		expect_entry(a.tx);
		expect_entry(b.rx);
		cr_assert_str_eq(in, ips[i]);
	}
	expect_transport(a.ep);
	close_all();
}

static void reach_unconnected_endpoints(int socket)
{
	(void)socket;
	take_two_ips();
	send_to_both_ips(FI_EP_RDM, "7410");
	if (!over_iwarp())
		send_to_both_ips(FI_EP_DGRAM, "7410");
}

Test(naming, an_unconnected_endpoint_on_the_wildcard_is_reached_at_each_ip)
{
	await_child(start_child(reach_unconnected_endpoints));
}

/* Returns what the node and the service resolve to as a destination, or a zeroed address. */
static struct sockaddr_in resolve(const char *node, const char *service)
{
	struct fi_info *hints = hints_for((struct options){0}), *info = NULL;
	struct sockaddr_in address = {0};

	if (!fi_getinfo(api_version(), node, service, FI_NUMERICHOST, hints, &info))
		memcpy(&address, info->dest_addr, sizeof(address));
	fi_freeinfo(hints);
	fi_freeinfo(info);
	return address;
}

Test(naming, every_spelling_of_an_address_resolves_alike)
{
	const char *const spellings[][2] = {{"::ffff:127.0.0.1", "7000"},
					    {NULL, "7000"},
					    {"fi_sockaddr://127.0.0.1:7000/field?qos=3"},
					    {"fi_sockaddr_in://:7000"}};
	struct sockaddr_in plain = resolve("127.0.0.1", "7000");

	cr_assert_eq(ntohs(plain.sin_port), 7000);
	for (size_t i = 0; i < COUNT(spellings); i++) {
		struct sockaddr_in found = resolve(spellings[i][0], spellings[i][1]);

		cr_assert_arr_eq(&found, &plain, sizeof(plain), "spelling %zu differs", i);
	}
}

Test(naming, what_names_no_endpoint_is_refused)
{
	const char *const names[][2] = {{"127.0.0.1", "99999"},
					{"fi_sockaddr_in://127.0.0.1:65536"},
					{"fi_sockaddr_in://[::1]:7000"},
					{"fi_addr_psmx://127.0.0.1:7000"}};
	fi_addr_t indices[2];

	open_domain(&a, (struct options){0});
	for (size_t i = 0; i < COUNT(names); i++) {
		cr_assert_eq(resolve(names[i][0], names[i][1]).sin_family, 0, "name %zu", i);
		EXPECT_RESULT(fi_av_insertsvc(a.av, names[i][0], names[i][1], indices, 0, NULL), 0);
	}
	EXPECT_RESULT(fi_av_insertsvc(a.av, "127.0.0.1", NULL, indices, 0, NULL), 0);
	cr_assert(LOGGED("port 0"));
	EXPECT_RESULT(fi_av_insertsym(a.av, "127.0.0.1", 1, "65535", 2, indices, 0, NULL), 1);
	cr_assert_eq(indices[1], FI_ADDR_NOTAVAIL);
}

Test(naming, a_range_of_nodes_carries_into_the_next_byte)
{
	struct sockaddr_in address;

	open_domain(&a, (struct options){0});
	EXPECT_RESULT(fi_av_insertsym(a.av, "198.18.0.255", 2, "7000", 1, NULL, 0, NULL), 2);
	OK(fi_av_lookup(a.av, 1, &address, &(size_t){sizeof(address)}));
	cr_assert_str_eq(inet_ntoa(address.sin_addr), "198.18.1.0");
}
