/* SPDX-License-Identifier: BSD-2-Clause */
/* What weft needs of a kind of device memory. Another kind is one more table of these operations.
 */
#pragma once

#include <rdma/fi_domain.h>
#include <stdatomic.h>

#include "weft/base/compiler.h"

/* A buffer names its GPU by a number from 1 on, in a byte. */
#define WEFT_HOST 0
#define WEFT_MAX_GPUS UINT8_MAX

#define WEFT_IPC_HANDLE_SIZE 64

/* What the driver knows of an address. */
struct weft_allocation {
	uint8_t gpu; /* With WEFT_HOST, the rest is zero. */
	bool is_managed; /* Its pages move, so only copies reach it. */
	uint64_t base, size;
	uint64_t id; /* No other allocation of this process ever has it. */
};

/* A domain's hold on a device. */
struct weft_gpu {
	int ordinal;
	atomic_bool is_open;
	void *context, *stream; /* The driver's. */
	bool has_dmabuf;
	bool needs_flush, can_flush; /* Before a kernel sees what a NIC has written. */
};

/* Any thread may call these. Each logs its own failure, and returns a negative error. */
struct weft_gpu_ops {
	enum fi_hmem_iface iface;

	/* Returns the number of devices, or 0 and the reason. It comes before all the others. */
	int (*load)(const char **fault);
	/* It also has the application's synchronous copies to that memory end before they return.
	 */
	int (*locate)(const void *address, struct weft_allocation *allocation);

	int (*open)(struct weft_gpu *gpu);
	void (*close)(struct weft_gpu *gpu);

	/* Copies start in order, and are done after a wait. Pinning host memory makes them faster.
	 */
	int (*copy)(struct weft_gpu *gpu, void *to, const void *from, size_t length);
	int (*wait)(struct weft_gpu *gpu);
	int (*pin)(struct weft_gpu *gpu, void *base, size_t size);
	void (*unpin)(struct weft_gpu *gpu, void *base);

	/* For NICs. The range is whole pages. */
	int (*export_dmabuf)(struct weft_gpu *gpu, uint64_t base, size_t size, int *fd);
	int (*flush)(struct weft_gpu *gpu);

	/* For other processes. The base is an allocation's. */
	int (*export_ipc)(struct weft_gpu *gpu, uint64_t base, void *handle);
	int (*open_ipc)(struct weft_gpu *gpu, const void *handle, uint64_t *base);
	void (*close_ipc)(struct weft_gpu *gpu, uint64_t base);
};

extern const struct weft_gpu_ops weft_cuda_ops;
