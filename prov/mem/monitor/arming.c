/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Arms the mappings that hold a buffer, and disarms those that hold none. It takes whole mappings,
 * since a part would be split off, and make mremap refuse the whole.
 *
 * The kernel joins a new anonymous mapping to its neighbour, but not to an armed one, and once both
 * have pages of their own they stay apart for good. A program that allocates and sends in turn
 * would get such a *seam* for each buffer, up to vm.max_map_count. So after the first few, a
 * mapping beside an armed one is armed only now and then, and takes in many buffers meanwhile.
 */
#include <sched.h>
#include <unistd.h>

#include "internal.h"

#define TRIES_PER_SEAM 32
#define TRIES_TO_SETTLE 10000

/* A cached buffer can be kept at its next use, but an open region has only this chance. */
static const size_t free_seams[] = {[WEFT_WATCH_FOR_CACHE] = 4,
				    [WEFT_WATCH_FOR_DESCRIPTOR] = 4,
				    [WEFT_WATCH_FOR_PEERS] = 4096,
				    [WEFT_WATCH_FOR_MOVES] = 4096};

/* Keeps a sweep from disarming what is being armed. It is taken before the mutex of the entries. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static size_t deferrals;

/*
 * Nobody can check a peer's use against a witness, so a file will do only if its pages are
 * promised. The same goes for reserved pages. The collector unpins one only after the program has
 * discarded it and gone on, and a touch meanwhile raises SIGBUS unless the reserve has a second.
 */
static bool is_within_reach(enum weft_backing backing, enum weft_watch_purpose purpose)
{
	if (!weft_uffd.has_write_protection)
		return backing == WEFT_ANONYMOUS && !weft_is_for_peers(purpose);
	switch (purpose) {
	case WEFT_WATCH_FOR_MOVES:
		return backing <= WEFT_PRIVATE;
	case WEFT_WATCH_FOR_CACHE:
		return backing <= WEFT_PRIVATE || backing == WEFT_SHARED;
	case WEFT_WATCH_FOR_DESCRIPTOR:
		return backing <= WEFT_SHARED;
	default:
		return backing <= WEFT_UNVOUCHED;
	}
}

/* A region for peers has only one chance, so it does not go by an old refusal. */
static bool refuses(struct weft_memo *memo, enum weft_watch_purpose purpose)
{
	return !weft_is_for_peers(purpose) && !is_within_reach(memo->mappings.backing, purpose) &&
	       memo->uses++ < WEFT_MONITOR_MEMO_USES;
}

/* A memo that says that the buffer is armed, or that it is out of reach. */
static bool recall(struct weft_range buffer, enum weft_watch_purpose purpose,
		   struct weft_memo *found)
{
	struct weft_memo *memo, *end = weft_entries.memos + WEFT_MEMOS;

	pthread_mutex_lock(&weft_entries.mutex);
	for (memo = weft_entries.memos; memo < end; memo++)
		if (weft_range_contains(memo->mappings.range, buffer) &&
		    (memo->is_armed || refuses(memo, purpose)))
			break;
	if (memo < end)
		*found = *memo;
	pthread_mutex_unlock(&weft_entries.mutex);
	return memo < end;
}

static void remember(struct weft_mappings mappings, bool is_armed)
{
	pthread_mutex_lock(&weft_entries.mutex);
	weft_entries.memos[weft_entries.next_memo++ % WEFT_MEMOS] =
		(struct weft_memo){.mappings = mappings, .is_armed = is_armed};
	pthread_mutex_unlock(&weft_entries.mutex);
}

/* The caller holds the mutex of the entries. */
static bool is_beside_armed(struct weft_mappings mappings)
{
	for (const struct weft_memo *memo = weft_entries.memos;
	     mappings.backing == WEFT_ANONYMOUS && memo < weft_entries.memos + WEFT_MEMOS; memo++)
		if (memo->is_armed && memo->mappings.backing == WEFT_ANONYMOUS &&
		    (memo->mappings.range.start == mappings.range.end ||
		     (memo->mappings.range.end >= mappings.range.start &&
		      memo->mappings.range.end < mappings.range.end)))
			return true;
	return false;
}

static bool can_afford_seam(struct weft_mappings mappings, enum weft_watch_purpose purpose)
{
	pthread_mutex_lock(&weft_entries.mutex);
	bool is_seam = weft_uffd.has_write_protection && is_beside_armed(mappings);
	bool can = !is_seam || weft_entries.seams < free_seams[purpose] ||
		   ++deferrals % TRIES_PER_SEAM == 0;
	weft_entries.seams += is_seam && can;
	pthread_mutex_unlock(&weft_entries.mutex);
	return can;
}

bool weft_arming_admits(struct weft_range buffer, enum weft_watch_purpose purpose)
{
	struct weft_memo memo;

	if (recall(buffer, purpose, &memo))
		return memo.is_armed && is_within_reach(memo.mappings.backing, purpose);
	struct weft_mappings mappings = weft_find_mappings(buffer);
	if (is_within_reach(mappings.backing, purpose))
		return can_afford_seam(mappings, purpose);
	if (!is_within_reach(mappings.backing, WEFT_WATCH_FOR_CACHE))
		remember(mappings, false);
	return false;
}

void weft_monitor_refuse(struct weft_range buffer)
{
	remember((struct weft_mappings){.range = weft_range_pages(buffer),
					.backing = WEFT_UNWATCHABLE},
		 false);
}

/* A change settles as soon as its event has been read. */
static enum weft_pages_verdict probe_when_settled(struct weft_range pages)
{
	enum weft_pages_verdict verdict = weft_uffd_probe(pages);

