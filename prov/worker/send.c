/* SPDX-License-Identifier: BSD-2-Clause */
/* Posts sends and one-sided operations, and chooses the protocol for each when its turn comes. */
#include "internal.h"
#include "weft/transport/fastpath.h"

#define LONG_ABSENCE_NS 100000000

/* In a burst, the sender's copies would take turns, where its receivers' own could overlap. */
static size_t eager_limit(const struct weft_send *send)
{
	const struct weft_caps *caps = weft_session_caps(send->request.session);

	return weft_max(caps->eager_limit, send->is_lone ? caps->lone_eager_limit : 0);
}

static enum weft_progress progress_send(struct weft_session *session, struct weft_pending *pending)
{
	struct weft_send *send = WEFT_CONTAINER(pending, struct weft_send, request.pending);
	struct weft_peer *peer = weft_session_peer(session);
	struct weft_credit *credit = &peer->source.credit;
	bool eager = !send->bulk && !send->request.buffer.on_device &&
		     !(send->request.flags & FI_MATCH_COMPLETE) &&
		     (send->sent || send->request.buffer.length <= eager_limit(send));
	bool paid_for =
		send->sent || (eager && weft_credit_covers(credit, send->request.buffer.length));
	bool stalled = eager && (paid_for || !credit->rationed) ? !paid_for
								: !peer->source.records.balance;

	if (weft_unlikely(peer->sendq.wreck.reach) && weft_request_end_if_stranded(&send->request))
		return WEFT_DONE;
	if (!weft_request_start(&send->request, false))
		return WEFT_WAIT;
	weft_session_local(session)->stats.credit_stalls += stalled && !credit->stalled;
	credit->stalled = stalled;
	if (stalled) {
		weft_session_await_peer(session);
		return WEFT_WAIT;
	}
	return eager && paid_for ? weft_eager_send(send, credit) : weft_rndv_send(send);
}

/* A send that has left is kept if its session expires, and a write is not. */
static bool holds_sends_back(const struct weft_request *request)
{
	return weft_session_ep(request->session)->attr.orders_sends_after_writes &&
	       weft_session_id(request->session) && request->flags & (FI_WRITE | FI_ATOMIC);
}

/* Packets keep their order, and a long transfer by the processors runs beside them. */
static enum weft_progress progress_rma(struct weft_session *session, struct weft_pending *pending)
{
	struct weft_rma *rma = WEFT_CONTAINER(pending, struct weft_rma, request.pending);
	struct weft_request *request = &rma->request;
	struct weft_peer *peer = weft_session_peer(session);
	bool is_long = weft_rma_is_long(rma);
	enum weft_progress progress;

	if (weft_unlikely(peer->sendq.wreck.reach) && weft_request_end_if_stranded(request))
		return WEFT_DONE;
	if (weft_rdma_progress(rma, &peer->source.credit, &progress))
		return progress;
	if (!request->started) {
		request->reply_cost = weft_rma_reply_cost(rma);
		request->shares_barrier = !is_long && holds_sends_back(request);
		request->is_barrier = request->shares_barrier ||
				      (is_long && weft_session_ep(session)->attr.orders_rma);
	}
	if (!weft_request_start(request, request->shares_barrier && peer->sendq.direct))
		return WEFT_WAIT;
	if (!is_long)
		return weft_rma_send_short(rma);
	weft_rma_send_long(rma, &peer->source.bulk);
	return WEFT_DONE;
}

/* Credit, and a NIC's free slots, come in by polling, which a caller that only sends never does. */
static void look_for_relief(struct weft_peer *peer)
{
	struct weft_session *session = &peer->source.session;

	if (weft_session_may_send(session) &&
	    (!weft_credit_covers(&peer->source.credit, WEFT_EAGER_MAX) ||
	     weft_source_lacks_records(&peer->source) ||
	     (!weft_session_caps(session)->commit_delivers && weft_session_is_due(session))))
		weft_session_take_arrivals(session);
}

