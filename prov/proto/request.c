/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/proto/request.h"

#define LONG_WAIT_MS 5000

/* Nothing is said of its success, and its error could not say which it was. */
static bool is_anonymous(const struct weft_request *request)
{
	return !request->context && !(request->flags & FI_COMPLETION);
}

/* FI_ECONNABORTED is the one error after which an operation may still have taken effect. */
static WEFT_NOINLINE struct weft_failure settle(const struct weft_request *request,
						struct weft_failure failure)
{
	bool only_reads = (request->flags & (FI_RMA | FI_READ)) == (FI_RMA | FI_READ);
	bool is_by_session = failure.error == FI_EHOSTUNREACH || failure.error == FI_ECONNABORTED;

	if (is_by_session && request->left && !only_reads)
		failure.error = FI_ECONNABORTED;
	if (is_by_session)
		weft_request_strand_followers(request);
	if ((is_by_session || failure.cause == WEFT_CAUSE_BEHIND_FAILURE) &&
	    request->flags & FI_INJECT && is_anonymous(request))
		weft_session_owe_gap(request->session);
	return failure;
}

static void report(const struct weft_request *request, struct weft_failure failure)
{
	struct weft_base_ep *ep = weft_session_ep(request->session);
	const struct weft_reporter *reporter = weft_send_reporter(ep, request->flags);
	struct fi_cq_tagged_entry entry = weft_send_entry(request->flags, request->context);
	const struct weft_source *peer = weft_session_source(request->session)->identity;

	ep->local.stats.operation_errors += failure.error && failure.cause != WEFT_CAUSE_CANCELED;
	if (ep->local.closing & FI_SEND)
		weft_report_nothing(reporter);
	else if (failure.error)
		weft_report_failure(reporter,
				    &(struct weft_cq_entry){entry, FI_ADDR_NOTAVAIL, 0, failure,
							    *weft_session_address(&peer->session),
							    is_anonymous(request)});
	else
		weft_report_success(reporter, request->flags, &entry, FI_ADDR_NOTAVAIL);
}

static void count_announced(struct weft_request *request, int change)
{
	const struct weft_pool *pools = weft_session_ep(request->session)->pools->of;
	int64_t cost =
		(int64_t)(pools[WEFT_POOL_SENDS].stride + pools[WEFT_POOL_BULK_SENDS].stride) +
		(request->copy ? weft_wire_cost(request->copy_length) : 0);

	request->sendq->announced += (uint32_t)change;
	weft_session_ep(request->session)->announced_bytes += change * cost;
}

void weft_request_announce(struct weft_request *request)
{
	request->left = request->announced = true;
	count_announced(request, 1);
	weft_session_await_peer(request->session);
	weft_list_remove(&request->pending.node);
}

WEFT_INLINE void stop(struct weft_request *request)
{
	struct weft_sendq *sendq = request->sendq;

	sendq->started--;
	sendq->reply_bytes -= request->reply_cost;
	if (request->is_barrier) {
		sendq->barriers--;
		sendq->shared_barriers -= request->shares_barrier;
		weft_session_bar(request->session, -1);
	}
	if (sendq->fenced || request->is_barrier)
		weft_session_schedule(request->session);
}

void weft_request_end(struct weft_request *request, struct weft_failure failure)
{
	struct weft_session *session = request->session;

	if (weft_unlikely(failure.error) && !request->orphaned)
		failure = settle(request, failure);
	if (!request->orphaned)
		report(request, failure);
	weft_index_remove(&request->by_context);
	request->sendq->accepted--;
	if (request->announced)
		count_announced(request, -1);
	if (request->started)
		stop(request);
	if (request->copy) {
		weft_pool_put(request->copy);
		weft_session_add_unflushed(session, -1);
	}
	weft_list_remove(&request->pending.node);
	weft_pool_put(request);
}

static void finish(struct weft_completion *completion)
{
	weft_request_end(WEFT_CONTAINER(completion, struct weft_request, completion),
			 completion->status);
}

const struct weft_request *weft_request_owning(const struct weft_completion *owner)
{
	return owner->done == finish ? WEFT_CONTAINER(owner, struct weft_request, completion)
				     : NULL;
}

static void cancel(WEFT_UNUSED struct weft_session *session, struct weft_pending *pending,
		   struct weft_failure failure)
{
	weft_complete(&weft_request_of(pending)->completion, failure);
}

/* It goes before all that is newer, unless that has started. Its fence has been passed. */
void weft_request_requeue(struct weft_request *request)
{
	struct weft_list *queue = weft_session_queue(request->session, WEFT_Q_ORDERED),
			 *before = queue;

	stop(request);
	weft_list_remove(&request->pending.node);
	WEFT_FOREACH(struct weft_request, other, queue, pending.node) {
		if (!other->started && (int32_t)(other->serial - request->serial) > 0) {
			before = &other->pending.node;
			break;
		}
	}
	weft_list_append(before, &request->pending.node);
	request->pending.cancel = cancel;
	request->completion = (struct weft_completion){.count = 1, .done = finish};
	request->flags &= ~FI_FENCE;
	request->started = request->left = request->sent_off = false;
	request->was_requeued = true;
	weft_session_bar(request->session, 0);
	weft_session_schedule(request->session);
}

