/* SPDX-License-Identifier: BSD-2-Clause */
/* Whether a queue pair has room for another request. */
#pragma once

#include "internal.h"

/* A peer that has stopped receiving keeps what was sent to it, so no lane may take all. */
#define WEFT_STAGED_PER_LANE 64
#define WEFT_STAGED_PER_LANE_WHEN_SCARCE 2
#define WEFT_STAGING_SCARCE_AT 128

WEFT_INLINE bool can_get(struct weft_pool *pool)
{
	return weft_likely(pool->free_count) || !weft_pool_grow(pool);
}

/* Peers that do not poll can hold all of the budget. Past it, every request is signalled. */
static WEFT_NOINLINE bool has_reserve(const struct weft_verbs *verbs, const struct weft_qp *qp)
{
	return qp->signal_count < WEFT_VERBS_RESERVED_SENDS &&
	       weft_verbs_most_completions(verbs) + verbs->md->is_iwarp < verbs->cq_size;
}

/* Whenever this says no, a completion is on its way or the lane has failed. */
WEFT_INLINE bool has_slot(struct weft_verbs *verbs, const struct weft_qp *qp)
{
	return qp->posted - qp->reaped < qp->depth &&
	       (weft_likely(verbs->sends_unreaped < verbs->send_budget) ||
		has_reserve(verbs, qp)) &&
	       !qp->failed && can_get(&verbs->send_contexts);
}

static WEFT_NOINLINE WEFT_UNUSED bool can_stage(struct weft_verbs *verbs, struct weft_qp *qp)
{
	bool scarce = weft_pool_in_use(&verbs->staging_buffers) >= WEFT_STAGING_SCARCE_AT;

	if (qp->staged >= (scarce ? WEFT_STAGED_PER_LANE_WHEN_SCARCE : WEFT_STAGED_PER_LANE))
		return false;
	/* The pool has a region from the start, so a buffer that is out will come back. */
	return can_get(&verbs->staging_buffers);
}

/* The second test keeps idle lanes' unsignalled requests from using up the whole budget. */
WEFT_INLINE bool signal_due(const struct weft_verbs *verbs, const struct weft_qp *qp)
{
	return qp->posted - qp->last_signalled >= qp->depth / 4 ||
	       verbs->sends_unreaped > verbs->most_unsignalled;
}
