/* SPDX-License-Identifier: BSD-2-Clause */
/* What the files of the double of CUDA's driver share. docs/testing.md says what it does. */
#ifndef WEFT_TEST_CUDA_DOUBLE_H
#define WEFT_TEST_CUDA_DOUBLE_H

#include "control.h"
#include "weft/mem/cuda_driver.h"

#define DOUBLE_DECLARE(name, version, parameters) CUresult cu##name##version parameters;
#pragma GCC visibility push(default)
WEFT_CUDA_FUNCTIONS(DOUBLE_DECLARE)
#pragma GCC visibility pop

/* Each has DOUBLE_ in place of NVIDIA's CUDA_ERROR_. */
#define DOUBLE_ERRORS(X)        \
	X(INVALID_VALUE, 1)     \
	X(OUT_OF_MEMORY, 2)     \
	X(NOT_INITIALIZED, 3)   \
	X(INVALID_DEVICE, 101)  \
	X(INVALID_CONTEXT, 201) \
	X(INVALID_HANDLE, 400)  \
	X(NOT_SUPPORTED, 801)

#define DOUBLE_ENUMERATOR(name, value) DOUBLE_##name = (value),
enum {
	DOUBLE_ERRORS(DOUBLE_ENUMERATOR)
};

#define DOUBLE_DEVICES 2
#define DOUBLE_PAGE 4096

struct CUctx_st {
	int ordinal, holds;
};

/* A range of device addresses. */
struct allocation {
	uint64_t base, size, id;
	uint64_t offset; /* In the file that is its owner's device memory. */
	char *bytes; /* Where the double reaches it. */
	int ordinal;
	bool is_managed, is_imported, syncs;
};

/* driver.c */
extern long double_objects;
int double_lock(void);
void double_unlock(const int *guard);
CUresult double_admit(const char *call, bool needs_context);
CUcontext double_context(void);
bool double_has(const char *variable, const char *word);

/* Starts a function of the driver: takes the lock, counts the call, and returns if it must fail. */
#define DOUBLE_ENTER(call, needs_context)                                                  \
	const int locked_ __attribute__((cleanup(double_unlock), unused)) = double_lock(); \
	const CUresult refusal_ = double_admit(#call, needs_context);                      \
	if (refusal_)                                                                      \
	return refusal_

/* memory.c */
extern int double_memory_fd;
bool double_memory_start(void);
bool double_is_device_address(uint64_t address);

/* NULL unless one allocation holds the whole range. It is valid until the next one comes or goes.
 */
struct allocation *double_find(uint64_t address, size_t length);

/* Gives it the lowest addresses that are free, and an id. */
CUresult double_place(struct allocation allocation, CUdeviceptr *base);
void double_remove(struct allocation *allocation);

static inline uint64_t double_whole_pages(uint64_t size)
{
	return weft_align_up(size, DOUBLE_PAGE);
}

#endif
