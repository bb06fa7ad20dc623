/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The initiator's half of one-sided operations. They queue with the sends, and each completes when
 * the target's memory has been read or written, so that a refusal always becomes an error entry.
 */
#include "channel.h"
#include "pull.h"
#include "send.h"
#include "weft/log.h"

static bool returns_data(const struct weft_send *send)
{
	return send->flags & FI_READ;
}

static int check_targets(const struct weft_access_operation *access, size_t length)
{
	size_t total = 0;

	for (size_t i = 0; i < access->target_count; i++)
		if (__builtin_add_overflow(total, access->targets[i].length, &total))
			return weft_refuse(FI_EMSGSIZE, FI_LOG_EP_DATA,
					   "the remote lengths overflow");
	return total == length
		       ? 0
		       : weft_refuse(FI_EINVAL, FI_LOG_EP_DATA,
				     "the local buffers have %zu bytes, and the remote ones %zu",
				     length, total);
}

ssize_t weft_access(struct weft_endpoint *endpoint, const struct weft_access_operation *access)
{
	const struct weft_operation *local = &access->local;
	struct weft_send *send;
	struct weft_vector buffer;
	int status = weft_vector_init(&buffer, local->iov, local->count);

	if (!status)
		status = check_targets(access, buffer.length);
	if (!status)
		status = weft_send_create(endpoint, local, &buffer, &send);
	if (status)
		return status;
	memcpy(send->targets, access->targets, access->target_count * sizeof(*send->targets));
	send->terms =
		(struct weft_access_terms){(uint8_t)access->target_count, (uint8_t)access->datatype,
					   (uint8_t)access->op, returns_data(send)};
	send->is_long = buffer.length > WEFT_SHORT_ACCESS;
	/* An atomic's buffer is for its results, so what it carries is always kept apart. */
	if (local->flags & FI_ATOMIC)
		return weft_send_submit(send, access->operands, 2);
	return weft_send_submit(send, &buffer, local->flags & FI_INJECT ? 1 : 0);
}

static struct weft_header header_for(const struct weft_send *send, enum weft_packet_type type,
				     size_t body_length)
{
	struct weft_header header = {
		.type = type,
		.flags = weft_wire_flags(send->flags),
		.length = (uint16_t)(send->terms.span_count * sizeof(*send->targets) + body_length),
		.first = weft_pool_handle(send),
		.second = send->data};

	memcpy(&header.word, &send->terms, sizeof(header.word));
	return header;
}

static bool start_short(struct weft_send *send)
{
	struct weft_link *link = send->peer->link;
	enum weft_packet_type type = send->flags & FI_ATOMIC ? WEFT_ATOMIC
				     : returns_data(send)    ? WEFT_READ
							     : WEFT_WRITE;
	size_t body_length = send->copy		  ? send->copy_length
			     : type == WEFT_WRITE ? send->buffer.length
						  : 0;
	struct weft_header header = header_for(send, type, body_length);
	struct weft_packet packet;
	char *body;

	if (!weft_link_reserve(link, header.length, &packet))
		return false;
	*packet.header = header;
	body = mempcpy(packet.payload, send->targets, header.length - body_length);
	if (send->copy)
		weft_copy(body, send->copy, body_length);
	else
		weft_vector_read(&send->buffer, 0, body, body_length);
	weft_link_publish(link, header.length, true, NULL);
	weft_send_move(send, WEFT_SEND_AWAITS_ACK, &send->peer->unacknowledged_sends);
	return true;
}

void weft_access_ask_target(struct weft_send *send)
{
	char payload[sizeof(send->targets) + sizeof(struct weft_wire_buffer)];
	struct weft_wire_buffer source;
	bool reading = returns_data(send);
	size_t body_length = reading ? 0 : weft_announce_describe(send, &source);
	struct weft_header header =
		header_for(send, reading ? WEFT_LONG_READ : WEFT_LONG_WRITE, body_length);

	memcpy(mempcpy(payload, send->targets, header.length - body_length), &source, body_length);
	weft_send_move(send, reading ? WEFT_SEND_AWAITS_OFFER : WEFT_SEND_ANNOUNCED,
		       &send->peer->parked_sends);
	weft_outbox_control(send->peer, &header, payload);
}

bool weft_access_start(struct weft_send *send)
{
	if (!send->is_long)
		return start_short(send);
	if (!weft_direct_start(send))
		weft_access_ask_target(send);
	/* A request that had to queue must not be overtaken. */
	return weft_list_empty(&send->peer->controls);
}

static void on_read(struct weft_peer *peer, const struct weft_landing *landing,
		    struct weft_failure failure)
{
	(void)peer;
	weft_send_finish(landing->owner, failure);
}

bool weft_access_on_offer(struct weft_peer *peer, const struct weft_header *header,
			  const void *payload)
{
	struct weft_send *send = weft_send_resolve(peer, header->first, WEFT_SEND_AWAITS_OFFER);
	struct weft_remote_buffer source;

	if (!send || !weft_wire_decode_buffer(payload, header->length, &source) ||
	    source.length != send->buffer.length)
		return false;
	weft_pins_drop(&send->pins);
	send->state = WEFT_SEND_PULLING;
	weft_pull_start(peer,
			&(struct weft_landing){.buffer = &send->buffer,
					       .offers = &send->offers,
					       .finish = on_read,
					       .owner = send},
			&source);
	return true;
}

static struct weft_send *oldest_unacknowledged(struct weft_peer *peer)
{
	return WEFT_LIST_FIRST(&peer->unacknowledged_sends, struct weft_send, node);
}

bool weft_access_on_ack(struct weft_peer *peer, uint32_t count)
{
	for (; count; count--) {
		struct weft_send *send = oldest_unacknowledged(peer);

		if (!send || returns_data(send))
			return false;
		weft_send_finish(send, (struct weft_failure){0});
	}
	return true;
}

bool weft_access_on_reply(struct weft_peer *peer, const struct weft_header *header,
			  const void *payload)
{
	struct weft_send *send =
		weft_access_on_ack(peer, header->word) ? oldest_unacknowledged(peer) : NULL;
	struct weft_failure failure;

	if (!send || !weft_wire_decode_refusal(header->second, &failure))
		return false;
	if (!failure.error && (!returns_data(send) || header->length != send->buffer.length))
		return false;
	if (!failure.error)
		weft_vector_write(&send->buffer, 0, payload, header->length);
	weft_send_finish(send, failure);
	return true;
}
