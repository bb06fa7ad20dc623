/* SPDX-License-Identifier: BSD-2-Clause */
/* Shows each RDMA port, and why weft does or does not use it. */
#include <stdio.h>
#include <stdlib.h>

#include "../common/report.h"
#include "findings.h"
#include "survey.h"
#include "weft/transport/verbs.h"

bool is_first_entry(const struct weft_ports *ports, const struct weft_port *port)
{
	const struct weft_port *first = ports->entries;

	while (!weft_port_is_same(first, port))
		first++;
	return first == port;
}

static void report_addresses(const struct weft_ports *ports, const struct weft_port *port)
{
	report_list("addresses");
	for (size_t i = 0; i < ports->usable; i++)
		if (weft_port_is_same(&ports->entries[i], port))
			report_text(NULL, weft_address_ip_text(&ports->entries[i].address).text);
	report_close();
}

static void report_hardware(const struct weft_hardware *hardware)
{
	const struct fi_pci_attr *pci = &hardware->bus.attr.pci;
	char address[32];

	report_text("link_layer", hardware->link_layer);
	report_text("state", hardware->state);
	report_number("megabits_per_second", hardware->speed / 1000000);
	snprintf(address, sizeof(address), "%04x:%02x:%02x.%x", pci->domain_id, pci->bus_id,
		 pci->device_id, pci->function_id);
	report_text("pci", hardware->bus.bus_type == FI_BUS_PCI ? address : NULL);
	if (hardware->numa_node < 0)
		report_text("numa_node", NULL);
	else
		report_number("numa_node", (size_t)hardware->numa_node);
}

static const char *explain_choice(const struct weft_port *port, const struct weft_port *first,
				  bool accessible)
{
	if (port->use == WEFT_PORT_EXCLUDED)
		return "FI_WEFT_DEVICES leaves it out";
	if (port->use == WEFT_PORT_DOWN)
		return "it is not active";
	if (port->use == WEFT_PORT_NO_RC)
		return "it has no RC queue pairs";
	if (port->use == WEFT_PORT_NO_ADDRESS)
		return accessible ? "it has no IP address" : "this process cannot open it";
	if (port == first)
		return "no usable port is faster, so it is listed first";
	if (!strcmp(port->fabric.text, first->fabric.text))
		return "it is in the first port's fabric, over which MPIs spread their ranks";
	if (2 * port->hardware.speed < first->hardware.speed)
		return "it is less than half as fast as the first port, so only a name or an address selects it";
	return "it and the first fabric's ports do not reach each other, so only a name or an address selects it";
}

static void report_choice(const struct weft_port *port, const struct weft_port *first,
			  bool accessible)
{
	bool usable = port->use == WEFT_PORT_USABLE;

	report_text("fabric", usable ? port->fabric.text : NULL);
	report_flag("chosen", usable && !strcmp(port->fabric.text, first->fabric.text));
	report_text("reason", explain_choice(port, first, accessible));
}

static int probe(const struct weft_port *port, const struct weft_settings *settings,
		 struct weft_verbs_limits *limits, struct weft_findings *findings)
{
	struct weft_backend *md = NULL;
	struct weft_iface *iface = NULL;
	struct weft_memory memory = {0};
	struct weft_poller poller;
	int status = weft_poller_open(&poller);

	if (status)
		return status;
	weft_memory_init(&memory, settings);
	status = weft_verbs_open_md(port, settings, &memory, &md);
	if (!status)
		status = weft_verbs_open(md, &poller, NULL, &iface);
	if (!status)
		status = weft_verbs_probe(iface, limits);
	if (!status)
		*findings = weft_verbs_try(md);
	if (iface)
		iface->ops->destroy(iface);
	weft_memory_destroy(&memory);
	if (md)
		weft_verbs_close_md(md);
	weft_fd_close(poller.fd);
	return status;
}

/* weft does without any but the first three. */
static void report_self_test(const struct weft_port *port, const struct weft_findings *findings)
{
	static const char *const names[WEFT_ABILITIES] = {
		"message", "read",	     "write",	      "empty_write",
		"wake_up", "chosen_address", "extended_send", "extended_poll"};
	static const char *const outcomes[] = {
		[WEFT_UNTRIED] = "not tried", [WEFT_WORKS] = "works", [WEFT_FAILS] = "fails"};

	report_group("self_test");
	for (size_t ability = 0; ability < WEFT_ABILITIES; ability++)
		report_text(names[ability], outcomes[findings->of[ability]]);
	report_close();
	for (size_t ability = WEFT_CAN_SEND; ability <= WEFT_CAN_WRITE; ability++) {
		if (findings->of[ability] == WEFT_WORKS)
			continue;
		diagnose(ERROR, "self-test", "a %s from %s to itself %s", names[ability],
			 port->name,
			 findings->of[ability] == WEFT_FAILS ? "fails" : "does not arrive");
		advise("See the driver's messages in dmesg. If only loopback is blocked, weft_check "
		       "shows whether other hosts are reached.");
		return;
	}
}

