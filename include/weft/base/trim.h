/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Gives memory back after a burst. What has grown large joins its owner's trimmer, and is trimmed
 * once a second while that can achieve something. So an idle worker soon sleeps for good.
 */
#pragma once

#include "weft/base/clock.h"
#include "weft/base/list.h"

struct weft_trimmable {
	struct weft_list node;
	/* Frees what has not been used since the last call. Leaves the trimmer if that was all. */
	void (*trim)(struct weft_trimmable *member);
	/* Whether the next call, or the one after it, might free anything. */
	bool (*has_slack)(const struct weft_trimmable *member);
};

/* Its owner's lock guards it, and all its members. */
struct weft_trimmer {
	struct weft_list members;
	uint64_t due_ms;
};

void weft_trimmer_init(struct weft_trimmer *trimmer);

/* Whether a trimmer that has stopped must run again. Freeing an entry is too hot a path to say. */
bool weft_trimmer_must_resume(const struct weft_trimmer *trimmer);

/* Trims the members if it is time. Returns when to call it next. */
uint64_t weft_trimmer_run(struct weft_trimmer *trimmer, uint64_t now_ms);
