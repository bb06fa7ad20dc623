/* SPDX-License-Identifier: BSD-2-Clause */
/* What is left of a broken lane: its unacknowledged frames, as sends that any lane can repeat. */
#include "internal.h"

static struct weft_lane_counters counters(const struct weft_lane *generic)
{
	const struct weft_tcp_lane *lane = weft_tcp_lane(generic);

	return (struct weft_lane_counters){.sent = lane->out.sends,
					   .taken = lane->in.sends,
					   .has_delivered = lane->out.delivered,
					   .has_timed_out = lane->has_timed_out,
					   .lacks_room = lane->in.lacks_room,
					   .last_use = lane->last_use};
}

static bool stop(struct weft_lane *lane)
{
	weft_tcp_break(weft_tcp_lane(lane));
	return true;
}

/* The cursor is within the payload that ends the chunk. */
static struct weft_wr cut_from_run(const struct weft_tcp_chunk *chunk, uint32_t offset,
				   char *scratch)
{
	const struct weft_wire_run *run = (const void *)(chunk->bytes + chunk->used - sizeof(*run));
	struct weft_header *header = (void *)scratch;

	*header = run->header;
	header->length = (uint16_t)weft_min(chunk->loan_length - offset, WEFT_SEND_PAYLOAD);
	header->second += offset;
	if (chunk->loan)
		memcpy(header + 1, chunk->loan + offset, header->length);
	return (struct weft_wr){.length = (uint32_t)sizeof(*header) + header->length,
				.bytes = header};
}

/* Moves the cursor past one frame or one part of a run. It has no length unless that is a send. */
static struct weft_wr step(const struct weft_tcp_lane *lane, const struct weft_tcp_chunk *chunk,
			   struct weft_salvage_cursor *cursor)
{
	if (cursor->done >= chunk->used) {
		struct weft_wr wr =
			cut_from_run(chunk, cursor->done - chunk->used, lane->tcp->scratch);

		cursor->done += wr.length - (uint32_t)sizeof(struct weft_header);
		return wr;
	}
	const struct weft_frame *frame = (const void *)(chunk->bytes + cursor->done);
	cursor->done += weft_frame_size(frame);
	return (struct weft_wr){.length = frame->type == WEFT_FRAME_SEND ? frame->length : 0,
				.bytes = (void *)(frame + 1),
				.completion =
					cursor->done == chunk->used ? chunk->completion : NULL};
}

static bool next(const struct weft_lane *generic, struct weft_salvage_cursor *cursor,
		 struct weft_wr *wr)
{
	const struct weft_tcp_lane *lane = weft_tcp_lane(generic);

	if (!cursor->place)
		cursor->place = lane->out.chunks.next;
	while (cursor->place != &lane->out.chunks) {
		const struct weft_tcp_chunk *chunk =
			WEFT_CONTAINER(cursor->place, struct weft_tcp_chunk, node);

		if (cursor->done == chunk->used + chunk->loan_length) {
			*cursor = (struct weft_salvage_cursor){.place = chunk->node.next};
			continue;
		}
		*wr = step(lane, chunk, cursor);
		if (wr->length && (wr->completion ||
				   !weft_has_reached(lane->out.acked, chunk->start + cursor->done)))
			return true;
	}
	return false;
}

/* A read or a write of a NIC's has to be done in another way. */
static int repeat(struct weft_lane *lane, const struct weft_wr *wr)
{
	size_t length = wr->length - sizeof(struct weft_header);
	struct weft_packet packet;

	if (wr->type != WEFT_WR_SEND)
		return -FI_ENOKEY;
	if (!weft_tcp_reserve(lane, length, &packet))
		return -FI_EAGAIN;
	memcpy(packet.header, wr->bytes, wr->length);
	weft_tcp_commit(lane, length, true, wr->completion);
	return 0;
}

const struct weft_salvage_ops weft_tcp_salvage_ops = {
	.counters = counters,
	.stop = stop,
	.next = next,
	.repeat = repeat,
};
