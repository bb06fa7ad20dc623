/* SPDX-License-Identifier: BSD-2-Clause */
/* Sends: the short path, which takes no request, and the queue that all others go through. */
#include "send.h"

#include "channel.h"
#include "weft/log.h"

/* These completions wait for word from the peer. */
#define PEER_LEVELS (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)

/* Small pieces let the receiver copy out while we still copy in. */
#define RING_PIECE (4 * WEFT_KIB)

/* Past these, a rendezvous is faster than copying twice. */
#define RING_EAGER_LIMIT (32 * WEFT_KIB)
#define VERBS_EAGER_LIMIT (32 * WEFT_KIB)

WEFT_INLINE struct fi_cq_tagged_entry entry_for(uint64_t flags, void *context)
{
	return (struct fi_cq_tagged_entry){.op_context = context,
					   .flags = FI_SEND | (flags & (FI_MSG | FI_TAGGED))};
}

void weft_send_finish(struct weft_send *send, struct weft_failure failure)
{
	struct weft_peer *peer = send->peer;
	const struct weft_reporter *reporter = &peer->endpoint->bound.send;
	struct fi_cq_tagged_entry entry = entry_for(send->flags, send->context);

	weft_pins_drop(&send->pins);
	if (peer->endpoint->closing)
		weft_report_nothing(reporter);
	else if (failure.error)
		weft_report_failure(reporter,
				    &(struct weft_completion){entry, FI_ADDR_NOTAVAIL, 0, failure});
	else
		weft_report_success(reporter, send->flags, &entry, FI_ADDR_NOTAVAIL);
	if (send->copy) {
		weft_pool_put(send->copy);
		peer->obligations--;
	}
	peer->send_count--;
	weft_list_remove(&send->node);
	weft_pool_put(send);
}

struct weft_send *weft_send_resolve(struct weft_peer *peer, weft_handle handle,
				    enum weft_send_state state)
{
	struct weft_send *send = weft_pool_resolve(&peer->endpoint->engine->sends, handle);

	return send && send->peer == peer && send->state == state ? send : NULL;
}

/* Sends the next part of the buffer under a header whose length is set. */
static bool put_piece(struct weft_send *send, const struct weft_header *header,
		      const struct weft_ticket *ticket)
{
	struct weft_link *link = send->peer->link;
	struct weft_packet packet;

	if (!weft_link_reserve(link, header->length, &packet))
		return false;
	*packet.header = *header;
	weft_vector_read(&send->buffer, send->sent, packet.payload, header->length);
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
		if (!put_piece(send, &header, last && awaits_device ? &ticket : NULL))
			return false;
		if (header.type == WEFT_EAGER)
			peer->credit -= weft_wire_cost(send->buffer.length);
	} while (!last);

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
	size_t limit = weft_link_is_local(send->peer->link) ? RING_EAGER_LIMIT : VERBS_EAGER_LIMIT;

	return send->buffer.length > limit || send->flags & FI_MATCH_COMPLETE;
}

bool weft_send_flush_queue(struct weft_peer *peer)
{
	WEFT_LIST_FOREACH(node, &peer->queued_sends) {
		struct weft_send *send = WEFT_CONTAINER(node, struct weft_send, node);
		bool eager = !needs_rendezvous(send);
		bool starved = eager && !send->sent && peer->credit <= 0;

		if (starved && !peer->must_announce)
			return true;
		if (!(eager && !starved ? send_eagerly(send) : weft_announce(send)))
			return false;
	}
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

		if (!put_piece(send, &chunk, NULL))
			return false;
	}
	weft_send_move(send, WEFT_SEND_ANNOUNCED, &send->peer->parked_sends);
	return true;
}

bool weft_send_flush_streams(struct weft_peer *peer)
{
	WEFT_LIST_FOREACH(node, &peer->streams)
		if (!stream(WEFT_CONTAINER(node, struct weft_send, node)))
			return false;
	return true;
}

bool weft_send_on_ack(struct weft_peer *peer)
{
	struct weft_send *send =
		WEFT_LIST_FIRST(&peer->unacknowledged_sends, struct weft_send, node);

	if (send)
		weft_send_finish(send, (struct weft_failure){0});
	return send;
}

static int check_send(const struct weft_peer *peer, const struct weft_operation *operation,
		      size_t length)
{
	const struct weft_endpoint_attr *attr = &peer->endpoint->attr;

	if (length > attr->max_message)
		return weft_refuse(FI_EMSGSIZE, FI_LOG_EP_DATA,
				   "%zu bytes exceed the max_msg_size of %zu", length,
				   attr->max_message);
	if (operation->flags & FI_INJECT && length > WEFT_INJECT_SIZE)
		return weft_refuse(FI_EMSGSIZE, FI_LOG_EP_DATA,
				   "%zu bytes exceed the inject_size of %d", length,
				   WEFT_INJECT_SIZE);
	if (attr->service == WEFT_DATAGRAM && operation->flags & PEER_LEVELS)
		return weft_refuse(FI_EBADFLAGS, FI_LOG_EP_DATA,
				   "a datagram cannot report its delivery");
	if (peer->state == WEFT_PEER_FINISHED)
		return weft_refuse(FI_ENOTCONN, FI_LOG_EP_DATA, "the connection has ended");
	return peer->send_count < attr->send_depth ? 0 : -FI_EAGAIN;
}

