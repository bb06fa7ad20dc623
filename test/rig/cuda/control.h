/* SPDX-License-Identifier: BSD-2-Clause */
/* What the double of CUDA's driver has that the driver lacks. Others find these with dlsym. */
#ifndef WEFT_TEST_CUDA_CONTROL_H
#define WEFT_TEST_CUDA_CONTROL_H

#include <dlfcn.h>
#include <stddef.h>

#pragma GCC visibility push(default)

/* How often a function has been called. Its name is given as in weft/mem/cuda_driver.h. */
unsigned long weft_double_uses(const char *call);

/* The holds on contexts, and the streams, pinned ranges and opened handles. */
long weft_double_objects(void);

/* Where a peer-memory module would find an address of a device, or NULL. */
void *weft_double_physical(const void *address);

#pragma GCC visibility pop

/* NULL unless the double is loaded. */
#define DOUBLE(name) ((__typeof__(&weft_double_##name))find_in_double("weft_double_" #name))

static inline void *find_in_double(const char *name)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);

	return library ? dlsym(library, name) : NULL;
}

#endif
