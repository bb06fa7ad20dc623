/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/mem/turnover.h"

#include "weft/base/clock.h"
#include "weft/base/hash.h"

#define BRIEF_MS 1000

/* One brief life proves little: programs also register a buffer only to try that. */
#define BRIEF_LIVES 2

static uint64_t hash_of(const struct iovec *buffer)
{
	return weft_hash_mix((uintptr_t)buffer->iov_base + weft_hash_mix(buffer->iov_len));
}

static uint8_t tag_of(uint64_t hash)
{
	return (uint8_t)(hash / WEFT_TURNOVER_PLACES);
}

bool weft_turnover_is_quick(const struct weft_turnover *turnover, const struct iovec *buffer)
{
	uint64_t hash = hash_of(buffer);
	struct weft_buffer_history history = turnover->of[hash % WEFT_TURNOVER_PLACES];

	return history.tag == tag_of(hash) && history.brief_lives == BRIEF_LIVES;
}

void weft_turnover_note(struct weft_turnover *turnover, const struct iovec *buffer,
			uint64_t opened_at_ms)
{
	uint64_t hash = hash_of(buffer);
	struct weft_buffer_history *history = &turnover->of[hash % WEFT_TURNOVER_PLACES];
	size_t lives = history->tag == tag_of(hash) ? history->brief_lives : 0;

	lives = weft_clock_ms() - opened_at_ms < BRIEF_MS ? weft_min(lives + 1, BRIEF_LIVES) : 0;
	*history = (struct weft_buffer_history){tag_of(hash), (uint8_t)lives};
}