static int check(const struct weft_session *session, uint64_t flags, size_t length)
{
	const struct weft_endpoint_attr *attr = &weft_session_ep(session)->attr;

	if (length > attr->max_message)
		return weft_refuse(FI_EMSGSIZE, FI_LOG_EP_DATA,
				   "%zu bytes exceed the max_msg_size of %zu", length,
				   attr->max_message);
	if (flags & FI_INJECT && length > WEFT_INJECT_SIZE)
		return weft_refuse(FI_EMSGSIZE, FI_LOG_EP_DATA,
				   "%zu bytes exceed the inject_size of %d", length,
				   WEFT_INJECT_SIZE);
	if (attr->service == WEFT_DATAGRAM && flags & WEFT_PEER_LEVELS)
		return weft_refuse(FI_EBADFLAGS, FI_LOG_EP_DATA,
				   "a datagram cannot report its delivery");
	if (weft_session_is_closed(session))
		return weft_refuse(FI_ENOTCONN, FI_LOG_EP_DATA, "the connection has ended");
	return 0;
}

static WEFT_NOINLINE void name_limit(const struct weft_session *session, bool by_depth)
{
	struct weft_base_ep *ep = weft_session_ep(session);

	if (by_depth && !(weft_session_may_send(session) &&
			  weft_source_lacks_records(weft_session_source(session)))) {
		weft_warn(
			FI_LOG_EP_DATA,
			"sends to %s are held back: it takes nothing, and tx_attr->size lets %zu wait",
			weft_address_text(weft_session_address(session)).text, ep->attr.send_depth);
	} else if (!ep->told_of_limit) {
		weft_tell(
			FI_LOG_WARN, FI_LOG_EP_DATA,
			"sends to %s are held back: those that no receive has matched fill %s limit; raise FI_WEFT_UNEXPECTED_LIMIT",
			weft_address_text(weft_session_address(session)).text,
			by_depth ? "its" : "our");
		ep->told_of_limit = true;
	}
}

/* A send that waits for its receive may do so until a later one has arrived, so it takes no slot.
 */
static bool is_full(const struct weft_session *session, struct weft_sendq *sendq)
{
	const struct weft_base_ep *ep = weft_session_ep(session);
	bool by_depth = sendq->accepted - sendq->announced >= ep->attr.send_depth;

	if (sendq->accepted < ep->attr.send_depth ||
	    (!by_depth && (ep->budget->announces_all || ep->announced_bytes < ep->budget->limit))) {
		sendq->full_since_ms = 0;
		return false;
	}
	uint64_t now_ms = weft_clock_ms();
	if (!sendq->full_since_ms) {
		sendq->full_since_ms = now_ms;
	} else if (now_ms >= sendq->full_since_ms &&
		   now_ms - sendq->full_since_ms >=
			   weft_min(LONG_WAIT_MS,
				    weft_session_local(session)->sessions->settings->timeout_ms)) {
		name_limit(session, by_depth);
		sendq->full_since_ms = WEFT_NEVER;
	}
	return true;
}

WEFT_HOT int weft_request_create(struct weft_session *session, struct weft_sendq *sendq,
				 enum weft_pool_id pool, const struct weft_operation *operation,
				 const struct weft_iov *buffer, struct weft_request **result)
{
	int status = check(session, operation->flags, buffer->length);

	if (status || is_full(session, sendq))
		return status ? status : -FI_EAGAIN;
	struct weft_request *request = weft_pool_get(weft_session_pool(session, pool));
	if (!request)
		return -FI_ENOMEM;
	weft_list_init(&request->pending.node);
	request->pending.cancel = cancel;
	request->completion = (struct weft_completion){.count = 1, .done = finish};
	request->session = session;
	request->sendq = sendq;
	request->flags = operation->flags;
	request->data = operation->data;
	request->context = operation->context;
	request->buffer = *buffer;
	weft_descs_init(&request->descs, operation->descriptors, operation->count);
	request->copy = NULL;
	request->reply_cost = 0;
	request->started = request->left = request->announced = request->orphaned = false;
	request->is_barrier = request->shares_barrier = request->was_requeued = false;
	request->sent_off = false;
	request->submission.promised = 0;
	request->serial = sendq->serial++;
	if (weft_unlikely(sendq->wreck.reach))
		weft_request_join_wreck(request);
	*result = request;
	return 0;
}

bool weft_request_keep_copy(struct weft_request *request, const struct weft_iov *parts,
			    size_t count)
{
	size_t length = 0;

	for (size_t i = 0; i < count; i++)
		length += parts[i].length;
	request->copy =
		weft_pool_set_get(&weft_session_ep(request->session)->pools->buffers, length);
	if (!request->copy)
		return false;
	request->copy_length = 0;
	for (size_t i = 0; i < count; request->copy_length += parts[i++].length)
		weft_iov_read(&parts[i], 0, request->copy + request->copy_length, parts[i].length);
	/* An atomic's buffer is for its results. */
	if (!(request->flags & FI_ATOMIC))
		weft_iov_single(&request->buffer, request->copy, length);
	weft_session_add_unflushed(request->session, 1);
	return true;
}

WEFT_HOT int weft_request_accept(struct weft_request *request, const struct weft_iov *to_copy,
				 size_t count)
{
	const struct weft_reporter *reporter =
		weft_send_reporter(weft_session_ep(request->session), request->flags);
	bool reserved = weft_report_reserve(reporter);

	if (reserved && (!count || weft_request_keep_copy(request, to_copy, count))) {
		if (request->flags & FI_INJECT && !(request->flags & FI_READ) &&
		    is_anonymous(request))
			request->submission.promised =
				(uint32_t)(sizeof(struct weft_rma) + request->buffer.length);
		weft_request_enrol(request);
		return 0;
	}
	if (reserved)
		weft_report_nothing(reporter);
	weft_pool_put(request);
	return -FI_ENOMEM;
}
