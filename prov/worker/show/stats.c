/* SPDX-License-Identifier: BSD-2-Clause */
/* Gathers an endpoint's statistics, and logs them at its close. */
#include <inttypes.h>
#include <stdio.h>

#include "../internal.h"

static struct weft_pool_use use_of_pools(struct weft_domain *domain)
{
	struct weft_pool_use use = {0};

	weft_pool_add_use(&domain->memory.regions, &use);
	weft_pool_add_use(&domain->keys.slots, &use);
	WEFT_FOR_WORKERS(worker, domain) {
		for (size_t id = 0; id < WEFT_POOL_COUNT; id++)
			weft_pool_add_use(&worker->pools.of[id], &use);
		for (size_t i = 0; i < worker->pools.buffers.class_count; i++)
			weft_pool_add_use(&worker->pools.buffers.pools[i], &use);
		weft_ifaces_add_use(&worker->ifaces, &use);
	}
	return use;
}

void weft_endpoint_name_rails(const struct weft_endpoint *endpoint, struct fi_weft_stats *stats)
{
	const struct weft_ifaces *ifaces = &endpoint->worker->ifaces;

	stats->rail_count = ifaces->rail_count;
	for (unsigned rail = 0; rail < ifaces->rail_count; rail++)
		snprintf(stats->rails[rail].name, sizeof(stats->rails[rail].name), "%s",
			 weft_ifaces_rail(ifaces, rail)->port->name);
}

static void add_traffic(struct fi_weft_traffic *sums, const struct fi_weft_traffic *parts,
			size_t count)
{
	for (size_t i = 0; i < count; i++) {
		sums[i].messages += parts[i].messages;
		sums[i].bytes += parts[i].bytes;
	}
}

/* The arrays have no place for TCP, as their size is part of the layout. */
struct place {
	struct fi_weft_traffic *sent, *received;
	uint64_t *connections;
};

static struct place place_of(struct fi_weft_stats *stats, enum weft_transport_id transport)
{
	if (transport == WEFT_OVER_TCP)
		return (struct place){stats->tcp.sent, stats->tcp.received,
				      &stats->tcp.connections};
	return (struct place){stats->sent[transport], stats->received[transport],
			      &stats->connections[transport]};
}

static void add_connections(const struct weft_local *local, struct fi_weft_stats *stats)
{
	const struct weft_traffic *own = &local->traffic;

	for (enum weft_transport_id transport = 0; transport < WEFT_TRANSPORT_COUNT; transport++) {
		struct place place = place_of(stats, transport);

		add_traffic(place.sent, own->sent[transport], FI_WEFT_PROTOCOL_COUNT);
		add_traffic(place.received, own->received[transport], FI_WEFT_PROTOCOL_COUNT);
		*place.connections += own->connections[transport];
	}
	stats->tcp.fallbacks += own->fallbacks;
	stats->tcp.failovers += own->failovers;
	stats->tcp.returns += own->returns;
	weft_local_count_open(local, stats);
}

void weft_endpoint_stats(const struct weft_endpoint *endpoint, struct fi_weft_stats *stats)
{
	struct weft_memory *memory = &endpoint->worker->domain->memory;
	const struct weft_cache *cache = &memory->cache;

	pthread_mutex_lock(&memory->mutex);
	struct weft_pool_use use = use_of_pools(endpoint->worker->domain);
	*stats = endpoint->base.local.stats;
	stats->unexpected_bytes = (uint64_t)endpoint->base.held;
	stats->cache_hits = cache->hits;
	stats->cache_misses = cache->misses;
	stats->cache_bytes = cache->bytes;
	pthread_mutex_unlock(&memory->mutex);
	stats->pool_bytes = use.bytes;
	stats->pool_bytes_in_use = use.bytes_in_use;
	weft_endpoint_name_rails(endpoint, stats);
	add_connections(&endpoint->base.local, stats);
}

void weft_endpoint_add_stats(const struct weft_endpoint *endpoint, struct fi_weft_stats *stats)
{
	const struct fi_weft_stats *own = &endpoint->base.local.stats;

	add_traffic(stats->device, own->device, FI_WEFT_DEVICE_PATH_COUNT);
	stats->connection_errors += own->connection_errors;
	stats->operation_errors += own->operation_errors;
	stats->credit_stalls += own->credit_stalls;
	stats->reconnections += own->reconnections;
	stats->resent_packets += own->resent_packets;
	stats->unexpected_bytes += (uint64_t)endpoint->base.held;
	stats->unexpected_peak += own->unexpected_peak;
	stats->direct_operations += own->direct_operations;
	stats->key_lookups += own->key_lookups;
	stats->peer_wakeups += own->peer_wakeups;
	for (size_t rail = 0; rail < WEFT_MAX_RAILS; rail++) {
		stats->rails[rail].rdma_bytes += own->rails[rail].rdma_bytes;
		stats->rails[rail].queue_pairs += own->rails[rail].queue_pairs;
		stats->rails[rail].failures += own->rails[rail].failures;
	}
	add_connections(&endpoint->base.local, stats);
}

