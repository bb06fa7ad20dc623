/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Carries out a direct operation. It stays at the head of its queue until all of it is posted.
 *
 * A NIC keeps the order of one lane, except that anything may overtake a read. So where order was
 * asked for, reads are barriers that they share with each other, and a striped operation is one
 * by itself. Writes share one too, since a packet could not be held back behind one that fails.
 */
#include "internal.h"

/* So many refusals send an operation to the processor. A suspected one is mostly a plain break. */
#define MOST_REFUSALS 2
#define MOST_SUSPECTED_REFUSALS 8

#define rma_of(pointer, member) WEFT_CONTAINER(pointer, struct weft_rma, request.member)

static void deactivate(struct weft_rma *rma)
{
	if (rma->direct.mrs.count)
		weft_mrs_release(&rma->direct.mrs);
	rma->direct.is_active = false;
	rma->request.sendq->direct--;
}

static void cancel(WEFT_UNUSED struct weft_session *session, struct weft_pending *pending,
		   struct weft_failure failure)
{
	weft_rdma_end_check(rma_of(pending, pending));
	deactivate(rma_of(pending, pending));
	weft_request_end(weft_request_of(pending), failure);
}

static unsigned refusals_allowed(struct weft_failure failure)
{
	if (failure.cause == WEFT_CAUSE_REGION_CLOSED)
		return MOST_REFUSALS;
	return failure.cause == WEFT_MAYBE_REFUSED.cause ? MOST_SUSPECTED_REFUSALS : 0;
}

/* The region may have closed, or may only have gained a counter. */
static WEFT_NOINLINE bool try_again(struct weft_rma *rma, struct weft_failure failure)
{
	bool was_refused = failure.cause == WEFT_CAUSE_REGION_CLOSED;
	bool would_overtake = failure.error == WEFT_OVERTAKING.error;

	if ((!was_refused && !would_overtake && failure.error != FI_ENOKEY) ||
	    (rma->request.orphaned && !rma->request.copy))
		return false;
	if (!would_overtake) {
		weft_rdma_distrust_keys(rma, was_refused);
		rma->direct.is_ruled_out = ++rma->direct.refusals >= refusals_allowed(failure);
	}
	weft_request_requeue(&rma->request);
	return true;
}

static void on_done(struct weft_completion *completion)
{
	struct weft_rma *rma = rma_of(completion, completion);
	struct weft_failure status = completion->status;

	if (weft_unlikely(rma->direct.check.step)) {
		struct weft_failure verdict = weft_rdma_end_check(rma);

		status = status.error ? status : verdict;
	}
	if (rma->direct.mrs.count && !status.error && rma->request.flags & FI_READ &&
	    weft_mrs_predate_fork(&rma->direct.mrs))
		status = WEFT_NO_KEY;
	if (weft_unlikely(rma->request.buffer.on_device) && !status.error)
		status = weft_buffer_after_nic(weft_session_ep(rma->request.session),
					       &rma->request.buffer, rma->request.buffer.length,
					       rma->request.flags & FI_READ);
	deactivate(rma);
	weft_session_local(rma->request.session)->stats.direct_operations += !status.error;
	if (weft_likely(!status.error) || !try_again(rma, status))
		weft_request_end(&rma->request, status);
}

WEFT_INLINE void activate(struct weft_rma *rma)
{
	struct weft_request *request = &rma->request;

	rma->direct.is_active = request->left = true;
	rma->direct.posted = request->submission.promised = 0;
	request->sendq->direct++;
	request->completion.done = on_done;
	request->pending.cancel = cancel;
}

WEFT_INLINE bool can_go_at_once(const struct weft_rma *rma)
{
	const struct weft_request *request = &rma->request;
	const struct weft_session *session = request->session;

	return weft_session_fast_lane(session) &&
	       !(request->flags & (FI_ATOMIC | FI_FENCE | FI_REMOTE_CQ_DATA)) &&
	       request->buffer.length - 1 < WEFT_SHORT_RMA && request->buffer.count == 1 &&
	       !request->buffer.on_device && rma->header.iov_count == 1 &&
	       !weft_session_peer_parks(session) &&
	       !(weft_session_ep(session)->attr.orders_rma &&
		 weft_session_oldest(session, WEFT_Q_UNACKED));
}

