/* SPDX-License-Identifier: BSD-2-Clause */
/* Registers pools and regions with a memory domain. */
#include <stdio.h>
#include <sys/mman.h>

#include "internal.h"
#include "weft/base/memlock.h"

#define SKIPS_AFTER_REFUSAL 100

/* The protocols copy what they cannot register, but without pools and queues there is no lane. */
static int explain_failure(bool needed, const char *action)
{
	enum fi_log_level level = needed ? FI_LOG_WARN : FI_LOG_INFO;
	static struct weft_throttle throttle;
	int error = errno;
	size_t limit = weft_memlock_limit();
	bool scarce = error == ENOMEM || error == EPERM;
	bool always = needed && scarce && weft_throttle_passes(&throttle);

	if (scarce && limit != SIZE_MAX)
		weft_log_from(__func__, __LINE__, always, level, FI_LOG_MR,
			      "cannot %s under a locked-memory limit of %zu KiB; raise ulimit -l%s",
			      action, limit / WEFT_KIB,
			      limit < 8 * WEFT_MIB ? " to 8192 or more" : "");
	else
		weft_log_from(__func__, __LINE__, always, level, FI_LOG_MR, "cannot %s: %s", action,
			      strerror(error));
	return weft_negative(-error);
}

static int cannot_pin(bool needed, size_t length)
{
	char action[64];

	snprintf(action, sizeof(action), "pin %zu more bytes", length);
	return explain_failure(needed, action);
}

int weft_verbs_cannot_create(const char *queue)
{
	char action[64];

	snprintf(action, sizeof(action), "create %s", queue);
	return explain_failure(true, action);
}

/* The cache must never be the reason why something else cannot be pinned. */
static bool shed_cache(struct weft_verbs_md *md)
{
	int error = errno;
	bool shed = error == ENOMEM && weft_cache_shed(&md->backend.memory->cache);

	errno = error;
	return shed;
}

bool weft_verbs_make_room(struct weft_verbs_md *md)
{
	pthread_mutex_lock(&md->backend.memory->mutex);
	bool shed = shed_cache(md);
	pthread_mutex_unlock(&md->backend.memory->mutex);
	return shed;
}

/*
 * A completion makes all that came before it visible, in whatever order the device wrote. But a
 * program may watch its memory for the last byte of a peer's write. Devices may ignore the flag.
 */
static unsigned ordering_flag(const struct weft_verbs_md *md, unsigned access)
{
	bool relaxed = md->relaxed_ordering == WEFT_AUTO ? !(access & WEFT_ACCESS_REMOTE_WRITE)
							 : md->relaxed_ordering;

	return relaxed ? IBV_ACCESS_RELAXED_ORDERING : 0;
}

/* Asks for write access only where it is needed, so that read-only memory can be sent. */
static unsigned access_flags(const struct weft_verbs_md *md, unsigned access)
{
	unsigned flags = access == WEFT_ACCESS_OWN_PAGES ? IBV_ACCESS_LOCAL_WRITE : 0;

	if (access & WEFT_ACCESS_REMOTE_READ)
		flags |= IBV_ACCESS_REMOTE_READ;
	if (access & (WEFT_ACCESS_LOCAL_WRITE | WEFT_ACCESS_REMOTE_WRITE))
		flags |= IBV_ACCESS_LOCAL_WRITE;
	/* iWARP delivers the data of a read as a write by the peer. */
	if (access & WEFT_ACCESS_REMOTE_WRITE || (md->is_iwarp && access & WEFT_ACCESS_LOCAL_WRITE))
		flags |= IBV_ACCESS_REMOTE_WRITE;
	return flags;
}

/* libibverbs exports this for its drivers. */
int ibv_dofork_range(void *base, size_t size);

/* With a length of 0, deregistering leaves the pages' inheritance alone. */
static void let_children_inherit(struct ibv_mr *mr)
{
	ibv_dofork_range(mr->addr, mr->length);
	mr->length = 0;
}

static struct ibv_mr *pin(struct weft_verbs_md *md, void *base, size_t length, uint64_t address,
			  unsigned access)
{
	unsigned flags = access_flags(md, access) | ordering_flag(md, access);
	bool is_ours = access & WEFT_ACCESS_OWN_PAGES;

	if (!md->kernel_copies_on_fork && is_ours && madvise(base, length, MADV_DONTFORK))
		return NULL;
	struct ibv_mr *mr = ibv_reg_mr_iova2(md->pd, base, length, address, flags);
	if (!mr && shed_cache(md))
		mr = ibv_reg_mr_iova2(md->pd, base, length, address, flags);
	if (mr && !md->kernel_copies_on_fork && !is_ours)
		let_children_inherit(mr);
	return mr;
}

