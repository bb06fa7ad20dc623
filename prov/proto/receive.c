/* SPDX-License-Identifier: BSD-2-Clause */
/* Gives messages their receives, and ends receives: filled, failed or canceled. */
#include "weft/proto/receive.h"

int weft_receive_create(struct weft_base_ep *ep, const struct weft_operation *operation,
			struct weft_receive **result)
{
	struct weft_receive *receive = weft_pool_get(&ep->pools->of[WEFT_POOL_RECEIVES]);
	int status = 0;

	if (!receive)
		return -FI_ENOMEM;
	if (weft_likely(operation->count == 1))
		weft_iov_single(&receive->buffer, operation->iov->iov_base,
				operation->iov->iov_len);
	else
		status = weft_iov_init(&receive->buffer, operation->iov, operation->count);
	if (!status && ep->hmem)
		status = weft_buffer_locate(ep, &receive->buffer, operation);
	if (status || !weft_report_reserve(&ep->report.receive)) {
		weft_pool_put(receive);
		return status ? status : -FI_ENOMEM;
	}
	weft_receive_describe(receive, ep, operation);
	receive->flags |= receive->buffer.on_device ? WEFT_DEVICE_RECEIVE : 0;
	receive->copy_failure = WEFT_SUCCESS;
	*result = receive;
	return 0;
}

/* The flags of a receive, or of a part of one, that this endpoint is to fill. */
static uint64_t flags_at(const struct weft_base_ep *ep, uint64_t flags)
{
	return (flags & ~WEFT_SHARED_RECEIVE) | ep->report.receive_flags |
	       (flags & WEFT_SHARED_RECEIVE ? WEFT_LENT_RECEIVE : 0);
}

bool weft_receive_assign(struct weft_receive *receive, struct weft_base_ep *member)
{
	if (!(receive->flags & WEFT_SHARED_RECEIVE))
		return true;
	if (!weft_report_reserve(&member->report.receive))
		return false;
	receive->ep = member;
	receive->flags = flags_at(member, receive->flags);
	return true;
}

/* Shared queues have no CQ, so a receive that ends without a message borrows a member's. */
static void assign_to_any(struct weft_receive *receive)
{
	struct weft_base_ep *member =
		WEFT_LIST_FIRST(&receive->ep->members, struct weft_base_ep, member_node);

	if (member && !weft_receive_assign(receive, member))
		weft_warn(FI_LOG_EP_DATA, "no memory to report the end of a shared receive");
}

static void prefer(struct weft_base_ep *member)
{
	if (member->queues != member && member->queues->members.next != &member->member_node)
		weft_list_move(member->queues->members.next, &member->member_node);
}

/* Closing discards an endpoint's own receives. One that it was lent belongs to an open context. */
static bool is_discarded(const struct weft_receive *receive)
{
	return receive->ep->local.closing & FI_RECV && !(receive->flags & WEFT_LENT_RECEIVE);
}

static void end(struct weft_receive *receive, const struct weft_cq_entry *outcome)
{
	struct weft_base_ep *ep = receive->ep;
	const struct weft_reporter *reporter = &ep->report.receive;

	ep->local.stats.operation_errors +=
		outcome->failure.error && outcome->failure.error != FI_ECANCELED;
	if (is_discarded(receive))
		weft_report_nothing(reporter);
	else if (outcome->failure.error)
		weft_report_failure(reporter, outcome);
	else
		weft_report_success(reporter, receive->flags, &outcome->entry, outcome->source);
	weft_pool_put(receive);
}

/* The release of a buffer is always reported, and is not an operation to be counted. */
static void release_if_done(struct weft_receive *whole)
{
	struct weft_cq_entry release = {
		.entry = {.op_context = whole->context, .flags = FI_MULTI_RECV},
		.source = FI_ADDR_NOTAVAIL,
		.failure = whole->ending};

	if (!whole->retired || whole->open_parts)
		return;
	assign_to_any(whole);
	if (release.failure.error || is_discarded(whole)) {
		release.entry.flags |= FI_RECV | (whole->flags & (FI_MSG | FI_TAGGED));
		end(whole, &release);
		return;
	}
	if (whole->ep->report.receive.cq)
		weft_cq_push(whole->ep->report.receive.cq, &release.entry, release.source);
	weft_pool_put(whole);
}

void weft_receive_finish(struct weft_receive *receive, struct weft_source *source,
			 const struct weft_envelope *envelope, struct weft_failure failure)
{
	struct weft_cq_entry outcome = {weft_receive_entry(receive->context, envelope),
					weft_source_index(source),
					0,
					failure,
					*weft_session_address(&source->identity->session),
					false};
	struct weft_receive *whole = receive->whole;

	if (!failure.error && receive->flags & WEFT_DEVICE_RECEIVE)
		outcome.failure = receive->copy_failure;
	if (outcome.failure.error) {
		outcome.entry.len = 0;
	} else if (envelope->length > receive->buffer.length) {
		outcome.entry.len = receive->buffer.length;
		outcome.overflow = envelope->length - receive->buffer.length;
		outcome.failure = (struct weft_failure){FI_ETRUNC, WEFT_CAUSE_TRUNCATED};
	} else if (receive->flags & FI_SOURCE_ERR && outcome.source == FI_ADDR_NOTAVAIL) {
		outcome.failure =
			(struct weft_failure){FI_EADDRNOTAVAIL, WEFT_CAUSE_UNKNOWN_SOURCE};
	}
	if (whole)
		outcome.entry.buf = receive->buffer.iov[0].iov_base;
	end(receive, &outcome);
	if (whole) {
		prefer(weft_session_ep(&source->session));
		whole->open_parts--;
		release_if_done(whole);
	}
}

