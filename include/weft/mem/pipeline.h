/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Carries a device buffer through *stages* of host memory, in order. While the processor moves
 * packets out of or into one stage, the driver copies others.
 */
#pragma once

#include "weft/mem/hmem.h"
#include "weft/mem/pool_set.h"

/* It starts zeroed. */
struct weft_pipeline {
	const struct weft_iov *buffer; /* NULL unless it is open. */
	struct weft_pool *pinned;
	struct weft_pool_set *plain;
	struct weft_list stages;
	size_t length, staged; /* The second is where the last stage ends. */
};

/* A worker's pinned stages. Without device memory, the pool is never used. */
void weft_pipeline_init_pool(struct weft_pool *pinned, struct weft_hmem *hmem,
			     struct weft_trimmer *trimmer);

/* For the first `length` bytes. If all stages are in use, it makes do with a small plain buffer. */
void weft_pipeline_open(struct weft_pipeline *pipeline, struct weft_pool *pinned,
			struct weft_pool_set *plain, const struct weft_iov *buffer, size_t length);

/*
 * Gives the bytes from the offset on, which stay until a later offset is asked for. It returns
 * -FI_EAGAIN while they are on their way.
 */
int weft_pipeline_fetch(struct weft_pipeline *pipeline, size_t offset, struct weft_iov *bytes);

/* Packets cannot be held back, so this waits for the driver if the stages run out. */
int weft_pipeline_store(struct weft_pipeline *pipeline, size_t offset, const void *from,
			size_t length);

/* After the last store. It returns -FI_EAGAIN until all is in the buffer. */
int weft_pipeline_drain(struct weft_pipeline *pipeline);

/* Waits for the copies that are left. It need not be open. */
void weft_pipeline_close(struct weft_pipeline *pipeline);
