/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The formulas of fi_atomic(3), in each datatype's own C type, sharing nothing with the provider.
 */
#ifndef WEFT_TEST_API_REFERENCE_H
#define WEFT_TEST_API_REFERENCE_H

#include <rdma/fi_atomic.h>
#include <stdbool.h>

/* The number that libfabric 2.1 gives FI_DIFF, the last operation. */
#define OP_DIFF ((enum fi_op)(FI_MSWAP + 1))

#define DATATYPE_COUNT (FI_UINT128 + 1)
#define SAMPLE_COUNT 6

struct reference {
	const char *name;
	size_t size;
	const void *samples;
	/* Returns false if C has no such operation on the type. */
	bool (*apply)(enum fi_op op, void *target, const void *operand, const void *comparand);
	/* By value, since a long double has padding. A NaN is the same as another. */
	bool (*same)(const void *first, const void *second);
};

extern const struct reference *const references[DATATYPE_COUNT];

#endif
