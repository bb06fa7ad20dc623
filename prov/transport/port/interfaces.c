/* SPDX-License-Identifier: BSD-2-Clause */
/* Lists the network interfaces as ports for TCP, the best first. */
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "internal.h"
#include "weft/base/poller.h"

#define BITS_PER_MEGABIT 1000000

static bool ask_driver(int socket, const struct weft_port *port, void *command)
{
	struct ifreq request = {.ifr_data = command};

	memcpy(request.ifr_name, port->interface, sizeof(request.ifr_name));
	return !ioctl(socket, SIOCETHTOOL, &request);
}

/* sysfs would describe the network namespace in which it was mounted. */
static void describe(int socket, struct weft_port *port)
{
	struct ethtool_drvinfo driver = {.cmd = ETHTOOL_GDRVINFO};
	struct ethtool_cmd link = {.cmd = ETHTOOL_GSET};
	struct weft_hardware *hardware = &port->hardware;

	if (ask_driver(socket, port, &driver))
		snprintf(hardware->driver, sizeof(hardware->driver), "%.31s", driver.driver);
	if (ask_driver(socket, port, &link) && ethtool_cmd_speed(&link) != (uint32_t)SPEED_UNKNOWN)
		hardware->speed = (uint64_t)ethtool_cmd_speed(&link) * BITS_PER_MEGABIT;
}

/* Loopback and link-local addresses mean something else on every host. */
static bool is_global(const struct weft_address *address)
{
	const uint8_t *ip = address->ip;

	return !weft_address_is_loopback(address) &&
	       (address->family == AF_INET ? ip[0] != 169 || ip[1] != 254
					   : ip[0] != 0xfe || (ip[1] & 0xc0) != 0x80);
}

static bool read_entry(const struct ifaddrs *entry, struct weft_port *port)
{
	struct weft_address mask;

	*port = (struct weft_port){.hardware.numa_node = -1};
	if (entry->ifa_flags & IFF_LOOPBACK ||
	    weft_address_import(&port->address, entry->ifa_addr, sizeof(union weft_sockaddr)) ||
	    weft_address_import(&mask, entry->ifa_netmask, sizeof(union weft_sockaddr)))
		return false;
	for (size_t i = 0; i < sizeof(mask.ip); i++)
		port->prefix_length += (unsigned)__builtin_popcount(mask.ip[i]);
	snprintf(port->interface, sizeof(port->interface), "%.*s",
		 (int)strcspn(entry->ifa_name, ":"), entry->ifa_name);
	snprintf(port->name, sizeof(port->name), "%s", port->interface);
	port->interface_index = if_nametoindex(port->interface);
	port->use = entry->ifa_flags & IFF_RUNNING ? WEFT_PORT_USABLE : WEFT_PORT_DOWN;
	port->fabric = weft_port_subnet(port);
	return is_global(&port->address);
}

/* No network has these addresses, so only a default route leads to them. */
static bool has_default_route(const struct weft_port *port)
{
	struct weft_address far = {.family = AF_INET, .ip = {192, 88, 99, 1}};

	if (port->address.family == AF_INET6)
		far = (struct weft_address){.family = AF_INET6, .ip = {0x20, 1, 0xd, 0xb8, 0xff}};
	return weft_route_leaves_by(port, &far, true);
}

/* A bridge for containers has the same address on every host, and claims a high speed. */
static bool is_virtual(const struct weft_port *port)
{
	const char *driver = port->hardware.driver;

	return !strcmp(driver, "bridge") || !strcmp(driver, "tun") || !strcmp(driver, "dummy");
}

/* From the weightiest: usable, real or the way out, fast, the way out, IPv4. */
static uint64_t merit_of(const struct weft_port *port)
{
	bool leads_out = has_default_route(port);

	return (uint64_t)(port->use == WEFT_PORT_USABLE) << 63 |
	       (uint64_t)(leads_out || !is_virtual(port)) << 62 | port->hardware.speed << 2 |
	       (uint64_t)leads_out << 1 | (port->address.family == AF_INET);
}

/* Equals keep the kernel's order, which has an interface's primary address first. */
static void insert(struct weft_ports *ports, struct weft_port *port)
{
	size_t place = ports->count++;

	port->merit = merit_of(port);
	for (; place && ports->entries[place - 1].merit < port->merit; place--)
		ports->entries[place] = ports->entries[place - 1];
	ports->entries[place] = *port;
	ports->usable += port->use == WEFT_PORT_USABLE;
}

static int add_all(const struct ifaddrs *list, int socket, const struct weft_settings *settings,
		   struct weft_ports *ports)
{
	struct weft_port port;
	size_t most = 1;

	for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next)
		most += read_entry(entry, &port);
	ports->entries = calloc(most, sizeof(port));
	if (!ports->entries)
		return -FI_ENOMEM;
	for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
		if (!read_entry(entry, &port))
			continue;
		if (!weft_port_is_chosen(&port, settings))
			port.use = WEFT_PORT_EXCLUDED;
		describe(socket, &port);
		insert(ports, &port);
	}
	return 0;
}

int weft_list_interfaces(const struct weft_settings *settings, struct weft_ports *ports)
{
	struct ifaddrs *list;

	*ports = (struct weft_ports){0};
	if (getifaddrs(&list))
		return weft_failed(FI_LOG_FABRIC, "getifaddrs");
	int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	int status = control < 0 ? weft_failed(FI_LOG_FABRIC, "socket")
				 : add_all(list, control, settings, ports);
	weft_fd_close(control);
	freeifaddrs(list);
	return status;
}
