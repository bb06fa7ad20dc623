/* SPDX-License-Identifier: BSD-2-Clause */
#include <sys/eventfd.h>
#include <unistd.h>

#include "internal.h"
#include "weft/base/lock.h"

#define entry_at(node) WEFT_CONTAINER(node, struct weft_monitor_entry, buffer)
#define NO_ENTRIES                                                                 \
	{                                                                          \
		.mutex = PTHREAD_MUTEX_INITIALIZER, .collector_fd = -1, .shown = { \
			&weft_entries.shown,                                       \
			&weft_entries.shown                                        \
		}                                                                  \
	}

static const struct weft_range everything = {0, UINTPTR_MAX};

struct weft_entries weft_entries = NO_ENTRIES;

static struct weft_tree_query overlapping(struct weft_range range)
{
	return (struct weft_tree_query){0, range.end - 1, range.start + 1, UINT64_MAX};
}

static uintptr_t gap_between(struct weft_range a, struct weft_range b)
{
	return weft_ranges_overlap(a, b) ? 0 : weft_max(a.start, b.start) - weft_min(a.end, b.end);
}

/* Without room the nearest range grows, which costs the sweep only time. */
void weft_entries_mark_spent(struct weft_range range)
{
	struct weft_spent_ranges *spent = &weft_entries.spent;
	struct weft_range *nearest = spent->ranges;

	if (!spent->count)
		eventfd_write(weft_entries.collector_fd, 1);
	for (size_t i = 1; i < spent->count; i++)
		if (gap_between(spent->ranges[i], range) < gap_between(*nearest, range))
			nearest = &spent->ranges[i];
	if (!spent->count || (gap_between(*nearest, range) && spent->count < WEFT_SPENT_RANGES))
		spent->ranges[spent->count++] = range;
	else
		*nearest = weft_range_hull(*nearest, range);
}

void weft_entries_insert(struct weft_monitor_entry *entry)
{
	entry->state = WEFT_WATCHED;
	weft_list_init(&entry->lost_node);
	weft_tree_insert(&weft_entries.watched, &entry->buffer);
	weft_entries.for_peers += weft_is_for_peers(entry->purpose);
}

static void leave_tree(struct weft_monitor_entry *entry)
{
	weft_tree_remove(&weft_entries.watched, &entry->buffer);
	weft_entries.for_peers -= weft_is_for_peers(entry->purpose);
}

void weft_entries_unlink(struct weft_monitor_entry *entry)
{
	if (entry->state == WEFT_WATCHED)
		leave_tree(entry);
	weft_list_remove(&entry->lost_node);
	if (entry->standing)
		weft_list_remove(&entry->shown_node);
	entry->standing = NULL;
	entry->state = WEFT_UNWATCHED;
	weft_entries_mark_spent(entry->armed);
}

bool weft_entries_overlap(struct weft_range range)
{
	struct weft_tree_query query = overlapping(range);

	return weft_tree_last_match(&weft_entries.watched, &query);
}

static void lose(struct weft_monitor_entry *entry)
{
	leave_tree(entry);
	entry->state = WEFT_PAGES_LOST;
	weft_list_append(&entry->client->lost, &entry->lost_node);
	if (!atomic_exchange(&entry->client->has_losses, true))
		eventfd_write(weft_entries.collector_fd, 1);
}

void weft_entries_lose(struct weft_range range, const struct weft_monitor_entry *spared)
{
	struct weft_tree_query query = overlapping(range);

	WEFT_TREE_FOREACH(node, &weft_entries.watched, &query)
		if (entry_at(node) != spared)
			lose(entry_at(node));
	weft_standings_lose(&weft_entries.shown, range, spared);
	for (size_t i = 0; i < WEFT_MEMOS; i++)
		if (weft_ranges_overlap(range, weft_entries.memos[i].mappings.range))
			weft_entries.memos[i] = (struct weft_memo){0};
}

/* An unsettled change is about to cost all resident pages anyway. */
void weft_entries_lose_unarmed(struct weft_range pages)
{
	struct weft_tree_query query = overlapping(pages);

	WEFT_TREE_FOREACH(node, &weft_entries.watched, &query)
		if (weft_resident_probe(entry_at(node)->armed) != WEFT_PAGES_SAME)
			lose(entry_at(node));
}

void weft_entries_give_up_resident_pages(void)
{
	weft_entries_lose(everything, NULL);
	weft_resident_prune(weft_entries_overlap);
}

static void on_change(struct weft_range range)
{
	if (range.start < range.end)
		weft_entries_lose(range, NULL);
}

