/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Flow control: shares an endpoint's budget for unmatched messages among its peers.
 *
 * A sender may send eagerly while its credit is above zero, so the receiver sees for itself when a
 * sender is stuck. It then always answers: with credit, or with the word to announce messages and
 * keep their data. A busy peer's window grows while the budget is plentiful.
 */
#include "peer.h"

#define MAX_WINDOW ((int64_t)(2 * WEFT_MIB))
#define UNLIMITED (INT64_MAX / 2)

static int64_t budget_of(const struct weft_endpoint *endpoint)
{
	return (int64_t)endpoint->engine->settings.unexpected_limit;
}

static void set_window(struct weft_peer *peer, int64_t window)
{
	peer->endpoint->promised += window - peer->window;
	peer->window = window;
	peer->refill_at = window / 2;
}

void weft_flow_open(struct weft_peer *peer)
{
	bool reliable = peer->endpoint->attr.service != WEFT_DATAGRAM;

	peer->credit = peer->granted = reliable ? WEFT_FIRST_WINDOW : UNLIMITED;
	peer->must_announce = peer->told_to_announce = false;
	set_window(peer, reliable ? WEFT_FIRST_WINDOW : 0);
}

void weft_flow_close(struct weft_peer *peer)
{
	set_window(peer, 0);
}

bool weft_flow_can_hold(const struct weft_endpoint *endpoint, size_t length)
{
	return endpoint->held + weft_wire_cost(length) <= budget_of(endpoint);
}

static void send_credit(struct weft_peer *peer, int64_t amount)
{
	peer->granted += amount;
	peer->told_to_announce = !amount;
	weft_outbox_control(
		peer, &(struct weft_header){.type = WEFT_CREDIT, .first = (uint64_t)amount}, NULL);
}

/* The window that the peer should have from now on, or 0 if it gets no more. */
static int64_t next_window(const struct weft_peer *peer)
{
	const struct weft_endpoint *endpoint = peer->endpoint;
	int64_t budget = budget_of(endpoint);
	int64_t spare = budget - endpoint->held - (endpoint->promised - peer->window);
	int64_t doubled = peer->window < MAX_WINDOW / 2 ? 2 * peer->window : MAX_WINDOW;

	if (spare - doubled > budget / 2)
		return doubled;
	/*
	 * Windows that idle peers merely hold must not turn a large job's
	 * messages into round trips.
	 */
	if (spare >= WEFT_FIRST_WINDOW || endpoint->held <= budget / 2)
		return peer->granted > WEFT_FIRST_WINDOW ? peer->granted : WEFT_FIRST_WINDOW;
	return 0;
}

void weft_flow_refill(struct weft_peer *peer)
{
	int64_t window = next_window(peer);

	if (window)
		set_window(peer, window);
	else
		peer->refill_at = 0;
	if (window && window > peer->granted)
		send_credit(peer, window - peer->granted);
	else if (peer->granted <= 0 && !peer->told_to_announce)
		send_credit(peer, 0);
}

bool weft_flow_on_credit(struct weft_peer *peer, uint64_t amount)
{
	if (amount > UINT32_MAX || peer->credit > UINT32_MAX)
		return false;
	peer->credit += (int64_t)amount;
	peer->must_announce = !amount;
	if (!weft_list_empty(&peer->queued_sends))
		weft_outbox_flush(peer);
	return true;
}
