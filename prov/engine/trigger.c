/* SPDX-License-Identifier: BSD-2-Clause */
/* Operations that wait for a counter. Nothing of one is read or checked until it starts. */
#include "send.h"
#include "weft/log.h"

struct deferred {
	struct weft_list node; /* In its counter's list, by threshold and then by age. */
	struct weft_endpoint *endpoint;
	uint64_t threshold;
	struct weft_access_operation access; /* A send uses only the local part. */
	struct iovec iov[WEFT_IOV_LIMIT];
	void *descriptors[WEFT_IOV_LIMIT];
};

static struct deferred *deferred_at(struct weft_list *node)
{
	return WEFT_CONTAINER(node, struct deferred, node);
}

static bool is_message(const struct weft_operation *operation)
{
	return operation->flags & (FI_MSG | FI_TAGGED);
}

static void copy_operation(struct deferred *deferred, const struct weft_operation *operation)
{
	struct weft_operation *copy = &deferred->access.local;

	if (is_message(operation))
		*copy = *operation;
	else
		deferred->access = *WEFT_CONTAINER(operation, struct weft_access_operation, local);
	for (size_t i = 0; i < operation->count; i++) {
		deferred->iov[i] = operation->iov[i];
		deferred->descriptors[i] =
			operation->descriptors ? operation->descriptors[i] : NULL;
	}
	copy->iov = deferred->iov;
	copy->descriptors = deferred->descriptors;
	copy->flags &= ~(FI_TRIGGER | FI_MORE);
}

static void release(struct weft_counter *counter, struct deferred *deferred)
{
	weft_list_remove(&deferred->node);
	weft_pool_put(deferred);
	if (!weft_list_empty(&counter->deferred))
		return;
	weft_list_remove(&counter->engine_node);
	counter->engine = NULL;
}

static void fail(const struct deferred *deferred, struct weft_failure failure)
{
	const struct weft_operation *operation = &deferred->access.local;

	weft_report_failure(weft_send_reporter(deferred->endpoint, operation->flags),
			    &(struct weft_completion){
				    .entry = weft_send_entry(operation->flags, operation->context),
				    .source = FI_ADDR_NOTAVAIL,
				    .failure = failure});
}

/*
 * The operation reserves its own entry.
 * If it is refused, the one that we give up for it is still free.
 */
static bool start(struct deferred *deferred)
{
	const struct weft_operation *operation = &deferred->access.local;
	const struct weft_reporter *reporter =
		weft_send_reporter(deferred->endpoint, operation->flags);
	ssize_t status;

	weft_report_nothing(reporter);
	status = is_message(operation) ? weft_send(deferred->endpoint, operation)
				       : weft_access(deferred->endpoint, &deferred->access);
	if (status)
		weft_report_reserve(reporter);
	if (status && status != -FI_EAGAIN)
		fail(deferred, (struct weft_failure){(int)-status, WEFT_CAUSE_NOT_STARTED});
	return status != -FI_EAGAIN;
}

static bool fire_due(struct weft_counter *counter)
{
	bool fired = false;

	WEFT_LIST_FOREACH(node, &counter->deferred) {
		if (deferred_at(node)->threshold > weft_counter_value(counter) ||
		    !start(deferred_at(node)))
			break;
		release(counter, deferred_at(node));
		fired = true;
	}
	return fired;
}

/* An operation that completes at once may set off another. */
void weft_engine_fire_triggers(struct weft_engine *engine)
{
	for (bool fired = true; fired;) {
		fired = false;
		WEFT_LIST_FOREACH(node, &engine->triggering_counters)
			fired |= fire_due(WEFT_CONTAINER(node, struct weft_counter, engine_node));
	}
}

WEFT_NOINLINE void weft_counter_alert(struct weft_counter *counter)
{
	if (deferred_at(counter->deferred.next)->threshold <= weft_counter_value(counter))
		weft_engine_hurry(counter->engine);
}

static int check(struct weft_endpoint *endpoint, const struct weft_operation *operation)
{
	struct weft_vector buffer;
	struct weft_peer *peer;
	int status = weft_vector_init(&buffer, operation->iov, operation->count);

	if (!status && operation->flags & FI_INJECT)
		status = weft_refuse(
			FI_EBADFLAGS, FI_LOG_EP_DATA,
			"a triggered operation reads its buffer when it starts, so it cannot be injected");
	return status ? status : weft_peer_resolve(endpoint, operation->address, &peer);
}

ssize_t weft_defer(struct weft_endpoint *endpoint, const struct weft_operation *operation,
		   struct weft_counter *counter, uint64_t threshold)
{
	struct weft_list *successor = &counter->deferred;
	int status = check(endpoint, operation);
	struct deferred *deferred =
		status ? NULL : weft_pool_set_get(&endpoint->engine->buffers, sizeof(*deferred));

	if (!deferred)
		return status ? status : -FI_ENOMEM;
	if (!weft_report_reserve(weft_send_reporter(endpoint, operation->flags))) {
		weft_pool_put(deferred);
		return -FI_ENOMEM;
	}
	deferred->endpoint = endpoint;
	deferred->threshold = threshold;
	copy_operation(deferred, operation);
	while (successor->prev != &counter->deferred &&
	       deferred_at(successor->prev)->threshold > threshold)
		successor = successor->prev;
	weft_list_append(successor, &deferred->node);
	counter->engine = endpoint->engine;
	weft_list_include(&endpoint->engine->triggering_counters, &counter->engine_node);
	weft_engine_fire_triggers(endpoint->engine);
	return 0;
}

bool weft_trigger_cancel(struct weft_endpoint *endpoint, void *context)
{
	WEFT_LIST_FOREACH(counter_node, &endpoint->engine->triggering_counters) {
		struct weft_counter *counter =
			WEFT_CONTAINER(counter_node, struct weft_counter, engine_node);

		WEFT_LIST_FOREACH(node, &counter->deferred) {
			struct deferred *deferred = deferred_at(node);

			if (deferred->endpoint != endpoint ||
			    deferred->access.local.context != context)
				continue;
			fail(deferred, (struct weft_failure){FI_ECANCELED, WEFT_CAUSE_CANCELED});
			release(counter, deferred);
			return true;
		}
	}
	return false;
}

void weft_trigger_discard_all(struct weft_endpoint *endpoint)
{
	WEFT_LIST_FOREACH(counter_node, &endpoint->engine->triggering_counters) {
		struct weft_counter *counter =
			WEFT_CONTAINER(counter_node, struct weft_counter, engine_node);

		WEFT_LIST_FOREACH(node, &counter->deferred) {
			if (deferred_at(node)->endpoint != endpoint)
				continue;
			weft_report_nothing(weft_send_reporter(
				endpoint, deferred_at(node)->access.local.flags));
			release(counter, deferred_at(node));
		}
	}
}
