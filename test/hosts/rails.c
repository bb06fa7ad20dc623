/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which ports are offered, in which order and fabrics, and what is said of their NICs. Each guest
 * adds two rails that lead nowhere, and that are four times as fast as its own port.
 */
#include <stdio.h>

#include "hosts.h"

#define SLOW "rxe0@198.51.100.0/24"
#define APART "rail1@10.1.0.0/24 rail0@10.2.0.0/24 " SLOW
#define JOINED "rail1@10.1.0.0/24 rail0@10.1.0.0/24 " SLOW

static void add_rails(void)
{
	hosts_start();
	shell("test -e /sys/class/net/fast0 || { ip link add fast0 type veth peer name fast1 && "
	      "for i in 0 1; do ip link set fast$i up && "
	      "rdma link add rail$i type rxe netdev fast$i; done; }");
	shell("ip address add 10.2.0.1/24 dev fast0 && ip address add 10.1.0.2/24 dev fast1");
	shell("mkdir -p /tmp/0001:3b:02.1/sub.4 /tmp/0000:af:00.0 /tmp/mlx5_core && "
	      "cd /tmp/0001:3b:02.1 && echo 0x15b3 >vendor && echo 0x101b >device && "
	      "ln -sfn /tmp/mlx5_core driver");
	shell("test/rig/fake-pci rail1 /tmp/0001:3b:02.1/sub.4 rail0 /tmp/0000:af:00.0");
}

/* An interface's routes go with its last address. */
static void remove_rails(void)
{
	shell("umount /sys/class/infiniband && ip -4 rule flush table 7 && "
	      "ip address flush dev fast0 scope global && ip address flush dev fast1 scope global");
	harness_finish();
}

TestSuite(rails, .init = add_rails, .fini = remove_rails);

/* Frees the hints. Returns NULL if weft offers nothing. */
static struct fi_info *ask_with(struct fi_info *hints)
{
	struct fi_info *offers = NULL;

	fi_getinfo(api_version(), NULL, NULL, 0, hints, &offers);
	fi_freeinfo(hints);
	return offers;
}

static struct fi_info *ask(const char *fabric)
{
	struct fi_info *hints = hints_for((struct options){0});

	hints->fabric_attr->name = fabric ? strdup(fabric) : NULL;
	return ask_with(hints);
}

static void expect_in_fabric(const char *fabric, const char *expected)
{
	struct fi_info *offers = ask(fabric);
	char text[256] = "";

	for (const struct fi_info *offer = offers; offer; offer = offer->next)
		snprintf(text + strlen(text), sizeof(text) - strlen(text), "%s%s@%s",
			 *text ? " " : "", offer->domain_attr->name, offer->fabric_attr->name);
	cr_expect_str_eq(text, expected, "\"%s\" is offered, not \"%s\"", text, expected);
	fi_freeinfo(offers);
}

static void expect_offers(const char *devices, const char *expected)
{
	setenv("FI_WEFT_DEVICES", devices, 1);
	expect_in_fabric(NULL, expected);
}

Test(rails, only_those_that_reach_each_other_are_one_fabric)
{
	expect_offers("", APART);
	shell("ip route add 10.1.0.0/24 via 10.2.0.254 dev fast0 metric 9");
	expect_offers("", APART);
	shell("ip route add default via 10.1.0.254 table 7 && ip rule add from 10.1.0.2 table 7");
	expect_offers("", JOINED);
	expect_in_fabric("10.1.0.0/24", "rail1@10.1.0.0/24 rail0@10.1.0.0/24");
	expect_in_fabric("10.2.0.0/24", "rail0@10.2.0.0/24");
}

Test(rails, a_slow_port_stays_out_even_of_its_own_subnet)
{
	shell("ip address flush dev fast1 scope global && ip address add 198.51.100.9/24 dev fast1");
	expect_offers("^rail0", "rail1@198.51.100.0/24 " SLOW "@rxe0");
}

Test(rails, a_primary_address_stays_before_a_lower_one)
{
	shell("ip address add 10.0.0.1/24 dev fast0");
	expect_offers("rail0", "rail0@10.2.0.0/24");
	expect_offers("", APART);
}

Test(rails, the_setting_takes_devices_ports_and_interfaces_as_people_type_them)
{
	expect_offers("rxe0", SLOW);
	expect_offers("RAIL0:1", "rail0@10.2.0.0/24");
	expect_offers(" eth0 , Fast1,", "rail1@10.1.0.0/24 " SLOW);
	expect_offers("^rail0,rail1", SLOW);
	expect_offers(" ^ rail0, ^fast1", SLOW);
	expect_offers("rail0,rxe0,^eth0", "rail0@10.2.0.0/24");
}

