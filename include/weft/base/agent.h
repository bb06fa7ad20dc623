/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The agent: one thread that stands in for a program which does not poll. It sleeps until an event
 * of some loop has waited a moment unserved, serves that loop, and sleeps again. If the event
 * is a peer's call for it, it first stays for as long as that peer keeps it busy. It also takes the
 * snapshots that readers of the board ask for.
 */
#pragma once

#include "weft/base/loop.h"

/*
 * The first loop to join starts the thread, and the last to leave ends it. Join once the agency's
 * functions are set, and leave without the loop's lock. A loop that has not joined may leave too.
 */
int weft_agent_join(struct weft_loop *loop);
void weft_agent_leave(struct weft_loop *loop);

/* Whether the agent must make all progress for the loop, and not only look after connections. */
static inline bool weft_agent_is_needed(const struct weft_loop *loop)
{
	return loop->agency.is_permanent || weft_gauge_read(&loop->unflushed);
}

/* Tells it that this has become so. The caller holds the loop's lock. */
static inline void weft_agent_summon(struct weft_loop *loop)
{
	if (loop->agency.is_summoned)
		return;
	loop->agency.is_summoned = true;
	weft_waitq_wake(&loop->agency.waitq);
}

/*
 * For a loop that holds packets back until its next poll. Setting the alarm has the agent serve it
 * within a millisecond, whatever the program does, unless `is_holding` is false by then.
 */
int weft_agent_open_alarm(struct weft_loop *loop);
void weft_agent_set_alarm(struct weft_loop *loop);
