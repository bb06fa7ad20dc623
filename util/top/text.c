/* SPDX-License-Identifier: BSD-2-Clause */
/* The output for people. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "../common/utf8.h"
#include "top.h"

#define FIRST_BYTE_OF_C1 0xc2
#define AFTER_C1 0xa0

/* Prints a line. A process chooses its own names, which must not steer the terminal. */
__attribute__((format(printf, 1, 2))) static void line(const char *format, ...)
{
	char text[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	for (const unsigned char *next = (const unsigned char *)text; *next;) {
		size_t length = utf8_length(next);

		if (length && !(*next == FIRST_BYTE_OF_C1 && next[1] < AFTER_C1))
			fwrite(next, 1, length, stdout);
		else
			putchar(*next < ' ' || *next > '~' ? '?' : *next);
		next += weft_max(length, 1);
	}
	putchar('\n');
}

__attribute__((format(printf, 1, 2))) static struct word word(const char *format, ...)
{
	struct word word;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(word.text, sizeof(word.text), format, arguments);
	va_end(arguments);
	return word;
}

/* At most four characters and a unit. */
static struct word scaled(uint64_t value, unsigned base)
{
	const char *unit = "KMGTPE";
	double rest = (double)value / base;

	if (value < 1000)
		return word("%" PRIu64, value);
	for (; rest >= 999.5; unit++)
		rest /= base;
	return word("%.*f%c", rest < 9.95, rest, *unit);
}

static struct word count_text(uint64_t count)
{
	return scaled(count, 1000);
}

static struct word bytes_text(uint64_t bytes)
{
	return scaled(bytes, WEFT_KIB);
}

static struct word rank_text(const struct process *process)
{
	return process->rank < 0 ? word("-") : word("%ld", process->rank);
}

static struct word rate_text(const struct process *process, enum weft_transport_id transport)
{
	struct figures rates;

	if (!rates_of(process, &rates))
		return word("%5s %5s", "-", "-");
	const uint64_t *rate = rates.over[transport];
	return word("%5s %5s", count_text(rate[SENT_MESSAGES] + rate[RECEIVED_MESSAGES]).text,
		    bytes_text(rate[SENT_BYTES] + rate[RECEIVED_BYTES]).text);
}

#define TABLE_ROW "%7s %5s %-7s  %11s  %11s  %11s  %5s %6s %9s %6s  %s"

static void print_row(const struct process *process)
{
	struct figures figures = figures_of(&process->snapshot);
	bool is_known = process->snapshot.time_ns;

	line(TABLE_ROW, word("%d", process->pid).text, rank_text(process).text,
	     state_names[process->state], rate_text(process, WEFT_OVER_SHM).text,
	     rate_text(process, WEFT_OVER_VERBS).text, rate_text(process, WEFT_OVER_TCP).text,
	     is_known ? count_text(figures.of[PEERS]).text : "-",
	     is_known ? count_text(figures.of[RECONNECTIONS]).text : "-",
	     is_known ? bytes_text(figures.of[UNMATCHED_BYTES]).text : "-",
	     bytes_text(process->pinned_bytes).text, process->command);
}

void print_table(const struct processes *processes, size_t lines)
{
	size_t room = weft_max(lines, 4) - 3;
	size_t shown = processes->count <= room ? processes->count : room - 1;

	if (!processes->count) {
		line("No process that you may see uses weft on this host.");
		return;
	}
	line("%34s  %11s  %11s", "shm", "verbs", "tcp");
	line(TABLE_ROW, "PID", "RANK", "STATE", "MSG/S   B/S", "MSG/S   B/S", "MSG/S   B/S",
	     "PEERS", "RECONN", "UNMATCHED", "PINNED", "COMMAND");
	for (size_t i = 0; i < shown; i++)
		print_row(&processes->items[i]);
	if (shown < processes->count)
		line("and %zu more", processes->count - shown);
}

static void print_traffic(const struct endpoint *endpoint)
{
	struct figures figures = figures_of_endpoint(endpoint);

	for (size_t i = 0; i < WEFT_TRANSPORT_COUNT; i++) {
		const uint64_t *over = figures.over[i];

		if (over[SENT_MESSAGES] || over[RECEIVED_MESSAGES])
			line("  Over %s: sent %" PRIu64 " (%sB), received %" PRIu64 " (%sB)",
			     transport_names[i], over[SENT_MESSAGES],
			     bytes_text(over[SENT_BYTES]).text, over[RECEIVED_MESSAGES],
			     bytes_text(over[RECEIVED_BYTES]).text);
	}
	line("  Reconnections %" PRIu64 ", connection errors %" PRIu64 ", operation errors %" PRIu64
	     ", credit stalls %" PRIu64,
	     figures.of[RECONNECTIONS], figures.of[CONNECTION_ERRORS], figures.of[OPERATION_ERRORS],
	     figures.of[CREDIT_STALLS]);
}

static void print_rail(const struct fi_weft_rail *rail)
{
	line("  Rail %s: connections %" PRIu64 ", read and written %sB, queue pairs %" PRIu64
	     ", timed out %" PRIu64,
	     rail->name, rail->connections, bytes_text(rail->rdma_bytes).text, rail->queue_pairs,
	     rail->failures);
}

#define PEER_ROW "    %-36s %-8s %-9s %5s %5s %9s %9s  %s"

static void print_peers(const struct endpoint *endpoint)
{
	line(endpoint->peers.count < endpoint->shown.peers
		     ? "  Peers: %" PRIu64 ", those that something waits for first"
		     : "  Peers: %" PRIu64,
	     endpoint->shown.peers);
	if (endpoint->peers.count)
		line(PEER_ROW, "PEER", "STATE", "TRANSPORT", "LANES", "SENDS", "UNMATCHED",
		     "RECEIVING", "PATH");
	FOR_EACH(const struct weft_shown_peer, peer, &endpoint->peers)
		line(PEER_ROW, peer_text(&peer->name).text, peer->state,
		     peer->transport < WEFT_TRANSPORT_COUNT ? transport_names[peer->transport]
							    : "-",
		     count_text(peer->lanes).text, count_text(peer->sends).text,
		     count_text(peer->messages).text, count_text(peer->transfers).text,
		     *peer->path ? peer->path : "-");
}

#define OPERATION_ROW "    %-36s %-8s %18s %18s %10s  %s"

static struct word tag_text(uint64_t tag, bool applies)
{
	return applies ? word("0x%" PRIx64, tag) : word("-");
}

static void print_queue(const struct endpoint *endpoint, enum weft_shown_queue queue)
{
	static const char *const titles[] = {[WEFT_SHOWN_RECEIVES] = "Posted receives",
					     [WEFT_SHOWN_MESSAGES] = "Unmatched messages",
					     [WEFT_SHOWN_SENDS] = "Waiting sends"};
	uint64_t count = endpoint->shown.queued[queue];

	line("  %s: %" PRIu64 "%s%s", titles[queue], count,
	     count == WEFT_COUNTED_OPERATIONS ? " or more" : "",
	     count > endpoint->queues[queue].count ? ", of which these are the oldest" : "");
	if (endpoint->queues[queue].count)
		line(OPERATION_ROW, "PEER", "KIND", "TAG", "IGNORED", "LENGTH", "WAITS FOR");
	FOR_EACH(const struct weft_shown_operation, operation, &endpoint->queues[queue]) {
		bool is_tagged = operation->kind == WEFT_SHOWN_TAGGED;

		line(OPERATION_ROW, peer_text(&operation->peer).text, kind_names[operation->kind],
		     tag_text(operation->tag, is_tagged).text,
		     tag_text(operation->ignore, is_tagged && queue == WEFT_SHOWN_RECEIVES).text,
		     word("%" PRIu64, operation->length).text, awaited_names[operation->awaits]);
	}
}

static void print_endpoint(const struct endpoint *endpoint)
{
	const struct weft_shown_endpoint *shown = &endpoint->shown;

	putchar('\n');
	line("Endpoint %s (%s) on %s", *shown->address ? shown->address : "without an address",
	     shown->type, shown->domain);
	print_traffic(endpoint);
	for (size_t i = 0; i < shown->stats.rail_count; i++)
		print_rail(&shown->stats.rails[i]);
	print_peers(endpoint);
	for (enum weft_shown_queue queue = 0; queue < WEFT_SHOWN_QUEUES; queue++)
		print_queue(endpoint, queue);
}

static void print_event(const struct weft_event *event)
{
	time_t seconds = (time_t)(event->time_ns / 1000000000);
	struct tm local = {0};
	char date[32];

	localtime_r(&seconds, &local);
	strftime(date, sizeof(date), "%F %T", &local);
	line("  %s.%03u  %s%s", date, (unsigned)(event->time_ns / 1000000 % 1000), event->text,
	     event->repetitions > 1 ? word(" (%u times)", event->repetitions).text : "");
}

void print_details(const struct process *process)
{
	line("Process %d (%s), rank %s: %s, %sB pinned", process->pid, process->command,
	     rank_text(process).text, state_names[process->state],
	     bytes_text(process->pinned_bytes).text);
	FOR_EACH(const struct weft_shown_domain, domain, &process->snapshot.domains)
		line("Registration cache of %s: %" PRIu64 " hits, %" PRIu64 " misses, %" PRIu64
		     " entries, %sB",
		     domain->name, domain->cache_hits, domain->cache_misses, domain->cache_entries,
		     bytes_text(domain->cache_bytes).text);
	FOR_EACH(const struct endpoint, endpoint, &process->snapshot.endpoints)
		print_endpoint(endpoint);
	printf("\nEvents:%s\n", process->events.count ? "" : " none");
	FOR_EACH(const struct weft_event, event, &process->events)
		print_event(event);
	printf("\nFindings:%s\n", process->findings.count ? "" : " none");
	FOR_EACH(const struct finding, finding, &process->findings)
		line("  - %s", finding->text);
}
