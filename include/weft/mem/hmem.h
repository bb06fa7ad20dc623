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

struct weft_memory;

struct weft_hmem {
	const struct weft_gpu_ops *ops; /* NULL without a driver, which leaves callers' dma-bufs. */
	struct weft_memory *memory;
	bool needs_descriptors; /* FI_MR_HMEM: a buffer without one is host memory. */
	bool allows_p2p;
	atomic_bool forbids_driver; /* Except to register memory. */
	atomic_bool has_foreign; /* A caller's dma-buf has been registered. */
	struct fi_hmem_override_ops override; /* Unless its size is 0, it does all copies. */
	pthread_mutex_t mutex; /* For opening a GPU. */
	struct weft_gpu gpus[WEFT_MAX_GPUS];
};

/* Stands for something that was made on a GPU, which a reset may have destroyed since. */
struct weft_gpu_stamp {
	struct weft_gpu *gpu;
	uint64_t life;
};

/* hmem.c. The driver that this host has, or NULL and the reason. The first call loads it. */
const struct weft_gpu_ops *weft_hmem_discover(const char **fault);

int weft_hmem_open(bool needs_descriptors, struct weft_hmem **hmem);
void weft_hmem_close(struct weft_hmem *hmem); /* It may be NULL. */

/* Asks the driver about an address. Its GPU is open from then on. */
int weft_hmem_locate(struct weft_hmem *hmem, const void *address,
		     struct weft_allocation *allocation);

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

static inline struct weft_gpu_stamp weft_gpu_stamp(struct weft_gpu *gpu)
{
	return (struct weft_gpu_stamp){gpu, gpu->life};
}

static inline bool weft_hmem_has_kept(const struct weft_hmem *hmem, struct weft_gpu_stamp stamp)
{
	return stamp.life == stamp.gpu->life && hmem->ops->is_alive(stamp.gpu);
}

/* Whether only NICs may touch the memory of the device with this number; see sealed.h. */
static inline bool weft_hmem_is_sealed(const struct weft_hmem *hmem, uint8_t number)
{
	return number == WEFT_FOREIGN || (number != WEFT_HOST && hmem->forbids_driver);
}

static inline bool weft_hmem_has_sealed(const struct weft_hmem *hmem, const struct weft_iov *buffer)
{
	return hmem->forbids_driver || memchr(buffer->gpus, WEFT_FOREIGN, buffer->count);
}

/* copy.c. These copy between a buffer and host memory, and leave nothing under way. */
int weft_hmem_read(struct weft_hmem *hmem, const struct weft_iov *buffer, size_t offset, void *to,
		   size_t length);
int weft_hmem_write(struct weft_hmem *hmem, const struct weft_iov *buffer, size_t offset,
		    const void *from, size_t length);

/* A copy that goes on by itself. It starts zeroed. */
struct weft_dma {
	struct weft_gpu_stamp stamp;
	void *event; /* NULL unless it is under way. */
};

int weft_dma_start_read(struct weft_hmem *hmem, struct weft_dma *dma, const struct weft_iov *buffer,
			size_t offset, void *to, size_t length);
int weft_dma_start_write(struct weft_hmem *hmem, struct weft_dma *dma,
			 const struct weft_iov *buffer, size_t offset, const void *from,
			 size_t length);

/* Has the buffer's first GPU fill all of it from device memory. */
int weft_dma_start_fill(struct weft_hmem *hmem, struct weft_dma *dma, const struct weft_iov *buffer,
			const char *from);

/* Unless it blocks, it returns -FI_EAGAIN while the copy is under way. */
int weft_dma_await(struct weft_hmem *hmem, struct weft_dma *dma, bool blocks);

/* Makes what a NIC has written to the buffer visible to the kernels that start afterwards. */
int weft_hmem_flush(struct weft_hmem *hmem, const struct weft_iov *buffer);
