/* SPDX-License-Identifier: BSD-2-Clause */
/* Operations that wait for a counter. Nothing of one is read or checked until it starts. */
#include "internal.h"

struct trigger {
	struct weft_tree_node node; /* In its counter's tree. Its start is the threshold. */
	struct weft_index_node by_context;
	struct weft_endpoint *endpoint;
	struct weft_counter *counter;
	struct weft_rma_operation operation; /* A send uses only the local part. */
	struct iovec iov[WEFT_IOV_LIMIT];
	void *descriptors[WEFT_IOV_LIMIT];
};

static bool is_message(const struct weft_operation *operation)
{
	return operation->flags & (FI_MSG | FI_TAGGED);
}

static const struct weft_reporter *reporter_of(const struct trigger *trigger)
{
	return weft_send_reporter(&trigger->endpoint->base, trigger->operation.local.flags);
}

static void note_next_threshold(struct weft_counter *counter)
{
	if (counter->triggers.root)
		counter->next_threshold = weft_tree_first(&counter->triggers)->start;
	if (!weft_counter_is_due(counter))
		weft_list_remove(&counter->due_node);
}

static void release(struct trigger *trigger)
{
	weft_tree_remove(&trigger->counter->triggers, &trigger->node);
	weft_index_remove(&trigger->by_context);
	note_next_threshold(trigger->counter);
	weft_pool_put(trigger);
}

static void fail(const struct trigger *trigger, struct weft_failure failure)
{
	const struct weft_operation *local = &trigger->operation.local;
	struct weft_cq_entry error = {.entry = weft_send_entry(local->flags, local->context),
				      .source = FI_ADDR_NOTAVAIL,
				      .failure = failure};

	weft_report_failure(reporter_of(trigger), &error);
}

/* The operation reserves its own entry. If it is refused, the one that we gave up is still free. */
static bool start(struct trigger *trigger)
{
	const struct weft_operation *local = &trigger->operation.local;

	weft_report_nothing(reporter_of(trigger));
	ssize_t status = is_message(local) ? weft_send(trigger->endpoint, local)
					   : weft_rma(trigger->endpoint, &trigger->operation);
	if (status)
		weft_report_reserve(reporter_of(trigger));
	if (status && status != -FI_EAGAIN)
		fail(trigger, (struct weft_failure){(int)-status, WEFT_CAUSE_NOT_STARTED});
	return status != -FI_EAGAIN;
}

/* A counter stays due while its next operation has to wait for room. */
static bool fire_due(struct weft_counter *counter)
{
	bool fired = false;

	while (weft_counter_is_due(counter)) {
		struct trigger *trigger =
			WEFT_CONTAINER(weft_tree_first(&counter->triggers), struct trigger, node);

		if (!start(trigger))
			return fired;
		release(trigger);
		fired = true;
	}
	weft_list_remove(&counter->due_node);
	return fired;
}

/* An operation that completes at once may set off another. */
void weft_worker_fire_triggers(struct weft_worker *worker)
{
	for (bool fired = true; fired;) {
		fired = false;
		WEFT_FOREACH(struct weft_counter, counter, &worker->loop.due_counters, due_node)
			fired |= fire_due(counter);
	}
}

static int check(struct weft_endpoint *endpoint, const struct weft_operation *operation)
{
	struct weft_iov buffer;
	struct weft_peer *peer;
	int status = weft_iov_init(&buffer, operation->iov, operation->count);

	if (!status && operation->flags & FI_INJECT)
		status = weft_refuse(FI_EBADFLAGS, FI_LOG_EP_DATA,
				     "a triggered operation cannot be injected");
	return status ? status : weft_peer_resolve(endpoint, operation->address, &peer);
}

static void copy_operation(struct trigger *trigger, const struct weft_operation *operation)
{
	struct weft_operation *copy = &trigger->operation.local;

	if (is_message(operation))
		*copy = *operation;
	else
		trigger->operation = *WEFT_CONTAINER(operation, struct weft_rma_operation, local);
	for (size_t i = 0; i < operation->count; i++) {
		trigger->iov[i] = operation->iov[i];
		trigger->descriptors[i] = operation->descriptors ? operation->descriptors[i] : NULL;
	}
	copy->iov = trigger->iov;
	copy->descriptors = trigger->descriptors;
	copy->flags &= ~(FI_TRIGGER | FI_MORE);
}

static void insert(struct trigger *trigger)
{
	weft_tree_insert(&trigger->counter->triggers, &trigger->node);
	weft_index_add(&trigger->endpoint->triggers, &trigger->by_context,
		       (uintptr_t)trigger->operation.local.context);
	note_next_threshold(trigger->counter);
	weft_counter_check_triggers(trigger->counter);
}

ssize_t weft_defer(struct weft_endpoint *endpoint, const struct weft_operation *operation,
		   struct weft_counter *counter, uint64_t threshold)
{
	int status = check(endpoint, operation);
	struct trigger *trigger =
		status ? NULL : weft_pool_set_get(&endpoint->base.pools->buffers, sizeof(*trigger));

	if (!trigger)
		return status ? status : -FI_ENOMEM;
	trigger->endpoint = endpoint;
	trigger->counter = counter;
	trigger->node.start = threshold;
	copy_operation(trigger, operation);
	if (!weft_report_reserve(reporter_of(trigger))) {
		weft_pool_put(trigger);
		return -FI_ENOMEM;
	}
	insert(trigger);
	weft_worker_fire_triggers(weft_home_worker(&counter->home));
	return 0;
}

bool weft_trigger_cancel(struct weft_endpoint *endpoint, void *context)
{
	struct weft_index_node *node =
		weft_index_find(&endpoint->triggers, (uintptr_t)context, NULL);

	if (!node)
		return false;
	struct trigger *trigger = WEFT_CONTAINER(node, struct trigger, by_context);
	fail(trigger, WEFT_CANCELED);
	release(trigger);
	return true;
}

static void discard(struct weft_index_node *node, WEFT_UNUSED void *argument)
{
	struct trigger *trigger = WEFT_CONTAINER(node, struct trigger, by_context);

	weft_report_nothing(reporter_of(trigger));
	release(trigger);
}

void weft_trigger_discard_all(struct weft_endpoint *endpoint)
{
	weft_index_visit(&endpoint->triggers, discard, NULL);
}
