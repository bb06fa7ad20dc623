/* SPDX-License-Identifier: BSD-2-Clause */
/* The places where a domain can be opened, and the routes that choose between them. */
#pragma once

#include <net/if.h>
#include <rdma/fabric.h>

#include "weft/base/settings.h"
#include "weft/core/address.h"

/* What the kernel says of an RDMA port and its adapter. Texts that it lacks are empty. */
struct weft_hardware {
	char state[16], link_layer[16];
	uint64_t speed; /* In bits a second. */
	char vendor_id[8], device_id[8], revision[16], driver[32], firmware[64];
	struct fi_bus_attr bus;
	unsigned bond_members; /* 0 unless its interface is a bond. */
	int numa_node; /* Negative if it is not known. */
};

enum weft_port_use {
	WEFT_PORT_USABLE,
	WEFT_PORT_EXCLUDED, /* By FI_WEFT_DEVICES. */
	WEFT_PORT_DOWN,
	WEFT_PORT_NO_ADDRESS,
	WEFT_PORT_NO_RC, /* Its device has no reliable connections. */
};

struct weft_fabric_name {
	char text[160];
};

/*
 * One address of an RDMA port, or without a device, of a network interface. The loopback domain is
 * a port too, and reaches no other host.
 */
struct weft_port {
	char name[80]; /* The domain's name: the device's, with ":port" if it has several. */
	char device[64];
	uint8_t number;
	enum weft_port_use use;
	struct weft_address address;
	struct weft_address primary; /* The port's first address of the same family. */
	uint32_t host; /* This host's digest. */
	unsigned prefix_length;
	char interface[IF_NAMESIZE]; /* The one with the address, or else the port's own. */
	unsigned interface_index;
	struct weft_fabric_name fabric; /* Ports with the same one reach each other's peers. */
	char gid[INET6_ADDRSTRLEN];
	uint16_t pkey; /* Of the address's partition, in network order. */
	size_t mtu;
	size_t datagram_size; /* The largest UD packet, or 0 without UD. */
	bool is_iwarp;
	bool lacks_rdma_cm; /* Only RDM endpoints can connect, and only over UD. */
	bool is_named_by_gid; /* It has no IP address. */
	struct weft_hardware hardware;
	uint64_t merit; /* What ranks an interface. */
};

static inline bool weft_port_is_loopback(const struct weft_port *port)
{
	return weft_address_is_loopback(&port->address);
}

static inline bool weft_port_uses_ud(const struct weft_port *port,
				     const struct weft_settings *settings)
{
	return port->lacks_rdma_cm || (port->datagram_size && settings->verbs_ud_setup == 1);
}

/* The lanes over which a long transfer leaves the port. */
static inline size_t weft_port_width(const struct weft_port *port,
				     const struct weft_settings *settings)
{
	return settings->paths ? settings->paths
			       : weft_min(weft_max(port->hardware.bond_members, 1), WEFT_MAX_WIDTH);
}

static inline bool weft_port_is_same(const struct weft_port *a, const struct weft_port *b)
{
	return a->number == b->number && !strcmp(a->device, b->device);
}

/* An entry for each address of each RDMA port, and one for each port that has none. */
struct weft_ports {
	struct weft_port *entries; /* The caller frees them. */
	size_t count;
	size_t usable; /* These come first, and the best first. */
};

/* Whether libibverbs has a driver for any device of this host. */
bool weft_verbs_has_devices(void);

/* After an error, addresses may be missing. */
int weft_verbs_list_ports(const struct weft_settings *settings, struct weft_ports *ports);

/* An entry for each address of each network interface, but for loopback and link-local ones. */
int weft_list_interfaces(const struct weft_settings *settings, struct weft_ports *ports);

/* Whether FI_TCP_IFACE leaves the port's interface. */
static inline bool weft_port_suits_tcp_provider(const struct weft_port *port,
						const struct weft_settings *settings)
{
	return !settings->tcp_interface ||
	       weft_span_spells(weft_interface_in(settings->tcp_interface), port->interface);
}

/* Leaves one entry for each other port that can be a rail beside this one, the nearest first. */
void weft_ports_keep_neighbours(struct weft_ports *ports, const struct weft_port *own);

enum weft_reach {
	WEFT_REACH_NONE,
	WEFT_REACH_ROUTED,
	WEFT_REACH_SUBNET,
};

bool weft_port_shares_subnet(const struct weft_port *port, const struct weft_address *address);

/* Outside the port's subnet, it asks the kernel. Nothing is sent. */
enum weft_reach weft_port_reach(const struct weft_port *port, const struct weft_address *address);

struct weft_complaint {
	char text[448];
};

/* False if FI_WEFT_DEVICES names what does not exist, or asks for nothing that is usable. */
bool weft_ports_check_choice(const struct weft_ports *ports, const struct weft_ports *interfaces,
			     const char *devices, struct weft_complaint *complaint);

/* The type-of-service byte that the site has chosen for rdma_cm, or 0. */
uint8_t weft_port_default_class(const struct weft_port *port);

/* Such as 192.0.2.0/24. */
struct weft_fabric_name weft_port_subnet(const struct weft_port *port);

struct weft_route {
	struct weft_address source;
	bool local; /* The destination is an address of this host. */
};

/* Asks the kernel how it would reach an address. Nothing is sent. */
int weft_route_find(const struct weft_address *destination, struct weft_route *route);
