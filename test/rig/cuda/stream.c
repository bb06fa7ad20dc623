/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Copies. None moves a byte before somebody waits for it, or asks about it for the second time.
 * With WEFT_DOUBLE_STALLS, asking never helps.
 */
#include <stdlib.h>
#include <string.h>

#include "double.h"
#include "weft/base/list.h"

#define MOST_OBJECTS 4096

/* Streams, events and pinned ranges. One that a reset has destroyed keeps its place. */
struct object {
	CUcontext context; /* NULL if the place is free. */
	uint64_t life;
};

struct CUstream_st {
	struct object object;
	struct weft_list copies;
	uint64_t started, done;
	bool was_asked;
};

struct CUevent_st {
	struct object object;
	CUstream stream;
	uint64_t after;
	bool was_asked;
};

struct pin {
	struct object object;
	void *base;
};

struct copy {
	struct weft_list node;
	uint64_t to, from;
	size_t length;
	char snapshot[];
};

static union any {
	struct object object;
	struct CUstream_st stream;
	struct CUevent_st event;
} objects[MOST_OBJECTS];
static struct pin pins[MOST_OBJECTS];

static struct object born(void)
{
	double_context()->objects++;
	return (struct object){double_context(), double_context()->id};
}

static union any *create(void)
{
	for (union any *any = objects; any < objects + MOST_OBJECTS; any++)
		if (!any->object.context) {
			*any = (union any){.stream.object = born()};
			return any;
		}
	double_misuse("streams or events pile up");
}

static bool lives(const struct object *object)
{
	return object->context && object->context->id == object->life;
}

static void check(const struct object *object)
{
	if (!lives(object))
		double_misuse("a stream or an event is used after it was destroyed");
}

static CUresult destroy(struct object *object)
{
	check(object);
	object->context->objects--;
	object->context = NULL;
	return 0;
}

/* NULL if the stream is not of the current context. */
static CUstream resolve(CUstream stream)
{
	static struct CUstream_st defaults[DOUBLE_DEVICES];
	CUcontext context = double_context();

	if (stream) {
		check(&stream->object);
		return stream->object.context == context ? stream : NULL;
	}
	stream = &defaults[context->ordinal];
	if (!stream->object.context)
		weft_list_init(&stream->copies);
	stream->object = (struct object){context, context->id};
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

	if (flags != WEFT_CU_STREAM_NON_BLOCKING && double_is_called_by_weft())
		double_misuse("a stream of weft's would wait for the program's kernels");
	*stream = &create()->stream;
	weft_list_init(&(*stream)->copies);
	return 0;
}

/* One that still has copies stays, and so shows as a leak. */
CUresult cuStreamDestroy_v2(CUstream stream)
{
	DOUBLE_ENTER(StreamDestroy, true);

	if (!stream || !resolve(stream) || !weft_list_empty(&stream->copies))
		return DOUBLE_INVALID_HANDLE;
	return destroy(&stream->object);
}

static CUresult start(CUstream stream, uint64_t to, uint64_t from, size_t length, bool snapshots)
{
	if (!stream || !reach(to, length) || !reach(from, length))
		return stream ? DOUBLE_INVALID_VALUE : DOUBLE_INVALID_HANDLE;
	struct copy *copy = malloc(sizeof(*copy) + (snapshots ? length : 0));
	if (!copy)
		return DOUBLE_OUT_OF_MEMORY;
	*copy = (struct copy){.to = to, .from = from, .length = length};
	if (snapshots)
		copy->from = (uintptr_t)memcpy(copy->snapshot, reach(from, length), length);
	weft_list_append(&stream->copies, &copy->node);
	stream->started++;
	stream->was_asked = false;
	return 0;
}

static CUresult run_until(CUstream stream, uint64_t count)
{
	CUresult result = 0;

	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that each is unlinked. */
	WEFT_FOREACH(struct copy, copy, &stream->copies, node) {
		void *to = reach(copy->to, copy->length), *from = reach(copy->from, copy->length);

		if (stream->done >= count)
			break;
		if (to && from)
			memmove(to, from, copy->length);
		else
			result = DOUBLE_INVALID_VALUE;
		weft_list_remove(&copy->node);
		free(copy);
		stream->done++;
	}
	return result;
}

