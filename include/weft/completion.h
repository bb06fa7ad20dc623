/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Where operations end: completion queues and counters. The domain's lock guards both.
 *
 * An operation reserves its entry before it is accepted. So a queue grows only at a point where
 * failure can be returned to the caller, and no completion is ever dropped.
 */
#ifndef WEFT_COMPLETION_H
#define WEFT_COMPLETION_H

#include <rdma/fi_eq.h>

#include "weft/address.h"
#include "weft/alarm.h"

/* Why an operation failed. Applications see it as prov_errno. */
enum weft_cause {
	WEFT_CAUSE_NONE,
	WEFT_CAUSE_TRUNCATED,
	WEFT_CAUSE_CANCELED,
	WEFT_CAUSE_NO_MESSAGE,
	WEFT_CAUSE_NO_ANSWER,
	WEFT_CAUSE_NO_ROUTE,
	WEFT_CAUSE_REJECTED,
	WEFT_CAUSE_VERSION,
	WEFT_CAUSE_JOB_KEY,
	WEFT_CAUSE_PEER_CLOSED,
	WEFT_CAUSE_PEER_LOST,
	WEFT_CAUSE_MALFORMED,
	WEFT_CAUSE_RESOURCES,
	WEFT_CAUSE_WRONG_KEY,
	WEFT_CAUSE_NOT_PERMITTED,
	WEFT_CAUSE_OUT_OF_RANGE,
	WEFT_CAUSE_REGION_CLOSED,
	WEFT_CAUSE_UNKNOWN_SOURCE,
	WEFT_CAUSE_NOT_STARTED,
};

/* Takes any number, since it comes back from the application. */
const char *weft_cause_text(int cause);

struct weft_failure {
	int error; /* Positive, or 0 for success. */
	enum weft_cause cause;
};

struct weft_completion {
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;
	size_t overflow;
	struct weft_failure failure;
	struct weft_address peer; /* Of a failed operation, if it has one. */
};

/* A reader's arrays. Every CQ format is a prefix of the tagged one. */
struct weft_completion_sink {
	char *entries;
	fi_addr_t *sources; /* May be NULL. */
	size_t room, filled;
};

struct weft_completions {
	/* Has room only during a read that has left nothing queued. */
	struct weft_completion_sink direct;
	size_t entry_size;
	size_t unreserved;

	struct weft_completion *ring;
	size_t head, count, capacity;
	struct weft_list *waiters;
};

struct weft_counter {
	uint64_t successes, errors;
	uint64_t adjustment; /* What the application has put on top of the successes. */
	struct weft_list *waiters;

	/* The operations that wait for a threshold, and while there are any, their engine. */
	struct weft_engine *engine;
	struct weft_list deferred, engine_node;
};

void weft_counter_init(struct weft_counter *counter, struct weft_list *waiters);

/* Has the engine look at the deferred operations soon, if one is due. */
void weft_counter_alert(struct weft_counter *counter);

static inline uint64_t weft_counter_value(const struct weft_counter *counter)
{
	return counter->successes + counter->adjustment;
}

void weft_completions_init(struct weft_completions *queue, size_t entry_size,
			   struct weft_list *waiters);
void weft_completions_destroy(struct weft_completions *queue);
bool weft_completions_grow(struct weft_completions *queue);

/* Moves entries into the sink, up to the first error. If any are left, the sink loses its room. */
void weft_completions_pop(struct weft_completions *queue, struct weft_completion_sink *sink);

/* Takes the oldest entry if it is an error. */
bool weft_completions_pop_error(struct weft_completions *queue, struct weft_completion *error);

void weft_completions_push_error(struct weft_completions *queue,
				 const struct weft_completion *error);

static inline bool weft_completions_error_is_next(const struct weft_completions *queue)
{
	return queue->count && queue->ring[queue->head].failure.error;
}

WEFT_INLINE bool weft_completions_reserve(struct weft_completions *queue)
{
	if (weft_unlikely(!queue->unreserved) && !weft_completions_grow(queue))
		return false;
	queue->unreserved--;
	return true;
}

WEFT_INLINE void weft_completions_unreserve(struct weft_completions *queue)
{
	queue->unreserved++;
}

WEFT_INLINE void weft_completions_emit(struct weft_completions *queue,
				       struct weft_completion_sink *sink,
				       const struct fi_cq_tagged_entry *entry, fi_addr_t source)
{
	void *target = sink->entries;

	if (queue->entry_size == sizeof(struct fi_cq_tagged_entry))
		*(struct fi_cq_tagged_entry *)target = *entry;
	else if (queue->entry_size == sizeof(struct fi_cq_entry))
		*(struct fi_cq_entry *)target = (struct fi_cq_entry){entry->op_context};
	else if (queue->entry_size == sizeof(struct fi_cq_msg_entry))
		*(struct fi_cq_msg_entry *)target =
			(struct fi_cq_msg_entry){entry->op_context, entry->flags, entry->len};
	else
		*(struct fi_cq_data_entry *)target = (struct fi_cq_data_entry){
			entry->op_context, entry->flags, entry->len, entry->buf, entry->data};
	sink->entries += queue->entry_size;
	sink->room--;
	sink->filled++;
	if (sink->sources)
		*sink->sources++ = source;
	weft_completions_unreserve(queue);
}

WEFT_INLINE struct weft_completion *weft_completions_append(struct weft_completions *queue)
{
	weft_subscriptions_notify(queue->waiters);
	return &queue->ring[(queue->head + queue->count++) & (queue->capacity - 1)];
}

/* Uses up a reservation. */
WEFT_INLINE void weft_completions_push(struct weft_completions *queue,
				       const struct fi_cq_tagged_entry *entry, fi_addr_t source)
{
	struct weft_completion *queued;

	if (queue->direct.room) {
		weft_completions_emit(queue, &queue->direct, entry, source);
		return;
	}
	queued = weft_completions_append(queue);
	queued->entry = *entry;
	queued->source = source;
	queued->failure.error = 0;
}

WEFT_INLINE void weft_counter_add(struct weft_counter *counter)
{
	counter->successes++;
	if (weft_unlikely(counter->engine))
		weft_counter_alert(counter);
	weft_subscriptions_notify(counter->waiters);
}

/* Where one kind of an endpoint's operations reports. Either member may be NULL. */
struct weft_reporter {
	struct weft_completions *queue;
	struct weft_counter *counter;
};

/* Each reservation ends in exactly one of weft_report_success, _failure and _nothing. */
WEFT_INLINE bool weft_report_reserve(const struct weft_reporter *reporter)
{
	return !reporter->queue || weft_completions_reserve(reporter->queue);
}

WEFT_INLINE void weft_report_nothing(const struct weft_reporter *reporter)
{
	if (reporter->queue)
		weft_completions_unreserve(reporter->queue);
}

WEFT_INLINE void weft_report_count(const struct weft_reporter *reporter)
{
	if (reporter->counter)
		weft_counter_add(reporter->counter);
}

/* Counts the operation, and writes the entry if `flags` has FI_COMPLETION. */
WEFT_INLINE void weft_report_success(const struct weft_reporter *reporter, uint64_t flags,
				     const struct fi_cq_tagged_entry *entry, fi_addr_t source)
{
	if (flags & FI_COMPLETION && reporter->queue)
		weft_completions_push(reporter->queue, entry, source);
	else
		weft_report_nothing(reporter);
	weft_report_count(reporter);
}

void weft_report_failure(const struct weft_reporter *reporter, const struct weft_completion *error);

#endif