/* Copying a mapping, as for a witness, is reported as a move of no pages. */
static void on_move(uintptr_t from, uintptr_t to, size_t length)
{
	struct weft_range target = {to, to + length};

	if (!length)
		return;
	on_change((struct weft_range){from, from + length});
	on_change(target);
	if (weft_uffd.has_write_protection)
		weft_entries_mark_spent(target);
	else
		weft_uffd_disarm(target);
}

/* Resident pages stay armed if a file was mapped over their neighbours. */
static void on_discard(struct weft_range range)
{
	on_change(range);
	if (!weft_uffd.has_write_protection)
		weft_uffd_disarm(weft_range_pages(range));
}

static void handle(const struct uffd_msg *event)
{
	struct weft_range removed = {event->arg.remove.start, event->arg.remove.end};
	uintptr_t fault = event->arg.pagefault.address;

	switch (event->event) {
	case UFFD_EVENT_REMAP:
		on_move(event->arg.remap.from, event->arg.remap.to, event->arg.remap.len);
		break;
	case UFFD_EVENT_UNMAP:
		on_change(removed);
		weft_entries.seams -= weft_entries.seams > 0;
		break;
	default:
		on_discard(event->event == UFFD_EVENT_PAGEFAULT
				   ? (struct weft_range){fault, fault + 1}
				   : removed);
	}
}

/*
 * Reading an event lets its thread go on, which may soon tell a peer to use the new pages. Until a
 * region that has lost its pages is closed to peers' NICs, the gate keeps that message back.
 */
void weft_entries_take_event(void)
{
	struct uffd_msg event;

	pthread_mutex_lock(&weft_entries.mutex);
	size_t exposed = weft_entries.for_peers;
	if (exposed)
		weft_gate_close();
	if (!weft_uffd.has_write_protection)
		weft_entries_give_up_resident_pages();
	weft_standings_unsettle(&weft_entries.shown);
	if (read(weft_uffd.fd, &event, sizeof(event)) == sizeof(event))
		handle(&event);
	weft_standings_settle(&weft_entries.shown);
	if (weft_entries.for_peers < exposed) {
		weft_entries.gate_closings++;
		eventfd_write(weft_entries.collector_fd, 1);
	} else if (exposed) {
		weft_gate_open();
	}
	pthread_mutex_unlock(&weft_entries.mutex);
}

void weft_entries_reset(void)
{
	weft_entries = (struct weft_entries)NO_ENTRIES;
	weft_resident_forget();
}

/* The mutex is held from reading an event to marking its entries, so no check comes in between. */
enum weft_pages_verdict weft_monitor_check(struct weft_monitor_entry *entry, struct weft_range part)
{
	enum weft_pages_verdict verdict = weft_uffd.has_write_protection
						  ? weft_uffd_probe(weft_range_pages(part))
						  : weft_resident_probe(weft_range_pages(part));

	pthread_mutex_lock(&weft_entries.mutex);
	bool is_watched = entry->state == WEFT_WATCHED;
	pthread_mutex_unlock(&weft_entries.mutex);
	if (!is_watched || (verdict == WEFT_PAGES_SAME && entry->witness &&
			    !weft_witness_vouches(entry->witness, weft_entry_buffer(entry), part)))
		return WEFT_PAGES_CHANGED;
	return verdict;
}

struct weft_monitor_entry *weft_monitor_next_lost(struct weft_monitor_client *client)
{
	if (!client->has_losses)
		return NULL;
	pthread_mutex_lock(&weft_entries.mutex);
	struct weft_monitor_entry *entry =
		WEFT_LIST_FIRST(&client->lost, struct weft_monitor_entry, lost_node);
	client->has_losses = entry;
	pthread_mutex_unlock(&weft_entries.mutex);
	return entry;
}

bool weft_monitor_show(struct weft_monitor_entry *entry, weft_shown_standing *standing)
{
	pthread_mutex_lock(&weft_entries.mutex);
	bool is_watched = entry->state == WEFT_WATCHED;
	if (is_watched) {
		entry->standing = standing;
		*standing = (struct weft_standing){.state = WEFT_OPEN_TO_NICS};
		weft_list_append(&weft_entries.shown, &entry->shown_node);
	}
	pthread_mutex_unlock(&weft_entries.mutex);
	return is_watched;
}

void weft_monitor_remove(struct weft_monitor_entry *entry)
{
	if (entry->state == WEFT_UNWATCHED)
		return;
	pthread_mutex_lock(&weft_entries.mutex);
	weft_entries_unlink(entry);
	pthread_mutex_unlock(&weft_entries.mutex);
	if (entry->witness)
		weft_witness_destroy(entry->witness, weft_entry_buffer(entry));
	entry->witness = NULL;
}
