/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What is left of a broken lane. A request whose completion has not been polled may be lost. Its
 * send context describes it, or if it went inline, the queue pair's log has a copy.
 */
#include "internal.h"

#define PATIENCE_MS 100 /* Some drivers never raise the last-WQE event. */

/* A send that the peer has seen acknowledged may become a completion only after the stop. */
bool weft_verbs_stop_lane(struct weft_lane *generic)
{
	struct weft_verbs_lane *lane = weft_verbs_lane(generic);
	struct weft_qp *qp = lane->qp;
	uint64_t now_ms = weft_clock_ms();

	if (!lane->closed_at_ms) {
		weft_verbs_flush(&lane->verbs->iface);
		weft_qp_stop(qp);
		lane->closed_at_ms = now_ms;
	}
	if (qp->rq.size ? qp->rq.spent_count == qp->rq.size : qp->last_wqe_at_ms)
		return true;
	return lane->verbs->fault || now_ms - lane->closed_at_ms > PATIENCE_MS;
}

/* A write may have completed, and still wait to be confirmed. */
static uint32_t last_done(const struct weft_qp *qp)
{
	const struct weft_send_context *write =
		WEFT_LIST_FIRST(&qp->writes, struct weft_send_context, node);

	return write && (int32_t)(write->posted - qp->reaped) <= 0 ? write->posted - 1 : qp->reaped;
}

struct weft_lane_counters weft_verbs_counters(const struct weft_lane *lane)
{
	const struct weft_qp *qp = weft_verbs_lane(lane)->qp;

	return (struct weft_lane_counters){.sent = qp->sent,
					   .taken = (uint32_t)qp->window.taken,
					   .has_delivered = qp->reaped,
					   .has_timed_out = qp->has_timed_out,
					   .last_use = qp->last_use,
					   .window = qp->failed
							     ? weft_qp_psn_window(qp, last_done(qp))
							     : (struct weft_psn_window){0}};
}

static const struct weft_send_context *find_in(const struct weft_list *records, uint32_t posted)
{
	WEFT_FOREACH(struct weft_send_context, record, records, node)
		if (record->posted == posted)
			return record;
	return NULL;
}

/* A NIC does all up to the request that it refuses, and nothing after it. */
static enum weft_wr_outcome outcome_at(const struct weft_qp *qp, uint32_t posted)
{
	int32_t after_refusal = (int32_t)(posted - qp->refused_at);

	if (qp->was_refused && after_refusal >= 0)
		return after_refusal ? WEFT_WR_NOT_DONE : WEFT_WR_REFUSED;
	/* iWARP completes a write before the peer has it. */
	return qp->was_refused || ((int32_t)(posted - qp->reaped) <= 0 &&
				   !qp->lane->verbs->md->is_iwarp)
		       ? WEFT_WR_LANDED
		       : WEFT_WR_IN_DOUBT;
}

/* Gives no length for a send that has completed, and for a confirmation. */
static struct weft_wr find_request(const struct weft_qp *qp, uint32_t posted)
{
	const struct weft_send_context *write = find_in(&qp->writes, posted);
	const struct weft_send_context *context =
		write ? write : find_in(&qp->send_contexts, posted);
	struct weft_logged *logged = weft_qp_logged(qp, posted);
	struct weft_wr wr = context ? context->request : (struct weft_wr){0};

	wr.completion = context ? context->completion : NULL;
	if (wr.type != WEFT_WR_SEND) {
		wr.outcome = outcome_at(qp, posted);
		wr.length = wr.completion ? wr.length : 0;
	} else if (!wr.bytes && (int32_t)(posted - qp->reaped) > 0) {
		wr.bytes = logged->bytes;
		wr.length = logged->length;
	}
	return wr;
}

/* Credit messages and keepalives concern only this lane. */
bool weft_verbs_salvage(const struct weft_lane *lane, struct weft_salvage_cursor *cursor,
			struct weft_wr *wr)
{
	const struct weft_qp *qp = weft_verbs_lane(lane)->qp;
	uint32_t first = last_done(qp);

	while (cursor->done < qp->posted - first) {
		*wr = find_request(qp, first + ++cursor->done);
		if (wr->length >= (wr->type == WEFT_WR_SEND ? sizeof(struct weft_header) : 1))
			return true;
	}
	return false;
}
