/* SPDX-License-Identifier: BSD-2-Clause */
/* Sums a snapshot's counts, and has the names under which all outputs show things. */
#include "top.h"

const struct metric transport_metrics[TRANSPORT_FIGURES] = {
	[SENT_MESSAGES] = {"sent_messages", "Messages and one-sided operations started.", COUNTER},
	[SENT_BYTES] = {"sent_bytes", "Bytes of the operations started.", COUNTER},
	[RECEIVED_MESSAGES] = {"received_messages", "Peers' operations served.", COUNTER},
	[RECEIVED_BYTES] = {"received_bytes", "Bytes of the operations served.", COUNTER},
	[CONNECTIONS] = {"connections", "First connections to a peer.", COUNTER},
	[CONNECTED_PEERS] = {"connected_peers", "Peers that have a connection now.", GAUGE},
};

const struct metric metrics[FIGURES] = {
	[ENDPOINTS] = {"endpoints", "Open endpoints.", GAUGE},
	[PEERS] = {"peers", "Peers, with or without a connection.", GAUGE},
	[UNMATCHED_BYTES] = {"unmatched_bytes", "Memory that unmatched messages take.", GAUGE},
	[RECONNECTIONS] = {"reconnections", "Connections replaced.", COUNTER},
	[RESENT_PACKETS] = {"resent_packets", "Packets sent again on a new connection.", COUNTER},
	[CONNECTION_ERRORS] = {"connection_errors", "Connections given up.", COUNTER},
	[OPERATION_ERRORS] = {"operation_errors", "Operations that failed.", COUNTER},
	[CREDIT_STALLS] = {"credit_stalls", "Sends that waited for the receiver's credit.",
			   COUNTER},
	[PEER_WAKEUPS] = {"peer_wakeups", "Wake-ups of a peer that did not poll.", COUNTER},
	[TCP_FALLBACKS] = {"tcp_fallbacks", "First connections that RDMA could not make.", COUNTER},
	[TCP_FAILOVERS] = {"tcp_failovers", "Moves from RDMA to TCP.", COUNTER},
	[CACHE_HITS] = {"cache_hits", "Buffers found in the registration cache.", COUNTER},
	[CACHE_MISSES] = {"cache_misses", "Buffers not found in the registration cache.", COUNTER},
	[CACHE_BYTES] = {"cache_bytes", "Memory that the registration cache keeps pinned.", GAUGE},
};

const char *const transport_names[] = {
	[WEFT_OVER_SHM] = "shm", [WEFT_OVER_VERBS] = "verbs", [WEFT_OVER_TCP] = "tcp"};

const char *const state_names[] = {[ANSWERED] = "running",
				   [STOPPED] = "stopped",
				   [SILENT] = "silent",
				   [OTHER_VERSION] = "unknown"};

const char *const queue_names[] = {[WEFT_SHOWN_RECEIVES] = "posted_receives",
				   [WEFT_SHOWN_MESSAGES] = "unmatched_messages",
				   [WEFT_SHOWN_SENDS] = "waiting_sends"};

const char *const kind_names[] = {[WEFT_SHOWN_UNTAGGED] = "untagged",
				  [WEFT_SHOWN_TAGGED] = "tagged",
				  [WEFT_SHOWN_READ] = "read",
				  [WEFT_SHOWN_WRITE] = "write",
				  [WEFT_SHOWN_ATOMIC] = "atomic"};

const char *const awaited_names[] = {
	[WEFT_AWAITS_MESSAGE] = "message",	 [WEFT_AWAITS_RECEIVE] = "receive",
	[WEFT_AWAITS_CONNECTION] = "connection", [WEFT_AWAITS_ORDER] = "order",
	[WEFT_AWAITS_CREDIT] = "credit",	 [WEFT_AWAITS_ROOM] = "room",
	[WEFT_AWAITS_ANSWER] = "answer"};

static void add_traffic(uint64_t *sums, const struct fi_weft_traffic *sent,
			const struct fi_weft_traffic *received, uint64_t connections)
{
	for (size_t protocol = 0; protocol < FI_WEFT_PROTOCOL_COUNT; protocol++) {
		sums[SENT_MESSAGES] += sent[protocol].messages;
		sums[SENT_BYTES] += sent[protocol].bytes;
		sums[RECEIVED_MESSAGES] += received[protocol].messages;
		sums[RECEIVED_BYTES] += received[protocol].bytes;
	}
	sums[CONNECTIONS] += connections;
}

static void add_stats(struct figures *sums, const struct fi_weft_stats *stats)
{
	for (size_t i = 0; i < FI_WEFT_TRANSPORT_COUNT; i++)
		add_traffic(sums->over[i], stats->sent[i], stats->received[i],
			    stats->connections[i]);
	add_traffic(sums->over[WEFT_OVER_TCP], stats->tcp.sent, stats->tcp.received,
		    stats->tcp.connections);
	sums->of[RECONNECTIONS] += stats->reconnections;
	sums->of[RESENT_PACKETS] += stats->resent_packets;
	sums->of[CONNECTION_ERRORS] += stats->connection_errors;
	sums->of[OPERATION_ERRORS] += stats->operation_errors;
	sums->of[CREDIT_STALLS] += stats->credit_stalls;
	sums->of[PEER_WAKEUPS] += stats->peer_wakeups;
	sums->of[TCP_FALLBACKS] += stats->tcp.fallbacks;
	sums->of[TCP_FAILOVERS] += stats->tcp.failovers;
}

static void add_endpoint(struct figures *sums, const struct weft_shown_endpoint *endpoint)
{
	add_stats(sums, &endpoint->stats);
	for (size_t i = 0; i < WEFT_TRANSPORT_COUNT; i++)
		sums->over[i][CONNECTED_PEERS] += endpoint->connected[i];
	sums->of[ENDPOINTS]++;
	sums->of[PEERS] += endpoint->peers;
	sums->of[UNMATCHED_BYTES] += endpoint->stats.unexpected_bytes;
}

struct figures figures_of_endpoint(const struct endpoint *endpoint)
{
	struct figures sums = {0};

	add_endpoint(&sums, &endpoint->shown);
	return sums;
}

struct figures figures_of(const struct snapshot *snapshot)
{
	struct figures sums = {0};

	FOR_EACH(const struct endpoint, endpoint, &snapshot->endpoints)
		add_endpoint(&sums, &endpoint->shown);
	FOR_EACH(const struct fi_weft_stats, closed, &snapshot->closed)
		add_stats(&sums, closed);
	FOR_EACH(const struct weft_shown_domain, domain, &snapshot->domains) {
		sums.of[CACHE_HITS] += domain->cache_hits;
		sums.of[CACHE_MISSES] += domain->cache_misses;
		sums.of[CACHE_BYTES] += domain->cache_bytes;
	}
	return sums;
}

/* The counts fall when a domain closes. */
bool rates_of(const struct process *process, struct figures *rates)
{
	if (!process->earlier.time_ns || process->snapshot.time_ns <= process->earlier.time_ns)
		return false;
	struct figures now = figures_of(&process->snapshot), then = figures_of(&process->earlier);
	double seconds = (double)(process->snapshot.time_ns - process->earlier.time_ns) / 1e9;

	*rates = (struct figures){0};
	for (size_t i = 0; i < WEFT_TRANSPORT_COUNT; i++)
		for (size_t figure = 0; figure <= RECEIVED_BYTES; figure++)
			if (now.over[i][figure] > then.over[i][figure])
				rates->over[i][figure] = (uint64_t)((double)(now.over[i][figure] -
									     then.over[i][figure]) /
									    seconds +
								    0.5);
	return true;
}
