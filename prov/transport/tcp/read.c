/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Takes a lane's stream apart. Frames are read ahead into a buffer that the lane has only for its
 * turn. A run's payload goes straight to where it belongs, and is then handed on in packets.
 * Nothing that the peer sends is trusted.
 */
#include "internal.h"

/* A long payload that follows a short frame should not be swept up with it. */
#define NEAR_READ (2 * WEFT_KIB)

#define READS_PER_TURN 16
#define READS_PER_THOROUGH_TURN 1024

/* The sender's window is far larger. Less than this is acknowledged in passing, or by a timer. */
#define ACK_INTERVAL (512 * WEFT_KIB)

static size_t buffered(const struct weft_tcp_reader *in)
{
	return in->end - in->start;
}

static size_t next_length(const struct weft_tcp_run *run)
{
	return weft_min(run->left, WEFT_SEND_PAYLOAD);
}

static bool take_ack(struct weft_tcp_writer *out, uint32_t ack)
{
	if (weft_has_reached(out->acked, ack))
		return true;
	if (ack - out->acked > out->written - out->acked)
		return false;
	out->acked = ack;
	if (weft_has_reached(ack, out->delivered))
		out->delivered = ack;
	return true;
}

static bool open_run(struct weft_tcp_lane *lane, const struct weft_frame *frame)
{
	const struct weft_wire_run *wire = (const void *)(frame + 1);

	if (frame->length != sizeof(*wire) || wire->length - 1 >= WEFT_LONGEST_RUN ||
	    (wire->header.type != WEFT_DATA && wire->header.type != WEFT_PUSH) ||
	    (wire->first_stripe != WEFT_UNSTRIPED &&
	     wire->first_stripe >= weft_tcp_stripe_count(lane)))
		return false;
	lane->in.run = (struct weft_tcp_run){
		.header = wire->header, .left = wire->length, .first_stripe = wire->first_stripe};
	lane->in.reads_far = false;
	lane->in.is_dry &= wire->first_stripe == WEFT_UNSTRIPED;
	return true;
}

static bool on_control_frame(struct weft_tcp_lane *lane, const struct weft_frame *frame)
{
	if (frame->type == WEFT_FRAME_HASTE) {
		weft_tcp_set_alertness(lane, WEFT_ALERT_FOR_HASTE);
	} else if (frame->type == WEFT_FRAME_QUESTION) {
		lane->out.must_ack = true;
		weft_tcp_release(lane);
	} else if (frame->type != WEFT_FRAME_ACK) {
		return weft_tcp_on_stripe_frame(lane, frame);
	}
	return !frame->length;
}

/* For a frame that is whole. It is counted now, so that the answers to it acknowledge it. */
static bool open_frame(struct weft_tcp_lane *lane, const struct weft_frame *frame)
{
	struct weft_tcp_reader *in = &lane->in;
	uint32_t size = weft_frame_size(frame);

	if (!take_ack(&lane->out, frame->ack))
		return false;
	in->consumed += frame->type == WEFT_FRAME_ACK ? 0 : size;
	in->wants_ack |= frame->wants_ack;
	if (weft_likely(frame->type == WEFT_FRAME_SEND)) {
		in->start += sizeof(*frame);
		in->packets_left = size - (uint32_t)sizeof(*frame);
		in->sends++;
		return in->packets_left;
	}
	in->start += size;
	if (frame->type == WEFT_FRAME_RUN)
		return open_run(lane, frame);
	return on_control_frame(lane, frame);
}

/* Nothing behind it can be made sense of. */
static void stop_reading(struct weft_tcp_lane *lane, enum weft_tcp_input input)
{
	lane->in.input = input;
	lane->in.start = lane->in.end;
	lane->in.packets_left = lane->in.run.left = 0;
	weft_tcp_break(lane);
}

/* Returns whether there is more to look at. */
static bool open_next_frame(struct weft_tcp_lane *lane)
{
	struct weft_tcp_reader *in = &lane->in;

	if (buffered(in) < sizeof(struct weft_frame))
		return false;
	const struct weft_frame *frame = (const void *)(in->buffer + in->start);
	if (frame->length <= WEFT_SEND_SIZE && buffered(in) < weft_frame_size(frame))
		return false;
	/* The lane has broken for want of these, and the peer will send the rest again. */
	if (frame->type == WEFT_FRAME_RUN && lane->state == WEFT_TCP_BROKEN && lane->stripes &&
	    frame->length == sizeof(struct weft_wire_run) && !weft_tcp_stripe_count(lane) &&
	    ((const struct weft_wire_run *)(const void *)(frame + 1))->first_stripe !=
		    WEFT_UNSTRIPED)
		stop_reading(lane, WEFT_TCP_INPUT_ENDED);
	else if (frame->length > WEFT_SEND_SIZE || !open_frame(lane, frame))
		stop_reading(lane, WEFT_TCP_INPUT_MALFORMED);
	return true;
}

