/* SPDX-License-Identifier: BSD-2-Clause */
/* Seeded choices and payloads. */
#include <stdlib.h>
#include <string.h>

#include "stress.h"

#define POISON ((char)0xee)

static unsigned short state[3];

void seed_choices(uint64_t seed)
{
	seed *= 0x9e3779b97f4a7c15;
	memcpy(state, (char *)&seed + 2, sizeof(state));
}

uint64_t below(uint64_t limit)
{
	return (uint64_t)nrand48(state) / 16 % limit;
}

int some_rank(void)
{
	return (int)below(RANKS);
}

/* Most are short, and many lie next to a power of two, where protocols change. */
size_t some_length(void)
{
	size_t power = (size_t)1 << below(below(4) ? 14 : 19);

	return below(2) ? power + below(3) - 1 : below(power + 1);
}

/* About as long as a few connections take, which is far longer in an emulated guest. */
unsigned some_pause_us(void)
{
	return (unsigned)below(plan.is_emulated ? 100000 : 5000);
}

size_t scatter(char *bytes, size_t length, struct iovec pieces[4])
{
	size_t count = below(2) ? 1 : 1 + below(4);

	for (size_t i = 0; i < count; i++) {
		size_t part = i + 1 < count ? below(length + 1) : length;

		pieces[i] = (struct iovec){bytes, part};
		bytes += part;
		length -= part;
	}
	return count;
}

void fill(char *bytes, size_t length, uint64_t seed)
{
	for (size_t done = 0; done < length; done += sizeof(seed)) {
		seed = seed * 6364136223846793005 + 1442695040888963407;
		memcpy(bytes + done, &seed,
		       length - done < sizeof(seed) ? length - done : sizeof(seed));
	}
}

void poison(char *bytes, size_t length)
{
	memset(bytes, POISON, length);
}

bool is_poison(const char *bytes, size_t length)
{
	return !length || (*bytes == POISON && !memcmp(bytes, bytes + 1, length - 1));
}
