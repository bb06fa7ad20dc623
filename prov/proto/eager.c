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
					   weft_session_caps(request->session)->segment_size);
	return header;
}

enum weft_progress weft_eager_send(struct weft_send *send, struct weft_credit *credit)
{
	struct weft_request *request = &send->request;
	struct weft_session *session = request->session;
	uint64_t level = request->flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE);
	bool awaits_nic =
		level == FI_TRANSMIT_COMPLETE && !weft_session_caps(session)->commit_delivers;
	bool last;

	if (!weft_session_check_peer(session, level))
		return WEFT_WAIT;
	do {
		struct weft_header header = next_header(send);

		last = send->sent + header.length == request->buffer.length;
		if (!weft_session_try_segment(session, &header, &request->buffer, send->sent,
					      last && awaits_nic ? &request->completion : NULL))
			return WEFT_NO_ROOM;
		if (!send->sent)
			credit->balance -= weft_wire_cost(request->buffer.length);
		send->sent += header.length;
		request->left = true;
	} while (!last);

	weft_session_count_sent(session, FI_WEFT_EAGER, request->buffer.length);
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

static void finish(struct weft_session *session, struct weft_reassembly *reassembly,
		   struct weft_acks *acks, struct weft_receive *late)
{
	reassembly->received = 0;
	if (reassembly->receive)
		weft_receive_finish(reassembly->receive, weft_session_source(session),
				    &reassembly->envelope, WEFT_SUCCESS);
	else if (late)
		weft_message_deliver(reassembly->message, late);
	else if (reassembly->message)
		weft_message_keep(reassembly->message);
	if (reassembly->wants_ack)
		weft_ack(session, acks);
}

bool weft_eager_on_segment(struct weft_session *session, struct weft_reassembly *reassembly,
			   struct weft_acks *acks, const void *payload, size_t length)
{
	size_t missing = reassembly->envelope.length - reassembly->received;
	struct weft_receive *late = NULL;

	if (length > missing)
		return false;
	/* A receive may have been posted while the segments were coming. */
	if (length == missing && reassembly->received && reassembly->message &&
	    !weft_receive_match(weft_session_source(session), &reassembly->envelope, &late))
		return weft_session_out_of_memory(session);
	store(reassembly, payload, length);
	if (length == missing)
		finish(session, reassembly, acks, late);
	return true;
}

/* Finds a receive, or else a buffer. A datagram beyond the budget gets neither. */
static bool find_place(struct weft_source *source, struct weft_reassembly *reassembly,
		       bool may_drop)
{
	const struct weft_budget *budget = weft_session_ep(&source->session)->budget;

	reassembly->message = NULL;
	if (!weft_receive_match(source, &reassembly->envelope, &reassembly->receive))
		return false;
	if (reassembly->receive ||
	    (may_drop && !weft_budget_can_hold(budget, reassembly->envelope.length)))
		return true;
	reassembly->message = weft_message_create(source, &reassembly->envelope);
	return reassembly->message;
}

bool weft_eager_on_first(struct weft_session *session, struct weft_reassembly *reassembly,
			 struct weft_credit *credit, struct weft_acks *acks,
			 const struct weft_header *header, const void *payload)
{
	size_t length = header->word;

	if (length > WEFT_EAGER_MAX || header->length > length || (length && !header->length) ||
	    credit->granted < weft_credit_needed(credit->rationing, length))
		return false;
	reassembly->envelope = weft_envelope_of(header, length);
	reassembly->wants_ack = header->flags & WEFT_WANTS_ACK;
	if (!find_place(weft_session_source(session), reassembly, credit->unmetered))
		return weft_session_out_of_memory(session);
	weft_session_charge(session, credit, weft_wire_cost(length));
	weft_session_count_received(session, FI_WEFT_EAGER, length);
	return weft_eager_on_segment(session, reassembly, acks, payload, header->length);
}

void weft_eager_on_down(struct weft_session *session, struct weft_reassembly *reassembly,
			struct weft_failure failure)
{
	if (!reassembly->received)
		return;
	reassembly->received = 0;
	if (reassembly->receive)
		weft_receive_finish(reassembly->receive, weft_session_source(session),
				    &reassembly->envelope, failure);
	else if (reassembly->message)
		weft_message_free(reassembly->message);
}

void weft_eager_skip_rest(struct weft_session *session, struct weft_reassembly *reassembly,
			  struct weft_failure failure)
{
	if (!reassembly->received || !reassembly->receive)
		return;
	weft_receive_finish(reassembly->receive, weft_session_source(session),
			    &reassembly->envelope, failure);
	reassembly->receive = NULL;
}

/* A receive that cannot give its bytes back goes on waiting for the rest. */
static void free_receive(struct weft_session *session, struct weft_reassembly *reassembly,
			 struct weft_failure failure)
{
	const struct weft_iov *buffer = &reassembly->receive->buffer;

	if (buffer->on_device || buffer->length < reassembly->received)
		return;
	reassembly->message =
		weft_message_create(weft_session_source(session), &reassembly->envelope);
	if (!reassembly->message)
		return;
	weft_iov_read(buffer, 0, reassembly->message->bytes, reassembly->received);
	weft_eager_skip_rest(session, reassembly, failure);
}

/* The send of a message that wants an acknowledgement fails now, so that must not be delivered. */
void weft_eager_on_expiry(struct weft_session *session, struct weft_reassembly *reassembly,
			  struct weft_failure failure)
{
	size_t received = reassembly->received;

	if (received && reassembly->wants_ack) {
		weft_eager_on_down(session, reassembly, failure);
		*reassembly = (struct weft_reassembly){.envelope = reassembly->envelope,
						       .received = received};
	} else if (received && reassembly->receive) {
		free_receive(session, reassembly, failure);
	}
}

/* It was paid for in its own generation. */
bool weft_eager_on_stale(struct weft_session *session, struct weft_reassembly *reassembly,
			 const struct weft_header *header, const void *payload)
{
	if (!(header->flags & WEFT_WANTS_ACK))
		return weft_eager_on_first(session, reassembly,
					   &(struct weft_credit){.granted = INT32_MAX}, NULL,
					   header, payload);
	*reassembly = (struct weft_reassembly){.envelope = weft_envelope_of(header, header->word)};
	return weft_eager_on_segment(session, reassembly, NULL, payload, header->length);
}
