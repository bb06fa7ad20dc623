/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The polling loop: both transports, then what is due to be sent, then now
 * and again the control path.
 */
#include "arrival.h"
#include "channel.h"
#include "pull.h"
#include "send.h"
#include "weft/clock.h"

/* One busy peer must not keep the caller, or the other peers, waiting. */
#define PACKETS_PER_TURN 64

#define SPINNING_NS 4000
#define CLOCK_SKIPS 7
#define ROUNDS_PER_CONTROL 8

/* Like take_work, this stays out of line, so that a poll that finds nothing saves no registers. */
static WEFT_NOINLINE void take_packets(struct weft_shm_link *link, size_t limit)
{
	struct weft_peer *peer = link->link.owner;

	do {
		struct weft_header header;
		const void *payload = weft_ring_take(&link->in, &header);

		if (limit > 1)
			weft_ring_read_ahead(&link->in);
		if (weft_likely(payload))
			weft_arrival(peer, WEFT_SHM, &header, payload);
		else
			weft_arrival_malformed(peer, header.type);
		if (weft_unlikely(weft_ring_report_due(&link->in)))
			weft_shm_report(link);
	} while (--limit && weft_ring_ready(&link->in));
}

WEFT_INLINE bool poll_ring(struct weft_shm_link *link, size_t limit)
{
	if (!weft_ring_ready(&link->in))
		return false;
	/* A packet that was waited for is likely to be answered. */
	if (limit == 1)
		weft_ring_prefetch(&link->out, 0);
	take_packets(link, limit);
	return true;
}

/*
 * A caller that has been spinning on nothing wants this packet at once, and will be back for the
 * next. To look at the next slot now would often be to wait for the producer's core.
 */
WEFT_INLINE bool poll_shm(struct weft_engine *engine)
{
	struct weft_shm *shm = &engine->shm;
	bool busy = weft_shm_bell_rang(shm);

	if (weft_unlikely(busy))
		weft_shm_answer_bell(shm);
	for (struct weft_list *node = shm->watched.next; node != &shm->watched; node = node->next)
		busy |= poll_ring(WEFT_CONTAINER(node, struct weft_shm_link, watched_node),
				  engine->starved ? 1 : PACKETS_PER_TURN);
	return busy;
}

/* A datagram's ticket comes back through the inlet, so the handle alone says whose it is. */
static WEFT_NOINLINE void on_ticket(struct weft_engine *engine, struct weft_ticket ticket)
{
	struct weft_send *send;
	struct weft_pull *pull;
	struct weft_peer *peer;

	switch (ticket.purpose) {
	case WEFT_FOR_SEND:
		send = weft_pool_resolve(&engine->sends, ticket.handle);
		if (send)
			weft_send_finish(send, (struct weft_failure){0});
		break;
	case WEFT_FOR_LISTINGS:
		send = weft_pool_resolve(&engine->sends, ticket.handle);
		if (send)
			weft_direct_on_listings(send);
		break;
	case WEFT_FOR_PULL:
		pull = weft_pool_resolve(&engine->pulls, ticket.handle);
		if (pull)
			weft_pull_finish(pull, (struct weft_failure){0});
		break;
	default:
		peer = weft_pool_resolve(&engine->peers, ticket.handle);
		if (peer)
			peer->goodbye_arrived = true;
	}
}

static WEFT_NOINLINE void take_work(struct weft_engine *engine)
{
	struct weft_work work;

	while (weft_verbs_next_work(engine->verbs, &work)) {
		struct weft_peer *peer = work.link->owner;

		if (weft_unlikely(!peer))
			continue;
		if (weft_likely(work.type == WEFT_WORK_RECEIVED))
			weft_arrival_unpack(peer, work.bytes.iov_base, work.bytes.iov_len);
		else if (work.type == WEFT_WORK_DONE)
			on_ticket(engine, work.ticket);
		else if (!weft_watchdog_is_probe(peer, work.link))
			weft_peer_doom(peer, work.error, WEFT_CAUSE_PEER_LOST);
	}
}

WEFT_INLINE bool poll_verbs(struct weft_engine *engine)
{
	bool busy = weft_verbs_poll(engine->verbs);

	if (busy)
		take_work(engine);
	weft_verbs_recycle(engine->verbs);
	return busy;
}

void weft_engine_drain(struct weft_engine *engine, struct weft_link *link)
{
	if (weft_link_is_local(link)) {
		poll_ring(weft_shm_link(link), WEFT_RING_SLOTS);
		return;
	}
	for (size_t polls = weft_verbs_polls_to_drain(engine->verbs); polls; polls--) {
		poll_verbs(engine);
		if (weft_verbs_drained(engine->verbs))
			return;
	}
}

WEFT_NOINLINE void weft_engine_flush(struct weft_engine *engine)
{
	WEFT_LIST_FOREACH(node, &engine->due_peers)
		weft_outbox_flush(WEFT_CONTAINER(node, struct weft_peer, due_node));
}

/* A caller that polls about once an interval would otherwise make a system call every time. */
WEFT_INLINE bool control_is_worthwhile(const struct weft_engine *engine, uint64_t now)
{
	return weft_gauge_read(&engine->rounds) - engine->round_of_last_control >=
		       ROUNDS_PER_CONTROL ||
	       (now - engine->last_control) / ROUNDS_PER_CONTROL >= engine->control_interval;
}

/*
 * Even the cheap clock takes longer than the rest of a poll, so a caller that spins reads it less.
 */
WEFT_INLINE void check_clock(struct weft_engine *engine)
{
	uint64_t now = weft_clock_ticks();

	if (now - engine->last_clock < SPINNING_NS)
		engine->clock_skips = CLOCK_SKIPS;
	engine->last_clock = now;
	if (weft_unlikely(now - engine->last_control >= engine->control_interval) &&
	    control_is_worthwhile(engine, now))
		weft_engine_control(engine);
}

WEFT_HOT void weft_engine_progress(struct weft_engine *engine)
{
	bool busy = poll_shm(engine);

	if (engine->polls_verbs) {
		weft_engine_uncork(engine);
		busy |= poll_verbs(engine);
	}
	if (weft_unlikely(!weft_list_empty(&engine->due_peers)))
		weft_engine_flush(engine);
	weft_gauge_add(&engine->rounds, 1);
	engine->starved = !busy && engine->clock_skips;
	/* What a sleeper armed has been used up. */
	if (busy)
		weft_subscriptions_notify(&engine->waiters);
	if (engine->clock_skips)
		engine->clock_skips--;
	else
		check_clock(engine);
}