static int register_pool_region(struct weft_verbs_md *md, struct weft_pool_region *region,
				unsigned access)
{
	pthread_mutex_lock(&md->backend.memory->mutex);
	region->context = pin(md, region->base, region->size, (uintptr_t)region->base,
			      access | WEFT_ACCESS_OWN_PAGES);
	pthread_mutex_unlock(&md->backend.memory->mutex);
	if (region->context)
		return 0;
	return region->quiet ? weft_negative(-errno) : cannot_pin(true, region->size);
}

/* Reads land in these. */
int weft_verbs_register_staging_region(void *md, struct weft_pool_region *region)
{
	return register_pool_region(md, region, WEFT_ACCESS_LOCAL_WRITE);
}

/* A peer reaches these only by sending, even on iWARP. */
int weft_verbs_register_receive_region(void *md, struct weft_pool_region *region)
{
	return register_pool_region(md, region, 0);
}

void weft_verbs_deregister_pool_region(WEFT_UNUSED void *context, struct weft_pool_region *region)
{
	ibv_dereg_mr(region->context);
}

/* A plain registration reaches device memory where a peer-memory module is loaded. */
static struct ibv_mr *pin_on_device(struct weft_verbs_md *md, const struct weft_region *region,
				    struct weft_dmabuf dmabuf, bool *is_dmabuf)
{
	unsigned flags = access_flags(md, region->access) | ordering_flag(md, region->access);
	struct ibv_mr *mr = dmabuf.fd < 0 ? NULL
					  : ibv_reg_dmabuf_mr(md->pd, dmabuf.offset, region->length,
							      region->alias, dmabuf.fd, (int)flags);

	*is_dmabuf = mr;
	weft_fd_close(dmabuf.fd);
	if (mr || region->allocation.gpu == WEFT_FOREIGN)
		return mr;
	return pin(md, region->base, region->length, region->alias, region->access);
}

/* Where neither way works, trying both for each message would cost more than staging it. */
static int attach_on_device(struct weft_verbs_md *md, const struct weft_region *region,
			    struct weft_registration *slot)
{
	struct weft_dmabuf dmabuf;

	if (md->device_skips &&
	    !weft_hmem_is_sealed(region->memory->hmem, region->allocation.gpu)) {
		md->device_skips--;
		return -FI_EOPNOTSUPP;
	}
	if (!weft_region_export(region, &dmabuf))
		return -FI_EOPNOTSUPP;
	struct ibv_mr *mr = pin_on_device(md, region, dmabuf, &slot->is_dmabuf);
	if (!mr) {
		md->device_skips = md->has_reached_device ? 0 : SKIPS_AFTER_REFUSAL;
		return explain_failure(false, "reach device memory by dma-buf or as peer memory");
	}
	md->has_reached_device = true;
	*slot = (struct weft_registration){mr, mr->lkey, mr->rkey, slot->is_dmabuf};
	return 0;
}

int weft_verbs_attach(struct weft_backend *backend, const struct weft_region *region,
		      struct weft_registration *slot)
{
	struct weft_verbs_md *md = WEFT_CONTAINER(backend, struct weft_verbs_md, backend);

	/* The protocols then send packets instead. */
	if (md->findings.of[WEFT_CAN_READ] == WEFT_FAILS ||
	    md->findings.of[WEFT_CAN_WRITE] == WEFT_FAILS)
		return -FI_EOPNOTSUPP;
	if (region->allocation.gpu != WEFT_HOST)
		return attach_on_device(md, region, slot);
	struct ibv_mr *mr = pin(md, region->base, region->length, region->alias, region->access);
	if (!mr)
		return cannot_pin(false, region->length);
	*slot = (struct weft_registration){mr, mr->lkey, mr->rkey, false};
	return 0;
}

void weft_verbs_detach(WEFT_UNUSED struct weft_backend *backend, struct weft_registration *slot)
{
	ibv_dereg_mr(slot->object);
}

int weft_verbs_check_device(const struct weft_verbs_md *md, const struct rdma_cm_id *id)
{
	if (id->verbs && !strcmp(ibv_get_device_name(id->verbs->device), md->port.device))
		return 0;
	return weft_refuse(FI_EHOSTUNREACH, FI_LOG_EP_CTRL,
			   "the route to a peer does not go through %s", md->port.name);
}
