/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Shrinks an SRQ that has grown. Idle peers are asked for their credits, and the buffers that then
 * back nothing retire. A posted buffer comes back only when a send has used it, so if no peer does
 * that, we send to ourselves.
 */
#include "internal.h"

/* In trims, which are a second apart. */
#define PATIENCE_AFTER_RECALL 30
#define PEERS_PER_TRIM 64

#define verbs_of(member) WEFT_CONTAINER(member, struct weft_verbs, demand.trimmable)

/*
 * A peer that sends in bursts some seconds apart would have the SRQ pinned and unpinned for each.
 * So one that has come back after a recall keeps its window much longer. And the more
 * peers there are, the less often each has its turn.
 */
static void recall_if_idle(struct weft_qp *qp)
{
	struct weft_window *window = &qp->window;
	size_t patience = window->was_recalled
				  ? PATIENCE_AFTER_RECALL
				  : qp->lane->verbs->demand.raised_count / PEERS_PER_TRIM;

	if (window->taken != window->taken_at_trim) {
		window->taken_at_trim = window->taken;
		window->idle_trims = 0;
	} else if (!window->recalled && window->idle_trims++ >= patience) {
		window->recall_due = window->recalled = window->was_recalled = true;
		weft_qp_schedule_credit_messages(qp);
	}
}

static void close_loopback(struct weft_demand *demand)
{
	if (demand->loopback)
		weft_verbs_close(&demand->loopback->lane);
	demand->loopback = NULL;
}

/* If this fails, the buffers go with the next traffic. */
static void flush_srq(struct weft_verbs *verbs)
{
	struct weft_demand *demand = &verbs->demand;

	if (weft_verbs_lane_create(verbs, NULL, &demand->loopback))
		return;
	if (weft_qp_open_loopback(demand->loopback)) {
		close_loopback(demand);
		return;
	}
	demand->loopback->qp->fillers_due = verbs->receives_posted + WEFT_SRQ_REFILL;
	weft_qp_schedule_credit_messages(demand->loopback->qp);
}

static void tend_loopback(struct weft_verbs *verbs)
{
	struct weft_demand *demand = &verbs->demand;
	const struct weft_qp *qp = demand->loopback ? demand->loopback->qp : NULL;

	if (qp && qp->fillers_due && !qp->failed)
		return;
	close_loopback(demand);
	if (demand->flush_due && !weft_list_empty(&demand->retiring) && !verbs->fault)
		flush_srq(verbs);
	demand->flush_due = false;
}

/* Freeing any buffers may take a send for each posted one, so a few are not worth it. */
static bool is_oversized(const struct weft_verbs *verbs)
{
	size_t needed = weft_srq_demand(verbs);

	return verbs->srq.size > needed + (needed > WEFT_SRQ_BASE ? needed / 4 : 0);
}

static void trim(struct weft_trimmable *member)
{
	struct weft_verbs *verbs = verbs_of(member);
	struct weft_demand *demand = &verbs->demand;

	tend_loopback(verbs);
	if (is_oversized(verbs)) {
		weft_srq_retire(verbs, weft_srq_demand(verbs));
		demand->flush_due = true;
	}
	if (verbs->srq.size > WEFT_SRQ_BASE) {
		WEFT_FOREACH(struct weft_qp, qp, &demand->raised, window.raised_node)
			recall_if_idle(qp);
	} else if (!demand->flush_due && !demand->loopback) {
		demand->limit = demand->depth;
		weft_list_remove(&member->node);
	}
	weft_verbs_send_credit_messages(verbs);
}

/* A peer that does not poll keeps its credits, and must not keep us awake. */
static bool has_slack(const struct weft_trimmable *member)
{
	const struct weft_verbs *verbs = verbs_of(member);
	const struct weft_demand *demand = &verbs->demand;

	WEFT_FOREACH(struct weft_window, window, &demand->raised, raised_node)
		if (!window->recalled)
			return true;
	return demand->flush_due || demand->loopback || verbs->srq.size <= WEFT_SRQ_BASE ||
	       is_oversized(verbs);
}

void weft_verbs_start_trimming(struct weft_verbs *verbs, struct weft_trimmer *trimmer)
{
	verbs->demand.trimmer = trimmer;
	verbs->demand.trimmable = (struct weft_trimmable){.trim = trim, .has_slack = has_slack};
	weft_list_init(&verbs->demand.trimmable.node);
}

void weft_verbs_stop_trimming(struct weft_verbs *verbs)
{
	close_loopback(&verbs->demand);
	weft_list_remove(&verbs->demand.trimmable.node);
}
