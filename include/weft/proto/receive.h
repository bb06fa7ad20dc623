/* SPDX-License-Identifier: BSD-2-Clause */
/* Posted receives, and unexpected messages: those that no receive has matched yet. */
#pragma once

#include <stdalign.h>

#include "weft/proto/bulk.h"

/* What a receive completion says about a message, besides its source. */
struct weft_envelope {
	uint64_t tag, data;
	size_t length;
	uint64_t flags; /* FI_MSG or FI_TAGGED, and FI_REMOTE_CQ_DATA. */
};

struct weft_receive {
	union {
		struct weft_posted posted;
		struct { /* Once it has matched an RTS. */
			struct weft_completion completion;
			struct weft_envelope envelope;
			struct weft_source *source;
		} matched;
	};
	struct weft_base_ep *ep;
	uint64_t flags;
	void *context;
	struct weft_receive *whole; /* Of a part of a multi-receive buffer; NULL otherwise. */
	struct weft_iov buffer;
	struct weft_descs descs;
	struct weft_index_node by_context, by_source; /* With WEFT_INDEXED_RECEIVE. */

	/* Each message in a multi-receive buffer gets a receive of its own, for its part. */
	size_t used, open_parts; /* Of a whole. */
	bool retired; /* It takes no more messages, and ends with its last part... */
	struct weft_failure ending; /* ...in this way. */

	struct weft_failure copy_failure; /* With WEFT_DEVICE_RECEIVE. */
};

/* What follows a message's head. */
enum weft_message_kind {
	WEFT_KEPT_BYTES,
	WEFT_KEPT_RECORD, /* The handle of its sender's offer. */
	WEFT_KEPT_DESCRIPTION, /* The whole payload of its RTS, which starts with that handle. */
};

#define WEFT_MESSAGE_EPOCHS ((1U << 27) - 1)

struct weft_message {
	union {
		struct weft_unexpected unexpected;
		struct weft_index_node claim; /* Takes the place of the queue's links. */
	};
	uint64_t data;
	uint32_t length; /* The message's, or a description's own. */
	uint32_t epoch : 27; /* A record is void once its lane has ended. */
	uint32_t kind : 2;
	uint32_t is_tagged : 1, has_data : 1;
	uint32_t is_indexed : 1; /* For a CANCEL to find. */
	alignas(uint64_t) char bytes[];
};

_Static_assert(sizeof(struct weft_message) <= WEFT_UNEXPECTED_HEAD, "credit covers the head");
_Static_assert(sizeof(((struct weft_message *)0)->claim) <= offsetof(struct weft_unexpected, tag),
	       "a claimed message keeps its tag and its source");

/* posted.c. The oldest posted receive with this context, or that names this source, or NULL. */
struct weft_receive *weft_posted_with_context(struct weft_base_ep *ep, const void *context);
struct weft_receive *weft_posted_for_source(const struct weft_source *source);

/* Takes a receive out of its queue. */
void weft_receive_unpost(struct weft_receive *receive, struct weft_matcher *matcher);

/* receive.c */

/* A receive that has its completion reserved, but is not posted. */
int weft_receive_create(struct weft_base_ep *ep, const struct weft_operation *operation,
			struct weft_receive **receive);

/* Gives a receive from shared queues to the member whose message it takes. False without memory. */
bool weft_receive_assign(struct weft_receive *receive, struct weft_base_ep *member);

/* Takes the receive for a message out of the queue, if there is one. False without memory. */
bool weft_receive_match(struct weft_source *source, const struct weft_envelope *envelope,
			struct weft_receive **receive);

/*
 * The next part of a posted multi-receive buffer. The buffer is retired if that uses it up, and so
 * is one that is too full, which gives NULL. Returns false without memory.
 */
bool weft_receive_take_part(struct weft_receive *whole, struct weft_base_ep *ep, size_t length,
			    struct weft_receive **part);

/* Reports a receive that is not posted, and frees it. A long message is reported as truncated. */
void weft_receive_finish(struct weft_receive *receive, struct weft_source *source,
			 const struct weft_envelope *envelope, struct weft_failure failure);

/* The same, after getting the message that an RTS stands for. */
void weft_receive_get(struct weft_receive *receive, struct weft_source *source,
		      const struct weft_envelope *envelope,
		      const struct weft_remote_buffer *remote);

/* A filter of bulk transfers: those that fill one of this endpoint's receives. */
bool weft_receive_is_of(const struct weft_completion *owner, const void *ep);

/* Ends a receive that is still posted. A multi-receive buffer waits for its open parts. */
void weft_receive_retire(struct weft_receive *receive, struct weft_failure failure);

/* The same for all of an endpoint's receives, and for those that name a source. */
void weft_receive_fail_all(struct weft_base_ep *ep, struct weft_failure failure);
void weft_receive_fail_directed(const struct weft_source *source, struct weft_failure failure);

/* message.c. A new message is charged, but in no queue. The first has room for its bytes. */
struct weft_message *weft_message_create(struct weft_source *source,
					 const struct weft_envelope *envelope);
struct weft_message *weft_message_create_record(struct weft_source *source,
						const struct weft_envelope *envelope,
						const struct weft_remote_buffer *remote,
						const void *description, size_t size);
void weft_message_free(struct weft_message *message);
void weft_record_read(const struct weft_message *record, struct weft_remote_buffer *remote);