WEFT_HOT bool weft_rdma_post_short(struct weft_rma *rma)
{
	struct weft_request *request = &rma->request;
	struct weft_session *session = request->session;
	uint64_t access = weft_rma_access(rma) & rma->direct.peer->access;
	const struct weft_key_entry *entry =
		access && can_go_at_once(rma) ? weft_rdma_trusted_entry(rma) : NULL;

	if (!entry || !(entry->access & access) || !weft_key_entry_covers(entry, rma->targets))
		return false;
	struct weft_wr wr = {.type = request->flags & FI_READ ? WEFT_WR_READ : WEFT_WR_WRITE,
			     .more = request->flags & FI_MORE,
			     .keeps_order = weft_session_ep(session)->attr.orders_rma,
			     .length = (uint32_t)request->buffer.length,
			     .bytes = request->buffer.iov->iov_base,
			     .remote_address = weft_key_entry_alias(entry, rma->targets),
			     .remote_keys = memcpy(rma->direct.remote.keys, entry->start.keys,
						   sizeof(entry->start.keys)),
			     .completion = &request->completion};
	if (weft_session_post(session, weft_session_lane(session), &wr))
		return false;
	request->is_barrier = request->shares_barrier = wr.keeps_order;
	weft_request_count_start(request);
	activate(rma);
	request->sent_off = true;
	weft_list_append(weft_session_queue(session, WEFT_Q_OUTSTANDING), &request->pending.node);
	return true;
}

static bool register_buffer(struct weft_rma *rma)
{
	struct weft_request *request = &rma->request;

	return weft_mrs_acquire(&rma->direct.mrs, weft_session_caps(request->session)->backend,
				&request->buffer, request->buffer.length, &request->descs,
				request->flags & FI_READ ? WEFT_ACCESS_LOCAL_WRITE : 0, WEFT_STAGE);
}

static bool start(struct weft_rma *rma)
{
	struct weft_request *request = &rma->request;
	struct weft_session *session = request->session;
	bool is_ordered = weft_session_ep(session)->attr.orders_rma;
	bool is_striped = request->buffer.length >= WEFT_MIN_STRIPED &&
			  weft_session_stripes_for(session, request->buffer.length);

	rma->direct.is_striped = is_striped;
	request->reply_cost = 0;
	request->is_barrier = is_ordered;
	request->shares_barrier = request->is_barrier && !is_striped;
	if (!weft_request_start(request,
				is_ordered && (weft_session_oldest(session, WEFT_Q_UNACKED) ||
					       (is_striped && request->sendq->direct)))) {
		weft_mrs_release(&rma->direct.mrs);
		return false;
	}
	activate(rma);
	/* A host buffer that is short, or that cannot be registered to advantage, is copied. */
	if (!request->buffer.on_device && request->buffer.length > WEFT_SHORT_RMA)
		register_buffer(rma);
	return true;
}

/* Errors keep their place among the completions. */
static enum weft_progress refuse(struct weft_rma *rma, enum weft_cause cause)
{
	struct weft_request *request = &rma->request;

	request->is_barrier = request->shares_barrier = false;
	if (!weft_request_start(request, request->sendq->direct))
		return WEFT_WAIT;
	weft_request_end(request, (struct weft_failure){FI_EACCES, cause});
	return WEFT_DONE;
}

/* Even an empty operation shows that its target is there. */
static enum weft_progress post_nothing(struct weft_rma *rma)
{
	struct weft_completion *completion = &rma->request.completion;
	int status = rma->direct.posted ? 0
					: weft_session_touch(rma->request.session,
							     rma->request.is_barrier, completion);

	if (status == -FI_EAGAIN)
		return WEFT_NO_ROOM;
	if (status)
		completion->status = WEFT_NO_KEY;
	completion->count += !status && !rma->direct.posted;
	rma->direct.posted = 1;
	return WEFT_DONE;
}

static enum weft_progress post_data(struct weft_rma *rma)
{
	struct weft_request *request = &rma->request;
	struct weft_direct *direct = &rma->direct;
	struct weft_transfer transfer = {.rdma = {&request->buffer, &direct->mrs, &direct->remote,
						  request->buffer.length, NULL, NULL},
					 .type = request->flags & FI_READ ? WEFT_WR_READ
									  : WEFT_WR_WRITE,
					 .is_striped = direct->is_striped,
					 /* A check confirms a write as well as any read. */
					 .more = request->flags & FI_MORE || direct->check.step,
					 .keeps_order = request->is_barrier,
					 .posted = &direct->posted,
					 .completion = &request->completion};

