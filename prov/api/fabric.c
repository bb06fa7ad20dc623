/* SPDX-License-Identifier: BSD-2-Clause */
/* The fabric. It holds nothing itself, and only counts what was opened on it. */
#include "objects.h"

static int fabric_close(struct fid *fid)
{
	struct weft_fabric *fabric = weft_fabric_of(fid);
	int status = weft_check_unused(&fabric->users, FI_LOG_FABRIC, "fabric");

	if (!status)
		weft_object_free(fabric);
	return status;
}

/* fi_domain and fi_domain2 are inline, so these two return to the client's own code. */
static int domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
		       void *context)
{
	return weft_domain_open(fabric, info, domain, context, __builtin_return_address(0));
}

static int domain_open_with_flags(struct fid_fabric *fabric, struct fi_info *info,
				  struct fid_domain **domain, uint64_t flags, void *context)
{
	int status = weft_check_flags(flags, 0, FI_LOG_DOMAIN, "fi_domain2");

	return status ? status
		      : weft_domain_open(fabric, info, domain, context,
					 __builtin_return_address(0));
}

struct fi_ops weft_fabric_ops = WEFT_FID_OPS(fabric_close, WEFT_NO_BIND, WEFT_NO_CONTROL);

static struct fi_ops_fabric fabric_calls = {
	.size = sizeof(struct fi_ops_fabric),
	.domain = domain_open,
	.passive_ep = weft_pep_open,
	.eq_open = weft_eq_open,
	.wait_open = weft_wait_set_open,
	.trywait = weft_trywait,
	.domain2 = domain_open_with_flags,
};

int weft_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **result, void *context)
{
	/* Secrets would be known to all. */
	if (!weft_unique_number()) {
		weft_alert(FI_LOG_FABRIC, "the kernel gives no random numbers; permit getrandom");
		return -FI_EPERM;
	}
	struct weft_fabric *fabric = weft_object_alloc(sizeof(*fabric));
	if (!fabric)
		return -FI_ENOMEM;
	fabric->fid = (struct fid_fabric){
		{FI_CLASS_FABRIC, context, &weft_fabric_ops}, &fabric_calls, attr->api_version};
	*result = &fabric->fid;
	return 0;
}
