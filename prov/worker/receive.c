/* SPDX-License-Identifier: BSD-2-Clause */
/* Posts receives and probes, once the peer that they name is known. */
#include "internal.h"

/* It adds no reference. A source is a whole endpoint, whichever context the address names. */
static int select_for(struct weft_endpoint *endpoint, const struct weft_operation *operation,
		      struct weft_selector *selector)
{
	const struct weft_av *av = endpoint->base.av;
	fi_addr_t address = operation->address;
	struct weft_peer *peer;

	*selector = (struct weft_selector){operation->tag, operation->ignore, NULL};
	if (!endpoint->base.attr.directed || address == FI_ADDR_UNSPEC)
		return 0;
	int status = weft_peer_resolve(endpoint, av ? address & av->index_mask : address, &peer);
	if (!status)
		selector->source = &peer->source;
	return status;
}

static bool has_ended(const struct weft_endpoint *endpoint)
{
	const struct weft_peer *peer = weft_peer_named(endpoint, 0);

	return peer && weft_session_is_closed(&peer->source.session);
}

static WEFT_NOINLINE ssize_t receive_with_care(struct weft_endpoint *endpoint,
					       const struct weft_operation *operation)
{
	struct weft_selector selector;
	bool posted = false;
	int status = select_for(endpoint, operation, &selector);

	if (!status)
		status = weft_receive_post(&endpoint->base, operation, &selector, &posted);
	if (posted && endpoint->base.attr.service == WEFT_CONNECTED && has_ended(endpoint))
		weft_receive_fail_all(&endpoint->base, WEFT_CANCELED);
	else if (posted && selector.source)
		weft_peer_on_directed_receive(weft_source_peer(selector.source));
	return status;
}

/* Posts one plain buffer while no message waits and nothing has to grow. False for all else. */
WEFT_INLINE bool receive_plainly(struct weft_endpoint *endpoint,
				 const struct weft_operation *operation)
{
	struct weft_base_ep *ep = &endpoint->base;
	struct weft_matcher *matcher = weft_matcher_for(ep, operation->flags);
	struct weft_pool *pool = &endpoint->worker->pools.of[WEFT_POOL_RECEIVES];
	struct weft_cq *cq = endpoint->receive_cq;
	struct weft_selector selector = {operation->tag, operation->ignore, NULL};

	if (weft_unlikely(operation->count != 1 || operation->flags & FI_MULTI_RECV ||
			  !weft_list_empty(&matcher->unexpected) || !cq || !cq->unreserved ||
			  !pool->free_count))
		return false;
	if (operation->address != FI_ADDR_UNSPEC && ep->attr.directed) {
		struct weft_peer *peer = weft_peer_named(endpoint, operation->address);

		if (weft_unlikely(!peer || !peer->source.lanes))
			return false;
		selector.source = weft_source_hold(&peer->source);
	}
	cq->unreserved--;
	struct weft_receive *receive = weft_pool_pop(pool);
	weft_iov_single(&receive->buffer, operation->iov->iov_base, operation->iov->iov_len);
	weft_receive_describe(receive, ep, operation);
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

ssize_t weft_probe(struct weft_endpoint *endpoint, const struct weft_operation *probe)
{
	struct weft_selector selector;

	if (!(probe->flags & FI_PEEK))
		return weft_probe_collect(&endpoint->base, probe);
	int status = select_for(endpoint, probe, &selector);
	if (status)
		return status;
	/* A caller that only probes must see what has arrived. */
	weft_worker_progress(endpoint->worker);
	return weft_probe_peek(&endpoint->base, probe, &selector);
}
