/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Creates and ends lanes. A closed lane stays for a moment: its queue pair may hold buffers of the
 * SRQ, which come back only as completions, and some devices erase those with the queue pair.
 */
#include "internal.h"

#define FLUSH_TIME_MS 20
#define LAST_WQE_PATIENCE_MS 1000 /* Some drivers never raise that event. */

int weft_verbs_lane_create(struct weft_verbs *verbs, void *owner, struct weft_verbs_lane **result)
{
	int status = weft_verbs_start(verbs);
	struct weft_verbs_lane *lane = status ? NULL : malloc(sizeof(*lane));

	if (!lane)
		return status ? status : -FI_ENOMEM;
	*lane = (struct weft_verbs_lane){
		.lane = {.transport = WEFT_OVER_VERBS, .owner = owner, .iface = &verbs->iface},
		.verbs = verbs,
		.max_send = WEFT_SEND_SIZE,
		.send = {.sg_list = &lane->piece, .num_sge = 1, .opcode = IBV_WR_SEND}};
	weft_list_init(&lane->dial.node);
	weft_list_init(&lane->nudge.node);
	weft_list_init(&lane->closed_node);
	*result = lane;
	return 0;
}

int weft_verbs_open_ud(struct weft_iface *iface, void *owner, struct weft_lane **result)
{
	struct weft_verbs_lane *lane;
	int status = weft_verbs_lane_create(weft_verbs_of(iface), owner, &lane);

	return status ? status
		      : weft_lane_hand_over(&lane->lane, weft_qp_open_datagram(lane), result);
}

/* Datagram lanes share a queue pair, so not all of its send contexts are this lane's. */
static void abandon_completions(struct weft_verbs_lane *lane)
{
	WEFT_FOREACH(struct weft_send_context, context, &lane->qp->send_contexts, node)
		if (context->lane == lane)
			context->completion = NULL;
	WEFT_FOREACH(struct weft_send_context, write, &lane->qp->writes, node)
		write->completion = NULL;
}

/* This tells the peer and frees the port. The queue pair is ours to destroy. */
static void release_id(struct weft_verbs_lane *lane)
{
	lane->id->qp = NULL;
	if (!weft_dial_hang_up(lane))
		rdma_destroy_id(lane->id);
	lane->id = NULL;
}

void weft_verbs_close(struct weft_lane *generic)
{
	struct weft_verbs_lane *lane = weft_verbs_lane(generic);

	weft_verbs_flush(&lane->verbs->iface);
	weft_probe_stop(lane);
	weft_dial_withdraw(lane);
	weft_list_remove(&lane->nudge.node);
	lane->lane.owner = NULL;
	if (lane->qp)
		abandon_completions(lane);
	if (lane->own_qp.ibv) {
		weft_qp_stop(&lane->own_qp);
		weft_qp_drop_held(&lane->own_qp);
		lane->lane.iface->stray_queues++;
	}
	if (lane->id)
		release_id(lane);
	if (lane->ud_id)
		weft_ud_release(lane->ud_id, NULL);
	lane->ud_id = NULL;
	lane->closed_at_ms = weft_clock_ms();
	weft_list_append(&lane->verbs->closed_lanes, &lane->closed_node);
}

void weft_verbs_lane_free(struct weft_verbs_lane *lane)
{
	weft_list_remove(&lane->closed_node);
	weft_dial_end(lane);
	lane->lane.iface->stray_queues -= lane->own_qp.ibv != NULL;
	if (lane->own_qp.ibv)
		weft_qp_close(lane->verbs, &lane->own_qp);
	if (lane->send.wr.ud.ah)
		ibv_destroy_ah(lane->send.wr.ud.ah);
	free(lane);
}

/* After the last-WQE event, all of the SRQ's buffers that the queue pair had are in the CQ. */
static uint64_t when_to_free(const struct weft_verbs_lane *lane)
{
	const struct weft_qp *qp = &lane->own_qp;
	uint64_t last_wqe_at_ms = qp->last_wqe_at_ms;

	if (!qp->ibv || !qp->ibv->srq || lane->is_unanswered || lane->verbs->fault)
		return lane->closed_at_ms + FLUSH_TIME_MS;
	if (!last_wqe_at_ms)
		return lane->closed_at_ms + LAST_WQE_PATIENCE_MS;
	return weft_max(lane->closed_at_ms, last_wqe_at_ms) + FLUSH_TIME_MS;
}

/* A busy CQ may never be empty, but after this much traffic it has gone round. */
static bool has_been_polled_past(struct weft_verbs_lane *lane)
{
	const struct weft_verbs *verbs = lane->verbs;

	if (!lane->uses_when_due)
		lane->uses_when_due = verbs->uses;
	return weft_verbs_drained(verbs) ||
	       verbs->uses - lane->uses_when_due > 3 * weft_verbs_most_completions(verbs);
}

uint64_t weft_verbs_tidy(struct weft_iface *iface, uint64_t now_ms)
{
	struct weft_verbs *verbs = weft_verbs_of(iface);
	uint64_t next_ms = weft_verbs_nudge(verbs, now_ms);

	WEFT_FOREACH(struct weft_verbs_lane, lane, &verbs->closed_lanes, closed_node) {
		uint64_t due_ms = when_to_free(lane);

		/* Another worker may read the event, so we look again soon. */
		if (now_ms < due_ms || !has_been_polled_past(lane))
			return weft_min(next_ms, weft_min(due_ms, now_ms + FLUSH_TIME_MS));
		if (weft_dial_is_over(lane))
			weft_verbs_lane_free(lane);
		else
			next_ms = weft_min(next_ms, now_ms + FLUSH_TIME_MS);
	}
	return next_ms;
}
