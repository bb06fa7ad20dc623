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

struct carried traffic_over(const struct fi_weft_stats *stats, enum transport transport)
{
	struct carried traffic;
	bool is_tcp = transport == TCP;

	memcpy(traffic.sent, is_tcp ? stats->tcp.sent : stats->sent[transport],
	       sizeof(traffic.sent));
	memcpy(traffic.received, is_tcp ? stats->tcp.received : stats->received[transport],
	       sizeof(traffic.received));
	traffic.connections = is_tcp ? stats->tcp.connections : stats->connections[transport];
	return traffic;
}

enum transport tested_transport(void)
{
	return over_verbs() ? VERBS : over_tcp() ? TCP : SHM;
}

struct carried traffic_of(struct fid_ep *ep)
{
	struct fi_weft_stats stats = stats_of(ep);

	return traffic_over(&stats, tested_transport());
}

static uint64_t count_messages(struct carried traffic)
{
	uint64_t count = 0;

	for (int protocol = 0; protocol < FI_WEFT_PROTOCOL_COUNT; protocol++)
		count += traffic.sent[protocol].messages + traffic.received[protocol].messages;
	return count;
}

void expect_transport(struct fid_ep *ep)
{
	/* A first message may overtake the news that its connection is up. */
	AWAIT(traffic_of(ep).connections);
	struct fi_weft_stats stats = stats_of(ep);
	for (enum transport each = SHM; each <= TCP; each++) {
		struct carried traffic = traffic_over(&stats, each);

		if (each == tested_transport())
			cr_assert(count_messages(traffic), "the transport carried nothing");
		else
			cr_assert(!traffic.connections && !count_messages(traffic),
				  "another transport carried the data");
	}
}

void expect_connections_by_transport(struct fid_ep *ep, uint64_t shm, uint64_t network)
{
	struct fi_weft_stats stats;

	AWAIT((stats = stats_of(ep), stats.connections[FI_WEFT_SHM] +
						     stats.connections[FI_WEFT_VERBS] +
						     stats.tcp.connections >=
					     shm + network));
	EXPECT_RESULT(stats.connections[FI_WEFT_SHM], shm);
	EXPECT_RESULT(stats.connections[FI_WEFT_VERBS], over_tcp() ? 0 : network);
	EXPECT_RESULT(stats.tcp.connections, over_tcp() ? network : 0);
	EXPECT_RESULT(stats.connection_errors, 0);
}

void expect_connections(struct fid_ep *ep, uint64_t count)
{
	expect_connections_by_transport(ep, over_shm() ? count : 0, over_shm() ? 0 : count);
}

void expect_one_lane_for_each_pair(struct node *nodes, size_t count)
{
	/* A connect that lost a crossing would be tried again by a timer. */
	drive_for_ms(300);
	/* A node's lane to itself counts as shared memory, and maps no ring. */
	for (size_t i = 0; i < count; i++)
		expect_connections_by_transport(nodes[i].ep, over_shm() ? count : 1,
						over_shm() ? 0 : count - 1);
	EXPECT_RESULT(ring_mappings(), over_shm() ? count * (count - 1) : 0);
}
