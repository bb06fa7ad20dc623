/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * CUDA's device memory. All work is done in a context that the program has started, and on streams
 * of our own that wait for none of the program's.
 */
#include <string.h>

#include "weft/base/clock.h"
#include "weft/base/log.h"
#include "weft/mem/cuda_driver.h"
#include "weft/mem/gpu.h"

_Static_assert(sizeof(CUipcMemHandle) == WEFT_IPC_HANDLE_SIZE, "a handle fits the wire format");

#define cuda (*weft_cuda_driver())

/* What a synchronous copy has left to do when it returns takes a fraction of this. */
#define MOST_SETTLING_NS 5000000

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

static bool is_alive(const struct weft_gpu *gpu)
{
	unsigned long long id;

	return !cuda.CtxGetId(gpu->context, &id) && id + 1 == gpu->life;
}

static int enter(const struct weft_gpu *gpu)
{
	if (!is_alive(gpu))
		return weft_refuse(FI_EIO, FI_LOG_MR, "GPU %d was reset under its memory",
				   gpu->ordinal);
	return require("CtxPushCurrent", cuda.CtxPushCurrent(gpu->context));
}

/* The calling thread may have any context, or none, and has the same again afterwards. */
#define IN_CONTEXT(judge, gpu, call, ...) \
	(enter(gpu) ? -FI_EIO : judge(#call, leave(cuda.call(__VA_ARGS__))))

static const char *load(void)
{
	return *cuda.fault ? cuda.fault : NULL;
}

static bool is_not_running(CUresult result)
{
	return (int)result == WEFT_CUDA_ERROR_NOT_INITIALIZED ||
	       (int)result == WEFT_CUDA_ERROR_DEINITIALIZED ||
	       (int)result == WEFT_CUDA_ERROR_NO_DEVICE;
}

static int locate(const void *address, struct weft_allocation *allocation)
{
	CUpointer_attribute questions[] = {WEFT_CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
					   WEFT_CU_POINTER_ATTRIBUTE_IS_MANAGED,
					   WEFT_CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
					   WEFT_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
					   WEFT_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
					   WEFT_CU_POINTER_ATTRIBUTE_RANGE_SIZE,
					   WEFT_CU_POINTER_ATTRIBUTE_BUFFER_ID,
					   WEFT_CU_POINTER_ATTRIBUTE_CONTEXT};
	unsigned type = 0, is_managed = 0, syncs = 0;
	struct weft_allocation found = {0};
	int ordinal = 0;
	void *answers[] = {&type,	&is_managed, &syncs,	&ordinal,
			   &found.base, &found.size, &found.id, &found.context};
	CUresult result = cuda.PointerGetAttributes(WEFT_COUNT(questions), questions, answers,
						    (uintptr_t)address);

	*allocation = (struct weft_allocation){0};
	if (result || (type != WEFT_CU_MEMORYTYPE_DEVICE && !is_managed))
		return is_not_running(result) ? 0 : require("PointerGetAttributes", result);
	if (ordinal >= WEFT_MAX_GPUS)
		return weft_refuse(FI_EINVAL, FI_LOG_MR, "at most %d GPUs are served",
				   WEFT_MAX_GPUS);
	/* Managed memory may belong to no device, and any can copy it. */
	found.gpu = (uint8_t)(ordinal < 0 ? 1 : ordinal + 1);
	found.is_managed = is_managed;
	found.syncs = syncs;
	*allocation = found;
	return 0;
}

/* What an older driver does not know, its devices do not have. */
static int attribute_of(CUdevice device, CUdevice_attribute attribute)
{
	int value;

	return cuda.DeviceGetAttribute(&value, attribute, device) ? 0 : value;
}

static struct weft_gpu_traits traits_of(CUdevice device)
{
	int ordering =
		attribute_of(device, WEFT_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING);
	int flushes =
		attribute_of(device, WEFT_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS);

	return (struct weft_gpu_traits){
		.has_dmabuf = attribute_of(device, WEFT_CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED),
		.needs_flush = ordering < WEFT_CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER,
		.can_flush = flushes & WEFT_CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST};
}

static struct weft_gpu_traits common_traits(void)
{
	struct weft_gpu_traits common = {.has_dmabuf = true};
	CUdevice device;

	for (int ordinal = 0; !cuda.DeviceGet(&device, ordinal); ordinal++) {
		struct weft_gpu_traits own = traits_of(device);

		common.has_dmabuf &= own.has_dmabuf;
		common.needs_flush |= own.needs_flush;
	}
	return common;
}

/* A hold on the primary context outlasts a reset, and nothing else does. */
static void close_gpu(struct weft_gpu *gpu)
{
	CUdevice device;

	for (size_t i = 0; i < WEFT_GPU_STREAMS; i++)
		if (gpu->streams[i] && is_alive(gpu))
			(void)IN_CONTEXT(attempt, gpu, StreamDestroy, gpu->streams[i]);
	if (gpu->holds_context && !cuda.DeviceGet(&device, gpu->ordinal))
		cuda.DevicePrimaryCtxRelease(device);
	gpu->life = 0;
}

/* A context takes much of a device's memory, so the primary one is not started beside another. */
static int choose_context(struct weft_gpu *gpu, CUdevice device, CUcontext programs)
{
	int is_active = false;

	cuda.DevicePrimaryCtxGetState(device, &(unsigned){0}, &is_active);
	bool takes_primary = is_active || !programs;
	int status = takes_primary ? require("DevicePrimaryCtxRetain",
					     cuda.DevicePrimaryCtxRetain(&programs, device))
				   : 0;

	gpu->holds_context = takes_primary && !status;
	gpu->context = programs;
	return status;
}

static int create_streams(struct weft_gpu *gpu)
{
	CUresult result = cuda.CtxPushCurrent(gpu->context);

	if (result)
		return require("CtxPushCurrent", result);
	for (size_t i = 0; !result && i < WEFT_GPU_STREAMS; i++)
		result = cuda.StreamCreate((CUstream *)&gpu->streams[i],
					   WEFT_CU_STREAM_NON_BLOCKING);
	return require("StreamCreate", leave(result));
}

static int open_gpu(struct weft_gpu *gpu, const struct weft_allocation *allocation)
{
	unsigned long long id = 0;
	CUdevice device;

	memset(gpu->streams, 0, sizeof(gpu->streams));
	gpu->syncs_all = false;
	if (require("DeviceGet", cuda.DeviceGet(&device, gpu->ordinal)) ||
	    choose_context(gpu, device, allocation->context))
		return -FI_EIO;
	gpu->traits = traits_of(device);
	int status = require("CtxGetId", cuda.CtxGetId(gpu->context, &id));
	if (!status)
		status = create_streams(gpu);
	gpu->life = id + 1;
	if (status)
		close_gpu(gpu);
	return status;
}

/* The default stream may also have a kernel that waits for this very message. */
static void settle(void)
{
	uint64_t deadline = weft_clock_ticks() + MOST_SETTLING_NS;

	while ((int)cuda.StreamQuery(NULL) == WEFT_CUDA_ERROR_NOT_READY &&
	       weft_clock_ticks() < deadline)
		continue;
}

/* Memory from cuMemCreate and from the pools has no switch of its own, but its context has. */
static int make_sync(struct weft_gpu *gpu, const void *address)
{
	CUresult result = 0;
	unsigned flags = 0;

	if (enter(gpu))
		return -FI_EIO;
	bool is_own = !cuda.PointerSetAttribute(
		&(unsigned){1}, WEFT_CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, (uintptr_t)address);
	if (!is_own && !(result = cuda.CtxGetFlags(&flags)))
		result = cuda.CtxSetFlags(flags | WEFT_CU_CTX_SYNC_MEMOPS);
	settle();
	if (!is_own && !result)
		gpu->syncs_all = true;
	return require("CtxSetFlags", leave(result));
}

static int copy(struct weft_gpu *gpu, enum weft_gpu_stream stream, void *to, const void *from,
		size_t length)
{
	return IN_CONTEXT(require, gpu, MemcpyAsync, (uintptr_t)to, (uintptr_t)from, length,
			  gpu->streams[stream]);
}

static int await_stream(struct weft_gpu *gpu, enum weft_gpu_stream stream)
{
	return IN_CONTEXT(require, gpu, StreamSynchronize, gpu->streams[stream]);
}

static int mark(struct weft_gpu *gpu, void **mark)
{
	CUevent event;

	if (enter(gpu))
		return -FI_EIO;
	CUresult result = cuda.EventCreate(&event, WEFT_CU_EVENT_DISABLE_TIMING);
	if (!result && (result = cuda.EventRecord(event, gpu->streams[WEFT_LONG_COPIES])))
		cuda.EventDestroy(event);
	*mark = result ? NULL : event;
	return attempt("EventRecord", leave(result));
}

static int await_event(struct weft_gpu *gpu, void *event, bool blocks)
{
	if (enter(gpu))
		return -FI_EIO;
	CUresult result = blocks ? cuda.EventSynchronize(event) : cuda.EventQuery(event);
	bool is_under_way = (int)result == WEFT_CUDA_ERROR_NOT_READY;

	if (!is_under_way)
		cuda.EventDestroy(event);
	leave(result);
	return is_under_way ? -FI_EAGAIN : require("EventQuery", result);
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

static int allocate(struct weft_gpu *gpu, size_t size, uint64_t *base)
{
	CUdeviceptr allocated = 0;
	int status = IN_CONTEXT(attempt, gpu, MemAlloc, &allocated, size);

	*base = allocated;
	return status;
}

static void deallocate(struct weft_gpu *gpu, uint64_t base)
{
	(void)IN_CONTEXT(attempt, gpu, MemFree, base);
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
	.common_traits = common_traits,
	.open = open_gpu,
	.is_alive = is_alive,
	.close = close_gpu,
	.make_sync = make_sync,
	.copy = copy,
	.wait = await_stream,
	.mark = mark,
	.await = await_event,
	.pin = pin,
	.unpin = unpin,
	.export_dmabuf = export_dmabuf,
	.flush = flush,
	.allocate = allocate,
	.deallocate = deallocate,
	.export_ipc = export_ipc,
	.open_ipc = open_ipc,
	.close_ipc = close_ipc,
};
