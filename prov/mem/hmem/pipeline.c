/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/mem/pipeline.h"

#include <rdma/fi_errno.h>
#include <stdalign.h>
#include <stdlib.h>

/* A stage takes about as long to copy as the copy takes to start. */
#define STAGE_SIZE (128 * WEFT_KIB)
#define SMALL_STAGE_SIZE (16 * WEFT_KIB)
#define STAGES_PER_REGION 4
#define MOST_STAGES 128

struct stage {
	struct weft_list node;
	struct weft_dma dma;
	size_t start, end; /* In the buffer. */
	alignas(WEFT_CACHE_LINE) char bytes[];
};

/* Pinned memory serves every device. */
static struct weft_gpu *any_live_gpu(struct weft_hmem *hmem)
{
	for (struct weft_gpu *gpu = hmem->gpus; gpu < hmem->gpus + WEFT_MAX_GPUS; gpu++)
		if (gpu->life && !hmem->forbids_driver && hmem->ops->is_alive(gpu))
			return gpu;
	return NULL;
}

/* Copies also work without, though they then hardly overlap with anything. */
static int pin_region(void *context, struct weft_pool_region *region)
{
	struct weft_hmem *hmem = context;
	struct weft_gpu *gpu = any_live_gpu(hmem);
	struct weft_gpu_stamp *pin = gpu ? malloc(sizeof(*pin)) : NULL;

	region->context = NULL;
	if (pin && !hmem->ops->pin(gpu, region->base, region->size)) {
		*pin = weft_gpu_stamp(gpu);
		region->context = pin;
	} else {
		free(pin);
	}
	return 0;
}

static void unpin_region(void *context, struct weft_pool_region *region)
{
	struct weft_hmem *hmem = context;
	struct weft_gpu_stamp *pin = region->context;

	if (pin && weft_hmem_has_kept(hmem, *pin))
		hmem->ops->unpin(pin->gpu, region->base);
	free(pin);
}

void weft_pipeline_init_pool(struct weft_pool *pinned, struct weft_hmem *hmem,
			     struct weft_trimmer *trimmer)
{
	weft_pool_init(pinned, &(struct weft_pool_attr){.name = "stages",
							.entry_size = STAGE_SIZE,
							.alignment = WEFT_CACHE_LINE,
							.region_entries = STAGES_PER_REGION,
							.max_entries = MOST_STAGES,
							.region_added = pin_region,
							.region_released = unpin_region,
							.context = hmem,
							.trimmer = trimmer});
}

void weft_pipeline_open(struct weft_pipeline *pipeline, struct weft_pool *pinned,
			struct weft_pool_set *plain, const struct weft_iov *buffer, size_t length)
{
	*pipeline = (struct weft_pipeline){buffer, pinned, plain, .length = length};
	weft_list_init(&pipeline->stages);
}

static struct weft_hmem *hmem_of(const struct weft_pipeline *pipeline)
{
	return pipeline->pinned->attr.context;
}

static struct stage *oldest(const struct weft_pipeline *pipeline)
{
	return WEFT_LIST_FIRST(&pipeline->stages, struct stage, node);
}

static struct stage *newest(const struct weft_pipeline *pipeline)
{
	return WEFT_CONTAINER(pipeline->stages.prev, struct stage, node);
}

/* NULL if there is none to be had. */
static struct stage *add_stage(struct weft_pipeline *pipeline)
{
	struct stage *stage = weft_pool_get(pipeline->pinned);
	size_t room = (stage ? STAGE_SIZE : SMALL_STAGE_SIZE) - sizeof(*stage);

	if (!stage && !oldest(pipeline))
		stage = weft_pool_set_get(pipeline->plain, SMALL_STAGE_SIZE);
	if (!stage)
		return NULL;
	*stage = (struct stage){.start = pipeline->staged,
				.end = weft_min(pipeline->staged + room, pipeline->length)};
	pipeline->staged = stage->end;
	weft_list_append(&pipeline->stages, &stage->node);
	return stage;
}

static int retire_oldest(struct weft_pipeline *pipeline, bool blocks)
{
	struct stage *stage = oldest(pipeline);
	int status = weft_dma_await(hmem_of(pipeline), &stage->dma, blocks);

	if (status != -FI_EAGAIN) {
		weft_list_remove(&stage->node);
		weft_pool_put(stage);
	}
	return status;
}

static bool has_two_stages(const struct weft_pipeline *pipeline)
{
	return oldest(pipeline) && oldest(pipeline) != newest(pipeline);
}

static int read_ahead(struct weft_pipeline *pipeline)
{
	struct stage *stage;
	int status = 0;

	while (!status && pipeline->staged < pipeline->length && !has_two_stages(pipeline) &&
	       (stage = add_stage(pipeline)))
		status = weft_dma_start_read(hmem_of(pipeline), &stage->dma, pipeline->buffer,
					     stage->start, stage->bytes, stage->end - stage->start);
	return status;
}

int weft_pipeline_fetch(struct weft_pipeline *pipeline, size_t offset, struct weft_iov *bytes)
{
	if (oldest(pipeline) && offset == oldest(pipeline)->end)
		retire_oldest(pipeline, true);
	int status = read_ahead(pipeline);
	struct stage *stage = oldest(pipeline);

	if (status || !stage)
		return status ? status : -FI_ENOMEM;
	weft_iov_single(bytes, stage->bytes + (offset - stage->start), stage->end - offset);
	return weft_dma_await(hmem_of(pipeline), &stage->dma, false);
}

int weft_pipeline_drain(struct weft_pipeline *pipeline)
{
	int status = 0;

	while (!status && oldest(pipeline))
		status = retire_oldest(pipeline, false);
	return status;
}

static int make_room(struct weft_pipeline *pipeline)
{
	int status = weft_pipeline_drain(pipeline);

	if (status == -FI_EAGAIN)
		status = 0;
	while (!status && !add_stage(pipeline))
		status = oldest(pipeline) ? retire_oldest(pipeline, true) : -FI_ENOMEM;
	return status;
}

int weft_pipeline_store(struct weft_pipeline *pipeline, size_t offset, const void *from,
			size_t length)
{
	int status = 0;

	for (size_t end = offset + length, part; !status && offset < end;
	     from = (const char *)from + part) {
		if (offset == pipeline->staged && (status = make_room(pipeline)))
			break;
		struct stage *stage = newest(pipeline);
		part = weft_min(end, stage->end) - offset;
		memcpy(stage->bytes + (offset - stage->start), from, part);
		offset += part;
		if (offset == stage->end)
			status = weft_dma_start_write(hmem_of(pipeline), &stage->dma,
						      pipeline->buffer, stage->start, stage->bytes,
						      stage->end - stage->start);
	}
	return status;
}

void weft_pipeline_close(struct weft_pipeline *pipeline)
{
	while (pipeline->buffer && oldest(pipeline))
		retire_oldest(pipeline, true);
	pipeline->buffer = NULL;
}