static WEFT_NOINLINE int submit(struct weft_request *request)
{
	struct weft_session *session = request->session;
	const struct weft_pool *pool = weft_pool_region(request)->pool;
	weft_handle inject = request->flags & FI_INJECT ? weft_pool_handle(request) : 0;

	look_for_relief(weft_session_peer(session));
	weft_session_submit(session, &request->submission);
	if (request->flags & FI_RMA &&
	    weft_session_oldest(session, WEFT_Q_ORDERED) != &request->pending)
		weft_rdma_prefetch(WEFT_CONTAINER(request, struct weft_rma, request));
	if (weft_session_is_at_rest(session))
		weft_peer_connect(weft_session_peer(session));
	weft_session_start(session);
	/* Nobody waits for an inject, so one that still needs a step from us gets the agent. */
	if (inject && weft_pool_resolve(pool, inject) && !request->sent_off)
		weft_session_summon_agent(session);
	return 0;
}

/* The peer may have parked the lane while we did not poll, and a write to that is in doubt. */
static void catch_up(struct weft_worker *worker, struct weft_session *session)
{
	uint64_t now = weft_clock_ticks();

	if (now - worker->loop.last_clock < LONG_ABSENCE_NS || !weft_session_may_send(session))
		return;
	worker->loop.last_clock = now;
	weft_session_take_arrivals(session);
	weft_worker_serve_descriptors(worker);
}

/*
 * A lane to a peer that has left must end first, so that the operation goes to its successor, if
 * there is one. An address that was inserted anew is the likeliest to stand for one.
 */
static void notice_departure(struct weft_endpoint *endpoint, struct weft_peer *peer,
			     bool newly_named, uint64_t flags)
{
	struct weft_session *session = &peer->source.session;

	if (flags & FI_WRITE && peer->rdma.access)
		catch_up(endpoint->worker, session);
	if (newly_named && weft_session_may_send(session))
		weft_worker_serve_descriptors(endpoint->worker);
	if (weft_session_may_send(session))
		weft_session_check_peer(session, flags);
	if (weft_session_has_failed(session))
		weft_worker_serve_sessions(endpoint->worker);
}

static WEFT_NOINLINE int find_peer(struct weft_endpoint *endpoint,
				   const struct weft_operation *operation, struct weft_peer **peer)
{
	bool was_named = weft_peer_named(endpoint, operation->address);
	int status = weft_peer_resolve(endpoint, operation->address, peer);

	if (!status)
		notice_departure(endpoint, *peer,
				 !was_named && weft_peer_named(endpoint, operation->address),
				 operation->flags);
	return status;
}

/* A NIC reports by itself that a read's target has left. */
WEFT_INLINE int create(struct weft_endpoint *endpoint, const struct weft_operation *operation,
		       const struct weft_iov *buffer, enum weft_pool_id pool,
		       struct weft_request **request)
{
	struct weft_peer *peer = weft_peer_named(endpoint, operation->address);
	bool is_ready = operation->flags & FI_READ && peer && peer->rdma.access &&
			weft_session_fast_lane(&peer->source.session);
	int status = is_ready ? 0 : find_peer(endpoint, operation, &peer);

	return status ? status
		      : weft_request_create(&peer->source.session, &peer->sendq, pool, operation,
					    buffer, request);
}

static bool begins_burst(struct weft_worker *worker)
{
	uint64_t before = worker->round_of_last_send;

	worker->round_of_last_send = weft_gauge_read(&worker->loop.rounds);
	return worker->round_of_last_send != before;
}

static int request_send(struct weft_endpoint *endpoint, const struct weft_operation *operation,
			const struct weft_iov *buffer)
{
	struct weft_request *request;
	int status = create(endpoint, operation, buffer, WEFT_POOL_SENDS, &request);

	if (status)
		return status;
	request->pending.progress = progress_send;
	struct weft_send *send = WEFT_CONTAINER(request, struct weft_send, request);
	send->tag = operation->tag;
	send->sent = 0;
	send->bulk = NULL;
	send->is_lone = begins_burst(endpoint->worker);
	status = weft_request_accept(request, buffer, operation->flags & FI_INJECT ? 1 : 0);
	return status ? status : submit(request);
}

