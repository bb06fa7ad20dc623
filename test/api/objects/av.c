/* SPDX-License-Identifier: BSD-2-Clause */
/* Address vectors and names. */
#include <arpa/inet.h>

#include "../support/harness.h"

SUITE(av);

/* From a range that is reserved for benchmarks. Nothing is ever sent to these. */
static struct sockaddr_in address_number(uint32_t number)
{
	return (struct sockaddr_in){.sin_family = AF_INET,
				    .sin_port = htons(4000),
				    .sin_addr = {htonl(0xc6120000 + number)}};
}

Test(av, hands_out_the_lowest_free_index)
{
	struct sockaddr_in addresses[4], found;
	size_t length = sizeof(found);
	fi_addr_t indices[4];

	open_domain(&a, (struct options){.av_type = FI_AV_TABLE});
	for (uint32_t i = 0; i < 4; i++)
		addresses[i] = address_number(i);
	EXPECT_RESULT(fi_av_insert(a.av, addresses, 1, NULL, 0, NULL), 1);
	EXPECT_RESULT(fi_av_insert(a.av, addresses + 1, 3, indices, 0, NULL), 3);
	cr_assert(indices[0] == 1 && indices[1] == 2 && indices[2] == 3);

	EXPECT_RESULT(fi_av_remove(a.av, (fi_addr_t[]){2, 99}, 2, 0), -FI_EINVAL);
	OK(fi_av_remove(a.av, (fi_addr_t[]){2, 1}, 2, 0));
	EXPECT_RESULT(fi_av_lookup(a.av, 2, &found, &length), -FI_EINVAL);
	EXPECT_RESULT(fi_av_insert(a.av, addresses + 2, 1, indices, 0, NULL), 1);
	cr_assert_eq(indices[0], 1);
	OK(fi_av_lookup(a.av, 1, &found, &length));
	cr_assert_arr_eq(&found, &addresses[2], sizeof(found));
}

Test(av, reports_each_bad_address_and_keeps_the_rest)
{
	struct sockaddr_in addresses[] = {
		address_number(1), {.sin_family = AF_UNIX}, address_number(2)};
	fi_addr_t indices[3];
	int errors[3];

	open_domain(&a, (struct options){0});
	EXPECT_RESULT(fi_av_insert(a.av, addresses, 3, indices, FI_SYNC_ERR, errors), 2);
	cr_assert(indices[0] == 0 && indices[1] == FI_ADDR_NOTAVAIL && indices[2] == 1);
	cr_assert(!errors[0] && errors[1] == FI_EINVAL && !errors[2]);
}

Test(av, short_buffers_get_a_prefix_and_the_full_length)
{
	const char *text = "fi_sockaddr_in://198.18.0.7:4000";
	struct sockaddr_in address = address_number(7);
	char buffer[64] = "";
	size_t length = 0;

	open_node(&a, (struct options){0});
	EXPECT_RESULT(fi_getname(&a.ep->fid, NULL, &length), -FI_ETOOSMALL);
	cr_assert_eq(length, sizeof(address));

	EXPECT_RESULT(fi_av_insert(a.av, &address, 1, NULL, 0, NULL), 1);
	length = 4;
	OK(fi_av_lookup(a.av, 0, buffer, &length));
	cr_assert_eq(length, sizeof(address));
	cr_assert_arr_eq(buffer, &address, 4);
	expect_blank(buffer + 4, sizeof(buffer) - 4);

	length = 3;
	cr_assert_str_eq(fi_av_straddr(a.av, &address, buffer, &length), "fi");
	cr_assert_eq(length, strlen(text) + 1);
	cr_assert_str_eq(fi_av_straddr(a.av, &address, buffer, &length), text);
}

