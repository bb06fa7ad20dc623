/* SPDX-License-Identifier: BSD-2-Clause */
/* Hosts, their ports and memory, and the paths between them. Rail r of host h is 10.r.0.h + 1. */
#include <stdio.h>
#include <stdlib.h>

#include "network.h"

struct memory_domain {
	struct weft_backend backend;
	struct weft_port port;
	struct host *host;
	uint8_t width;
};

struct registration {
	struct weft_list node;
	uint32_t key;
	uint64_t address;
	char *base;
	size_t length;
	unsigned access;
};

struct host *current_host;
bool hosts_have_sockets, nics_hide_refusals;

static struct host *hosts[MOST_HOSTS];
static int cuts[MOST_HOSTS][MOST_HOSTS][SOCKET_PATH + 1];

struct host *host_start(unsigned number, unsigned rail_count, void (*wake)(struct host *host))
{
	struct host *host = allocate(sizeof(*host));

	*host = (struct host){.number = number, .rail_count = rail_count, .wake = wake};
	weft_list_init(&host->ifaces);
	weft_list_init(&host->listeners);
	weft_list_init(&host->registrations);
	weft_list_init(&host->sockets);
	weft_list_init(&host->watches);
	return current_host = hosts[number] = host;
}

unsigned host_number(const struct weft_address *address)
{
	return address->ip[3] - 1U;
}

struct host *host_at(const struct weft_address *address, unsigned *rail)
{
	*rail = address->ip[1];
	return hosts[host_number(address)];
}

void cut_path(unsigned from, unsigned to, unsigned rail, int change)
{
	cuts[from][to][rail] += change;
}

bool is_reachable(const struct weft_verbs *from, unsigned to)
{
	return !cuts[from->host->number][to][from->iface.rail];
}

bool is_socket_path_open(unsigned from, unsigned to)
{
	return hosts_have_sockets && !cuts[from][to][SOCKET_PATH];
}

bool is_cut_off(const struct host *from, unsigned to)
{
	for (unsigned rail = 0; rail < from->rail_count; rail++)
		if (!cuts[from->number][to][rail])
			return false;
	return !is_socket_path_open(from->number, to);
}

int weft_verbs_list_ports(WEFT_UNUSED const struct weft_settings *settings,
			  struct weft_ports *ports)
{
	unsigned count = current_host->rail_count;

	*ports =
		(struct weft_ports){allocate((count + 1) * sizeof(struct weft_port)), count, count};
	for (unsigned rail = 0; rail < count; rail++) {
		struct weft_port *port = &ports->entries[rail];
		struct weft_address address = {
			.family = AF_INET,
			.ip = {10, (uint8_t)rail, 0, (uint8_t)(current_host->number + 1)}};

		*port = (struct weft_port){.number = 1,
					   .address = address,
					   .primary = address,
					   .prefix_length = 16,
					   .fabric = {"simulated"},
					   .mtu = MTU,
					   .datagram_size = MTU};
		snprintf(port->device, sizeof(port->device), "sim%u", rail);
		snprintf(port->name, sizeof(port->name), "sim%u", rail);
	}
	return 0;
}

int weft_list_interfaces(WEFT_UNUSED const struct weft_settings *settings, struct weft_ports *ports)
{
	*ports = (struct weft_ports){allocate(sizeof(struct weft_port)), 1, 1};
	*ports->entries = (struct weft_port){
		.name = "eth0",
		.fabric = {"simulated"},
		.address = {.family = AF_INET,
			    .ip = {10, 0, 0, (uint8_t)(current_host->number + 1)}}};
	return 0;
}

bool weft_port_shares_subnet(const struct weft_port *port, const struct weft_address *address)
{
	return port->address.ip[1] == address->ip[1];
}

void weft_ports_keep_neighbours(struct weft_ports *ports, WEFT_UNUSED const struct weft_port *own)
{
	memmove(ports->entries, ports->entries + 1, --ports->count * sizeof(*ports->entries));
}

