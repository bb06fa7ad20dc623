/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/mem/hmem.h"

#include <stdlib.h>

#include "weft/base/log.h"
#include "weft/base/parse.h"

static const struct weft_gpu_ops *const kinds[] = {&weft_cuda_ops};

const struct weft_gpu_ops *weft_hmem_discover(int *gpu_count, const char **fault)
{
	for (size_t i = 0; i < WEFT_COUNT(kinds); i++) {
		*gpu_count = (int)weft_min((size_t)kinds[i]->load(fault), WEFT_MAX_GPUS);
		if (*gpu_count)
			return kinds[i];
	}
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
	int count;
	const struct weft_gpu_ops *ops = weft_hmem_discover(&count, &fault);
	int status = ops ? read_p2p_variable(&allows_p2p)
			 : weft_refuse(FI_EINVAL, FI_LOG_DOMAIN, "no FI_HMEM: %s", fault);
	struct weft_hmem *hmem =
		status ? NULL : calloc(1, sizeof(*hmem) + (size_t)count * sizeof(*hmem->gpus));

	if (!hmem)
		return status ? status : -FI_ENOMEM;
	hmem->ops = ops;
	hmem->needs_descriptors = needs_descriptors;
	hmem->allows_p2p = allows_p2p;
	hmem->gpu_count = count;
	pthread_mutex_init(&hmem->mutex, NULL);
	for (int i = 0; i < count; i++)
		hmem->gpus[i].ordinal = i;
	*result = hmem;
	return 0;
}

void weft_hmem_close(struct weft_hmem *hmem)
{
	if (!hmem)
		return;
	for (int i = 0; i < hmem->gpu_count; i++)
		if (hmem->gpus[i].is_open)
			hmem->ops->close(&hmem->gpus[i]);
	pthread_mutex_destroy(&hmem->mutex);
	free(hmem);
}

/* A context takes much of a device's memory, so only those that the application uses are opened. */
static int open_gpu(struct weft_hmem *hmem, struct weft_gpu *gpu)
{
	pthread_mutex_lock(&hmem->mutex);
	int status = gpu->is_open ? 0 : hmem->ops->open(gpu);
	gpu->is_open = !status;
	pthread_mutex_unlock(&hmem->mutex);
	return status;
}

int weft_hmem_locate(struct weft_hmem *hmem, const void *address,
		     struct weft_allocation *allocation)
{
	int status = hmem->ops->locate(address, allocation);

	if (status || allocation->gpu == WEFT_HOST)
		return status;
	struct weft_gpu *gpu = weft_hmem_gpu(hmem, allocation->gpu);
	return gpu->is_open ? 0 : open_gpu(hmem, gpu);
}

static int copy_by_override(const struct weft_hmem *hmem, const struct weft_gpu *gpu,
			    const struct iovec *piece, void *host, bool to_device)
{
	const struct fi_hmem_override_ops *calls = &hmem->override;
	enum fi_hmem_iface iface = hmem->ops->iface;
	uint64_t device = (uint64_t)gpu->ordinal;
	ssize_t copied = to_device ? calls->copy_to_hmem_iov(iface, device, piece, 1, 0, host,
							     piece->iov_len)
				   : calls->copy_from_hmem_iov(host, piece->iov_len, iface, device,
							       piece, 1, 0);

	if (copied == (ssize_t)piece->iov_len)
		return 0;
	weft_alert(FI_LOG_MR, "the application's own copy of %zu bytes of device memory gave %zd",
		   piece->iov_len, copied);
	return -FI_EIO;
}

static int start_piece(struct weft_hmem *hmem, uint8_t number, const struct iovec *piece,
		       void *host, bool to_piece)
{
	void *to = to_piece ? piece->iov_base : host, *from = to_piece ? host : piece->iov_base;

	if (number == WEFT_HOST) {
		memcpy(to, from, piece->iov_len);
		return 0;
	}
	struct weft_gpu *gpu = weft_hmem_gpu(hmem, number);
	return hmem->override.size ? copy_by_override(hmem, gpu, piece, host, to_piece)
				   : hmem->ops->copy(gpu, to, from, piece->iov_len);
}

static int start(struct weft_hmem *hmem, const struct weft_iov *buffer, size_t offset, char *host,
		 size_t length, bool to_buffer)
{
	struct weft_iov slice;
	int status = 0;

	weft_iov_slice(buffer, offset, length, &slice);
	for (size_t i = 0; !status && i < slice.count; host += slice.iov[i++].iov_len)
		status = start_piece(hmem, slice.gpus[i], &slice.iov[i], host, to_buffer);
	return status;
}

int weft_hmem_start_read(struct weft_hmem *hmem, const struct weft_iov *buffer, size_t offset,
			 void *to, size_t length)
{
	return start(hmem, buffer, offset, to, length, false);
}

int weft_hmem_start_write(struct weft_hmem *hmem, const struct weft_iov *buffer, size_t offset,
			  const void *from, size_t length)
{
	return start(hmem, buffer, offset, (void *)from, length, true);
}

/* Calls once for each GPU that the buffer is on, whatever fails. */
static int for_each_gpu(struct weft_hmem *hmem, const struct weft_iov *buffer,
			int (*call)(struct weft_gpu *gpu), bool only_if_it_needs_flush)
{
	int status = 0;

	for (size_t i = 0; i < buffer->count; i++) {
		uint8_t number = buffer->gpus[i];

		if (number == WEFT_HOST || memchr(buffer->gpus, number, i))
			continue;
		struct weft_gpu *gpu = weft_hmem_gpu(hmem, number);
		if ((gpu->needs_flush || !only_if_it_needs_flush) && call(gpu))
			status = -FI_EIO;
	}
	return status;
}

int weft_hmem_wait(struct weft_hmem *hmem, const struct weft_iov *buffer)
{
	return for_each_gpu(hmem, buffer, hmem->ops->wait, false);
}

int weft_hmem_flush(struct weft_hmem *hmem, const struct weft_iov *buffer)
{
	return for_each_gpu(hmem, buffer, hmem->ops->flush, true);
}

int weft_hmem_read(struct weft_hmem *hmem, const struct weft_iov *buffer, size_t offset, void *to,
		   size_t length)
{
	int status = weft_hmem_start_read(hmem, buffer, offset, to, length);

	return weft_hmem_wait(hmem, buffer) ? -FI_EIO : status;
}

int weft_hmem_write(struct weft_hmem *hmem, const struct weft_iov *buffer, size_t offset,
		    const void *from, size_t length)
{
	int status = weft_hmem_start_write(hmem, buffer, offset, from, length);

	return weft_hmem_wait(hmem, buffer) ? -FI_EIO : status;
}
