/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Gives a closed region's remote key to the next one, as devices do after a while. Only requests of
 * this process can be told what the key now stands for.
 */
#include "strict.h"

#define MOST_REUSED 64

static struct {
	uint32_t shown, real;
} reused[MOST_REUSED];
static size_t reused_count;
static uint32_t vacant;
static bool reuses;

void weft_strict_reuse_remote_keys(void)
{
	STRICT_LOCKED;

	reuses = true;
}

void strict_key_vacate(uint32_t key, unsigned access)
{
	STRICT_LOCKED;

	if (reuses && access & IBV_ACCESS_REMOTE_WRITE)
		vacant = key;
}

uint32_t strict_key_show(uint32_t key, unsigned access)
{
	STRICT_LOCKED;

	if (!vacant || !(access & IBV_ACCESS_REMOTE_WRITE) || reused_count == MOST_REUSED)
		return key;
	reused[reused_count].shown = vacant;
	reused[reused_count].real = key;
	vacant = 0;
	return reused[reused_count++].shown;
}

uint32_t strict_key_resolve(uint32_t key)
{
	for (size_t i = reused_count; i--;)
		if (reused[i].shown == key)
			return reused[i].real;
	return key;
}
