/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds the ports that can be further rails of a domain. */
#include <stdlib.h>

#include "internal.h"

#define BUSES 256

/* Buses are numbered depth first, so adapters behind one switch have close numbers. */
static unsigned distance(const struct weft_hardware *a, const struct weft_hardware *b)
{
	const struct fi_pci_attr *one = &a->bus.attr.pci, *other = &b->bus.attr.pci;

	if (a->bus.bus_type != FI_BUS_PCI || b->bus.bus_type != FI_BUS_PCI)
		return 3 * BUSES;
	if (a->numa_node != b->numa_node)
		return 2 * BUSES;
	return one->domain_id == other->domain_id ? (unsigned)abs(one->bus_id - other->bus_id)
						  : BUSES;
}

static bool suits(const struct weft_port *port, const struct weft_port *own)
{
	return !weft_port_is_same(port, own) && port->address.family == own->address.family &&
	       port->lacks_rdma_cm == own->lacks_rdma_cm;
}

/* Equally near ones are taken in a circle from our own, so that ranks spread over them. */
static bool is_nearer(const struct weft_port *a, const struct weft_port *b,
		      const struct weft_port *own)
{
	unsigned to_a = distance(&a->hardware, &own->hardware);
	unsigned to_b = distance(&b->hardware, &own->hardware);

	if (to_a != to_b)
		return to_a < to_b;
	return a->hardware.speed == b->hardware.speed && strcmp(a->name, own->name) > 0 &&
	       strcmp(b->name, own->name) < 0;
}

static bool is_kept(const struct weft_ports *ports, const struct weft_port *port)
{
	for (size_t i = 0; i < ports->count; i++)
		if (weft_port_is_same(&ports->entries[i], port))
			return true;
	return false;
}

void weft_ports_keep_neighbours(struct weft_ports *ports, const struct weft_port *own)
{
	size_t usable = ports->usable;

	ports->count = 0;
	for (size_t i = 0; i < usable; i++) {
		struct weft_port port = ports->entries[i];
		size_t place = ports->count;

		if (!suits(&port, own) || is_kept(ports, &port))
			continue;
		for (; place && is_nearer(&port, &ports->entries[place - 1], own); place--)
			ports->entries[place] = ports->entries[place - 1];
		ports->entries[place] = port;
		ports->count++;
	}
	ports->usable = ports->count;
}
