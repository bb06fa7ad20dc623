/* SPDX-License-Identifier: BSD-2-Clause */
/* The interfaces that weft does not have. Each of their calls returns -FI_ENOSYS. */
#include <rdma/fi_atomic.h>
#include <rdma/fi_collective.h>

#include "objects.h"

struct fi_ops_rma weft_rma_calls = {
	.size = sizeof(struct fi_ops_rma),
	WEFT_UNSUPPORTED(fi_ops_rma, read),
	WEFT_UNSUPPORTED(fi_ops_rma, readv),
	WEFT_UNSUPPORTED(fi_ops_rma, readmsg),
	WEFT_UNSUPPORTED(fi_ops_rma, write),
	WEFT_UNSUPPORTED(fi_ops_rma, writev),
	WEFT_UNSUPPORTED(fi_ops_rma, writemsg),
	WEFT_UNSUPPORTED(fi_ops_rma, inject),
	WEFT_UNSUPPORTED(fi_ops_rma, writedata),
	WEFT_UNSUPPORTED(fi_ops_rma, injectdata),
};

struct fi_ops_atomic weft_atomic_calls = {
	.size = sizeof(struct fi_ops_atomic),
	WEFT_UNSUPPORTED(fi_ops_atomic, write),
	WEFT_UNSUPPORTED(fi_ops_atomic, writev),
	WEFT_UNSUPPORTED(fi_ops_atomic, writemsg),
	WEFT_UNSUPPORTED(fi_ops_atomic, inject),
	WEFT_UNSUPPORTED(fi_ops_atomic, readwrite),
	WEFT_UNSUPPORTED(fi_ops_atomic, readwritev),
	WEFT_UNSUPPORTED(fi_ops_atomic, readwritemsg),
	WEFT_UNSUPPORTED(fi_ops_atomic, compwrite),
	WEFT_UNSUPPORTED(fi_ops_atomic, compwritev),
	WEFT_UNSUPPORTED(fi_ops_atomic, compwritemsg),
	WEFT_UNSUPPORTED(fi_ops_atomic, writevalid),
	WEFT_UNSUPPORTED(fi_ops_atomic, readwritevalid),
	WEFT_UNSUPPORTED(fi_ops_atomic, compwritevalid),
};

struct fi_ops_collective weft_collective_calls = {
	.size = sizeof(struct fi_ops_collective),
	WEFT_UNSUPPORTED(fi_ops_collective, barrier),
	WEFT_UNSUPPORTED(fi_ops_collective, broadcast),
	WEFT_UNSUPPORTED(fi_ops_collective, alltoall),
	WEFT_UNSUPPORTED(fi_ops_collective, allreduce),
	WEFT_UNSUPPORTED(fi_ops_collective, allgather),
	WEFT_UNSUPPORTED(fi_ops_collective, reduce_scatter),
	WEFT_UNSUPPORTED(fi_ops_collective, reduce),
	WEFT_UNSUPPORTED(fi_ops_collective, scatter),
	WEFT_UNSUPPORTED(fi_ops_collective, gather),
	WEFT_UNSUPPORTED(fi_ops_collective, msg),
	WEFT_UNSUPPORTED(fi_ops_collective, barrier2),
};
