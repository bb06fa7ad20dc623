/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Shared contexts. Endpoints send from their workers' pools, so a transmit
 * context has nothing to hold. A receive context is an endpoint without an address, whose queues
 * its members use in place of their own.
 */
#include "../objects.h"

static int stx_close(struct fid *fid)
{
	struct weft_stx *stx = weft_stx_of(fid);
	int status = weft_check_unused(&stx->users, FI_LOG_EP_CTRL, "shared transmit context");

	if (status)
		return status;
	stx->domain->users--;
	free(stx);
	return 0;
}

struct fi_ops weft_stx_ops = {
	WEFT_FID_OPS_COMMON,
	.close = stx_close,
	WEFT_UNSUPPORTED(fi_ops, bind),
	WEFT_UNSUPPORTED(fi_ops, control),
};

static struct fi_ops_ep stx_calls = {
	.size = sizeof(struct fi_ops_ep),
	WEFT_UNSUPPORTED(fi_ops_ep, cancel),
	WEFT_UNSUPPORTED(fi_ops_ep, getopt),
	WEFT_UNSUPPORTED(fi_ops_ep, setopt),
	WEFT_UNSUPPORTED(fi_ops_ep, tx_ctx),
	WEFT_UNSUPPORTED(fi_ops_ep, rx_ctx),
	WEFT_UNSUPPORTED(fi_ops_ep, rx_size_left),
	WEFT_UNSUPPORTED(fi_ops_ep, tx_size_left),
};

int weft_stx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **result,
		  void *context)
{
	struct weft_domain *owner = weft_domain_of(&domain->fid);
	int status = weft_hints_check(&(struct fi_info){.tx_attr = attr}, FI_EP_RDM, &owner->port);
	struct weft_stx *stx = status ? NULL : calloc(1, sizeof(*stx));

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
	struct fi_info info = {.caps = attr && attr->caps ? attr->caps : FI_MSG | FI_TAGGED,
			       .rx_attr = attr,
			       .ep_attr = &(struct fi_ep_attr){.type = FI_EP_RDM}};
	struct weft_ep *srx;
	int status = weft_ep_create(weft_domain_of(&domain->fid), &info, FI_CLASS_SRX_CTX, context,
				    &srx);

	if (status)
		return status;
	/* Receives may be posted before any endpoint has joined. */
	weft_domain_lock(srx->domain);
	weft_endpoint_place(srx->endpoint, NULL);
	weft_domain_unlock(srx->domain);
	srx->usable_caps = srx->caps &= WEFT_RX_CAPS;
	*result = &srx->fid;
	return 0;
}