static WEFT_NOINLINE ssize_t send_by_request(struct weft_endpoint *endpoint,
					     const struct weft_operation *operation)
{
	struct weft_iov buffer;
	int status = weft_iov_init(&buffer, operation->iov, operation->count);

	return status ? status : request_send(endpoint, operation, &buffer);
}

/* For a send that is complete as soon as it is on the lane. Returns false for all else. */
WEFT_INLINE bool send_short(struct weft_endpoint *endpoint, struct weft_peer *peer,
			    const struct weft_operation *send)
{
	const struct weft_reporter *reporter = &endpoint->base.report.send;
	struct weft_lane *lane = weft_session_fast_lane(&peer->source.session);
	size_t length = send->iov->iov_len;
	struct weft_header header = weft_eager_header(send->flags, send->tag, send->data, length);
	int32_t cost = weft_wire_cost(length);
	bool reported = send->flags & FI_COMPLETION && reporter->cq;

	if (weft_unlikely(!lane || peer->source.credit.balance < cost ||
			  length > (send->flags & FI_INJECT ? endpoint->short_inject_limit
							    : endpoint->short_limit) ||
			  send->flags & (WEFT_PEER_LEVELS | FI_FENCE)))
		return false;
	/* The slow path grows the queue. */
	if (weft_unlikely(reported && !reporter->cq->unreserved))
		return false;
	if (!weft_lane_send_short(&endpoint->worker->ifaces, lane, &header, send->iov->iov_base,
				  length, send->flags, &endpoint->base.local.traffic))
		return false;
	peer->source.credit.balance -= cost;
	if (reported) {
		struct fi_cq_tagged_entry entry = weft_send_entry(send->flags, send->context);

		reporter->cq->unreserved--;
		weft_cq_push(reporter->cq, &entry, FI_ADDR_NOTAVAIL);
	}
	weft_report_count(reporter);
	return true;
}

WEFT_INLINE ssize_t send_from_host(struct weft_endpoint *endpoint,
				   const struct weft_operation *send)
{
	struct weft_peer *peer = weft_peer_named(endpoint, send->address);
	struct weft_spilled_operation copy;

	if (weft_likely(peer && send->count == 1) && send_short(endpoint, peer, send))
		return 0;
	return send_by_request(endpoint, weft_spill(send, &copy));
}

/* A device buffer that fits an inject is fetched at once, and then goes as one. */
static bool is_bounced(const struct weft_iov *buffer)
{
	return buffer->on_device && buffer->length <= WEFT_INJECT_SIZE;
}

static int bounce(struct weft_endpoint *endpoint, struct weft_iov *buffer, char *bytes)
{
	int error = weft_buffer_read(&endpoint->base, buffer, bytes).error;

	weft_iov_single(buffer, bytes, buffer->length);
	return -error;
}

static void make_inject(struct weft_operation *operation, const struct weft_iov *buffer)
{
	operation->iov = buffer->iov;
	operation->count = 1;
	operation->descriptors = NULL;
	operation->flags |= FI_INJECT;
}

static WEFT_NOINLINE ssize_t send_from_anywhere(struct weft_endpoint *endpoint,
						const struct weft_operation *given)
{
	struct weft_operation send = *given;
	char bytes[WEFT_INJECT_SIZE];
	struct weft_iov buffer;
	int status = weft_iov_init(&buffer, send.iov, send.count);

	if (!status)
		status = weft_buffer_locate(&endpoint->base, &buffer, &send);
	if (!status && is_bounced(&buffer)) {
		status = bounce(endpoint, &buffer, bytes);
		make_inject(&send, &buffer);
	}
	if (status)
		return status;
	return buffer.on_device ? request_send(endpoint, &send, &buffer)
				: send_from_host(endpoint, &send);
}

WEFT_HOT ssize_t weft_send(struct weft_endpoint *endpoint, const struct weft_operation *send)
{
	struct weft_spilled_operation copy;

	if (weft_unlikely(endpoint->base.hmem))
		return send_from_anywhere(endpoint, weft_spill(send, &copy));
	return send_from_host(endpoint, send);
}

