/* SPDX-License-Identifier: BSD-2-Clause */
/* Checks packets and passes them on; assembles eager messages. Handlers are false if malformed. */
#include "arrival.h"

#include "pull.h"
#include "send.h"
#include "serve.h"
#include "weft/log.h"

/* Later packets must not be delivered: they would leave a gap in the peer's messages. */
static void stop_listening(struct weft_peer *peer, int error, enum weft_cause cause)
{
	/* Anyone may send to the inlet, and datagrams may be dropped. */
	if (peer == peer->endpoint->inlet)
		return;
	peer->deaf = true;
	weft_peer_doom(peer, error, cause);
}

WEFT_NOINLINE void weft_arrival_malformed(struct weft_peer *peer, unsigned type)
{
	weft_warn(FI_LOG_EP_DATA, "%s sent a malformed packet of type %u",
		  weft_address_text(&peer->address).text, type);
	stop_listening(peer, FI_EIO, WEFT_CAUSE_MALFORMED);
}

static bool out_of_memory(struct weft_peer *peer)
{
	stop_listening(peer, FI_ENOMEM, WEFT_CAUSE_RESOURCES);
	return true;
}

static void keep(struct weft_message *message)
{
	weft_match_add_arrived(weft_matcher_for(message->arrived.source->endpoint, message->flags),
			       &message->arrived);
}

/* A receive may have been posted while the pieces were coming. */
static void place_assembled(struct weft_peer *peer, struct weft_message *message,
			    const struct weft_envelope *envelope, bool had_pieces)
{
	struct weft_receive *receive = NULL;

	if (had_pieces && !weft_receive_match(peer, envelope, &receive))
		out_of_memory(peer);
	if (receive)
		weft_message_deliver(message, receive);
	else
		keep(message);
}

static bool add_piece(struct weft_peer *peer, const void *payload, size_t length)
{
	struct weft_assembly *assembly = &peer->assembly;

	if (length > assembly->envelope.length - assembly->received)
		return false;
	if (assembly->receive)
		weft_vector_write(&assembly->receive->buffer, assembly->received, payload, length);
	else
		weft_copy(assembly->message->bytes + assembly->received, payload, length);
	assembly->received += length;
	if (assembly->received < assembly->envelope.length)
		return true;

	assembly->received = 0;
	if (assembly->receive)
		weft_receive_finish(assembly->receive, peer, &assembly->envelope,
				    (struct weft_failure){0});
	else
		place_assembled(peer, assembly->message, &assembly->envelope,
				length < assembly->envelope.length);
	if (assembly->wants_ack)
		weft_outbox_acknowledge(peer);
	return true;
}

void weft_arrival_abandon(struct weft_peer *peer, struct weft_failure failure)
{
	struct weft_assembly *assembly = &peer->assembly;

	if (!weft_assembly_active(assembly))
		return;
	assembly->received = 0;
	if (assembly->receive)
		weft_receive_finish(assembly->receive, peer, &assembly->envelope, failure);
	else
		weft_message_free(assembly->message);
}

static bool on_eager(struct weft_peer *peer, const struct weft_header *header, const void *payload)
{
	struct weft_assembly *assembly = &peer->assembly;
	struct weft_endpoint *endpoint = peer->endpoint;
	size_t length = header->word;

	if (weft_assembly_active(assembly) || length > WEFT_EAGER_MAX || header->length > length ||
	    (length && !header->length) || peer->granted <= 0)
		return false;
	weft_flow_charge(peer, weft_wire_cost(length));
	weft_peer_count_received(peer, FI_WEFT_EAGER, length);
	assembly->envelope = weft_envelope_of(header, length);
	assembly->wants_ack = header->flags & WEFT_WANTS_ACK;
	if (!weft_receive_match(peer, &assembly->envelope, &assembly->receive))
		return out_of_memory(peer);
	if (!assembly->receive) {
		if (endpoint->attr.service == WEFT_DATAGRAM &&
		    !weft_flow_can_hold(endpoint, length))
			return true;
		assembly->message = weft_message_create(peer, &assembly->envelope, false);
		if (!assembly->message)
			return out_of_memory(peer);
	}
	return add_piece(peer, payload, header->length);
}

static bool on_announce(struct weft_peer *peer, const struct weft_header *header,
			const void *payload)
{
	struct weft_remote_buffer source;
	struct weft_envelope envelope;
	struct weft_receive *receive;
	struct weft_message *message;

	if (weft_assembly_active(&peer->assembly) ||
	    !weft_wire_decode_buffer(payload, header->length, &source))
		return false;
	/* It costs nothing, but is the chance to give a starved sender credit again. */
	weft_flow_charge(peer, 0);
	weft_peer_count_received(peer, FI_WEFT_RENDEZVOUS, source.length);
	envelope = weft_envelope_of(header, source.length);
	if (!weft_receive_match(peer, &envelope, &receive))
		return out_of_memory(peer);
	if (receive) {
		weft_receive_pull(receive, peer, &envelope, &source);
		return true;
	}
	message = weft_message_create(peer, &envelope, true);
	if (!message)
		return out_of_memory(peer);
	memcpy(message->bytes, &source, sizeof(source));
	keep(message);
	return true;
}

static bool on_datagram(struct weft_peer *peer, const struct weft_header *header,
			const void *payload)
{
	if (header->type == WEFT_GOODBYE)
		return true;
	return header->type == WEFT_EAGER && header->word == header->length &&
	       !(header->flags & WEFT_WANTS_ACK) && on_eager(peer, header, payload);
}

static bool on_reliable(struct weft_peer *peer, const struct weft_header *header,
			const void *payload)
{
	switch (header->type) {
	case WEFT_EAGER:
		return on_eager(peer, header, payload);
	case WEFT_PIECE:
		return weft_assembly_active(&peer->assembly) &&
		       add_piece(peer, payload, header->length);
	case WEFT_ANNOUNCE:
		return on_announce(peer, header, payload);
	case WEFT_FETCH:
		return weft_announce_on_fetch(peer, header, payload);
	case WEFT_CHUNK:
		return weft_pull_on_chunk(peer, header, payload);
	case WEFT_DONE:
		return weft_announce_on_done(peer, header);
	case WEFT_ACK:
		return weft_access_on_ack(peer, header->word);
	case WEFT_WRITE:
	case WEFT_READ:
	case WEFT_ATOMIC:
	case WEFT_LONG_WRITE:
	case WEFT_LONG_READ:
		return weft_serve(peer, header, payload);
	case WEFT_REPLY:
		return weft_access_on_reply(peer, header, payload);
	case WEFT_OFFER:
		return weft_access_on_offer(peer, header, payload);
	case WEFT_CATALOGUE:
		return weft_direct_on_catalogue(peer, header);
	case WEFT_CREDIT:
		return weft_flow_on_credit(peer, header->first);
	case WEFT_GOODBYE:
		peer->said_goodbye = true;
		return true;
	default:
		return false;
	}
}

WEFT_NOINLINE void weft_arrival_dispatch(struct weft_peer *peer, const struct weft_header *header,
					 const void *payload)
{
	bool datagram = peer->endpoint->attr.service == WEFT_DATAGRAM;

	if (!(datagram ? on_datagram(peer, header, payload) : on_reliable(peer, header, payload)))
		weft_arrival_malformed(peer, header->type);
}
