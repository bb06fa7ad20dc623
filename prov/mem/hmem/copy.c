/* SPDX-License-Identifier: BSD-2-Clause */
/* Copies of device memory: by the driver, by the program's override, or by a NIC. */
#include "weft/base/log.h"
#include "weft/mem/hmem.h"
#include "weft/mem/sealed.h"

struct job {
	struct weft_hmem *hmem;
	enum weft_gpu_stream stream;
	bool to_buffer;
	struct weft_gpu
		*gpu; /* The first that has a piece does all, so there is one to wait for. */
};

static int copy_by_override(const struct job *job, const struct weft_gpu *gpu,
			    const struct iovec *piece, void *host)
{
	const struct fi_hmem_override_ops *calls = &job->hmem->override;
	enum fi_hmem_iface iface = job->hmem->ops->iface;
	uint64_t device = (uint64_t)gpu->ordinal;
	ssize_t copied = job->to_buffer ? calls->copy_to_hmem_iov(iface, device, piece, 1, 0, host,
								  piece->iov_len)
					: calls->copy_from_hmem_iov(host, piece->iov_len, iface,
								    device, piece, 1, 0);

	if (copied == (ssize_t)piece->iov_len)
		return 0;
	weft_alert(FI_LOG_MR, "the application's own copy of %zu bytes of device memory gave %zd",
		   piece->iov_len, copied);
	return -FI_EIO;
}

static int start_piece(struct job *job, uint8_t number, const struct iovec *piece, void *host)
{
	struct weft_hmem *hmem = job->hmem;
	void *to = job->to_buffer ? piece->iov_base : host;
	void *from = job->to_buffer ? host : piece->iov_base;

	if (number == WEFT_HOST) {
		memcpy(to, from, piece->iov_len);
		return 0;
	}
	if (weft_hmem_is_sealed(hmem, number))
		return weft_sealed_copy(hmem->memory, piece, host, job->to_buffer);
	if (hmem->override.size)
		return copy_by_override(job, weft_hmem_gpu(hmem, number), piece, host);
	if (!job->gpu)
		job->gpu = weft_hmem_gpu(hmem, number);
	return hmem->ops->copy(job->gpu, job->stream, to, from, piece->iov_len);
}

/* Leaves the job to the DMA, if there is one and all is well. Otherwise it waits. */
static int hand_over(const struct job *job, struct weft_dma *dma, int status)
{
	const struct weft_gpu_ops *ops = job->hmem->ops;

	if (!job->gpu)
		return status;
	if (dma && !status && !ops->mark(job->gpu, &dma->event)) {
		dma->stamp = weft_gpu_stamp(job->gpu);
		return 0;
	}
	return ops->wait(job->gpu, job->stream) ? -FI_EIO : status;
}

static int run(struct weft_hmem *hmem, struct weft_dma *dma, const struct weft_iov *buffer,
	       size_t offset, char *host, size_t length, bool to_buffer)
{
	struct job job = {hmem, dma ? WEFT_LONG_COPIES : WEFT_SHORT_COPIES, to_buffer, NULL};
	struct weft_iov slice;
	int status = 0;

	weft_iov_slice(buffer, offset, length, &slice);
	for (size_t i = 0; !status && i < slice.count; host += slice.iov[i++].iov_len)
		status = start_piece(&job, slice.gpus[i], &slice.iov[i], host);
	return hand_over(&job, dma, status);
}

int weft_hmem_read(struct weft_hmem *hmem, const struct weft_iov *buffer, size_t offset, void *to,
		   size_t length)
{
	return run(hmem, NULL, buffer, offset, to, length, false);
}

int weft_hmem_write(struct weft_hmem *hmem, const struct weft_iov *buffer, size_t offset,
		    const void *from, size_t length)
{
	return run(hmem, NULL, buffer, offset, (void *)from, length, true);
}

int weft_dma_start_read(struct weft_hmem *hmem, struct weft_dma *dma, const struct weft_iov *buffer,
			size_t offset, void *to, size_t length)
{
	return run(hmem, dma, buffer, offset, to, length, false);
}

int weft_dma_start_write(struct weft_hmem *hmem, struct weft_dma *dma,
			 const struct weft_iov *buffer, size_t offset, const void *from,
			 size_t length)
{
	return run(hmem, dma, buffer, offset, (void *)from, length, true);
}

int weft_dma_start_fill(struct weft_hmem *hmem, struct weft_dma *dma, const struct weft_iov *buffer,
			const char *from)
{
	struct job job = {hmem, WEFT_LONG_COPIES, true, weft_hmem_gpu_of(hmem, buffer)};
	int status = 0;

	for (size_t i = 0; !status && i < buffer->count; from += buffer->iov[i++].iov_len)
		status = hmem->ops->copy(job.gpu, job.stream, buffer->iov[i].iov_base, from,
					 buffer->iov[i].iov_len);
	return hand_over(&job, dma, status);
}

int weft_dma_await(struct weft_hmem *hmem, struct weft_dma *dma, bool blocks)
{
	if (!dma->event)
		return 0;
	int status = weft_hmem_has_kept(hmem, dma->stamp)
			     ? hmem->ops->await(dma->stamp.gpu, dma->event, blocks)
			     : weft_refuse(FI_EIO, FI_LOG_MR, "a GPU was reset during a copy");
	if (status != -FI_EAGAIN)
		dma->event = NULL;
	return status;
}

/* No GPU that needs a flush has sealed memory. */
int weft_hmem_flush(struct weft_hmem *hmem, const struct weft_iov *buffer)
{
	int status = 0;

	for (size_t i = 0; i < buffer->count; i++) {
		uint8_t number = buffer->gpus[i];

		if (number == WEFT_HOST || number == WEFT_FOREIGN ||
		    memchr(buffer->gpus, number, i))
			continue;
		struct weft_gpu *gpu = weft_hmem_gpu(hmem, number);
		if (gpu->traits.needs_flush && hmem->ops->flush(gpu))
			status = -FI_EIO;
	}
	return status;
}
