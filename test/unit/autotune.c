/* SPDX-License-Identifier: BSD-2-Clause */
/* The choice between streaming and copying, under a clock of the test's own. */
#include <criterion/criterion.h>

#include "weft/base/autotune.h"

#define LONG WEFT_MIB
#define SHORT (32 * WEFT_KIB)

enum {
	BY_COPY,
	BY_STREAM
};

#define SETTLED                                                                                \
	{                                                                                      \
		.doublings = { WEFT_TUNE_DOUBLINGS, WEFT_TUNE_DOUBLINGS, WEFT_TUNE_DOUBLINGS } \
	}

static struct weft_bucket_tuner tuner = SETTLED;
static uint64_t now = 1;

/* Returns how many were streamed. All of a burst are begun before the first of them ends. */
static size_t transfer(size_t bursts, size_t burst, size_t length, uint64_t stream_ns,
		       uint64_t copy_ns)
{
	size_t streamed = 0;

	while (bursts--) {
		uint64_t started = now;
		size_t invited = 0;

		for (size_t i = 0; i < burst; i++) {
			if (weft_bucket_tuner_choose(&tuner, length) == BY_STREAM)
				invited++;
			else
				weft_bucket_tuner_record(&tuner, BY_COPY, length, started,
							 now += copy_ns);
		}
		for (size_t i = 0; i < invited; i++)
			weft_bucket_tuner_record(&tuner, BY_STREAM, length, started,
						 now += stream_ns);
		streamed += invited;
	}
	return streamed;
}

Test(autotune, the_faster_method_gets_all_but_a_few)
{
	cr_assert_geq(transfer(1000, 1, LONG, 50000, 100000), 950);
	tuner = (struct weft_bucket_tuner)SETTLED;
	cr_assert_leq(transfer(1000, 1, LONG, 200000, 100000), 50);
}

Test(autotune, a_first_trial_on_cold_pages_is_soon_corrected_and_later_ones_are_rare)
{
	tuner = (struct weft_bucket_tuner){0};
	transfer((size_t)2 * WEFT_TUNE_WINDOW, 1, SHORT, 20000, 6000);
	cr_assert_geq(transfer(100, 1, SHORT, 3000, 6000), 60);
	transfer(4096, 1, SHORT, 3000, 6000);
	cr_assert_geq(transfer(4096, 1, SHORT, 3000, 6000), 4096 - 3 * WEFT_TUNE_WINDOW);
}

Test(autotune, a_winner_that_slows_down_loses_at_once_and_returns_after_a_trial)
{
	transfer(20, 1, LONG, 50000, 100000);
	cr_assert_leq(transfer(100, 1, LONG, 200000, 100000), 3 * WEFT_TUNE_WINDOW);
	transfer(128, 1, LONG, 50000, 100000);
	cr_assert_geq(transfer(100, 1, LONG, 50000, 100000), 100 - WEFT_TUNE_WINDOW);
}

Test(autotune, one_interruption_changes_nothing)
{
	transfer(20, 1, LONG, 50000, 100000);
	for (int i = 0; i < WEFT_TUNE_WINDOW; i++) {
		cr_assert_eq(transfer(1, 1, LONG, 5000000, 100000), 1);
		cr_assert_eq(transfer(WEFT_TUNE_WINDOW, 1, LONG, 50000, 100000), WEFT_TUNE_WINDOW);
	}
}

Test(autotune, a_winner_that_has_lost_to_a_disturbance_is_soon_back)
{
	transfer(20, 1, LONG, 50000, 100000);
	transfer(WEFT_TUNE_WINDOW, 1, LONG, 5000000, 100000);
	cr_assert_geq(transfer(100, 1, LONG, 50000, 100000), 75);
}

