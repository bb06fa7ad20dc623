/* SPDX-License-Identifier: BSD-2-Clause */
/* The rare branches of the step that every transfer call shares. */
#include "post.h"

#include <rdma/fi_trigger.h>

ssize_t weft_ep_refuse(const struct weft_ep *ep, uint64_t needed)
{
	uint64_t missing = needed & ~ep->caps;
	char names[128] = "";

	if (!weft_ep_is_enabled(ep))
		return weft_refuse(FI_EOPBADSTATE, FI_LOG_EP_DATA, "the endpoint is not enabled");
	if (!missing)
		return weft_refuse(FI_EOPNOTSUPP, FI_LOG_EP_DATA,
				   "receives go to the endpoint's shared context");
	return weft_refuse(FI_EOPNOTSUPP, FI_LOG_EP_DATA, "the endpoint was opened without %s",
			   fi_tostr_r(names, sizeof(names), &missing, FI_TYPE_CAPS));
}

ssize_t weft_post_triggered(struct weft_ep *ep, const struct weft_operation *operation)
{
	const struct fi_triggered_context *context = operation->context;

	if (!context || context->event_type != FI_TRIGGER_THRESHOLD)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_DATA,
				   "FI_TRIGGER needs a context with FI_TRIGGER_THRESHOLD");
	struct fid *counter =
		context->trigger.threshold.cntr ? &context->trigger.threshold.cntr->fid : NULL;
	if (!weft_fid_is(counter, &weft_counter_ops) ||
	    weft_counter_of(counter)->domain != ep->domain)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_DATA,
				   "a trigger needs a counter of the endpoint's domain");
	weft_domain_acquire(ep->domain);
	weft_worker_adopt(ep->endpoint->worker, &weft_counter_of(counter)->home);
	ssize_t result = weft_defer(ep->endpoint, operation, weft_counter_of(counter),
				    context->trigger.threshold.threshold);
	weft_domain_unlock(ep->domain);
	return result;
}
