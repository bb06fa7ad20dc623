/* SPDX-License-Identifier: BSD-2-Clause */
/* Gives messages their receives, and ends receives: filled, failed or canceled. */
#include "receive.h"

#include "pull.h"
#include "weft/log.h"

/* Messages in a multi-receive buffer follow each other with no gap. */
static size_t room_in(const struct weft_receive *whole)
{
	return whole->buffer.length - whole->used;
}

static void prefer(struct weft_endpoint *member)
{
	if (member->queues != member && member->queues->members.next != &member->member_node)
		weft_list_move(member->queues->members.next, &member->member_node);
}

bool weft_receive_assign(struct weft_receive *receive, struct weft_endpoint *member)
{
	if (!(receive->flags & WEFT_SHARED_RECEIVE))
		return true;
	if (!weft_report_reserve(&member->report.receive))
		return false;
	receive->endpoint = member;
	receive->flags = (receive->flags & ~WEFT_SHARED_RECEIVE) | member->report.receive_flags;
	return true;
}

/*
 * Shared queues have no completion queue, so a receive that ends without a
 * message borrows a member's.
 */
static void assign_to_any(struct weft_receive *receive)
{
	struct weft_endpoint *member =
		WEFT_LIST_FIRST(&receive->endpoint->members, struct weft_endpoint, member_node);

	if (member && !weft_receive_assign(receive, member))
		weft_warn(FI_LOG_EP_DATA, "no memory to report the end of a shared receive");
}

static void end(struct weft_receive *receive, const struct weft_completion *completion)
{
	const struct weft_reporter *reporter = &receive->endpoint->report.receive;

	receive->endpoint->stats.operation_errors +=
		completion->failure.error && completion->failure.error != FI_ECANCELED;

	if (receive->endpoint->closing & FI_RECV)
		weft_report_nothing(reporter);
	else if (completion->failure.error)
		weft_report_failure(reporter, completion);
	else
		weft_report_success(reporter, receive->flags, &completion->entry,
				    completion->source);
	weft_pool_put(receive);
}

/* The release of a buffer is always reported, and is not an operation to be counted. */
static void release_if_done(struct weft_receive *whole)
{
	struct weft_completions *queue;
	struct weft_completion release = {
		.entry = {.op_context = whole->context, .flags = FI_MULTI_RECV},
		.source = FI_ADDR_NOTAVAIL,
		.failure = whole->ending};

	if (!whole->retired || whole->open_parts)
		return;
	assign_to_any(whole);
	queue = whole->endpoint->report.receive.queue;
	if (release.failure.error || whole->endpoint->closing & FI_RECV) {
		release.entry.flags |= FI_RECV | (whole->flags & (FI_MSG | FI_TAGGED));
		end(whole, &release);
		return;
	}
	if (queue)
		weft_completions_push(queue, &release.entry, release.source);
	weft_pool_put(whole);
}

void weft_receive_finish(struct weft_receive *receive, struct weft_peer *source,
			 const struct weft_envelope *envelope, struct weft_failure failure)
{
	struct weft_completion completion = {weft_receive_entry(receive->context, envelope),
					     weft_peer_source(source), 0, failure,
					     source->identity->address};
	struct weft_receive *whole = receive->whole;

	if (failure.error) {
		completion.entry.len = 0;
	} else if (envelope->length > receive->buffer.length) {
		completion.entry.len = receive->buffer.length;
		completion.overflow = envelope->length - receive->buffer.length;
		completion.failure = (struct weft_failure){FI_ETRUNC, WEFT_CAUSE_TRUNCATED};
	} else if (receive->flags & FI_SOURCE_ERR && completion.source == FI_ADDR_NOTAVAIL) {
		completion.failure =
			(struct weft_failure){FI_EADDRNOTAVAIL, WEFT_CAUSE_UNKNOWN_SOURCE};
	}
	if (whole)
		completion.entry.buf = receive->buffer.iov[0].iov_base;
	end(receive, &completion);
	if (whole) {
		prefer(source->endpoint);
		whole->open_parts--;
		release_if_done(whole);
	}
}

static void on_pulled(struct weft_peer *source, const struct weft_landing *landing,
		      struct weft_failure failure)
{
	weft_receive_finish(landing->owner, source, &landing->envelope, failure);
}

void weft_receive_pull(struct weft_receive *receive, struct weft_peer *source,
		       const struct weft_envelope *envelope,
		       const struct weft_remote_buffer *remote)
{
	weft_pull_start(source,
			&(struct weft_landing){&receive->buffer, &receive->offers, on_pulled,
					       receive, *envelope},
			remote);
}

