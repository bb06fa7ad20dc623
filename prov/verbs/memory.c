/* SPDX-License-Identifier: BSD-2-Clause */
/* Registration: of the pools that packets pass through, and of regions, as their back end. */
#include <errno.h>
#include <stdatomic.h>
#include <sys/resource.h>

#include "internal.h"
#include "weft/log.h"

/* The engine copies what it cannot register, but without its pools there is no link at all. */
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
static struct ibv_mr *pin(struct weft_verbs *verbs, void *base, size_t length, unsigned flags)
{
	struct ibv_mr *mr = ibv_reg_mr(verbs->pd, base, length, flags);
	int error = errno;

	if (!mr && error == ENOMEM && weft_cache_shed(&verbs->memory->cache))
		return ibv_reg_mr(verbs->pd, base, length, flags);
	errno = error;
	return mr;
}

/* No remote access: a peer reaches the pools only by sending. */
static int register_pool_region(void *context, struct weft_pool_region *region)
{
	struct weft_verbs *verbs = context;

	region->context = pin(verbs, region->base, region->size, IBV_ACCESS_LOCAL_WRITE);
	return region->context ? 0 : explain_failure(true, region->size);
}

static void deregister_pool_region(void *context, struct weft_pool_region *region)
{
	(void)context;
	ibv_dereg_mr(region->context);
}

static void prepare_inbox_buffer(void *context, void *entry)
{
	struct weft_inbox_buffer *buffer = entry;

	(void)context;
	buffer->piece = (struct ibv_sge){(uintptr_t)buffer->bytes, sizeof(buffer->bytes),
					 weft_buffer_key(buffer)};
	buffer->request = (struct ibv_recv_wr){.sg_list = &buffer->piece, .num_sge = 1};
}

/* Asks for write access only where it is needed, so that read-only memory can be sent. */
static unsigned access_flags(const struct weft_verbs *verbs, unsigned access)
{
	bool iwarp = verbs->context->device->transport_type == IBV_TRANSPORT_IWARP;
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
	struct weft_verbs *verbs = WEFT_CONTAINER(backend, struct weft_verbs, backend);
	struct ibv_mr *mr =
		pin(verbs, region->base, region->length, access_flags(verbs, region->access));

	if (!mr)
		return explain_failure(false, region->length);
	*slot = (struct weft_registration){mr, mr->lkey, mr->rkey};
	return 0;
}

static void detach(struct weft_backend *backend, struct weft_registration *slot)
{
	(void)backend;
	ibv_dereg_mr(slot->object);
}

int weft_verbs_memory_init(struct weft_verbs *verbs, struct weft_memory *memory)
{
	struct weft_pool_attr registered = {
		.name = "staging buffers",
		.entry_size = WEFT_VERBS_BUFFER_SIZE,
		.alignment = WEFT_CACHE_LINE,
		.region_entries = 32,
		.max_entries = WEFT_WR_RECEIVE,
		.region_added = register_pool_region,
		.region_released = deregister_pool_region,
		.context = verbs,
	};

	weft_pool_init(&verbs->staging_buffers, &registered);
	registered.name = "receive buffers";
	registered.entry_size = sizeof(struct weft_inbox_buffer);
	registered.region_entries = 64;
	registered.entry_added = prepare_inbox_buffer;
	weft_pool_init(&verbs->inbox_buffers, &registered);
	WEFT_POOL_INIT_FOR(&verbs->signals, struct weft_signal);

	verbs->memory = memory;
	verbs->backend = (struct weft_backend){.attach = attach, .detach = detach};
	return weft_memory_add_backend(memory, &verbs->backend);
}

void weft_verbs_memory_destroy(struct weft_verbs *verbs)
{
	if (verbs->staging)
		weft_pool_put(verbs->staging);
	weft_pool_destroy(&verbs->staging_buffers);
	weft_pool_destroy(&verbs->inbox_buffers);
	weft_pool_destroy(&verbs->signals);
}

void weft_verbs_add_use(const struct weft_verbs *verbs, struct weft_pool_use *use)
{
	weft_pool_add_use(&verbs->staging_buffers, use);
	weft_pool_add_use(&verbs->inbox_buffers, use);
	weft_pool_add_use(&verbs->signals, use);
}
