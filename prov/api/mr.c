/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory regions. A descriptor is the region's handle, so a stale one is recognised and ignored. */
#include <stdlib.h>

#include "objects.h"

#define ACCESS_FLAGS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)

struct weft_mr {
	struct fid_mr fid;
	struct weft_domain *domain;
	struct weft_region *region;
};

static int mr_close(struct fid *fid)
{
	struct weft_mr *mr = WEFT_CONTAINER(fid, struct weft_mr, fid.fid);

	weft_lock_acquire(&mr->domain->lock);
	weft_region_release(mr->region);
	weft_lock_release(&mr->domain->lock);
	mr->domain->users--;
	free(mr);
	return 0;
}

static struct fi_ops mr_ops = {
	WEFT_FID_OPS_COMMON,
	.close = mr_close,
	WEFT_UNSUPPORTED(fi_ops, bind),
	WEFT_UNSUPPORTED(fi_ops, control),
};

/* A long message is read by its receiver, so sending needs remote access. */
static unsigned access_for(uint64_t access)
{
	return (access & FI_SEND ? WEFT_ACCESS_REMOTE_READ : 0) |
	       (access & FI_RECV ? WEFT_ACCESS_LOCAL_WRITE : 0);
}

static int check_request(const struct fi_mr_attr *attr, uint64_t flags)
{
	int status = weft_check_flags(flags, 0, FI_LOG_MR, "registering memory");

	if (status)
		return status;
	if (attr->iov_count != 1 || !attr->mr_iov)
		return weft_refuse(FI_EINVAL, FI_LOG_MR, "a region is one buffer, not %zu",
				   attr->iov_count);
	if (attr->mr_iov->iov_len > UINTPTR_MAX - (uintptr_t)attr->mr_iov->iov_base)
		return weft_refuse(FI_EINVAL, FI_LOG_MR,
				   "the region runs past the end of the address space");
	if (attr->offset || attr->access & ~ACCESS_FLAGS)
		return weft_refuse(FI_EINVAL, FI_LOG_MR,
				   "a region takes no offset, and only the six kinds of access");
	return 0;
}

static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **result)
{
	struct weft_domain *domain = weft_domain_of(fid);
	int status = attr ? check_request(attr, flags) : -FI_EINVAL;
	struct weft_mr *mr = status ? NULL : calloc(1, sizeof(*mr));

	if (!mr)
		return status ? status : -FI_ENOMEM;
	weft_lock_acquire(&domain->lock);
	mr->region = weft_region_create(weft_engine_memory(domain->engine), attr->mr_iov->iov_base,
					attr->mr_iov->iov_len, access_for(attr->access));
	weft_lock_release(&domain->lock);
	if (!mr->region) {
		free(mr);
		return -FI_ENOMEM;
	}
	mr->fid = (struct fid_mr){{FI_CLASS_MR, attr->context, &mr_ops},
				  (void *)(uintptr_t)weft_pool_handle(mr->region),
				  attr->requested_key};
	mr->domain = domain;
	domain->users++;
	*result = &mr->fid;
	return 0;
}

static int mr_regv(struct fid *domain, const struct iovec *iov, size_t count, uint64_t access,
		   uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **mr,
		   void *context)
{
	struct fi_mr_attr attr = {.mr_iov = iov,
				  .iov_count = count,
				  .access = access,
				  .offset = offset,
				  .requested_key = requested_key,
				  .context = context};

	return mr_regattr(domain, &attr, flags, mr);
}

static int mr_reg(struct fid *domain, const void *buffer, size_t length, uint64_t access,
		  uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **mr,
		  void *context)
{
	return mr_regv(domain, &(struct iovec){(void *)buffer, length}, 1, access, offset,
		       requested_key, flags, mr, context);
}

struct fi_ops_mr weft_mr_calls = {
	.size = sizeof(struct fi_ops_mr),
	.reg = mr_reg,
	.regv = mr_regv,
	.regattr = mr_regattr,
};