static void on_got(struct weft_completion *completion)
{
	struct weft_receive *receive =
		WEFT_CONTAINER(completion, struct weft_receive, matched.completion);

	weft_receive_finish(receive, receive->matched.source, &receive->matched.envelope,
			    completion->status);
}

bool weft_receive_is_of(const struct weft_completion *owner, const void *ep)
{
	return owner->done == on_got &&
	       WEFT_CONTAINER(owner, struct weft_receive, matched.completion)->ep == ep;
}

void weft_receive_get(struct weft_receive *receive, struct weft_source *source,
		      const struct weft_envelope *envelope, const struct weft_remote_buffer *remote)
{
	receive->matched.completion = (struct weft_completion){.count = 1, .done = on_got};
	receive->matched.envelope = *envelope;
	receive->matched.source = source;
	weft_bulk_get(&source->session, &source->bulk, &receive->buffer, &receive->descs, remote,
		      &receive->matched.completion);
}

void weft_receive_retire(struct weft_receive *receive, struct weft_failure failure)
{
	struct weft_envelope wanted = {.tag = receive->posted.selector.tag,
				       .flags = receive->flags & (FI_MSG | FI_TAGGED)};
	struct weft_cq_entry outcome = {.entry = weft_receive_entry(receive->context, &wanted),
					.source = FI_ADDR_NOTAVAIL,
					.failure = failure};

	if (receive->posted.selector.source)
		outcome.peer = *weft_session_address(&receive->posted.selector.source->session);
	weft_receive_unpost(receive, weft_matcher_for(receive->ep, receive->flags));
	if (receive->flags & FI_MULTI_RECV) {
		receive->retired = true;
		receive->ending = failure;
		release_if_done(receive);
	} else {
		assign_to_any(receive);
		end(receive, &outcome);
	}
}

static struct weft_receive *create_part(struct weft_receive *whole, struct weft_base_ep *ep)
{
	struct weft_receive *part = weft_pool_get(&ep->pools->of[WEFT_POOL_RECEIVES]);

	if (!part)
		return NULL;
	if (!weft_report_reserve(&ep->report.receive)) {
		weft_pool_put(part);
		return NULL;
	}
	*part = (struct weft_receive){.ep = ep,
				      .flags = flags_at(ep, whole->flags & ~FI_MULTI_RECV),
				      .context = whole->context,
				      .whole = whole,
				      .descs = whole->descs};
	whole->open_parts++;
	return part;
}

/* Messages in a multi-receive buffer follow each other with no gap. */
bool weft_receive_take_part(struct weft_receive *whole, struct weft_base_ep *ep, size_t length,
			    struct weft_receive **part)
{
	size_t room = whole->buffer.length - whole->used;

	/* Only an unused buffer truncates a message. Otherwise it deserves a new one. */
	if (whole->used && length > room) {
		weft_receive_retire(whole, WEFT_SUCCESS);
		*part = NULL;
		return true;
	}
	*part = create_part(whole, ep);
	if (!*part)
		return false;
	length = weft_min(length, room);
	weft_iov_single(&(*part)->buffer, (char *)whole->buffer.iov[0].iov_base + whole->used,
			length);
	(*part)->buffer.on_device = whole->buffer.on_device;
	whole->used += length;
	if (room - length < weft_max(ep->queues->min_multi_recv, 1))
		weft_receive_retire(whole, WEFT_SUCCESS);
	return true;
}

bool weft_receive_match(struct weft_source *source, const struct weft_envelope *envelope,
			struct weft_receive **result)
{
	struct weft_base_ep *ep = weft_session_ep(&source->session);
	struct weft_matcher *matcher = weft_matcher_for(ep, envelope->flags);
	struct weft_posted *posted;

	*result = NULL;
	while (!*result && (posted = weft_match_find_posted(matcher, envelope->tag, source))) {
		struct weft_receive *receive = WEFT_CONTAINER(posted, struct weft_receive, posted);

		if (receive->flags & FI_MULTI_RECV) {
			if (!weft_receive_take_part(receive, ep, envelope->length, result))
				return false;
			continue;
		}
		if (!weft_receive_assign(receive, ep))
			return false;
		weft_receive_unpost(receive, matcher);
		*result = receive;
	}
	return true;
}

void weft_receive_fail_all(struct weft_base_ep *ep, struct weft_failure failure)
{
	for (size_t i = 0; i < WEFT_COUNT(ep->matchers); i++)
		WEFT_FOREACH(struct weft_receive, receive, &ep->matchers[i].posted, posted.in_order)
			weft_receive_retire(receive, failure);
}

void weft_receive_fail_directed(const struct weft_source *source, struct weft_failure failure)
{
	struct weft_receive *receive;

	while ((receive = weft_posted_for_source(source)))
		weft_receive_retire(receive, failure);
}
