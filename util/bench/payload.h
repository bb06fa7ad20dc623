/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The buffers of one rank: a lane to send from, then a lane for each sender to receive into. The
 * messages of a window take a lane's slots in turn.
 */
#ifndef BENCH_PAYLOAD_H
#define BENCH_PAYLOAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct payload {
	char *memory;
	char *shadow; /* The same, or its copy on the host if it is on a GPU. */
	size_t lanes, lane_size;
	size_t size, slots;
	/* Changes with every batch, so that stale data never passes. */
	uint64_t generation;
	/* Then each cache line of a message starts with the message's number in its batch. */
	bool is_fresh;
	uint64_t produced, consumed;
};

enum {
	OUTGOING,
	INCOMING
};

void payload_open(struct payload *payload, size_t senders, size_t largest, size_t messages,
		  bool on_gpu);
void payload_close(struct payload *payload);

static inline bool payload_is_on_gpu(const struct payload *payload)
{
	return payload->memory != payload->shadow;
}

/* Spreads so many messages over as many slots as fit, and writes new data to send. */
void payload_renew(struct payload *payload, size_t rank, size_t size, size_t messages);
/* Fails unless each slot of the lane holds what that rank wrote for it. */
void payload_verify(const struct payload *payload, size_t lane, size_t sender);

/* For fresh data: writes each line of the next message, or reads and checks each of the last. */
void payload_stamp(struct payload *payload);
void payload_check_stamps(struct payload *payload);

static inline void payload_produce(struct payload *payload)
{
	if (payload->is_fresh)
		payload_stamp(payload);
}

static inline void payload_consume(struct payload *payload)
{
	if (payload->is_fresh)
		payload_check_stamps(payload);
}

static inline size_t payload_offset(const struct payload *payload, size_t lane, size_t message)
{
	/* A timed batch has one slot, and must not pay for a division. */
	size_t slot = payload->slots == 1 ? 0 : message % payload->slots;

	return lane * payload->lane_size + slot * payload->size;
}

static inline char *payload_at(const struct payload *payload, size_t lane, size_t message)
{
	return payload->memory + payload_offset(payload, lane, message);
}

#endif
