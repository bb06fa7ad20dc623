/* SPDX-License-Identifier: BSD-2-Clause */
/* When a read waits for an answer. */
#include <criterion/criterion.h>

#include "weft/transport/shm_dwell.h"

#define SENDS 10000

static unsigned dwells(struct weft_dwell *dwell, bool answered)
{
	unsigned count = 0;

	for (unsigned i = 0; i < SENDS; i++) {
		if (!weft_dwell_begin(dwell))
			continue;
		weft_dwell_record(dwell, answered);
		count++;
	}
	return count;
}

Test(dwell, goes_on_while_answers_come_and_becomes_rare_without_them)
{
	struct weft_dwell dwell = {.mode = WEFT_AUTO};

	cr_assert_eq(dwells(&dwell, true), SENDS);
	cr_assert_lt(dwells(&dwell, false), SENDS / 100);
	cr_assert_gt(dwells(&dwell, true), SENDS - SENDS / 50);
}

Test(dwell, a_setting_overrules_what_happens)
{
	cr_assert_eq(dwells(&(struct weft_dwell){.mode = 1}, false), SENDS);
	cr_assert_eq(dwells(&(struct weft_dwell){.mode = 0}, true), 0);
}
