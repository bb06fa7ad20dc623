/* SPDX-License-Identifier: BSD-2-Clause */
/* Puts what a peer has queued onto its link. Control packets go first, and never need credit. */
#include "channel.h"
#include "pull.h"
#include "send.h"

struct control {
	struct weft_list node;
	struct weft_header header;
	char payload[];
};

bool weft_outbox_try(struct weft_peer *peer, const struct weft_header *header, const void *payload)
{
	struct weft_ticket goodbye = {weft_pool_handle(peer), WEFT_FOR_GOODBYE};
	struct weft_packet packet;

	if (!weft_link_reserve(peer->link, header->length, &packet))
		return false;
	*packet.header = *header;
	if (payload)
		weft_copy(packet.payload, payload, header->length);
	weft_link_publish(peer->link, header->length, false,
			  header->type == WEFT_GOODBYE ? &goodbye : NULL);
	return true;
}

static void drop_control(struct weft_peer *peer, struct control *control)
{
	weft_list_remove(&control->node);
	weft_pool_put(control);
	weft_peer_discharge(peer);
}

void weft_outbox_drop_controls(struct weft_peer *peer)
{
	WEFT_LIST_FOREACH(node, &peer->controls)
		drop_control(peer, WEFT_CONTAINER(node, struct control, node));
	peer->acks_owed = 0;
}

static bool may_send(const struct weft_peer *peer)
{
	return peer->state == WEFT_PEER_CONNECTED && !peer->failure.error;
}

void weft_outbox_soon(struct weft_peer *peer)
{
	struct weft_engine *engine = peer->endpoint->engine;

	if (!may_send(peer))
		return;
	weft_list_include(&engine->due_peers, &peer->due_node);
	/* A thread that sleeps has not asked to be woken when this link has room again. */
	weft_subscriptions_notify(&engine->waiters);
}

void weft_outbox_control(struct weft_peer *peer, const struct weft_header *header,
			 const void *payload)
{
	struct weft_engine *engine = peer->endpoint->engine;
	struct control *control;

	if (peer->failure.error || (may_send(peer) && weft_list_empty(&peer->controls) &&
				    weft_outbox_try(peer, header, payload)))
		return;
	control = weft_pool_set_get(&engine->buffers, sizeof(*control) + header->length);
	if (!control) {
		weft_peer_doom(peer, FI_ENOMEM, WEFT_CAUSE_RESOURCES);
		return;
	}
	control->header = *header;
	if (payload)
		weft_copy(control->payload, payload, header->length);
	weft_list_append(&peer->controls, &control->node);
	weft_peer_oblige(peer);
	weft_outbox_soon(peer);
	weft_engine_start_thread(engine);
}

void weft_outbox_done(struct weft_peer *peer, weft_handle send, enum weft_cause cause)
{
	weft_outbox_control(peer,
			    &(struct weft_header){.type = WEFT_DONE,
						  .first = send,
						  .second = weft_wire_encode_refusal(cause)},
			    NULL);
}

void weft_outbox_acknowledge(struct weft_peer *peer)
{
	peer->acks_owed++;
	weft_outbox_soon(peer);
}

static uint32_t take_acks(struct weft_peer *peer)
{
	uint32_t count = peer->acks_owed;

	peer->acks_owed = 0;
	return count;
}

void weft_outbox_reply(struct weft_peer *peer, enum weft_cause cause, const void *result,
		       size_t length)
{
	weft_outbox_control(peer,
			    &(struct weft_header){.type = WEFT_REPLY,
						  .length = (uint16_t)length,
						  .word = take_acks(peer),
						  .second = weft_wire_encode_refusal(cause)},
			    result);
}

static bool flush_controls(struct weft_peer *peer)
{
	if (peer->acks_owed)
		weft_outbox_control(
			peer, &(struct weft_header){.type = WEFT_ACK, .word = take_acks(peer)},
			NULL);
	WEFT_LIST_FOREACH(node, &peer->controls) {
		struct control *control = WEFT_CONTAINER(node, struct control, node);

		if (!weft_outbox_try(peer, &control->header, control->payload))
			return false;
		drop_control(peer, control);
	}
	return true;
}

void weft_outbox_flush(struct weft_peer *peer)
{
	struct weft_engine *engine = peer->endpoint->engine;
	bool flushed, watched;

	if (!may_send(peer))
		return;
	/* This can end a read that queued operations wait for, so it comes before them. */
	watched = weft_pull_watch_sender(peer);
	flushed = flush_controls(peer) && weft_pull_flush(peer) && weft_send_flush_queue(peer) &&
		  weft_direct_flush(peer) && weft_announce_flush_streams(peer);
	/* A backlog is packed, but its last packet must not wait. */
	engine->corked |= !weft_link_is_local(peer->link);
	weft_engine_uncork(engine);
	if (!may_send(peer))
		return;
	if (flushed && watched && weft_list_empty(&peer->controls))
		weft_list_remove(&peer->due_node);
	else
		weft_list_include(&engine->due_peers, &peer->due_node);
	peer->express =
		flushed && weft_list_empty(&peer->queued_sends) && !weft_peer_keeps_order(peer)
			? peer->link
			: NULL;
}

void weft_outbox_start(struct weft_peer *peer)
{
	if (peer->state == WEFT_PEER_IDLE)
		weft_peer_connect(peer);
	else
		weft_outbox_flush(peer);
	if (weft_list_linked(&peer->due_node))
		weft_outbox_soon(peer);
}
