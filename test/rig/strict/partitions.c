/* SPDX-License-Identifier: BSD-2-Clause */
/* A table of P_Keys that a test can rewrite. Only full members of the job's partition are heard. */
#include <arpa/inet.h>
#include <string.h>

#include "strict.h"

static uint16_t table[STRICT_PKEYS] = {0xffff}, jobs_pkey = 0xffff;
static bool addresses_follow;

void weft_strict_set_partitions(const uint16_t *pkeys, size_t count, uint16_t job)
{
	STRICT_LOCKED;

	STRICT_REQUIRE(count <= STRICT_PKEYS, "the table is smaller", "%zu P_Keys are set", count);
	memset(table, 0, sizeof(table));
	memcpy(table, pkeys, count * sizeof(*pkeys));
	jobs_pkey = job;
	strict_raise_port_event(IBV_EVENT_PKEY_CHANGE);
}

void weft_strict_use_second_partition(void)
{
	weft_strict_set_partitions((uint16_t[]){0xffff, 0x8001}, 2, 0x8001);
	addresses_follow = true;
}

void strict_place_address(struct rdma_cm_id *id)
{
	if (addresses_follow)
		id->route.addr.addr.ibaddr.pkey = htons(jobs_pkey);
}

bool strict_is_in_partition(uint16_t index)
{
	return index < STRICT_PKEYS && table[index] == jobs_pkey;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	STRICT_LOCKED;

	if (strict_nesting)
		return STRICT_REAL(ibv_query_pkey, context, port, index, pkey);
	if (index >= STRICT_PKEYS)
		return -1;
	*pkey = htons(table[index]);
	return 0;
}

int ibv_get_pkey_index(struct ibv_context *context, uint8_t port, __be16 pkey)
{
	__be16 entry;

	for (int index = 0; !ibv_query_pkey(context, port, index, &entry); index++)
		if (entry == pkey)
			return index;
	return -1;
}