static bool peek_in_frame(struct weft_tcp_lane *lane, const struct weft_header **header,
			  const void **payload)
{
	const struct weft_tcp_reader *in = &lane->in;

	*header = (const void *)(in->buffer + in->start);
	*payload = *header + 1;
	if (weft_likely(in->packets_left >= sizeof(**header) &&
			(*header)->length <= in->packets_left - sizeof(**header)))
		return true;
	stop_reading(lane, WEFT_TCP_INPUT_MALFORMED);
	return false;
}

WEFT_HOT bool weft_tcp_peek(struct weft_lane *generic, const struct weft_header **header,
			    const void **payload)
{
	struct weft_tcp_lane *lane = weft_tcp_lane(generic);
	struct weft_tcp_reader *in = &lane->in;

	while (!in->packets_left && !in->run.left && open_next_frame(lane))
		continue;
	if (weft_likely(in->packets_left) && peek_in_frame(lane, header, payload))
		return true;
	*header = &in->run.header;
	*payload = in->run.left ? in->run.room : NULL;
	in->run.header.length = (uint16_t)next_length(&in->run);
	return in->run.left ? in->run.placed >= next_length(&in->run)
			    : in->input == WEFT_TCP_INPUT_MALFORMED;
}

static void take_from_run(struct weft_tcp_reader *in)
{
	struct weft_tcp_run *run = &in->run;
	uint32_t length = (uint32_t)next_length(run);

	in->sends++;
	run->header.second += length;
	run->room += length;
	run->placed -= length;
	run->left -= length;
	if (run->left || !run->bounce)
		return;
	weft_pool_put(run->bounce);
	run->bounce = NULL;
}

WEFT_HOT void weft_tcp_take(struct weft_lane *lane)
{
	struct weft_tcp_reader *in = &weft_tcp_lane(lane)->in;

	if (weft_likely(in->packets_left)) {
		struct weft_header *header = (void *)(in->buffer + in->start);
		uint32_t size = (uint32_t)((char *)weft_packet_after(header) - (char *)header);

		in->start += size;
		in->packets_left -= size;
	} else if (in->run.left) {
		take_from_run(in);
	} else {
		in->input = WEFT_TCP_INPUT_ENDED;
	}
}

const struct weft_header *weft_tcp_run_header(const struct weft_lane *lane)
{
	const struct weft_tcp_run *run = &weft_tcp_lane(lane)->in.run;

	return run->left && !run->bounce ? &run->header : NULL;
}

static char *get_buffer(struct weft_tcp *tcp, size_t size)
{
	char *buffer = weft_pool_set_get(&tcp->buffers, size);

	tcp->lacks_memory |= !buffer;
	return buffer;
}

/* Moves what is left to the start of a buffer of this size. False without memory. */
static bool rebuffer(struct weft_tcp_lane *lane, size_t size)
{
	struct weft_tcp_reader *in = &lane->in;
	char *buffer = size == in->size ? in->buffer : get_buffer(lane->tcp, size);

	if (!buffer)
		return false;
	if (buffered(in))
		memmove(buffer, in->buffer + in->start, buffered(in));
	if (in->buffer && in->buffer != buffer)
		weft_pool_put(in->buffer);
	in->end -= in->start;
	in->start = 0;
	in->buffer = buffer;
	in->size = (uint32_t)size;
	return true;
}

/* Only the end makes a read stop short of what there is, and that is an event. */
static size_t receive(struct weft_tcp_lane *lane, int fd, const struct iovec *pieces, size_t count)
{
	struct weft_tcp_reader *in = &lane->in;
	bool is_thorough = lane->tcp->is_thorough;

	if (in->is_dry || in->reads >= (is_thorough ? READS_PER_THOROUGH_TURN : READS_PER_TURN))
		return 0;
	in->reads++;
	ssize_t length = weft_tcp_socket_receive(fd, pieces, count);
	if (length < 0) {
		in->is_dry = true;
		if (weft_unlikely(length != -FI_EAGAIN))
			weft_tcp_break(lane);
		return 0;
	}
	in->is_dry = !is_thorough &&
		     (size_t)length < pieces->iov_len + (count > 1 ? pieces[1].iov_len : 0);
	return (size_t)length;
}

static bool read_frames(struct weft_tcp_lane *lane)
{
	struct weft_tcp_reader *in = &lane->in;

	if (in->is_dry)
		return false;
	if (weft_unlikely(!rebuffer(lane, WEFT_TCP_LARGEST_BUFFER))) {
		in->lacks_room = weft_tcp_socket_peek(lane->socket.fd) > 0;
		return false;
	}
	struct iovec room = {in->buffer + in->end, in->reads_far ? in->size - in->end : NEAR_READ};
	size_t length = receive(lane, lane->socket.fd, &room, 1);
	in->end += (uint32_t)length;
	in->reads_far |= length == room.iov_len;
	return length;
}

/*
 * Returns the room behind what has been placed. If a receive has gone away with a part of a packet
 * in it, that packet is ignored, so its bytes do not matter.
 */
