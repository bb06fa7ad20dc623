/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Carries a device buffer through host memory, in order. Its stage has two halves: while the
 * processor moves packets out of or into one, the driver copies the other.
 */
#pragma once

#include "weft/mem/hmem.h"
#include "weft/mem/pool_set.h"

/* It starts zeroed. */
struct weft_pipeline {
	struct weft_hmem *hmem;
	const struct weft_iov *buffer;
	char *stage; /* NULL unless it is open. */
	size_t half, length;
	size_t started, done; /* The driver's copies, as offsets in the buffer. */
};

/* A worker's pinned stages. Without device memory, the pool is never used. */
void weft_pipeline_init_pool(struct weft_pool *stages, struct weft_hmem *hmem,
			     struct weft_trimmer *trimmer);

/* For the first `length` bytes. If all stages are in use, it makes do with a small plain buffer. */
int weft_pipeline_open(struct weft_pipeline *pipeline, struct weft_pool *stages,
		       struct weft_pool_set *buffers, const struct weft_iov *buffer, size_t length);

/* Gives the bytes from the offset on, which stay until a later offset is asked for. */
int weft_pipeline_fetch(struct weft_pipeline *pipeline, size_t offset, struct weft_iov *bytes);
int weft_pipeline_store(struct weft_pipeline *pipeline, size_t offset, const void *from,
			size_t length);

/* Waits for the last copy. It need not be open. */
int weft_pipeline_close(struct weft_pipeline *pipeline);
