/* SPDX-License-Identifier: BSD-2-Clause */
/* What keeps a request back until others have ended, and what fails it if those have failed. */
#include "weft/proto/request.h"

bool weft_request_start(struct weft_request *request, bool hold)
{
	struct weft_sendq *sendq = request->sendq;
	bool shares =
		request->shares_barrier && sendq->shares_reading == !!(request->flags & FI_READ);

	if (request->started)
		return true;
	sendq->fenced = hold || sendq->barriers > (shares ? sendq->shared_barriers : 0) ||
			(request->flags & FI_FENCE && sendq->started) ||
			sendq->reply_bytes + request->reply_cost > WEFT_REPLY_WINDOW;
	if (!sendq->fenced)
		weft_request_count_start(request);
	return !sendq->fenced;
}

static bool lies_between(uint32_t serial, uint32_t after, uint32_t before)
{
	return serial - after - 1 < before - after - 1;
}

/* A short send takes no request, so it must be made to while all are stranded. */
static void strand_all_after(struct weft_session *session, struct weft_wreck *wreck,
			     uint32_t serial)
{
	if (wreck->reach != WEFT_STRANDS_ALL || (int32_t)(serial - wreck->all_after) < 0)
		wreck->all_after = serial;
	if (wreck->reach != WEFT_STRANDS_ALL && wreck->reporter)
		weft_session_bar(session, 1);
	wreck->reach = WEFT_STRANDS_ALL;
}

static void stop_growing(struct weft_session *session, struct weft_wreck *wreck)
{
	if (wreck->reach == WEFT_STRANDS_ALL && wreck->reporter)
		weft_session_bar(session, -1);
	wreck->reporter = NULL;
}

void weft_sendq_end_stranded(struct weft_session *session, const struct weft_sendq *sendq)
{
	WEFT_FOREACH(struct weft_request, request, weft_session_queue(session, WEFT_Q_ORDERED),
		     pending.node) {
		if (!sendq->wreck.reach || (int32_t)(request->serial - sendq->wreck.before) >= 0)
			return;
		weft_request_end_if_stranded(request);
	}
}

/* Only the latest wreck is remembered, and injects may have joined the one before. */
static void start_wreck(const struct weft_request *failed)
{
	weft_sendq_end_stranded(failed->session, failed->sendq);
	failed->sendq->wreck =
		(struct weft_wreck){.reach = WEFT_STRANDS_FENCED, .after = failed->serial};
}

void weft_request_strand_followers(const struct weft_request *failed)
{
	struct weft_session *session = failed->session;
	const struct weft_base_ep *ep = weft_session_ep(session);
	struct weft_wreck *wreck = &failed->sendq->wreck;

	stop_growing(session, wreck);
	if (!wreck->reach || (int32_t)(failed->serial - wreck->before) >= 0)
		start_wreck(failed);
	else if ((int32_t)(failed->serial - wreck->after) < 0)
		wreck->after = failed->serial;
	wreck->before = failed->sendq->serial;
	wreck->reporter = weft_send_reporter(ep, failed->flags);
	if (wreck->reach == WEFT_STRANDS_ALL)
		weft_session_bar(session, 1);
	if (ep->attr.orders_rma && failed->flags & (FI_RMA | FI_ATOMIC))
		strand_all_after(session, wreck, failed->serial);
}

WEFT_NOINLINE void weft_request_join_wreck(const struct weft_request *request)
{
	struct weft_sendq *sendq = request->sendq;
	struct weft_wreck *wreck = &sendq->wreck;

	if (wreck->reporter && weft_report_has_unread_error(wreck->reporter)) {
		wreck->before = sendq->serial;
		return;
	}
	stop_growing(request->session, wreck);
	if (!sendq->accepted || request->serial - wreck->before > INT32_MAX / 2)
		wreck->reach = WEFT_STRANDS_NONE;
}

WEFT_NOINLINE bool weft_request_end_if_stranded(struct weft_request *request)
{
	struct weft_wreck *wreck = &request->sendq->wreck;

	if (request->left)
		return false;
	if (request->flags & FI_FENCE && lies_between(request->serial, wreck->after, wreck->before))
		strand_all_after(request->session, wreck, request->serial);
	else if (wreck->reach != WEFT_STRANDS_ALL ||
		 !lies_between(request->serial, wreck->all_after, wreck->before))
		return false;
	request->pending.cancel(request->session, &request->pending,
				(struct weft_failure){FI_ECANCELED, WEFT_CAUSE_BEHIND_FAILURE});
	return true;
}
