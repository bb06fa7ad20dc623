/* SPDX-License-Identifier: BSD-2-Clause */
/* Keeps the messages that no receive has matched, and gives them to the receives that come. */
#include "weft/proto/receive.h"

static struct weft_matcher *matcher_of(const struct weft_message *message)
{
	return weft_matcher_for(weft_message_ep(message), message->is_tagged ? FI_TAGGED : FI_MSG);
}

void weft_message_keep(struct weft_message *message)
{
	weft_match_add_unexpected(matcher_of(message), &message->unexpected);
}

static void deliver_record(const struct weft_message *record, struct weft_receive *receive,
			   const struct weft_envelope *envelope)
{
	struct weft_source *source = record->unexpected.source;
	struct weft_remote_buffer remote;

	weft_record_read(record, &remote);
	if (!weft_record_is_void(record) && receive)
		weft_receive_get(receive, source, envelope, &remote);
	else if (!weft_record_is_void(record))
		weft_bulk_send_ats(&source->session, remote.handle, WEFT_CAUSE_NONE);
	else if (receive)
		weft_receive_finish(receive, source, envelope,
				    (struct weft_failure){FI_ECONNRESET, WEFT_CAUSE_PEER_LOST});
}

void weft_message_deliver(struct weft_message *message, struct weft_receive *receive)
{
	struct weft_envelope envelope = weft_message_envelope(message);

	if (weft_message_is_record(message)) {
		deliver_record(message, receive, &envelope);
	} else if (receive) {
		weft_receive_write(receive, 0, message->bytes, message->length);
		weft_receive_finish(receive, message->unexpected.source, &envelope, WEFT_SUCCESS);
	}
	weft_message_free(message);
}

void weft_message_claim(struct weft_base_ep *ep, struct weft_message *message, void *context)
{
	weft_message_unindex(message);
	weft_index_add(&ep->claimed, &message->claim, (uintptr_t)context);
}

static void discard(struct weft_message *message)
{
	weft_match_remove_unexpected(matcher_of(message), &message->unexpected);
	weft_message_free(message);
}

struct revocation {
	struct weft_session *session;
	weft_handle handle;
};

static void revoke_claim(struct weft_index_node *claim, void *argument)
{
	struct weft_message *message = WEFT_CONTAINER(claim, struct weft_message, claim);
	const struct revocation *revocation = argument;

	if (&message->unexpected.source->session != revocation->session ||
	    !weft_message_is_record(message) || weft_record_is_void(message) ||
	    weft_record_handle(message) != revocation->handle)
		return;
	weft_bulk_send_ats(revocation->session, revocation->handle, WEFT_CAUSE_CANCELED);
	message->epoch--;
}

bool weft_message_give_back(struct weft_session *session, weft_handle handle, bool revoked)
{
	struct weft_message *record;

	if (!weft_record_find(session, handle, &record))
		return false;
	if (record) {
		weft_bulk_send_ats(session, handle, WEFT_CAUSE_CANCELED);
		discard(record);
	} else if (revoked) {
		weft_index_visit(&weft_session_ep(session)->queues->claimed, revoke_claim,
				 &(struct revocation){session, handle});
	}
	return true;
}

/* The newest are the likeliest to be this peer's. */
static void discard_records(struct weft_source *source, struct weft_list *queue)
{
	for (struct weft_list *node = queue->prev; source->records.kept && node != queue;) {
		struct weft_message *message = weft_message_at(node);

		node = node->prev;
		if (message->unexpected.source == source && weft_message_is_record(message))
			discard(message);
	}
}

/*
 * Its records are void now, and their sends have failed. They stay only to fail the receives that
 * match them, which is not worth exceeding the budget for.
 */
void weft_message_on_down(struct weft_source *source)
{
	struct weft_base_ep *ep = weft_session_ep(&source->session);

	weft_source_settle(source, false);
	if (weft_budget_is_exceeded(ep->budget))
		for (size_t i = 0; i < WEFT_COUNT(ep->matchers); i++)
			discard_records(source, &ep->queues->matchers[i].unexpected);
	weft_feed_starved(ep->budget);
}

