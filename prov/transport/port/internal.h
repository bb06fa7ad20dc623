/* SPDX-License-Identifier: BSD-2-Clause */
/* What the files that find ports and interfaces share. Each below calls only those before it. */
#pragma once

#include "weft/base/log.h"
#include "weft/transport/port.h"

struct nl_addr;

/* route.c */
struct nl_sock *weft_netlink_open(void);
bool weft_netlink_import_ip(const struct nl_addr *ip, struct weft_address *address);

/* Whether the kernel has a route for a connection that is bound to the port's address. */
bool weft_route_leaves_by(const struct weft_port *port, const struct weft_address *destination,
			  bool may_use_gateway);

/* choice.c */
bool weft_port_is_chosen(const struct weft_port *port, const struct weft_settings *settings);

/* fabric.c. Sorts the entries, counts the usable ones, and names their fabrics. */
void weft_ports_arrange(struct weft_ports *ports);
