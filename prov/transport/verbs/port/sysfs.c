/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads the kernel's list of RDMA ports. It also has those that this process cannot use. */
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "internal.h"

#define DEVICES "/sys/class/infiniband/"
#define BITS_PER_GIGABIT 1000000000ULL

/* Leaves the text empty if the file cannot be read. */
static void read_line(const char *folder, const char *name, char *text, size_t size)
{
	char path[PATH_MAX];
	FILE *file = NULL;

	if (snprintf(path, sizeof(path), "%s/%s", folder, name) < PATH_MAX)
		file = fopen(path, "re");
	if (!file || !fgets(text, (int)size, file))
		*text = '\0';
	text[strcspn(text, "\n")] = '\0';
	if (file)
		fclose(file);
}

#define READ(folder, name, text) read_line(folder, name, text, sizeof(text))

/* From a text such as "2.5 Gb/sec (1X SDR)", whatever the locale. */
static uint64_t read_speed(const char *folder)
{
	char rate[64], *rest;

	READ(folder, "rate", rate);
	uint64_t speed = strtoull(rate, &rest, 10) * BITS_PER_GIGABIT;
	return *rest == '.' ? speed + (uint64_t)(rest[1] - '0') * BITS_PER_GIGABIT / 10 : speed;
}

/* Such as 0000:3b:00.1. libfabric has no room for a domain of more than four digits. */
static bool parse_pci_address(const char *name, struct fi_pci_attr *pci)
{
	if (strlen(name) != 12 || name[4] != ':' || name[7] != ':' || name[10] != '.')
		return false;
	*pci = (struct fi_pci_attr){.domain_id = (uint16_t)strtoul(name, NULL, 16),
				    .bus_id = (uint8_t)strtoul(name + 5, NULL, 16),
				    .device_id = (uint8_t)strtoul(name + 8, NULL, 16),
				    .function_id = (uint8_t)strtoul(name + 11, NULL, 16)};
	return true;
}

/* A subfunction or a virtual device lies somewhere below its PCI function. */
static bool climb_to_pci_function(char *path, struct fi_pci_attr *pci)
{
	for (char *slash; (slash = strrchr(path, '/')); *slash = '\0')
		if (parse_pci_address(slash + 1, pci))
			return true;
	return false;
}

static void read_bus(const char *device_folder, struct weft_hardware *hardware)
{
	char link[PATH_MAX], folder[PATH_MAX], node[16];

	snprintf(link, sizeof(link), "%s/device", device_folder);
	hardware->numa_node = -1;
	if (!realpath(link, folder) || !climb_to_pci_function(folder, &hardware->bus.attr.pci))
		return;
	hardware->bus.bus_type = FI_BUS_PCI;
	READ(folder, "vendor", hardware->vendor_id);
	READ(folder, "device", hardware->device_id);
	READ(folder, "revision", hardware->revision);
	READ(folder, "numa_node", node);
	if (*node)
		hardware->numa_node = (int)strtol(node, NULL, 10);
	snprintf(link, sizeof(link), "%.*s/driver", PATH_MAX - 8, folder);
	if (realpath(link, folder))
		snprintf(hardware->driver, sizeof(hardware->driver), "%.31s", basename(folder));
}

static unsigned count_bond_members(const char *interface)
{
	char folder[PATH_MAX], names[1024];
	unsigned count = 0;

	snprintf(folder, sizeof(folder), "/sys/class/net/%s/bonding", interface);
	READ(folder, "slaves", names);
	for (char *rest = names, *name; (name = strsep(&rest, " "));)
		count += *name != '\0';
	return count;
}

static void read_port(const char *folder, struct weft_port *port)
{
	struct weft_hardware *hardware = &port->hardware;
	char device_folder[sizeof(DEVICES) + sizeof(port->device)], state[32];

	port->number = (uint8_t)strtoul(basename(folder), NULL, 10);
	sscanf(folder, DEVICES "%63[^/]", port->device);
	READ(folder, "gid_attrs/ndevs/0", port->interface);
	READ(folder, "link_layer", hardware->link_layer);
	READ(folder, "state", state);
	sscanf(state, "%*s %15s", hardware->state); /* "4: ACTIVE" */
	port->use = strcmp(hardware->state, "ACTIVE") != 0 ? WEFT_PORT_DOWN : WEFT_PORT_NO_ADDRESS;
	hardware->speed = read_speed(folder);
	hardware->bond_members = count_bond_members(port->interface);
	snprintf(device_folder, sizeof(device_folder), DEVICES "%s", port->device);
	READ(device_folder, "fw_ver", hardware->firmware);
	read_bus(device_folder, hardware);
}

uint8_t weft_port_default_class(const struct weft_port *port)
{
	char folder[PATH_MAX], class[8];

	snprintf(folder, sizeof(folder), "/sys/kernel/config/rdma_cm/%s/ports/%u", port->device,
		 port->number);
	READ(folder, "default_roce_tos", class);
	return (uint8_t)strtoul(class, NULL, 10);
}

int weft_sysfs_list_ports(struct weft_ports *ports)
{
	glob_t folders;
	int status = glob(DEVICES "*/ports/*", 0, NULL, &folders);

	*ports = (struct weft_ports){0};
	if (status)
		return status == GLOB_NOSPACE ? -FI_ENOMEM : 0;
	ports->entries = calloc(folders.gl_pathc, sizeof(*ports->entries));
	for (; ports->entries && ports->count < folders.gl_pathc; ports->count++)
		read_port(folders.gl_pathv[ports->count], &ports->entries[ports->count]);
	globfree(&folders);
	return ports->entries ? 0 : -FI_ENOMEM;
}
