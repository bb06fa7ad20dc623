/* SPDX-License-Identifier: BSD-2-Clause */
/* What weft needs of a GPU's driver. Another vendor is one more table of these operations. */
#pragma once

#include <rdma/fi_domain.h>
#include <stdatomic.h>

#include "weft/base/compiler.h"

/* A buffer names its GPU by a number from 1 on, in a byte. */
#define WEFT_HOST 0
#define WEFT_MAX_GPUS (UINT8_MAX - 1)
#define WEFT_FOREIGN UINT8_MAX /* The device behind a caller's dma-buf, of any vendor. */

#define WEFT_IPC_HANDLE_SIZE 64

struct weft_dmabuf {
	int fd;
	size_t offset;
};

/* What is known of an address. */
struct weft_allocation {
	uint8_t gpu; /* With WEFT_HOST, the rest is zero. */
	bool is_managed; /* Its pages move, so only copies reach it. */
	bool syncs; /* The program's synchronous copies to it end before they return. */
	uint64_t base, size;
	uint64_t id; /* No other allocation of this process ever has it. */
	union {
		void *context; /* The driver's, or NULL. */
		const struct weft_dmabuf *dmabuf; /* With WEFT_FOREIGN, while it is registered. */
	};
};

/* A short copy is waited for, so it must not queue behind long ones. */
enum weft_gpu_stream {
	WEFT_SHORT_COPIES,
	WEFT_LONG_COPIES,
	WEFT_GPU_STREAMS,
};

/* What a GPU allows a NIC. */
struct weft_gpu_traits {
	bool has_dmabuf;
	bool needs_flush, can_flush; /* Before a kernel sees what a NIC has written. */
};

/*
 * A domain's hold on a device. When the program resets the device, the driver destroys all that was
 * made there. The GPU is then opened again, with a new `life`.
 */
struct weft_gpu {
	int ordinal;
	_Atomic uint64_t life; /* 0 unless it is open. */
	void *context, *streams[WEFT_GPU_STREAMS]; /* The driver's. */
	bool holds_context;
	atomic_bool syncs_all;
	struct weft_gpu_traits traits;
};

/* Any thread may call these. Each logs its own failure, and returns a negative error. */
struct weft_gpu_ops {
	enum fi_hmem_iface iface;

	/* Returns NULL, or why it cannot. Starting the driver is left to the program. */
	const char *(*load)(void);
	/* These two only ask. Until the driver is started, all memory is the host's. */
	int (*locate)(const void *address, struct weft_allocation *allocation);
	struct weft_gpu_traits (*common_traits)(void);

	/* The allocation shows which context the program uses. */
	int (*open)(struct weft_gpu *gpu, const struct weft_allocation *allocation);
	bool (*is_alive)(const struct weft_gpu *gpu);
	void (*close)(struct weft_gpu *gpu);

	/* For memory that does not sync: makes it, and lets the copies before that end. */
	int (*make_sync)(struct weft_gpu *gpu, const void *address);

	/* A stream's copies run in order. An event marks the end of the long ones so far. */
	int (*copy)(struct weft_gpu *gpu, enum weft_gpu_stream stream, void *to, const void *from,
		    size_t length);
	int (*wait)(struct weft_gpu *gpu, enum weft_gpu_stream stream);
	int (*mark)(struct weft_gpu *gpu, void **event);
	/* Unless it returns -FI_EAGAIN, the event is gone. */
	int (*await)(struct weft_gpu *gpu, void *event, bool blocks);

	/* Copies to and from pinned host memory are faster, and leave the processor free. */
	int (*pin)(struct weft_gpu *gpu, void *base, size_t size);
	void (*unpin)(struct weft_gpu *gpu, void *base);

	/* For NICs. The range is whole pages. */
	int (*export_dmabuf)(struct weft_gpu *gpu, uint64_t base, size_t size, int *fd);
	int (*flush)(struct weft_gpu *gpu);

	/* For other processes. The base is an allocation's. */
	int (*allocate)(struct weft_gpu *gpu, size_t size, uint64_t *base);
	void (*deallocate)(struct weft_gpu *gpu, uint64_t base);
	int (*export_ipc)(struct weft_gpu *gpu, uint64_t base, void *handle);
	int (*open_ipc)(struct weft_gpu *gpu, const void *handle, uint64_t *base);
	void (*close_ipc)(struct weft_gpu *gpu, uint64_t base);
};

extern const struct weft_gpu_ops weft_cuda_ops;
