/* SPDX-License-Identifier: BSD-2-Clause */
/* Asks the kernel for routes. */
#include <netlink/route/route.h>

#include "internal.h"

struct nl_sock *weft_netlink_open(void)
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

bool weft_netlink_import_ip(const struct nl_addr *ip, struct weft_address *address)
{
	if (!ip || !weft_sockaddr_size(nl_addr_get_family(ip)) ||
	    nl_addr_get_len(ip) > sizeof(address->ip))
		return false;
	*address = (struct weft_address){.family = (uint16_t)nl_addr_get_family(ip)};
	memcpy(address->ip, nl_addr_get_binary_addr(ip), nl_addr_get_len(ip));
	return true;
}

/*
 * Held to one interface, the kernel would take any address that it has no route for to be on that
 * link. So such a query asks for the table's own entry.
 */
static bool send_query(struct nl_sock *netlink, const struct weft_port *from,
		       const struct weft_address *to)
{
	int ip_length = to->family == AF_INET ? 4 : 16;
	struct rtmsg query = {.rtm_family = (uint8_t)to->family,
			      .rtm_dst_len = (uint8_t)(8 * ip_length),
			      .rtm_src_len = (uint8_t)(from ? 8 * ip_length : 0),
			      .rtm_flags = from ? RTM_F_FIB_MATCH : 0};
	struct nl_msg *request = nlmsg_alloc_simple(RTM_GETROUTE, 0);
	bool sent = request && !nlmsg_append(request, &query, sizeof(query), NLMSG_ALIGNTO) &&
		    !nla_put(request, RTA_DST, ip_length, to->ip) &&
		    (!from || (!nla_put(request, RTA_SRC, ip_length, from->address.ip) &&
			       !nla_put_u32(request, RTA_OIF, from->interface_index))) &&
		    nl_send_auto(netlink, request) >= 0;

	nlmsg_free(request);
	return sent;
}

static int read_reply(struct nl_msg *message, void *route)
{
	return rtnl_route_parse(nlmsg_hdr(message), route) ? NL_SKIP : NL_STOP;
}

/* The port may be NULL. The caller puts the route. */
static int look_up(const struct weft_port *from, const struct weft_address *to,
		   struct rtnl_route **route)
{
	struct nl_sock *netlink = weft_netlink_open();

	*route = NULL;
	if (!netlink)
		return -FI_EIO;
	nl_socket_modify_cb(netlink, NL_CB_VALID, NL_CB_CUSTOM, read_reply, route);
	if (send_query(netlink, from, to))
		nl_recvmsgs_default(netlink);
	nl_socket_free(netlink);
	return *route ? 0 : -FI_ENETUNREACH;
}

int weft_route_find(const struct weft_address *destination, struct weft_route *route)
{
	struct rtnl_route *found;
	int status = look_up(NULL, destination, &found);

	*route = (struct weft_route){0};
	if (status)
		return status;
	route->local = rtnl_route_get_type(found) == RTN_LOCAL;
	weft_netlink_import_ip(rtnl_route_get_pref_src(found), &route->source);
	rtnl_route_put(found);
	return route->source.family ? 0 : -FI_ENETUNREACH;
}

bool weft_route_leaves_by(const struct weft_port *port, const struct weft_address *destination,
			  bool may_use_gateway)
{
	struct rtnl_route *route;
	bool leaves = false;

	if (look_up(port, destination, &route))
		return false;
	for (int i = 0; i < rtnl_route_get_nnexthops(route); i++) {
		struct rtnl_nexthop *hop = rtnl_route_nexthop_n(route, i);

		leaves |= rtnl_route_get_type(route) == RTN_UNICAST &&
			  (unsigned)rtnl_route_nh_get_ifindex(hop) == port->interface_index &&
			  (may_use_gateway || !rtnl_route_nh_get_gateway(hop));
	}
	rtnl_route_put(route);
	return leaves;
}
