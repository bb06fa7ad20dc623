/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Scalable endpoints. The transmit and the receive context with one index are the two halves of one
 * worker endpoint, which listens that many ports above the scalable endpoint's own.
 */
#include "../objects.h"

#define BIND_ATTEMPTS 64

static int claim_ports(struct weft_ep *sep, const struct weft_address *wanted)
{
	int status = weft_endpoint_set_address(sep->endpoint, wanted);
	struct weft_address address = *wanted;

	address.port = weft_endpoint_address(sep->endpoint)->port;
	for (size_t i = 1; !status && i < weft_ep_endpoint_count(sep); i++)
		status = ++address.port
				 ? weft_endpoint_set_address(sep->slots[i].endpoint, &address)
				 : -FI_EADDRINUSE;
	return status;
}

int weft_sep_set_address(struct weft_ep *sep, const struct weft_address *wanted)
{
	int status = claim_ports(sep, wanted);

	for (int i = 1; status == -FI_EADDRINUSE && !wanted->port && i < BIND_ATTEMPTS; i++)
		status = claim_ports(sep, wanted);
	for (size_t i = 0; status && i < weft_ep_endpoint_count(sep); i++)
		weft_endpoint_clear_address(sep->slots[i].endpoint);
	return status;
}

int weft_sep_enable(struct weft_ep *sep)
{
	int status = 0;

	for (size_t i = 0; !status && i < weft_ep_endpoint_count(sep); i++)
		status = weft_endpoint_enable(sep->slots[i].endpoint,
					      &(struct weft_endpoint_bindings){.av = sep->av});
	return status;
}

int weft_sep_open_contexts(struct weft_ep *sep, const struct weft_endpoint_attr *first)
{
	struct weft_endpoint_attr attr = *first;
	int status = 0;

	if (sep->type != FI_EP_RDM || weft_ep_endpoint_count(sep) > WEFT_MAX_CONTEXTS)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
				   "a scalable endpoint is FI_EP_RDM, and shares no context");
	sep->slots = calloc(weft_ep_endpoint_count(sep), sizeof(*sep->slots));
	if (!sep->slots)
		return -FI_ENOMEM;
	sep->slots[0].endpoint = sep->endpoint;
	for (attr.context = 1; !status && attr.context < weft_ep_endpoint_count(sep);
	     attr.context++)
		status = weft_endpoint_open(sep->domain, &attr, &sep->slots[attr.context].endpoint);
	return status;
}

void weft_sep_close_contexts(struct weft_ep *sep)
{
	for (size_t i = 1; i < weft_ep_endpoint_count(sep); i++)
		if (sep->slots[i].endpoint)
			weft_endpoint_close(sep->slots[i].endpoint);
	free(sep->slots);
}

void weft_context_close(struct weft_ep *context)
{
	uint64_t direction = weft_ep_directions(context);

	if (weft_ep_is_enabled(context))
		weft_endpoint_unbind(context->endpoint, direction);
	context->slot->open &= ~direction;
}

static int take_slot(struct weft_ep *sep, int index, uint64_t direction)
{
	size_t count = direction == FI_SEND ? sep->tx.context_count : sep->rx.context_count;
	int status = 0;

	if (index < 0 || (size_t)index >= count)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
				   "the endpoint has %zu such contexts, and none with the index %d",
				   count, index);
	weft_domain_lock(sep->domain);
	if (sep->slots[index].open & direction)
		status = weft_refuse(FI_EBUSY, FI_LOG_EP_CTRL, "context %d is open already", index);
	sep->slots[index].open |= direction;
	weft_domain_unlock(sep->domain);
	return status;
}

static int open_context(struct fid_ep *fid, int index, const struct fi_info *wanted,
			uint64_t direction, void *context, struct fid_ep **result)
{
	struct weft_ep *sep = weft_ep_of(&fid->fid), *ep;
	int status = sep->slots ? weft_hints_check(wanted, sep->type, &sep->domain->port)
				: weft_refuse(FI_ENOSYS, FI_LOG_EP_CTRL,
					      "only a scalable endpoint has contexts");

	ep = status ? NULL
		    : weft_ep_derive(sep, direction == FI_SEND ? FI_CLASS_TX_CTX : FI_CLASS_RX_CTX,
				     context);
	if (!ep)
		return status ? status : -FI_ENOMEM;
	status = take_slot(sep, index, direction);
	if (status) {
		fi_close(&ep->fid.fid);
		return status;
	}
	ep->slot = &sep->slots[index];
	ep->endpoint = ep->slot->endpoint;
	ep->caps &= direction == FI_SEND ? WEFT_TX_CAPS : WEFT_RX_CAPS;
	ep->barred_caps = WEFT_ALL_CAPS;
	if (wanted->tx_attr)
		ep->tx.op_flags = wanted->tx_attr->op_flags;
	if (wanted->rx_attr)
		ep->rx.op_flags = wanted->rx_attr->op_flags;
	*result = &ep->fid;
	return 0;
}

int weft_tx_context_open(struct fid_ep *sep, int index, struct fi_tx_attr *attr, struct fid_ep **ep,
			 void *context)
{
	return open_context(sep, index, &(struct fi_info){.tx_attr = attr}, FI_SEND, context, ep);
}

int weft_rx_context_open(struct fid_ep *sep, int index, struct fi_rx_attr *attr, struct fid_ep **ep,
			 void *context)
{
	return open_context(sep, index, &(struct fi_info){.rx_attr = attr}, FI_RECV, context, ep);
}

int weft_sep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **sep,
		  void *context)
{
	return weft_ep_create(domain, info, FI_CLASS_SEP, context, sep);
}
