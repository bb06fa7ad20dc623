/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/proto/cancel.h"

/* NULL for all but a rendezvous. */
static struct weft_bulk_send *offer_of(const struct weft_request *request)
{
	return request->flags & (FI_MSG | FI_TAGGED)
		       ? WEFT_CONTAINER(request, struct weft_send, request)->bulk
		       : NULL;
}

/* For a request that has not left. Those behind it may now go. */
static void withdraw(struct weft_request *request)
{
	struct weft_session *session = request->session;

	if (offer_of(request))
		weft_bulk_drop(offer_of(request), WEFT_CANCELED);
	else
		weft_complete(&request->completion, WEFT_CANCELED);
	weft_session_schedule(session);
}

/* An inject has been reported as sent by its return, whatever entry may follow. */
static bool is_inject(const struct weft_request *request)
{
	return request->flags & FI_INJECT && !(request->flags & FI_READ);
}

bool weft_request_cancel(struct weft_base_ep *ep, const void *context)
{
	struct weft_index_node *node;

	while (context && (node = weft_index_find(&ep->requests, (uintptr_t)context, NULL))) {
		struct weft_request *request =
			WEFT_CONTAINER(node, struct weft_request, by_context);

		weft_index_remove(node);
		if (request->announced)
			weft_bulk_ask_back(offer_of(request));
		else if (!request->left)
			withdraw(request);
		else
			continue;
		return true;
	}
	return false;
}

bool weft_on_cancel(struct weft_session *session, const struct weft_header *header)
{
	const struct weft_shared_memory_ops *ops = weft_session_iface(session)->ops->shared_memory;
	struct weft_failure reason;

	if (!weft_wire_decode_refusal(header->second, &reason))
		return false;
	if (!weft_message_give_back(session, header->first, reason.error))
		return weft_session_out_of_memory(session);
	if (!reason.error)
		return true;
	struct weft_bulk_get *get = weft_bulk_find_get(session, header->first);
	if (get)
		weft_bulk_abort_get(get, reason);
	if (ops)
		ops->note_revocation(weft_session_lane(session));
	return true;
}

/* The endpoint's first request in this pool from *index on, or NULL. */
static struct weft_request *next(const struct weft_base_ep *ep, enum weft_pool_id pool,
				 size_t *index)
{
	struct weft_request *request;

	while ((request = weft_pool_next(&ep->pools->of[pool], index)))
		if (weft_session_ep(request->session) == ep)
			break;
	return request;
}

/* No other message can pass one of which a part has left. */
static void send_rest_from_copy(struct weft_request *request)
{
	if (weft_request_keep_copy(request, &request->buffer, 1))
		weft_session_summon_agent(request->session);
	else
		weft_session_cut(request->session, WEFT_CANCELED);
}

static void orphan(struct weft_request *request)
{
	if (request->orphaned)
		return;
	request->orphaned = true;
	weft_index_remove(&request->by_context);
	weft_report_nothing(weft_send_reporter(weft_session_ep(request->session), request->flags));
	if (is_inject(request))
		return;
	if (!request->left)
		withdraw(request);
	else if (request->flags & (FI_MSG | FI_TAGGED) && !request->sent_off && !request->announced)
		send_rest_from_copy(request);
}

static bool uses_callers_buffer(const struct weft_completion *owner, const void *ep)
{
	const struct weft_request *request = weft_request_owning(owner);

	return request && weft_session_ep(request->session) == ep && !request->copy;
}

void weft_requests_discard(struct weft_base_ep *ep)
{
	struct weft_request *request;

	for (size_t index = 0; (request = next(ep, WEFT_POOL_SENDS, &index));)
		orphan(request);
	for (size_t index = 0; (request = next(ep, WEFT_POOL_RMAS, &index));)
		orphan(request);
	weft_bulk_abort(ep->pools, (struct weft_bulk_filter){uses_callers_buffer, ep},
			WEFT_PEER_CLOSED);
}

/* Of the long operations that discarding leaves, the others have yet to hear from their target. */
static bool is_with_nic(const struct weft_rma *rma)
{
	if (rma->direct.is_active)
		return !rma->request.copy;
	return rma->request.buffer.length > WEFT_SHORT_RMA && !rma->request.sent_off &&
	       !rma->awaits_rts;
}

static struct weft_request *next_with_nic(const struct weft_base_ep *ep, size_t *index)
{
	struct weft_request *request;

	while ((request = next(ep, WEFT_POOL_RMAS, index)))
		if (is_with_nic(WEFT_CONTAINER(request, struct weft_rma, request)))
			break;
	return request;
}

bool weft_requests_are_with_nic(const struct weft_base_ep *ep)
{
	return next_with_nic(ep, &(size_t){0});
}

void weft_requests_cut(const struct weft_base_ep *ep)
{
	struct weft_request *request;

	for (size_t index = 0; (request = next_with_nic(ep, &index));)
		weft_session_cut(request->session, WEFT_CANCELED);
}
