/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/proto/rndv.h"

/* A message that comes this way only for want of credit is not worth registering. */
#define MIN_DIRECT (16 * WEFT_KIB)

enum weft_progress weft_rndv_send(struct weft_send *send, struct weft_bulk *bulk)
{
	struct weft_request *request = &send->request;
	struct weft_header header = {.type = WEFT_RTS,
				     .flags = weft_wire_flags(request->flags),
				     .first = send->tag,
				     .second = request->data};
	struct weft_wire_buffer description;

	if (!send->bulk)
		send->bulk = weft_bulk_offer(request->conn, bulk, &request->buffer,
					     request->buffer.length < MIN_DIRECT &&
							     !request->buffer.on_device
						     ? NULL
						     : &request->descs,
					     &request->completion);
	if (!send->bulk) {
		weft_complete(&request->completion, WEFT_NO_RESOURCES);
		return WEFT_DONE;
	}
	header.length = (uint16_t)weft_bulk_describe(send->bulk, &description);
	if (!weft_conn_try_send(request->conn, &header, &description, NULL))
		return WEFT_NO_ROOM;
	weft_conn_count_sent(request->conn, FI_WEFT_RENDEZVOUS, request->buffer.length);
	weft_request_announce(request);
	return WEFT_DONE;
}

bool weft_rndv_on_rts(struct weft_conn *conn, struct weft_bulk *bulk, struct weft_credit *credit,
		      const struct weft_header *header, const void *payload)
{
	struct weft_source *source = weft_conn_source(conn);
	struct weft_receive *receive;
	struct weft_rts rts;

	if (!weft_wire_decode_buffer(payload, header->length, &rts.remote) || rts.remote.is_pushed)
		return false;
	rts.bulk = bulk;
	struct weft_envelope envelope = weft_envelope_of(header, rts.remote.length);
	if (!weft_receive_match(source, &envelope, &receive))
		return weft_conn_out_of_memory(conn);
	struct weft_message *message =
		receive ? NULL : weft_message_create(source, &envelope, &rts);
	if (!receive && !message)
		return weft_conn_out_of_memory(conn);
	/* It costs nothing, but is the chance to give a starved sender credit again. */
	weft_conn_charge(conn, credit, 0);
	weft_conn_count_received(conn, FI_WEFT_RENDEZVOUS, rts.remote.length);
	if (receive)
		weft_receive_get(receive, source, &envelope, &rts);
	else
		weft_message_keep(message);
	return true;
}
