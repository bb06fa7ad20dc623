/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Shared contexts. Endpoints send from their workers' pools, so a transmit context holds nothing.
 * A receive context is an endpoint without an address, whose queues serve its members.
 */
#include "../objects.h"

static int stx_close(struct fid *fid)
{
	struct weft_stx *stx = weft_stx_of(fid);
	int status = weft_check_unused(&stx->users, FI_LOG_EP_CTRL, "shared transmit context");

	if (status)
		return status;
	stx->domain->users--;
	weft_object_free(stx);
	return 0;
}

struct fi_ops weft_stx_ops = WEFT_FID_OPS(stx_close, WEFT_NO_BIND, WEFT_NO_CONTROL);

static struct fi_ops_ep stx_calls = WEFT_PASSIVE_EP_OPS(WEFT_STUB(fi_ops_ep, getopt));

int weft_stx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **result,
		  void *context)
{
	struct weft_domain *owner = weft_domain_of(&domain->fid);
	int status = weft_hints_check(&(struct fi_info){.tx_attr = attr}, FI_EP_RDM, &owner->port);
	struct weft_stx *stx = status ? NULL : weft_object_alloc(sizeof(*stx));

	if (!stx)
		return status ? status : -FI_ENOMEM;
	stx->fid = (struct fid_stx){{FI_CLASS_STX_CTX, context, &weft_stx_ops}, &stx_calls};
	stx->domain = owner;
	owner->users++;
	*result = &stx->fid;
	return 0;
}

int weft_srx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **result,
		  void *context)
{
	struct fi_ep_attr ep_attr = {.type = FI_EP_RDM};
	struct fi_info info = {.caps = attr && attr->caps ? attr->caps : FI_MSG | FI_TAGGED,
			       .rx_attr = attr,
			       .ep_attr = &ep_attr};
	int status = weft_ep_create(domain, &info, FI_CLASS_SRX_CTX, context, result);

	if (status)
		return status;
	struct weft_ep *srx = weft_ep_of(&(*result)->fid);
	/* Receives may be posted before any endpoint has joined. */
	weft_domain_lock(srx->domain);
	weft_endpoint_place(srx->endpoint, NULL);
	weft_domain_unlock(srx->domain);
	srx->caps &= WEFT_RX_CAPS;
	srx->barred_caps = ~srx->caps;
	return 0;
}
