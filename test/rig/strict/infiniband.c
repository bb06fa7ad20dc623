/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An InfiniBand port with no IP address, over Soft-RoCE. A host's LID is the last byte of its IPv4
 * address behind a fixed first, and a path by LID is turned back into one to that address.
 */
#include <arpa/inet.h>
#include <string.h>

#include "strict.h"

#define LID_BASE 0x1200
#define LAST_BYTE 15

/* Returns its index. */
static uint8_t find_ipv4_gid(struct ibv_context *context, uint8_t port, union ibv_gid *gid)
{
	for (uint8_t index = 0; !STRICT_REAL(ibv_query_gid, context, port, index, gid); index++)
		if (IN6_IS_ADDR_V4MAPPED((struct in6_addr *)(void *)gid))
			return index;
	strict_abort("the InfiniBand profile runs on that", "the device has no IPv4 address");
}

void strict_ib_describe_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr)
{
	union ibv_gid gid;

	if (!strict_profile()->infiniband || strict_nesting)
		return;
	find_ipv4_gid(context, port, &gid);
	attr->link_layer = IBV_LINK_LAYER_INFINIBAND;
	attr->lid = LID_BASE + gid.raw[LAST_BYTE];
	attr->gid_tbl_len = 1;
	attr->flags &= (uint8_t)~IBV_QPF_GRH_REQUIRED;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	if (!strict_profile()->infiniband || strict_nesting)
		return STRICT_REAL(ibv_query_gid, context, port, index, gid);
	find_ipv4_gid(context, port, gid);
	*gid = (union ibv_gid){.raw = {0xfe, 0x80, [8] = 0x02, [LAST_BYTE] = gid->raw[LAST_BYTE]}};
	return index ? -1 : 0;
}

void strict_ib_translate_path(struct ibv_context *context, struct ibv_ah_attr *path)
{
	if (!strict_profile()->infiniband)
		return;
	STRICT_REQUIRE(!path->is_global && path->dlid >> 8 == LID_BASE >> 8,
		       "within a subnet, InfiniBand routes by LID", "a path leads to the LID %#x",
		       path->dlid);
	strict_latest.service_level = path->sl;
	path->is_global = true;
	path->grh = (struct ibv_global_route){.hop_limit = 1};
	path->grh.sgid_index = find_ipv4_gid(context, path->port_num, &path->grh.dgid);
	path->grh.dgid.raw[LAST_BYTE] = (uint8_t)path->dlid;
}

void strict_ib_hide_path(struct ibv_ah_attr *path)
{
	if (strict_profile()->infiniband)
		*path = (struct ibv_ah_attr){.dlid = LID_BASE + path->grh.dgid.raw[LAST_BYTE],
					     .port_num = path->port_num};
}

unsigned weft_strict_service_level(void)
{
	return strict_latest.service_level;
}
