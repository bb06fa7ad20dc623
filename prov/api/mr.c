/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory regions. A descriptor is the region's handle, so a stale one is recognised and ignored. */
#include <stdlib.h>

#include "objects.h"
#include "weft/exposure.h"

#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define ACCESS_FLAGS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | REMOTE_ACCESS)

struct weft_mr {
	struct fid_mr fid;
	struct weft_domain *domain;
	struct weft_region *region; /* For the application's own operations, or NULL. */
	struct weft_exposure *exposure; /* For those of peers, or NULL. */
	struct weft_cntr *writes;
};

static struct weft_mr *mr_of(struct fid *fid)
{
	return WEFT_CONTAINER(fid, struct weft_mr, fid.fid);
}

static int mr_close(struct fid *fid)
{
	struct weft_mr *mr = mr_of(fid);

	weft_lock_acquire(&mr->domain->lock);
	if (mr->exposure)
		weft_exposure_close(mr->exposure);
	if (mr->region)
		weft_region_release(mr->region);
	weft_lock_release(&mr->domain->lock);
	if (mr->writes)
		mr->writes->users--;
	mr->domain->users--;
	free(mr);
	return 0;
}

static int bind_counter(struct weft_mr *mr, struct weft_cntr *cntr, uint64_t flags)
{
	if (flags != FI_REMOTE_WRITE)
		return weft_refuse(FI_EBADFLAGS, FI_LOG_MR,
				   "a region's counter is bound for FI_REMOTE_WRITE");
	if (cntr->domain != mr->domain || mr->writes)
		return weft_refuse(FI_EINVAL, FI_LOG_MR,
				   "a region binds one counter, of its own domain");
	weft_lock_acquire(&mr->domain->lock);
	if (mr->exposure)
		weft_exposure_count_writes(mr->exposure, &cntr->counter);
	weft_lock_release(&mr->domain->lock);
	mr->writes = cntr;
	cntr->users++;
	return 0;
}

/* A region serves all the endpoints of its domain, so binding it to one changes nothing. */
static int mr_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	if (weft_fid_is(other, &weft_cntr_ops))
		return bind_counter(mr_of(fid), weft_cntr_of(other), flags);
	if (other && (other->fclass == FI_CLASS_EP || other->fclass == FI_CLASS_SEP))
		return 0;
	return weft_refuse(FI_EINVAL, FI_LOG_MR, "a region binds only a counter or an endpoint");
}

/* A region works from the start, and pages that may change are followed by the cache. */
static int mr_control(struct fid *fid, int command, void *argument)
{
	(void)fid;
	(void)argument;
	return command == FI_ENABLE || command == FI_REFRESH ? 0 : -FI_ENOSYS;
}

static struct fi_ops mr_ops = {
	WEFT_FID_OPS_COMMON,
	.close = mr_close,
	.bind = mr_bind,
	.control = mr_control,
};

/* A long message or write is read by its receiver, so sending needs remote access. */
static unsigned access_for(uint64_t access)
{
	return (access & (FI_SEND | FI_WRITE) ? WEFT_ACCESS_REMOTE_READ : 0) |
	       (access & (FI_RECV | FI_READ) ? WEFT_ACCESS_LOCAL_WRITE : 0);
}

static int check_request(const struct fi_mr_attr *attr, uint64_t flags)
{
	int status = weft_check_flags(flags, FI_RMA_EVENT, FI_LOG_MR, "registering memory");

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

/* Without FI_MR_ALLOCATED the pages may change under the region, so only the cache can pin them. */
static int describe(struct weft_mr *mr, const struct fi_mr_attr *attr)
{
	struct weft_engine *engine = mr->domain->engine;
	int status = 0;

	if (attr->access & REMOTE_ACCESS)
		status = weft_exposure_open(engine, attr->mr_iov, attr->access & REMOTE_ACCESS,
					    &mr->fid.key, &mr->exposure);
	if (!status && mr->domain->mr_mode & FI_MR_ALLOCATED)
		mr->region = weft_region_create(weft_engine_memory(engine), attr->mr_iov->iov_base,
						attr->mr_iov->iov_len, access_for(attr->access));
	if (mr->region)
		mr->fid.mem_desc = (void *)(uintptr_t)weft_pool_handle(mr->region);
	return status;
}

static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **result)
{
	struct weft_domain *domain = weft_domain_of(fid);
	int status = attr ? check_request(attr, flags) : -FI_EINVAL;
	struct weft_mr *mr = status ? NULL : calloc(1, sizeof(*mr));

	if (!mr)
		return status ? status : -FI_ENOMEM;
	mr->fid = (struct fid_mr){{FI_CLASS_MR, attr->context, &mr_ops}, NULL, attr->requested_key};
	mr->domain = domain;
	weft_lock_acquire(&domain->lock);
	status = describe(mr, attr);
	weft_lock_release(&domain->lock);
	if (status) {
		free(mr);
		return status;
	}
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
