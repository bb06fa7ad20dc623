/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/vector.h"

#include "weft/log.h"

int weft_vector_init(struct weft_vector *vector, const struct iovec *iov, size_t count)
{
	if (count > WEFT_IOV_LIMIT)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_DATA,
				   "%zu buffers exceed the iov_limit of %d", count, WEFT_IOV_LIMIT);
	weft_vector_single(vector, NULL, 0);
	for (size_t i = 0; i < count; i++) {
		vector->iov[i] = iov[i];
		if (__builtin_add_overflow(vector->length, iov[i].iov_len, &vector->length))
			return weft_refuse(FI_EMSGSIZE, FI_LOG_EP_DATA,
					   "the buffers' lengths overflow");
	}
	vector->count = weft_max(count, 1);
	return 0;
}

size_t weft_vector_seek(const struct weft_vector *vector, size_t *offset)
{
	size_t index = 0;

	for (; index < vector->count && *offset >= vector->iov[index].iov_len; index++)
		*offset -= vector->iov[index].iov_len;
	return index;
}

void weft_vector_slice(const struct weft_vector *vector, size_t offset, size_t length,
		       struct weft_vector *slice)
{
	slice->length = 0;
	slice->count = 0;
	for (size_t i = weft_vector_seek(vector, &offset); i < vector->count; i++, offset = 0) {
		size_t part = weft_min(vector->iov[i].iov_len - offset, length - slice->length);

		if (!part)
			continue;
		slice->iov[slice->count++] =
			(struct iovec){(char *)vector->iov[i].iov_base + offset, part};
		slice->length += part;
	}
}

void weft_vector_read(const struct weft_vector *vector, size_t offset, void *to, size_t length)
{
	struct weft_vector slice;
	char *target = to;

	weft_vector_slice(vector, offset, length, &slice);
	for (size_t i = 0; i < slice.count; target += slice.iov[i++].iov_len)
		memcpy(target, slice.iov[i].iov_base, slice.iov[i].iov_len);
}

void weft_vector_write(const struct weft_vector *vector, size_t offset, const void *from,
		       size_t length)
{
	struct weft_vector slice;
	const char *source = from;

	weft_vector_slice(vector, offset, length, &slice);
	for (size_t i = 0; i < slice.count; source += slice.iov[i++].iov_len)
		memcpy(slice.iov[i].iov_base, source, slice.iov[i].iov_len);
}
