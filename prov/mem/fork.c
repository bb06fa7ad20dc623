/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Before Linux 5.12, a fork makes parent and child share pinned pages. The parent gets a new one
 * when it next writes, and the NIC is left with the child's. Withholding those pages from the child
 * is no cure, since the C library touches what else lies in them before any handler runs there.
 *
 * So a fork counts as the loss of all the application's pinned pages.
 */
#include "weft/mem/memory.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct weft_list guarded = {&guarded, &guarded};

static void give_up_pages(struct weft_memory *memory)
{
	struct weft_region *region;

	weft_cache_clear(&memory->cache);
	for (size_t index = 0; (region = weft_pool_next(&memory->regions, &index));) {
		if (!region->attached || region->allocation.gpu != WEFT_HOST ||
		    region->access & WEFT_ACCESS_OWN_PAGES)
			continue;
		region->predates_fork = true;
		if (region->tenure == WEFT_REGION_OPEN)
			weft_region_mark_stale(region);
	}
}

/* Nothing is pinned anew until the fork is over. */
static void before_fork(void)
{
	pthread_mutex_lock(&mutex);
	WEFT_FOREACH(struct weft_memory, memory, &guarded, fork_node) {
		pthread_mutex_lock(&memory->mutex);
		give_up_pages(memory);
	}
}

static void after_fork_in_parent(void)
{
	WEFT_FOREACH(struct weft_memory, memory, &guarded, fork_node)
		pthread_mutex_unlock(&memory->mutex);
	pthread_mutex_unlock(&mutex);
}

static void after_fork_in_child(void)
{
	weft_list_init(&guarded);
	pthread_mutex_unlock(&mutex);
}

__attribute__((constructor)) static void install_handlers(void)
{
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

void weft_memory_guard_against_fork(struct weft_memory *memory)
{
	pthread_mutex_lock(&mutex);
	weft_list_include(&guarded, &memory->fork_node);
	memory->loses_pages_at_fork = true;
	pthread_mutex_unlock(&mutex);
}

void weft_memory_unguard(struct weft_memory *memory)
{
	pthread_mutex_lock(&mutex);
	weft_list_remove(&memory->fork_node);
	pthread_mutex_unlock(&mutex);
}

bool weft_mrs_predate_fork(const struct weft_mrs *mrs)
{
	for (size_t i = 0; i < mrs->count; i++)
		if (mrs->regions[i] && mrs->regions[i]->predates_fork)
			return true;
	return false;
}
