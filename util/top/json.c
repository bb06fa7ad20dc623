/* SPDX-License-Identifier: BSD-2-Clause */
/* The output for programs. */
#include <inttypes.h>
#include <rdma/fabric.h>
#include <stdio.h>

#include "../common/report.h"
#include "top.h"

static void report_optional(const char *key, uint64_t value, bool is_known)
{
	if (is_known)
		report_number(key, value);
	else
		report_text(key, NULL);
}

static void report_unless_empty(const char *key, const char *text)
{
	report_text(key, *text ? text : NULL);
}

static void report_time(const char *key, uint64_t time_ns)
{
	report_optional(key, time_ns / 1000000, time_ns);
}

/* Many readers of JSON keep only 53 bits of a number. */
static void report_tag(const char *key, uint64_t tag, bool applies)
{
	char text[24];

	snprintf(text, sizeof(text), "0x%" PRIx64, tag);
	report_text(key, applies ? text : NULL);
}

static void report_transports(const char *key, const struct figures *figures, size_t count)
{
	report_group(key);
	for (size_t transport = 0; transport < WEFT_TRANSPORT_COUNT; transport++) {
		report_group(transport_names[transport]);
		for (size_t i = 0; i < count; i++)
			report_number(transport_metrics[i].name, figures->over[transport][i]);
		report_close();
	}
	report_close();
}

static void report_counts(struct figures figures, enum figure first, enum figure end)
{
	report_group("counts");
	for (enum figure i = first; i < end; i++)
		report_number(metrics[i].name, figures.of[i]);
	report_transports("transports", &figures, TRANSPORT_FIGURES);
	report_close();
}

static void report_name(const char *key, const struct weft_shown_name *name)
{
	report_unless_empty(key, name->address);
	report_optional("fi_addr", name->index, name->index != FI_ADDR_NOTAVAIL);
}

static void report_peer(const struct weft_shown_peer *peer)
{
	report_group(NULL);
	report_name("address", &peer->name);
	report_text("state", peer->state);
	report_text("transport", peer->transport < WEFT_TRANSPORT_COUNT
					 ? transport_names[peer->transport]
					 : NULL);
	report_unless_empty("path", peer->path);
	report_unless_empty("trouble", peer->trouble);
	report_flag("fallen_back", peer->has_fallen_back);
	report_number("lanes", peer->lanes);
	report_number("sends", peer->sends);
	report_number("unmatched", peer->messages);
	report_number("receiving", peer->transfers);
	report_close();
}

static void report_operation(const struct weft_shown_operation *operation)
{
	bool is_tagged = operation->kind == WEFT_SHOWN_TAGGED;

	report_group(NULL);
	report_name("peer", &operation->peer);
	report_text("kind", kind_names[operation->kind]);
	report_tag("tag", operation->tag, is_tagged);
	if (operation->queue == WEFT_SHOWN_RECEIVES)
		report_tag("ignored", operation->ignore, is_tagged);
	report_number("length", operation->length);
	report_text("waits_for", awaited_names[operation->awaits]);
	report_close();
}

static void report_queue(const struct endpoint *endpoint, enum weft_shown_queue queue)
{
	report_group(queue_names[queue]);
	report_number("count", endpoint->shown.queued[queue]);
	report_flag("or_more", endpoint->shown.queued[queue] == WEFT_COUNTED_OPERATIONS);
	report_list("oldest");
	FOR_EACH(const struct weft_shown_operation, operation, &endpoint->queues[queue])
		report_operation(operation);
	report_close();
	report_close();
}

static void report_rails(const struct fi_weft_stats *stats)
{
	report_list("rails");
	for (size_t i = 0; i < stats->rail_count; i++) {
		report_group(NULL);
		report_text("name", stats->rails[i].name);
		report_number("connections", stats->rails[i].connections);
		report_number("rdma_bytes", stats->rails[i].rdma_bytes);
		report_number("queue_pairs", stats->rails[i].queue_pairs);
		report_number("failures", stats->rails[i].failures);
		report_close();
	}
	report_close();
}

static void report_endpoint(const struct endpoint *endpoint)
{
	report_group(NULL);
	report_unless_empty("address", endpoint->shown.address);
	report_text("type", endpoint->shown.type);
	report_text("domain", endpoint->shown.domain);
	report_counts(figures_of_endpoint(endpoint), PEERS, CACHE_HITS);
	report_rails(&endpoint->shown.stats);
	report_list("peers");
	FOR_EACH(const struct weft_shown_peer, peer, &endpoint->peers)
		report_peer(peer);
	report_close();
	for (enum weft_shown_queue queue = 0; queue < WEFT_SHOWN_QUEUES; queue++)
		report_queue(endpoint, queue);
	report_close();
}

static void report_caches(const struct snapshot *snapshot)
{
	report_list("caches");
	FOR_EACH(const struct weft_shown_domain, domain, &snapshot->domains) {
		report_group(NULL);
		report_text("domain", domain->name);
		report_number("hits", domain->cache_hits);
		report_number("misses", domain->cache_misses);
		report_number("entries", domain->cache_entries);
		report_number("bytes", domain->cache_bytes);
		report_close();
	}
	report_close();
}

static void report_events(const struct process *process)
{
	report_list("events");
	FOR_EACH(const struct weft_event, event, &process->events) {
		report_group(NULL);
		report_time("time_ms", event->time_ns);
		report_text("text", event->text);
		report_number("times", event->repetitions);
		report_close();
	}
	report_close();
}

static void report_details(const struct process *process)
{
	report_caches(&process->snapshot);
	report_list("endpoints");
	FOR_EACH(const struct endpoint, endpoint, &process->snapshot.endpoints)
		report_endpoint(endpoint);
	report_close();
	report_events(process);
	report_list("findings");
	FOR_EACH(const struct finding, finding, &process->findings) {
		report_group(NULL);
		report_text("id", finding->id);
		report_text("text", finding->text);
		report_close();
	}
	report_close();
}

static void report_process(const struct process *process, bool with_details)
{
	struct figures rates;

	report_group(NULL);
	report_number("pid", (size_t)process->pid);
	report_optional("rank", (uint64_t)process->rank, process->rank >= 0);
	report_text("command", process->command);
	report_text("state", state_names[process->state]);
	report_number("pinned_bytes", process->pinned_bytes);
	report_time("time_ms", process->snapshot.time_ns);
	if (process->snapshot.time_ns)
		report_counts(figures_of(&process->snapshot), 0, FIGURES);
	else
		report_text("counts", NULL);
	if (with_details)
		report_details(process);
	else if (rates_of(process, &rates))
		report_transports("rates", &rates, RECEIVED_BYTES + 1);
	else
		report_text("rates", NULL);
	report_close();
}

void print_json(const struct processes *processes, bool with_details)
{
	report_list("processes");
	FOR_EACH(const struct process, process, processes)
		report_process(process, with_details);
	report_close();
	report_finish();
}
