/* SPDX-License-Identifier: BSD-2-Clause */
/* Wakes a peer's agent. Nobody needs asking for a receipt: the ring shows what has been taken. */
#include "internal.h"

uint32_t weft_shm_heard(const struct weft_lane *generic)
{
	const struct weft_shm_lane *lane = weft_shm_lane(generic);

	return weft_ring_consumed(lane->out.ring) + lane->in.read;
}

void weft_shm_ask(struct weft_lane *generic)
{
	struct weft_shm_lane *lane = weft_shm_lane(generic);

	lane->written_at_question = lane->out.written;
}

enum weft_receipt weft_shm_receipt(struct weft_lane *generic)
{
	const struct weft_shm_lane *lane = weft_shm_lane(generic);

	if ((int32_t)(weft_ring_consumed(lane->out.ring) - lane->written_at_question) >= 0)
		return WEFT_RECEIPT_GIVEN;
	return atomic_load_explicit(&lane->peer_segment->is_copying, memory_order_relaxed)
		       ? WEFT_RECEIPT_NOT_DUE
		       : WEFT_RECEIPT_DUE;
}

void weft_shm_wake(struct weft_lane *lane, WEFT_UNUSED uint16_t listening_port)
{
	weft_shm_send_byte(weft_shm_lane(lane), WEFT_BYTE_FOR_AGENT);
}
