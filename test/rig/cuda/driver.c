/* SPDX-License-Identifier: BSD-2-Clause */
/* Starting, devices, contexts, and made-up failures. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "double.h"

#define MOST_NESTED 8

#define NAME(name, version, parameters) #name,
static const char *const calls[] = {WEFT_CUDA_FUNCTIONS(NAME) PROGRAMS_CUDA_FUNCTIONS(NAME)};
static unsigned long uses[WEFT_COUNT(calls)];

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static bool is_started;
static struct CUctx_st contexts[DOUBLE_DEVICES] = {{.ordinal = 0}, {.ordinal = 1}};
static _Thread_local CUcontext stack[MOST_NESTED];
static _Thread_local size_t depth;
static _Thread_local const void *latest_caller;

int double_lock(void)
{
	return pthread_mutex_lock(&mutex);
}

void double_unlock(WEFT_UNUSED const int *guard)
{
	pthread_mutex_unlock(&mutex);
}

bool double_has(const char *variable, const char *word)
{
	const char *words = getenv(variable);

	return words && strstr(words, word);
}

static unsigned long *uses_of(const char *call)
{
	for (size_t i = 0; i < WEFT_COUNT(calls); i++)
		if (!strcmp(calls[i], call))
			return &uses[i];
	abort();
}

unsigned long weft_double_uses(const char *call)
{
	return *uses_of(call);
}

long weft_double_objects(void)
{
	long sum = 0;

	for (size_t i = 0; i < DOUBLE_DEVICES; i++)
		sum += contexts[i].holds + contexts[i].objects;
	return sum;
}

CUcontext double_context(void)
{
	return depth ? stack[depth - 1] : NULL;
}

CUcontext double_context_of(int ordinal)
{
	return &contexts[ordinal];
}

void double_misuse(const char *what)
{
	fprintf(stderr, "CUDA's double: %s\n", what);
	abort();
}

bool double_is_called_by_weft(void)
{
	Dl_info object;

	return dladdr(latest_caller, &object) && strstr(object.dli_fname, "libweft-fi");
}

CUresult double_admit(const char *call, bool needs_context, const void *caller)
{
	latest_caller = caller;
	if (getenv("WEFT_DOUBLE_FORBIDS") && double_is_called_by_weft()) {
		fprintf(stderr, "cu%s\n", call);
		double_misuse("weft has called the driver while that is forbidden");
	}
	++*uses_of(call);
	if (double_has("WEFT_DOUBLE_FAILS", call))
		return DOUBLE_NOT_SUPPORTED;
	if (!is_started && strcmp(call, "Init") != 0)
		return DOUBLE_NOT_INITIALIZED;
	if (needs_context && !(depth && double_context()->holds))
		return DOUBLE_INVALID_CONTEXT;
	return needs_context && !double_context()->id ? DOUBLE_CONTEXT_IS_DESTROYED : 0;
}

static void forget_in_child(void)
{
	is_started = false;
}

/* As with the real driver, the child of a process that has started it can never use it. */
CUresult cuInit(unsigned flags)
{
	static bool was_tried;
	DOUBLE_ENTER(Init, false);

	if (flags)
		return DOUBLE_INVALID_VALUE;
	if (!was_tried)
		is_started = double_memory_start() && !pthread_atfork(NULL, NULL, forget_in_child);
	was_tried = true;
	return is_started ? 0 : DOUBLE_NOT_INITIALIZED;
}

#define ERROR_NAME(error, value) \
	if (result == (value))   \
		*name = "CUDA_ERROR_" #error;

CUresult cuGetErrorName(CUresult result, const char **name)
{
	*name = result ? NULL : "CUDA_SUCCESS";
	DOUBLE_ERRORS(ERROR_NAME)
	return *name ? 0 : DOUBLE_INVALID_VALUE;
}

static bool exists(CUdevice device)
{
	return device >= 0 && device < DOUBLE_DEVICES;
}

