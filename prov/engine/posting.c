/* SPDX-License-Identifier: BSD-2-Clause */
/* Turns the application's receives into posted ones, unless a message is waiting for them. */
#include "receive.h"
#include "weft/log.h"

/* A source is a whole endpoint, whichever of its contexts the address names. */
static int look_up_source(struct weft_endpoint *endpoint, fi_addr_t address,
			  struct weft_peer **source)
{
	const struct weft_directory *directory = endpoint->bound.directory;

	return weft_peer_resolve(endpoint, directory ? address & directory->index_mask : address,
				 source);
}

int weft_receive_selector(struct weft_endpoint *endpoint, const struct weft_operation *operation,
			  struct weft_selector *selector)
{
	*selector = (struct weft_selector){operation->tag, operation->ignore, NULL};
	if (!endpoint->attr.directed || operation->address == FI_ADDR_UNSPEC)
		return 0;
	selector->source = weft_peer_named(endpoint, operation->address);
	return weft_likely(selector->source)
		       ? 0
		       : look_up_source(endpoint, operation->address, &selector->source);
}

WEFT_INLINE void describe(struct weft_receive *receive, struct weft_endpoint *endpoint,
			  const struct weft_operation *operation)
{
	receive->endpoint = endpoint;
	receive->flags = operation->flags;
	receive->context = operation->context;
	receive->whole = NULL;
	weft_offers_init(&receive->offers, operation);
}

int weft_receive_create(struct weft_endpoint *endpoint, const struct weft_operation *operation,
			struct weft_receive **result)
{
	struct weft_receive *receive = weft_pool_get(&endpoint->engine->receives);
	int status = 0;

	if (weft_unlikely(!receive))
		return -FI_ENOMEM;
	if (weft_likely(operation->count == 1))
		weft_vector_single(&receive->buffer, operation->iov->iov_base,
				   operation->iov->iov_len);
	else
		status = weft_vector_init(&receive->buffer, operation->iov, operation->count);
	if (weft_unlikely(status || !weft_report_reserve(&endpoint->report.receive))) {
		weft_pool_put(receive);
		return status ? status : -FI_ENOMEM;
	}
	describe(receive, endpoint, operation);
	*result = receive;
	return 0;
}

static void post(struct weft_matcher *matcher, struct weft_receive *receive,
		 const struct weft_selector *selector)
{
	receive->posted.selector = *selector;
	weft_match_add_posted(matcher, &receive->posted);
	if (!selector->source)
		return;
	weft_peer_hold(selector->source);
	/*
	 * A call finds out whether a lost peer is back.
	 * If it is not, the receive fails with the call.
	 */
	if (weft_unlikely(selector->source->lost) && selector->source->state == WEFT_PEER_IDLE)
		weft_peer_connect(selector->source);
}

static int match_or_post(struct weft_matcher *matcher, struct weft_receive *receive,
			 const struct weft_selector *selector)
{
	struct weft_arrived *arrived;

	if (receive->flags & FI_MULTI_RECV) {
		receive->used = receive->open_parts = 0;
		receive->retired = false;
		post(matcher, receive, selector);
		weft_receive_fill(matcher, receive);
		return 0;
	}
	arrived = weft_match_find_arrived(matcher, selector);
	if (!arrived) {
		post(matcher, receive, selector);
		return 0;
	}
	if (!weft_receive_assign(receive, arrived->source->endpoint)) {
		weft_pool_put(receive);
		return -FI_ENOMEM;
	}
	weft_match_remove_arrived(matcher, arrived);
	weft_message_deliver(WEFT_CONTAINER(arrived, struct weft_message, arrived), receive);
	return 0;
}

static WEFT_NOINLINE ssize_t receive_with_care(struct weft_endpoint *endpoint,
					       const struct weft_operation *operation)
{
	struct weft_selector selector;
	struct weft_receive *receive;
	int status = weft_receive_selector(endpoint, operation, &selector);

	if (operation->flags & FI_MULTI_RECV && operation->count != 1)
		status = weft_refuse(FI_EINVAL, FI_LOG_EP_DATA,
				     "FI_MULTI_RECV takes exactly one buffer");
	if (!status)
		status = weft_receive_create(endpoint, operation, &receive);
	return status ? status
		      : match_or_post(weft_matcher_for(endpoint, operation->flags), receive,
				      &selector);
}

/*
 * Posts one plain buffer while no message waits and nothing has to grow.
 * Returns false for all else.
 */
WEFT_INLINE bool receive_plainly(struct weft_endpoint *endpoint,
				 const struct weft_operation *operation)
{
	struct weft_matcher *matcher = weft_matcher_for(endpoint, operation->flags);
	struct weft_completions *queue = endpoint->report.receive.queue;
	struct weft_selector selector = {operation->tag, operation->ignore, NULL};
	struct weft_receive *receive;

	if (weft_unlikely(operation->count != 1 || operation->flags & FI_MULTI_RECV ||
			  !weft_list_empty(&matcher->arrived) || !queue || !queue->unreserved ||
			  !endpoint->engine->receives.free_count))
		return false;
	if (operation->address != FI_ADDR_UNSPEC && endpoint->attr.directed) {
		selector.source = weft_peer_named(endpoint, operation->address);
		if (weft_unlikely(!selector.source || selector.source->lost))
			return false;
		weft_peer_hold(selector.source);
	}
	queue->unreserved--;
	receive = weft_pool_pop(&endpoint->engine->receives);
	weft_vector_single(&receive->buffer, operation->iov->iov_base, operation->iov->iov_len);
	describe(receive, endpoint, operation);
	receive->posted.selector = selector;
	weft_match_add_posted(matcher, &receive->posted);
	return true;
}

WEFT_HOT ssize_t weft_receive(struct weft_endpoint *endpoint,
			      const struct weft_operation *operation)
{
	struct weft_spilled_operation copy;

	return receive_plainly(endpoint, operation)
		       ? 0
		       : receive_with_care(endpoint, weft_spill(operation, &copy));
}