/* The queued record of the peer's offer with this handle, or NULL. False without memory. */
bool weft_record_find(const struct weft_session *session, weft_handle handle,
		      struct weft_message **record);
void weft_message_unindex(struct weft_message *message);

/* Charges for the peer itself while only its messages keep it. */
void weft_source_settle(struct weft_source *source, bool has_lane);

/* unexpected.c */
void weft_message_keep(struct weft_message *message);

/* Settles the accounts of a peer whose lane has ended. */
void weft_message_on_down(struct weft_source *source);

/* Sets a message that is in no queue aside, for a later receive with this context. */
void weft_message_claim(struct weft_base_ep *ep, struct weft_message *message, void *context);

/*
 * Gives back the peer's RTS with this handle, if we keep it. One that was claimed is given back
 * only if its buffer is revoked, and its receive will then fail. False without memory.
 */
bool weft_message_give_back(struct weft_session *session, weft_handle handle, bool revoked);

/* Hands a message that is in no queue to a receive, or to nobody if that is NULL, and frees it. */
void weft_message_deliver(struct weft_message *message, struct weft_receive *receive);

/* Frees the messages that nobody will collect any more, and fails the sends that wait for that. */
void weft_message_refuse_claimed(struct weft_base_ep *ep);

/* Gives what room there is to the peers that wait for RTS credit, in their order. */
void weft_feed_starved(struct weft_budget *budget);

/* Frees the messages that came to this endpoint, also from shared queues. */
void weft_message_discard_all(struct weft_base_ep *ep);

/* Posts a receive, unless an unexpected message completes it. *posted says which. */
int weft_receive_post(struct weft_base_ep *ep, const struct weft_operation *operation,
		      const struct weft_selector *selector, bool *posted);

/* probe.c: receives with FI_PEEK, and those with only FI_CLAIM. */
int weft_probe_peek(struct weft_base_ep *ep, const struct weft_operation *probe,
		    const struct weft_selector *selector);
int weft_probe_collect(struct weft_base_ep *ep, const struct weft_operation *probe);

WEFT_INLINE struct weft_envelope weft_envelope_of(const struct weft_header *header, size_t length)
{
	bool tagged = header->flags & WEFT_TAGGED, has_data = header->flags & WEFT_HAS_DATA;

	return (struct weft_envelope){.tag = tagged ? header->first : 0,
				      .data = has_data ? header->second : 0,
				      .length = length,
				      .flags = (tagged ? FI_TAGGED : FI_MSG) |
					       (has_data ? FI_REMOTE_CQ_DATA : 0)};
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

WEFT_INLINE void weft_receive_describe(struct weft_receive *receive, struct weft_base_ep *ep,
				       const struct weft_operation *operation)
{
	receive->ep = ep;
	receive->flags = operation->flags;
	receive->context = operation->context;
	receive->whole = NULL;
	weft_descs_init(&receive->descs, operation->descriptors, operation->count);
}

/* Puts bytes of its message in the buffer. A failure is reported when the receive is finished. */
WEFT_INLINE void weft_receive_write(struct weft_receive *receive, size_t offset, const void *from,
				    size_t length)
{
	struct weft_failure failure =
		weft_buffer_write(receive->ep, &receive->buffer, offset, from, length);

	if (weft_unlikely(failure.error))
		receive->copy_failure = failure;
}

/* All that unposting takes, unless the receive is indexed. */
WEFT_INLINE void weft_receive_unlink(struct weft_matcher *matcher, struct weft_receive *receive)
{
	weft_match_remove_posted(matcher, &receive->posted);
	if (receive->posted.selector.source)
		weft_source_release(receive->posted.selector.source);
}

static inline struct weft_message *weft_message_of(struct weft_unexpected *unexpected)
{
	return unexpected ? WEFT_CONTAINER(unexpected, struct weft_message, unexpected) : NULL;
}

/* The endpoint that the message came to, which may be a member of the queues that hold it. */
static inline struct weft_base_ep *weft_message_ep(const struct weft_message *message)
{
	return weft_session_ep(&message->unexpected.source->session);
}

static inline struct weft_message *weft_message_at(struct weft_list *node)
{
	return WEFT_CONTAINER(node, struct weft_message, unexpected.in_order);
}

static inline bool weft_message_is_record(const struct weft_message *message)
{
	return message->kind != WEFT_KEPT_BYTES;
}

static inline bool weft_record_is_void(const struct weft_message *record)
{
	return record->epoch !=
	       (weft_session_epoch(&record->unexpected.source->session) & WEFT_MESSAGE_EPOCHS);
}

static inline weft_handle weft_record_handle(const struct weft_message *record)
{
	weft_handle handle;

	memcpy(&handle, record->bytes, sizeof(handle));
	return handle;
}

static inline struct weft_envelope weft_message_envelope(const struct weft_message *message)
{
	uint64_t length = message->length;

	if (message->kind == WEFT_KEPT_DESCRIPTION)
		memcpy(&length, message->bytes + offsetof(struct weft_wire_buffer, length),
		       sizeof(length));
	return (struct weft_envelope){message->unexpected.tag, message->data, length,
				      (message->is_tagged ? FI_TAGGED : FI_MSG) |
					      (message->has_data ? FI_REMOTE_CQ_DATA : 0)};
}
