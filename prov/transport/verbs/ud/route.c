/* SPDX-License-Identifier: BSD-2-Clause */
/* Works out paths from a port's own tables and a peer's name, which rdma_cm would ask others for.
 */
#include <arpa/inet.h>

#include "internal.h"

#define FULL_MEMBER 0x8000
#define HOP_LIMIT 64

static union ibv_gid gid_of(const struct weft_address *address)
{
	union ibv_gid gid = {.raw = {[10] = 0xff, 0xff}};
	size_t length = address->family == AF_INET ? sizeof(struct in_addr) : sizeof(gid);

	memcpy(gid.raw + sizeof(gid) - length, address->ip, length);
	return gid;
}

static int choose_gid(struct ibv_context *context, const struct weft_port *port, int table_size,
		      size_t wanted)
{
	union ibv_gid own = gid_of(&port->address);
	struct ibv_gid_entry entry;
	int found = -1;

	for (int index = 0; index < table_size && index <= UINT8_MAX; index++) {
		if ((wanted != WEFT_ANY_INDEX && wanted != (size_t)index) ||
		    ibv_query_gid_ex(context, port->number, (uint32_t)index, &entry, 0) ||
		    memcmp(&entry.gid, &own, sizeof(own)) != 0)
			continue;
		if (entry.gid_type == IBV_GID_TYPE_ROCE_V2)
			return index;
		found = index;
	}
	return found;
}

/* Either kind of membership will do. Without a choice, it is the address's, or else the first. */
static int choose_pkey(struct ibv_context *context, const struct weft_port *port, size_t wanted)
{
	uint16_t pkey = wanted ? (uint16_t)wanted : ntohs(port->pkey);
	int index = pkey ? ibv_get_pkey_index(context, port->number, htons(pkey | FULL_MEMBER)) : 0;

	return index >= 0 ? index
			  : ibv_get_pkey_index(context, port->number, htons(pkey & ~FULL_MEMBER));
}

int weft_ud_route_find(struct ibv_context *context, const struct weft_port *port,
		       const struct weft_settings *settings, struct weft_ud_route *route)
{
	struct ibv_port_attr attr;

	if (ibv_query_port(context, port->number, &attr))
		return weft_refuse(FI_EIO, FI_LOG_DOMAIN, "cannot query %s", port->name);
	bool by_lid = attr.link_layer != IBV_LINK_LAYER_ETHERNET;
	int pkey_index = choose_pkey(context, port, settings->verbs_partition);
	int gid_index =
		by_lid ? 0 : choose_gid(context, port, attr.gid_tbl_len, settings->verbs_gid_index);

	if (pkey_index < 0)
		weft_tell(FI_LOG_WARN, FI_LOG_DOMAIN,
			  "%s is not in the partition; check FI_WEFT_VERBS_PARTITION", port->name);
	if (gid_index < 0)
		weft_tell(FI_LOG_WARN, FI_LOG_DOMAIN,
			  "%s has no such GID for %s; check FI_WEFT_VERBS_GID_INDEX", port->name,
			  weft_address_ip_text(&port->address).text);
	*route = (struct weft_ud_route){.is_global = !by_lid || attr.flags & IBV_QPF_GRH_REQUIRED,
					.traffic_class = weft_port_default_class(port),
					.port = port->number,
					.service_level = (uint8_t)settings->verbs_service_level,
					.gid_index = (uint8_t)gid_index,
					.pkey_index = (uint16_t)pkey_index,
					.mtu = attr.active_mtu,
					.ud_address.lid = by_lid ? attr.lid : 0};
	if (by_lid && route->is_global && !port->is_named_by_gid) {
		weft_tell(
			FI_LOG_WARN, FI_LOG_DOMAIN,
			"%s needs GIDs, which IPoIB's addresses lack; unset FI_WEFT_VERBS_UD_SETUP",
			port->name);
		return -FI_EADDRNOTAVAIL;
	}
	return pkey_index < 0 || gid_index < 0 ? -FI_EADDRNOTAVAIL : 0;
}

struct ibv_ah_attr weft_ud_path(const struct weft_ud_route *route, const struct weft_ud_place *to,
				uint8_t traffic_class)
{
	struct ibv_ah_attr path = {.dlid = (uint16_t)to->ud_address.lid,
				   .sl = route->service_level,
				   .is_global = route->is_global,
				   .port_num = route->port};

	if (path.is_global)
		path.grh = (struct ibv_global_route){
			.dgid = gid_of(&to->address),
			.sgid_index = route->gid_index,
			.hop_limit = HOP_LIMIT,
			.traffic_class = traffic_class ? traffic_class : route->traffic_class};
	return path;
}