	for (int tries = 0; verdict == WEFT_PAGES_UNSETTLED && tries < TRIES_TO_SETTLE; tries++) {
		sched_yield();
		verdict = weft_uffd_probe(pages);
	}
	return verdict;
}

/*
 * The kernel reports neither shmat with SHM_REMAP nor remap_file_pages. Such a change shows only in
 * that the mapping is not armed, so the entries in it must go before it is.
 */
static bool arm_mapping(struct weft_mappings mapping, void *argument)
{
	struct weft_monitor_entry *entry = argument;
	uintptr_t pinned = weft_max(mapping.range.start, entry->buffer.start);

	if (!is_within_reach(mapping.backing, entry->purpose))
		return false;
	enum weft_pages_verdict verdict =
		probe_when_settled(weft_range_pages((struct weft_range){pinned, pinned + 1}));
	if (verdict == WEFT_PAGES_UNSETTLED)
		return false;
	pthread_mutex_lock(&weft_entries.mutex);
	if (verdict == WEFT_PAGES_CHANGED)
		weft_entries_lose(mapping.range, entry);
	pthread_mutex_unlock(&weft_entries.mutex);
	entry->armed = weft_range_hull(entry->armed, mapping.range);
	/* One that is armed may be another userfaultfd's. */
	return weft_uffd_arm(mapping.range);
}

/* Gives the backing that the buffer has once it is watched. */
static enum weft_backing arm_mappings(struct weft_monitor_entry *entry)
{
	struct weft_range buffer = weft_entry_buffer(entry);
	struct weft_memo memo;

	if (recall(buffer, entry->purpose, &memo) && memo.is_armed &&
	    probe_when_settled(weft_range_pages(buffer)) == WEFT_PAGES_SAME) {
		entry->armed = memo.mappings.range;
		return memo.mappings.backing;
	}
	bool is_armed = weft_visit_mappings(buffer, arm_mapping, entry);
	/* Look again: another thread may have replaced a neighbour before it was armed. */
	struct weft_mappings mappings = weft_find_mappings(buffer);
	if (!is_armed)
		mappings.backing = WEFT_UNWATCHABLE;
	remember(mappings, is_armed);
	return mappings.backing;
}

static bool watch_mappings(struct weft_monitor_entry *entry)
{
	pthread_mutex_lock(&mutex);
	pthread_mutex_lock(&weft_entries.mutex);
	weft_entries_insert(entry);
	pthread_mutex_unlock(&weft_entries.mutex);
	enum weft_backing backing = arm_mappings(entry);
	pthread_mutex_unlock(&mutex);

	if (backing != WEFT_SHARED || weft_is_for_peers(entry->purpose))
		return is_within_reach(backing, entry->purpose);
	entry->witness = weft_witness_create(weft_entry_buffer(entry));
	return entry->witness;
}

/* Arming would hide that an entry's pages have been replaced unreported. */
static bool watch_resident_pages(struct weft_monitor_entry *entry)
{
	struct weft_range pages = entry->armed;

	pthread_mutex_lock(&weft_entries.mutex);
	if (weft_resident_is_full())
		weft_entries_give_up_resident_pages();
	weft_entries_lose_unarmed(pages);
	weft_entries_insert(entry);
	bool added = weft_resident_add(pages);
	pthread_mutex_unlock(&weft_entries.mutex);
	return added;
}

bool weft_monitor_add(struct weft_monitor_client *client, struct weft_monitor_entry *entry,
		      struct weft_range buffer, enum weft_watch_purpose purpose)
{
	*entry = (struct weft_monitor_entry){.purpose = purpose,
					     .client = client,
					     .buffer = {.start = buffer.start, .end = buffer.end},
					     .armed = weft_range_pages(buffer)};
	if (weft_uffd.has_write_protection ? watch_mappings(entry) : watch_resident_pages(entry))
		return true;
	weft_monitor_remove(entry);
	weft_monitor_refuse(buffer);
	return false;
}

/* Older kernels would let us disarm another userfaultfd's mapping, but none lets us arm it. */
static bool disarm_if_unused(struct weft_mappings mapping, WEFT_UNUSED void *argument)
{
	pthread_mutex_lock(&weft_entries.mutex);
	bool is_unused = !weft_entries_overlap(mapping.range);
	if (is_unused)
		weft_entries_lose(mapping.range, NULL);
	pthread_mutex_unlock(&weft_entries.mutex);
	if (is_unused && mapping.backing != WEFT_UNWATCHABLE && weft_uffd_arm(mapping.range))
		weft_uffd_disarm(mapping.range);
	return true;
}

/* Reading the mappings takes a descriptor. Without one, the next sweep tries again. */
static void sweep_range(struct weft_range range)
{
	if (weft_visit_mappings(range, disarm_if_unused, NULL))
		return;
	pthread_mutex_lock(&weft_entries.mutex);
	weft_entries_mark_spent(range);
	pthread_mutex_unlock(&weft_entries.mutex);
}

/* Mappings may have grown, moved or joined since they were armed, so it goes by today's. */
void weft_arming_sweep(void)
{
	pthread_mutex_lock(&mutex);
	pthread_mutex_lock(&weft_entries.mutex);
	struct weft_spent_ranges spent = weft_entries.spent;
	weft_entries.spent.count = 0;
	weft_resident_prune(weft_entries_overlap);
	pthread_mutex_unlock(&weft_entries.mutex);
	for (size_t i = 0; weft_uffd.has_write_protection && i < spent.count; i++)
		sweep_range(spent.ranges[i]);
	pthread_mutex_unlock(&mutex);
}

void weft_arming_reset(void)
{
	pthread_mutex_init(&mutex, NULL);
}
