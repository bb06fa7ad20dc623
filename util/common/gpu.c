/* SPDX-License-Identifier: BSD-2-Clause */
#include "gpu.h"

#include <stdio.h>

#include "weft/mem/cuda_driver.h"

#define cuda (*weft_cuda_driver())

static CUcontext context;
static int chosen;

static bool leave(bool succeeded)
{
	CUcontext ours;

	return !cuda.CtxPopCurrent(&ours) && succeeded;
}

#define IN_CONTEXT(condition) (!cuda.CtxPushCurrent(context) && leave(condition))

int gpu_count(const char **fault)
{
	static char text[96];
	int count = 0;

	*fault = cuda.fault;
	if (**fault)
		return 0;
	CUresult result = cuda.Init(0);
	if (!result)
		result = cuda.DeviceGetCount(&count);
	snprintf(text, sizeof(text), "the CUDA driver finds no device (%s)",
		 weft_cuda_error_name(result));
	*fault = text;
	return result ? 0 : count;
}

const char *gpu_choose(int ordinal)
{
	const char *fault;
	CUdevice device;

	if (!gpu_count(&fault))
		return fault;
	CUresult result = cuda.DeviceGet(&device, ordinal);
	if (!result)
		result = cuda.DevicePrimaryCtxRetain(&context, device);
	chosen = ordinal;
	return result ? weft_cuda_error_name(result) : NULL;
}

int gpu_chosen(void)
{
	return chosen;
}

void *gpu_allocate(size_t size, bool is_managed)
{
	CUdeviceptr base = 0;

	if (!IN_CONTEXT(is_managed ? !cuda.MemAllocManaged(&base, size, WEFT_CU_MEM_ATTACH_GLOBAL)
				   : !cuda.MemAlloc(&base, size)))
		return NULL;
	return (void *)(uintptr_t)base;
}

bool gpu_free(void *memory)
{
	return IN_CONTEXT(!cuda.MemFree((uintptr_t)memory));
}

bool gpu_copy(void *to, const void *from, size_t length)
{
	return !length ||
	       IN_CONTEXT(!cuda.MemcpyAsync((uintptr_t)to, (uintptr_t)from, length, NULL) &&
			  !cuda.StreamSynchronize(NULL));
}

bool gpu_holds(const void *address)
{
	unsigned type = 0;

	if (context)
		cuda.PointerGetAttributes(
			1, (CUpointer_attribute[]){WEFT_CU_POINTER_ATTRIBUTE_MEMORY_TYPE},
			(void *[]){&type}, (uintptr_t)address);
	return type == WEFT_CU_MEMORYTYPE_DEVICE;
}
