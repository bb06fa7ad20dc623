/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/autotune.h"

/* However long the copies are, trials are then only a few in a hundred. */
#define BYTES_BETWEEN_TRIALS (64 * 1024 * 1024)
#define MOST_COUNTED (512 * WEFT_KIB)

/* In units of the copy's own time. A longer pause says nothing about the method. */
#define LONGEST_AFTERMATH 6

/* A winner may have lost to a passing disturbance, so the next trial then comes sooner. */
#define RETRIAL_SPEEDUP 8

unsigned weft_tuner_choose(struct weft_tuner *tuner, int32_t weight, int32_t period)
{
	if (tuner->is_pinned)
		return tuner->winner;
	if (weft_unlikely(tuner->until_trial <= 0)) {
		tuner->until_trial = period;
		tuner->trial_left = 2 * WEFT_TUNE_WINDOW;
		tuner->challenger = !tuner->winner;
		tuner->methods[tuner->challenger].sample_count = 0;
	}
	tuner->until_trial -= weight;
	tuner->in_trial = tuner->trial_left;
	if (weft_likely(!tuner->in_trial))
		return tuner->winner;
	return tuner->trial_left-- > WEFT_TUNE_WINDOW ? tuner->challenger : !tuner->challenger;
}

/* The first sample may find the caches cold, and any one of the others may be interrupted. */
static uint32_t typical(const uint32_t samples[WEFT_TUNE_WINDOW])
{
	size_t lesser = weft_min(samples[1], samples[2]);
	size_t greater = weft_max(samples[1], samples[2]);

	return (uint32_t)weft_max(lesser, weft_min(greater, samples[3]));
}

void weft_tuner_record(struct weft_tuner *tuner, unsigned method, uint64_t ticks, size_t length)
{
	struct weft_tuned_method *methods = tuner->methods, *timed = &methods[method];
	uint64_t cost = 1 + weft_min(ticks, UINT64_MAX / WEFT_MIB) * WEFT_KIB / length;

	if (tuner->is_pinned)
		return;
	timed->samples[timed->sample_count++] = (uint32_t)weft_min(cost, UINT32_MAX);
	if (timed->sample_count < WEFT_TUNE_WINDOW)
		return;
	timed->cost = typical(timed->samples);
	timed->sample_count = 0;
	bool winner = methods[1].cost && methods[1].cost <= methods[0].cost;
	if (winner != tuner->winner && method == tuner->winner && !tuner->in_trial)
		tuner->until_trial /= RETRIAL_SPEEDUP;
	tuner->winner = winner;
}

static size_t bucket_for(size_t length)
{
	return (length > 64 * WEFT_KIB) + (length > 256 * WEFT_KIB);
}

void weft_bucket_tuner_pin(struct weft_bucket_tuner *tuner, unsigned method)
{
	tuner->follows = false;
	for (size_t i = 0; i < WEFT_COUNT(tuner->buckets); i++)
		weft_tuner_pin(&tuner->buckets[i], method);
}

void weft_bucket_tuner_observe(struct weft_bucket_tuner *tuner, unsigned method, size_t length)
{
	tuner->has_lead = tuner->follows;
	tuner->lead_bucket = (uint8_t)bucket_for(length);
	tuner->lead_method = (uint8_t)method;
}

unsigned weft_bucket_tuner_choose(struct weft_bucket_tuner *tuner, size_t length)
{
	struct weft_tuner *bucket = &tuner->buckets[bucket_for(length)];
	uint8_t *doublings = &tuner->doublings[bucket_for(length)];
	int32_t weight = (int32_t)weft_min(length, MOST_COUNTED);
	size_t period = weft_max(BYTES_BETWEEN_TRIALS >> (WEFT_TUNE_DOUBLINGS - *doublings),
				 (size_t)weight * 2 * WEFT_TUNE_WINDOW);

	if (tuner->has_lead && tuner->lead_bucket == bucket_for(length)) {
		tuner->has_lead = false;
		return tuner->lead_method;
	}
	*doublings += bucket->until_trial <= 0 && *doublings < WEFT_TUNE_DOUBLINGS;
	return weft_tuner_choose(bucket, weight, (int32_t)period);
}

void weft_bucket_tuner_record(struct weft_bucket_tuner *tuner, unsigned method, size_t length,
			      uint64_t started, uint64_t now)
{
	weft_tuner_record(&tuner->buckets[bucket_for(length)], method,
			  weft_min(LONGEST_AFTERMATH * (now - started), now - tuner->last_finish),
			  length);
	tuner->last_finish = now;
}
