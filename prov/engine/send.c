/* SPDX-License-Identifier: BSD-2-Clause */
/* Sends messages: by the short path, which takes no request, or eagerly from the queue. */
#include "send.h"

#include "channel.h"

#define BURST_LOOK_AHEAD 12

/* Small pieces let the receiver copy out while we still copy in. */
#define RING_PIECE (4 * WEFT_KIB)

/* Past this, a rendezvous is faster than copying twice. */
#define EAGER_LIMIT (32 * WEFT_KIB)

/* Past this, the kernel's single copy can be faster between cores that share no cache. */
#define LOCAL_EAGER_LIMIT (16 * WEFT_KIB)

bool weft_send_piece(struct weft_send *send, const struct weft_header *header,
		     const struct weft_ticket *ticket)
{
	struct weft_link *link = send->peer->link;
	struct weft_packet packet;
	struct weft_vector piece;

	if (!weft_link_reserve(link, header->length, &packet))
		return false;
	*packet.header = *header;
	weft_vector_slice(&send->buffer, send->sent, header->length, &piece);
	if (piece.count == 1 && weft_link_is_local(link))
		weft_fill(&weft_shm_link(link)->filler, packet.payload, piece.iov->iov_base,
			  piece.length);
	else
		weft_vector_read(&piece, 0, packet.payload, piece.length);
	weft_link_publish(link, header->length, true, ticket);
	send->sent += header->length;
	return true;
}

static struct weft_header next_eager_header(const struct weft_send *send)
{
	size_t piece = weft_link_is_local(send->peer->link) ? RING_PIECE : WEFT_VERBS_MAX_PAYLOAD;
	uint16_t length = (uint16_t)weft_min(send->buffer.length - send->sent, piece);

	if (send->sent)
		return (struct weft_header){.type = WEFT_PIECE, .length = length};
	return (struct weft_header){
		.type = WEFT_EAGER,
		.flags = weft_wire_flags(send->flags) |
			 (send->flags & FI_DELIVERY_COMPLETE ? WEFT_WANTS_ACK : 0),
		.length = length,
		.word = (uint32_t)send->buffer.length,
		.first = send->tag,
		.second = send->data,
	};
}

static bool send_eagerly(struct weft_send *send)
{
	struct weft_peer *peer = send->peer;
	struct weft_ticket ticket = {weft_pool_handle(send), WEFT_FOR_SEND};
	bool awaits_device = (send->flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE)) ==
				     FI_TRANSMIT_COMPLETE &&
			     !weft_link_is_local(peer->link);
	bool last;

	do {
		struct weft_header header = next_eager_header(send);

		last = send->sent + header.length == send->buffer.length;
		if (!weft_send_piece(send, &header, last && awaits_device ? &ticket : NULL))
			return false;
		if (header.type == WEFT_EAGER)
			peer->credit -= weft_wire_cost(send->buffer.length);
	} while (!last);
	weft_peer_count_sent(peer, FI_WEFT_EAGER, send->buffer.length);

	if (send->flags & FI_DELIVERY_COMPLETE)
		weft_send_move(send, WEFT_SEND_AWAITS_ACK, &peer->unacknowledged_sends);
	else if (awaits_device)
		weft_send_move(send, WEFT_SEND_AWAITS_DEVICE, &peer->parked_sends);
	else
		weft_send_finish(send, (struct weft_failure){0});
	return true;
}

static bool needs_rendezvous(const struct weft_send *send)
{
	size_t limit = weft_link_is_local(send->peer->link) ? LOCAL_EAGER_LIMIT : EAGER_LIMIT;

	return send->buffer.length > limit || send->flags & FI_MATCH_COMPLETE;
}

static bool lacks_credit(const struct weft_send *send)
{
	return !send->sent && send->peer->credit <= 0;
}

bool weft_send_awaits_credit(const struct weft_send *send)
{
	struct weft_peer *peer = send->peer;
	bool stalled = lacks_credit(send) && !needs_rendezvous(send) && !peer->must_announce;

	peer->endpoint->stats.credit_stalls += stalled && !peer->stalled;
	peer->stalled = stalled;
	return stalled;
}

bool weft_send_message(struct weft_send *send)
{
	return needs_rendezvous(send) || lacks_credit(send) ? weft_announce(send)
							    : send_eagerly(send);
}

