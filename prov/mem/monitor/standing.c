/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Shows peers which pages have changed. A thread that unmaps goes on as soon as its event is read,
 * and before the collector has closed the region to NICs. So all standings say "unsettled" first.
 */
#include "internal.h"

#define FOR_SHOWN(entry) WEFT_FOREACH(struct weft_monitor_entry, entry, shown, shown_node)

static void show(const struct weft_monitor_entry *entry, enum weft_standing_state state)
{
	struct weft_standing standing = *entry->standing;

	standing.state = state;
	*entry->standing = standing;
}

void weft_standings_unsettle(struct weft_list *shown)
{
	FOR_SHOWN(entry)
		show(entry, WEFT_UNSETTLED);
}

void weft_standings_settle(struct weft_list *shown)
{
	FOR_SHOWN(entry)
		show(entry, entry->state == WEFT_WATCHED ? WEFT_OPEN_TO_NICS : WEFT_CLOSED_TO_NICS);
}

static void widen_loss(const struct weft_monitor_entry *entry, struct weft_range range)
{
	struct weft_range buffer = weft_entry_buffer(entry);
	struct weft_standing standing = *entry->standing;
	uintptr_t first = buffer.start / WEFT_LOSS_BLOCK;
	uintptr_t from = weft_max(range.start, buffer.start) / WEFT_LOSS_BLOCK - first;
	uintptr_t to = (weft_min(range.end, buffer.end) - 1) / WEFT_LOSS_BLOCK + 1 - first;

	standing.lost_from = standing.lost_to ? weft_min(standing.lost_from, from) : from;
	standing.lost_to = weft_max(standing.lost_to, to);
	if (standing.state == WEFT_OPEN_TO_NICS)
		standing.state = WEFT_CLOSED_TO_NICS;
	*entry->standing = standing;
}

void weft_standings_lose(struct weft_list *shown, struct weft_range range,
			 const struct weft_monitor_entry *spared)
{
	FOR_SHOWN(entry)
		if (entry != spared && weft_ranges_overlap(range, weft_entry_buffer(entry)))
			widen_loss(entry, range);
}
