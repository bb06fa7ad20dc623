/* SPDX-License-Identifier: BSD-2-Clause */
/* The memory domain: a protection domain, and the registration of pools and regions with it. */
#include <stdatomic.h>
#include <sys/resource.h>

#include "internal.h"

/* The protocols copy what they cannot register, but without the pools there is no lane at all. */
static int explain_failure(bool for_pool, size_t length)
{
	enum fi_log_level level = for_pool ? FI_LOG_WARN : FI_LOG_INFO;
	static atomic_bool told;
	int error = errno;
	struct rlimit limit;

	if ((error == ENOMEM || error == EPERM) && !getrlimit(RLIMIT_MEMLOCK, &limit) &&
	    limit.rlim_cur != RLIM_INFINITY)
		weft_log_from(
			__func__, __LINE__, for_pool && !atomic_exchange(&told, true), level,
			FI_LOG_MR,
			"cannot pin %zu more bytes under a locked-memory limit of %zu KiB; raise ulimit -l to 8192 or more",
			length, (size_t)limit.rlim_cur / WEFT_KIB);
	else
		weft_log(level, FI_LOG_MR, "cannot register %zu bytes: %s", length,
			 strerror(error));
	return weft_negative(-error);
}

/* The cache must never be the reason why something else cannot be pinned. */
static struct ibv_mr *pin(struct weft_verbs_md *md, void *base, size_t length, unsigned flags)
{
	struct ibv_mr *mr = ibv_reg_mr(md->pd, base, length, flags);
	int error = errno;

	if (!mr && error == ENOMEM && weft_cache_shed(&md->backend.memory->cache))
		return ibv_reg_mr(md->pd, base, length, flags);
	errno = error;
	return mr;
}

/* No remote access: a peer reaches the pools only by sending. */
int weft_verbs_register_pool_region(void *context, struct weft_pool_region *region)
{
	struct weft_verbs_md *md = context;

	pthread_mutex_lock(&md->backend.memory->mutex);
	region->context = pin(md, region->base, region->size, IBV_ACCESS_LOCAL_WRITE);
	pthread_mutex_unlock(&md->backend.memory->mutex);
	if (region->context)
		return 0;
	return region->quiet ? weft_negative(-errno) : explain_failure(true, region->size);
}

void weft_verbs_deregister_pool_region(WEFT_UNUSED void *context, struct weft_pool_region *region)
{
	ibv_dereg_mr(region->context);
}

/* Asks for write access only where it is needed, so that read-only memory can be sent. */
static unsigned access_flags(const struct weft_verbs_md *md, unsigned access)
{
	bool iwarp = md->context->device->transport_type == IBV_TRANSPORT_IWARP;
	unsigned flags = 0;

	if (access & WEFT_ACCESS_REMOTE_READ)
		flags |= IBV_ACCESS_REMOTE_READ;
	if (access & (WEFT_ACCESS_LOCAL_WRITE | WEFT_ACCESS_REMOTE_WRITE))
		flags |= IBV_ACCESS_LOCAL_WRITE;
	/* iWARP delivers the data of a read as a write by the peer. */
	if (access & WEFT_ACCESS_REMOTE_WRITE || (iwarp && access & WEFT_ACCESS_LOCAL_WRITE))
		flags |= IBV_ACCESS_REMOTE_WRITE;
	return flags;
}

static int attach(struct weft_backend *backend, const struct weft_region *region,
		  struct weft_registration *slot)
{
	struct weft_verbs_md *md = WEFT_CONTAINER(backend, struct weft_verbs_md, backend);
	struct ibv_mr *mr = pin(md, region->base, region->length, access_flags(md, region->access));

	if (!mr)
		return explain_failure(false, region->length);
	*slot = (struct weft_registration){mr, mr->lkey, mr->rkey};
	return 0;
}

static void detach(WEFT_UNUSED struct weft_backend *backend, struct weft_registration *slot)
{
	ibv_dereg_mr(slot->object);
}

static int find_device(struct weft_verbs_md *md)
{
	/* Connections can use only the contexts that librdmacm has opened itself. */
	md->devices = rdma_get_devices(NULL);
	for (struct ibv_context **device = md->devices; device && *device; device++)
		if (!strcmp(ibv_get_device_name((*device)->device), md->port.device))
			md->context = *device;
	return md->context
		       ? 0
		       : weft_refuse(FI_ENODEV, FI_LOG_DOMAIN, "cannot open %s", md->port.device);
}

int weft_verbs_check_device(const struct weft_verbs_md *md, const struct rdma_cm_id *id)
{
	if (id->verbs == md->context)
		return 0;
	return weft_refuse(FI_EHOSTUNREACH, FI_LOG_EP_CTRL,
			   "the route to a peer does not go through %s", md->port.name);
}

static int read_limits(struct weft_verbs_md *md, const struct weft_settings *settings)
{
	struct ibv_port_attr port;

	if (ibv_query_device(md->context, &md->device) ||
	    ibv_query_port(md->context, md->port.number, &port))
		return weft_refuse(FI_EIO, FI_LOG_DOMAIN, "cannot query %s", md->port.name);
	md->max_transfer = weft_min(port.max_msg_sz, settings->verbs_max_transfer);
	/* A shared queue can run dry, and on iWARP that ends the connection. */
	md->wants_srq = settings->verbs_shared_queue && md->device.max_srq &&
			md->device.max_srq_wr >= WEFT_VERBS_SRQ_SIZE &&
			md->context->device->transport_type != IBV_TRANSPORT_IWARP;
	return 0;
}

void weft_verbs_close_md(struct weft_backend *backend)
{
	struct weft_verbs_md *md = WEFT_CONTAINER(backend, struct weft_verbs_md, backend);

	if (md->pd)
		ibv_dealloc_pd(md->pd);
	if (md->devices)
		rdma_free_devices(md->devices);
	free(md);
}

int weft_verbs_open_md(const struct weft_port *port, const struct weft_settings *settings,
		       struct weft_memory *memory, struct weft_backend **backend)
{
	struct weft_verbs_md *md = malloc(sizeof(*md));

	if (!md)
		return -FI_ENOMEM;
	*md = (struct weft_verbs_md){.backend = {.attach = attach, .detach = detach},
				     .port = *port,
				     .timeout_ms = settings->timeout_ms};
	int status = find_device(md);
	if (!status)
		status = read_limits(md, settings);
	md->pd = status ? NULL : ibv_alloc_pd(md->context);
	if (!status)
		status = md->pd ? weft_memory_add_backend(memory, &md->backend)
				: weft_failed(FI_LOG_DOMAIN, "ibv_alloc_pd");
	if (status)
		weft_verbs_close_md(&md->backend);
	else
		*backend = &md->backend;
	return status;
}
