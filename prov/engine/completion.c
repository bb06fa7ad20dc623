/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/completion.h"

#include <stdlib.h>

#define FIRST_CAPACITY 64

const char *weft_cause_text(int cause)
{
	static const char *const texts[] = {
		[WEFT_CAUSE_NONE] = "no further detail",
		[WEFT_CAUSE_TRUNCATED] = "the message was longer than the receive buffer",
		[WEFT_CAUSE_CANCELED] = "the operation was canceled",
		[WEFT_CAUSE_NO_MESSAGE] = "no matching message has arrived",
		[WEFT_CAUSE_NO_ANSWER] = "nobody answered at the peer's address",
		[WEFT_CAUSE_NO_ROUTE] =
			"the peer is on another host, and this domain has no RDMA device",
		[WEFT_CAUSE_REJECTED] = "the peer rejected the connection",
		[WEFT_CAUSE_VERSION] = "the peer speaks another version of weft's protocol",
		[WEFT_CAUSE_JOB_KEY] = "the peer belongs to another job or user",
		[WEFT_CAUSE_PEER_CLOSED] = "the peer closed its endpoint",
		[WEFT_CAUSE_PEER_LOST] = "the connection to the peer was lost",
		[WEFT_CAUSE_MALFORMED] = "the peer sent a malformed packet",
		[WEFT_CAUSE_RESOURCES] =
			"memory, locked memory or descriptors ran out; FI_LOG_LEVEL=warn says which",
		[WEFT_CAUSE_WRONG_KEY] = "the peer has no region with that key",
		[WEFT_CAUSE_NOT_PERMITTED] =
			"the peer's region or endpoint does not permit that access",
		[WEFT_CAUSE_OUT_OF_RANGE] = "the range does not lie within the peer's region",
		[WEFT_CAUSE_REGION_CLOSED] =
			"a region was closed while the peer was still using it",
		[WEFT_CAUSE_UNKNOWN_SOURCE] = "the sender is not in the address vector",
		[WEFT_CAUSE_NOT_STARTED] =
			"the triggered operation could not start; FI_LOG_LEVEL=warn says why",
	};

	return cause >= 0 && (size_t)cause < WEFT_COUNT(texts) ? texts[cause]
							       : "not one of weft's error numbers";
}

void weft_counter_init(struct weft_counter *counter, struct weft_list *waiters)
{
	*counter = (struct weft_counter){.waiters = waiters};
	weft_list_init(&counter->deferred);
	weft_list_init(&counter->engine_node);
}

void weft_completions_init(struct weft_completions *queue, size_t entry_size,
			   struct weft_list *waiters)
{
	*queue = (struct weft_completions){.entry_size = entry_size, .waiters = waiters};
}

void weft_completions_destroy(struct weft_completions *queue)
{
	free(queue->ring);
}

bool weft_completions_grow(struct weft_completions *queue)
{
	size_t capacity = weft_max(FIRST_CAPACITY, 2 * queue->capacity);
	struct weft_completion *ring = reallocarray(NULL, capacity, sizeof(*ring));

	if (!ring)
		return false;
	for (size_t i = 0; i < queue->count; i++)
		ring[i] = queue->ring[(queue->head + i) & (queue->capacity - 1)];
	free(queue->ring);
	queue->ring = ring;
	queue->head = 0;
	queue->unreserved += capacity - queue->capacity;
	queue->capacity = capacity;
	return true;
}

/* An empty queue starts over, so a large ring that is read promptly stays in the cache. */
static void drop_oldest(struct weft_completions *queue)
{
	queue->head = --queue->count ? (queue->head + 1) & (queue->capacity - 1) : 0;
}

void weft_completions_pop(struct weft_completions *queue, struct weft_completion_sink *sink)
{
	while (sink->room && queue->count && !weft_completions_error_is_next(queue)) {
		const struct weft_completion *oldest = &queue->ring[queue->head];

		weft_completions_emit(queue, sink, &oldest->entry, oldest->source);
		drop_oldest(queue);
	}
	if (queue->count)
		sink->room = 0;
}

bool weft_completions_pop_error(struct weft_completions *queue, struct weft_completion *error)
{
	if (!weft_completions_error_is_next(queue))
		return false;
	*error = queue->ring[queue->head];
	drop_oldest(queue);
	weft_completions_unreserve(queue);
	return true;
}

void weft_completions_push_error(struct weft_completions *queue,
				 const struct weft_completion *error)
{
	/* Later entries must queue behind this one. */
	queue->direct.room = 0;
	*weft_completions_append(queue) = *error;
}

void weft_report_failure(const struct weft_reporter *reporter, const struct weft_completion *error)
{
	if (reporter->queue)
		weft_completions_push_error(reporter->queue, error);
	if (reporter->counter) {
		reporter->counter->errors++;
		weft_subscriptions_notify(reporter->counter->waiters);
	}
}