static WEFT_NOINLINE ssize_t send_by_request(struct weft_endpoint *endpoint,
					     const struct weft_operation *operation)
{
	struct weft_vector buffer;
	struct weft_send *send;
	int status = weft_vector_init(&buffer, operation->iov, operation->count);

	if (!status)
		status = weft_send_create(endpoint, operation, &buffer, &send);
	return status ? status
		      : weft_send_submit(send, &buffer, operation->flags & FI_INJECT ? 1 : 0);
}

/*
 * A second send with no poll in between starts a burst.
 * A lone one leaves the consumer its lines.
 */
WEFT_INLINE void look_ahead(const struct weft_engine *engine, struct weft_peer *peer,
			    struct weft_shm_link *link)
{
	uint64_t round = weft_gauge_read(&engine->rounds);

	if (peer->last_send_round == round)
		weft_ring_prefetch(&link->out, BURST_LOOK_AHEAD);
	peer->last_send_round = round;
}

WEFT_INLINE struct weft_header short_header(const struct weft_operation *operation)
{
	return (struct weft_header){.type = WEFT_EAGER,
				    .flags = weft_wire_flags(operation->flags),
				    .length = (uint16_t)operation->iov->iov_len,
				    .word = (uint32_t)operation->iov->iov_len,
				    .first = operation->tag,
				    .second = operation->data};
}

WEFT_INLINE bool put_in_ring(struct weft_endpoint *endpoint, struct weft_peer *peer,
			     const struct weft_operation *operation)
{
	struct weft_shm_link *link = weft_shm_link(peer->express);
	size_t length = operation->iov->iov_len;
	struct weft_packet packet;

	if (weft_unlikely(!weft_ring_reserve(&link->out, length, &packet)))
		return false;
	weft_fill(&link->filler, packet.payload, operation->iov->iov_base, length);
	*packet.header = short_header(operation);
	weft_shm_publish(link);
	look_ahead(endpoint->engine, peer, link);
	weft_traffic_add(endpoint->stats.sent, WEFT_SHM, FI_WEFT_EAGER, length);
	return true;
}

WEFT_INLINE bool give_to_device(struct weft_endpoint *endpoint, struct weft_link *link,
				const struct weft_operation *operation)
{
	size_t length = operation->iov->iov_len;
	struct weft_packet packet;

	if (weft_unlikely(operation->flags & FI_TRANSMIT_COMPLETE ||
			  !weft_verbs_reserve(link, length, &packet)))
		return false;
	weft_copy(packet.payload, operation->iov->iov_base, length);
	*packet.header = short_header(operation);
	weft_verbs_publish(link, length, operation->flags & FI_MORE, NULL);
	weft_traffic_add(endpoint->stats.sent, WEFT_VERBS, FI_WEFT_EAGER, length);
	if (weft_unlikely(operation->flags & FI_MORE))
		endpoint->engine->corked = true;
	return true;
}

/* For a send that is complete as soon as it is on the link. Returns false for all else. */
WEFT_INLINE bool send_short(struct weft_endpoint *endpoint, struct weft_peer *peer,
			    const struct weft_operation *operation)
{
	const struct weft_reporter *reporter = &endpoint->report.send;
	struct weft_link *link = peer->express;
	size_t length = operation->iov->iov_len;
	uint64_t flags = operation->flags;
	bool reported = flags & FI_COMPLETION && reporter->queue;

	if (weft_unlikely(!link || peer->credit <= 0 || length > endpoint->short_limit ||
			  flags & (WEFT_PEER_LEVELS | FI_FENCE)))
		return false;
	/* The slow path grows the queue. */
	if (weft_unlikely(reported && !reporter->queue->unreserved))
		return false;
	if (weft_link_is_local(link) ? !put_in_ring(endpoint, peer, operation)
				     : !give_to_device(endpoint, link, operation))
		return false;
	peer->credit -= weft_wire_cost(length);
	if (weft_likely(!(flags & FI_MORE)))
		weft_engine_uncork(endpoint->engine);
	if (reported) {
		struct fi_cq_tagged_entry entry = weft_send_entry(flags, operation->context);

		reporter->queue->unreserved--;
		weft_completions_push(reporter->queue, &entry, FI_ADDR_NOTAVAIL);
	}
	weft_report_count(reporter);
	return true;
}

WEFT_HOT ssize_t weft_send(struct weft_endpoint *endpoint, const struct weft_operation *send)
{
	struct weft_peer *peer = weft_peer_named(endpoint, send->address);
	struct weft_spilled_operation copy;

	if (weft_likely(peer && send->count == 1) && send_short(endpoint, peer, send))
		return 0;
	return send_by_request(endpoint, weft_spill(send, &copy));
}