static void log_traffic(const char *name, struct fi_weft_stats *stats)
{
	static const char *const protocols[] = {"eager", "rendezvous", "one-sided"};

	for (enum weft_transport_id transport = 0; transport < WEFT_TRANSPORT_COUNT; transport++) {
		for (size_t protocol = 0; protocol < FI_WEFT_PROTOCOL_COUNT; protocol++) {
			struct fi_weft_traffic out = place_of(stats, transport).sent[protocol],
					       in = place_of(stats, transport).received[protocol];

			if (out.messages || in.messages)
				weft_tell(FI_LOG_INFO, FI_LOG_EP_CTRL,
					  "%s: %s, %s: sent %" PRIu64 " (%" PRIu64
					  " bytes), received %" PRIu64 " (%" PRIu64 " bytes)",
					  name, weft_transport_name(transport), protocols[protocol],
					  out.messages, out.bytes, in.messages, in.bytes);
		}
	}
}

static void log_nics(const char *name, const struct fi_weft_stats *stats)
{
	if (stats->direct_operations)
		weft_tell(FI_LOG_INFO, FI_LOG_EP_CTRL,
			  "%s: direct operations %" PRIu64 "; key look-ups %" PRIu64, name,
			  stats->direct_operations, stats->key_lookups);
	for (size_t i = 0; stats->rail_count > 1 && i < stats->rail_count; i++)
		weft_tell(FI_LOG_INFO, FI_LOG_EP_CTRL,
			  "%s: rail %s: %" PRIu64 " bytes read and written; queue pairs %" PRIu64
			  ", %" PRIu64 " timed out",
			  name, stats->rails[i].name, stats->rails[i].rdma_bytes,
			  stats->rails[i].queue_pairs, stats->rails[i].failures);
}

static void log_device_paths(const char *name, const struct fi_weft_stats *stats)
{
	static const char *const paths[] = {"copied", "staged", "by IPC", "by the NIC"};

	for (size_t path = 0; path < FI_WEFT_DEVICE_PATH_COUNT; path++)
		if (stats->device[path].messages)
			weft_tell(FI_LOG_INFO, FI_LOG_EP_CTRL,
				  "%s: device memory, %s: %" PRIu64 " (%" PRIu64 " bytes)", name,
				  paths[path], stats->device[path].messages,
				  stats->device[path].bytes);
}

void weft_endpoint_log_stats(const struct weft_endpoint *endpoint)
{
	struct weft_address_text name = weft_address_text(weft_endpoint_address(endpoint));
	struct fi_weft_stats stats;

	weft_endpoint_stats(endpoint, &stats);
	log_traffic(name.text, &stats);
	weft_tell(FI_LOG_INFO, FI_LOG_EP_CTRL,
		  "%s: connections: %" PRIu64 " shm, %" PRIu64 " verbs, %" PRIu64 " tcp, %" PRIu64
		  " failed; operation errors %" PRIu64 "; credit stalls %" PRIu64,
		  name.text, stats.connections[FI_WEFT_SHM], stats.connections[FI_WEFT_VERBS],
		  stats.tcp.connections, stats.connection_errors, stats.operation_errors,
		  stats.credit_stalls);
	weft_tell(FI_LOG_INFO, FI_LOG_EP_CTRL,
		  "%s: unexpected peak %" PRIu64 " bytes; cache %" PRIu64 " hits, %" PRIu64
		  " misses; pools %" PRIu64 " bytes",
		  name.text, stats.unexpected_peak, stats.cache_hits, stats.cache_misses,
		  stats.pool_bytes);
	log_nics(name.text, &stats);
	log_device_paths(name.text, &stats);
	if (stats.tcp.fallbacks || stats.tcp.failovers)
		weft_tell(FI_LOG_INFO, FI_LOG_EP_CTRL,
			  "%s: to tcp: fallbacks %" PRIu64 "; failovers %" PRIu64
			  "; returns %" PRIu64,
			  name.text, stats.tcp.fallbacks, stats.tcp.failovers, stats.tcp.returns);
	if (stats.reconnections)
		weft_tell(FI_LOG_INFO, FI_LOG_EP_CTRL,
			  "%s: reconnections %" PRIu64 "; resent packets %" PRIu64, name.text,
			  stats.reconnections, stats.resent_packets);
}
