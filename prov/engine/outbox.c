/* SPDX-License-Identifier: BSD-2-Clause */
/* Puts what a peer has queued onto its link. Control packets go first, and never need credit. */
#include "channel.h"
#include "pull.h"
#include "send.h"

bool weft_outbox_try(struct weft_peer *peer, const struct weft_header *header, const void *payload,
		     const struct weft_ticket *ticket)
{
	struct weft_packet packet;

	if (!weft_link_reserve(peer->link, header->length, &packet))
		return false;
	*packet.header = *header;
	weft_copy(packet.payload, payload, header->length);
	weft_link_publish(peer->link, header->length, false, ticket);
	return true;
}

static bool put_control(struct weft_peer *peer, const struct weft_header *header,
			const uint64_t *extra)
{
	struct weft_ticket ticket = {weft_pool_handle(peer), WEFT_FOR_GOODBYE};

	return weft_outbox_try(peer, header, extra, header->type == WEFT_GOODBYE ? &ticket : NULL);
}

static void drop_control(struct weft_control *control)
{
	weft_list_remove(&control->node);
	weft_pool_put(control);
}

void weft_outbox_drop_controls(struct weft_peer *peer)
{
	WEFT_LIST_FOREACH(node, &peer->controls)
		drop_control(WEFT_CONTAINER(node, struct weft_control, node));
}

static bool flush_controls(struct weft_peer *peer)
{
	WEFT_LIST_FOREACH(node, &peer->controls) {
		struct weft_control *control = WEFT_CONTAINER(node, struct weft_control, node);

		if (!put_control(peer, &control->header, &control->extra))
			return false;
		drop_control(control);
	}
	return true;
}

static bool may_send(const struct weft_peer *peer)
{
	return peer->state == WEFT_PEER_CONNECTED && !peer->failure.error;
}

void weft_outbox_flush(struct weft_peer *peer)
{
	struct weft_engine *engine = peer->endpoint->engine;

	if (!may_send(peer))
		return;
	if (flush_controls(peer) && weft_pull_flush(peer) && weft_send_flush_queue(peer) &&
	    weft_send_flush_streams(peer))
		weft_list_remove(&peer->blocked_node);
	else
		weft_list_include(&engine->blocked_peers, &peer->blocked_node);
	/* A backlog is packed, but its last packet must not wait. */
	engine->corked |= !weft_link_is_local(peer->link);
	weft_engine_uncork(engine);
	peer->express = weft_list_empty(&peer->queued_sends) ? peer->link : NULL;
}

void weft_outbox_start(struct weft_peer *peer)
{
	if (peer->state == WEFT_PEER_IDLE)
		weft_peer_connect(peer);
	else
		weft_outbox_flush(peer);
	/* A thread that sleeps has not asked to be woken when this link has room again. */
	if (weft_list_linked(&peer->blocked_node))
		weft_subscriptions_notify(&peer->endpoint->engine->waiters);
}

void weft_outbox_control(struct weft_peer *peer, const struct weft_header *header, uint64_t extra)
{
	struct weft_control *control;

	if (may_send(peer) && weft_list_empty(&peer->controls) && put_control(peer, header, &extra))
		return;
	control = weft_pool_get(&peer->endpoint->engine->controls);
	if (!control) {
		weft_peer_doom(peer, FI_ENOMEM, WEFT_CAUSE_RESOURCES);
		return;
	}
	*control = (struct weft_control){.header = *header, .extra = extra};
	weft_list_append(&peer->controls, &control->node);
	weft_outbox_start(peer);
}