	return weft_session_transfer(request->session, &transfer);
}

/*
 * On one lane, and to host memory, the notice simply follows the data. The replay needs it as a
 * send of its own.
 */
static enum weft_progress notify(struct weft_rma *rma)
{
	struct weft_request *request = &rma->request;
	struct weft_header header = {
		.type = WEFT_WROTE, .first = request->buffer.length, .second = request->data};

	if ((rma->direct.is_striped || rma->direct.remote.pieces.on_device) &&
	    request->completion.count > 1)
		return WEFT_BUSY;
	if (request->completion.status.error)
		return WEFT_DONE;
	weft_ifaces_flush(weft_session_local(request->session)->sessions->ifaces);
	if (!weft_session_try_send(request->session, &header, NULL, &request->completion))
		return WEFT_NO_ROOM;
	request->completion.count++;
	return WEFT_DONE;
}

static enum weft_progress post(struct weft_rma *rma)
{
	struct weft_request *request = &rma->request;

	if (request->is_barrier && !request->completion.status.error &&
	    weft_request_would_overtake(request))
		request->completion.status = WEFT_OVERTAKING;
	enum weft_progress progress = request->buffer.length ? post_data(rma) : post_nothing(rma);
	if (progress == WEFT_DONE && request->flags & FI_REMOTE_CQ_DATA)
		progress = notify(rma);
	/* One that has posted nothing can still be stranded, or canceled. */
	request->left = rma->direct.posted || request->completion.count > 1;
	if (progress != WEFT_DONE)
		return progress;
	/* It may be tried in another way, and nothing must pass it until then. */
	if (request->completion.status.error && request->completion.count > 1)
		return WEFT_BUSY;
	if (rma->direct.check.step == WEFT_CHECK_PLANNED && !request->completion.status.error)
		weft_rdma_start_check(rma);
	weft_request_send_off(request, WEFT_Q_OUTSTANDING);
	weft_complete(&request->completion, WEFT_SUCCESS);
	return WEFT_DONE;
}

static bool awaits_key_table(const struct weft_session *session, const struct weft_rdma_peer *peer)
{
	return weft_session_peer_has_key_table(session) && !peer->has_told &&
	       weft_lane_ops(weft_session_lane(session))->nic &&
	       weft_session_local(session)->sessions->settings->verbs_direct_rma;
}

static enum weft_verdict choose_way(struct weft_rma *rma, const struct weft_credit *credit,
				    enum weft_cause *cause)
{
	struct weft_session *session = rma->request.session;
	struct weft_rdma_peer *peer = rma->direct.peer;

	if (!(peer->access & weft_rma_access(rma)))
		return awaits_key_table(session, peer) ? WEFT_NOT_KNOWN_YET : WEFT_BY_PROCESSOR;
	enum weft_verdict verdict = weft_rdma_resolve(rma, cause);
	if (verdict == WEFT_BY_NIC && rma->request.flags & FI_FENCE &&
	    !weft_rdma_messages_have_arrived(session, peer, credit))
		return WEFT_NOT_KNOWN_YET;
	/* Device memory that our NIC cannot reach takes packets, or a stream. */
	if (verdict == WEFT_BY_NIC && rma->request.buffer.on_device &&
	    !(weft_allows_p2p(weft_session_ep(session)) && register_buffer(rma)))
		return WEFT_BY_PROCESSOR;
	return verdict;
}

bool weft_rdma_progress(struct weft_rma *rma, const struct weft_credit *credit,
			enum weft_progress *progress)
{
	enum weft_cause cause = WEFT_CAUSE_NONE;
	enum weft_verdict verdict = rma->direct.is_active      ? WEFT_BY_NIC
				    : rma->direct.is_ruled_out ? WEFT_BY_PROCESSOR
							       : choose_way(rma, credit, &cause);

	*progress = WEFT_WAIT;
	if (verdict == WEFT_BY_NIC && (rma->direct.is_active || start(rma)))
		*progress = post(rma);
	else if (verdict == WEFT_REFUSED)
		*progress = refuse(rma, cause);
	else if (verdict == WEFT_BY_PROCESSOR)
		rma->direct.is_ruled_out = true;
	return verdict != WEFT_BY_PROCESSOR;
}
