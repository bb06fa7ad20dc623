/* SPDX-License-Identifier: BSD-2-Clause */
/* What the files of the double of CUDA's driver share. docs/testing.md says what it does. */
#ifndef WEFT_TEST_CUDA_DOUBLE_H
#define WEFT_TEST_CUDA_DOUBLE_H

#include "control.h"

/* Each has DOUBLE_ in place of NVIDIA's CUDA_ERROR_. */
#define DOUBLE_ERRORS(X)             \
	X(INVALID_VALUE, 1)          \
	X(OUT_OF_MEMORY, 2)          \
	X(NOT_INITIALIZED, 3)        \
	X(INVALID_DEVICE, 101)       \
	X(INVALID_CONTEXT, 201)      \
	X(INVALID_HANDLE, 400)       \
	X(NOT_READY, 600)            \
	X(CONTEXT_IS_DESTROYED, 709) \
	X(NOT_SUPPORTED, 801)

#define DOUBLE_ENUMERATOR(name, value) DOUBLE_##name = (value),
enum {
	DOUBLE_ERRORS(DOUBLE_ENUMERATOR)
};

#define DOUBLE_DEVICES 2
#define DOUBLE_PAGE 4096

struct CUctx_st {
	int ordinal, holds;
	uint64_t id; /* 0 from a reset until the next hold. */
	unsigned flags;
	long objects; /* Those that a reset destroys. */
};

/* A range of device addresses. */
struct allocation {
	uint64_t base, size, id;
	uint64_t offset; /* In the file that is its owner's device memory. */
	char *bytes; /* Where the double reaches it. */
	int ordinal;
	int lock; /* If it is imported: the descriptor that shows this to its owner. */
	bool is_managed, is_pooled, is_imported, syncs;
};

/* driver.c */
int double_lock(void);
void double_unlock(const int *guard);
CUresult double_admit(const char *call, bool needs_context, const void *caller);
CUcontext double_context_of(int ordinal);

/* For what the real driver leaves undefined. */
_Noreturn void double_misuse(const char *what);
bool double_is_called_by_weft(void);
CUcontext double_context(void);
bool double_has(const char *variable, const char *word);

/* Starts a function of the driver: takes the lock, counts the call, and returns if it must fail. */
#define DOUBLE_ENTER(call, needs_context)                                                          \
	const int locked_ __attribute__((cleanup(double_unlock), unused)) = double_lock();         \
	const CUresult refusal_ = double_admit(#call, needs_context, __builtin_return_address(0)); \
	if (refusal_)                                                                              \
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
void double_free_all(int ordinal);

/* sharing.c */
bool double_is_open_elsewhere(const struct allocation *allocation);
void double_close_import(struct allocation *allocation);

static inline uint64_t double_whole_pages(uint64_t size)
{
	return weft_align_up(size, DOUBLE_PAGE);
}

#endif
