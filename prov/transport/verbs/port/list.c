/* SPDX-License-Identifier: BSD-2-Clause */
/* Gives the RDMA ports their addresses. Netlink knows addresses, and rdma_cm knows their devices.
 */
#include <arpa/inet.h>
#include <netlink/route/addr.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "../internal.h"
#include "internal.h"

#define DESCRIPTORS_TO_LIST_DEVICES 4

static bool describe_device(struct rdma_cm_id *id, struct weft_port *port)
{
	struct ibv_device_attr device;
	struct ibv_port_attr attr;

	if (!id->verbs || ibv_query_device(id->verbs, &device) ||
	    ibv_query_port(id->verbs, id->port_num, &attr))
		return false;
	snprintf(port->device, sizeof(port->device), "%s", ibv_get_device_name(id->verbs->device));
	snprintf(port->name, sizeof(port->name), device.phys_port_cnt > 1 ? "%s:%u" : "%s",
		 port->device, id->port_num);
	port->number = id->port_num;
	port->use = attr.state == IBV_PORT_ACTIVE ? WEFT_PORT_USABLE : WEFT_PORT_DOWN;
	inet_ntop(AF_INET6, &id->route.addr.addr.ibaddr.sgid, port->gid, sizeof(port->gid));
	port->pkey = id->route.addr.addr.ibaddr.pkey;
	port->mtu = (size_t)128 << attr.active_mtu;
	if (id->verbs->device->transport_type != IBV_TRANSPORT_IWARP)
		port->datagram_size = port->mtu;
	if (port->use == WEFT_PORT_DOWN)
		weft_info(FI_LOG_FABRIC, "skipping %s: the port is not active", port->name);
	return true;
}

/* Binding an address makes rdma_cm name its device, whatever aliases or bonds lie between. */
static bool describe_address(struct rdma_event_channel *channel, struct rtnl_addr *entry,
			     struct weft_port *port)
{
	union weft_sockaddr sockaddr;
	struct rdma_cm_id *id;

	*port = (struct weft_port){.prefix_length = (unsigned)rtnl_addr_get_prefixlen(entry),
				   .interface_index = (unsigned)rtnl_addr_get_ifindex(entry),
				   .hardware.numa_node = -1};
	/* Loopback and link-local addresses mean something else on every host. */
	if (rtnl_addr_get_scope(entry) >= RT_SCOPE_LINK ||
	    !weft_netlink_import_ip(rtnl_addr_get_local(entry), &port->address))
		return false;
	if (rdma_create_id(channel, &id, NULL, RDMA_PS_TCP))
		return false;
	weft_address_export_bare(&port->address, &sockaddr);
	bool found = !rdma_bind_addr(id, &sockaddr.any) && describe_device(id, port);
	rdma_destroy_id(id);
	if (found)
		if_indextoname(port->interface_index, port->interface);
	return found;
}

/* The port's entry without an address goes, unless it is the only one to name its interface. */
static void add_entry(struct weft_ports *ports, struct weft_port *port)
{
	struct weft_port *place = &ports->entries[ports->count];

	port->primary = port->address;
	for (struct weft_port *other = place; other-- > ports->entries;) {
		if (!weft_port_is_same(other, port))
			continue;
		port->hardware = other->hardware;
		if (other->address.family == port->address.family)
			port->primary = other->primary;
		if (!other->address.family &&
		    (!*other->interface || !strcmp(other->interface, port->interface)))
			memmove(other, other + 1, (size_t)(--place - other) * sizeof(*other));
	}
	*place = *port;
	ports->count = (size_t)(place + 1 - ports->entries);
}

static int add_entries(struct nl_cache *addresses, struct weft_ports *ports)
{
	size_t most = ports->count + (size_t)nl_cache_nitems(addresses) + 1;
	struct weft_port port, *entries = reallocarray(ports->entries, most, sizeof(port));

	if (!entries)
		return -FI_ENOMEM;
	ports->entries = entries;
	struct rdma_event_channel *channel = weft_verbs_open_channel();
	if (!channel)
		return 0;
	for (struct nl_object *entry = nl_cache_get_first(addresses); entry;
	     entry = nl_cache_get_next(entry))
		if (describe_address(channel, (struct rtnl_addr *)entry, &port))
			add_entry(ports, &port);
	weft_verbs_close_channel(channel);
	return 0;
}

static int add_addresses(struct weft_ports *ports)
{
	struct nl_sock *netlink = weft_netlink_open();
	struct nl_cache *addresses;

	if (!netlink)
		return -FI_EIO;
	int status = rtnl_addr_alloc_cache(netlink, &addresses);
	nl_socket_free(netlink);
	if (status)
		return weft_refuse(FI_EIO, FI_LOG_FABRIC, "cannot list addresses: %s",
				   nl_geterror(status));
	status = add_entries(addresses, ports);
	nl_cache_free(addresses);
	return status;
}

bool weft_verbs_has_devices(void)
{
	int count = 0;
	struct ibv_device **devices = ibv_get_device_list(&count);

	if (devices)
		ibv_free_device_list(devices);
	return count > 0;
}

/* The libraries report no devices when they cannot open the files that describe them. */
static int check_descriptors(void)
{
	int fds[DESCRIPTORS_TO_LIST_DEVICES], count = 0, status = 0;

	while (count < DESCRIPTORS_TO_LIST_DEVICES && (fds[count] = eventfd(0, EFD_CLOEXEC)) >= 0)
		count++;
	if (count < DESCRIPTORS_TO_LIST_DEVICES) {
		weft_alert(FI_LOG_FABRIC,
			   "too few descriptors left to list devices; raise ulimit -n");
		status = -FI_EMFILE;
	}
	while (count)
		weft_fd_close(fds[--count]);
	return status;
}

/* Returns whether any port was usable before. */
static bool apply_choice(struct weft_ports *ports, const char *devices)
{
	bool any = false;

	for (size_t i = 0; i < ports->count; i++) {
		struct weft_port *port = &ports->entries[i];

		any |= port->use == WEFT_PORT_USABLE;
		if (!weft_port_is_chosen(port, devices))
			port->use = WEFT_PORT_EXCLUDED;
	}
	return any;
}

int weft_verbs_list_ports(const char *devices, struct weft_ports *ports)
{
	int status = check_descriptors();

	*ports = (struct weft_ports){0};
	if (!status)
		status = weft_sysfs_list_ports(ports);
	if (status)
		return status;
	bool has_devices = weft_verbs_has_devices();
	if (has_devices)
		status = add_addresses(ports);
	else
		weft_info(FI_LOG_FABRIC, "this host has no RDMA device");
	if (!apply_choice(ports, devices) && has_devices)
		weft_warn(
			FI_LOG_FABRIC,
			"no RDMA port is both active and has an IP address; InfiniBand needs IPoIB");
	weft_ports_arrange(ports);
	return status;
}
