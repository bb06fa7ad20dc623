/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A lane's queue of frames. A reset can lose whatever the kernels hold, so a frame stays until the
 * peer's weft has read it. Short ones are copies, in chunks that grow while the lane is busy. A
 * long payload is only lent.
 */
#include "internal.h"

#define SMALLEST_CHUNK 256
#define LARGEST_CHUNK (128 * WEFT_KIB)

/* What may be unacknowledged: in all, and in our own memory. */
#define WINDOW (16 * WEFT_MIB)
#define MOST_MEMORY (4 * WEFT_MIB)

/* Work that waits in the session's queue can still be canceled, and overtaken by control. */
#define MOST_UNWRITTEN (256 * WEFT_KIB)

/* The kernel's word is asked for soon, in case the peer does not poll. */
#define FIRST_CHECK_MS 2

static struct weft_tcp_chunk *last_chunk(const struct weft_tcp_writer *out)
{
	return weft_list_empty(&out->chunks)
		       ? NULL
		       : WEFT_CONTAINER(out->chunks.prev, struct weft_tcp_chunk, node);
}

static WEFT_NOINLINE struct weft_tcp_chunk *add_chunk(struct weft_tcp_lane *lane, size_t length)
{
	struct weft_tcp_writer *out = &lane->out;
	const struct weft_tcp_chunk *last = last_chunk(out);
	size_t grown =
		last && !last->is_closed ? weft_min(4 * (size_t)last->size, LARGEST_CHUNK) : 0;
	size_t size = (size_t)1 << weft_log2_ceil(
			      weft_max(weft_max(sizeof(*last) + length, SMALLEST_CHUNK), grown));

	if (out->memory > MOST_MEMORY)
		return NULL;
	struct weft_tcp_chunk *chunk = weft_pool_set_get(&lane->tcp->buffers, size);
	if (!chunk) {
		lane->tcp->lacks_memory = true;
		return NULL;
	}
	*chunk = (struct weft_tcp_chunk){.start = out->committed,
					 .size = (uint32_t)(size - sizeof(*chunk))};
	weft_list_init(&chunk->special_node);
	weft_list_append(&out->chunks, &chunk->node);
	out->memory += chunk->size;
	return chunk;
}

/* The place for a frame with so long a body, or NULL. */
WEFT_INLINE struct weft_frame *find_room(struct weft_tcp_lane *lane, size_t length)
{
	struct weft_tcp_writer *out = &lane->out;
	struct weft_tcp_chunk *chunk = last_chunk(out);
	size_t size = sizeof(struct weft_frame) + weft_align_up(length, WEFT_PACKET_ALIGNMENT);

	if (weft_unlikely(out->committed - out->written >= MOST_UNWRITTEN))
		weft_tcp_write(lane);
	if (weft_unlikely(lane->state != WEFT_TCP_UP ||
			  out->committed - out->written >= MOST_UNWRITTEN ||
			  out->committed - out->acked >= WINDOW))
		return NULL;
	if (!chunk || chunk->is_closed || chunk->size - chunk->used < size)
		chunk = add_chunk(lane, size);
	if (!chunk)
		return NULL;
	/* The padding must not show the peer what the memory has held. */
	memset(chunk->bytes + chunk->used + size - WEFT_PACKET_ALIGNMENT, 0, WEFT_PACKET_ALIGNMENT);
	return (void *)(chunk->bytes + chunk->used);
}

/* For the frame whose room was found last. Returns its chunk. */
WEFT_INLINE struct weft_tcp_chunk *append(struct weft_tcp_lane *lane, enum weft_frame_type type,
					  size_t length)
{
	struct weft_tcp_writer *out = &lane->out;
	struct weft_tcp_chunk *chunk =
		WEFT_CONTAINER(out->chunks.prev, struct weft_tcp_chunk, node);
	struct weft_frame *frame = (void *)(chunk->bytes + chunk->used);

	/* An ATS must acknowledge the payload that it ends, or the peer copies that loan. */
	*frame = (struct weft_frame){(uint16_t)length, type, false, lane->in.consumed};
	chunk->used += weft_frame_size(frame);
	out->committed += weft_frame_size(frame);
	out->last_frame = frame;
	out->unwritten = out->unwritten ? out->unwritten : chunk;
	lane->last_use = ++lane->tcp->uses;
	if (weft_unlikely(!lane->timer.place))
		weft_tcp_check_in(lane, WEFT_TCP_CHECK_MS);
	return chunk;
}

static void close_chunk(struct weft_tcp_chunk *chunk, struct weft_list *list)
{
	chunk->is_closed = true;
	weft_list_append(list, &chunk->special_node);
}

static void finish(struct weft_tcp_lane *lane, bool more)
{
	if (more)
		weft_list_move(&lane->tcp->corked, &lane->out.waiting_node);
	else
		weft_tcp_release(lane);
}

bool weft_tcp_reserve(struct weft_lane *lane, size_t length, struct weft_packet *packet)
{
	struct weft_frame *frame = find_room(weft_tcp_lane(lane), sizeof(*packet->header) + length);

	if (!frame)
		return false;
	packet->header = (void *)(frame + 1);
	packet->payload = packet->header + 1;
	return true;
}

void weft_tcp_commit(struct weft_lane *generic, size_t length, bool more,
		     struct weft_completion *completion)
{
	struct weft_tcp_lane *lane = weft_tcp_lane(generic);
	bool was_calm = !lane->timer.place || lane->check_interval_ms > WEFT_TCP_CHECK_MS;
	struct weft_tcp_chunk *chunk =
		append(lane, WEFT_FRAME_SEND, sizeof(struct weft_header) + length);