static bool copy_injected(struct weft_send *send)
{
	size_t length = send->buffer.length;

	send->copy = weft_pool_set_get(&send->peer->endpoint->engine->buffers, length);
	if (!send->copy)
		return false;
	weft_vector_read(&send->buffer, 0, send->copy, length);
	weft_vector_single(&send->buffer, send->copy, length);
	send->peer->obligations++;
	return true;
}

static int enqueue(struct weft_peer *peer, const struct weft_operation *operation,
		   const struct weft_vector *buffer)
{
	struct weft_send *send = weft_pool_get(&peer->endpoint->engine->sends);

	if (!send)
		return -FI_ENOMEM;
	send->peer = peer;
	send->state = WEFT_SEND_QUEUED;
	send->tag = operation->tag;
	send->data = operation->data;
	send->flags = operation->flags;
	send->context = operation->context;
	send->buffer = *buffer;
	send->copy = NULL;
	send->sent = send->pins.count = 0;
	weft_offers_init(&send->offers, operation);
	if (operation->flags & FI_INJECT && !copy_injected(send)) {
		weft_pool_put(send);
		return -FI_ENOMEM;
	}
	weft_list_append(&peer->queued_sends, &send->node);
	peer->send_count++;
	return 0;
}

static WEFT_NOINLINE ssize_t send_by_request(struct weft_endpoint *endpoint,
					     const struct weft_operation *operation)
{
	struct weft_vector buffer;
	struct weft_peer *peer;
	int status = weft_vector_init(&buffer, operation->iov, operation->count);

	if (!status)
		status = weft_peer_resolve(endpoint, operation->address, &peer);
	if (!status)
		status = check_send(peer, operation, buffer.length);
	if (status)
		return status;
	if (!weft_report_reserve(&endpoint->bound.send))
		return -FI_ENOMEM;
	status = enqueue(peer, operation, &buffer);
	if (status)
		weft_report_nothing(&endpoint->bound.send);
	else
		weft_outbox_start(peer);
	return status;
}

/* Whether the send is complete as soon as it is on the link. */
WEFT_INLINE bool completes_at_once(const struct weft_link *link, uint64_t flags)
{
	return !(flags &
		 (weft_link_is_local(link) ? PEER_LEVELS : PEER_LEVELS | FI_TRANSMIT_COMPLETE));
}

WEFT_INLINE bool send_short(struct weft_endpoint *endpoint, struct weft_peer *peer,
			    const struct weft_operation *operation)
{
	const struct weft_reporter *reporter = &endpoint->bound.send;
	struct weft_link *link = peer->express;
	size_t length = operation->iov->iov_len;
	uint64_t flags = operation->flags;
	bool reported = flags & FI_COMPLETION && reporter->queue;
	struct weft_packet packet;

	if (weft_unlikely(!link || peer->credit <= 0 || length > endpoint->short_limit ||
			  !completes_at_once(link, flags)))
		return false;
	/* The slow path grows the queue. */
	if (weft_unlikely((reported && !reporter->queue->unreserved) ||
			  !weft_link_reserve(link, length, &packet)))
		return false;
	weft_copy(packet.payload, operation->iov->iov_base, length);
	*packet.header =
		(struct weft_header){WEFT_EAGER,       weft_wire_flags(flags), (uint16_t)length,
				     (uint32_t)length, operation->tag,	       operation->data};
	weft_link_publish(link, length, flags & FI_MORE, NULL);
	peer->credit -= weft_wire_cost(length);

	if (weft_unlikely(flags & FI_MORE))
		endpoint->engine->corked |= !weft_link_is_local(link);
	else
		weft_engine_uncork(endpoint->engine);
	if (reported) {
		struct fi_cq_tagged_entry entry = entry_for(flags, operation->context);

		reporter->queue->unreserved--;
		weft_completions_push(reporter->queue, &entry, FI_ADDR_NOTAVAIL);
	}
	weft_report_count(reporter);
	return true;
}

ssize_t weft_send(struct weft_endpoint *endpoint, const struct weft_operation *send)
{
	struct weft_peer *peer = weft_peer_named(endpoint, send->address);

	if (weft_likely(peer && send->count == 1) && send_short(endpoint, peer, send))
		return 0;
	return send_by_request(endpoint, send);
}