static void discard_claim(struct weft_index_node *claim, void *ep)
{
	struct weft_message *message = WEFT_CONTAINER(claim, struct weft_message, claim);

	if (weft_message_ep(message) != ep)
		return;
	weft_index_remove(claim);
	weft_message_free(message);
}

static void refuse_claim(struct weft_index_node *claim, void *ep)
{
	struct weft_message *message = WEFT_CONTAINER(claim, struct weft_message, claim);

	if (weft_message_is_record(message) && !weft_record_is_void(message))
		weft_bulk_send_ats(&message->unexpected.source->session,
				   weft_record_handle(message), WEFT_CAUSE_PEER_CLOSED);
	discard_claim(claim, ep);
}

void weft_message_refuse_claimed(struct weft_base_ep *ep)
{
	weft_index_visit(&ep->claimed, refuse_claim, ep);
}

void weft_message_discard_all(struct weft_base_ep *ep)
{
	struct weft_base_ep *queues = ep->queues;

	if (!ep->held)
		return;
	for (size_t i = 0; i < WEFT_COUNT(queues->matchers); i++)
		WEFT_FOREACH(struct weft_message, message, &queues->matchers[i].unexpected,
			     unexpected.in_order)
			if (weft_message_ep(message) == ep)
				discard(message);
	weft_index_visit(&queues->claimed, discard_claim, ep);
}

static void post(struct weft_matcher *matcher, struct weft_receive *receive,
		 const struct weft_selector *selector)
{
	receive->posted.selector = *selector;
	weft_match_add_posted(matcher, &receive->posted);
	if (selector->source)
		weft_source_hold(selector->source);
}

static void post_multi_recv(struct weft_matcher *matcher, struct weft_receive *whole,
			    const struct weft_selector *selector)
{
	struct weft_message *message;
	bool posted = true;

	whole->used = whole->open_parts = 0;
	whole->retired = false;
	post(matcher, whole, selector);
	while (posted &&
	       (message = weft_message_of(weft_match_find_unexpected(matcher, selector)))) {
		struct weft_receive *part;

		if (!weft_receive_take_part(whole, weft_message_ep(message),
					    weft_message_envelope(message).length, &part))
			weft_receive_retire(whole, WEFT_NO_RESOURCES);
		if (!part)
			return;
		posted = !whole->retired;
		weft_match_remove_unexpected(matcher, &message->unexpected);
		weft_message_deliver(message, part);
	}
}

static int match_or_post(struct weft_matcher *matcher, struct weft_receive *receive,
			 const struct weft_selector *selector, bool *posted)
{
	struct weft_message *message =
		weft_message_of(weft_match_find_unexpected(matcher, selector));

	*posted = !message;
	if (!message) {
		post(matcher, receive, selector);
		return 0;
	}
	if (!weft_receive_assign(receive, weft_message_ep(message))) {
		weft_pool_put(receive);
		return -FI_ENOMEM;
	}
	weft_match_remove_unexpected(matcher, &message->unexpected);
	weft_message_deliver(message, receive);
	return 0;
}

int weft_receive_post(struct weft_base_ep *ep, const struct weft_operation *operation,
		      const struct weft_selector *selector, bool *posted)
{
	struct weft_matcher *matcher = weft_matcher_for(ep, operation->flags);
	bool multi_recv = operation->flags & FI_MULTI_RECV;
	struct weft_receive *receive;
	int status = multi_recv && operation->count != 1
			     ? weft_refuse(FI_EINVAL, FI_LOG_EP_DATA,
					   "FI_MULTI_RECV takes exactly one buffer")
			     : weft_receive_create(ep, operation, &receive);

	*posted = !status;
	if (status || !multi_recv)
		return status ? status : match_or_post(matcher, receive, selector, posted);
	post_multi_recv(matcher, receive, selector);
	return 0;
}
