/* SPDX-License-Identifier: BSD-2-Clause */
/* Several queue pairs on one rail, which the network must be able to tell apart. */
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <stdio.h>

#include "hosts.h"

HOSTS_SUITE(paths);

#define WIDTH 4
#define ROCE_PORT 4791
#define FIRST_RC_RESPONSE 0x0d
#define LAST_RC_RESPONSE 0x10
#define MOST_FLOWS 32

/* A device makes a queue pair's UDP source port from its flow label, and switches hash that. */
struct flows {
	size_t count;
	uint16_t ports[MOST_FLOWS];
};

static void open_over_ipv6(void)
{
	struct fi_info *hints = hints_for((struct options){0}), *info;

	OK(fi_getinfo(api_version(), this_host() ? "2001:db8::2" : "2001:db8::1", NULL, FI_SOURCE,
		      hints, &info));
	open_node(&a, (struct options){.info = info});
	a.peer = swap_names(&a);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

static int open_tap(void)
{
	int tap = socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK, 0), room = 64 * MIB;
	struct sockaddr_ll interface = {.sll_family = AF_PACKET,
					.sll_protocol = htons(ETH_P_IPV6),
					.sll_ifindex = (int)if_nametoindex("eth0")};

	OK(setsockopt(tap, SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof(room)));
	OK(bind(tap, (struct sockaddr *)&interface, sizeof(interface)));
	return tap;
}

static bool has_port(const struct flows *flows, uint16_t port)
{
	for (size_t i = 0; i < flows->count; i++)
		if (flows->ports[i] == port)
			return true;
	return false;
}

/* Those of the answers to our reads, which carry the peer's long messages. */
static struct flows flows_of_a_swap(void)
{
	struct {
		struct ip6_hdr ip;
		struct udphdr udp;
		uint8_t opcode;
	} packet;
	struct flows flows = {0};
	int tap = open_tap();

	swap_messages(&a, MIB);
	while (recv(tap, &packet, sizeof(packet), 0) == sizeof(packet)) {
		uint16_t port = packet.udp.source;

		if (packet.ip.ip6_nxt == IPPROTO_UDP && ntohs(packet.udp.dest) == ROCE_PORT &&
		    packet.opcode >= FIRST_RC_RESPONSE && packet.opcode <= LAST_RC_RESPONSE &&
		    !has_port(&flows, port) && flows.count < MOST_FLOWS)
			flows.ports[flows.count++] = port;
	}
	close(tap);
	return flows;
}

static struct flows await_lanes(uint64_t count)
{
	swap_messages(&a, MIB);
	AWAIT(stats_of(a.ep).rails[0].queue_pairs >= count);
	meet(count > WIDTH ? "wide again" : "wide");
	return flows_of_a_swap();
}

/* One side's wish is enough. */
static void expect_flows_that_differ_and_change(const char *ud_setup)
{
	setenv("FI_WEFT_VERBS_UD_SETUP", ud_setup, 1);
	setenv("FI_WEFT_PATHS", this_host() ? " 4 " : "Auto", 1);
	open_over_ipv6();
	struct flows before = await_lanes(WIDTH);
	EXPECT_RESULT(before.count, WIDTH);

	cut_network();
	OK(fi_tinject(a.ep, NULL, 0, a.peer, 1));
	AWAIT(LOGGED("reconnecting"));
	meet("broken");
	mend_network();
	struct flows after = await_lanes(2 * WIDTH);
	EXPECT_RESULT(after.count, WIDTH);
	for (size_t i = 0; i < after.count; i++)
		cr_assert(!has_port(&before, after.ports[i]));
	meet("done");
}

Test(paths, each_lane_has_its_own_flow_and_a_healed_one_another, .fini = mend_network)
{
	expect_flows_that_differ_and_change("no");
}

Test(paths, so_it_is_when_they_are_set_up_over_ud, .fini = mend_network)
{
	expect_flows_that_differ_and_change("yes");
}

static void disuse_bond(void)
{
	shell("ip address flush dev team");
}

Test(paths, a_bond_gets_one_for_each_member, .fini = disuse_bond)
{
	struct fi_info *hints = hints_for((struct options){0}), *info;
	char *in = blank(MIB);

	shell("ip link add team type bond mode balance-xor && for i in 1 2 3; do "
	      "ip link add member$i type dummy && ip link set member$i master team; done && "
	      "ip address add 10.7.0.1/24 dev team && ip link set team up && "
	      "rdma link add bonded type rxe netdev team");
	OK(fi_getinfo(api_version(), "10.7.0.1", NULL, FI_SOURCE, hints, &info));
	open_node(&a, (struct options){.info = info});
	open_node(&b, (struct options){.info = info});
	OK(fi_recv(b.ep, in, MIB, NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_send(a.ep, patterned(MIB, 1), MIB, NULL, introduce(&a, &b), NULL));
	expect_entry(b.rx);
	expect_pattern(in, MIB, 1);
	AWAIT(stats_of(a.ep).rails[0].queue_pairs >= 3);
	drive_for_ms(100);
	EXPECT_RESULT(stats_of(a.ep).rails[0].queue_pairs, 3);
	close_all();
	fi_freeinfo(info);
	fi_freeinfo(hints);
}
