/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/trim.h"

#define PERIOD_MS 1000

void weft_trimmer_init(struct weft_trimmer *trimmer)
{
	weft_list_init(&trimmer->members);
	trimmer->due_ms = WEFT_NEVER;
}

static WEFT_NOINLINE bool has_slack(const struct weft_trimmer *trimmer)
{
	WEFT_FOREACH(struct weft_trimmable, member, &trimmer->members, node)
		if (member->has_slack(member))
			return true;
	return false;
}

bool weft_trimmer_must_resume(const struct weft_trimmer *trimmer)
{
	return !weft_list_empty(&trimmer->members) && trimmer->due_ms == WEFT_NEVER &&
	       has_slack(trimmer);
}

uint64_t weft_trimmer_run(struct weft_trimmer *trimmer, uint64_t now_ms)
{
	if (now_ms >= trimmer->due_ms) {
		WEFT_FOREACH(struct weft_trimmable, member, &trimmer->members, node)
			member->trim(member);
		trimmer->due_ms = WEFT_NEVER;
	}
	if (weft_trimmer_must_resume(trimmer))
		trimmer->due_ms = now_ms + PERIOD_MS;
	return trimmer->due_ms;
}
