/* SPDX-License-Identifier: BSD-2-Clause */
#include "wire.h"

#define BUFFER_HEAD offsetof(struct weft_wire_buffer, spans)

size_t weft_wire_encode_buffer(const struct weft_remote_buffer *buffer,
			       struct weft_wire_buffer *wire)
{
	wire->handle = buffer->handle;
	wire->length = buffer->length;
	wire->will_stream = buffer->will_stream;
	for (size_t i = 0; i < buffer->vector.count; i++)
		wire->spans[i] = (struct weft_span){(uintptr_t)buffer->vector.iov[i].iov_base,
						    buffer->vector.iov[i].iov_len, buffer->keys[i]};
	return BUFFER_HEAD + buffer->vector.count * sizeof(struct weft_span);
}

bool weft_wire_decode_buffer(const void *payload, size_t length, struct weft_remote_buffer *buffer)
{
	struct weft_vector *vector = &buffer->vector;
	struct weft_wire_buffer wire;

	if (length < BUFFER_HEAD || length > sizeof(wire) ||
	    (length - BUFFER_HEAD) % sizeof(*wire.spans))
		return false;
	memcpy(&wire, payload, length);
	buffer->handle = wire.handle;
	buffer->length = wire.length;
	buffer->will_stream = wire.will_stream;
	vector->count = (length - BUFFER_HEAD) / sizeof(*wire.spans);
	vector->length = 0;
	for (size_t i = 0; i < vector->count; i++) {
		const struct weft_span *span = &wire.spans[i];

		if (span->length > UINT64_MAX - span->address ||
		    __builtin_add_overflow(vector->length, span->length, &vector->length))
			return false;
		vector->iov[i] = (struct iovec){(void *)(uintptr_t)span->address, span->length};
		buffer->keys[i] = (uint32_t)span->key;
	}
	return !vector->count || vector->length == buffer->length;
}

static const struct weft_failure refusals[] = {
	{0, WEFT_CAUSE_NONE},
	{FI_EACCES, WEFT_CAUSE_WRONG_KEY},
	{FI_EACCES, WEFT_CAUSE_NOT_PERMITTED},
	{FI_EACCES, WEFT_CAUSE_OUT_OF_RANGE},
	{FI_EREMOTEIO, WEFT_CAUSE_RESOURCES},
};

uint64_t weft_wire_encode_refusal(enum weft_cause cause)
{
	uint64_t refusal = 0;

	while (refusal + 1 < WEFT_COUNT(refusals) && refusals[refusal].cause != cause)
		refusal++;
	return refusal;
}

bool weft_wire_decode_refusal(uint64_t refusal, struct weft_failure *failure)
{
	if (refusal >= WEFT_COUNT(refusals))
		return false;
	*failure = refusals[refusal];
	return true;
}

void weft_wire_encode_hello(const struct weft_hello *hello, struct weft_greeting *greeting)
{
	struct weft_hello stamped = *hello;

	stamped.magic = WEFT_WIRE_MAGIC;
	stamped.version = WEFT_WIRE_VERSION;
	greeting->length = sizeof(stamped);
	memcpy(greeting->bytes, &stamped, sizeof(stamped));
}

bool weft_wire_decode_hello(const struct weft_greeting *greeting, struct weft_hello *hello)
{
	memset(hello, 0, sizeof(*hello));
	memcpy(hello, greeting->bytes, greeting->length);
	if (hello->magic != WEFT_WIRE_MAGIC)
		return false;
	return hello->version != WEFT_WIRE_VERSION ||
	       (greeting->length == sizeof(*hello) && hello->data_length <= sizeof(hello->data));
}
