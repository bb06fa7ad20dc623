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
	struct weft_tally tally = {.sent = qp->sent,
				   .taken = (uint32_t)qp->window.taken,
				   .has_delivered = qp->reaped,
				   .last_use = qp->last_use};

	WEFT_FOREACH(struct weft_signal, signal, &qp->signals, node)
		tally.is_transferring |= signal->request.type != WEFT_KEPT_SEND;
	return tally;
}

static struct weft_kept find_request(const struct weft_qp *qp, uint32_t posted)
{
	struct weft_logged *logged = weft_qp_logged(qp, posted);
	struct weft_kept kept = {
		.type = WEFT_KEPT_SEND, .length = logged->length, .bytes = logged->bytes};

	WEFT_FOREACH(struct weft_signal, signal, &qp->signals, node) {
		if (signal->posted != posted)
			continue;
		if (signal->request.bytes)
			kept = signal->request;
		kept.completion = signal->completion;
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

	while (*cursor < qp->posted - qp->reaped) {
		*kept = find_request(qp, qp->reaped + (uint32_t)++ * cursor);
		if (kept->type != WEFT_KEPT_SEND)
			return true;
		if (kept->length >= sizeof(struct weft_header)) {
			kept->packets = count_packets(kept->bytes, kept->length);
			return true;
		}
	}
	return false;
}
