/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Real drivers pin their queues, and Soft-RoCE does not. So under a limit on locked memory, each
 * queue also registers as much memory as mlx5 would take for it.
 */
#include <errno.h>
#include <sys/resource.h>

#include "strict.h"

#undef ibv_reg_mr

#define PAGE 4096
#define SEND_BLOCK 64
#define SEND_OVERHEAD 192
#define SEGMENT 16
#define INLINE_HEADER 4

/* The kernel counts a page once for each registration. */
static _Alignas(PAGE) char ballast[8 * WEFT_MIB];

size_t strict_ring_size(size_t entries, size_t entry_size)
{
	return entries ? (size_t)1 << weft_log2_ceil(entries * entry_size) : 0;
}

size_t strict_qp_size(const struct ibv_qp_init_attr *attr)
{
	const struct ibv_qp_cap *cap = &attr->cap;
	size_t data = weft_max((size_t)SEGMENT * cap->max_send_sge,
			       weft_align_up(INLINE_HEADER + cap->max_inline_data, SEGMENT));

	return strict_ring_size(cap->max_send_wr, weft_align_up(SEND_OVERHEAD + data, SEND_BLOCK)) +
	       strict_ring_size(attr->srq ? 0 : cap->max_recv_wr,
				(size_t)SEGMENT * cap->max_recv_sge);
}

bool strict_charge(struct ibv_context *context, size_t size, struct ibv_mr **charge)
{
	struct rlimit limit;
	struct ibv_pd *pd;

	*charge = NULL;
	if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY)
		return true;
	pd = size <= sizeof(ballast) ? STRICT_REAL(ibv_alloc_pd, context) : NULL;
	if (pd)
		*charge = STRICT_REAL(ibv_reg_mr_iova2, pd, ballast, size, 0, 0);
	if (*charge)
		return true;
	if (pd)
		STRICT_REAL(ibv_dealloc_pd, pd);
	errno = ENOMEM;
	return false;
}

void strict_refund(struct ibv_mr *charge)
{
	struct ibv_pd *pd = charge ? charge->pd : NULL;
	int error = errno;

	if (!charge)
		return;
	STRICT_REAL(ibv_dereg_mr, charge);
	STRICT_REAL(ibv_dealloc_pd, pd);
	errno = error;
}
