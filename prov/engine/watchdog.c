/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Notices hosts that have gone silent. A peer on this host needs none of this: its socket tells.
 *
 * A process that is stopped or computing is not dead, so only its kernel and its device are asked.
 * Time is counted in ticks that we were there to see, so our own pauses are held against nobody.
 */
#include "channel.h"
#include "peer.h"
#include "weft/clock.h"

#define TICKS_PER_TIMEOUT 4
#define SHORTEST_TICK_MS 25

static bool is_awaited(const struct weft_peer *peer)
{
	/*
	 * Beyond the link's and the names', references are those of directed
	 * receives and of messages.
	 */
	return peer->send_count || peer->references > 1 + peer->names || peer->assembly.received ||
	       !weft_list_empty(&peer->pulls) || !weft_list_empty(&peer->parked_sends) ||
	       peer->endpoint->attr.service == WEFT_CONNECTED;
}

bool weft_watchdog_is_probe(const struct weft_peer *peer, const struct weft_link *link)
{
	return link == peer->first_probe || link == peer->later_probe;
}

static void drop_probe(struct weft_link **probe)
{
	if (*probe)
		weft_verbs_hang_up(*probe);
	*probe = NULL;
}

void weft_watchdog_drop_probes(struct weft_peer *peer)
{
	drop_probe(&peer->first_probe);
	drop_probe(&peer->later_probe);
}

/*
 * Nobody can listen on port 0, so a living kernel refuses a call to it. The first probe stays out,
 * in case the host is slow. Later ones replace each other, in case the network loses packets.
 */
static void probe_host(struct weft_peer *peer)
{
	struct weft_link **probe = peer->first_probe ? &peer->later_probe : &peer->first_probe;
	struct weft_address nobody = peer->address;

	nobody.port = 0;
	drop_probe(probe);
	weft_peer_call_over_verbs(peer, &nobody, &(struct weft_greeting){0}, probe);
}

/* The host lives and has not refused our real call, so the peer is there and has yet to poll. */
static void keep_waiting(struct weft_peer *peer, unsigned ticks_since_heard)
{
	weft_watchdog_drop_probes(peer);
	peer->silent_ticks = ticks_since_heard;
	if (peer->state == WEFT_PEER_DIALLING)
		peer->deadline_ms = weft_clock_ms() + peer->endpoint->engine->settings.timeout_ms;
}

void weft_watchdog_on_probe(struct weft_peer *peer, const struct weft_link_event *event)
{
	if (event->error == FI_ECONNREFUSED)
		keep_waiting(peer, 0);
	else
		drop_probe(event->link == peer->first_probe ? &peer->first_probe
							    : &peer->later_probe);
}

static struct weft_address *place_of_host(struct weft_engine *engine, struct weft_address host)
{
	host.port = 0;
	return &engine->heard_hosts[weft_address_hash(&host) % WEFT_HEARD_HOSTS];
}

/*
 * When many ranks call at once, a kernel can be too far behind to refuse probes in time, and more
 * of them make that worse. So any call or answer from a host speaks for all its peers. A host whose
 * place is taken by another is merely probed.
 */
void weft_watchdog_hear(struct weft_engine *engine, const struct weft_address *sender)
{
	*place_of_host(engine, *sender) = *sender;
}

static bool host_was_heard(const struct weft_peer *peer)
{
	return weft_address_same_ip(place_of_host(peer->endpoint->engine, peer->address),
				    &peer->address);
}

/* If we rarely poll, a probe may only just have left, and the host has had no time to answer. */
static bool is_fresh(struct weft_link *probe, uint64_t fresh_since_ms)
{
	return probe && weft_verbs_advanced_at_ms(probe) > fresh_since_ms;
}

static void check(struct weft_peer *peer, uint64_t fresh_since_ms)
{
	if (peer->failure.error || peer == peer->endpoint->inlet ||
	    is_fresh(peer->first_probe, fresh_since_ms) ||
	    is_fresh(peer->later_probe, fresh_since_ms))
		return;
	if (peer->state == WEFT_PEER_CONNECTED) {
		if (peer->endpoint->attr.service != WEFT_DATAGRAM && is_awaited(peer))
			weft_verbs_knock(peer->link);
	} else if (peer->silent_ticks && host_was_heard(peer)) {
		keep_waiting(peer, 1);
	} else if (++peer->silent_ticks > TICKS_PER_TIMEOUT) {
		weft_peer_doom(peer, FI_EHOSTUNREACH, WEFT_CAUSE_NO_ANSWER);
	} else if (peer->silent_ticks > 1) {
		probe_host(peer);
	}
}

uint64_t weft_watchdog_tick(struct weft_engine *engine, uint64_t now_ms)
{
	uint64_t tick_ms =
		weft_max(engine->settings.timeout_ms / TICKS_PER_TIMEOUT, SHORTEST_TICK_MS);

	if (weft_list_empty(&engine->remote_peers))
		return WEFT_NEVER;
	if (now_ms < engine->next_tick_ms)
		return engine->next_tick_ms;
	WEFT_LIST_FOREACH(node, &engine->remote_peers)
		check(WEFT_CONTAINER(node, struct weft_peer, remote_node), now_ms - tick_ms / 2);
	memset(engine->heard_hosts, 0, sizeof(engine->heard_hosts));
	engine->next_tick_ms = now_ms + tick_ms;
	return engine->next_tick_ms;
}
