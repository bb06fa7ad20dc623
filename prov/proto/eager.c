/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/proto/eager.h"

static struct weft_header next_header(const struct weft_send *send)
{
	const struct weft_request *request = &send->request;
	struct weft_header header = {.type = WEFT_SEGMENT};

	if (!send->sent) {
		header = weft_eager_header(request->flags, send->tag, request->data,
					   request->buffer.length);
		header.flags |= request->flags & FI_DELIVERY_COMPLETE ? WEFT_WANTS_ACK : 0;
	}
	header.length = (uint16_t)weft_min(request->buffer.length - send->sent,
					   weft_conn_caps(request->conn)->segment_size);
	return header;
}

enum weft_progress weft_eager_send(struct weft_send *send, struct weft_credit *credit)
{
	struct weft_request *request = &send->request;
	struct weft_conn *conn = request->conn;
	uint64_t level = request->flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE);
	bool awaits_nic = level == FI_TRANSMIT_COMPLETE && !weft_conn_caps(conn)->commit_delivers;
	bool last;

	if (!weft_conn_check_peer(conn, level))
		return WEFT_WAIT;
	do {
		struct weft_header header = next_header(send);

		last = send->sent + header.length == request->buffer.length;
		if (!weft_conn_try_segment(conn, &header, &request->buffer, send->sent,
					   last && awaits_nic ? &request->completion : NULL))
			return WEFT_NO_ROOM;
		if (!send->sent)
			credit->balance -= weft_wire_cost(request->buffer.length);
		send->sent += header.length;
		request->left = true;
	} while (!last);

	weft_conn_count_sent(conn, FI_WEFT_EAGER, request->buffer.length);
	if (level & FI_DELIVERY_COMPLETE)
		weft_request_send_off(request, WEFT_Q_UNACKED);
	else if (awaits_nic)
		weft_request_send_off(request, WEFT_Q_OUTSTANDING);
	else
		weft_complete(&request->completion, WEFT_SUCCESS);
	return WEFT_DONE;
}

static void store(struct weft_reassembly *reassembly, const void *payload, size_t length)
{
	if (reassembly->receive)
		weft_receive_write(reassembly->receive, reassembly->received, payload, length);
	else if (reassembly->message)
		weft_copy(reassembly->message->bytes + reassembly->received, payload, length);
	reassembly->received += length;
}

static void finish(struct weft_conn *conn, struct weft_reassembly *reassembly,
		   struct weft_acks *acks, struct weft_receive *late)
{
	reassembly->received = 0;
	if (reassembly->receive)
		weft_receive_finish(reassembly->receive, weft_conn_source(conn),
				    &reassembly->envelope, WEFT_SUCCESS);
	else if (late)
		weft_message_deliver(reassembly->message, late);
	else if (reassembly->message)
		weft_message_keep(reassembly->message);
	if (reassembly->wants_ack)
		weft_ack(conn, acks);
}

bool weft_eager_on_segment(struct weft_conn *conn, struct weft_reassembly *reassembly,
			   struct weft_acks *acks, const void *payload, size_t length)
{
	size_t missing = reassembly->envelope.length - reassembly->received;
	struct weft_receive *late = NULL;

	if (length > missing)
		return false;
	/* A receive may have been posted while the segments were coming. */
	if (length == missing && reassembly->received && reassembly->message &&
	    !weft_receive_match(weft_conn_source(conn), &reassembly->envelope, &late))
		return weft_conn_out_of_memory(conn);
	store(reassembly, payload, length);
	if (length == missing)
		finish(conn, reassembly, acks, late);
	return true;
}

/* Finds a receive, or else a buffer. A datagram beyond the budget gets neither. */
static bool find_place(struct weft_source *source, struct weft_reassembly *reassembly,
		       bool may_drop)
{
	const struct weft_budget *budget = weft_conn_ep(&source->conn)->budget;

	reassembly->message = NULL;
	if (!weft_receive_match(source, &reassembly->envelope, &reassembly->receive))
		return false;
	if (reassembly->receive ||
	    (may_drop && !weft_budget_can_hold(budget, reassembly->envelope.length)))
		return true;
	reassembly->message = weft_message_create(source, &reassembly->envelope);
	return reassembly->message;
}

bool weft_eager_on_first(struct weft_conn *conn, struct weft_reassembly *reassembly,
			 struct weft_credit *credit, struct weft_acks *acks,
			 const struct weft_header *header, const void *payload)
{
	size_t length = header->word;

	if (length > WEFT_EAGER_MAX || header->length > length || (length && !header->length) ||
	    credit->granted <= 0)
		return false;
	reassembly->envelope = weft_envelope_of(header, length);
	reassembly->wants_ack = header->flags & WEFT_WANTS_ACK;
	if (!find_place(weft_conn_source(conn), reassembly, credit->unmetered))
		return weft_conn_out_of_memory(conn);
	weft_conn_charge(conn, credit, weft_wire_cost(length));
	weft_conn_count_received(conn, FI_WEFT_EAGER, length);
	return weft_eager_on_segment(conn, reassembly, acks, payload, header->length);
}

void weft_eager_on_down(struct weft_conn *conn, struct weft_reassembly *reassembly,
			struct weft_failure failure)
{
	if (!reassembly->received)
		return;
	reassembly->received = 0;
	if (reassembly->receive)
		weft_receive_finish(reassembly->receive, weft_conn_source(conn),
				    &reassembly->envelope, failure);
	else if (reassembly->message)
		weft_message_free(reassembly->message);
}

void weft_eager_skip_rest(struct weft_conn *conn, struct weft_reassembly *reassembly,
			  struct weft_failure failure)
{
	if (!reassembly->received || !reassembly->receive)
		return;
	weft_receive_finish(reassembly->receive, weft_conn_source(conn), &reassembly->envelope,
			    failure);
	reassembly->receive = NULL;
}

void weft_eager_on_lapse(struct weft_conn *conn, struct weft_reassembly *reassembly,
			 struct weft_failure failure)
{
	weft_eager_skip_rest(conn, reassembly, failure);
	reassembly->wants_ack = false;
}

/* It was paid for in its own era, and nobody awaits its acknowledgement any more. */
bool weft_eager_on_stale(struct weft_conn *conn, struct weft_reassembly *reassembly,
			 const struct weft_header *header, const void *payload)
{
	struct weft_header plain = *header;

	plain.flags &= (uint8_t)~WEFT_WANTS_ACK;
	return weft_eager_on_first(conn, reassembly, &(struct weft_credit){.granted = INT32_MAX},
				   NULL, &plain, payload);
}
