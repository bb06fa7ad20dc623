/* SPDX-License-Identifier: BSD-2-Clause */
/* What the files that find the ports share. Each file below calls only those before it. */
#pragma once

#include "../../port/internal.h"

struct ibv_context;
struct ibv_device_attr;
struct ibv_port_attr;

/* sysfs.c. Returns an entry without an address for each port that the kernel has. */
int weft_sysfs_list_ports(struct weft_ports *ports);

/* gids.c. The port has its number. */
void weft_port_describe(struct weft_port *port, struct ibv_context *context,
			const struct ibv_device_attr *device, const struct ibv_port_attr *attr);

/* Calls back, if asked to, once for each GID as address. False if the port has no RC queue pairs.
 */
typedef void weft_gid_fn(const struct weft_port *port, void *argument);
bool weft_port_read_gids(struct weft_port port, weft_gid_fn *found, void *argument);