CUresult cuDeviceGetCount(int *count)
{
	DOUBLE_ENTER(DeviceGetCount, false);

	*count = DOUBLE_DEVICES;
	return 0;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	DOUBLE_ENTER(DeviceGet, false);

	*device = ordinal;
	return exists(ordinal) ? 0 : DOUBLE_INVALID_DEVICE;
}

static bool can_flush(void)
{
	return !double_has("WEFT_DOUBLE_LACKS", "flush");
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
	DOUBLE_ENTER(DeviceGetAttribute, false);

	switch ((int)attribute) {
	case WEFT_CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
		*value = true;
		break;
	case WEFT_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING:
		*value = double_has("WEFT_DOUBLE_LACKS", "ordering")
				 ? 0
				 : WEFT_CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
		break;
	case WEFT_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS:
		*value = can_flush() ? WEFT_CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST : 0;
		break;
	default:
		return DOUBLE_INVALID_VALUE;
	}
	return exists(device) ? 0 : DOUBLE_INVALID_DEVICE;
}

CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target,
				    CUflushGPUDirectRDMAWritesScope scope)
{
	DOUBLE_ENTER(FlushGPUDirectRDMAWrites, true);

	if ((int)target != WEFT_CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX ||
	    (int)scope != WEFT_CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER)
		return DOUBLE_INVALID_VALUE;
	return can_flush() ? 0 : DOUBLE_NOT_SUPPORTED;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
	static uint64_t last_id;
	DOUBLE_ENTER(DevicePrimaryCtxRetain, false);

	if (!exists(device))
		return DOUBLE_INVALID_DEVICE;
	*context = &contexts[device];
	contexts[device].holds++;
	if (!contexts[device].id)
		contexts[device].id = ++last_id;
	return 0;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
	DOUBLE_ENTER(DevicePrimaryCtxRelease, false);

	if (!exists(device) || !contexts[device].holds)
		return DOUBLE_INVALID_CONTEXT;
	contexts[device].holds--;
	return 0;
}

CUresult cuCtxPushCurrent_v2(CUcontext context)
{
	DOUBLE_ENTER(CtxPushCurrent, false);

	if (!context || !context->holds || depth == MOST_NESTED)
		return DOUBLE_INVALID_CONTEXT;
	stack[depth++] = context;
	return 0;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context)
{
	DOUBLE_ENTER(CtxPopCurrent, false);

	if (!depth)
		return DOUBLE_INVALID_CONTEXT;
	*context = stack[--depth];
	return 0;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
	DOUBLE_ENTER(CtxGetCurrent, false);

	*context = double_context();
	return 0;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
	DOUBLE_ENTER(CtxSetCurrent, false);

	depth = depth ? depth : 1;
	stack[depth - 1] = context;
	depth -= !context;
	return 0;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
	DOUBLE_ENTER(CtxGetDevice, true);

	*device = double_context()->ordinal;
	return 0;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id)
{
	DOUBLE_ENTER(CtxGetId, false);

	*id = context->id;
	return *id ? 0 : DOUBLE_CONTEXT_IS_DESTROYED;
}

CUresult cuCtxGetFlags(unsigned *flags)
{
	DOUBLE_ENTER(CtxGetFlags, true);

	*flags = double_context()->flags;
	return 0;
}

CUresult cuCtxSetFlags(unsigned flags)
{
	DOUBLE_ENTER(CtxSetFlags, true);

	double_context()->flags = flags;
	return 0;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *is_active)
{
	DOUBLE_ENTER(DevicePrimaryCtxGetState, false);

	if (!exists(device))
		return DOUBLE_INVALID_DEVICE;
	*flags = contexts[device].flags;
	*is_active = contexts[device].id != 0;
	return 0;
}

/* As cudaDeviceReset does. The holds stay. */
CUresult cuDevicePrimaryCtxReset_v2(CUdevice device)
{
	DOUBLE_ENTER(DevicePrimaryCtxReset, false);

	if (!exists(device))
		return DOUBLE_INVALID_DEVICE;
	double_free_all(device);
	contexts[device] = (struct CUctx_st){.ordinal = device, .holds = contexts[device].holds};
	return 0;
}
