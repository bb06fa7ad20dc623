/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * CUDA's device memory. All work is done in a device's primary context, which is the runtime's, and
 * on a stream of our own that waits for none of the application's.
 */
#include <string.h>

#include "weft/base/log.h"
#include "weft/mem/cuda_driver.h"
#include "weft/mem/gpu.h"

_Static_assert(sizeof(CUipcMemHandle) == WEFT_IPC_HANDLE_SIZE, "a handle fits the wire format");

#define cuda (*weft_cuda_driver())

/* For a call that the data cannot do without. */
static int require(const char *call, CUresult result)
{
	if (result)
		weft_alert(FI_LOG_MR, "cu%s failed: %s", call, weft_cuda_error_name(result));
	return result ? -FI_EIO : 0;
}

/* For one whose failure only makes the data take another path. */
static int attempt(const char *call, CUresult result)
{
	if (result)
		weft_info(FI_LOG_MR, "cu%s failed: %s", call, weft_cuda_error_name(result));
	return result ? -FI_EOPNOTSUPP : 0;
}

static CUresult leave(CUresult result)
{
	CUcontext ours;

	cuda.CtxPopCurrent(&ours);
	return result;
}

/* The calling thread may have any context, or none, and has the same again afterwards. */
#define IN_CONTEXT(judge, gpu, call, ...)                               \
	(require("CtxPushCurrent", cuda.CtxPushCurrent((gpu)->context)) \
		 ? -FI_EIO                                              \
		 : judge(#call, leave(cuda.call(__VA_ARGS__))))

static int load(const char **fault)
{
	*fault = cuda.fault;
	return cuda.device_count;
}

static int locate(const void *address, struct weft_allocation *allocation)
{
	CUpointer_attribute questions[] = {WEFT_CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
					   WEFT_CU_POINTER_ATTRIBUTE_IS_MANAGED,
					   WEFT_CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
					   WEFT_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
					   WEFT_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
					   WEFT_CU_POINTER_ATTRIBUTE_RANGE_SIZE,
					   WEFT_CU_POINTER_ATTRIBUTE_BUFFER_ID};
	unsigned type = 0, is_managed = 0, syncs = 0;
	struct weft_allocation found = {0};
	int ordinal = 0;
	void *answers[] = {&type,	&is_managed, &syncs,   &ordinal,
			   &found.base, &found.size, &found.id};
	int status = require("PointerGetAttributes",
			     cuda.PointerGetAttributes(WEFT_COUNT(questions), questions, answers,
						       (uintptr_t)address));

	*allocation = (struct weft_allocation){0};
	if (status || (type != WEFT_CU_MEMORYTYPE_DEVICE && !is_managed))
		return status;
	/* Managed memory may belong to no device, and any can copy it. */
	found.gpu = (uint8_t)(ordinal < 0 ? 1 : ordinal + 1);
	found.is_managed = is_managed;
	*allocation = found;
	/* Mapped memory and that of pools has no such switch. */
	if (!syncs)
		cuda.PointerSetAttribute(&(unsigned){1}, WEFT_CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
					 (uintptr_t)address);
	return 0;
}

/* What an older driver does not know, its devices do not have. */
static int attribute_of(CUdevice device, CUdevice_attribute attribute)
{
	int value;

	return cuda.DeviceGetAttribute(&value, attribute, device) ? 0 : value;
}

static void describe(struct weft_gpu *gpu, CUdevice device)
{
	gpu->has_dmabuf = attribute_of(device, WEFT_CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED);
	gpu->needs_flush =
		attribute_of(device, WEFT_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) <
		WEFT_CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
	gpu->can_flush =
		attribute_of(device,
			     WEFT_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS) &
		WEFT_CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST;
}

static int open_gpu(struct weft_gpu *gpu)
{
	CUcontext context;
	CUstream stream = NULL;
	CUdevice device;

	if (require("DeviceGet", cuda.DeviceGet(&device, gpu->ordinal)) ||
	    require("DevicePrimaryCtxRetain", cuda.DevicePrimaryCtxRetain(&context, device)))
		return -FI_EIO;
	gpu->context = context;
	describe(gpu, device);
	int status = IN_CONTEXT(require, gpu, StreamCreate, &stream, WEFT_CU_STREAM_NON_BLOCKING);
	gpu->stream = stream;
	if (status)
		cuda.DevicePrimaryCtxRelease(device);
	return status;
}

static void close_gpu(struct weft_gpu *gpu)
{
	CUdevice device;

	(void)IN_CONTEXT(attempt, gpu, StreamDestroy, gpu->stream);
	if (!cuda.DeviceGet(&device, gpu->ordinal))
		cuda.DevicePrimaryCtxRelease(device);
}

static int copy(struct weft_gpu *gpu, void *to, const void *from, size_t length)
{
	return IN_CONTEXT(require, gpu, MemcpyAsync, (uintptr_t)to, (uintptr_t)from, length,
			  gpu->stream);
}

static int await_copies(struct weft_gpu *gpu)
{
	return IN_CONTEXT(require, gpu, StreamSynchronize, gpu->stream);
}

static int pin(struct weft_gpu *gpu, void *base, size_t size)
{
	return IN_CONTEXT(attempt, gpu, MemHostRegister, base, size,
			  WEFT_CU_MEMHOSTREGISTER_PORTABLE);
}

static void unpin(struct weft_gpu *gpu, void *base)
{
	(void)IN_CONTEXT(attempt, gpu, MemHostUnregister, base);
}

static int export_dmabuf(struct weft_gpu *gpu, uint64_t base, size_t size, int *fd)
{
	return IN_CONTEXT(attempt, gpu, MemGetHandleForAddressRange, fd, base, size,
			  WEFT_CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
}

static int flush(struct weft_gpu *gpu)
{
	return IN_CONTEXT(require, gpu, FlushGPUDirectRDMAWrites,
			  WEFT_CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
			  WEFT_CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
}

static int export_ipc(struct weft_gpu *gpu, uint64_t base, void *handle)
{
	return IN_CONTEXT(attempt, gpu, IpcGetMemHandle, handle, base);
}

static int open_ipc(struct weft_gpu *gpu, const void *bytes, uint64_t *base)
{
	CUdeviceptr mapped = 0;
	CUipcMemHandle handle;

	memcpy(&handle, bytes, sizeof(handle));
	int status = IN_CONTEXT(attempt, gpu, IpcOpenMemHandle, &mapped, handle,
				WEFT_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
	*base = status ? 0 : mapped;
	return status;
}

static void close_ipc(struct weft_gpu *gpu, uint64_t base)
{
	(void)IN_CONTEXT(attempt, gpu, IpcCloseMemHandle, base);
}

const struct weft_gpu_ops weft_cuda_ops = {
	.iface = FI_HMEM_CUDA,
	.load = load,
	.locate = locate,
	.open = open_gpu,
	.close = close_gpu,
	.copy = copy,
	.wait = await_copies,
	.pin = pin,
	.unpin = unpin,
	.export_dmabuf = export_dmabuf,
	.flush = flush,
	.export_ipc = export_ipc,
	.open_ipc = open_ipc,
	.close_ipc = close_ipc,
};
