/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds the driver, and opens each GPU when its memory is first seen. */
#include "weft/mem/hmem.h"

#include <stdlib.h>

#include "weft/base/log.h"
#include "weft/base/parse.h"

static const struct weft_gpu_ops *const kinds[] = {&weft_cuda_ops};

const struct weft_gpu_ops *weft_hmem_discover(const char **fault)
{
	for (size_t i = 0; i < WEFT_COUNT(kinds); i++)
		if (!(*fault = kinds[i]->load()))
			return kinds[i];
	return NULL;
}

/* The variable is libfabric's, which has no call to read it with. */
static int read_p2p_variable(bool *allows_p2p)
{
	const char *text = getenv("FI_HMEM_DISABLE_P2P");
	uint64_t disabled = false;

	if (text && *text && !weft_parse_switch(weft_span_of(text), &disabled)) {
		weft_tell(FI_LOG_WARN, FI_LOG_CORE,
			  "FI_HMEM_DISABLE_P2P is \"%s\", but must be yes or no", text);
		return -FI_EINVAL;
	}
	*allows_p2p = !disabled;
	return 0;
}

int weft_hmem_open(bool needs_descriptors, struct weft_hmem **result)
{
	const char *fault;
	bool allows_p2p;
	int status = read_p2p_variable(&allows_p2p);
	struct weft_hmem *hmem = status ? NULL : calloc(1, sizeof(*hmem));

	if (!hmem)
		return status ? status : -FI_ENOMEM;
	hmem->ops = weft_hmem_discover(&fault);
	hmem->needs_descriptors = needs_descriptors;
	hmem->allows_p2p = allows_p2p;
	pthread_mutex_init(&hmem->mutex, NULL);
	*result = hmem;
	return 0;
}

void weft_hmem_close(struct weft_hmem *hmem)
{
	if (!hmem)
		return;
	for (struct weft_gpu *gpu = hmem->gpus; gpu < hmem->gpus + WEFT_MAX_GPUS; gpu++)
		if (gpu->life)
			hmem->ops->close(gpu);
	pthread_mutex_destroy(&hmem->mutex);
	free(hmem);
}

static bool is_open(const struct weft_hmem *hmem, const struct weft_gpu *gpu)
{
	return gpu->life && hmem->ops->is_alive(gpu);
}

static int open_gpu(struct weft_hmem *hmem, const struct weft_allocation *allocation)
{
	struct weft_gpu *gpu = weft_hmem_gpu(hmem, allocation->gpu);
	int status = 0;

	pthread_mutex_lock(&hmem->mutex);
	if (gpu->life && !is_open(hmem, gpu))
		hmem->ops->close(gpu);
	if (!gpu->life) {
		gpu->ordinal = allocation->gpu - 1;
		status = hmem->ops->open(gpu, allocation);
	}
	pthread_mutex_unlock(&hmem->mutex);
	return status;
}

int weft_hmem_locate(struct weft_hmem *hmem, const void *address,
		     struct weft_allocation *allocation)
{
	*allocation = (struct weft_allocation){0};
	if (!hmem->ops)
		return 0;
	int status = hmem->ops->locate(address, allocation);
	if (status || allocation->gpu == WEFT_HOST)
		return status;
	struct weft_gpu *gpu = weft_hmem_gpu(hmem, allocation->gpu);
	if (!is_open(hmem, gpu))
		status = open_gpu(hmem, allocation);
	return status || allocation->syncs || gpu->syncs_all ? status
							     : hmem->ops->make_sync(gpu, address);
}
