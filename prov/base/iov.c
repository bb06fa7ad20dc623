/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/iov.h"

#include "weft/base/log.h"

WEFT_HOT int weft_iov_init(struct weft_iov *buffer, const struct iovec *iov, size_t count)
{
	if (count > WEFT_IOV_LIMIT)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_DATA,
				   "%zu buffers exceed the iov_limit of %d", count, WEFT_IOV_LIMIT);
	weft_iov_single(buffer, NULL, 0);
	for (size_t i = 0; i < count; i++) {
		buffer->iov[i] = iov[i];
		if (__builtin_add_overflow(buffer->length, iov[i].iov_len, &buffer->length))
			return weft_refuse(FI_EMSGSIZE, FI_LOG_EP_DATA,
					   "the buffers' lengths overflow");
	}
	buffer->count = (uint32_t)weft_max(count, 1);
	return 0;
}

size_t weft_iov_seek(const struct weft_iov *buffer, size_t *offset)
{
	size_t index = 0;

	for (; index < buffer->count && *offset >= buffer->iov[index].iov_len; index++)
		*offset -= buffer->iov[index].iov_len;
	return index;
}

void weft_iov_slice(const struct weft_iov *buffer, size_t offset, size_t length,
		    struct weft_iov *slice)
{
	slice->length = 0;
	slice->count = 0;
	slice->on_device = false;
	for (size_t i = weft_iov_seek(buffer, &offset); i < buffer->count; i++, offset = 0) {
		size_t part = weft_min(buffer->iov[i].iov_len - offset, length - slice->length);

		if (!part)
			continue;
		slice->gpus[slice->count] = buffer->gpus[i];
		slice->iov[slice->count++] =
			(struct iovec){(char *)buffer->iov[i].iov_base + offset, part};
		slice->length += part;
	}
}

void weft_iov_read(const struct weft_iov *buffer, size_t offset, void *to, size_t length)
{
	char *target = to;

	for (size_t i = weft_iov_seek(buffer, &offset); length && i < buffer->count;
	     i++, offset = 0) {
		size_t part = weft_min(buffer->iov[i].iov_len - offset, length);

		weft_copy(target, (char *)buffer->iov[i].iov_base + offset, part);
		target += part;
		length -= part;
	}
}

void weft_iov_write(const struct weft_iov *buffer, size_t offset, const void *from, size_t length)
{
	const char *source = from;

	for (size_t i = weft_iov_seek(buffer, &offset); length && i < buffer->count;
	     i++, offset = 0) {
		size_t part = weft_min(buffer->iov[i].iov_len - offset, length);

		weft_copy((char *)buffer->iov[i].iov_base + offset, source, part);
		source += part;
		length -= part;
	}
}
