/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/timer.h"

static void put(struct weft_timer **place, struct weft_timer *timer)
{
	*place = timer;
	if (timer)
		timer->place = place;
}

/* Of two heaps, either of which may be NULL. The siblings of their roots are not kept. */
static struct weft_timer *meld(struct weft_timer *one, struct weft_timer *other)
{
	if (!one || !other)
		return one ? one : other;
	struct weft_timer *root = other->due_ms < one->due_ms ? other : one;
	struct weft_timer *later = root == one ? other : one;
	put(&later->sibling, root->child);
	put(&root->child, later);
	return root;
}

/* Melding in pairs first is what keeps the heap shallow. */
static struct weft_timer *meld_siblings(struct weft_timer *next)
{
	struct weft_timer *pairs = NULL, *root = NULL;

	while (next) {
		struct weft_timer *one = next, *other = one->sibling;

		next = other ? other->sibling : NULL;
		one = meld(one, other);
		one->sibling = pairs;
		pairs = one;
	}
	for (; pairs; pairs = next) {
		next = pairs->sibling;
		pairs->sibling = NULL;
		root = meld(root, pairs);
	}
	return root;
}

void weft_timer_cancel(struct weft_timers *timers, struct weft_timer *timer)
{
	if (!timer->place)
		return;
	put(timer->place, timer->sibling);
	put(&timers->first, meld(timers->first, meld_siblings(timer->child)));
	*timer = (struct weft_timer){.fire = timer->fire};
}

void weft_timer_set(struct weft_timers *timers, struct weft_timer *timer, uint64_t due_ms)
{
	if (timer->place && timer->due_ms <= due_ms)
		return;
	weft_timer_cancel(timers, timer);
	timer->due_ms = due_ms;
	put(&timers->first, meld(timers->first, timer));
}

void weft_timers_run(struct weft_timers *timers, uint64_t now_ms)
{
	while (weft_timers_next(timers) <= now_ms) {
		struct weft_timer *timer = timers->first;

		weft_timer_cancel(timers, timer);
		timer->fire(timer);
	}
}
