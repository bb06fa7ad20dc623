/* SPDX-License-Identifier: BSD-2-Clause */
/* The operations of fi_atomic(3), on this process's memory. */
#pragma once

#include <rdma/fi_domain.h>

#include "weft/base/compiler.h"

/* libfabric 2.1 calls this FI_DIFF. */
#define WEFT_ATOMIC_DIFF ((enum fi_op)(FI_MSWAP + 1))

/* The size of one element, or 0 if the operation does not exist for the type. Takes any numbers. */
size_t weft_atomic_size(unsigned datatype, unsigned op);

static inline bool weft_atomic_compares(unsigned op)
{
	return op >= FI_CSWAP && op <= FI_MSWAP;
}

/* The arrays need no alignment. Each use moves them on past the elements that it has dealt with. */
struct weft_atomic {
	enum fi_datatype datatype;
	enum fi_op op;
	const char *operands; /* NULL for FI_ATOMIC_READ. */
	const char *comparands; /* NULL unless the operation compares. */
	char *results; /* May be NULL. */
};

/* Each aligned element changes atomically, also against the application's own C11 atomics. */
void weft_atomic_apply(struct weft_atomic *atomic, void *target, size_t length);
