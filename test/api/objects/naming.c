/* SPDX-License-Identifier: BSD-2-Clause */
/* The ways to name an endpoint, and to learn who sent a message. */
#include <arpa/inet.h>
#include <stdio.h>

#include "../support/harness.h"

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
	sender = name_of(&a.ep->fid);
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
	cr_assert_arr_eq(error.err_data, name_of(&a.ep->fid).bytes, error.err_data_size);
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
