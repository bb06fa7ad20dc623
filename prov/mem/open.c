/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/mem/sealed.h"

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
	if (region && weft_hmem_is_sealed(memory->hmem, allocation->gpu) &&
	    !weft_region_seal(region)) {
		weft_region_release(region);
		region = NULL;
	}
	pthread_mutex_unlock(&memory->mutex);
	return region;
}

static void close_to_nics(weft_shown_standing *shown)
{
	struct weft_standing standing = *shown;

	standing.state = WEFT_CLOSED_TO_NICS;
	*shown = standing;
}

/* The monitor must note lost pages for as long as a NIC can find them. */
static void conceal(struct weft_region *region)
{
	if (!region->watch.standing)
		close_to_nics(region->standing);
	weft_region_detach(region);
	weft_monitor_remove(&region->watch);
	close_to_nics(region->standing);
	region->standing = NULL;
}

static void withdraw(struct weft_region *region, enum weft_region_tenure tenure)
{
	if (region->standing)
		conceal(region);
	if (region->is_sealed)
		weft_sealed_withdraw(region);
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
static bool can_follow_for_peers(struct weft_region *region, enum weft_watch_purpose purpose)
{
	return !region->memory->loses_pages_at_fork && can_watch(region, purpose);
}

static bool expose_in_place(struct weft_region *region, unsigned slots,
			    uint32_t keys[WEFT_MAX_BACKENDS], weft_shown_standing *standing)
{
	if (is_followed(region) && !can_follow_for_peers(region, WEFT_WATCH_FOR_PEERS))
		return false;
	weft_region_share(region, slots, keys);
	if (!region->attached || (is_followed(region) && !watch(region, WEFT_WATCH_FOR_PEERS)))
		return false;
	*standing = (struct weft_standing){.state = WEFT_OPEN_TO_NICS};
	return true;
}

/* Pinning fills a mapping that may be meant to stay sparse, so it has the bound of the cache. */
static bool expose_movable(struct weft_region *region, unsigned slots,
			   uint32_t keys[WEFT_MAX_BACKENDS], weft_shown_standing *standing)
{
	if (region->length > weft_min(region->memory->cache.max_bytes, WEFT_LONGEST_MOVABLE) ||
	    !can_follow_for_peers(region, WEFT_WATCH_FOR_MOVES))
		return false;
	weft_region_share(region, slots, keys);
	return region->attached && watch(region, WEFT_WATCH_FOR_MOVES) &&
	       weft_monitor_show(&region->watch, standing);
}

/* Without aliases, a closed region's key would reach its successor. */
bool weft_region_expose(struct weft_region *region, unsigned slots,
			uint32_t keys[WEFT_MAX_BACKENDS], bool may_move,
			weft_shown_standing *standing)
{
	pthread_mutex_lock(&region->memory->mutex);
	bool is_exposed =
		!region->memory->ignores_aliases &&
		(may_move ? expose_movable : expose_in_place)(region, slots, keys, standing);
	region->standing = is_exposed ? standing : NULL;
	pthread_mutex_unlock(&region->memory->mutex);
	return is_exposed;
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
	if (region->tenure != WEFT_REGION_OPEN || region->standing)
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
