/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/proto/rndv.h"

/* A message that comes this way only for want of credit is not worth registering. */
#define MIN_DIRECT (16 * WEFT_KIB)

/* Such a message that is no longer than this travels with its RTS, in case it can be taken at once.
 */
#define MAX_ENCLOSED WEFT_INJECT_SIZE

union payload {
	struct weft_wire_buffer description;
	struct {
		weft_handle handle;
		char bytes[MAX_ENCLOSED];
	} enclosure;
};

static struct weft_header describe(const struct weft_send *send, union payload *payload)
{
	const struct weft_request *request = &send->request;
	struct weft_header header = {.type = WEFT_RTS,
				     .flags = weft_wire_flags(request->flags),
				     .first = send->tag,
				     .second = request->data};

	if (request->buffer.length > MAX_ENCLOSED || request->buffer.on_device ||
	    request->flags & FI_MATCH_COMPLETE) {
		header.length = (uint16_t)weft_bulk_describe(send->bulk, &payload->description);
		return header;
	}
	header.type = WEFT_EAGER_RTS;
	header.length = (uint16_t)(sizeof(weft_handle) + request->buffer.length);
	payload->enclosure.handle = weft_pool_handle(send->bulk);
	weft_iov_read(&request->buffer, 0, payload->enclosure.bytes, request->buffer.length);
	return header;
}

enum weft_progress weft_rndv_send(struct weft_send *send)
{
	struct weft_request *request = &send->request;
	struct weft_source *peer = weft_session_source(request->session);
	union payload payload;

	if (!send->bulk)
		send->bulk = weft_bulk_offer(request->session, &peer->bulk, &request->buffer,
					     request->buffer.length < MIN_DIRECT &&
							     !request->buffer.on_device
						     ? NULL
						     : &request->descs,
					     &request->completion);
	if (!send->bulk) {
		weft_complete(&request->completion, WEFT_NO_RESOURCES);
		return WEFT_DONE;
	}
	struct weft_header header = describe(send, &payload);
	if (!weft_session_try_send(request->session, &header, &payload, NULL))
		return WEFT_NO_ROOM;
	peer->records.balance--;
	weft_session_count_sent(request->session, FI_WEFT_RENDEZVOUS, request->buffer.length);
	weft_request_announce(request);
	return WEFT_DONE;
}

/* An RTS is also the chance to raise a sender's ration, or to give it a window. */
static void charge(struct weft_source *source, size_t length)
{
	struct weft_session *session = &source->session;

	weft_records_charge(&source->records, weft_session_ep(session)->budget);
	weft_session_charge(session, &source->credit, 0);
	weft_source_refill(source);
	weft_session_count_received(session, FI_WEFT_RENDEZVOUS, length);
}

static bool keep_record(struct weft_source *source, const struct weft_envelope *envelope,
			const struct weft_remote_buffer *remote, const void *payload, size_t length)
{
	struct weft_message *record =
		weft_message_create_record(source, envelope, remote, payload, length);

	if (!record)
		return weft_session_out_of_memory(&source->session);
	weft_message_keep(record);
	charge(source, envelope->length);
	return true;
}

bool weft_rndv_on_rts(struct weft_source *source, const struct weft_header *header,
		      const void *payload)
{
	struct weft_remote_buffer remote;
	struct weft_receive *receive;

	if (!source->records.granted ||
	    !weft_wire_decode_buffer(payload, header->length, &remote) || remote.is_pushed)
		return false;
	struct weft_envelope envelope = weft_envelope_of(header, remote.length);
	if (!weft_receive_match(source, &envelope, &receive))
		return weft_session_out_of_memory(&source->session);
	if (!receive)
		return keep_record(source, &envelope, &remote, payload, header->length);
	charge(source, envelope.length);
	weft_receive_get(receive, source, &envelope, &remote);
	return true;
}

/* Returns false unless the bytes have found a place. */
static bool take_enclosure(struct weft_source *source, const struct weft_envelope *envelope,
			   struct weft_receive *receive, const char *bytes)
{
	if (receive) {
		weft_receive_write(receive, 0, bytes, envelope->length);
		weft_receive_finish(receive, source, envelope, WEFT_SUCCESS);
		return true;
	}
	struct weft_message *message =
		weft_budget_has_spare(weft_session_ep(&source->session)->budget,
				      weft_wire_cost(envelope->length))
			? weft_message_create(source, envelope)
			: NULL;
	if (!message)
		return false;
	weft_copy(message->bytes, bytes, envelope->length);
	weft_message_keep(message);
	return true;
}

bool weft_rndv_on_eager_rts(struct weft_source *source, const struct weft_header *header,
			    const void *payload)
{
	struct weft_remote_buffer remote = {.length = header->length - sizeof(weft_handle)};
	struct weft_envelope envelope = weft_envelope_of(header, remote.length);
	struct weft_receive *receive;

	if (!source->records.granted || remote.length > MAX_ENCLOSED)
		return false;
	memcpy(&remote.handle, payload, sizeof(remote.handle));
	if (!weft_receive_match(source, &envelope, &receive))
		return weft_session_out_of_memory(&source->session);
	if (!take_enclosure(source, &envelope, receive,
			    (const char *)payload + sizeof(weft_handle)))
		return keep_record(source, &envelope, &remote, payload, sizeof(weft_handle));
	charge(source, envelope.length);
	weft_bulk_send_ats(&source->session, remote.handle, WEFT_CAUSE_NONE);
	return true;
}
