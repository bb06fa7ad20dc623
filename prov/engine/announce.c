/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The sender's half of a rendezvous: announce a message, then serve the receiver until it is done.
 */
#include "channel.h"
#include "send.h"
#include "serve.h"

/* A message that is announced only for want of credit is not worth registering. */
#define MIN_DIRECT (16 * WEFT_KIB)

/* One core cannot stream to several peers as fast as they can all copy for themselves. */
static void offer_locally(struct weft_send *send, struct weft_remote_buffer *offer)
{
	struct weft_peer *peer = send->peer;
	struct weft_engine *engine = peer->endpoint->engine;

	offer->vector = send->buffer;
	offer->will_stream = engine->open_buffers == peer->open_buffers &&
			     !weft_shm_is_loop(weft_shm_link(peer->link));
	engine->open_buffers += !send->is_open;
	peer->open_buffers += !send->is_open;
	send->is_open = true;
}

void weft_announce_close_buffer(struct weft_send *send)
{
	weft_pins_drop(&send->pins);
	send->peer->endpoint->engine->open_buffers -= send->is_open;
	send->peer->open_buffers -= send->is_open;
	send->is_open = false;
}

static void offer_buffer(struct weft_send *send, struct weft_remote_buffer *offer)
{
	struct weft_link *link = send->peer->link;
	struct weft_engine *engine = send->peer->endpoint->engine;

	if (send->buffer.length < MIN_DIRECT && !(send->flags & FI_RMA))
		return;
	if (weft_link_is_local(link)) {
		if (engine->shm.direct_copy)
			offer_locally(send, offer);
		return;
	}
	if (!send->pins.count &&
	    !weft_pins_take(&send->pins, engine, &send->buffer, send->buffer.length, &send->offers,
			    WEFT_ACCESS_REMOTE_READ))
		return;
	offer->vector = send->buffer;
	for (size_t i = 0; i < send->pins.count; i++)
		if (send->pins.regions[i])
			offer->keys[i] = weft_remote_key(engine, send->pins.regions[i]);
}

size_t weft_announce_describe(struct weft_send *send, struct weft_wire_buffer *description)
{
	struct weft_remote_buffer offer = {.handle = weft_pool_handle(send),
					   .length = send->buffer.length};

	offer_buffer(send, &offer);
	return weft_wire_encode_buffer(&offer, description);
}

bool weft_announce(struct weft_send *send)
{
	struct weft_header header = {.type = WEFT_ANNOUNCE,
				     .flags = weft_wire_flags(send->flags),
				     .first = send->tag,
				     .second = send->data};
	struct weft_wire_buffer wire;

	header.length = (uint16_t)weft_announce_describe(send, &wire);
	if (!weft_outbox_try(send->peer, &header, &wire))
		return false;
	weft_peer_count_sent(send->peer, FI_WEFT_RENDEZVOUS, send->buffer.length);
	weft_send_move(send, WEFT_SEND_ANNOUNCED, &send->peer->parked_sends);
	return true;
}

bool weft_announce_visit(struct weft_visit *visit, weft_handle read)
{
	struct weft_send *send = weft_send_allocate(visit->peer, &visit->memory, FI_RMA);
	struct weft_header header = {.type = WEFT_OFFER, .first = read};
	struct weft_wire_buffer wire;

	if (!send)
		return false;
	send->visit = visit;
	send->offers = visit->offers;
	header.length = (uint16_t)weft_announce_describe(send, &wire);
	weft_send_move(send, WEFT_SEND_ANNOUNCED, &send->peer->parked_sends);
	weft_outbox_control(send->peer, &header, &wire);
	return true;
}

static bool stream(struct weft_send *send)
{
	while (send->sent < send->wanted) {
		size_t length = weft_min(send->wanted - send->sent,
					 weft_link_max_payload(send->peer->link));
		struct weft_header chunk = {.type = WEFT_CHUNK,
					    .length = (uint16_t)length,
					    .first = send->pull,
					    .second = send->sent};

		if (!weft_send_piece(send, &chunk, NULL))
			return false;
	}
	weft_send_move(send, WEFT_SEND_ANNOUNCED, &send->peer->parked_sends);
	return true;
}

bool weft_announce_flush_streams(struct weft_peer *peer)
{
	WEFT_LIST_FOREACH(node, &peer->streams)
		if (!stream(WEFT_CONTAINER(node, struct weft_send, node)))
			return false;
	return true;
}

bool weft_announce_on_fetch(struct weft_peer *peer, const struct weft_header *header,
			    const void *payload)
{
	struct weft_send *send = weft_send_resolve(peer, header->first, WEFT_SEND_ANNOUNCED);
	uint64_t wanted;

	if (!send || header->length != sizeof(wanted))
		return false;
	memcpy(&wanted, payload, sizeof(wanted));
	if (wanted > send->buffer.length)
		return false;
	weft_pins_drop(&send->pins);
	send->wanted = wanted;
	send->sent = 0;
	send->pull = header->second;
	weft_send_move(send, WEFT_SEND_STREAMING, &peer->streams);
	weft_outbox_soon(peer);
	return true;
}

bool weft_announce_on_done(struct weft_peer *peer, const struct weft_header *header)
{
	struct weft_send *send = weft_send_resolve(peer, header->first, WEFT_SEND_ANNOUNCED);
	struct weft_failure failure;

	if (!weft_wire_decode_refusal(header->second, &failure))
		return false;
	if (!send)
		send = weft_send_resolve(peer, header->first, WEFT_SEND_STREAMING);
	if (!send && failure.error)
		send = weft_send_resolve(peer, header->first, WEFT_SEND_AWAITS_OFFER);
	if (send)
		weft_send_finish(send, failure);
	return send;
}
