/* SPDX-License-Identifier: BSD-2-Clause */
/* weft has no collective operations. Each of these calls returns -FI_ENOSYS. */
#include <rdma/fi_collective.h>

#include "../objects.h"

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
