/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A domain's access to device memory. Only one that was opened with FI_HMEM has this.
 *
 * Each piece of a buffer says which GPU it is on, if any. The processor never touches such a piece:
 * a NIC does, or the driver copies it. All calls are safe from any thread.
 */
#pragma once

#include <pthread.h>

#include "weft/base/iov.h"
#include "weft/mem/gpu.h"

struct weft_hmem {
	const struct weft_gpu_ops *ops;
	bool needs_descriptors; /* FI_MR_HMEM: a buffer without one is host memory. */
	bool allows_p2p;
	struct fi_hmem_override_ops override; /* Unless its size is 0, it does all copies. */
	pthread_mutex_t mutex; /* For opening a GPU. */
	int gpu_count;
	struct weft_gpu gpus[];
};

/* The kind of device that this host has, or NULL and the reason. The first call loads a driver. */
const struct weft_gpu_ops *weft_hmem_discover(int *gpu_count, const char **fault);

int weft_hmem_open(bool needs_descriptors, struct weft_hmem **hmem);
void weft_hmem_close(struct weft_hmem *hmem); /* It may be NULL. */

/* Asks the driver about an address. Its GPU is open from then on. */
int weft_hmem_locate(struct weft_hmem *hmem, const void *address,
		     struct weft_allocation *allocation);

/* These start copies. A piece in host memory is done at once, and any other after the wait. */
int weft_hmem_start_read(struct weft_hmem *hmem, const struct weft_iov *buffer, size_t offset,
			 void *to, size_t length);
int weft_hmem_start_write(struct weft_hmem *hmem, const struct weft_iov *buffer, size_t offset,
			  const void *from, size_t length);
int weft_hmem_wait(struct weft_hmem *hmem, const struct weft_iov *buffer);

/* Both steps in one. After a failure, too, no copy is left under way. */
int weft_hmem_read(struct weft_hmem *hmem, const struct weft_iov *buffer, size_t offset, void *to,
		   size_t length);
int weft_hmem_write(struct weft_hmem *hmem, const struct weft_iov *buffer, size_t offset,
		    const void *from, size_t length);

/* Makes what a NIC has written to the buffer visible to the kernels that start afterwards. */
int weft_hmem_flush(struct weft_hmem *hmem, const struct weft_iov *buffer);

static inline struct weft_gpu *weft_hmem_gpu(struct weft_hmem *hmem, uint8_t number)
{
	return &hmem->gpus[number - 1];
}

/* The first GPU that the buffer is on. It must be on one. */
static inline struct weft_gpu *weft_hmem_gpu_of(struct weft_hmem *hmem,
						const struct weft_iov *buffer)
{
	const uint8_t *number = buffer->gpus;

	while (*number == WEFT_HOST)
		number++;
	return weft_hmem_gpu(hmem, *number);
}
