/* SPDX-License-Identifier: BSD-2-Clause */
/* Copies. None moves a byte before its stream is waited for. */
#include <stdlib.h>
#include <string.h>

#include "double.h"
#include "weft/base/list.h"

struct CUstream_st {
	CUcontext context;
	struct weft_list copies;
};

struct copy {
	struct weft_list node;
	uint64_t to, from;
	size_t length;
};

/* NULL if the stream is not of the current context. */
static CUstream resolve(CUstream stream)
{
	static struct CUstream_st defaults[DOUBLE_DEVICES];
	CUcontext context = double_context();

	if (stream)
		return stream->context == context ? stream : NULL;
	stream = &defaults[context->ordinal];
	if (!stream->context)
		weft_list_init(&stream->copies);
	stream->context = context;
	return stream;
}

/* NULL for device addresses that no allocation holds. */
static void *reach(uint64_t address, size_t length)
{
	const struct allocation *allocation = double_find(address, length);

	if (allocation)
		return allocation->bytes + (address - allocation->base);
	return double_is_device_address(address) ? NULL : (void *)(uintptr_t)address;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
	DOUBLE_ENTER(StreamCreate, true);

	if (flags != WEFT_CU_STREAM_NON_BLOCKING)
		return DOUBLE_INVALID_VALUE;
	*stream = malloc(sizeof(**stream));
	if (!*stream)
		return DOUBLE_OUT_OF_MEMORY;
	(*stream)->context = double_context();
	weft_list_init(&(*stream)->copies);
	double_objects++;
	return 0;
}

/* One that still has copies stays, and so shows as a leak. */
CUresult cuStreamDestroy_v2(CUstream stream)
{
	DOUBLE_ENTER(StreamDestroy, true);

	if (!stream || !resolve(stream) || !weft_list_empty(&stream->copies))
		return DOUBLE_INVALID_HANDLE;
	free(stream);
	double_objects--;
	return 0;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t length, CUstream stream)
{
	DOUBLE_ENTER(MemcpyAsync, true);

	stream = resolve(stream);
	if (!stream || !reach(to, length) || !reach(from, length))
		return stream ? DOUBLE_INVALID_VALUE : DOUBLE_INVALID_HANDLE;
	struct copy *copy = malloc(sizeof(*copy));
	if (!copy)
		return DOUBLE_OUT_OF_MEMORY;
	*copy = (struct copy){.to = to, .from = from, .length = length};
	weft_list_append(&stream->copies, &copy->node);
	return 0;
}

CUresult cuStreamSynchronize(CUstream stream)
{
	DOUBLE_ENTER(StreamSynchronize, true);
	CUresult result = 0;

	stream = resolve(stream);
	if (!stream)
		return DOUBLE_INVALID_HANDLE;
	WEFT_FOREACH(struct copy, copy, &stream->copies, node) {
		void *to = reach(copy->to, copy->length), *from = reach(copy->from, copy->length);

		if (to && from)
			memmove(to, from, copy->length);
		else
			result = DOUBLE_INVALID_VALUE;
		free(copy);
	}
	weft_list_init(&stream->copies);
	return result;
}

CUresult cuMemHostRegister_v2(void *base, size_t size, unsigned flags)
{
	DOUBLE_ENTER(MemHostRegister, true);

	if (!size || double_is_device_address((uintptr_t)base) ||
	    flags != WEFT_CU_MEMHOSTREGISTER_PORTABLE)
		return DOUBLE_INVALID_VALUE;
	double_objects++;
	return 0;
}

CUresult cuMemHostUnregister(WEFT_UNUSED void *base)
{
	DOUBLE_ENTER(MemHostUnregister, true);

	double_objects--;
	return 0;
}
