/* SPDX-License-Identifier: BSD-2-Clause */
#include "payload.h"

#include <stdlib.h>
#include <string.h>

#include "../common/gpu.h"
#include "support.h"

/* Beyond this, messages share slots. It keeps registered memory within common limits. */
enum {
	SPREAD_LIMIT = 2 << 20,
	PAGE = 4096,
	LINE = 64
};

static void transfer(const struct payload *payload, void *to, const void *from, size_t length)
{
	if (payload_is_on_gpu(payload) && !gpu_copy(to, from, length))
		fail("cannot copy %zu bytes to or from the GPU", length);
}

void payload_open(struct payload *payload, size_t senders, size_t largest, size_t messages,
		  bool on_gpu)
{
	size_t wanted = clamp(largest * messages, largest, SPREAD_LIMIT);

	*payload = (struct payload){.lanes = INCOMING + senders,
				    .lane_size = (wanted / PAGE + 1) * PAGE};
	size_t size = payload->lanes * payload->lane_size;
	payload->shadow = aligned_alloc(PAGE, size);
	payload->memory = on_gpu ? gpu_allocate(size, false) : payload->shadow;
	if (!payload->shadow || !payload->memory)
		fail("no memory for %zu buffers of %zu bytes", payload->lanes, payload->lane_size);
	memset(payload->shadow, 0, size);
	transfer(payload, payload->memory, payload->shadow, size);
}

void payload_close(struct payload *payload)
{
	if (payload_is_on_gpu(payload))
		gpu_free(payload->memory);
	free(payload->shadow);
}

/* The eight bytes at this offset of a lane. */
static uint64_t pattern(const struct payload *payload, size_t sender, size_t offset)
{
	uint64_t word = ((payload->generation << 44) + ((uint64_t)sender << 32) + offset) *
			0x9e3779b97f4a7c15;

	return word ^ word >> 32 ^ word >> 56;
}

void payload_renew(struct payload *payload, size_t rank, size_t size, size_t messages)
{
	payload->generation++;
	payload->produced = payload->consumed = 0;
	payload->size = size;
	payload->slots = size ? clamp(payload->lane_size / size, 1, messages) : 1;
	for (size_t offset = 0; offset < payload->slots * size; offset += sizeof(uint64_t))
		memcpy(payload->shadow + offset, &(uint64_t){pattern(payload, rank, offset)},
		       sizeof(uint64_t));
	transfer(payload, payload->memory, payload->shadow, payload->slots * size);
}

void payload_verify(const struct payload *payload, size_t lane, size_t sender)
{
	char *data = payload->shadow + payload_offset(payload, lane, 0);
	size_t length = payload->slots * payload->size;

	transfer(payload, data, payload_at(payload, lane, 0), length);
	for (size_t offset = 0; offset < length; offset += sizeof(uint64_t)) {
		bool is_stamp = payload->is_fresh && offset % LINE == 0;
		uint64_t expected = is_stamp ? payload->consumed : pattern(payload, sender, offset);
		uint64_t found = expected;

		if (length - offset >= sizeof(found))
			memcpy(&found, data + offset, sizeof(found));
		else
			memcpy(&found, data + offset, length - offset);
		if (found != expected)
			fail("wrong data from rank %zu, near byte %zu of a %zu-byte message",
			     sender, offset % payload->size, payload->size);
	}
}

/* A lane has room for a whole word at the end of any message. */
void payload_stamp(struct payload *payload)
{
	char *data = payload_at(payload, OUTGOING, 0);
	uint64_t stamp = ++payload->produced;

	for (size_t offset = 0, size = payload->size; offset < size; offset += LINE)
		memcpy(data + offset, &stamp, sizeof(stamp));
}

void payload_check_stamps(struct payload *payload)
{
	const char *data = payload_at(payload, INCOMING, 0);
	uint64_t stamp = ++payload->consumed, found, differences = 0;

	for (size_t offset = 0; offset + sizeof(found) <= payload->size; offset += LINE) {
		memcpy(&found, data + offset, sizeof(found));
		differences |= found ^ stamp;
	}
	if (differences)
		fail("a %zu-byte message has stale data", payload->size);
}