	lane->out.sends++;
	if (completion) {
		lane->out.last_frame->wants_ack = true;
		chunk->completion = completion;
		close_chunk(chunk, &lane->out.awaited);
		if (was_calm || lane->out.haste)
			weft_tcp_check_in(lane, FIRST_CHECK_MS);
	}
	finish(lane, more);
}

WEFT_HOT bool weft_tcp_send(struct weft_lane *generic, struct weft_header header,
			    const void *payload, bool more)
{
	struct weft_tcp_lane *lane = weft_tcp_lane(generic);
	struct weft_frame *frame = find_room(lane, sizeof(header) + header.length);

	if (!frame)
		return false;
	weft_copy(mempcpy(frame + 1, &header, sizeof(header)), payload, header.length);
	append(lane, WEFT_FRAME_SEND, sizeof(header) + header.length);
	lane->out.sends++;
	if (more)
		weft_tcp_hold(lane);
	else
		weft_tcp_release(lane);
	return true;
}

bool weft_tcp_queue_control(struct weft_tcp_lane *lane, enum weft_frame_type type, const void *body,
			    size_t length)
{
	struct weft_frame *frame = find_room(lane, length);

	if (!frame)
		return false;
	weft_copy(frame + 1, body, length);
	append(lane, type, length);
	finish(lane, true);
	return true;
}

static uint32_t choose_stripe(struct weft_tcp_lane *lane, size_t length)
{
	uint32_t count = weft_tcp_stripe_count(lane);

	if (!count || !weft_tcp_is_worth_striping(lane, length))
		return WEFT_UNSTRIPED;
	uint32_t first = lane->stripes->turn;
	lane->stripes->turn = (uint32_t)(first + (length - 1) / WEFT_STRIPE_PIECE + 1) % count;
	return first;
}

size_t weft_tcp_queue_run(struct weft_tcp_lane *lane, const struct weft_header *header,
			  struct iovec bytes, const void *lender)
{
	struct weft_wire_run run = {*header, (uint32_t)weft_min(bytes.iov_len, WEFT_LONGEST_RUN),
				    0};
	struct weft_frame *frame = find_room(lane, sizeof(run));

	if (!frame)
		return 0;
	run.first_stripe = choose_stripe(lane, run.length);
	memcpy(frame + 1, &run, sizeof(run));
	struct weft_tcp_chunk *chunk = append(lane, WEFT_FRAME_RUN, sizeof(run));
	chunk->loan = bytes.iov_base;
	chunk->loan_length = run.length;
	chunk->first_stripe = run.first_stripe;
	chunk->lender = lender;
	close_chunk(chunk, &lane->out.lent);
	lane->out.committed += run.length;
	lane->out.sends += (uint32_t)((run.length - 1) / WEFT_SEND_PAYLOAD + 1);
	finish(lane, true);
	return run.length;
}

static bool copy_loan(struct weft_tcp_lane *lane, struct weft_tcp_chunk *chunk)
{
	bool is_needed = !weft_has_reached(lane->out.acked, weft_tcp_chunk_end(chunk));
	char *copy = is_needed ? malloc(chunk->loan_length) : NULL;

	chunk->loan = copy ? memcpy(copy, chunk->loan, chunk->loan_length) : NULL;
	chunk->lender = NULL;
	weft_list_remove(&chunk->special_node);
	return copy || !is_needed;
}

bool weft_tcp_recall(struct weft_lane *generic, const void *lender)
{
	struct weft_tcp_lane *lane = weft_tcp_lane(generic);
	bool is_whole = true;

	WEFT_FOREACH(struct weft_tcp_chunk, chunk, &lane->out.lent, special_node)
		if (chunk->lender == lender)
			is_whole &= copy_loan(lane, chunk);
	if (!is_whole)
		weft_tcp_break(lane);
	return is_whole;
}

static void drop(struct weft_tcp_writer *out, struct weft_tcp_chunk *chunk)
{
	out->memory -= chunk->size;
	weft_list_remove(&chunk->node);
	weft_list_remove(&chunk->special_node);
	if (chunk->loan && !chunk->lender)
		free(chunk->loan);
	chunk->loan = NULL;
	weft_pool_put(chunk);
}

WEFT_HOT struct weft_completion *weft_tcp_next_done(struct weft_lane *lane)
{
	struct weft_tcp_writer *out = &weft_tcp_lane(lane)->out;
	struct weft_tcp_chunk *chunk =
		WEFT_LIST_FIRST(&out->awaited, struct weft_tcp_chunk, special_node);

	if (chunk && weft_has_reached(out->delivered, weft_tcp_chunk_end(chunk))) {
		struct weft_completion *completion = chunk->completion;

		chunk->completion = NULL;
		weft_list_remove(&chunk->special_node);
		return completion;
	}
	while ((chunk = WEFT_LIST_FIRST(&out->chunks, struct weft_tcp_chunk, node)) &&
	       weft_has_reached(out->acked, weft_tcp_chunk_end(chunk)))
		drop(out, chunk);
	return NULL;
}

void weft_tcp_drop_chunks(struct weft_tcp_lane *lane)
{
	WEFT_FOREACH(struct weft_tcp_chunk, chunk, &lane->out.chunks, node)
		drop(&lane->out, chunk);
}
