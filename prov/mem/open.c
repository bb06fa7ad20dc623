/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/mem/memory.h"

struct weft_region *weft_region_open(struct weft_memory *memory, const struct iovec *buffer,
				     unsigned access, const struct weft_allocation *allocation)
{
	pthread_mutex_lock(&memory->mutex);
	struct weft_region *region =
		weft_region_create(memory, buffer->iov_base, buffer->iov_len, access);
	if (region) {
		region->allocation = *allocation;
		region->tenure = WEFT_REGION_OPEN;
	}
	pthread_mutex_unlock(&memory->mutex);
	return region;
}

static void withdraw(struct weft_region *region, enum weft_region_tenure tenure)
{
	if (region->is_exposed)
		*region->is_exposed = false;
	region->is_exposed = NULL;
	weft_monitor_remove(&region->watch);
	region->tenure = tenure;
}

void weft_region_close(struct weft_region *region)
{
	pthread_mutex_t *mutex = &region->memory->mutex;

	pthread_mutex_lock(mutex);
	withdraw(region, WEFT_REGION_OURS);
	weft_region_release(region);
	pthread_mutex_unlock(mutex);
}

/* The release unpins it, unless an operation still uses it. */
void weft_region_mark_stale(struct weft_region *region)
{
	withdraw(region, WEFT_REGION_STALE);
	weft_region_release(weft_region_hold(region));
}

/* Device memory stays until it is freed, which its regions must not outlive. */
static bool is_followed(const struct weft_region *region)
{
	return region->memory->follows_regions && region->allocation.gpu == WEFT_HOST;
}

static bool can_watch(struct weft_region *region, enum weft_watch_purpose purpose)
{
	return weft_monitor_admits(&region->memory->monitor, weft_region_range(region), purpose);
}

static bool watch(struct weft_region *region, enum weft_watch_purpose purpose)
{
	return weft_monitor_add(&region->memory->monitor, &region->watch, weft_region_range(region),
				purpose);
}

/* Nobody could repeat a peer's write that a fork has sent to the child's page. */
static bool can_follow_for_peers(struct weft_region *region)
{
	return !region->memory->loses_pages_at_fork && can_watch(region, WEFT_WATCH_FOR_PEERS);
}

bool weft_region_expose(struct weft_region *region, unsigned slots,
			uint32_t keys[WEFT_MAX_BACKENDS], uint64_t *is_exposed)
{
	pthread_mutex_lock(&region->memory->mutex);
	/* Without aliases, a closed region's key would reach its successor. */
	if (!region->memory->ignores_aliases &&
	    (!is_followed(region) || can_follow_for_peers(region)))
		weft_region_share(region, slots, keys);
	bool exposed =
		region->attached && (!is_followed(region) || watch(region, WEFT_WATCH_FOR_PEERS));
	*is_exposed = exposed;
	region->is_exposed = is_exposed;
	pthread_mutex_unlock(&region->memory->mutex);
	return exposed;
}

/* It is pinned at its first use. If it then cannot be watched, it serves that one. */
static struct weft_region *use_first(struct weft_region *region, const struct weft_backend *backend)
{
	if (!can_watch(region, WEFT_WATCH_FOR_DESCRIPTOR) || !weft_region_reuse(region, backend))
		return NULL;
	if (!watch(region, WEFT_WATCH_FOR_DESCRIPTOR))
		weft_region_mark_stale(region);
	return region;
}

struct weft_region *weft_region_use_open(struct weft_region *region,
					 const struct weft_backend *backend, struct weft_range part)
{
	if (region->tenure != WEFT_REGION_OPEN || region->is_exposed)
		return NULL;
	if (!is_followed(region))
		return weft_region_reuse(region, backend);
	if (region->watch.state == WEFT_UNWATCHED)
		return use_first(region, backend);
	enum weft_pages_verdict verdict = weft_monitor_check(&region->watch, part);
	if (verdict == WEFT_PAGES_CHANGED)
		weft_region_mark_stale(region);
	return verdict == WEFT_PAGES_SAME ? weft_region_reuse(region, backend) : NULL;
}
