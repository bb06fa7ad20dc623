/* SPDX-License-Identifier: BSD-2-Clause */
/* What a peer was not given, it cannot work out from what it was. */
#include "../support/ledger.h"
#include "../support/remote.h"

SUITE(secrecy);

#define SAMPLES 32

/* A counter, however it is scrambled by multiplying, moves by one step each time. */
static void expect_unpredictable(const uint64_t *samples, int least_bits)
{
	uint64_t varying = 0;

	for (size_t i = 2; i < SAMPLES; i++) {
		cr_assert_neq(samples[i] - samples[i - 1], samples[i - 1] - samples[i - 2]);
		varying |= samples[i] ^ *samples;
	}
	cr_assert_geq(__builtin_popcountll(varying), least_bits);
}

Test(secrecy, a_provider_key_tells_nothing_of_the_next)
{
	uint64_t keys[SAMPLES];
	char *bytes = blank(KIB);

	open_route(RDM_PROVIDER_KEYS, (struct options){0});
	for (size_t i = 0; i < SAMPLES; i++) {
		struct window window = open_window(bytes, KIB, READ_WRITE);

		keys[i] = window.key;
		close_window(window);
	}
	expect_unpredictable(keys, 51);
}

static void *(*real_register)(void *pd, void *base, size_t length, uint64_t address,
			      unsigned access);
static uint64_t distances[SAMPLES]; /* From a buffer to where the device has it. */
static size_t distance_count;

static void *noted_register(void *pd, void *base, size_t length, uint64_t address, unsigned access)
{
	const unsigned remote_read = 4;

	if (access & remote_read && length == LONG_LENGTH && distance_count < SAMPLES)
		distances[distance_count++] = address - (uintptr_t)base;
	return real_register(pd, base, length, address, access);
}

Test(secrecy, over_verbs_regions_and_sent_buffers_are_registered_at_random_addresses)
{
	real_register = redirect("ibv_reg_mr_iova2", noted_register);
	open_route(RDM_PROVIDER_KEYS, (struct options){0});
	while (distance_count < SAMPLES)
		close_window(open_window(blank(LONG_LENGTH), LONG_LENGTH, READ_WRITE));
	expect_unpredictable(distances, 44);
	distance_count = 0;
	AWAIT((exchange_with_b(LONG_LENGTH), distance_count == SAMPLES));
	expect_unpredictable(distances, 44);
}
