/* SPDX-License-Identifier: BSD-2-Clause */
/* Posted receives, and messages that no receive has matched yet. */
#ifndef WEFT_ENGINE_RECEIVE_H
#define WEFT_ENGINE_RECEIVE_H

#include "peer.h"
#include "pins.h"

struct weft_receive {
	struct weft_posted posted;
	struct weft_endpoint *endpoint;
	uint64_t flags;
	void *context;
	struct weft_receive *whole; /* Of a part of a multi-receive buffer; NULL otherwise. */
	struct weft_vector buffer;
	struct weft_offers offers;

	/* Each message in a multi-receive buffer gets a receive of its own, for its part. */
	size_t used, open_parts; /* Of a whole. */
	bool retired; /* It takes no more messages, and ends with its last part... */
	struct weft_failure ending; /* ...in this way. */
};

struct weft_message {
	union {
		struct weft_arrived arrived;
		struct { /* Takes the place of the queue's links. */
			struct weft_list node;
			void *context;
		} claim;
	};
	uint64_t data;
	size_t length;
	uint32_t flags; /* The envelope's. */
	uint32_t epoch : 31; /* An announcement is void once its link has ended. */
	uint32_t announced : 1;
	alignas(uint64_t) char bytes[]; /* The message, or a struct weft_remote_buffer. */
};

_Static_assert(sizeof(struct weft_message) <= WEFT_MESSAGE_HEAD, "credit covers a message's head");

#define WEFT_EPOCH_MASK 0x7fffffffU

/* posting.c */

/* What a receive from the application selects. It adds no reference to the source. */
int weft_receive_selector(struct weft_endpoint *endpoint, const struct weft_operation *operation,
			  struct weft_selector *selector);

/* A receive that has its completion reserved, but is not posted. */
int weft_receive_create(struct weft_endpoint *endpoint, const struct weft_operation *operation,
			struct weft_receive **receive);

/* receive.c */

/* Gives a multi-receive buffer that has just been posted the messages that were waiting. */
void weft_receive_fill(struct weft_matcher *matcher, struct weft_receive *whole);

/* Reports a receive that is not posted, and frees it. A long message is reported as truncated. */
void weft_receive_finish(struct weft_receive *receive, struct weft_peer *source,
			 const struct weft_envelope *envelope, struct weft_failure failure);

/* Moves an announced message into a receive that is not posted, and then finishes that. */
void weft_receive_pull(struct weft_receive *receive, struct weft_peer *source,
		       const struct weft_envelope *envelope,
		       const struct weft_remote_buffer *remote);

/*
 * Finds the receive for a message, and takes it out of the queue; *receive is NULL if there is
 * none. Returns false without memory.
 */
bool weft_receive_match(struct weft_peer *source, const struct weft_envelope *envelope,
			struct weft_receive **receive);

/* Gives a receive from shared queues to the member whose message it takes. False without memory. */
bool weft_receive_assign(struct weft_receive *receive, struct weft_endpoint *member);
void weft_receive_cancel(struct weft_endpoint *endpoint, void *context);

/* Ends the posted receives that name this source, or all of them if it is NULL. */
void weft_receive_fail_posted(struct weft_endpoint *endpoint, const struct weft_peer *source,
			      struct weft_failure failure);

WEFT_INLINE void weft_receive_unpost(struct weft_matcher *matcher, struct weft_receive *receive)
{
	weft_match_remove_posted(matcher, &receive->posted);
	if (receive->posted.selector.source)
		weft_peer_release(receive->posted.selector.source);
}

WEFT_INLINE struct fi_cq_tagged_entry weft_receive_entry(void *context,
							 const struct weft_envelope *envelope)
{
	return (struct fi_cq_tagged_entry){.op_context = context,
					   .flags = FI_RECV | envelope->flags,
					   .len = envelope->length,
					   .data = envelope->data,
					   .tag = envelope->tag};
}

/* message.c */

/* A message with room for its bytes or its announcement, charged to the budget but in no queue. */
struct weft_message *weft_message_create(struct weft_peer *source,
					 const struct weft_envelope *envelope, bool announced);
void weft_message_free(struct weft_message *message);

/* Hands a message that is in no queue to a receive, or to nobody if that is NULL, and frees it. */
void weft_message_deliver(struct weft_message *message, struct weft_receive *receive);

/* Frees the messages that came to this endpoint, also from shared queues. */
void weft_message_discard_all(struct weft_endpoint *endpoint);

#endif