Test(av, a_map_reaches_a_peer_by_service_and_by_string)
{
	struct name name;
	char port[8], text[64];
	size_t length = sizeof(text);

	setenv("FI_WEFT_ADMIT_ALL", "yes", 1);
	open_node(&a, (struct options){.av_type = FI_AV_MAP});
	open_node(&b, (struct options){.av_type = FI_AV_MAP});
	name = name_of(&b.ep->fid);
	port_of(name, port);
	EXPECT_RESULT(fi_av_insertsvc(a.av, "localhost", port, &a.peer, 0, NULL), 1);
	await_arrival(&a, &b);

	OK(fi_av_remove(a.av, &a.peer, 1, 0));
	EXPECT_RESULT(fi_inject(a.ep, NULL, 0, a.peer), -FI_EINVAL);
	EXPECT_RESULT(fi_av_insertsvc(a.av, fi_av_straddr(a.av, name.bytes, text, &length), NULL,
				      &a.peer, 0, NULL),
		      1);
	await_arrival(&a, &b);
}

Test(av, a_reused_index_reaches_its_new_owner)
{
	static struct node c;
	fi_addr_t old;

	open_pair((struct options){0});
	open_node(&c, (struct options){0});
	old = a.peer;
	OK(fi_av_remove(a.av, &a.peer, 1, 0));
	a.peer = introduce(&a, &c);
	cr_assert_eq(a.peer, old);
	await_arrival(&a, &c);
}

#define MANY ((size_t)100000)

static struct sockaddr_in *many_addresses(void)
{
	struct sockaddr_in *addresses = blank(MANY * sizeof(*addresses));

	for (uint32_t i = 0; i < MANY; i++)
		addresses[i] = address_number(i);
	return addresses;
}

Test(av, a_large_vector_opens_no_connection)
{
	size_t descriptors;

	open_node(&a, (struct options){0});
	descriptors = open_descriptors();
	EXPECT_RESULT(fi_av_insert(a.av, many_addresses(), MANY, NULL, 0, NULL), MANY);
	drive_all();
	cr_assert_eq(open_descriptors(), descriptors);
}

#if !SANITIZED
Test(av, a_large_vector_is_small)
{
	struct sockaddr_in *addresses = many_addresses();
	size_t memory;

	open_node(&a, (struct options){0});
	memory = process_memory("VmData:");
	EXPECT_RESULT(fi_av_insert(a.av, addresses, MANY, NULL, 0, NULL), MANY);
	drive_all();
	cr_assert_leq(process_memory("VmData:") - memory, 128 * MANY);
}

/* A long name also has its host's further IPs. */
Test(av, so_is_one_of_an_mpi)
{
	char name[FI_NAME_MAX * 2], found[sizeof(name)];
	size_t length = sizeof(name), memory;
	fi_addr_t index;

	open_node(&a, (struct options){.as_mpi = true});
	OK(fi_getname(&a.ep->fid, name, &length));
	memory = process_memory("VmData:");
	for (uint32_t i = 0; i < MANY; i++) {
		memcpy(name + offsetof(struct sockaddr_in, sin_port),
		       &(uint16_t){(uint16_t)(1 + i % UINT16_MAX)}, sizeof(uint16_t));
		EXPECT_RESULT(fi_av_insert(a.av, name, 1, &index, 0, NULL), 1);
	}
	cr_assert_leq(process_memory("VmData:") - memory, 128 * MANY);
	OK(fi_av_lookup(a.av, index, found, &length));
	cr_assert_arr_eq(found, name, length);
}
#endif

Test(av, a_name_can_be_claimed_only_once)
{
	struct name name;

	open_node(&a, (struct options){0});
	open_domain(&b, (struct options){0});
	name = name_of(&a.ep->fid);
	OK(fi_endpoint(b.domain, b.info, &b.ep, NULL));
	EXPECT_RESULT(fi_setname(&b.ep->fid, name.bytes, name.length), -FI_EADDRINUSE);
	close_node(&a);
	OK(fi_setname(&b.ep->fid, name.bytes, name.length));
	cr_assert_arr_eq(name_of(&b.ep->fid).bytes, name.bytes, name.length);
}