static CUresult ask(CUstream stream, uint64_t count, bool *was_asked)
{
	bool is_due = *was_asked && !getenv("WEFT_DOUBLE_STALLS");

	*was_asked = true;
	return is_due || stream->done >= count ? run_until(stream, count) : DOUBLE_NOT_READY;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t length, CUstream stream)
{
	DOUBLE_ENTER(MemcpyAsync, true);

	return start(resolve(stream), to, from, length, false);
}

/* It returns once it has taken the bytes, unless the memory or the context is made to sync. */
CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t length)
{
	DOUBLE_ENTER(MemcpyHtoD, true);
	const struct allocation *allocation = double_find(to, length);
	CUstream stream = resolve(NULL);
	CUresult result = start(stream, to, (uintptr_t)from, length, true);

	if (result || !allocation)
		return DOUBLE_INVALID_VALUE;
	return allocation->syncs || double_context()->flags & WEFT_CU_CTX_SYNC_MEMOPS
		       ? run_until(stream, stream->started)
		       : 0;
}

CUresult cuStreamSynchronize(CUstream stream)
{
	DOUBLE_ENTER(StreamSynchronize, true);

	stream = resolve(stream);
	return stream ? run_until(stream, stream->started) : DOUBLE_INVALID_HANDLE;
}

CUresult cuStreamQuery(CUstream stream)
{
	DOUBLE_ENTER(StreamQuery, true);

	stream = resolve(stream);
	return stream ? ask(stream, stream->started, &stream->was_asked) : DOUBLE_INVALID_HANDLE;
}

CUresult cuEventCreate(CUevent *event, WEFT_UNUSED unsigned flags)
{
	DOUBLE_ENTER(EventCreate, true);

	*event = &create()->event;
	return 0;
}

CUresult cuEventDestroy_v2(CUevent event)
{
	DOUBLE_ENTER(EventDestroy, true);

	return destroy(&event->object);
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
	DOUBLE_ENTER(EventRecord, true);

	check(&event->object);
	stream = resolve(stream);
	if (!stream)
		return DOUBLE_INVALID_HANDLE;
	*event = (struct CUevent_st){event->object, stream, stream->started, false};
	return 0;
}

CUresult cuEventQuery(CUevent event)
{
	DOUBLE_ENTER(EventQuery, true);

	check(&event->object);
	return event->stream ? ask(event->stream, event->after, &event->was_asked) : 0;
}

CUresult cuEventSynchronize(CUevent event)
{
	DOUBLE_ENTER(EventSynchronize, true);

	check(&event->object);
	return event->stream ? run_until(event->stream, event->after) : 0;
}

CUresult cuMemHostRegister_v2(void *base, size_t size, unsigned flags)
{
	DOUBLE_ENTER(MemHostRegister, true);

	if (!size || double_is_device_address((uintptr_t)base) ||
	    (flags != WEFT_CU_MEMHOSTREGISTER_PORTABLE && double_is_called_by_weft()))
		return DOUBLE_INVALID_VALUE;
	for (struct pin *pin = pins; pin < pins + MOST_OBJECTS; pin++)
		if (!lives(&pin->object)) {
			*pin = (struct pin){born(), base};
			return 0;
		}
	return DOUBLE_OUT_OF_MEMORY;
}

/* Open MPI finds out in this way whether there has been a reset. */
CUresult cuMemHostUnregister(void *base)
{
	DOUBLE_ENTER(MemHostUnregister, true);

	for (struct pin *pin = pins; pin < pins + MOST_OBJECTS; pin++)
		if (lives(&pin->object) && pin->base == base)
			return destroy(&pin->object);
	if (double_is_called_by_weft())
		double_misuse("memory is unpinned that is not pinned");
	return DOUBLE_INVALID_VALUE;
}
