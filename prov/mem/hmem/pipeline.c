/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/mem/pipeline.h"

#include <rdma/fi_errno.h>

/* A half takes about as long to copy as the copy takes to start. */
#define STAGE_SIZE (256 * WEFT_KIB)
#define SMALL_STAGE_SIZE (32 * WEFT_KIB)
#define STAGES_PER_REGION 2
#define MOST_STAGES 64

/* Pinned memory serves every device. A stage is wanted only once some is open. */
static struct weft_gpu *any_open_gpu(struct weft_hmem *hmem)
{
	struct weft_gpu *gpu = hmem->gpus;

	while (!gpu->is_open)
		gpu++;
	return gpu;
}

/* Copies also work without, though they then hardly overlap with anything. */
static int pin_region(void *context, struct weft_pool_region *region)
{
	struct weft_hmem *hmem = context;
	struct weft_gpu *gpu = any_open_gpu(hmem);

	region->context = hmem->ops->pin(gpu, region->base, region->size) ? NULL : gpu;
	return 0;
}

static void unpin_region(void *context, struct weft_pool_region *region)
{
	struct weft_hmem *hmem = context;

	if (region->context)
		hmem->ops->unpin(region->context, region->base);
}

void weft_pipeline_init_pool(struct weft_pool *stages, struct weft_hmem *hmem,
			     struct weft_trimmer *trimmer)
{
	weft_pool_init(stages, &(struct weft_pool_attr){.name = "stages",
							.entry_size = STAGE_SIZE,
							.alignment = WEFT_CACHE_LINE,
							.region_entries = STAGES_PER_REGION,
							.max_entries = MOST_STAGES,
							.region_added = pin_region,
							.region_released = unpin_region,
							.context = hmem,
							.trimmer = trimmer});
}

int weft_pipeline_open(struct weft_pipeline *pipeline, struct weft_pool *stages,
		       struct weft_pool_set *buffers, const struct weft_iov *buffer, size_t length)
{
	char *stage = weft_pool_get(stages);

	*pipeline = (struct weft_pipeline){
		.hmem = stages->attr.context,
		.buffer = buffer,
		.stage = stage ? stage : weft_pool_set_get(buffers, SMALL_STAGE_SIZE),
		.half = (stage ? STAGE_SIZE : SMALL_STAGE_SIZE) / 2,
		.length = length};
	return pipeline->stage ? 0 : -FI_ENOMEM;
}

static char *place_of(const struct weft_pipeline *pipeline, size_t offset)
{
	return pipeline->stage + offset % (2 * pipeline->half);
}

static int await_copy(struct weft_pipeline *pipeline)
{
	if (pipeline->done == pipeline->started)
		return 0;
	pipeline->done = pipeline->started;
	return weft_hmem_wait(pipeline->hmem, pipeline->buffer);
}

/* The copy before it must be done, since that had the half which the processor turns to next. */
static int start_copy(struct weft_pipeline *pipeline, bool to_device)
{
	size_t offset = pipeline->started,
	       length = weft_min(pipeline->half, pipeline->length - offset);
	char *place = place_of(pipeline, offset);
	int status = await_copy(pipeline);

	if (status)
		return status;
	pipeline->started += length;
	return to_device ? weft_hmem_start_write(pipeline->hmem, pipeline->buffer, offset, place,
						 length)
			 : weft_hmem_start_read(pipeline->hmem, pipeline->buffer, offset, place,
						length);
}

int weft_pipeline_fetch(struct weft_pipeline *pipeline, size_t offset, struct weft_iov *bytes)
{
	int status = 0;

	while (!status && offset >= pipeline->done)
		status = start_copy(pipeline, false);
	weft_iov_single(bytes, place_of(pipeline, offset), pipeline->done - offset);
	return status;
}

int weft_pipeline_store(struct weft_pipeline *pipeline, size_t offset, const void *from,
			size_t length)
{
	int status = 0;

	for (size_t end = offset + length, part; !status && offset < end;
	     from = (const char *)from + part) {
		part = weft_min(end - offset, pipeline->half - offset % pipeline->half);
		memcpy(place_of(pipeline, offset), from, part);
		offset += part;
		if (offset % pipeline->half == 0 || offset == pipeline->length)
			status = start_copy(pipeline, true);
	}
	return status;
}

int weft_pipeline_close(struct weft_pipeline *pipeline)
{
	if (!pipeline->stage)
		return 0;
	int status = await_copy(pipeline);
	weft_pool_put(pipeline->stage);
	pipeline->stage = NULL;
	return status;
}
