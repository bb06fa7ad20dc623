/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/proto/buffer.h"

/* An atomic's descriptors are not kept, so the driver is asked about its arrays. */
int weft_buffer_locate(const struct weft_base_ep *ep, struct weft_iov *buffer,
		       const struct weft_operation *operation)
{
	struct weft_descs descs = {0};

	weft_descs_init(&descs, operation->descriptors, operation->count);
	return weft_memory_locate(ep->keys->memory, buffer,
				  operation->flags & FI_ATOMIC ? NULL : &descs);
}

WEFT_NOINLINE struct weft_failure weft_buffer_read_device(struct weft_base_ep *ep,
							  const struct weft_iov *buffer, void *to)
{
	weft_buffer_count(ep, FI_WEFT_DEVICE_COPIED, buffer->length);
	return weft_gpu_outcome(weft_hmem_read(ep->hmem, buffer, 0, to, buffer->length));
}

WEFT_NOINLINE struct weft_failure weft_buffer_write_device(struct weft_base_ep *ep,
							   const struct weft_iov *buffer,
							   size_t offset, const void *from,
							   size_t length)
{
	if (!length || offset >= buffer->length)
		return WEFT_SUCCESS;
	weft_buffer_count(ep, FI_WEFT_DEVICE_COPIED, weft_min(length, buffer->length - offset));
	return weft_gpu_outcome(weft_hmem_write(ep->hmem, buffer, offset, from, length));
}

struct weft_failure weft_buffer_after_nic(struct weft_base_ep *ep, const struct weft_iov *buffer,
					  size_t length, bool was_written)
{
	struct weft_iov moved;

	weft_iov_slice(buffer, 0, length, &moved);
	weft_buffer_count(ep, FI_WEFT_DEVICE_NIC, length);
	return weft_gpu_outcome(was_written ? weft_hmem_flush(ep->hmem, &moved) : 0);
}
