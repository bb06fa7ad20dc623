/* SPDX-License-Identifier: BSD-2-Clause */
/* What fi_open_ops gives out. */
#include "../objects.h"

static int read_stats(struct fid_ep *fid, struct fi_weft_stats *stats, size_t size)
{
	struct fi_weft_stats known;

	if (!fid || !weft_fid_is(&fid->fid, &weft_ep_ops) || !stats)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
				   "statistics need a weft endpoint and a buffer");
	struct weft_ep *ep = weft_ep_of(&fid->fid);
	weft_domain_lock(ep->domain);
	weft_endpoint_stats(ep->endpoint, &known);
	for (size_t i = 1; i < weft_ep_endpoint_count(ep); i++)
		weft_endpoint_add_stats(weft_ep_endpoint_at(ep, i), &known);
	weft_domain_unlock(ep->domain);
	memset(stats, 0, size);
	memcpy(stats, &known, weft_min(size, sizeof(known)));
	return 0;
}

int weft_ep_open_ops(WEFT_UNUSED struct fid *fid, const char *name, uint64_t flags, void **ops,
		     WEFT_UNUSED void *context)
{
	static struct fi_weft_ops_stats stats_calls = {sizeof(stats_calls), read_stats};
	int status = weft_check_flags(flags, 0, FI_LOG_EP_CTRL, "fi_open_ops");

	if (!name || strcmp(name, FI_WEFT_OPS_STATS) != 0)
		return -FI_ENOSYS;
	if (!status)
		*ops = &stats_calls;
	return status;
}
