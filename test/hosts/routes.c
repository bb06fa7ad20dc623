/* SPDX-License-Identifier: BSD-2-Clause */
/* TCP between hosts that have two good links and decoys: test/rig/network -2 -r -d. */
#include "hosts.h"

HOSTS_SUITE(routes);

static void open_ranks(void)
{
	open_node(&a, (struct options){.as_mpi = true});
	a.peer = swap_names(&a);
}

static void finish(void)
{
	meet("done");
	expect_connections(a.ep, 1);
	meet("checked");
}

Test(routes, lead_past_an_interface_that_drops_and_an_address_that_both_hosts_have)
{
	open_ranks();
	cr_assert_str_eq(a.info->domain_attr->name, "mgmt0");
	swap_messages(&a, 8);
	swap_messages(&a, MIB);
	finish();
}

Test(routes, are_limited_to_the_chosen_interfaces)
{
	setenv("FI_WEFT_DEVICES", "eth1", 1);
	open_ranks();
	cr_assert_str_eq(a.info->domain_attr->name, "eth1");
	uint64_t before = bytes_received_on("eth0");
	for (int i = 0; i < 8; i++)
		swap_messages(&a, 4 * MIB);
	cr_assert_lt(bytes_received_on("eth0") - before, 16 * KIB);
	finish();
}

Test(routes, that_were_tried_in_vain_are_listed)
{
	setenv("FI_WEFT_DEVICES", "mgmt0,docker0", 1);
	setenv("FI_WEFT_TIMEOUT", "1s", 1);
	use_default_log_level();
	open_ranks();
	OK(fi_send(a.ep, NULL, 0, NULL, a.peer, NULL));
	expect_error(a.tx, FI_EHOSTUNREACH);
	cr_assert(LOGGED("we tried", this_host() ? "192.0.2.1 (" : "192.0.2.2 (",
			 "172.17.0.1 (another host)"));
	meet("done");
}

Test(routes, of_equal_speed_share_a_long_transfer)
{
	open_ranks();
	swap_messages(&a, MIB);
	/* A lane that was too busy to say that its stripes are ready says so with its next run. */
	drive_for_ms(200);
	swap_messages(&a, MIB);
	/* The stripe that tries the decoy first holds up the others for a while. */
	AWAIT(LOGGED("take 4 sockets"));
	uint64_t first = bytes_received_on("eth0"), second = bytes_received_on("eth1");
	for (int i = 0; i < 16; i++)
		swap_messages(&a, 4 * MIB);
	cr_assert_gt(bytes_received_on("eth0") - first, 8 * MIB);
	cr_assert_gt(bytes_received_on("eth1") - second, 8 * MIB);
	finish();
}

static void mend_both(void)
{
	shell(MEND(0));
	shell(MEND(1));
}

Test(routes, take_over_from_one_that_dies, .fini = mend_both)
{
	open_ranks();
	swap_messages(&a, 8);
	for (int link = 0; link < 2; link++) {
		meet(link ? "second" : "first");
		mend_both();
		shell(link ? CUT(1) : CUT(0));
		meet(link ? "second-cut" : "first-cut");
		swap_messages(&a, MIB);
	}
	cr_assert(stats_of(a.ep).reconnections);
	finish();
}

Test(routes, come_back_with_their_address)
{
	setenv("FI_WEFT_DEVICES", "eth1", 1);
	open_ranks();
	swap_messages(&a, 8);
	meet("connected");
	if (this_host())
		shell("ip address delete 203.0.113.2/24 dev eth1 && "
		      "(sleep 3 && ip address add 203.0.113.2/24 dev eth1 &)");
	meet("gone");
	swap_messages(&a, MIB);
	finish();
}

Test(routes, may_be_of_ipv6)
{
	struct fi_info *hints = hints_for((struct options){0}), *info;

	hints->addr_format = FI_SOCKADDR_IN6;
	OK(fi_getinfo(api_version(), NULL, NULL, 0, hints, &info));
	open_node(&a, (struct options){.info = info});
	a.peer = swap_names(&a);
	swap_messages(&a, 8);
	for (int i = 0; i < 4; i++)
		swap_messages(&a, 4 * MIB);
	finish();
	fi_freeinfo(info);
	fi_freeinfo(hints);
}
