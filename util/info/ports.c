/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Shows each RDMA port. The list comes from sysfs, which also has the ports that weft passes over,
 * and the addresses and limits from weft's own code.
 */
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "findings.h"
#include "report.h"
#include "survey.h"
#include "weft/transport/verbs.h"

#define DEVICES "/sys/class/infiniband/"

struct line {
	char text[64];
};

struct kernel_port {
	char device[64];
	unsigned number;
	struct line state, link_layer;
	struct interface interface;
};

struct usable_ports {
	struct weft_port *ports;
	size_t count;
	bool complete; /* False if a port may be missing for want of access. */
};

/* Empty if the file cannot be read. */
static struct line read_line(const char *folder, const char *name)
{
	struct line line = {""};
	char path[PATH_MAX];
	FILE *file;

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	file = fopen(path, "re");
	if (!file)
		return line;
	if (fgets(line.text, sizeof(line.text), file))
		line.text[strcspn(line.text, "\n")] = '\0';
	fclose(file);
	return line;
}

static struct kernel_port read_port(const char *folder)
{
	struct kernel_port port = {.number = (unsigned)strtoul(basename(folder), NULL, 10),
				   .link_layer = read_line(folder, "link_layer")};

	sscanf(folder, DEVICES "%63[^/]", port.device);
	sscanf(read_line(folder, "state").text, "%*s %63s", port.state.text); /* "4: ACTIVE" */
	sscanf(read_line(folder, "gid_attrs/ndevs/0").text, "%15s", port.interface.name);
	return port;
}

/* Lists the port's addresses, and returns the first, which is the one that weft prefers. */
static const struct weft_port *report_addresses(const struct kernel_port *port,
						const struct usable_ports *usable)
{
	const struct weft_port *first = NULL;

	report_list("addresses");
	for (size_t i = 0; i < usable->count; i++) {
		const struct weft_port *entry = &usable->ports[i];

		if (entry->number != port->number || strcmp(entry->device, port->device) != 0)
			continue;
		report_text(NULL, weft_address_ip_text(&entry->address).text);
		if (!first)
			first = entry;
	}
	report_close();
	return first;
}

static int probe(const struct weft_port *port, const struct weft_settings *settings,
		 struct weft_verbs_limits *limits)
{
	struct weft_backend *md = NULL;
	struct weft_iface *iface = NULL;
	struct weft_memory memory = {0};
	struct weft_poller poller;
	int status = weft_poller_open(&poller);

	if (status)
		return status;
	weft_memory_init(&memory, 0, 0);
	status = weft_verbs_open_md(port, settings, &memory, &md);
	if (!status)
		status = weft_verbs_open(md, &poller, NULL, &iface);
	if (!status)
		status = weft_verbs_probe(iface, limits);
	if (iface)
		iface->ops->destroy(iface);
	weft_memory_destroy(&memory);
	if (md)
		weft_verbs_close_md(md);
	weft_fd_close(poller.fd);
	return status;
}

static void survey_limits(const struct weft_port *port, const struct weft_settings *settings)
{
	struct weft_verbs_limits limits;
	int status = probe(port, settings, &limits);

	report_text("domain", port->name);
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
	report_flag("shared_receive_queue", limits.shared_queue);
	report_close();
}

static void diagnose_unused(const struct kernel_port *port, bool accessible)
{
	const char *interface = *port->interface.name ? port->interface.name : "INTERFACE";
	bool infiniband = !strcmp(port->link_layer.text, "InfiniBand");

	if (strcmp(port->state.text, "ACTIVE") != 0) {
		diagnose(WARNING, "port-down", "port %u of %s is %s, so weft does not use it",
			 port->number, port->device, port->state.text);
		if (infiniband)
			advise("Check the cable, and that a subnet manager is running.");
		else
			advise("Run ip link set %s up, and check the cable.", interface);
	} else if (accessible) {
		diagnose(WARNING, "no-address",
			 "port %u of %s has no IP address, so weft does not use it", port->number,
			 port->device);
		advise("Run %sip address add ADDRESS/PREFIX dev %s. A link-local address will not do.",
		       infiniband ? "modprobe ib_ipoib, then " : "", interface);
	}
}

static void survey_port(const char *folder, const struct usable_ports *usable,
			const struct weft_settings *settings)
{
	struct kernel_port port = read_port(folder);
	const struct weft_port *chosen;

	report_group(NULL);
	report_text("device", port.device);
	report_number("port", port.number);
	report_text("link_layer", port.link_layer.text);
	report_text("state", port.state.text);
	chosen = report_addresses(&port, usable);
	if (chosen)
		port.interface = interface_with(&chosen->address);
	report_text("interface", *port.interface.name ? port.interface.name : NULL);
	if (chosen)
		survey_limits(chosen, settings);
	else
		diagnose_unused(&port, usable->complete);
	report_close();
}

bool survey_ports(const struct weft_settings *settings)
{
	struct usable_ports usable = {0};
	glob_t folders;

	report_list("ports");
	if (glob(DEVICES "*/ports/*", 0, NULL, &folders)) {
		diagnose(WARNING, "no-device",
			 "this host has no RDMA device, so weft reaches no other");
		advise("Load the adapter's driver, or add Soft-RoCE: "
		       "rdma link add rxe0 type rxe netdev INTERFACE");
	} else {
		usable.complete = check_device_access();
		usable.complete &= !weft_verbs_list_ports(&usable.ports, &usable.count);
		for (size_t i = 0; i < folders.gl_pathc; i++)
			survey_port(folders.gl_pathv[i], &usable, settings);
		globfree(&folders);
		free(usable.ports);
	}
	report_close();
	if (!usable.count && !(settings->transports & WEFT_SHM)) {
		diagnose(ERROR, "no-transport",
			 "FI_WEFT_TRANSPORTS allows only verbs, and no RDMA port is usable");
		advise("Mend a port, or unset FI_WEFT_TRANSPORTS to use shared memory.");
	}
	return usable.count;
}
