/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How many sends each peer may have on their way, so that they find buffers posted.
 *
 * A lane with its own receive queue has a fixed window. Those on the SRQ start with an allowance,
 * and all allowances share one reserve of buffers, so memory does not follow the number of peers.
 * If too many use theirs at once, the NICs repeat what did not fit. A window is raised when its
 * peer sends half of it without an answer, and then every credit of it has a buffer of its own.
 */
#include "../internal.h"

#define RESERVE (WEFT_SRQ_BASE / 2)
#define FIRST_WINDOW 32
#define MAX_WINDOW 128
#define GROWTH_STEP 64

static size_t cost_of(uint32_t size)
{
	return size > WEFT_VERBS_ALLOWANCE ? size : 0;
}

static size_t buffers_for(const struct weft_demand *demand, size_t promised)
{
	return weft_min(weft_align_up(weft_max(RESERVE + promised, WEFT_SRQ_BASE), GROWTH_STEP),
			demand->depth);
}

size_t weft_srq_demand(const struct weft_verbs *verbs)
{
	return buffers_for(&verbs->demand, verbs->demand.promised);
}

/* In a crowd, the lanes together keep us busy, so each can wait longer for its credits. */
static uint32_t due_at_for(const struct weft_demand *demand, uint32_t size)
{
	bool is_crowded = demand->raised_count * FIRST_WINDOW > demand->depth;

	return is_crowded && cost_of(size) ? size - size / 4 : size / 2;
}

static void resize(struct weft_qp *qp, uint32_t size)
{
	struct weft_demand *demand = &qp->lane->verbs->demand;
	struct weft_window *window = &qp->window;

	demand->promised += cost_of(size) - cost_of(window->size);
	demand->raised_count -= weft_list_linked(&window->raised_node);
	weft_list_remove(&window->raised_node);
	if (cost_of(size)) {
		demand->raised_count++;
		weft_list_append(&demand->raised, &window->raised_node);
	}
	window->owed += size - window->size;
	window->size = size;
	window->due_at = due_at_for(demand, size);
}

/* A packet cannot carry the credits of a lane's own queue, which must be posted again first. */
void weft_window_open(struct weft_qp *qp, uint32_t rq_size)
{
	if (rq_size)
		qp->window = (struct weft_window){.size = WEFT_VERBS_OWN_WINDOW,
						  .due_at = WEFT_VERBS_OWN_WINDOW / 2};
	else
		qp->window = (struct weft_window){.size = WEFT_VERBS_ALLOWANCE,
						  .carried = WEFT_HEADER_MAX_CREDITS};
	weft_list_init(&qp->window.raised_node);
}

void weft_window_close(struct weft_qp *qp)
{
	if (weft_list_linked(&qp->window.raised_node))
		resize(qp, WEFT_VERBS_ALLOWANCE);
}

void weft_window_shrink(struct weft_qp *qp, uint32_t size)
{
	const struct weft_window *window = &qp->window;

	if (weft_list_linked(&window->raised_node))
		resize(qp, window->size - (uint32_t)weft_min(window->size - size, window->owed));
}

static void grow_srq(struct weft_verbs *verbs, size_t size)
{
	struct weft_demand *demand = &verbs->demand;

	if (weft_rq_fill(verbs, &verbs->srq, size, WEFT_SRQ_REFILL))
		demand->limit = verbs->srq.size;
	weft_verbs_reserve_sends(verbs);
	if (demand->trimmer)
		weft_list_include(&demand->trimmer->members, &demand->trimmable.node);
}

/* Raises the window, if the SRQ then needs no more than `limit` buffers and gets them. */
static void raise_within(struct weft_qp *qp, uint32_t size, size_t limit)
{
	struct weft_verbs *verbs = qp->lane->verbs;
	size_t promised = verbs->demand.promised + size - cost_of(qp->window.size);

	if (RESERVE + promised > verbs->srq.size && RESERVE + promised <= limit)
		grow_srq(verbs, buffers_for(&verbs->demand, promised));
	if (RESERVE + promised <= weft_min(verbs->srq.size, limit))
		resize(qp, size);
}

/* It counts a further lane, so that a newcomer finds room. */
static uint32_t fair_share(const struct weft_demand *demand)
{
	size_t share = weft_min((demand->limit - RESERVE) / (demand->raised_count + 1), MAX_WINDOW);

	return (uint32_t)weft_max(share, WEFT_VERBS_ALLOWANCE);
}

/* The first few peers get what the SRQ has to spare at once, which suits a small job. */
static void welcome(struct weft_qp *qp)
{
	qp->window.due_at = WEFT_VERBS_ALLOWANCE / 2;
	raise_within(qp, FIRST_WINDOW, WEFT_SRQ_BASE);
}

void weft_window_adapt(struct weft_qp *qp)
{
	const struct weft_demand *demand = &qp->lane->verbs->demand;
	uint32_t size = (uint32_t)weft_min(2 * (size_t)qp->window.size, fair_share(demand));

	if (!qp->window.due_at)
		welcome(qp);
	else if (size > qp->window.size)
		raise_within(qp, size, demand->limit);
	else
		weft_window_shrink(qp, size);
}
