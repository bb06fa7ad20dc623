/* SPDX-License-Identifier: BSD-2-Clause */
/* What peers read, in one word, about whether their NICs find a region's present pages. */
#pragma once

#include <stdint.h>

enum weft_standing_state {
	WEFT_CLOSED_TO_NICS,
	WEFT_OPEN_TO_NICS,
	WEFT_UNSETTLED, /* Some mapping is changing, and nobody can tell yet which. */
};

/* The lost part is counted in these, from the one in which the region starts. */
#define WEFT_LOSS_BLOCK 4096
#define WEFT_LONGEST_MOVABLE (((uint64_t)WEFT_LOSS_BLOCK << 24) - 2 * (uint64_t)WEFT_LOSS_BLOCK)

struct weft_standing {
	uint64_t state : 16;
	uint64_t lost_from : 24, lost_to : 24; /* It covers all whose pages have changed. */
};

typedef _Atomic struct weft_standing weft_shown_standing;
