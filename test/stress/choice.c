/* SPDX-License-Identifier: BSD-2-Clause */
/* Seeded choices and payloads, and the contexts that hold them. */
#include <stdlib.h>
#include <string.h>

#include "stress.h"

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

/* Most are short, and many lie next to a power of two, where protocols change. */
size_t some_length(void)
{
	size_t power = (size_t)1 << below(below(4) ? 14 : 19);

	return below(2) ? power + below(3) - 1 : below(power + 1);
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

struct pending *new_pending(void (*end)(struct pending *, const struct fi_cq_err_entry *), int peer,
			    size_t length, bool awaited)
{
	struct pending *pending = malloc(sizeof(*pending));

	CHECK(pending);
	*pending = (struct pending){.end = end,
				    .awaited = awaited,
				    .peer = peer,
				    .length = length,
				    .bytes = malloc(length ? length : 1)};
	CHECK(pending->bytes);
	self.awaited += awaited;
	return pending;
}

/* A second end of one operation is then a use after free, or finds no function to call. */
void free_pending(struct pending *pending)
{
	self.awaited -= pending->awaited;
	pending->end = NULL;
	free(pending->bytes);
	free(pending->expected);
	free(pending);
}

bool may_fail(int peer)
{
	return self.plan.kills && (peer == VICTIM || self.id == VICTIM);
}
