/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The part of CUDA's driver interface that weft and its commands use, so that building needs no
 * CUDA. It needs only libc. test/rig/cuda/abi.c holds all of this against NVIDIA's own header.
 */
#pragma once

#include "weft/base/compiler.h"

#ifndef CUDA_VERSION
typedef int CUresult, CUdevice, CUdevice_attribute, CUpointer_attribute, CUmemRangeHandleType,
	CUflushGPUDirectRDMAWritesTarget, CUflushGPUDirectRDMAWritesScope;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct {
	char bytes[64];
} CUipcMemHandle;
#endif

/* clang-format off */
/* Each has WEFT_ in front of NVIDIA's name. */
#define WEFT_CUDA_CONSTANTS(X) \
	X(CUDA_ERROR_NOT_INITIALIZED, 3) \
	X(CUDA_ERROR_DEINITIALIZED, 4) \
	X(CUDA_ERROR_NO_DEVICE, 100) \
	X(CUDA_ERROR_NOT_READY, 600) \
	X(CU_CTX_SYNC_MEMOPS, 0x80) \
	X(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS, 117) \
	X(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, 118) \
	X(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, 124) \
	X(CU_EVENT_DISABLE_TIMING, 2) \
	X(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST, 1) \
	X(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, 0) \
	X(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER, 100) \
	X(CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER, 100) \
	X(CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, 1) \
	X(CU_MEM_ATTACH_GLOBAL, 1) \
	X(CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 1) \
	X(CU_MEMHOSTREGISTER_PORTABLE, 1) \
	X(CU_MEMORYTYPE_DEVICE, 2) \
	X(CU_POINTER_ATTRIBUTE_CONTEXT, 1) \
	X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2) \
	X(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, 6) \
	X(CU_POINTER_ATTRIBUTE_BUFFER_ID, 7) \
	X(CU_POINTER_ATTRIBUTE_IS_MANAGED, 8) \
	X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9) \
	X(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11) \
	X(CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12) \
	X(CU_STREAM_NON_BLOCKING, 1)

/* The name, what the library's symbol has after that, and the parameters. */
#define WEFT_CUDA_FUNCTIONS(X) \
	X(CtxGetFlags, , (unsigned *)) \
	X(CtxGetId, , (CUcontext, unsigned long long *)) \
	X(CtxPopCurrent, _v2, (CUcontext *)) \
	X(CtxPushCurrent, _v2, (CUcontext)) \
	X(CtxSetFlags, , (unsigned)) \
	X(DeviceGet, , (CUdevice *, int)) \
	X(DeviceGetAttribute, , (int *, CUdevice_attribute, CUdevice)) \
	X(DeviceGetCount, , (int *)) \
	X(DevicePrimaryCtxGetState, , (CUdevice, unsigned *, int *)) \
	X(DevicePrimaryCtxRelease, _v2, (CUdevice)) \
	X(DevicePrimaryCtxRetain, , (CUcontext *, CUdevice)) \
	X(EventCreate, , (CUevent *, unsigned)) \
	X(EventDestroy, _v2, (CUevent)) \
	X(EventQuery, , (CUevent)) \
	X(EventRecord, , (CUevent, CUstream)) \
	X(EventSynchronize, , (CUevent)) \
	X(FlushGPUDirectRDMAWrites, , \
	  (CUflushGPUDirectRDMAWritesTarget, CUflushGPUDirectRDMAWritesScope)) \
	X(GetErrorName, , (CUresult, const char **)) \
	X(Init, , (unsigned)) \
	X(IpcCloseMemHandle, , (CUdeviceptr)) \
	X(IpcGetMemHandle, , (CUipcMemHandle *, CUdeviceptr)) \
	X(IpcOpenMemHandle, _v2, (CUdeviceptr *, CUipcMemHandle, unsigned)) \
	X(MemAlloc, _v2, (CUdeviceptr *, size_t)) \
	X(MemAllocManaged, , (CUdeviceptr *, size_t, unsigned)) \
	X(MemFree, _v2, (CUdeviceptr)) \
	X(MemGetHandleForAddressRange, , \
	  (void *, CUdeviceptr, size_t, CUmemRangeHandleType, unsigned long long)) \
	X(MemHostRegister, _v2, (void *, size_t, unsigned)) \
	X(MemHostUnregister, , (void *)) \
	X(MemcpyAsync, , (CUdeviceptr, CUdeviceptr, size_t, CUstream)) \
	X(PointerGetAttributes, , (unsigned, CUpointer_attribute *, void **, CUdeviceptr)) \
	X(PointerSetAttribute, , (const void *, CUpointer_attribute, CUdeviceptr)) \
	X(StreamCreate, , (CUstream *, unsigned)) \
	X(StreamDestroy, _v2, (CUstream)) \
	X(StreamQuery, , (CUstream)) \
	X(StreamSynchronize, , (CUstream))
/* clang-format on */

#define WEFT_CUDA_ENUMERATOR(name, value) WEFT_##name = (value),
enum {
	WEFT_CUDA_CONSTANTS(WEFT_CUDA_ENUMERATOR)
};

/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are parts of a declaration. */
#define WEFT_CUDA_MEMBER(name, version, parameters) CUresult(*name) parameters;
struct weft_cuda_driver {
	WEFT_CUDA_FUNCTIONS(WEFT_CUDA_MEMBER)
	char fault[256]; /* Why the driver cannot be used, or empty. */
};

/*
 * Loads the driver at the first call, for good, but does not start it. Once that is done, it has
 * read CUDA_VISIBLE_DEVICES, and forked children cannot use it.
 */
const struct weft_cuda_driver *weft_cuda_driver(void);

const char *weft_cuda_error_name(CUresult result);
