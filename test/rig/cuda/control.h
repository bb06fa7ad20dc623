/* SPDX-License-Identifier: BSD-2-Clause */
/* What the double of CUDA's driver has that the driver lacks. Others find these with dlsym. */
#ifndef WEFT_TEST_CUDA_CONTROL_H
#define WEFT_TEST_CUDA_CONTROL_H

#include <dlfcn.h>
#include <stddef.h>

#include "weft/mem/cuda_driver.h"

/* clang-format off */
/* The driver's functions that only programs call, in the form of WEFT_CUDA_FUNCTIONS. */
#define PROGRAMS_CUDA_FUNCTIONS(X) \
	X(CtxGetCurrent, , (CUcontext *)) \
	X(CtxGetDevice, , (CUdevice *)) \
	X(CtxSetCurrent, , (CUcontext)) \
	X(DevicePrimaryCtxReset, _v2, (CUdevice)) \
	X(MemAllocAsync, , (CUdeviceptr *, size_t, CUstream)) \
	X(MemGetAddressRange, _v2, (CUdeviceptr *, size_t *, CUdeviceptr)) \
	X(MemcpyHtoD, _v2, (CUdeviceptr, const void *, size_t)) \
	X(PointerGetAttribute, , (void *, CUpointer_attribute, CUdeviceptr))
/* clang-format on */

#define DOUBLE_DECLARE(name, version, parameters) CUresult cu##name##version parameters;

#pragma GCC visibility push(default)

WEFT_CUDA_FUNCTIONS(DOUBLE_DECLARE)
PROGRAMS_CUDA_FUNCTIONS(DOUBLE_DECLARE)

/* How often a function has been called. Its name is given as in weft/mem/cuda_driver.h. */
unsigned long weft_double_uses(const char *call);

/* The holds on contexts, and the streams, events, pinned ranges and opened handles. */
long weft_double_objects(void);

/* Where a peer-memory module would find an address of a device, or NULL. */
void *weft_double_physical(const void *address);

#pragma GCC visibility pop

/* NULL unless the double is loaded. */
#define DOUBLE(name) ((__typeof__(&weft_double_##name))find_in_double("weft_double_" #name))

/* A function of the loaded driver, real or not, by its whole symbol. */
#define DRIVER(symbol) ((__typeof__(&(symbol)))find_in_double(#symbol))

static inline void *find_in_double(const char *name)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);

	return library ? dlsym(library, name) : NULL;
}

#endif
