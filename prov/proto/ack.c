/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/proto/ack.h"

#include "weft/proto/buffer.h"

static uint32_t take_owed(struct weft_acks *acks)
{
	uint32_t count = acks->owed;

	acks->owed = 0;
	weft_list_remove(&acks->pending.node);
	return count;
}

static enum weft_progress send_acks(struct weft_session *session, struct weft_pending *pending)
{
	uint32_t count = take_owed(WEFT_CONTAINER(pending, struct weft_acks, pending));

	weft_session_control(session, &(struct weft_header){.type = WEFT_ACK, .word = count}, NULL);
	return WEFT_DONE;
}

static void drop_acks(WEFT_UNUSED struct weft_session *session, struct weft_pending *pending,
		      WEFT_UNUSED struct weft_failure failure)
{
	take_owed(WEFT_CONTAINER(pending, struct weft_acks, pending));
}

void weft_acks_init(struct weft_acks *acks)
{
	*acks = (struct weft_acks){.pending = {.progress = send_acks, .cancel = drop_acks}};
	weft_list_init(&acks->pending.node);
}

void weft_ack(struct weft_session *session, struct weft_acks *acks)
{
	if (!acks->owed++)
		weft_session_enqueue(session, WEFT_Q_ACK, &acks->pending);
	weft_session_schedule(session);
}

void weft_reply(struct weft_session *session, struct weft_acks *acks, enum weft_cause cause,
		const void *result, size_t length)
{
	struct weft_header header = {.type = WEFT_REPLY,
				     .length = (uint16_t)length,
				     .word = take_owed(acks),
				     .second = weft_wire_encode_refusal(cause)};

	weft_session_control(session, &header, result);
}

static struct weft_request *oldest_unacked(const struct weft_session *session)
{
	return weft_request_of(weft_session_oldest(session, WEFT_Q_UNACKED));
}

bool weft_on_ack(struct weft_session *session, uint32_t count)
{
	for (; count; count--) {
		struct weft_request *request = oldest_unacked(session);

		if (!request || request->flags & FI_READ)
			return false;
		weft_complete(&request->completion, WEFT_SUCCESS);
	}
	return true;
}

bool weft_on_reply(struct weft_session *session, const struct weft_header *header,
		   const void *payload)
{
	struct weft_request *request =
		weft_on_ack(session, header->word) ? oldest_unacked(session) : NULL;
	struct weft_failure failure;

	if (!request || !weft_wire_decode_refusal(header->second, &failure))
		return false;
	if (!failure.error) {
		if (!(request->flags & FI_READ) || header->length != request->buffer.length)
			return false;
		if (!request->orphaned)
			failure = weft_buffer_write(weft_session_ep(session), &request->buffer, 0,
						    payload, header->length);
	}
	weft_complete(&request->completion, failure);
	return true;
}
