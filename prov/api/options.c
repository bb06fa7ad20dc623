/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's options, and fi_cancel, which shares their table. */
#include "objects.h"

int weft_option_out(size_t value, void *optval, size_t *optlen)
{
	size_t room = optval ? *optlen : 0;

	*optlen = sizeof(value);
	if (room < sizeof(value))
		return -FI_ETOOSMALL;
	memcpy(optval, &value, sizeof(value));
	return 0;
}

static int ep_getopt(struct fid *fid, int level, int name, void *value, size_t *length)
{
	struct weft_ep *ep = weft_ep_of(fid);

	if (level == FI_OPT_ENDPOINT && name == FI_OPT_MIN_MULTI_RECV)
		return weft_option_out(*weft_endpoint_min_multi_recv(ep->endpoint), value, length);
	if (level == FI_OPT_ENDPOINT && name == FI_OPT_CM_DATA_SIZE && ep->type == FI_EP_MSG)
		return weft_option_out(WEFT_CONNECTION_DATA_SIZE, value, length);
	return -FI_ENOPROTOOPT;
}

static int ep_setopt(struct fid *fid, int level, int name, const void *value, size_t length)
{
	struct weft_ep *ep = weft_ep_of(fid);

	if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
		return -FI_ENOPROTOOPT;
	if (!value || length != sizeof(size_t))
		return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL, "FI_OPT_MIN_MULTI_RECV is a size_t");
	weft_lock_acquire(&ep->domain->lock);
	memcpy(weft_endpoint_min_multi_recv(ep->endpoint), value, length);
	weft_lock_release(&ep->domain->lock);
	return 0;
}

/* Success means only that the request was made: the operation may be past cancelling. */
static ssize_t ep_cancel(struct fid *fid, void *context)
{
	struct weft_ep *ep = weft_ep_of(fid);

	weft_lock_acquire(&ep->domain->lock);
	weft_cancel(ep->endpoint, context);
	weft_lock_release(&ep->domain->lock);
	return 0;
}

struct fi_ops_ep weft_ep_calls = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = ep_cancel,
	.getopt = ep_getopt,
	.setopt = ep_setopt,
	WEFT_UNSUPPORTED(fi_ops_ep, tx_ctx),
	WEFT_UNSUPPORTED(fi_ops_ep, rx_ctx),
	WEFT_UNSUPPORTED(fi_ops_ep, rx_size_left),
	WEFT_UNSUPPORTED(fi_ops_ep, tx_size_left),
};
