/* SPDX-License-Identifier: BSD-2-Clause */
/* What floor.c and mpi_bench.c share. */
#pragma once

#include <stdint.h>

#define FLOOR_LINES 64

struct floor_line {
	_Alignas(64) _Atomic uint64_t sequence;
	uint64_t tag, data, payload;
};

/* In memory that both ranks share. It starts zeroed. */
struct floor_mailbox {
	struct floor_line lines[2][FLOOR_LINES];
};

/* With NULL, the real provider is back. The address is NULL unless floor.c is preloaded. */
__attribute__((weak)) void floor_switch(struct floor_mailbox *mailbox, int rank);
