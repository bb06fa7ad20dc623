/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Puts the ports in order, and groups them into fabrics. An MPI spreads its ranks over one fabric's
 * ports, so each of those must reach the peers of all the others.
 */
#include <stdio.h>

#include "internal.h"

static struct weft_address subnet_of(const struct weft_port *port, struct weft_address subnet)
{
	for (unsigned bit = port->prefix_length; bit < 8 * sizeof(subnet.ip); bit++)
		subnet.ip[bit / 8] &= (uint8_t) ~(0x80 >> bit % 8);
	return subnet;
}

struct weft_fabric_name weft_port_subnet(const struct weft_port *port)
{
	struct weft_address subnet = subnet_of(port, port->address);
	struct weft_fabric_name name;

	snprintf(name.text, sizeof(name.text), "%s/%u", weft_address_ip_text(&subnet).text,
		 port->prefix_length);
	return name;
}

bool weft_port_shares_subnet(const struct weft_port *port, const struct weft_address *address)
{
	struct weft_address own = subnet_of(port, port->address), other = subnet_of(port, *address);

	return weft_address_same_ip(&own, &other);
}

/* InfiniBand's packets cannot pass an IP gateway. */
enum weft_reach weft_port_reach(const struct weft_port *port, const struct weft_address *address)
{
	bool routable = strcmp(port->hardware.link_layer, "InfiniBand") != 0;

	if (weft_port_shares_subnet(port, address))
		return WEFT_REACH_SUBNET;
	return !port->is_named_by_gid && weft_route_leaves_by(port, address, routable)
		       ? WEFT_REACH_ROUTED
		       : WEFT_REACH_NONE;
}

/* Hosts may number their devices differently, but must all prefer the same of two equal rails. */
static bool ranks_before(const struct weft_port *a, const struct weft_port *b)
{
	if ((a->use == WEFT_PORT_USABLE) != (b->use == WEFT_PORT_USABLE))
		return a->use == WEFT_PORT_USABLE;
	if (a->hardware.speed != b->hardware.speed)
		return a->hardware.speed > b->hardware.speed;
	if (a->address.family != b->address.family)
		return a->address.family < b->address.family;
	return memcmp(a->primary.ip, b->primary.ip, sizeof(a->primary.ip)) < 0;
}

/* Unlike qsort, this keeps a port's addresses in their order. */
static void sort(struct weft_ports *ports)
{
	for (size_t i = 1; i < ports->count; i++) {
		struct weft_port port = ports->entries[i];
		size_t place = i;

		for (; place && ranks_before(&port, &ports->entries[place - 1]); place--)
			ports->entries[place] = ports->entries[place - 1];
		ports->entries[place] = port;
	}
}

/* Two addresses beside the other port's stand for its peers, as either may be the subnet's own. */
static bool reaches_peers_of(const struct weft_port *port, const struct weft_port *other)
{
	size_t last = other->address.family == AF_INET ? 3 : 15;

	/* Separate InfiniBand subnets mostly keep the default prefix, which so proves nothing. */
	if (port->is_named_by_gid || other->is_named_by_gid)
		return port->is_named_by_gid == other->is_named_by_gid &&
		       !IN6_IS_ADDR_LINKLOCAL(
			       (const struct in6_addr *)(const void *)port->address.ip) &&
		       !strcmp(weft_port_subnet(port).text, weft_port_subnet(other).text);
	if (!strcmp(weft_port_subnet(port).text, weft_port_subnet(other).text))
		return true;
	for (uint8_t bit = 1; bit <= 2; bit++) {
		struct weft_address peer = other->address;

		peer.ip[last] ^= bit;
		if (weft_port_reach(port, &peer))
			return true;
	}
	return false;
}

/* A management port may well have routes to the others, but no rank should be put on it. */
static bool suits_member(const struct weft_port *port, const struct weft_port *member)
{
	return port->address.family == member->address.family &&
	       !strcmp(port->hardware.link_layer, member->hardware.link_layer) &&
	       !port->datagram_size == !member->datagram_size &&
	       2 * port->hardware.speed >= member->hardware.speed &&
	       reaches_peers_of(port, member) && reaches_peers_of(member, port);
}

/* The entries before the port have their fabrics already. Returns the first in this one, or NULL.
 */
static const struct weft_port *next_member(const struct weft_port *from,
					   const struct weft_port *port,
					   const struct weft_fabric_name *fabric)
{
	while (from < port && strcmp(from->fabric.text, fabric->text) != 0)
		from++;
	return from < port ? from : NULL;
}

static bool may_join(const struct weft_port *port, const struct weft_port *founder)
{
	const struct weft_port *member = founder;

	while (member && suits_member(port, member))
		member = next_member(member + 1, port, &founder->fabric);
	return !member;
}

/* A fabric is named after its first port's subnet, and if that is taken, after the port too. */
static struct weft_fabric_name choose_fabric(const struct weft_port *entries,
					     const struct weft_port *port)
{
	struct weft_fabric_name name = weft_port_subnet(port);
	size_t length = strlen(name.text);

	for (const struct weft_port *other = entries; other < port; other++)
		if (next_member(entries, port, &other->fabric) == other && may_join(port, other))
			return other->fabric;
	if (next_member(entries, port, &name))
		snprintf(name.text + length, sizeof(name.text) - length, "@%s", port->name);
	return name;
}

void weft_ports_arrange(struct weft_ports *ports)
{
	sort(ports);
	for (ports->usable = 0; ports->usable < ports->count; ports->usable++) {
		struct weft_port *port = &ports->entries[ports->usable];

		if (port->use != WEFT_PORT_USABLE)
			break;
		port->fabric = choose_fabric(ports->entries, port);
	}
}
