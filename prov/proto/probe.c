/* SPDX-License-Identifier: BSD-2-Clause */
/* Looks at unexpected messages, claims them, and collects or discards those that were claimed. */
#include "weft/proto/receive.h"

/* A probe of shared queues reports to the member that got the message, or else to any. */
static int reserve_report(const struct weft_base_ep *ep, const struct weft_message *message,
			  struct weft_cq **cq)
{
	if (message)
		ep = weft_message_ep(message);
	else if (!weft_list_empty(&ep->members))
		ep = WEFT_CONTAINER(ep->members.next, struct weft_base_ep, member_node);
	*cq = ep->report.receive.cq;
	if (!*cq)
		return weft_refuse(FI_ENOCQ, FI_LOG_EP_DATA,
				   "a probe needs a receive completion queue");
	return weft_cq_reserve(*cq) ? 0 : -FI_ENOMEM;
}

/* A probe moves no data, so it is always reported and never counted. */
static void report_hit(struct weft_cq *cq, void *context, const struct weft_message *message)
{
	struct weft_envelope envelope = weft_message_envelope(message);
	struct fi_cq_tagged_entry entry = weft_receive_entry(context, &envelope);

	weft_cq_push(cq, &entry, weft_source_index(message->unexpected.source));
}

static void report_miss(struct weft_cq *cq, const struct weft_operation *probe)
{
	struct weft_cq_entry miss = {.entry = {.op_context = probe->context,
					       .flags = FI_RECV | FI_TAGGED,
					       .tag = probe->tag},
				     .source = FI_ADDR_NOTAVAIL,
				     .failure = {FI_ENOMSG, WEFT_CAUSE_NO_MESSAGE}};

	weft_cq_push_error(cq, &miss);
}

int weft_probe_peek(struct weft_base_ep *ep, const struct weft_operation *probe,
		    const struct weft_selector *selector)
{
	struct weft_matcher *matcher = weft_matcher_for(ep, probe->flags);
	struct weft_message *message =
		weft_message_of(weft_match_find_unexpected(matcher, selector));
	struct weft_cq *cq;
	int status = reserve_report(ep, message, &cq);

	if (status)
		return status;
	if (!message) {
		report_miss(cq, probe);
		return 0;
	}
	report_hit(cq, probe->context, message);
	if (probe->flags & (FI_CLAIM | FI_DISCARD))
		weft_match_remove_unexpected(matcher, &message->unexpected);
	if (probe->flags & FI_DISCARD)
		weft_message_deliver(message, NULL);
	else if (probe->flags & FI_CLAIM)
		weft_message_claim(ep, message, probe->context);
	return 0;
}

static int collect(struct weft_base_ep *ep, const struct weft_operation *probe,
		   struct weft_message *message)
{
	struct weft_receive *receive = NULL;
	struct weft_cq *cq = NULL;
	int status = probe->flags & FI_DISCARD ? reserve_report(ep, message, &cq)
					       : weft_receive_create(ep, probe, &receive);

	if (status)
		return status;
	if (receive && !weft_receive_assign(receive, weft_message_ep(message))) {
		weft_pool_put(receive);
		return -FI_ENOMEM;
	}
	if (cq)
		report_hit(cq, probe->context, message);
	weft_index_remove(&message->claim);
	weft_message_deliver(message, receive);
	return 0;
}

int weft_probe_collect(struct weft_base_ep *ep, const struct weft_operation *probe)
{
	struct weft_index_node *claim =
		weft_index_find(&ep->claimed, (uintptr_t)probe->context, NULL);

	if (claim)
		return collect(ep, probe, WEFT_CONTAINER(claim, struct weft_message, claim));
	return weft_refuse(FI_EINVAL, FI_LOG_EP_DATA, "no message was claimed with context %p",
			   probe->context);
}