static int check_targets(const struct weft_rma_operation *operation, size_t length)
{
	size_t total = 0;

	for (size_t i = 0; i < operation->target_count; i++)
		if (__builtin_add_overflow(total, operation->targets[i].length, &total))
			return weft_refuse(FI_EMSGSIZE, FI_LOG_EP_DATA,
					   "the remote lengths overflow");
	if (total != length)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_DATA,
				   "the local buffers have %zu bytes, and the remote ones %zu",
				   length, total);
	return 0;
}

/* The parts are what travels to the target. */
WEFT_INLINE int post_rma(struct weft_rma *rma, const struct weft_iov *parts, size_t count)
{
	struct weft_request *request = &rma->request;

	if (weft_rma_post_short(rma, parts, count)) {
		weft_ifaces_uncork(weft_session_local(request->session)->sessions->ifaces);
		return 0;
	}
	int status = weft_request_accept(request, parts,
					 request->flags & (FI_ATOMIC | FI_INJECT) ? count : 0);
	if (status || weft_rdma_post_short(rma))
		return status;
	return weft_rdma_reads_unlisted_key(rma) && weft_rma_post_read(rma) ? 0 : submit(request);
}

WEFT_INLINE int request_rma(struct weft_endpoint *endpoint,
			    const struct weft_rma_operation *operation,
			    const struct weft_iov *buffer)
{
	const struct weft_operation *local = &operation->local;
	struct weft_request *request;
	int status = create(endpoint, local, buffer, WEFT_POOL_RMAS, &request);

	if (status)
		return status;
	request->pending.progress = progress_rma;
	struct weft_rma *rma = WEFT_CONTAINER(request, struct weft_rma, request);
	rma->awaits_rts = false;
	rma->header = (struct weft_rma_header){(uint8_t)operation->target_count,
					       (uint8_t)operation->datatype, (uint8_t)operation->op,
					       !!(local->flags & FI_READ)};
	memcpy(rma->targets, operation->targets, sizeof(rma->targets));
	weft_rdma_prepare(rma, &weft_session_peer(request->session)->rdma);
	if (local->flags & FI_ATOMIC)
		return post_rma(rma, operation->operands, 2);
	return post_rma(rma, buffer, local->flags & FI_WRITE ? 1 : 0);
}

/* Both arrays together fit one packet. */
static int bounce_operands(struct weft_endpoint *endpoint, struct weft_rma_operation *atomic,
			   char *bytes)
{
	int status = 0;

	for (size_t i = 0; !status && i < WEFT_COUNT(atomic->operands);
	     bytes += atomic->operands[i++].length) {
		status = weft_buffer_locate(&endpoint->base, &atomic->operands[i], &atomic->local);
		if (!status && atomic->operands[i].on_device)
			status = bounce(endpoint, &atomic->operands[i], bytes);
	}
	return status;
}

static WEFT_NOINLINE int rma_from_anywhere(struct weft_endpoint *endpoint,
					   struct weft_rma_operation rma, struct weft_iov buffer)
{
	uint64_t flags = rma.local.flags;
	char bytes[WEFT_SHORT_RMA];
	int status = flags & FI_ATOMIC ? bounce_operands(endpoint, &rma, bytes) : 0;

	if (!status && flags & (FI_RMA | FI_READ))
		status = weft_buffer_locate(&endpoint->base, &buffer, &rma.local);
	if (!status && flags & FI_WRITE && is_bounced(&buffer)) {
		status = bounce(endpoint, &buffer, bytes);
		make_inject(&rma.local, &buffer);
	}
	return status ? status : request_rma(endpoint, &rma, &buffer);
}

WEFT_HOT ssize_t weft_rma(struct weft_endpoint *endpoint,
			  const struct weft_rma_operation *operation)
{
	struct weft_iov buffer;
	int status = weft_iov_init(&buffer, operation->local.iov, operation->local.count);

	if (!status)
		status = check_targets(operation, buffer.length);
	if (status)
		return status;
	if (weft_unlikely(endpoint->base.hmem))
		return rma_from_anywhere(endpoint, *operation, buffer);
	return request_rma(endpoint, operation, &buffer);
}
