/* SPDX-License-Identifier: BSD-2-Clause */
/* Device memory, as a program that calls libfabric has it. No thread is left with a context. */
#ifndef UTIL_GPU_H
#define UTIL_GPU_H

#include <stdbool.h>
#include <stddef.h>

/* Starts the driver. With no device, it says why. */
int gpu_count(const char **fault);

/* Chooses the device for what follows. Returns NULL, or why it cannot be used. */
const char *gpu_choose(int ordinal);
int gpu_chosen(void);

/* NULL on failure. */
void *gpu_allocate(size_t size, bool is_managed);
bool gpu_free(void *memory);

/* Either side may be anywhere. It returns once the bytes are there. */
bool gpu_copy(void *to, const void *from, size_t length);

/* False for host memory, and before a device is chosen. */
bool gpu_holds(const void *address);

#endif