Test(rails, the_settings_of_verbs_choose_by_prefix_unless_wefts_own_is_set)
{
	setenv("FI_VERBS_IFACE", "fast,ib", 1);
	expect_offers("", "rail1@10.1.0.0/24 rail0@10.2.0.0/24");
	setenv("FI_VERBS_DEVICE_NAME", "RAIL0", 1);
	expect_offers("", "rail0@10.2.0.0/24");
	expect_offers("rxe0", SLOW);
}

Test(rails, the_whole_name_of_an_interface_is_no_prefix_to_verbs)
{
	shell("ip link add fast type veth peer name faster");
	setenv("FI_VERBS_IFACE", "fast", 1);
	expect_offers("", "");
	cr_expect(LOGGED("FI_VERBS_IFACE", "leaves no RDMA port"));
	shell("ip link delete fast");
}

Test(rails, a_wrong_choice_is_an_error_that_lists_what_exists)
{
	use_default_log_level();
	expect_offers("rxe0,rail0:2", "");
	cr_expect(LOGGED("\"rail0:2\"", "rail0:1 (fast0)", "rail1:1 (fast1)", "rxe0:1 (eth0)"));
	expect_offers("^mlx5_0", "");
	cr_expect(LOGGED("\"mlx5_0\"", "rxe0:1 (eth0)"));
	shell("ip address flush dev fast0 scope global");
	unsetenv("FI_WEFT_TRANSPORTS");
	expect_offers("fast0", "");
	cr_expect(LOGGED("leaves no port", "rail0:1 (fast0, no IP address)"));
}

Test(rails, an_offer_and_its_copy_describe_the_nic)
{
	struct fi_info *offers = ask(NULL), *copy = fi_dupinfo(offers);

	cr_assert(copy && copy->nic);
	cr_expect_eq(offers->next->next->nic->bus_attr->bus_type, FI_BUS_UNKNOWN);
	cr_expect_eq(offers->next->next->nic->link_attr->speed, 2500000000);
	fi_freeinfo(offers);
	const struct fi_device_attr *device = copy->nic->device_attr;
	const struct fi_pci_attr *pci = &copy->nic->bus_attr->attr.pci;
	const struct fi_link_attr *link = copy->nic->link_attr;
	cr_expect_str_eq(device->name, "rail1");
	cr_expect_str_eq(device->vendor_id, "0x15b3");
	cr_expect_str_eq(device->device_id, "0x101b");
	cr_expect_str_eq(device->driver, "mlx5_core");
	cr_expect_null(device->device_version);
	cr_expect_eq(copy->nic->bus_attr->bus_type, FI_BUS_PCI);
	cr_expect(pci->domain_id == 1 && pci->bus_id == 0x3b && pci->device_id == 2 &&
		  pci->function_id == 1);
	cr_expect(link->state == FI_LINK_UP && link->speed == 10000000000 && link->mtu == 1024);
	cr_expect_str_eq(link->address, "::ffff:10.1.0.2");
	cr_expect_str_eq(link->network_type, "Ethernet");
	const char *text = fi_tostr(copy, FI_TYPE_INFO);
	cr_expect(strstr(text, "fi_fabric_attr") && strstr(text, "bus_id: 3b") &&
		  strstr(text, "network_type: Ethernet"));
	fi_freeinfo(copy);
}

static void expect_on_pci(uint64_t op_flags, bool first, bool second)
{
	struct fi_info *hints = hints_for((struct options){0}), *offers;

	hints->tx_attr->op_flags = op_flags;
	offers = ask_with(hints);
	cr_assert(offers);
	cr_expect_eq(offers->nic->bus_attr->bus_type == FI_BUS_PCI, first);
	cr_expect_eq(offers->next->nic->bus_attr->bus_type == FI_BUS_PCI, second);
	fi_freeinfo(offers);
}

Test(rails, an_mpi_is_told_the_buses_only_of_the_ports_that_its_rank_may_take)
{
	expect_on_pci(FI_COMPLETION, true, true);
	setenv("PMI_RANK", "0", 1);
	expect_on_pci(0, true, true);
	expect_on_pci(FI_COMPLETION, true, false);
	shell("ip route add 10.1.0.0/24 dev fast0 metric 9 && ip route add 10.2.0.0/24 dev fast1 metric 9");
	expect_on_pci(FI_COMPLETION, true, true);
	setenv("MPIR_CVAR_NOLOCAL", "1", 1);
	setenv("SLURM_LOCALID", "3", 1);
	expect_on_pci(FI_COMPLETION, false, true);
	setenv("OMPI_COMM_WORLD_LOCAL_RANK", "0", 1);
	expect_on_pci(FI_COMPLETION, true, true);
}
