/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds a port's addresses in its own table of GIDs, where rdma_cm cannot tell them. */
#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <stdio.h>

#include "../device/drivers.h"
#include "internal.h"

#define SUBNET_PREFIX_BITS 64

void weft_port_describe(struct weft_port *port, struct ibv_context *context,
			const struct ibv_device_attr *device, const struct ibv_port_attr *attr)
{
	enum ibv_transport_type transport = context->device->transport_type;

	snprintf(port->device, sizeof(port->device), "%s", ibv_get_device_name(context->device));
	snprintf(port->name, sizeof(port->name), device->phys_port_cnt > 1 ? "%s:%u" : "%s",
		 port->device, port->number);
	port->use = attr->state == IBV_PORT_ACTIVE ? WEFT_PORT_USABLE : WEFT_PORT_DOWN;
	port->mtu = (size_t)128 << attr->active_mtu;
	port->is_iwarp = transport == IBV_TRANSPORT_IWARP;
	if ((transport != IBV_TRANSPORT_IB && !port->is_iwarp) || !device->max_qp_rd_atom)
		port->use = WEFT_PORT_NO_RC;
	else if (!port->is_iwarp && !weft_driver_of(device->vendor_id)->lacks_ud)
		port->datagram_size = port->mtu;
}

static struct ibv_context *open_device(const char *name)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = NULL;

	if (!devices)
		return NULL;
	for (size_t i = 0; !context && devices[i]; i++)
		if (!strcmp(ibv_get_device_name(devices[i]), name))
			context = ibv_open_device(devices[i]);
	ibv_free_device_list(devices);
	return context;
}

static struct weft_address address_of(const union ibv_gid *gid)
{
	bool is_ipv4 = IN6_IS_ADDR_V4MAPPED((const struct in6_addr *)(const void *)gid);
	size_t length = is_ipv4 ? sizeof(struct in_addr) : sizeof(*gid);
	struct weft_address address = {.family = is_ipv4 ? AF_INET : AF_INET6};

	memcpy(address.ip, gid->raw + sizeof(*gid) - length, length);
	return address;
}

/* On InfiniBand the port's first GID serves as an IPv6 address. */
static void offer_gids(struct ibv_context *context, struct weft_port *port,
		       const struct ibv_port_attr *attr, weft_gid_fn *found, void *argument)
{
	int count = attr->link_layer == IBV_LINK_LAYER_ETHERNET ? attr->gid_tbl_len : 1;
	union ibv_gid gid;

	port->is_named_by_gid = attr->link_layer != IBV_LINK_LAYER_ETHERNET;
	port->prefix_length = SUBNET_PREFIX_BITS;
	for (int index = 0; index < count; index++) {
		if (ibv_query_gid(context, port->number, index, &gid) || !gid.global.interface_id)
			continue;
		port->address = address_of(&gid);
		inet_ntop(AF_INET6, &gid, port->gid, sizeof(port->gid));
		found(port, argument);
	}
}

bool weft_port_read_gids(struct weft_port port, weft_gid_fn *found, void *argument)
{
	struct ibv_context *context = open_device(port.device);
	struct ibv_device_attr device;
	struct ibv_port_attr attr;

	if (!context)
		return true;
	if (!ibv_query_device(context, &device) && !ibv_query_port(context, port.number, &attr)) {
		weft_port_describe(&port, context, &device, &attr);
		port.lacks_rdma_cm = true;
		if (port.datagram_size && found)
			offer_gids(context, &port, &attr, found, argument);
	}
	ibv_close_device(context);
	return port.use != WEFT_PORT_NO_RC;
}
