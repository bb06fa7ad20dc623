/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory regions. A descriptor is the region's handle, so a stale one is recognised and ignored. */
#include "objects.h"

#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

/* What libfabric 1.20 has named FI_MR_DMABUF, FI_AUTH_KEY and struct fi_mr_dmabuf. */
#define MR_DMABUF (1ULL << 40)
#define MR_AUTH_KEY (1ULL << 42)

struct mr_dmabuf {
	int fd;
	uint64_t offset;
	size_t length;
	void *base;
};

/*
 * The flags that would change what a region is. Programs also pass others, and bits that are no
 * kind of access, which mean nothing here.
 */
#define UNSUPPORTED_FLAGS (FI_RMA_PMEM | MR_AUTH_KEY)
#define DEVICE_FLAGS (FI_HMEM_DEVICE_ONLY | MR_DMABUF)

/* No process has addresses there. */
#define FIRST_MADE_UP_ADDRESS ((uintptr_t)1 << 63)

#define mr_of(fid) WEFT_OBJECT(struct weft_mr, fid)

static void withdraw(struct weft_mr *mr)
{
	if (mr->access)
		weft_domain_withdraw(mr->domain, mr);
	if (mr->local_region)
		weft_region_close(mr->local_region);
}

static int mr_close(struct fid *fid)
{
	struct weft_mr *mr = mr_of(fid);

	weft_domain_lock(mr->domain);
	withdraw(mr);
	weft_turnover_note(&mr->domain->keys.turnover, &mr->buffer, mr->opened_at_ms);
	weft_domain_unlock(mr->domain);
	if (mr->writes)
		mr->writes->users--;
	mr->domain->users--;
	weft_object_free(mr);
	return 0;
}

static int bind_counter(struct weft_mr *mr, struct weft_counter *counter, uint64_t flags)
{
	if (flags != FI_REMOTE_WRITE)
		return weft_refuse(FI_EBADFLAGS, FI_LOG_MR,
				   "a region's counter is bound for FI_REMOTE_WRITE");
	if (counter->domain != mr->domain || mr->writes)
		return weft_refuse(FI_EINVAL, FI_LOG_MR,
				   "a region binds one counter, of its own domain");
	weft_domain_lock(mr->domain);
	/* A NIC counts nothing, so every write must now come through some worker of ours. */
	weft_mr_conceal(mr);
	weft_domain_merge_locks(mr->domain);
	mr->writes = counter;
	weft_domain_unlock(mr->domain);
	counter->users++;
	return 0;
}

/* A region serves all the endpoints of its domain, so binding it to one changes nothing. */
static int mr_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	if (weft_fid_is(other, &weft_counter_ops))
		return bind_counter(mr_of(fid), weft_counter_of(other), flags);
	if (other && (other->fclass == FI_CLASS_EP || other->fclass == FI_CLASS_SEP))
		return 0;
	return weft_refuse(FI_EINVAL, FI_LOG_MR, "a region binds only a counter or an endpoint");
}

/* A region works from the start, and its pages are followed. */
static int mr_control(WEFT_UNUSED struct fid *fid, int command, WEFT_UNUSED void *argument)
{
	return command == FI_ENABLE || command == FI_REFRESH ? 0 : -FI_ENOSYS;
}

static struct fi_ops mr_ops = WEFT_FID_OPS(mr_close, mr_bind, mr_control);

/* A long message or write is read by its receiver, so sending needs remote access. */
static unsigned access_for(uint64_t access)
{
	return (access & (FI_SEND | FI_WRITE) ? WEFT_ACCESS_REMOTE_READ : 0) |
	       (access & (FI_RECV | FI_READ) ? WEFT_ACCESS_LOCAL_WRITE : 0);
}

static int check_request(const struct weft_domain *domain, const struct fi_mr_attr *attr,
			 uint64_t flags)
{
	int status =
		weft_check_flags(flags, ~(UNSUPPORTED_FLAGS | (domain->hmem ? 0 : DEVICE_FLAGS)),
				 FI_LOG_MR, "registering memory");

	if (status)
		return status;
	if (attr->iov_count != 1 || !attr->mr_iov)
		return weft_refuse(FI_EINVAL, FI_LOG_MR, "a region is one buffer, not %zu",
				   attr->iov_count);
	if (attr->offset)
		return weft_refuse(FI_EINVAL, FI_LOG_MR, "a region takes no offset");
	return 0;
}

/* A caller from before libfabric 1.5 has no such members. */
static int take_auth_key(struct weft_mr *mr, const struct fi_mr_attr *attr)
{
	struct weft_job_key key = {.id = mr->domain->keys.auth_key};
	int status = FI_VERSION_GE(mr->domain->fabric->fid.api_version, FI_VERSION(1, 5))
			     ? weft_job_key_derive(&key, attr->auth_key, attr->auth_key_size)
			     : 0;

	mr->auth_key = key.id;
	return status;
}

/* The driver knows better than the attributes where the memory is, so it is asked if it may be. */
static int locate(struct weft_mr *mr, const struct fi_mr_attr *attr, uint64_t flags)
{
	struct weft_hmem *hmem = mr->domain->hmem;
	const struct iovec *buffer = &mr->buffer;
	char name[32] = "";

	if (attr->iface != FI_HMEM_SYSTEM && (!hmem->ops || attr->iface != hmem->ops->iface))
		return weft_refuse(
			FI_ENOSYS, FI_LOG_MR,
			"memory of the kind %s is not supported, except with FI_MR_DMABUF",
			fi_tostr_r(name, sizeof(name), &attr->iface, FI_TYPE_HMEM_IFACE));
	bool asks = buffer->iov_len && (attr->iface != FI_HMEM_SYSTEM || !hmem->forbids_driver);
	int status = asks ? weft_hmem_locate(hmem, buffer->iov_base, &mr->allocation) : 0;
	if (!status && flags & FI_HMEM_DEVICE_ONLY && buffer->iov_len &&
	    mr->allocation.gpu == WEFT_HOST)
		return weft_refuse(FI_EINVAL, FI_LOG_MR,
				   "FI_HMEM_DEVICE_ONLY is set, but %p is not device memory",
				   buffer->iov_base);
	return status;
}

