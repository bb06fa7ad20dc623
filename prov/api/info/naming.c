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
	/* The shared-memory domain has one address, which stands for all of the host's. */
	if (says_this_host(name) || (!*port->device && weft_host_ips_contain(ips, name)))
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
	return *port->device && !says_this_host(name) && !weft_route_find(name, &route) &&
	       route.local;
}

static int import_name(const struct weft_port *port, const void *sockaddr, size_t length,
		       struct weft_address *name)
{
	if (!weft_address_import(name, sockaddr, length) && name->family == port->address.family)
		return 0;
	return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
			   "the name is not a socket address of the domain's family");
}

int weft_peer_name_in(const struct weft_port *port, const void *sockaddr, size_t length,
		      struct weft_address *address)
{
	struct weft_address name;
	int status = import_name(port, sockaddr, length, &name);

	if (!status)
		*address = weft_port_place(port, FI_EP_MSG, &name);
	return status;
}

int weft_own_name_in(const struct weft_port *port, enum fi_ep_type type, const void *sockaddr,
		     size_t length, struct weft_address *address)
{
	struct weft_address name;
	int status = import_name(port, sockaddr, length, &name);

	if (status)
		return status;
	*address = weft_port_source(port, type, &name);
	if (is_of_this_host(port, &name))
		return 0;
	return weft_refuse(FI_EADDRNOTAVAIL, FI_LOG_EP_CTRL,
			   "cannot bind %s: it is another host's address",
			   weft_address_text(&name).text);
}

int weft_name_out(const struct weft_address *address, void *buffer, size_t *length)
{
	return weft_address_copy_out(address, buffer, length) ? 0 : -FI_ETOOSMALL;
}

int weft_info_source(const struct fi_info *info, const struct weft_port *port,
		     struct weft_address *address)
{
	enum fi_ep_type type = info->ep_attr->type;

	if (info->src_addr)
		return weft_own_name_in(port, type, info->src_addr, info->src_addrlen, address);
	*address = weft_port_source(port, type,
				    &(struct weft_address){.family = port->address.family});
	return 0;
}

int weft_info_set_address(const struct weft_address *address, void **field, size_t *length)
{
	free(*field);
	*length = weft_sockaddr_size(address->family);
	*field = malloc(*length);
	return weft_address_copy_out(address, *field, length) ? 0 : -FI_ENOMEM;
}
