/* SPDX-License-Identifier: BSD-2-Clause */
/* Times the two methods in heats, and gives the slower one a trial after so many bytes. */
#include "contest.h"

#define BYTES_BETWEEN_TRIALS (64 * WEFT_MIB)

/* However long the messages are, trials are then only a few in a hundred. */
#define MOST_COUNTED (512 * WEFT_KIB)

static struct weft_race *race_for(struct weft_contest *contest, size_t length)
{
	return &contest->races[(length > 64 * WEFT_KIB) + (length > 256 * WEFT_KIB)];
}

/* A copy's cost is known at once, but a whole burst can be invited before one stream has ended. */
static bool streaming_wins(const struct weft_race *race)
{
	uint32_t cost = race->methods[WEFT_BY_STREAM].cost;

	return cost && cost <= race->methods[WEFT_BY_COPY].cost;
}

enum weft_method weft_contest_choose(struct weft_contest *contest, size_t length)
{
	struct weft_race *race = race_for(contest, length);
	enum weft_method winner = streaming_wins(race) ? WEFT_BY_STREAM : WEFT_BY_COPY;
	enum weft_method loser = winner == WEFT_BY_STREAM ? WEFT_BY_COPY : WEFT_BY_STREAM;

	if (race->bytes_until_trial <= 0) {
		race->bytes_until_trial = BYTES_BETWEEN_TRIALS;
		race->trials_left = WEFT_HEAT;
		race->methods[loser].lap_count = 0;
	}
	race->bytes_until_trial -= (int32_t)weft_min(length, MOST_COUNTED);
	if (!race->trials_left)
		return winner;
	race->trials_left--;
	return loser;
}

/* The first lap may find the caches cold, and any one of the others may be interrupted. */
static uint32_t typical_lap(const uint32_t laps[WEFT_HEAT])
{
	return weft_median_of_three(laps + 1);
}

void weft_contest_record(struct weft_contest *contest, enum weft_method method, size_t length,
			 uint64_t started, uint64_t now)
{
	struct weft_contestant *contestant = &race_for(contest, length)->methods[method];
	uint64_t elapsed = weft_min(now - started, now - contest->last_finish);
	uint64_t cost = 1 + elapsed / (1 + length / WEFT_KIB);

	contest->last_finish = now;
	contestant->laps[contestant->lap_count++] = (uint32_t)weft_min(cost, UINT32_MAX);
	if (contestant->lap_count == WEFT_HEAT) {
		contestant->cost = typical_lap(contestant->laps);
		contestant->lap_count = 0;
	}
}
