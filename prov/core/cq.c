/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/core/cq.h"

#include <stdlib.h>

#define FIRST_CAPACITY 64

bool weft_cq_grow(struct weft_cq *cq)
{
	size_t capacity = weft_max(FIRST_CAPACITY, 2 * cq->capacity);
	struct weft_cq_entry *ring = reallocarray(NULL, capacity, sizeof(*ring));

	if (!ring)
		return false;
	for (size_t i = 0; i < cq->count; i++)
		ring[i] = cq->ring[(cq->head + i) & (cq->capacity - 1)];
	free(cq->ring);
	cq->ring = ring;
	cq->head = 0;
	cq->unreserved += capacity - cq->capacity;
	cq->capacity = capacity;
	return true;
}

/* An empty queue starts over, so a large ring that is read promptly stays in the cache. */
static void drop_oldest(struct weft_cq *cq)
{
	cq->head = --cq->count ? (cq->head + 1) & (cq->capacity - 1) : 0;
}

void weft_cq_pop(struct weft_cq *cq, struct weft_cq_sink *sink)
{
	while (sink->room && cq->count && !weft_cq_error_is_next(cq)) {
		const struct weft_cq_entry *oldest = &cq->ring[cq->head];

		weft_cq_emit(cq, sink, &oldest->entry, oldest->source);
		drop_oldest(cq);
	}
	if (cq->count)
		sink->room = 0;
}

bool weft_cq_pop_error(struct weft_cq *cq, struct weft_cq_entry *error)
{
	if (!weft_cq_error_is_next(cq))
		return false;
	*error = cq->ring[cq->head];
	drop_oldest(cq);
	weft_cq_unreserve(cq);
	return true;
}

void weft_cq_push_error(struct weft_cq *cq, const struct weft_cq_entry *error)
{
	/* Later entries must queue behind this one. */
	cq->direct.room = 0;
	*weft_cq_append(cq) = *error;
}
