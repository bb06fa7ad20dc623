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
	port->number = id->port_num;
	weft_port_describe(port, id->verbs, &device, &attr);
	inet_ntop(AF_INET6, &id->route.addr.addr.ibaddr.sgid, port->gid, sizeof(port->gid));
	port->pkey = id->route.addr.addr.ibaddr.pkey;
	if (port->use == WEFT_PORT_DOWN)
		weft_info(FI_LOG_FABRIC, "skipping %s: the port is not active", port->name);
	return port->use != WEFT_PORT_NO_RC;
}

/* Loopback and link-local addresses mean something else on every host. */
static bool read_address(struct rtnl_addr *entry, struct weft_port *port)
{
	port->prefix_length = (unsigned)rtnl_addr_get_prefixlen(entry);
	port->interface_index = (unsigned)rtnl_addr_get_ifindex(entry);
	return rtnl_addr_get_scope(entry) < RT_SCOPE_LINK &&
	       weft_netlink_import_ip(rtnl_addr_get_local(entry), &port->address) &&
	       if_indextoname(port->interface_index, port->interface);
}

/* Binding an address makes rdma_cm name its device, whatever aliases or bonds lie between. */
static bool describe_address(struct rdma_event_channel *channel, struct rtnl_addr *entry,
			     struct weft_port *port)
{
	union weft_sockaddr sockaddr;
	struct rdma_cm_id *id;

	*port = (struct weft_port){.hardware.numa_node = -1};
	if (!read_address(entry, port) || rdma_create_id(channel, &id, NULL, RDMA_PS_TCP))
		return false;
	weft_address_export_bare(&port->address, &sockaddr);
	bool found = !rdma_bind_addr(id, &sockaddr.any) && describe_device(id, port);
	rdma_destroy_id(id);
	return found;
}

/* The port's entry without an address goes, unless it is the only one to name its interface. */
static void add_entry(struct weft_ports *ports, struct weft_port *port)
{
	struct weft_port *place = &ports->entries[ports->count];

	/* Hosts order their GUIDs differently, and their devices alike. */
	port->primary = port->is_named_by_gid ? (struct weft_address){0} : port->address;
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

static void add_by_rdma_cm(struct nl_cache *addresses, struct weft_ports *ports)
{
	struct rdma_event_channel *channel = weft_verbs_open_channel();
	struct weft_port port;

	if (!channel)
		return;
	for (struct nl_object *entry = nl_cache_get_first(addresses); entry;
	     entry = nl_cache_get_next(entry))
		if (describe_address(channel, (struct rtnl_addr *)entry, &port))
			add_entry(ports, &port);
	weft_verbs_close_channel(channel);
}

struct search {
	struct nl_cache *addresses;
	struct weft_ports *ports;
};

static bool is_listed(const struct weft_ports *ports, const struct weft_address *address)
{
	for (size_t i = 0; i < ports->count; i++)
		if (weft_address_same_ip(&ports->entries[i].address, address))
			return true;
	return false;
}

/* On RoCE a GID stands for one of the host's addresses, once for each version of RoCE. */
static void add_gid(const struct weft_port *found, void *argument)
{
	const struct search *search = argument;
	struct weft_port port = *found;
	bool is_known = port.is_named_by_gid;

	for (struct nl_object *entry = nl_cache_get_first(search->addresses); entry && !is_known;
	     entry = nl_cache_get_next(entry))
		is_known = read_address((struct rtnl_addr *)entry, &port) &&
			   weft_address_same_ip(&port.address, &found->address);
	if (is_known && !is_listed(search->ports, &port.address))
		add_entry(search->ports, &port);
}

static bool has_address(const struct weft_ports *ports, const struct weft_port *port)
{
	for (size_t i = 0; i < ports->count; i++)
		if (weft_port_is_same(&ports->entries[i], port) && ports->entries[i].address.family)
			return true;
	return false;
}

/* An entry that gains an address moves to the end, and the next takes its place. */
static void add_by_gid(struct nl_cache *addresses, struct weft_ports *ports, bool may_use_ud)
{
	for (size_t i = 0, left = ports->count; left--;) {
		struct weft_port port = ports->entries[i];

		if (port.use == WEFT_PORT_NO_ADDRESS && !has_address(ports, &port) &&
		    !weft_port_read_gids(port, may_use_ud ? add_gid : NULL,
					 &(struct search){addresses, ports})) {
			weft_info(FI_LOG_FABRIC, "skipping %s: it has no RC queue pairs",
				  port.device);
			ports->entries[i].use = WEFT_PORT_NO_RC;
		}
		i += weft_port_is_same(&port, &ports->entries[i]) &&
		     weft_address_equal(&port.address, &ports->entries[i].address);
	}
}

static int add_entries(struct nl_cache *addresses, struct weft_ports *ports, bool may_use_ud)
{
	size_t most = ports->count + (size_t)nl_cache_nitems(addresses) + 1;
	struct weft_port *entries = reallocarray(ports->entries, most, sizeof(*entries));

	if (!entries)
		return -FI_ENOMEM;
	ports->entries = entries;
	add_by_rdma_cm(addresses, ports);
	add_by_gid(addresses, ports, may_use_ud);
	return 0;
}

static int add_addresses(struct weft_ports *ports, bool may_use_ud)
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
	status = add_entries(addresses, ports, may_use_ud);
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
static bool apply_choice(struct weft_ports *ports, const struct weft_settings *settings)
{
	bool any = false;

	for (size_t i = 0; i < ports->count; i++) {
		struct weft_port *port = &ports->entries[i];

		any |= port->use == WEFT_PORT_USABLE;
		if (!weft_port_is_chosen(port, settings))
			port->use = WEFT_PORT_EXCLUDED;
	}
	return any;
}

int weft_verbs_list_ports(const struct weft_settings *settings, struct weft_ports *ports)
{
	int status = check_descriptors();

	*ports = (struct weft_ports){0};
	if (!status)
		status = weft_sysfs_list_ports(ports);
	if (status)
		return status;
	bool has_devices = weft_verbs_has_devices();
	if (has_devices)
		status = add_addresses(ports, settings->verbs_ud_setup);
	else
		weft_info(FI_LOG_FABRIC, "this host has no RDMA device");
	bool had_port = apply_choice(ports, settings);
	if (!had_port && has_devices)
		weft_warn(FI_LOG_FABRIC,
			  "no RDMA port is both active and has an address; weft_info says why");
	weft_ports_arrange(ports);
	if (had_port && !ports->usable && (settings->verbs_interfaces || settings->verbs_devices))
		weft_warn(FI_LOG_FABRIC,
			  "FI_VERBS_IFACE or FI_VERBS_DEVICE_NAME leaves no RDMA port");
	return status;
}
