/* SPDX-License-Identifier: BSD-2-Clause */
/* Keeps asking a lane's peer for signs of life, and on iWARP also notices when there are none. */
#include "../room.h"

#define SILENT_BEATS_TO_HEAL 2
#define SILENT_BEATS_TO_FAIL 5

#define FIRST_NUDGE_MS 8
#define LAST_NUDGE_MS 512
#define NUDGE_FACTOR 4

static uint32_t signs_of_life(const struct weft_qp *qp)
{
	return qp->reaped + (uint32_t)qp->window.taken;
}

/*
 * TCP repeats for a quarter of an hour before iWARP gives up. So a lane fails if it awaits a
 * completion for several beats, and has heard nothing although it was polled between them.
 */
static void count_silence(struct weft_qp *qp)
{
	struct weft_verbs *verbs = qp->lane->verbs;
	bool is_silent = qp->signal_count && signs_of_life(qp) == qp->heard_at_beat;

	qp->silent_beats = is_silent ? qp->silent_beats + 1 : 0;
	qp->heard_at_beat = signs_of_life(qp);
	if (qp->silent_beats >=
	    (verbs->md->reconnects ? SILENT_BEATS_TO_HEAL : SILENT_BEATS_TO_FAIL)) {
		qp->has_timed_out = true;
		weft_qp_fail(verbs, qp, "the peer's host does not answer");
	}
	if (is_silent)
		weft_verbs_ask_for_poll(verbs);
}

/* None of the three needs a receive. */
static void post_nothing(struct weft_qp *qp)
{
	struct weft_verbs_lane *lane = qp->lane;
	const struct weft_verbs_md *md = lane->verbs->md;
	struct ibv_sge piece;
	struct ibv_send_wr request = md->is_iwarp ? weft_echo_read(qp, &piece) : weft_empty_write();

	if (!has_slot(lane->verbs, qp) || qp->must_not_start)
		return;
	if (md->is_iwarp || md->findings.of[WEFT_CAN_WRITE_NOTHING] != WEFT_FAILS)
		weft_qp_post_empty(qp, &request);
	else if (weft_verbs_flush_key(&lane->lane))
		weft_qp_confirm_writes(qp);
}

/*
 * A lane that awaits a completion is being tried already, and Soft-RoCE would refuse to repeat a
 * read that an empty write has followed.
 */
void weft_verbs_keepalive(struct weft_lane *lane, bool is_awaited)
{
	struct weft_qp *qp = weft_verbs_lane(lane)->qp;
	bool is_iwarp = qp->lane->verbs->md->is_iwarp;

	if (!is_awaited && (!is_iwarp || qp->posted == qp->reaped))
		return;
	weft_verbs_flush(lane->iface);
	if (is_iwarp)
		count_silence(qp);
	if (!qp->signal_count)
		post_nothing(qp);
}

void weft_verbs_start_nudging(struct weft_verbs_lane *lane)
{
	lane->nudge.interval_ms = FIRST_NUDGE_MS;
	lane->nudge.due_ms = weft_clock_ms() + FIRST_NUDGE_MS;
	weft_list_append(&lane->verbs->nudged_lanes, &lane->nudge.node);
}

/*
 * Soft-iWARP replies to a call before it listens for data, and reads what has come in between only
 * with the next. Its side may not send first, so ours sends a little more until it hears something.
 */
uint64_t weft_verbs_nudge(struct weft_verbs *verbs, uint64_t now_ms)
{
	uint64_t next_ms = WEFT_NEVER;

	WEFT_FOREACH(struct weft_verbs_lane, lane, &verbs->nudged_lanes, nudge.node) {
		if (signs_of_life(lane->qp) || lane->nudge.interval_ms > LAST_NUDGE_MS) {
			weft_list_remove(&lane->nudge.node);
			continue;
		}
		if (now_ms >= lane->nudge.due_ms) {
			weft_verbs_flush(&verbs->iface);
			post_nothing(lane->qp);
			lane->nudge.interval_ms *= NUDGE_FACTOR;
			lane->nudge.due_ms = now_ms + lane->nudge.interval_ms;
		}
		next_ms = weft_min(next_ms, lane->nudge.due_ms);
	}
	return next_ms;
}