static void survey_limits(const struct weft_port *port, const struct weft_settings *settings)
{
	struct weft_verbs_limits limits;
	struct weft_findings findings;
	int status = probe(port, settings, &limits, &findings);

	report_text("domain", port->name);
	report_text("setup", weft_port_uses_ud(port, settings) ? "ud" : "rdma_cm");
	report_number("paths", weft_port_width(port, settings));
	if (port->datagram_size)
		report_number("mtu", port->datagram_size);
	if (status) {
		diagnose(ERROR, "no-queues", "cannot set up queues on %s: %s", port->name,
			 fi_strerror(-status));
		advise("Raise ulimit -l if it is low. Otherwise see the driver's messages in dmesg.");
		return;
	}
	report_group("limits");
	report_bytes("max_transfer", limits.max_transfer);
	report_number("queue_pairs", limits.queue_pairs);
	report_number("completion_entries", limits.completion_entries);
	report_bytes("inline", limits.max_inline);
	report_flag("shared_receive_queue", limits.shared_queue);
	report_close();
	report_self_test(port, &findings);
}

static void diagnose_unused(const struct weft_port *port, bool accessible)
{
	const char *interface = *port->interface ? port->interface : "INTERFACE";
	bool infiniband = !strcmp(port->hardware.link_layer, "InfiniBand");

	if (port->use == WEFT_PORT_DOWN) {
		diagnose(WARNING, "port-down", "port %u of %s is %s, so weft does not use it",
			 port->number, port->device, port->hardware.state);
		if (infiniband)
			advise("Check the cable, and that a subnet manager is running.");
		else
			advise("Run ip link set %s up, and check the cable.", interface);
	} else if (port->use == WEFT_PORT_NO_ADDRESS && accessible) {
		diagnose(WARNING, "no-address",
			 "port %u of %s has no IP address, so weft does not use it", port->number,
			 port->device);
		advise("Run %sip address add ADDRESS/PREFIX dev %s. A link-local address will not do.",
		       infiniband ? "modprobe ib_ipoib, then " : "", interface);
	}
}

static void survey_port(const struct weft_ports *ports, const struct weft_port *port,
			const struct weft_settings *settings, bool accessible)
{
	report_group(NULL);
	report_text("device", port->device);
	report_number("port", port->number);
	report_hardware(&port->hardware);
	report_addresses(ports, port);
	report_text("interface", *port->interface ? port->interface : NULL);
	report_choice(port, ports->entries, accessible);
	if (port->use == WEFT_PORT_USABLE)
		survey_limits(port, settings);
	else
		diagnose_unused(port, accessible);
	report_close();
}

void diagnose_choice(const struct weft_settings *settings, const struct weft_ports *ports,
		     const struct weft_ports *interfaces)
{
	struct weft_complaint complaint;

	if (!weft_ports_check_choice(ports, interfaces, settings->devices, &complaint)) {
		diagnose(ERROR, "wrong-device", "%s", complaint.text);
		advise("Name a usable device, device:port or interface, or unset FI_WEFT_DEVICES.");
	} else if (!ports->usable && settings->transports == WEFT_VERBS) {
		diagnose(ERROR, "no-transport",
			 "FI_WEFT_TRANSPORTS allows only verbs, and no RDMA port is usable");
		advise("Mend a port, or unset FI_WEFT_TRANSPORTS to use shared memory and TCP.");
	}
}

void survey_ports(const struct weft_settings *settings, struct weft_ports *ports)
{
	bool listed = !weft_verbs_list_ports(settings, ports);
	bool accessible = ports->count && check_device_access() && listed;

	if (!ports->count) {
		diagnose(WARNING, "no-device", "this host has no RDMA device, so weft reaches %s",
			 settings->transports & WEFT_TCP ? "others only by TCP" : "no other");
		advise("Load the adapter's driver, or add Soft-RoCE: "
		       "rdma link add rxe0 type rxe netdev INTERFACE");
	}
	report_list("ports");
	for (size_t i = 0; i < ports->count; i++)
		if (is_first_entry(ports, &ports->entries[i]))
			survey_port(ports, &ports->entries[i], settings, accessible);
	report_close();
}

void survey_interfaces(const struct weft_settings *settings, struct weft_ports *interfaces)
{
	static const char *const uses[] = {[WEFT_PORT_USABLE] = "usable",
					   [WEFT_PORT_EXCLUDED] = "excluded",
					   [WEFT_PORT_DOWN] = "down"};

	weft_list_interfaces(settings, interfaces);
	report_list("interfaces");
	for (size_t i = 0; i < interfaces->count; i++) {
		const struct weft_port *port = &interfaces->entries[i];

		report_group(NULL);
		report_text("interface", port->interface);
		report_text("address", weft_address_ip_text(&port->address).text);
		report_text("subnet", port->fabric.text);
		report_text("driver", *port->hardware.driver ? port->hardware.driver : NULL);
		if (port->hardware.speed)
			report_number("megabits", port->hardware.speed / 1000000);
		report_text("use", uses[port->use]);
		report_close();
	}
	report_close();
}
