/* SPDX-License-Identifier: BSD-2-Clause */
/* The eager protocol: a message travels at once, in one packet or in segments, against credit. */
#pragma once

#include "weft/proto/ack.h"
#include "weft/proto/receive.h"

/* The message that is coming in segments: into a receive, a buffer of ours, or nowhere. */
struct weft_reassembly {
	struct weft_envelope envelope;
	struct weft_receive *receive;
	struct weft_message *message;
	size_t received; /* 0 between messages. */
	bool wants_ack;
};

enum weft_progress weft_eager_send(struct weft_send *send, struct weft_credit *credit);

bool weft_eager_on_first(struct weft_session *session, struct weft_reassembly *reassembly,
			 struct weft_credit *credit, struct weft_acks *acks,
			 const struct weft_header *header, const void *payload);
bool weft_eager_on_segment(struct weft_session *session, struct weft_reassembly *reassembly,
			   struct weft_acks *acks, const void *payload, size_t length);

/* Ends the message that was coming in when its lane went down. */
void weft_eager_on_down(struct weft_session *session, struct weft_reassembly *reassembly,
			struct weft_failure failure);

/* Fails the receive that is being filled, if there is one, and drops the rest of its message. */
void weft_eager_skip_rest(struct weft_session *session, struct weft_reassembly *reassembly,
			  struct weft_failure failure);

/* The rest of a message may come after expiry, but no receive need wait for it that long. */
void weft_eager_on_expiry(struct weft_session *session, struct weft_reassembly *reassembly,
			  struct weft_failure failure);

/* As weft_eager_on_first, for a message that was sent before expiry. */
bool weft_eager_on_stale(struct weft_session *session, struct weft_reassembly *reassembly,
			 const struct weft_header *header, const void *payload);

WEFT_INLINE struct weft_header weft_eager_header(uint64_t flags, uint64_t tag, uint64_t data,
						 size_t length)
{
	return (struct weft_header){.type = WEFT_EAGER,
				    .flags = weft_wire_flags(flags),
				    .length = (uint16_t)length,
				    .word = (uint32_t)length,
				    .first = tag,
				    .second = data};
}

/* Takes a whole message that fits the first buffer of a plain receive. False for all else. */
WEFT_INLINE bool weft_eager_on_short(struct weft_source *source, struct weft_credit *credit,
				     const struct weft_header *header, const void *payload)
{
	struct weft_base_ep *ep = weft_session_ep(&source->session);
	struct weft_envelope envelope = weft_envelope_of(header, header->length);
	struct weft_matcher *matcher = weft_matcher_for(ep, envelope.flags);
	int32_t granted = credit->granted - weft_wire_cost(envelope.length);

	if (header->type != WEFT_EAGER || header->word != header->length ||
	    header->flags & WEFT_WANTS_ACK || granted <= credit->refill_at)
		return false;
	struct weft_posted *posted = weft_match_find_posted(matcher, envelope.tag, source);
	if (!posted)
		return false;
	struct weft_receive *receive = WEFT_CONTAINER(posted, struct weft_receive, posted);
	if (weft_unlikely(envelope.length > receive->buffer.iov[0].iov_len ||
			  receive->flags & (FI_MULTI_RECV | FI_SOURCE_ERR | WEFT_SHARED_RECEIVE |
					    WEFT_INDEXED_RECEIVE | WEFT_DEVICE_RECEIVE)))
		return false;

	credit->granted = granted;
	weft_copy(receive->buffer.iov[0].iov_base, payload, envelope.length);
	struct fi_cq_tagged_entry entry = weft_receive_entry(receive->context, &envelope);
	weft_report_success(&ep->report.receive, receive->flags, &entry, weft_source_index(source));
	weft_receive_unlink(matcher, receive);
	weft_pool_push(&ep->pools->of[WEFT_POOL_RECEIVES], receive);
	return true;
}
