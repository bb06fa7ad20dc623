/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/core/wire.h"

#include "weft/core/crypto.h"

#define BUFFER_HEAD offsetof(struct weft_wire_buffer, iov)

size_t weft_wire_encode_buffer(const struct weft_remote_buffer *buffer,
			       struct weft_wire_buffer *wire)
{
	wire->handle = buffer->handle;
	wire->length = buffer->length;
	wire->will_stream = buffer->will_stream;
	wire->is_pushed = buffer->is_pushed;
	wire->revocable = buffer->revocable;
	wire->is_ipc = buffer->is_ipc;
	for (size_t i = 0; i < buffer->pieces.count; i++) {
		const struct iovec *piece = &buffer->pieces.iov[i];

		wire->iov[i] = (struct weft_wire_piece){{.address = (uintptr_t)piece->iov_base},
							piece->iov_len};
		if (!buffer->is_ipc)
			memcpy(wire->iov[i].start.keys, buffer->keys[i], sizeof(*buffer->keys));
	}
	if (!buffer->is_ipc)
		return BUFFER_HEAD + buffer->pieces.count * sizeof(*wire->iov);
	wire->ipc.allocation = buffer->ipc;
	return BUFFER_HEAD + sizeof(wire->ipc);
}

static bool decode_pieces(const struct weft_wire_buffer *wire, size_t count,
			  struct weft_remote_buffer *buffer)
{
	struct weft_iov *pieces = &buffer->pieces;

	pieces->count = (uint32_t)count;
	pieces->on_device = false;
	pieces->length = 0;
	for (size_t i = 0; i < count; i++) {
		const struct weft_wire_piece *piece = &wire->iov[i];

		if (piece->length > UINT64_MAX - piece->start.address ||
		    __builtin_add_overflow(pieces->length, piece->length, &pieces->length))
			return false;
		pieces->iov[i] =
			(struct iovec){(void *)(uintptr_t)piece->start.address, piece->length};
		memcpy(buffer->keys[i], piece->start.keys, sizeof(*buffer->keys));
	}
	return !count || pieces->length == buffer->length;
}

bool weft_wire_decode_buffer(const void *payload, size_t length, struct weft_remote_buffer *buffer)
{
	struct weft_wire_buffer wire;

	if (length < BUFFER_HEAD || length > sizeof(wire))
		return false;
	memcpy(&wire, payload, length);
	length -= BUFFER_HEAD;
	buffer->handle = wire.handle;
	buffer->length = wire.length;
	buffer->will_stream = wire.will_stream;
	buffer->is_pushed = wire.is_pushed;
	buffer->revocable = wire.revocable;
	buffer->is_ipc = wire.is_ipc;
	buffer->leased_until_ms = 0;
	if (!wire.is_ipc)
		return length % sizeof(*wire.iov) == 0 &&
		       decode_pieces(&wire, length / sizeof(*wire.iov), buffer);
	if (length != sizeof(wire.ipc) || !decode_pieces(&wire, 1, buffer))
		return false;
	buffer->ipc = wire.ipc.allocation;
	return true;
}

_Static_assert(sizeof(struct weft_veil) == WEFT_MAC_SIZE, "a veil is one digest");

bool weft_wire_veil(const struct weft_key_entry *entry, uint64_t key, struct weft_veil *veil)
{
	const uint64_t secret[] = {key, entry->origin}, text[] = {entry->length, entry->access};

	if (!weft_hmac(secret, sizeof(secret), text, sizeof(text), veil))
		return false;
	veil->key_digest |= 1;
	return true;
}

void weft_wire_apply_veil(struct weft_nic_address *start, const struct weft_veil *veil)
{
	start->address ^= veil->mask.address;
	for (size_t rail = 0; rail < WEFT_MAX_RAILS; rail++)
		start->keys[rail] ^= veil->mask.keys[rail];
}

static const struct weft_failure refusals[] = {
	{0, WEFT_CAUSE_NONE},
	{FI_EACCES, WEFT_CAUSE_WRONG_KEY},
	{FI_EACCES, WEFT_CAUSE_NOT_PERMITTED},
	{FI_EACCES, WEFT_CAUSE_OUT_OF_RANGE},
	{FI_EACCES, WEFT_CAUSE_REGION_CLOSED},
	{FI_ECANCELED, WEFT_CAUSE_CANCELED},
	{FI_ECONNRESET, WEFT_CAUSE_PEER_CLOSED},
	{FI_EREMOTEIO, WEFT_CAUSE_GPU},
	{FI_EREMOTEIO, WEFT_CAUSE_RESOURCES}, /* The last also stands for every other cause. */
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

void weft_hello_set_data(struct weft_hello *hello, const void *data, size_t length)
{
	memset(hello->data, 0, sizeof(hello->data));
	length = data ? weft_min(length, sizeof(hello->data)) : 0;
	hello->data_length = (uint8_t)length;
	weft_copy(hello->data, data, length);
}

void weft_wire_encode_hello(const struct weft_hello *hello, struct weft_private_data *private_data)
{
	struct weft_hello stamped = *hello;

	stamped.magic = WEFT_WIRE_MAGIC;
	stamped.version = WEFT_WIRE_VERSION;
	private_data->length = sizeof(stamped);
	memcpy(private_data->bytes, &stamped, sizeof(stamped));
}

bool weft_wire_decode_hello(const struct weft_private_data *private_data, struct weft_hello *hello)
{
	memset(hello, 0, sizeof(*hello));
	memcpy(hello, private_data->bytes, private_data->length);
	if (hello->magic != WEFT_WIRE_MAGIC)
		return false;
	return hello->version != WEFT_WIRE_VERSION || (private_data->length == sizeof(*hello) &&
						       hello->data_length <= sizeof(hello->data));
}
