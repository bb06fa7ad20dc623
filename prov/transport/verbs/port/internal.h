/* SPDX-License-Identifier: BSD-2-Clause */
/* What the files that find the ports share. Each file below calls only those before it. */
#pragma once

#include "weft/base/log.h"
#include "weft/transport/port.h"

struct ibv_context;
struct ibv_device_attr;
struct ibv_port_attr;
struct nl_addr;

/* sysfs.c. Returns an entry without an address for each port that the kernel has. */
int weft_sysfs_list_ports(struct weft_ports *ports);

/* route.c */
struct nl_sock *weft_netlink_open(void);
bool weft_netlink_import_ip(const struct nl_addr *ip, struct weft_address *address);

/* Whether the kernel has a route for a connection that is bound to the port's address. */
bool weft_route_leaves_by(const struct weft_port *port, const struct weft_address *destination,
			  bool may_use_gateway);

/* gids.c. The port has its number. The second calls back with it, once for each GID as address. */
void weft_port_describe(struct weft_port *port, struct ibv_context *context,
			const struct ibv_device_attr *device, const struct ibv_port_attr *attr);
typedef void weft_gid_fn(const struct weft_port *port, void *argument);
void weft_port_read_gids(struct weft_port port, weft_gid_fn *found, void *argument);

/* choice.c */
bool weft_port_is_chosen(const struct weft_port *port, const char *devices);

/* fabric.c. Sorts the entries, counts the usable ones, and names their fabrics. */
void weft_ports_arrange(struct weft_ports *ports);