/* Ends a receive that is still posted. A multi-receive buffer waits for its open parts. */
static void retire(struct weft_receive *receive, struct weft_failure failure)
{
	struct weft_envelope wanted = {.tag = receive->posted.selector.tag,
				       .flags = receive->flags & (FI_MSG | FI_TAGGED)};
	struct weft_completion completion = {.entry = weft_receive_entry(receive->context, &wanted),
					     .source = FI_ADDR_NOTAVAIL,
					     .failure = failure};

	if (receive->posted.selector.source)
		completion.peer = receive->posted.selector.source->address;
	weft_receive_unpost(weft_matcher_for(receive->endpoint, receive->flags), receive);
	if (receive->flags & FI_MULTI_RECV) {
		receive->retired = true;
		receive->ending = failure;
		release_if_done(receive);
	} else {
		assign_to_any(receive);
		end(receive, &completion);
	}
}

/* A message that an unused buffer cannot hold is truncated; otherwise it deserves a new buffer. */
static bool too_full_for(const struct weft_receive *whole, size_t length)
{
	return whole->used && length > room_in(whole);
}

/* Takes the next part of a posted multi-receive buffer, and retires the buffer if it is used up. */
static struct weft_receive *take_part(struct weft_receive *whole, struct weft_endpoint *endpoint,
				      size_t length)
{
	struct weft_receive *part = weft_pool_get(&endpoint->engine->receives);

	if (part && !weft_report_reserve(&endpoint->report.receive)) {
		weft_pool_put(part);
		part = NULL;
	}
	if (!part)
		return NULL;
	*part = (struct weft_receive){
		.endpoint = endpoint,
		.flags = (whole->flags & ~(FI_MULTI_RECV | WEFT_SHARED_RECEIVE)) |
			 endpoint->report.receive_flags,
		.context = whole->context,
		.whole = whole,
		.offers = whole->offers};
	weft_vector_single(&part->buffer, (char *)whole->buffer.iov[0].iov_base + whole->used,
			   weft_min(length, room_in(whole)));
	whole->used += part->buffer.length;
	whole->open_parts++;
	if (room_in(whole) < weft_max(endpoint->queues->min_multi_recv, 1))
		retire(whole, (struct weft_failure){0});
	return part;
}

bool weft_receive_match(struct weft_peer *source, const struct weft_envelope *envelope,
			struct weft_receive **result)
{
	struct weft_matcher *matcher = weft_matcher_for(source->endpoint, envelope->flags);
	struct weft_posted *posted;

	*result = NULL;
	while ((posted = weft_match_find_posted(matcher, envelope->tag, source))) {
		struct weft_receive *receive = WEFT_CONTAINER(posted, struct weft_receive, posted);

		if (!(receive->flags & FI_MULTI_RECV)) {
			if (!weft_receive_assign(receive, source->endpoint))
				return false;
			weft_receive_unpost(matcher, receive);
			*result = receive;
			return true;
		}
		if (!too_full_for(receive, envelope->length)) {
			*result = take_part(receive, source->endpoint, envelope->length);
			return *result;
		}
		retire(receive, (struct weft_failure){0});
	}
	return true;
}

void weft_receive_fill(struct weft_matcher *matcher, struct weft_receive *whole)
{
	struct weft_arrived *arrived;
	bool posted = true;

	while (posted && (arrived = weft_match_find_arrived(matcher, &whole->posted.selector))) {
		struct weft_message *message =
			WEFT_CONTAINER(arrived, struct weft_message, arrived);
		struct weft_receive *part;

		if (too_full_for(whole, message->length)) {
			retire(whole, (struct weft_failure){0});
			return;
		}
		part = take_part(whole, arrived->source->endpoint, message->length);
		if (!part) {
			retire(whole, (struct weft_failure){FI_ENOMEM, WEFT_CAUSE_RESOURCES});
			return;
		}
		posted = !whole->retired;
		weft_match_remove_arrived(matcher, arrived);
		weft_message_deliver(message, part);
	}
}

void weft_receive_cancel(struct weft_endpoint *endpoint, void *context)
{
	for (size_t i = 0; i < WEFT_COUNT(endpoint->matchers); i++) {
		WEFT_LIST_FOREACH(node, &endpoint->matchers[i].posted) {
			struct weft_receive *receive =
				WEFT_CONTAINER(node, struct weft_receive, posted.in_order);

			if (receive->context == context) {
				retire(receive,
				       (struct weft_failure){FI_ECANCELED, WEFT_CAUSE_CANCELED});
				return;
			}
		}
	}
}

void weft_receive_fail_posted(struct weft_endpoint *endpoint, const struct weft_peer *source,
			      struct weft_failure failure)
{
	for (size_t i = 0; i < WEFT_COUNT(endpoint->matchers); i++) {
		WEFT_LIST_FOREACH(node, &endpoint->matchers[i].posted) {
			struct weft_receive *receive =
				WEFT_CONTAINER(node, struct weft_receive, posted.in_order);

			if (!source || receive->posted.selector.source == source)
				retire(receive, failure);
		}
	}
}
