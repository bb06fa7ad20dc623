/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/proto/request.h"

static void report(const struct weft_request *request, struct weft_failure failure)
{
	struct weft_base_ep *ep = weft_conn_ep(request->conn);
	const struct weft_reporter *reporter = weft_send_reporter(ep, request->flags);
	struct fi_cq_tagged_entry entry = weft_send_entry(request->flags, request->context);
	const struct weft_source *peer = weft_conn_source(request->conn)->identity;
	bool anonymous = !request->context && !(request->flags & FI_COMPLETION);

	ep->local.stats.operation_errors += failure.error && failure.cause != WEFT_CAUSE_CANCELED;
	if (ep->local.closing & FI_SEND)
		weft_report_nothing(reporter);
	else if (failure.error)
		weft_report_failure(reporter,
				    &(struct weft_cq_entry){entry, FI_ADDR_NOTAVAIL, 0, failure,
							    peer->conn.address, anonymous});
	else
		weft_report_success(reporter, request->flags, &entry, FI_ADDR_NOTAVAIL);
}

static void finish(struct weft_completion *completion)
{
	struct weft_request *request = WEFT_CONTAINER(completion, struct weft_request, completion);
	struct weft_conn *conn = request->conn;

	report(request, completion->status);
	request->sendq->accepted--;
	if (request->started) {
		request->sendq->started--;
		conn->barriers -= request->is_barrier;
		if (request->sendq->fenced || request->is_barrier)
			weft_conn_schedule(conn);
	}
	if (request->copy) {
		weft_pool_put(request->copy);
		weft_conn_add_unflushed(conn, -1);
	}
	weft_list_remove(&request->pending.node);
	weft_pool_put(request);
}

static void cancel(WEFT_UNUSED struct weft_conn *conn, struct weft_pending *pending,
		   struct weft_failure failure)
{
	weft_complete(&weft_request_of(pending)->completion, failure);
}

static int check(const struct weft_conn *conn, uint64_t flags, size_t length)
{
	const struct weft_endpoint_attr *attr = &weft_conn_ep(conn)->attr;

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
	if (conn->state == WEFT_CONN_FINISHED)
		return weft_refuse(FI_ENOTCONN, FI_LOG_EP_DATA, "the connection has ended");
	return 0;
}

int weft_request_create(struct weft_conn *conn, struct weft_sendq *sendq, enum weft_pool_id pool,
			const struct weft_operation *operation, const struct weft_iov *buffer,
			struct weft_request **result)
{
	int status = check(conn, operation->flags, buffer->length);

	if (status || sendq->accepted >= weft_conn_ep(conn)->attr.send_depth)
		return status ? status : -FI_EAGAIN;
	struct weft_request *request = weft_pool_get(weft_conn_pool(conn, pool));
	if (!request)
		return -FI_ENOMEM;
	weft_list_init(&request->pending.node);
	request->pending.cancel = cancel;
	request->completion = (struct weft_completion){.count = 1, .done = finish};
	request->conn = conn;
	request->sendq = sendq;
	request->flags = operation->flags;
	request->data = operation->data;
	request->context = operation->context;
	request->buffer = *buffer;
	weft_descs_init(&request->descs, operation->descriptors, operation->count);
	request->copy = NULL;
	request->started = request->is_barrier = request->sent_off = false;
	*result = request;
	return 0;
}

static bool keep_copy(struct weft_request *request, const struct weft_iov *parts, size_t count)
{
	size_t length = 0;

	for (size_t i = 0; i < count; i++)
		length += parts[i].length;
	request->copy = weft_pool_set_get(&weft_conn_ep(request->conn)->pools->buffers, length);
	if (!request->copy)
		return false;
	request->copy_length = 0;
	for (size_t i = 0; i < count; request->copy_length += parts[i++].length)
		weft_iov_read(&parts[i], 0, request->copy + request->copy_length, parts[i].length);
	/* An atomic's buffer is for its results. */
	if (!(request->flags & FI_ATOMIC))
		weft_iov_single(&request->buffer, request->copy, length);
	weft_conn_add_unflushed(request->conn, 1);
	return true;
}

int weft_request_accept(struct weft_request *request, const struct weft_iov *to_copy, size_t count)
{
	const struct weft_reporter *reporter =
		weft_send_reporter(weft_conn_ep(request->conn), request->flags);
	bool reserved = weft_report_reserve(reporter);

	if (reserved && (!count || keep_copy(request, to_copy, count))) {
		request->sendq->accepted++;
		return 0;
	}
	if (reserved)
		weft_report_nothing(reporter);
	weft_pool_put(request);
	return -FI_ENOMEM;
}

bool weft_request_start(struct weft_request *request, bool hold)
{
	struct weft_sendq *sendq = request->sendq;
	struct weft_conn *conn = request->conn;

	if (request->started)
		return true;
	sendq->fenced = hold || conn->barriers || (request->flags & FI_FENCE && sendq->started);
	if (sendq->fenced)
		return false;
	request->started = true;
	sendq->started++;
	conn->barriers += request->is_barrier;
	if (request->flags & (FI_RMA | FI_ATOMIC))
		weft_conn_count_sent(conn, FI_WEFT_ONE_SIDED, request->buffer.length);
	return true;
}
