/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Finds out whether the peers that receives name are alive. Only a lane can tell, and the peer
 * usually opens one when it sends. If it has not within part of the timeout, we connect, and the
 * receives share the fate of that attempt.
 */
#include "internal.h"

#define PARTS_OF_TIMEOUT 4

/* Shared queues have no address, so a member calls for them. NULL if there is none that can. */
static struct weft_endpoint *caller_for(const struct weft_peer *identity)
{
	struct weft_base_ep *ep = weft_session_ep(&identity->source.session);

	if (!ep->local.address.family)
		ep = WEFT_LIST_FIRST(&ep->members, struct weft_base_ep, member_node);
	return ep && !(ep->local.closing & FI_RECV) && ep->attr.service == WEFT_RELIABLE
		       ? weft_local_endpoint(&ep->local)
		       : NULL;
}

static void call(struct weft_peer *identity, uint64_t deadline_ms)
{
	struct weft_endpoint *caller = caller_for(identity);
	struct weft_peer *peer =
		caller ? weft_peer_obtain(caller, weft_session_address(&identity->source.session))
		       : NULL;

	if (peer)
		weft_session_take_secret(&peer->source.session,
					 weft_session_secret(&identity->source.session));
	if (peer)
		weft_session_share_routes(&peer->source.session, &identity->source.session);
	if (peer && !weft_session_ud_address(&peer->source.session).queue_pair)
		weft_session_take_ud_address(&peer->source.session,
					     weft_session_ud_address(&identity->source.session));
	if (!peer || (peer != identity && !weft_peer_identify(peer)))
		weft_peer_expect(identity);
	else if (weft_session_is_at_rest(&peer->source.session))
		weft_peer_connect_by(peer, deadline_ms);
	if (peer)
		weft_source_release(&peer->source);
}

void weft_peer_on_directed_receive(struct weft_peer *peer)
{
	if (peer->source.lanes ||
	    weft_session_local(&peer->source.session)->service != WEFT_RELIABLE)
		return;
	/* One attempt shows whether a lost peer is back. */
	if (peer->source.lost)
		call(peer, 0);
	else
		weft_peer_expect(peer);
}

void weft_worker_call_absent(struct weft_timer *timer)
{
	struct weft_worker *worker = WEFT_CONTAINER(timer, struct weft_worker, absence_timer);
	uint64_t timeout_ms = worker->sessions.settings->timeout_ms;
	struct weft_peer *peer;

	while ((peer = WEFT_LIST_FIRST(&worker->absent, struct weft_peer, absent_node))) {
		uint64_t due_ms = peer->absent_since_ms + timeout_ms / PARTS_OF_TIMEOUT + 1;

		if (weft_clock_ms() < due_ms) {
			weft_loop_set(&worker->loop, timer, due_ms);
			return;
		}
		weft_list_remove(&peer->absent_node);
		if (!peer->source.lanes && weft_peer_is_referred_to(peer) &&
		    weft_posted_for_source(&peer->source))
			call(peer, peer->absent_since_ms + timeout_ms);
	}
}
