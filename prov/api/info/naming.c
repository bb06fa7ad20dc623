/* SPDX-License-Identifier: BSD-2-Clause */
/* What the addresses that an application gives mean in a domain. */
#include "../objects.h"

static bool says_this_host(const struct weft_address *name)
{
	return weft_address_is_wildcard(name) || weft_address_is_loopback(name);
}

struct weft_address weft_port_localize_among(const struct weft_port *port,
					     const struct weft_address *name,
					     struct weft_host_ips *ips)
{
	struct weft_address own = port->address;

	own.port = name->port;
	if (weft_hosts_differ(name->host, port->host))
		return weft_address_identity(name);
	/* The loopback domain has one address, which stands for all of the host's. */
	if (says_this_host(name) ||
	    (weft_port_is_loopback(port) && weft_host_ips_contain(ips, name)))
		return own;
	return weft_address_identity(name);
}

struct weft_address weft_port_localize(const struct weft_port *port,
				       const struct weft_address *name)
{
	struct weft_host_ips ips = {0};
	struct weft_address address = weft_port_localize_among(port, name, &ips);

	weft_host_ips_release(&ips);
	return address;
}

bool weft_port_has(const struct weft_port *port, const struct weft_address *name)
{
	struct weft_address local = weft_port_localize(port, name);

	return weft_address_same_ip(&local, &port->address) && local.host == port->address.host;
}

/* Other types are looked up by their sender's address, so each may have only one. */
struct weft_address weft_port_place(const struct weft_port *port, enum fi_ep_type type,
				    const struct weft_address *name)
{
	return type == FI_EP_MSG && !says_this_host(name) ? weft_address_identity(name)
							  : weft_port_localize(port, name);
}

struct weft_address weft_port_source(const struct weft_port *port, enum fi_ep_type type,
				     const struct weft_address *name)
{
	struct weft_address source = weft_port_place(port, type, name);

	if (weft_address_is_wildcard(name) ||
	    (name->host == port->host && !weft_address_is_loopback(name)))
		source.host = port->host;
	return source;
}

struct weft_address weft_port_destination(const struct weft_port *port, enum fi_ep_type type,
					  const struct weft_address *name)
{
	struct weft_address destination = weft_port_place(port, type, name);

	if (says_this_host(name))
		destination.host = port->host;
	return destination;
}

static bool is_of_this_host(const struct weft_port *port, const struct weft_address *name)
{
	struct weft_route route;

	if (weft_port_has(port, name))
		return true;
	return !weft_port_is_loopback(port) && !says_this_host(name) &&
	       !weft_route_find(name, &route) && route.local;
}

static int import_name(const struct weft_port *port, const void *bytes, size_t length, bool is_long,
		       struct weft_name *name)
{
	if (!weft_name_import(name, bytes, length, is_long) &&
	    name->address.family == port->address.family)
		return 0;
	return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL, "the name is not a %s of the domain's family",
			   is_long ? "long name" : "socket address");
}

/* Whoever asks for the loopback address means to stay off the network, whatever it is mapped to. */
enum weft_scope weft_scope_of(const void *sockaddr, size_t length)
{
	struct weft_address address;

	return !weft_address_import(&address, sockaddr, length) &&
			       weft_address_is_loopback(&address)
		       ? WEFT_FROM_THIS_HOST
		       : WEFT_AT_ITS_ADDRESS;
}

int weft_peer_name_in(const struct weft_port *port, const void *sockaddr, size_t length,
		      struct weft_address *address)
{
	struct weft_name name;
	int status = import_name(port, sockaddr, length, false, &name);

	if (!status)
		*address = weft_port_place(port, FI_EP_MSG, &name.address);
	return status;
}

int weft_own_name_in(const struct weft_port *port, enum fi_ep_type type, const void *sockaddr,
		     size_t length, bool is_long, struct weft_name *name)
{
	int status = import_name(port, sockaddr, length, is_long, name);

	if (status)
		return status;
	if (!is_of_this_host(port, &name->address))
		return weft_refuse(FI_EADDRNOTAVAIL, FI_LOG_EP_CTRL,
				   "cannot bind %s: it is another host's address",
				   weft_address_text(&name->address).text);
	name->address = weft_port_source(port, type, &name->address);
	return 0;
}

int weft_name_out(const struct weft_address *address, void *buffer, size_t *length)
{
	return weft_name_export(&(struct weft_name){.address = *address}, false, buffer, length)
		       ? 0
		       : -FI_ETOOSMALL;
}

int weft_info_source(const struct fi_info *info, const struct weft_port *port,
		     struct weft_name *name)
{
	enum fi_ep_type type = info->ep_attr->type;

	if (info->src_addr)
		return weft_own_name_in(port, type, info->src_addr, info->src_addrlen,
					weft_info_has_long_names(info), name);
	*name = (struct weft_name){.address.family = port->address.family};
	name->address = weft_port_source(port, type, &name->address);
	return 0;
}

static int replace(const struct weft_name *name, bool is_long, void **field, size_t *length)
{
	free(*field);
	*length = weft_name_size(name->address.family, is_long);
	*field = malloc(*length);
	return weft_name_export(name, is_long, *field, length) ? 0 : -FI_ENOMEM;
}

int weft_info_set_source(struct fi_info *info, const struct weft_name *name)
{
	return replace(name, weft_info_has_long_names(info), &info->src_addr, &info->src_addrlen);
}

int weft_info_set_destination(struct fi_info *info, const struct weft_name *name)
{
	return replace(name, weft_info_has_long_names(info), &info->dest_addr, &info->dest_addrlen);
}
