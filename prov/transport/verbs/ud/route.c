/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Works out paths from a port's own tables and a peer's name, which rdma_cm would ask others for.
 * The fabric may rewrite those tables at any time, so a route remembers what it has looked for.
 */
#include <arpa/inet.h>

#include "internal.h"

#define HOP_LIMIT 64
#define FLOW_LABELS (1U << 20)

static union ibv_gid gid_of(const struct weft_address *address)
{
	union ibv_gid gid = {.raw = {[10] = 0xff, 0xff}};
	size_t length = address->family == AF_INET ? sizeof(struct in_addr) : sizeof(gid);

	memcpy(gid.raw + sizeof(gid) - length, address->ip, length);
	return gid;
}

static bool has_own_gid(struct ibv_context *context, const struct weft_ud_route *route, int index,
			uint32_t *type)
{
	struct ibv_gid_entry entry;

	if (ibv_query_gid_ex(context, route->port, (uint32_t)index, &entry, 0))
		return false;
	*type = entry.gid_type;
	return !memcmp(&entry.gid, &route->gid, sizeof(route->gid));
}

static int find_gid(struct ibv_context *context, const struct weft_ud_route *route, int table_size)
{
	uint32_t type;

	for (int index = 0; index < table_size && index <= UINT8_MAX; index++)
		if (has_own_gid(context, route, index, &type) && type == route->gid_type)
			return index;
	return -1;
}

/* An index that the user has chosen stands for its version of RoCE from then on. */
static int choose_gid(struct ibv_context *context, struct weft_ud_route *route, int table_size,
		      size_t wanted)
{
	if (wanted != WEFT_ANY_INDEX)
		return has_own_gid(context, route, (int)wanted, &route->gid_type) ? (int)wanted
										  : -1;
	route->gid_type = IBV_GID_TYPE_ROCE_V2;
	int index = find_gid(context, route, table_size);
	if (index >= 0)
		return index;
	route->gid_type = IBV_GID_TYPE_ROCE_V1;
	return find_gid(context, route, table_size);
}

/* Two limited members cannot talk to each other, so that kind is only the last resort. */
int weft_find_pkey(struct ibv_context *context, uint8_t port, int table_size, uint16_t wanted)
{
	uint16_t partition = wanted & ~WEFT_FULL_MEMBER;
	int limited = -1;
	__be16 entry;

	for (int index = 0; index < table_size && !ibv_query_pkey(context, port, index, &entry);
	     index++) {
		uint16_t found = ntohs(entry) & ~WEFT_FULL_MEMBER;

		if (!found || (partition && found != partition))
			continue;
		if (ntohs(entry) & WEFT_FULL_MEMBER)
			return index;
		limited = limited < 0 ? index : limited;
	}
	return limited;
}

enum weft_route_fault weft_ud_route_find(struct ibv_context *context, const struct weft_port *port,
					 const struct weft_route_choice *choice,
					 struct weft_ud_route *route)
{
	struct ibv_port_attr attr;

	if (ibv_query_port(context, port->number, &attr))
		return WEFT_ROUTE_UNKNOWN;
	bool by_lid = attr.link_layer != IBV_LINK_LAYER_ETHERNET;
	*route = (struct weft_ud_route){.is_global = !by_lid || attr.flags & IBV_QPF_GRH_REQUIRED,
					.traffic_class = weft_port_default_class(port),
					.port = port->number,
					.service_level = choice->service_level,
					.partition = choice->partition ? choice->partition
								       : ntohs(port->pkey),
					.gid = gid_of(&port->address),
					.mtu = attr.active_mtu,
					.lid = by_lid ? attr.lid : 0,
					.last_flow_label = (uint32_t)weft_unique_number()};
	int pkey_index = weft_find_pkey(context, port->number, attr.pkey_tbl_len, route->partition);
	int gid_index = by_lid ? ibv_query_gid(context, port->number, 0, &route->gid)
			       : choose_gid(context, route, attr.gid_tbl_len, choice->gid_index);

	route->gid_index = (uint8_t)gid_index;
	route->pkey_index = (uint16_t)pkey_index;
	return pkey_index < 0  ? WEFT_ROUTE_LACKS_PARTITION
	       : gid_index < 0 ? WEFT_ROUTE_LACKS_GID
			       : WEFT_ROUTE_FOUND;
}

/* What is missing for now keeps its old place, and another event will tell when it is back. */
void weft_ud_route_refresh(struct ibv_context *context, struct weft_ud_route *route)
{
	struct ibv_port_attr attr;

	if (ibv_query_port(context, route->port, &attr))
		return;
	int pkey_index = weft_find_pkey(context, route->port, attr.pkey_tbl_len, route->partition);
	int gid_index = route->lid ? 0 : find_gid(context, route, attr.gid_tbl_len);

	if (pkey_index >= 0)
		route->pkey_index = (uint16_t)pkey_index;
	if (gid_index >= 0)
		route->gid_index = (uint8_t)gid_index;
	if (route->lid && attr.lid)
		route->lid = attr.lid;
}

static struct ibv_ah_attr path_to(const struct weft_ud_route *route, uint32_t lid,
				  union ibv_gid gid)
{
	struct ibv_ah_attr path = {.dlid = (uint16_t)lid,
				   .sl = route->service_level,
				   .is_global = route->is_global,
				   .port_num = route->port};

	if (path.is_global)
		path.grh = (struct ibv_global_route){.dgid = gid,
						     .sgid_index = route->gid_index,
						     .hop_limit = HOP_LIMIT,
						     .traffic_class = route->traffic_class};
	return path;
}

struct ibv_ah_attr weft_ud_path(const struct weft_ud_route *route, const struct weft_ud_place *to)
{
	return path_to(route, to->ud_address.lid, gid_of(&to->address));
}

struct ibv_ah_attr weft_ud_path_to_self(const struct weft_ud_route *route)
{
	return path_to(route, route->lid, route->gid);
}

/* RoCE v2 makes the UDP source port of it. Lanes that open together thus never share one. */
uint32_t weft_ud_next_flow_label(struct weft_ud_route *route)
{
	return ++route->last_flow_label % (FLOW_LABELS - 1) + 1;
}
