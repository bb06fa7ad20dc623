/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads an endpoint's statistics, which say what carried its data and what became of its lanes. */
#include "harness.h"

struct fi_weft_stats stats_of(struct fid_ep *ep)
{
	struct fi_weft_ops_stats *calls;
	struct fi_weft_stats stats;

	OK(fi_open_ops(&ep->fid, FI_WEFT_OPS_STATS, 0, (void **)&calls, NULL));
	OK(calls->read(ep, &stats, sizeof(stats)));
	return stats;
}

enum fi_weft_transport tested_transport(void)
{
	return over_verbs() ? FI_WEFT_VERBS : FI_WEFT_SHM;
}

static uint64_t messages_over(const struct fi_weft_stats *stats, enum fi_weft_transport transport)
{
	uint64_t count = 0;

	for (int protocol = 0; protocol < FI_WEFT_PROTOCOL_COUNT; protocol++)
		count += stats->sent[transport][protocol].messages +
			 stats->received[transport][protocol].messages;
	return count;
}

void expect_transport(struct fid_ep *ep)
{
	enum fi_weft_transport other = over_verbs() ? FI_WEFT_SHM : FI_WEFT_VERBS;
	struct fi_weft_stats stats;

	/* A first message may overtake the news that its connection is up. */
	AWAIT((stats = stats_of(ep)).connections[tested_transport()]);
	cr_assert(!stats.connections[other] && !messages_over(&stats, other),
		  "another transport carried the data");
	cr_assert(messages_over(&stats, tested_transport()), "the transport carried nothing");
}

void expect_connections_by_transport(struct fid_ep *ep, uint64_t shm, uint64_t verbs)
{
	struct fi_weft_stats stats;

	AWAIT((stats = stats_of(ep),
	       stats.connections[FI_WEFT_SHM] + stats.connections[FI_WEFT_VERBS] >= shm + verbs));
	EXPECT_RESULT(stats.connections[FI_WEFT_SHM], shm);
	EXPECT_RESULT(stats.connections[FI_WEFT_VERBS], verbs);
	EXPECT_RESULT(stats.connection_errors, 0);
}

void expect_connections(struct fid_ep *ep, uint64_t count)
{
	expect_connections_by_transport(ep, over_verbs() ? 0 : count, over_verbs() ? count : 0);
}

void expect_one_lane_for_each_pair(struct node *nodes, size_t count)
{
	/* A connect that lost a crossing would be tried again by a timer. */
	drive_for_ms(300);
	/* A node's lane to itself counts as shared memory, and maps no ring. */
	for (size_t i = 0; i < count; i++)
		expect_connections_by_transport(nodes[i].ep, over_verbs() ? 1 : count,
						over_verbs() ? count - 1 : 0);
	EXPECT_RESULT(ring_mappings(), over_verbs() ? 0 : count * (count - 1));
}
