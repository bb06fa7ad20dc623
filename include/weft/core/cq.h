/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Completion queues. The lock of its home guards one.
 *
 * An operation reserves its entry before it is accepted. So a queue grows only at a point where
 * failure can be returned to the caller, and no completion is ever dropped.
 */
#pragma once

#include <rdma/fi_eq.h>

#include "weft/core/completion.h"
#include "weft/core/name.h"
#include "weft/core/wait.h"

struct weft_cq_entry {
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;
	size_t overflow;
	struct weft_failure failure;
	struct weft_address peer; /* Of a failed operation, if it has one. */
	bool anonymous; /* Its operation had no context and asked for no entry, as an inject. */
};

/* A reader's arrays. Every CQ format is a prefix of the tagged one. */
struct weft_cq_sink {
	char *entries;
	fi_addr_t *sources; /* May be NULL. */
	size_t room, filled;
};

struct weft_cq {
	struct fid_cq fid;
	struct weft_home home;

	/* Has room only during a read that has left nothing queued. */
	struct weft_cq_sink direct;
	size_t entry_size;
	size_t unreserved;

	struct weft_cq_entry *ring;
	size_t head, count, capacity;
	size_t errors; /* Among those that are queued. */
	struct weft_trimmable trimmable; /* With its home's trimmer while the ring is large. */
	size_t limit; /* It stops growing once it has this capacity. 0 for never. */

	struct weft_domain *domain;
	struct weft_waitable waitable;
	atomic_uint signals, signals_seen;
	struct weft_exported_name last_error_data;
	bool reader_needs_contexts; /* So a read returns an anonymous error as its own. */
	bool reader_ignores_errors; /* So it does that with every error. */
	atomic_size_t users;
};

bool weft_cq_grow(struct weft_cq *cq);
void weft_cq_free_ring(struct weft_cq *cq);

/* Moves entries into the sink, up to the first error. If any are left, the sink loses its room. */
void weft_cq_pop(struct weft_cq *cq, struct weft_cq_sink *sink);

/* Takes the oldest entry if it is an error. */
bool weft_cq_pop_error(struct weft_cq *cq, struct weft_cq_entry *error);

/* Has an unread error say "canceled" instead, if its operation has certainly taken no effect. */
void weft_cq_cancel_failure(struct weft_cq *cq, const void *context);

void weft_cq_push_error(struct weft_cq *cq, const struct weft_cq_entry *error);

static inline bool weft_cq_error_is_next(const struct weft_cq *cq)
{
	return cq->count && cq->ring[cq->head].failure.error;
}

WEFT_INLINE bool weft_cq_reserve(struct weft_cq *cq)
{
	if (weft_unlikely(!cq->unreserved) && !weft_cq_grow(cq))
		return false;
	cq->unreserved--;
	return true;
}

WEFT_INLINE void weft_cq_unreserve(struct weft_cq *cq)
{
	cq->unreserved++;
}

WEFT_INLINE void weft_cq_emit(struct weft_cq *cq, struct weft_cq_sink *sink,
			      const struct fi_cq_tagged_entry *entry, fi_addr_t source)
{
	void *target = sink->entries;

	if (cq->entry_size == sizeof(struct fi_cq_tagged_entry))
		*(struct fi_cq_tagged_entry *)target = *entry;
	else if (cq->entry_size == sizeof(struct fi_cq_entry))
		*(struct fi_cq_entry *)target = (struct fi_cq_entry){entry->op_context};
	else if (cq->entry_size == sizeof(struct fi_cq_msg_entry))
		*(struct fi_cq_msg_entry *)target =
			(struct fi_cq_msg_entry){entry->op_context, entry->flags, entry->len};
	else
		*(struct fi_cq_data_entry *)target = (struct fi_cq_data_entry){
			entry->op_context, entry->flags, entry->len, entry->buf, entry->data};
	sink->entries += cq->entry_size;
	sink->room--;
	sink->filled++;
	if (sink->sources)
		*sink->sources++ = source;
	weft_cq_unreserve(cq);
}

WEFT_INLINE struct weft_cq_entry *weft_cq_append(struct weft_cq *cq)
{
	weft_home_announce(&cq->home);
	return &cq->ring[(cq->head + cq->count++) & (cq->capacity - 1)];
}

/* Uses up a reservation. */
WEFT_INLINE void weft_cq_push(struct weft_cq *cq, const struct fi_cq_tagged_entry *entry,
			      fi_addr_t source)
{
	if (cq->direct.room) {
		weft_cq_emit(cq, &cq->direct, entry, source);
		return;
	}
	struct weft_cq_entry *queued = weft_cq_append(cq);
	queued->entry = *entry;
	queued->source = source;
	queued->failure.error = 0;
}
