/* SPDX-License-Identifier: BSD-2-Clause */
/* A caller's buffer in a few pieces, and copies into and out of it. */
#pragma once

#include <string.h>
#include <sys/uio.h>

#include "weft/base/compiler.h"

#define WEFT_IOV_LIMIT 4

struct weft_iov {
	size_t length; /* The sum of the pieces. */
	uint32_t count;
	union {
		uint8_t gpus[WEFT_IOV_LIMIT]; /* Of each piece, or 0 for host memory; see
						 mem/hmem.h. */
		uint32_t on_device; /* Whether any is. */
	};
	struct iovec iov[WEFT_IOV_LIMIT];
};

/* memcpy that spares a short payload the call. With a length of 0 the pointers may be NULL. */
WEFT_INLINE void weft_copy(void *to, const void *from, size_t length)
{
	const char *source = from;
	char *target = to;

	if (length - 8 <= 8) {
		memcpy(target, source, 8);
		memcpy(target + length - 8, source + length - 8, 8);
	} else if (length - 4 < 4) {
		memcpy(target, source, 4);
		memcpy(target + length - 4, source + length - 4, 4);
	} else if (length) {
		memcpy(target, source, length);
	}
}

static inline void weft_iov_single(struct weft_iov *buffer, const void *base, size_t length)
{
	buffer->length = length;
	buffer->count = 1;
	buffer->on_device = false;
	buffer->iov[0] = (struct iovec){(void *)base, length};
}

/* Returns -FI_EINVAL for too many pieces, and -FI_EMSGSIZE if their sum overflows. */
int weft_iov_init(struct weft_iov *buffer, const struct iovec *iov, size_t count);

/* The index of the piece that holds the byte at *offset, which becomes relative to that piece. */
size_t weft_iov_seek(const struct weft_iov *buffer, size_t *offset);

/* The part of the vector from `offset` on, at most `length` bytes of it, without empty pieces. */
void weft_iov_slice(const struct weft_iov *buffer, size_t offset, size_t length,
		    struct weft_iov *slice);

/* Both copies are for host memory, and stop at the end of the vector. */
void weft_iov_read(const struct weft_iov *buffer, size_t offset, void *to, size_t length);
void weft_iov_write(const struct weft_iov *buffer, size_t offset, const void *from, size_t length);
