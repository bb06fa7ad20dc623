/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds the RDMA ports and the routes to peers. Netlink knows addresses; rdma_cm knows devices. */
#include <net/if.h>
#include <netlink/route/addr.h>
#include <netlink/route/route.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "internal.h"

#define DESCRIPTORS_TO_LIST_DEVICES 4

static struct nl_sock *open_netlink(void)
{
	struct nl_sock *netlink = nl_socket_alloc();

	if (netlink && nl_connect(netlink, NETLINK_ROUTE)) {
		nl_socket_free(netlink);
		netlink = NULL;
	}
	if (!netlink)
		weft_warn(FI_LOG_FABRIC,
			  "cannot open a netlink socket to ask for addresses and routes");
	return netlink;
}

static bool import_ip(const struct nl_addr *ip, struct weft_address *address)
{
	if (!ip || !weft_sockaddr_size(nl_addr_get_family(ip)) ||
	    nl_addr_get_len(ip) > sizeof(address->ip))
		return false;
	*address = (struct weft_address){.family = (uint16_t)nl_addr_get_family(ip)};
	memcpy(address->ip, nl_addr_get_binary_addr(ip), nl_addr_get_len(ip));
	return true;
}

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
	if (id->verbs->device->transport_type != IBV_TRANSPORT_IWARP)
		port->datagram_size = (size_t)128 << attr.active_mtu;
	if (attr.state != IBV_PORT_ACTIVE)
		weft_info(FI_LOG_FABRIC, "skipping %s: the port is not active", port->name);
	return attr.state == IBV_PORT_ACTIVE;
}

/* Binding an address makes rdma_cm name its device, whatever aliases or bonds lie between. */
static bool describe_port(struct rdma_event_channel *channel, struct rtnl_addr *entry,
			  struct weft_port *port)
{
	union weft_sockaddr sockaddr;
	struct rdma_cm_id *id;

	*port = (struct weft_port){.prefix_length = (unsigned)rtnl_addr_get_prefixlen(entry)};
	/* Loopback and link-local addresses mean something else on every host. */
	if (rtnl_addr_get_scope(entry) >= RT_SCOPE_LINK ||
	    !import_ip(rtnl_addr_get_local(entry), &port->address))
		return false;
	if (rdma_create_id(channel, &id, NULL, RDMA_PS_TCP))
		return false;
	weft_address_export_bare(&port->address, &sockaddr);
	bool usable = !rdma_bind_addr(id, &sockaddr.any) && describe_device(id, port);
	rdma_destroy_id(id);
	return usable;
}

static int describe_ports(struct nl_cache *addresses, struct weft_port **ports, size_t *count)
{
	struct rdma_event_channel *channel = weft_verbs_open_channel();

	if (!channel)
		return 0;
	*ports = calloc((size_t)nl_cache_nitems(addresses) + 1, sizeof(**ports));
	for (struct nl_object *entry = nl_cache_get_first(addresses); entry && *ports;
	     entry = nl_cache_get_next(entry))
		*count += describe_port(channel, (struct rtnl_addr *)entry, &(*ports)[*count]);
	weft_verbs_close_channel(channel);
	if (!*ports)
		return -FI_ENOMEM;
	if (!*count)
		weft_warn(
			FI_LOG_FABRIC,
			"no RDMA port is both active and has an IP address; InfiniBand needs IPoIB");
	return 0;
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

int weft_verbs_list_ports(struct weft_port **ports, size_t *count)
{
	struct nl_cache *addresses;
	int status = check_descriptors();

	*ports = NULL;
	*count = 0;
	if (status)
		return status;
	if (!weft_verbs_has_devices()) {
		weft_info(FI_LOG_FABRIC, "this host has no RDMA device");
		return 0;
	}
	struct nl_sock *netlink = open_netlink();
	if (!netlink)
		return -FI_EIO;
	status = rtnl_addr_alloc_cache(netlink, &addresses);
	nl_socket_free(netlink);
	if (status)
		return weft_refuse(FI_EIO, FI_LOG_FABRIC, "cannot list addresses: %s",
				   nl_geterror(status));
	status = describe_ports(addresses, ports, count);
	nl_cache_free(addresses);
	return status;
}

static int read_route(struct nl_msg *message, void *result)
{
	struct weft_route *route = result;
	struct rtnl_route *reply;

	if (rtnl_route_parse(nlmsg_hdr(message), &reply))
		return NL_SKIP;
	route->local = rtnl_route_get_type(reply) == RTN_LOCAL;
	import_ip(rtnl_route_get_pref_src(reply), &route->source);
	rtnl_route_put(reply);
	return NL_OK;
}

static bool ask_for_route(struct nl_sock *netlink, const struct weft_address *destination)
{
	int ip_length = destination->family == AF_INET ? 4 : 16;
	struct rtmsg query = {.rtm_family = (uint8_t)destination->family,
			      .rtm_dst_len = (uint8_t)(8 * ip_length)};
	struct nl_msg *request = nlmsg_alloc_simple(RTM_GETROUTE, 0);
	bool sent = request && !nlmsg_append(request, &query, sizeof(query), NLMSG_ALIGNTO) &&
		    !nla_put(request, RTA_DST, ip_length, destination->ip) &&
		    nl_send_auto(netlink, request) >= 0;

	nlmsg_free(request);
	return sent;
}

int weft_route_find(const struct weft_address *destination, struct weft_route *route)
{
	struct nl_sock *netlink = open_netlink();

	*route = (struct weft_route){0};
	if (!netlink)
		return -FI_EIO;
	nl_socket_modify_cb(netlink, NL_CB_VALID, NL_CB_CUSTOM, read_route, route);
	if (ask_for_route(netlink, destination))
		nl_recvmsgs_default(netlink);
	nl_socket_free(netlink);
	return route->source.family ? 0 : -FI_ENETUNREACH;
}