/* Regions are told apart by their addresses, so a dma-buf that has none is given some. */
static void take_dmabuf(struct weft_mr *mr, const struct mr_dmabuf *given,
			struct weft_dmabuf *dmabuf)
{
	static _Atomic uintptr_t next_address = FIRST_MADE_UP_ADDRESS;

	if (!given->base)
		mr->shift = atomic_fetch_add(
			&next_address,
			weft_align_up(given->offset + given->length + 1, WEFT_ALIAS_BLOCK));
	*dmabuf = (struct weft_dmabuf){given->fd, given->offset};
	mr->buffer = (struct iovec){(void *)((uintptr_t)given->base + given->offset + mr->shift),
				    given->length};
	if (given->length)
		mr->allocation = (struct weft_allocation){.gpu = WEFT_FOREIGN, .dmabuf = dmabuf};
	mr->domain->hmem->has_foreign = true;
}

static int take_buffer(struct weft_mr *mr, const struct fi_mr_attr *attr, uint64_t flags,
		       struct weft_dmabuf *dmabuf)
{
	if (flags & MR_DMABUF)
		take_dmabuf(mr, (const struct mr_dmabuf *)attr->mr_iov, dmabuf);
	else
		mr->buffer = *attr->mr_iov;
	if (mr->buffer.iov_len > UINTPTR_MAX - (uintptr_t)mr->buffer.iov_base)
		return weft_refuse(FI_EINVAL, FI_LOG_MR,
				   "the region runs past the end of the address space");
	return mr->domain->hmem && !(flags & MR_DMABUF) ? locate(mr, attr, flags) : 0;
}

/*
 * RPC and storage servers register a buffer for each request. A NIC would honour its key until the
 * driver had withdrawn it. So our processor checks each use, and the cache keeps the registration.
 */
static bool is_fleeting(const struct weft_mr *mr)
{
	const struct weft_domain *domain = mr->domain;

	return mr->allocation.gpu == WEFT_HOST && domain->settings.async_progress &&
	       domain->settings.cache_entries &&
	       weft_turnover_is_quick(&domain->keys.turnover, &mr->buffer);
}

/* Without FI_MR_ALLOCATED the pages may change under the region, so only the cache can pin them. */
static int describe(struct weft_mr *mr, const struct fi_mr_attr *attr)
{
	struct weft_domain *domain = mr->domain;
	const struct iovec *buffer = &mr->buffer;
	int status = 0;

	mr->opened_at_ms = weft_clock_ms();
	mr->is_fleeting = is_fleeting(mr);
	if (attr->access & REMOTE_ACCESS)
		status = weft_keys_insert(&domain->keys, mr, attr->access & REMOTE_ACCESS);
	if (!status && weft_mr_is_allocated(&domain->keys, mr))
		mr->local_region = weft_region_open(&domain->memory, buffer,
						    access_for(attr->access), &mr->allocation);
	/* The application counts on being served while it makes no call. */
	if (weft_mr_needs_processor(&domain->keys, mr) && mr->allocation.gpu == WEFT_HOST)
		weft_domain_make_automatic(domain);
	/* Under FI_MR_HMEM, NULL would pass for host memory. */
	if (mr->allocation.gpu != WEFT_HOST)
		mr->fid.mem_desc = WEFT_UNKNOWN_DESCRIPTOR;
	if (mr->local_region) {
		mr->local_region->shift = mr->shift;
		mr->fid.mem_desc = (void *)(uintptr_t)weft_pool_handle(mr->local_region);
	}
	return status;
}

/* Other memory has paths that need no registration. */
static int check_seal(struct weft_mr *mr)
{
	if (!weft_hmem_is_sealed(mr->domain->hmem, mr->allocation.gpu) ||
	    (mr->local_region && (mr->region || !mr->access)))
		return 0;
	withdraw(mr);
	return weft_refuse(
		FI_EOPNOTSUPP, FI_LOG_MR,
		"only a NIC may move this device memory, and none can register it; run weft_info");
}

static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **result)
{
	struct weft_domain *domain = weft_domain_of(fid);
	int status = attr ? check_request(domain, attr, flags) : -FI_EINVAL;
	struct weft_mr *mr = status ? NULL : weft_object_alloc(sizeof(*mr));
	struct weft_dmabuf dmabuf;

	if (!mr)
		return status ? status : -FI_ENOMEM;
	mr->fid = (struct fid_mr){{FI_CLASS_MR, attr->context, &mr_ops}, NULL, attr->requested_key};
	mr->domain = domain;
	status = take_auth_key(mr, attr);
	if (!status)
		status = take_buffer(mr, attr, flags, &dmabuf);
	weft_domain_lock(domain);
	if (!status)
		status = describe(mr, attr);
	if (!status)
		status = check_seal(mr);
	weft_domain_unlock(domain);
	if (status) {
		weft_object_free(mr);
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

	if (flags & MR_DMABUF)
		return weft_refuse(FI_EBADFLAGS, FI_LOG_MR,
				   "FI_MR_DMABUF is only for fi_mr_regattr");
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
