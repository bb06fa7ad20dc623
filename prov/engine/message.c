/* SPDX-License-Identifier: BSD-2-Clause */
/* Messages that wait for a receive, and the probes that look at them. */
#include "receive.h"
#include "weft/log.h"

static size_t stored_size(bool announced, size_t length)
{
	return announced ? sizeof(struct weft_remote_buffer) : length;
}

struct weft_message *weft_message_create(struct weft_peer *source,
					 const struct weft_envelope *envelope, bool announced)
{
	struct weft_endpoint *endpoint = source->endpoint;
	size_t size = stored_size(announced, envelope->length);
	struct weft_message *message =
		weft_pool_set_get(&endpoint->engine->buffers, sizeof(*message) + size);

	if (!message)
		return NULL;
	message->arrived.tag = envelope->tag;
	message->arrived.source = weft_peer_hold(source);
	message->data = envelope->data;
	message->length = envelope->length;
	message->flags = (uint32_t)envelope->flags;
	message->epoch = source->epoch & WEFT_EPOCH_MASK;
	message->announced = announced;
	endpoint->held += weft_wire_cost(size);
	endpoint->stats.unexpected_peak =
		weft_max(endpoint->stats.unexpected_peak, (size_t)endpoint->held);
	return message;
}

void weft_message_free(struct weft_message *message)
{
	struct weft_peer *source = message->arrived.source;

	source->endpoint->held -= weft_wire_cost(stored_size(message->announced, message->length));
	weft_pool_put(message);
	weft_peer_release(source);
}

static struct weft_envelope envelope_of(const struct weft_message *message)
{
	return (struct weft_envelope){message->arrived.tag, message->data, message->length,
				      message->flags};
}

void weft_message_deliver(struct weft_message *message, struct weft_receive *receive)
{
	struct weft_envelope envelope = envelope_of(message);
	struct weft_peer *source = message->arrived.source;
	struct weft_failure failure = {0};

	if (message->announced && message->epoch == (source->epoch & WEFT_EPOCH_MASK)) {
		const struct weft_remote_buffer *remote = (const void *)message->bytes;

		if (receive)
			weft_receive_pull(receive, source, &envelope, remote);
		else
			weft_outbox_done(source, remote->handle, WEFT_CAUSE_NONE);
	} else if (receive) {
		if (message->announced)
			failure = (struct weft_failure){FI_ECONNRESET, WEFT_CAUSE_PEER_LOST};
		else
			weft_vector_write(&receive->buffer, 0, message->bytes, message->length);
		weft_receive_finish(receive, source, &envelope, failure);
	}
	weft_message_free(message);
}

void weft_message_discard_all(struct weft_endpoint *endpoint)
{
	struct weft_endpoint *queues = endpoint->queues;

	for (size_t i = 0; i < WEFT_COUNT(queues->matchers); i++) {
		WEFT_LIST_FOREACH(node, &queues->matchers[i].arrived) {
			struct weft_message *message =
				WEFT_CONTAINER(node, struct weft_message, arrived.in_order);

			if (message->arrived.source->endpoint != endpoint)
				continue;
			weft_match_remove_arrived(&queues->matchers[i], &message->arrived);
			weft_message_free(message);
		}
	}
	WEFT_LIST_FOREACH(node, &queues->claimed) {
		struct weft_message *message =
			WEFT_CONTAINER(node, struct weft_message, claim.node);

		if (message->arrived.source->endpoint != endpoint)
			continue;
		weft_list_remove(node);
		weft_message_free(message);
	}
}

/*
 * A probe of shared queues reports to the member that got the message, or if there is none, to any.
 */
static int reserve_report(const struct weft_endpoint *endpoint, const struct weft_arrived *arrived,
			  struct weft_completions **queue)
{
	const struct weft_endpoint *member =
		WEFT_LIST_FIRST(&endpoint->members, struct weft_endpoint, member_node);

	*queue = (arrived  ? arrived->source->endpoint
		  : member ? member
			   : endpoint)
			 ->report.receive.queue;
	if (!*queue)
		return weft_refuse(FI_ENOCQ, FI_LOG_EP_DATA,
				   "a probe needs a receive completion queue");
	return weft_completions_reserve(*queue) ? 0 : -FI_ENOMEM;
}

/* A probe moves no data, so it is always reported and never counted. */
static void report_probe(struct weft_completions *queue, void *context,
			 const struct weft_message *message)
{
	struct weft_envelope envelope = envelope_of(message);
	struct fi_cq_tagged_entry entry = weft_receive_entry(context, &envelope);

	weft_completions_push(queue, &entry, weft_peer_source(message->arrived.source));
}

static void report_miss(struct weft_completions *queue, const struct weft_operation *probe)
{
	weft_completions_push_error(queue, &(struct weft_completion){
						   .entry = {.op_context = probe->context,
							     .flags = FI_RECV | FI_TAGGED,
							     .tag = probe->tag},
						   .source = FI_ADDR_NOTAVAIL,
						   .failure = {FI_ENOMSG, WEFT_CAUSE_NO_MESSAGE},
					   });
}

static int peek(struct weft_endpoint *endpoint, const struct weft_operation *probe)
{
	struct weft_completions *queue;
	struct weft_matcher *matcher = weft_matcher_for(endpoint, probe->flags);
	struct weft_selector selector;
	struct weft_arrived *arrived;
	struct weft_message *message;
	int status = weft_receive_selector(endpoint, probe, &selector);

	if (status)
		return status;
	/* A caller that only probes must see what has arrived. */
	weft_engine_progress(endpoint->engine);
	arrived = weft_match_find_arrived(matcher, &selector);
	status = reserve_report(endpoint, arrived, &queue);
	if (status)
		return status;
	if (!arrived) {
		report_miss(queue, probe);
		return 0;
	}
	message = WEFT_CONTAINER(arrived, struct weft_message, arrived);
	report_probe(queue, probe->context, message);
	if (probe->flags & (FI_CLAIM | FI_DISCARD))
		weft_match_remove_arrived(matcher, arrived);
	if (probe->flags & FI_DISCARD) {
		weft_message_deliver(message, NULL);
	} else if (probe->flags & FI_CLAIM) {
		message->claim.context = probe->context;
		weft_list_append(&endpoint->claimed, &message->claim.node);
	}
	return 0;
}

static int collect(struct weft_endpoint *endpoint, const struct weft_operation *probe,
		   struct weft_message *message)
{
	struct weft_completions *queue = NULL;
	struct weft_receive *receive = NULL;
	int status;

	if (probe->flags & FI_DISCARD)
		status = reserve_report(endpoint, &message->arrived, &queue);
	else
		status = weft_receive_create(endpoint, probe, &receive);
	if (status)
		return status;
	if (receive && !weft_receive_assign(receive, message->arrived.source->endpoint)) {
		weft_pool_put(receive);
		return -FI_ENOMEM;
	}
	if (queue)
		report_probe(queue, probe->context, message);
	weft_list_remove(&message->claim.node);
	weft_message_deliver(message, receive);
	return 0;
}

ssize_t weft_probe(struct weft_endpoint *endpoint, const struct weft_operation *probe)
{
	if (probe->flags & FI_PEEK)
		return peek(endpoint, probe);
	WEFT_LIST_FOREACH(node, &endpoint->claimed) {
		struct weft_message *message =
			WEFT_CONTAINER(node, struct weft_message, claim.node);

		if (message->claim.context == probe->context)
			return collect(endpoint, probe, message);
	}
	return weft_refuse(FI_EINVAL, FI_LOG_EP_DATA, "no message was claimed with context %p",
			   probe->context);
}
