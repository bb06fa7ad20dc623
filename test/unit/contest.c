/* SPDX-License-Identifier: BSD-2-Clause */
/* The choice between streaming and copying, under a clock of the test's own. */
#include <criterion/criterion.h>

#include "engine/contest.h"

#define LONG WEFT_MIB
#define SHORT (32 * WEFT_KIB)

static struct weft_contest contest;
static uint64_t now = 1;

/* Returns how many were streamed. All of a window are begun before the first of them ends. */
static size_t transfer(size_t windows, size_t window, size_t length, uint64_t stream_ns,
		       uint64_t copy_ns)
{
	size_t streamed = 0;

	while (windows--) {
		uint64_t started = now;
		size_t invited = 0;

		for (size_t i = 0; i < window; i++) {
			if (weft_contest_choose(&contest, length) == WEFT_BY_STREAM)
				invited++;
			else
				weft_contest_record(&contest, WEFT_BY_COPY, length, started,
						    now += copy_ns);
		}
		for (size_t i = 0; i < invited; i++)
			weft_contest_record(&contest, WEFT_BY_STREAM, length, started,
					    now += stream_ns);
		streamed += invited;
	}
	return streamed;
}

Test(contest, the_faster_method_gets_all_but_a_few)
{
	cr_assert_geq(transfer(1000, 1, LONG, 50000, 100000), 950);
	contest = (struct weft_contest){0};
	cr_assert_leq(transfer(1000, 1, LONG, 200000, 100000), 50);
}

Test(contest, a_winner_that_slows_down_loses_at_once_and_returns_after_a_trial)
{
	transfer(20, 1, LONG, 50000, 100000);
	cr_assert_leq(transfer(100, 1, LONG, 200000, 100000), 2 * WEFT_HEAT);
	transfer(128, 1, LONG, 50000, 100000);
	cr_assert_geq(transfer(100, 1, LONG, 50000, 100000), 100 - WEFT_HEAT);
}

Test(contest, one_interruption_changes_nothing)
{
	transfer(20, 1, LONG, 50000, 100000);
	for (int i = 0; i < WEFT_HEAT; i++) {
		cr_assert_eq(transfer(1, 1, LONG, 5000000, 100000), 1);
		cr_assert_eq(transfer(WEFT_HEAT, 1, LONG, 50000, 100000), WEFT_HEAT);
	}
}

Test(contest, a_stream_is_not_charged_for_those_ahead_of_it)
{
	cr_assert_eq(transfer(1, 64, LONG, 50000, 100000), WEFT_HEAT);
	cr_assert_geq(transfer(10, 64, LONG, 50000, 100000), 600);
}

Test(contest, each_range_of_lengths_has_its_own_winner)
{
	size_t long_streamed = 0, short_streamed = 0;

	for (int i = 0; i < 100; i++) {
		long_streamed += transfer(1, 1, LONG, 200000, 100000);
		short_streamed += transfer(1, 1, SHORT, 3000, 6000);
	}
	cr_assert_eq(long_streamed, WEFT_HEAT);
	cr_assert_eq(short_streamed, 100 - WEFT_HEAT);
}
