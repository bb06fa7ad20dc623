/* SPDX-License-Identifier: BSD-2-Clause */
/* Says in plain words what, in a snapshot, may explain a job that is stuck or slow. */
#include <inttypes.h>
#include <rdma/fabric.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "top.h"
#include "weft/base/clock.h"

/* More of one kind would only bury the others. */
#define MOST_OF_A_KIND 3

/* Every program misses while it warms up. */
#define TELLING_MISSES 1000

struct word peer_text(const struct weft_shown_name *name)
{
	struct word word = {"any peer"};

	if (*name->address && name->index == FI_ADDR_NOTAVAIL)
		snprintf(word.text, sizeof(word.text), "%s", name->address);
	else if (*name->address)
		snprintf(word.text, sizeof(word.text), "%s (fi_addr %" PRIu64 ")", name->address,
			 name->index);
	return word;
}

__attribute__((format(printf, 3, 4))) static void note(struct process *process, const char *id,
						       const char *format, ...)
{
	size_t count = 0;
	va_list arguments;

	FOR_EACH(const struct finding, finding, &process->findings)
		count += !strcmp(finding->id, id);
	if (count == MOST_OF_A_KIND)
		return;
	struct finding *finding = APPEND(&process->findings);
	finding->id = id;
	va_start(arguments, format);
	vsnprintf(finding->text, sizeof(finding->text), format, arguments);
	va_end(arguments);
}

static void examine_state(struct process *process)
{
	uint64_t taken_ns = process->snapshot.time_ns;
	char age[96] = "Only its events can be shown.";

	if (taken_ns)
		snprintf(age, sizeof(age), "Its endpoints are shown as they were %.1f s ago.",
			 (double)(int64_t)(weft_wall_clock_ns() - taken_ns) / 1e9);
	if (process->state == STOPPED)
		note(process, "stopped",
		     "The process is stopped, by a signal or a debugger, so its peers wait for it. %s",
		     age);
	else if (process->state == SILENT)
		note(process, "silent",
		     "The process does not answer. It may be frozen, or stuck in a driver. %s",
		     age);
	else if (process->state == OTHER_VERSION)
		note(process, "other-version",
		     "The process uses another version of weft. Run that version's weft_top.");
}

static bool accepts_sender(const struct weft_shown_operation *receive,
			   const struct weft_shown_operation *message)
{
	return !*receive->peer.address || !strcmp(receive->peer.address, message->peer.address);
}

static uint64_t differing_bits(const struct weft_shown_operation *receive,
			       const struct weft_shown_operation *message)
{
	return (receive->tag ^ message->tag) & ~receive->ignore;
}

static void examine_receive(struct process *process, const struct endpoint *endpoint,
			    const struct weft_shown_operation *receive)
{
	const struct weft_shown_operation *nearest = NULL, *strangers = NULL;

	FOR_EACH(const struct weft_shown_operation, message,
		 &endpoint->queues[WEFT_SHOWN_MESSAGES]) {
		unsigned distance = weft_bit_count(differing_bits(receive, message));

		if (message->kind != receive->kind)
			continue;
		if (!accepts_sender(receive, message))
			strangers = strangers || distance ? strangers : message;
		else if (distance &&
			 (!nearest || distance < weft_bit_count(differing_bits(receive, nearest))))
			nearest = message;
	}
	if (nearest)
		note(process, "tag-mismatch",
		     "A receive from %s waits for the tag 0x%" PRIx64
		     ", and an unmatched message of %" PRIu64
		     " bytes from %s has the tag 0x%" PRIx64
		     ". They differ only in their tag, in the bits 0x%" PRIx64 ".",
		     peer_text(&receive->peer).text, receive->tag, nearest->length,
		     *receive->peer.address ? "that peer" : peer_text(&nearest->peer).text,
		     nearest->tag, differing_bits(receive, nearest));
	else if (strangers)
		note(process, "source-mismatch",
		     "A receive waits for %s, and an unmatched message of %" PRIu64
		     " bytes from %s would fit it. They differ only in their peer.",
		     peer_text(&receive->peer).text, strangers->length,
		     peer_text(&strangers->peer).text);
}

static void examine_send(struct process *process, const struct weft_shown_operation *send)
{
	if (send->awaits == WEFT_AWAITS_RECEIVE)
		note(process, "send-unmatched",
		     "A send of %" PRIu64 " bytes with the tag 0x%" PRIx64
		     " waits for %s to receive it. Run weft_top on that process.",
		     send->length, send->tag, peer_text(&send->peer).text);
}

static void examine_peer(struct process *process, const struct weft_shown_peer *peer)
{
	if (peer->has_fallen_back)
		note(process, "tcp-fallback",
		     "The peer %s has fallen back to TCP, which is much slower than RDMA. The events say why.",
		     peer_text(&peer->name).text);
	if (*peer->trouble)
		note(process, "peer-trouble", "The connection to %s is %s: %s.",
		     peer_text(&peer->name).text, peer->state, peer->trouble);
}

static void examine_credit(struct process *process, const struct endpoint *endpoint)
{
	FOR_EACH(const struct weft_shown_operation, send, &endpoint->queues[WEFT_SHOWN_SENDS]) {
		if (send->awaits != WEFT_AWAITS_CREDIT)
			continue;
		note(process, "no-credit",
		     "Sends to %s wait for credit. That peer is stopped, or its unmatched messages fill FI_WEFT_UNEXPECTED_LIMIT.",
		     peer_text(&send->peer).text);
		return;
	}
}

static void examine_endpoint(struct process *process, const struct endpoint *endpoint)
{
	const struct fi_weft_stats *stats = &endpoint->shown.stats;

	FOR_EACH(const struct weft_shown_operation, receive, &endpoint->queues[WEFT_SHOWN_RECEIVES])
		examine_receive(process, endpoint, receive);
	FOR_EACH(const struct weft_shown_operation, send, &endpoint->queues[WEFT_SHOWN_SENDS])
		examine_send(process, send);
	examine_credit(process, endpoint);
	FOR_EACH(const struct weft_shown_peer, peer, &endpoint->peers)
		examine_peer(process, peer);
	for (size_t i = 0; i < stats->rail_count; i++)
		if (stats->rails[i].failures)
			note(process, "rail-failures",
			     "On %s, %" PRIu64 " of %" PRIu64
			     " queue pairs have timed out. Check that port's link and its switch.",
			     stats->rails[i].name, stats->rails[i].failures,
			     stats->rails[i].queue_pairs);
}

static void examine_cache(struct process *process, const struct weft_shown_domain *domain)
{
	if (domain->cache_misses >= TELLING_MISSES && domain->cache_misses > domain->cache_hits)
		note(process, "cache-misses",
		     "The registration cache of %s keeps missing: %" PRIu64
		     " times, against %" PRIu64
		     " hits. Use buffers again, or raise FI_WEFT_CACHE_ENTRIES and FI_WEFT_CACHE_SIZE. weft_info says whether the cache is on.",
		     domain->name, domain->cache_misses, domain->cache_hits);
}

void find_findings(struct process *process)
{
	examine_state(process);
	FOR_EACH(const struct endpoint, endpoint, &process->snapshot.endpoints)
		examine_endpoint(process, endpoint);
	FOR_EACH(const struct weft_shown_domain, domain, &process->snapshot.domains)
		examine_cache(process, domain);
}
