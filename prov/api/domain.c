/* SPDX-License-Identifier: BSD-2-Clause */
/* The domain: one RDMA port, one network interface, or shared memory alone. */
#include "quirks.h"

/* FI_PROGRESS_CONTROL_UNIFIED, which came with libfabric 1.21. */
#define PROGRESS_CONTROL_UNIFIED ((enum fi_progress)3)

static int domain_close(struct fid *fid)
{
	struct weft_domain *domain = weft_domain_of(fid);
	int status = weft_check_unused(&domain->users, FI_LOG_DOMAIN, "domain");

	if (status)
		return status;
	weft_domain_stop(domain);
	domain->fabric->users--;
	weft_object_free(domain);
	return 0;
}

static int ep_open_with_flags(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
			      uint64_t flags, void *context)
{
	int status = weft_check_flags(flags, 0, FI_LOG_EP_CTRL, "fi_endpoint2");

	return status ? status : weft_ep_open(domain, info, ep, context);
}

static int domain_set_ops(struct fid *fid, const char *name, uint64_t flags, void *ops,
			  WEFT_UNUSED void *context)
{
	struct weft_domain *domain = weft_domain_of(fid);
	const struct fi_hmem_override_ops *override = ops;
	int status = weft_check_flags(flags, 0, FI_LOG_DOMAIN, "fi_set_ops");

	if (!name || strcmp(name, FI_SET_OPS_HMEM_OVERRIDE) != 0 || !domain->hmem)
		return weft_refuse(
			FI_ENOSYS, FI_LOG_DOMAIN,
			"only a domain with FI_HMEM takes operations, and only its copies");
	if (!status && (!override || override->size < sizeof(*override) ||
			!override->copy_from_hmem_iov || !override->copy_to_hmem_iov))
		status = weft_refuse(FI_EINVAL, FI_LOG_DOMAIN,
				     "an override needs its size and both copies");
	if (status)
		return status;
	weft_domain_lock(domain);
	domain->hmem->override = *override;
	weft_domain_unlock(domain);
	return 0;
}

/* A domain has no events of its own, since regions are registered at once. */
static int domain_bind(WEFT_UNUSED struct fid *fid, struct fid *other, uint64_t flags)
{
	if (!weft_fid_is(other, &weft_eq_ops))
		return weft_refuse(FI_EINVAL, FI_LOG_DOMAIN, "a domain binds only an event queue");
	if (flags & FI_REG_MR)
		return weft_refuse(FI_ENOSYS, FI_LOG_DOMAIN,
				   "regions are not registered asynchronously");
	return 0;
}

struct fi_ops weft_domain_ops = {
	.size = sizeof(struct fi_ops),
	.close = domain_close,
	.bind = domain_bind,
	.control = WEFT_NO_CONTROL,
	.ops_set = domain_set_ops,
	WEFT_UNSUPPORTED(fi_ops, ops_open),
};

static struct fi_ops_domain domain_calls = {
	.size = sizeof(struct fi_ops_domain),
	.av_open = weft_av_open,
	.cq_open = weft_cq_open,
	.endpoint = weft_ep_open,
	.cntr_open = weft_counter_open,
	.poll_open = weft_poll_open,
	.query_atomic = weft_query_atomic,
	.endpoint2 = ep_open_with_flags,
	.scalable_ep = weft_sep_open,
	.stx_ctx = weft_stx_open,
	.srx_ctx = weft_srx_open,
	WEFT_UNSUPPORTED(fi_ops_domain, query_collective),
};

/* The clients of other providers rebuild names from a host and a port, which loses a secret. */
static void take_alias(struct weft_settings *settings, const struct weft_alias *alias)
{
	if (alias)
		weft_info(FI_LOG_DOMAIN, "this is weft, in the place of %s", alias->name);
	if (settings->admit_all == WEFT_AUTO)
		settings->admit_all = alias != NULL;
}

static int start(struct weft_domain *domain, const struct fi_info *info, const void *caller)
{
	const struct fi_domain_attr *wanted = info->domain_attr;
	struct weft_job_key own_key = {0};
	int status = weft_settings_load(&domain->settings);

	if (!status)
		status = weft_info_port(info, &domain->settings, &domain->port);
	if (!status)
		status = weft_attributes_job_key_or_setting(info, &domain->settings,
							    &domain->job_key);
	if (!status)
		status = weft_attributes_job_key(
			&(struct fi_info){.domain_attr = info->domain_attr}, &own_key);
	if (!status && info->caps & FI_HMEM)
		status = weft_hmem_open(wanted->mr_mode & FI_MR_HMEM, &domain->hmem);
	if (status)
		return status;
	domain->has_long_names = weft_info_has_long_names(info);
	take_alias(&domain->settings, weft_alias_of(info));
	weft_quirks_adapt_domain(domain, info, caller);
	domain->traffic_class =
		weft_attributes_traffic_class(info, (uint8_t)domain->settings.traffic_class);
	/* Every finer threading model lets two threads into one worker. */
	domain->threaded = wanted->threading != FI_THREAD_DOMAIN;
	domain->unified = wanted->control_progress == PROGRESS_CONTROL_UNIFIED;
	domain->automatic = wanted->control_progress == FI_PROGRESS_AUTO ||
			    wanted->data_progress == FI_PROGRESS_AUTO;
	status = weft_domain_start(domain, weft_attributes_mr_bits(wanted->mr_mode));
	domain->keys.expects_counters = info->caps & FI_RMA_EVENT;
	domain->keys.auth_key = own_key.id;
	return status;
}

int weft_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **result,
		     void *context, const void *caller)
{
	if (!info || !info->domain_attr)
		return weft_refuse(FI_EINVAL, FI_LOG_DOMAIN,
				   "fi_domain needs an info with domain attributes");
	struct weft_domain *domain = weft_object_alloc(sizeof(*domain));
	if (!domain)
		return -FI_ENOMEM;
	int status = start(domain, info, caller);
	if (status) {
		weft_object_free(domain);
		return status;
	}
	domain->fid = (struct fid_domain){
		{FI_CLASS_DOMAIN, context, &weft_domain_ops}, &domain_calls, &weft_mr_calls};
	domain->fabric = weft_fabric_of(&fabric->fid);
	domain->fabric->users++;
	*result = &domain->fid;
	return 0;
}
