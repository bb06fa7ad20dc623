/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What is left of a broken lane. A request whose completion has not been polled may be lost. Its
 * signal describes it, or if it went inline, the queue pair's log has a copy.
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

struct weft_tally weft_verbs_tally(const struct weft_lane *lane)
{
	const struct weft_qp *qp = weft_verbs_lane(lane)->qp;

	return (struct weft_tally){.sent = qp->sent,
				   .taken = (uint32_t)qp->window.taken,
				   .has_delivered = qp->reaped,
				   .has_timed_out = qp->has_timed_out,
				   .last_use = qp->last_use};
}

static const struct weft_signal *find_in(const struct weft_list *records, uint32_t posted)
{
	WEFT_FOREACH(struct weft_signal, record, records, node)
		if (record->posted == posted)
			return record;
	return NULL;
}

/* A NIC does all up to the request that it refuses, and nothing after it. */
static enum weft_kept_fate fate_at(const struct weft_qp *qp, uint32_t posted)
{
	int32_t after_refusal = (int32_t)(posted - qp->refused_at);

	if (qp->was_refused && after_refusal >= 0)
		return after_refusal ? WEFT_KEPT_NOT_DONE : WEFT_KEPT_REFUSED;
	/* iWARP completes a write before the peer has it. */
	return qp->was_refused || ((int32_t)(posted - qp->reaped) <= 0 &&
				   !qp->lane->verbs->md->is_iwarp)
		       ? WEFT_KEPT_LANDED
		       : WEFT_KEPT_IN_DOUBT;
}

/* Gives no length for a send that has completed, and for a confirmation. */
static struct weft_kept find_request(const struct weft_qp *qp, uint32_t posted)
{
	const struct weft_signal *write = find_in(&qp->writes, posted);
	const struct weft_signal *signal = write ? write : find_in(&qp->signals, posted);
	struct weft_logged *logged = weft_qp_logged(qp, posted);
	struct weft_kept kept = signal ? signal->request : (struct weft_kept){0};

	kept.completion = signal ? signal->completion : NULL;
	if (kept.type != WEFT_KEPT_SEND) {
		kept.fate = fate_at(qp, posted);
		kept.length = kept.completion ? kept.length : 0;
	} else if (!kept.bytes && (int32_t)(posted - qp->reaped) > 0) {
		kept.bytes = logged->bytes;
		kept.length = logged->length;
	}
	return kept;
}

static uint32_t count_packets(const char *bytes, size_t length)
{
	uint32_t count = 0;

	for (size_t offset = 0; offset < length; count++) {
		const struct weft_header *header = (const void *)(bytes + offset);

		offset += weft_align_up(sizeof(*header) + header->length,
					WEFT_VERBS_PACKET_ALIGNMENT);
	}
	return count;
}

/* Notes and keepalives concern only this lane. */
bool weft_verbs_salvage(const struct weft_lane *lane, size_t *cursor, struct weft_kept *kept)
{
	const struct weft_qp *qp = weft_verbs_lane(lane)->qp;
	const struct weft_signal *write = WEFT_LIST_FIRST(&qp->writes, struct weft_signal, node);
	/* A write may have completed, and still wait to be confirmed. */
	uint32_t last_done = write && (int32_t)(write->posted - qp->reaped) <= 0 ? write->posted - 1
										 : qp->reaped;

	while (*cursor < qp->posted - last_done) {
		*kept = find_request(qp, last_done + (uint32_t)(*cursor += 1));
		if (kept->type != WEFT_KEPT_SEND && kept->length)
			return true;
		if (kept->length >= sizeof(struct weft_header)) {
			kept->packets = count_packets(kept->bytes, kept->length);
			return true;
		}
	}
	return false;
}
