/* SPDX-License-Identifier: BSD-2-Clause */
/* Keeps the messages that no receive has matched, and gives them to the receives that come. */
#include "weft/proto/receive.h"

#define EPOCH_MASK 0x7fffffffU

static size_t stored_size(bool is_rts, size_t length)
{
	return is_rts ? sizeof(struct weft_rts) : length;
}

struct weft_message *weft_message_create(struct weft_source *source,
					 const struct weft_envelope *envelope, bool is_rts)
{
	struct weft_base_ep *ep = weft_conn_ep(&source->conn);
	size_t size = stored_size(is_rts, envelope->length);
	struct weft_message *message =
		weft_pool_set_get(&ep->pools->buffers, sizeof(*message) + size);

	if (!message)
		return NULL;
	message->unexpected.tag = envelope->tag;
	message->unexpected.source = weft_source_hold(source);
	message->data = envelope->data;
	message->length = envelope->length;
	message->flags = (uint32_t)envelope->flags;
	message->epoch = source->conn.epoch & EPOCH_MASK;
	message->is_rts = is_rts;
	ep->budget.held += weft_wire_cost(size);
	ep->local.stats.unexpected_peak =
		weft_max(ep->local.stats.unexpected_peak, (size_t)ep->budget.held);
	return message;
}

void weft_message_keep(struct weft_message *message)
{
	weft_match_add_unexpected(weft_matcher_for(weft_message_ep(message), message->flags),
				  &message->unexpected);
}

void weft_message_free(struct weft_message *message)
{
	struct weft_source *source = message->unexpected.source;

	weft_message_ep(message)->budget.held -=
		weft_wire_cost(stored_size(message->is_rts, message->length));
	weft_pool_put(message);
	weft_source_release(source);
}

void weft_message_deliver(struct weft_message *message, struct weft_receive *receive)
{
	struct weft_envelope envelope = weft_message_envelope(message);
	struct weft_source *source = message->unexpected.source;
	const struct weft_rts *rts = (const void *)message->bytes;

	if (message->is_rts && message->epoch == (source->conn.epoch & EPOCH_MASK)) {
		if (receive)
			weft_receive_get(receive, source, &envelope, rts);
		else
			weft_bulk_send_ats(&source->conn, rts->remote.handle, WEFT_CAUSE_NONE);
	} else if (receive && message->is_rts) {
		weft_receive_finish(receive, source, &envelope,
				    (struct weft_failure){FI_ECONNRESET, WEFT_CAUSE_PEER_LOST});
	} else if (receive) {
		weft_iov_write(&receive->buffer, 0, message->bytes, message->length);
		weft_receive_finish(receive, source, &envelope, WEFT_SUCCESS);
	}
	weft_message_free(message);
}

static void discard_claim(struct weft_index_node *claim, void *ep)
{
	struct weft_message *message = WEFT_CONTAINER(claim, struct weft_message, claim);

	if (weft_message_ep(message) != ep)
		return;
	weft_index_remove(claim);
	weft_message_free(message);
}

void weft_message_discard_all(struct weft_base_ep *ep)
{
	struct weft_base_ep *queues = ep->queues;

	if (!ep->budget.held)
		return;
	for (size_t i = 0; i < WEFT_COUNT(queues->matchers); i++) {
		WEFT_FOREACH(struct weft_message, message, &queues->matchers[i].unexpected,
			     unexpected.in_order) {
			if (weft_message_ep(message) != ep)
				continue;
			weft_match_remove_unexpected(&queues->matchers[i], &message->unexpected);
			weft_message_free(message);
		}
	}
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

		if (!weft_receive_take_part(whole, weft_message_ep(message), message->length,
					    &part))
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