/* Streaming takes longer itself, and copying leaves the application more to do. */
static size_t streamed_with_aftermath(uint64_t pause_ns)
{
	size_t streamed = 0;

	for (size_t i = 0; i < 100; i++) {
		unsigned method = weft_bucket_tuner_choose(&tuner, LONG);
		uint64_t started = now += pause_ns + (method == BY_COPY ? 50000 : 10000);

		now += method == BY_COPY ? 50000 : 60000;
		weft_bucket_tuner_record(&tuner, method, LONG, started, now);
		streamed += method == BY_STREAM;
	}
	return streamed;
}

Test(autotune, a_method_pays_for_its_aftermath_but_not_for_a_long_pause)
{
	cr_assert_geq(streamed_with_aftermath(0), 90);
	tuner = (struct weft_bucket_tuner)SETTLED;
	cr_assert_leq(streamed_with_aftermath(100000000), 10);
}

Test(autotune, a_follower_repeats_each_choice_of_the_other_side_once_and_for_like_lengths)
{
	transfer(20, 1, LONG, 200000, 100000);
	weft_bucket_tuner_observe(&tuner, BY_STREAM, LONG);
	cr_assert_eq(transfer(1, 1, LONG, 200000, 100000), 0);
	tuner.follows = true;
	weft_bucket_tuner_observe(&tuner, BY_STREAM, LONG);
	cr_assert_eq(transfer(3, 1, LONG, 200000, 100000), 1);
	weft_bucket_tuner_observe(&tuner, BY_STREAM, SHORT);
	cr_assert_eq(transfer(3, 1, LONG, 200000, 100000), 0);
}

Test(autotune, a_pinned_method_has_no_trials_and_follows_nobody)
{
	tuner.follows = true;
	weft_bucket_tuner_pin(&tuner, BY_STREAM);
	weft_bucket_tuner_observe(&tuner, BY_COPY, LONG);
	cr_assert_eq(transfer(1000, 1, LONG, 200000, 100000), 1000);
	weft_bucket_tuner_pin(&tuner, BY_COPY);
	cr_assert_eq(transfer(1000, 1, LONG, 50000, 100000), 0);
}

Test(autotune, a_stream_is_not_charged_for_those_ahead_of_it)
{
	cr_assert_eq(transfer(1, 64, LONG, 50000, 100000), WEFT_TUNE_WINDOW);
	cr_assert_geq(transfer(10, 64, LONG, 50000, 100000), 600);
}

Test(autotune, each_bucket_of_lengths_has_its_own_winner)
{
	size_t long_streamed = 0, short_streamed = 0;

	for (int i = 0; i < 100; i++) {
		long_streamed += transfer(1, 1, LONG, 200000, 100000);
		short_streamed += transfer(1, 1, SHORT, 3000, 6000);
	}
	cr_assert_eq(long_streamed, WEFT_TUNE_WINDOW);
	cr_assert_eq(short_streamed, 100 - WEFT_TUNE_WINDOW);
}

static unsigned winner_after(const uint64_t first[WEFT_TUNE_WINDOW],
			     const uint64_t second[WEFT_TUNE_WINDOW])
{
	struct weft_tuner plain = {0};

	for (size_t i = 0; i < WEFT_TUNE_WINDOW; i++) {
		weft_tuner_record(&plain, 0, first[i], WEFT_KIB);
		weft_tuner_record(&plain, 1, second[i], WEFT_KIB);
	}
	return plain.winner;
}

Test(autotune, no_single_sample_decides)
{
	const uint64_t middling[] = {100, 100, 100, 100};

	for (size_t i = 0; i < WEFT_TUNE_WINDOW; i++) {
		uint64_t fast[] = {30, 30, 30, 30}, slow[] = {500, 500, 500, 500};

		fast[i] = UINT64_MAX;
		slow[i] = 0;
		cr_assert(winner_after(fast, middling) == 0 && winner_after(middling, fast) == 1);
		cr_assert(winner_after(slow, middling) == 1 && winner_after(middling, slow) == 0);
	}
}
