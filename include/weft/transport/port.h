/* SPDX-License-Identifier: BSD-2-Clause */
/* The places where a domain can be opened, and the routes that choose between them. */
#pragma once

#include "weft/core/address.h"

/* One address of an RDMA port. The shared-memory domain is a port without a device. */
struct weft_port {
	char name[80]; /* The domain's name: the device's, with ":port" if it has several. */
	char device[64]; /* Empty for shared memory. */
	uint8_t number;
	struct weft_address address;
	uint32_t host; /* This host's digest. */
	unsigned prefix_length;
	size_t datagram_size; /* The largest UD packet, or 0 without UD. */
};

/* Whether libibverbs has a driver for any device of this host. */
bool weft_verbs_has_devices(void);

/* Lists the addresses of the RDMA ports that are up. The caller frees the array. */
int weft_verbs_list_ports(struct weft_port **ports, size_t *count);

struct weft_route {
	struct weft_address source;
	bool local; /* The destination is an address of this host. */
};

/* Asks the kernel how it would reach an address. Nothing is sent. */
int weft_route_find(const struct weft_address *destination, struct weft_route *route);
