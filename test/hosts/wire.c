/* SPDX-License-Identifier: BSD-2-Clause */
/* The packets between two hosts: their size, and their traffic class. */
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <stdio.h>

#include "hosts.h"

HOSTS_SUITE(wire);

#define PORT "7200"
#define ROCE_PORT 4791
#define MANAGEMENT_QUEUE_PAIR 1
#define SITE_DEFAULT "/sys/kernel/config/rdma_cm/rxe0/ports/1/default_roce_tos"

/* The client connects, since the other side sends only once it has heard from it. */
static void connect_from(int client)
{
	a.peer = other_host_at(&a, PORT);
	meet(client ? "open for 1" : "open for 0");
	if (this_host() == client) {
		OK(fi_send(a.ep, NULL, 0, NULL, a.peer, NULL));
		expect_entry(a.tx);
	} else {
		OK(fi_recv(a.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
		expect_entry(a.rx);
	}
}

static void restore_mtu(void)
{
	shell("ip link set eth0 mtu 9000");
}

Test(wire, hosts_with_different_mtus_move_long_messages_whichever_connects, .fini = restore_mtu)
{
	if (!this_host())
		shell("ip link set eth0 mtu 1500");
	for (int client = 0; client < 2; client++) {
		open_node(&a, (struct options){.port = PORT});
		connect_from(client);
		swap_messages(&a, 6 * KIB);
		swap_messages(&a, MIB);
		meet(client ? "swapped for 1" : "swapped for 0");
		close_all();
	}
}

static int open_tap(void)
{
	int tap = socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
	struct sockaddr_ll interface = {.sll_family = AF_PACKET,
					.sll_protocol = htons(ETH_P_IP),
					.sll_ifindex = (int)if_nametoindex("eth0")};

	OK(bind(tap, (struct sockaddr *)&interface, sizeof(interface)));
	return tap;
}

/* Checks all that has come in, but for what rdma_cm sends to its own queue pair. */
static void expect_code_point(int tap, unsigned code_point)
{
	struct {
		struct iphdr ip;
		struct udphdr udp;
		uint32_t opcode_and_partition, queue_pair;
	} packet;
	size_t count = 0;

	while (recv(tap, &packet, sizeof(packet), 0) == sizeof(packet)) {
		if (packet.ip.protocol != IPPROTO_UDP || ntohs(packet.udp.dest) != ROCE_PORT ||
		    (ntohl(packet.queue_pair) & 0xffffff) == MANAGEMENT_QUEUE_PAIR)
			continue;
		EXPECT_RESULT(packet.ip.tos >> 2, code_point);
		count++;
	}
	cr_assert(count, "no packet was seen");
}

Test(wire, the_clients_traffic_class_is_the_dscp_in_both_directions)
{
	const struct {
		uint32_t class;
		unsigned code_point;
	} cases[] = {{FI_TC_LOW_LATENCY, 18}, {fi_tc_dscp_set(26), 26}};

	for (int client = 0; client < 2; client++) {
		int tap = open_tap();

		open_domain(&a, (struct options){.port = PORT});
		if (this_host() == client)
			a.info->tx_attr->tclass = cases[client].class;
		open_endpoint(&a, NULL);
		connect_from(client);
		swap_messages(&a, 8);
		expect_code_point(tap, cases[client].code_point);
		close(tap);
		meet(client ? "checked for 1" : "checked for 0");
		close_all();
		meet(client ? "closed for 1" : "closed for 0");
	}
}

static void expect_class_of(enum fi_ep_type type, const char *setting, unsigned code_point)
{
	char point[32];
	int tap = open_tap();

	setenv("FI_WEFT_TRAFFIC_CLASS", setting, 1);
	open_node(&a, (struct options){.type = type, .port = PORT});
	a.peer = other_host_at(&a, PORT);
	OK(fi_recv(a.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	snprintf(point, sizeof(point), "open %d %u", type, code_point);
	meet(point);
	OK(fi_send(a.ep, NULL, 0, NULL, a.peer, NULL));
	expect_entry(a.tx);
	expect_entry(a.rx);
	expect_code_point(tap, code_point);
	close(tap);
	snprintf(point, sizeof(point), "checked %d %u", type, code_point);
	meet(point);
	close_all();
	snprintf(point, sizeof(point), "closed %d %u", type, code_point);
	meet(point);
}

static void restore_site_default(void)
{
	shell("echo 0 >" SITE_DEFAULT);
}

Test(wire, the_setting_or_else_the_site_chooses_the_class, .fini = restore_site_default)
{
	shell("mount -t configfs none /sys/kernel/config && mkdir /sys/kernel/config/rdma_cm/rxe0 && "
	      "echo 104 >" SITE_DEFAULT);
	expect_class_of(FI_EP_RDM, "", 26);
	expect_class_of(FI_EP_DGRAM, "", 26);
	expect_class_of(FI_EP_RDM, " 160", 40);
	expect_class_of(FI_EP_DGRAM, "160", 40);
}