enum weft_reach weft_port_reach(const struct weft_port *port, const struct weft_address *address)
{
	return weft_port_shares_subnet(port, address) ? WEFT_REACH_SUBNET : WEFT_REACH_NONE;
}

bool weft_ports_check_choice(WEFT_UNUSED const struct weft_ports *ports,
			     WEFT_UNUSED const struct weft_ports *interfaces,
			     WEFT_UNUSED const char *devices,
			     WEFT_UNUSED struct weft_complaint *complaint)
{
	return true;
}

struct weft_fabric_name weft_port_subnet(const struct weft_port *port)
{
	return port->fabric;
}

int weft_route_find(WEFT_UNUSED const struct weft_address *destination,
		    WEFT_UNUSED struct weft_route *route)
{
	return -FI_ENETUNREACH;
}

static int attach(struct weft_backend *backend, const struct weft_region *region,
		  struct weft_registration *slot)
{
	static uint32_t keys;
	struct registration *registration = allocate(sizeof(*registration));

	*registration = (struct registration){.key = ++keys,
					      .address = region->alias,
					      .base = region->base,
					      .length = region->length,
					      .access = region->access};
	weft_list_append(
		&WEFT_CONTAINER(backend, struct memory_domain, backend)->host->registrations,
		&registration->node);
	*slot = (struct weft_registration){registration, keys, keys, false};
	return 0;
}

static void detach(WEFT_UNUSED struct weft_backend *backend, struct weft_registration *slot)
{
	weft_list_remove(slot->object);
	free(slot->object);
}

char *host_memory(struct host *host, uint32_t key, uint64_t address, size_t length, unsigned access)
{
	WEFT_FOREACH(struct registration, known, &host->registrations, node)
		if (known->key == key && known->access & access &&
		    weft_rma_iov_within(
			    &(struct weft_rma_iov){.address = address, .length = length},
			    known->address, known->length))
			return known->base + (address - known->address);
	return NULL;
}

int weft_verbs_open_md(const struct weft_port *port, const struct weft_settings *settings,
		       struct weft_memory *memory, struct weft_backend **result)
{
	struct memory_domain *md = allocate(sizeof(*md));

	*md = (struct memory_domain){{.attach = attach, .detach = detach},
				     *port,
				     current_host,
				     (uint8_t)weft_port_width(port, settings)};
	*result = &md->backend;
	return weft_memory_add_backend(memory, &md->backend);
}

bool weft_verbs_takes_dmabuf(WEFT_UNUSED const struct weft_port *port)
{
	return false;
}

void weft_verbs_close_md(struct weft_backend *md)
{
	free(md);
}

int weft_verbs_open(struct weft_backend *backend, WEFT_UNUSED struct weft_poller *poller,
		    WEFT_UNUSED struct weft_trimmer *trimmer, struct weft_iface **result)
{
	struct memory_domain *md = WEFT_CONTAINER(backend, struct memory_domain, backend);
	struct weft_verbs *verbs = allocate(sizeof(*verbs));

	verbs->iface = (struct weft_iface){.ops = &weft_verbs_transport,
					   .transport = WEFT_OVER_VERBS,
					   .caps = {.max_payload = WEFT_SEND_PAYLOAD,
						    .segment_size = WEFT_SEND_PAYLOAD,
						    .eager_limit = 32 * WEFT_KIB,
						    .needs_keepalive = true,
						    .has_get = true,
						    .wakes = true,
						    .salvages = true,
						    .survives_refusal = !nics_hide_refusals,
						    .max_transfer = 64 * WEFT_KIB,
						    .affordable_lanes = LANES_BY_DEFAULT,
						    .width = md->width,
						    .backend = backend},
					   .port = &md->port,
					   .rail = (uint8_t)backend->slot};
	verbs->host = md->host;
	weft_list_init(&verbs->lanes);
	weft_list_init(&verbs->busy_lanes);
	weft_list_init(&verbs->events);
	weft_list_append(&md->host->ifaces, &verbs->host_node);
	*result = &verbs->iface;
	return 0;
}
