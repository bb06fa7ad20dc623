/* SPDX-License-Identifier: BSD-2-Clause */
/* The application's buffers, which in a domain with FI_HMEM may have pieces on a GPU. */
#pragma once

#include <rdma/fi_endpoint.h>

#include "weft/proto/context.h"

/* Finds out where the pieces of the operation's buffer are. */
int weft_buffer_locate(const struct weft_base_ep *ep, struct weft_iov *buffer,
		       const struct weft_operation *operation);

/* The slow halves of the two below. */
struct weft_failure weft_buffer_read_device(struct weft_base_ep *ep, const struct weft_iov *buffer,
					    void *to);
struct weft_failure weft_buffer_write_device(struct weft_base_ep *ep, const struct weft_iov *buffer,
					     size_t offset, const void *from, size_t length);

/* These are for what fits a packet, or was kept. A long transfer has a pipeline. */
WEFT_INLINE struct weft_failure weft_buffer_read(struct weft_base_ep *ep,
						 const struct weft_iov *buffer, void *to)
{
	if (weft_unlikely(buffer->on_device))
		return weft_buffer_read_device(ep, buffer, to);
	weft_iov_read(buffer, 0, to, buffer->length);
	return WEFT_SUCCESS;
}

WEFT_INLINE struct weft_failure weft_buffer_write(struct weft_base_ep *ep,
						  const struct weft_iov *buffer, size_t offset,
						  const void *from, size_t length)
{
	if (weft_unlikely(buffer->on_device))
		return weft_buffer_write_device(ep, buffer, offset, from, length);
	weft_iov_write(buffer, offset, from, length);
	return WEFT_SUCCESS;
}

/* Ends a transfer that a NIC has done. If it wrote the buffer, kernels see that from here on. */
struct weft_failure weft_buffer_after_nic(struct weft_base_ep *ep, const struct weft_iov *buffer,
					  size_t length, bool was_written);

/* Whether a NIC or a peer's GPU may reach the endpoint's device memory. */
static inline bool weft_allows_p2p(const struct weft_base_ep *ep)
{
	return ep->hmem->allows_p2p && ep->p2p != FI_HMEM_P2P_DISABLED;
}

/* Whether others may reach this buffer by themselves, as far as its type goes. */
static inline bool weft_buffer_may_be_shared(const struct weft_base_ep *ep,
					     const struct weft_iov *buffer)
{
	return !buffer->on_device || weft_allows_p2p(ep);
}

static inline void weft_buffer_count(struct weft_base_ep *ep, enum fi_weft_device_path path,
				     size_t bytes)
{
	ep->local.stats.device[path].messages++;
	ep->local.stats.device[path].bytes += bytes;
}

static inline struct weft_failure weft_gpu_outcome(int status)
{
	if (!status)
		return WEFT_SUCCESS;
	return status == -FI_ENOMEM ? WEFT_NO_RESOURCES : WEFT_GPU_FAILED;
}