static size_t settle_room(struct weft_tcp_lane *lane, struct iovec room)
{
	struct weft_tcp_run *run = &lane->in.run;

	if (run->bounce) {
		memmove(run->bounce, run->room, run->placed);
	} else if (room.iov_len >= next_length(run)) {
		run->room = room.iov_base;
		return (room.iov_len >= run->left
				? run->left
				: room.iov_len - room.iov_len % WEFT_SEND_PAYLOAD) -
		       run->placed;
	} else if (!(run->bounce = get_buffer(lane->tcp, WEFT_TCP_LARGEST_BUFFER))) {
		return 0;
	}
	run->room = run->bounce;
	return weft_min(run->left, WEFT_TCP_LARGEST_BUFFER) - run->placed;
}

/* The frames behind the payload must be aligned again. */
static size_t copy_buffered(struct weft_tcp_lane *lane, struct iovec room)
{
	struct weft_tcp_reader *in = &lane->in;
	size_t length = weft_min(buffered(in), room.iov_len);

	memcpy(room.iov_base, in->buffer + in->start, length);
	in->start += (uint32_t)length;
	if (in->start % WEFT_PACKET_ALIGNMENT)
		rebuffer(lane, in->size);
	return length;
}

/* The read that ends a payload brings the next run's head with it. */
static size_t receive_payload(struct weft_tcp_lane *lane, struct iovec room)
{
	struct weft_tcp_reader *in = &lane->in;
	struct weft_tcp_piece piece = weft_tcp_piece_at(lane, in->run.first_stripe, in->run.read);
	struct iovec pieces[2] = {{room.iov_base, weft_min(room.iov_len, piece.length)}};
	bool reads_on = piece.fd == lane->socket.fd &&
			room.iov_len == in->run.left - in->run.placed &&
			rebuffer(lane, WEFT_TCP_LARGEST_BUFFER);

	pieces[1] = (struct iovec){in->buffer,
				   sizeof(struct weft_frame) + sizeof(struct weft_wire_run)};
	size_t length = receive(lane, piece.fd, pieces, 1 + reads_on);
	if (length <= pieces->iov_len)
		return length;
	in->end = (uint32_t)(length - pieces->iov_len);
	return pieces->iov_len;
}

static bool read_run(struct weft_tcp_lane *lane, struct iovec given)
{
	struct weft_tcp_reader *in = &lane->in;
	struct weft_tcp_run *run = &in->run;
	size_t free = settle_room(lane, given);

	in->lacks_room = !free;
	if (!free)
		return false;
	struct iovec room = {run->room + run->placed, free};
	uint32_t length = (uint32_t)(buffered(in) && run->first_stripe == WEFT_UNSTRIPED
					     ? copy_buffered(lane, room)
					     : receive_payload(lane, room));
	run->placed += length;
	run->read += length;
	in->consumed += length;
	return length;
}

WEFT_HOT bool weft_tcp_read(struct weft_lane *generic, struct iovec room)
{
	struct weft_tcp_lane *lane = weft_tcp_lane(generic);

	lane->in.lacks_room = false;
	if (weft_unlikely(lane->in.input != WEFT_TCP_INPUT_OPEN)) {
		lane->in.is_dry = true;
		return false;
	}
	bool has_read = lane->in.run.left ? read_run(lane, room) : read_frames(lane);
	if (has_read) {
		lane->tcp->busy = lane;
		lane->tcp->empty_polls = 0;
	}
	return has_read;
}

/* An answer usually follows, and carries it. */
static void acknowledge(struct weft_tcp_lane *lane)
{
	uint32_t owed = lane->in.consumed - lane->out.told;

	if (owed >= ACK_INTERVAL) {
		lane->out.must_ack = true;
		weft_tcp_release(lane);
	} else if (owed && lane->in.wants_ack) {
		lane->out.must_ack = true;
		if (!weft_list_linked(&lane->out.waiting_node))
			weft_tcp_hold(lane);
	} else if (owed && !lane->timer.place) {
		weft_tcp_check_in(lane, WEFT_TCP_CHECK_MS);
	}
	lane->in.wants_ack = false;
}

static void drop_buffer(struct weft_tcp_reader *in)
{
	if (in->buffer)
		weft_pool_put(in->buffer);
	in->buffer = NULL;
	in->size = in->start = in->end = 0;
}

WEFT_HOT void weft_tcp_end_turn(struct weft_lane *generic, bool is_stalled)
{
	struct weft_tcp_lane *lane = weft_tcp_lane(generic);
	struct weft_tcp_reader *in = &lane->in;

	if (!buffered(in))
		drop_buffer(in);
	else if (!is_stalled && buffered(in) < in->size / 4)
		rebuffer(lane, buffered(in));
	if (is_stalled || !in->is_dry)
		weft_list_include(&lane->tcp->ready, &lane->ready_node);
	in->reads = 0;
	if (weft_unlikely(lane->alertness == WEFT_ALERT_FOR_SLEEPER))
		weft_tcp_review_alertness(lane);
	acknowledge(lane);
}

void weft_tcp_drop_input(struct weft_tcp_lane *lane)
{
	drop_buffer(&lane->in);
	if (lane->in.run.bounce)
		weft_pool_put(lane->in.run.bounce);
}
