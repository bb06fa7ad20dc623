/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/core/cq.h"

#include <stdlib.h>

#define FIRST_CAPACITY 64
#define KEPT_CAPACITY 4096

#define cq_of(member) WEFT_CONTAINER(member, struct weft_cq, trimmable)

static bool resize(struct weft_cq *cq, size_t capacity)
{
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

/* Leaves room for twice what is queued or reserved. */
static size_t fitting_capacity(const struct weft_cq *cq)
{
	size_t wanted = weft_max(KEPT_CAPACITY, 2 * (cq->capacity - cq->unreserved));

	return (size_t)1 << weft_log2_ceil(wanted);
}

static bool has_slack(const struct weft_trimmable *member)
{
	return fitting_capacity(cq_of(member)) < cq_of(member)->capacity;
}

static void trim(struct weft_trimmable *member)
{
	struct weft_cq *cq = cq_of(member);

	if (has_slack(member) && resize(cq, fitting_capacity(cq)) && cq->capacity == KEPT_CAPACITY)
		weft_list_remove(&member->node);
}

bool weft_cq_grow(struct weft_cq *cq)
{
	if ((cq->limit && cq->capacity >= cq->limit) ||
	    !resize(cq, weft_max(FIRST_CAPACITY, 2 * cq->capacity)))
		return false;
	if (cq->capacity == 2 * KEPT_CAPACITY) {
		cq->trimmable = (struct weft_trimmable){.trim = trim, .has_slack = has_slack};
		weft_list_append(&cq->home.loop->trimmer.members, &cq->trimmable.node);
	}
	return true;
}

void weft_cq_free_ring(struct weft_cq *cq)
{
	if (cq->capacity > KEPT_CAPACITY)
		weft_list_remove(&cq->trimmable.node);
	free(cq->ring);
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
	cq->errors--;
	drop_oldest(cq);
	weft_cq_unreserve(cq);
	return true;
}

void weft_cq_push_error(struct weft_cq *cq, const struct weft_cq_entry *error)
{
	/* Later entries must queue behind this one. */
	cq->direct.room = 0;
	cq->errors++;
	*weft_cq_append(cq) = *error;
}

static bool has_had_no_effect(const struct weft_cq_entry *error)
{
	if (error->entry.flags & FI_RECV)
		return (error->failure.error == FI_EHOSTUNREACH ||
			error->failure.error == FI_ECONNREFUSED ||
			error->failure.error == FI_ECONNRESET) &&
		       !error->entry.len;
	return error->failure.error == FI_EHOSTUNREACH || error->failure.error == FI_ECONNREFUSED;
}

void weft_cq_cancel_failure(struct weft_cq *cq, const void *context)
{
	for (size_t i = 0; cq->errors && i < cq->count; i++) {
		struct weft_cq_entry *entry = &cq->ring[(cq->head + i) % cq->capacity];

		if (entry->entry.op_context == context && has_had_no_effect(entry))
			entry->failure = WEFT_CANCELED;
	}
}
