/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An InfiniBand port, over Soft-RoCE. A host's LID is the last byte of its IPv4 address behind a
 * first byte that a test can change, and a path by LID is turned back into one to that address.
 */
#include <arpa/inet.h>
#include <string.h>

#include "strict.h"

#define LID_BASE 0x1200
#define MOST_MOVES 3
#define LAST_BYTE 15

static uint8_t moves[UINT8_MAX + 1];

uint16_t strict_ib_lid_of(const union ibv_gid *gid)
{
	STRICT_LOCKED;
	uint8_t host = gid->raw[LAST_BYTE];

	return (uint16_t)(LID_BASE + (moves[host] << 8) + host);
}

void weft_strict_move_lid(uint8_t host, bool is_announced)
{
	STRICT_LOCKED;

	STRICT_REQUIRE(++moves[host] <= MOST_MOVES, "the layer has no more", "a LID moves again");
	strict_break_all();
	if (is_announced)
		strict_raise_port_event(IBV_EVENT_LID_CHANGE);
}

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
	attr->lid = strict_ib_lid_of(&gid);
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

/* librdmacm's own paths are Soft-RoCE's already. */
bool strict_ib_translate_path(struct ibv_context *context, struct ibv_ah_attr *path)
{
	if (!strict_profile()->infiniband || strict_nesting)
		return true;
	STRICT_REQUIRE(!path->is_global && (unsigned)(path->dlid - LID_BASE) >> 8 <= MOST_MOVES,
		       "within a subnet, InfiniBand routes by LID", "a path leads to the LID %#x",
		       path->dlid);
	strict_latest.service_level = path->sl;
	path->is_global = true;
	path->grh = (struct ibv_global_route){.hop_limit = 1};
	path->grh.sgid_index = find_ipv4_gid(context, path->port_num, &path->grh.dgid);
	path->grh.dgid.raw[LAST_BYTE] = (uint8_t)path->dlid;
	return path->dlid == strict_ib_lid_of(&path->grh.dgid);
}

void strict_ib_hide_path(struct ibv_ah_attr *path)
{
	if (strict_profile()->infiniband)
		*path = (struct ibv_ah_attr){.dlid = strict_ib_lid_of(&path->grh.dgid),
					     .port_num = path->port_num};
}

unsigned weft_strict_service_level(void)
{
	return strict_latest.service_level;
}
