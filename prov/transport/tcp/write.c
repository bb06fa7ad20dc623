/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Gives a lane's frames to the kernel. A system call costs as much as a hundred short sends, so
 * those of a burst are held, and share one. The first leaves at once, as it may be the only one.
 */
#include "internal.h"

#define PIECES_PER_CALL 64

/* Sends that follow each other more closely are a burst. */
#define BURST_GAP_NS 10000
#define LONGEST_HOLD_NS 200000
#define MOST_HELD (128 * WEFT_KIB)

/* A program that has left a burst to the agent will do so again, so short ones are spared that. */
#define LONE_SENDS_AFTER_ALARM 8

struct gather {
	int fd;
	size_t count, length;
	struct iovec pieces[PIECES_PER_CALL];
};

static void add(struct gather *gather, void *bytes, size_t length)
{
	gather->pieces[gather->count++] = (struct iovec){bytes, length};
	gather->length += length;
}

/* Returns whether the next chunk can follow in the same call. */
static bool add_chunk(const struct weft_tcp_lane *lane, struct weft_tcp_chunk *chunk,
		      uint32_t offset, struct gather *gather)
{
	if (offset < chunk->used)
		add(gather, chunk->bytes + offset, chunk->used - offset);
	if (!chunk->loan_length)
		return true;
	if (chunk->first_stripe != WEFT_UNSTRIPED && gather->count)
		return false;
	offset -= (uint32_t)weft_min(offset, chunk->used);
	struct weft_tcp_piece piece = weft_tcp_piece_at(lane, chunk->first_stripe, offset);
	gather->fd = piece.fd;
	add(gather, chunk->loan + offset, weft_min(chunk->loan_length - offset, piece.length));
	return chunk->first_stripe == WEFT_UNSTRIPED;
}

static struct weft_tcp_chunk *chunk_after(const struct weft_tcp_writer *out,
					  const struct weft_tcp_chunk *chunk)
{
	return chunk->node.next == &out->chunks
		       ? NULL
		       : WEFT_CONTAINER(chunk->node.next, struct weft_tcp_chunk, node);
}

/* Returns how much the kernel has taken. If that is not all, the lane is blocked or broken. */
static size_t give(struct weft_tcp_lane *lane, const struct gather *gather)
{
	ssize_t sent = weft_tcp_socket_send(gather->fd, gather->pieces, gather->count);

	if (weft_likely(sent == (ssize_t)gather->length))
		return gather->length;
	if (sent >= 0 || sent == -FI_EAGAIN)
		weft_tcp_set_blocked(lane, true);
	else
		weft_tcp_break(lane);
	return sent < 0 ? 0 : (size_t)sent;
}

static void write_chunks(struct weft_tcp_lane *lane)
{
	struct weft_tcp_writer *out = &lane->out;
	struct weft_tcp_chunk *chunk = out->unwritten;
	uint32_t offset = out->written - chunk->start;
	struct gather gather;

	gather.fd = lane->socket.fd;
	gather.count = gather.length = 0;
	for (; chunk && gather.count + 2 <= PIECES_PER_CALL &&
	       add_chunk(lane, chunk, offset, &gather);
	     offset = 0)
		chunk = chunk_after(out, chunk);
	out->written += (uint32_t)give(lane, &gather);
	while (out->unwritten && weft_has_reached(out->written, weft_tcp_chunk_end(out->unwritten)))
		out->unwritten = chunk_after(out, out->unwritten);
	out->last_frame = NULL;
}

static void write_bare_ack(struct weft_tcp_lane *lane)
{
	struct weft_tcp_writer *out = &lane->out;
	struct gather gather = {.fd = lane->socket.fd};

	if (!out->bare_ack_left) {
		out->bare_ack =
			(struct weft_frame){.type = WEFT_FRAME_ACK, .ack = lane->in.consumed};
		out->bare_ack_left = sizeof(out->bare_ack);
		out->told = lane->in.consumed;
		out->must_ack = false;
	}
	add(&gather, (char *)(&out->bare_ack + 1) - out->bare_ack_left, out->bare_ack_left);
	out->bare_ack_left -= (uint8_t)give(lane, &gather);
}

WEFT_HOT void weft_tcp_write(struct weft_tcp_lane *lane)
{
	struct weft_tcp_writer *out = &lane->out;

	weft_list_remove(&out->waiting_node);
	if (out->last_frame) {
		out->told = out->last_frame->ack = lane->in.consumed;
		out->must_ack = false;
	}
	while (!out->is_blocked && lane->state == WEFT_TCP_UP) {
		if (out->unwritten && !out->bare_ack_left)
			write_chunks(lane);
		else if (out->must_ack || out->bare_ack_left)
			write_bare_ack(lane);
		else
			break;
	}
}

void weft_tcp_write_ack(struct weft_tcp_lane *lane)
{
	lane->out.must_ack = true;
	weft_tcp_write(lane);
}

void weft_tcp_hold(struct weft_tcp_lane *lane)
{
	struct weft_tcp *tcp = lane->tcp;

	if (weft_list_empty(&tcp->held)) {
		tcp->held_since = weft_clock_ticks();
		weft_agent_set_alarm(tcp->loop);
	}
	weft_list_move(&tcp->held, &lane->out.waiting_node);
}

void weft_tcp_push(struct weft_tcp *tcp, bool is_late)
{
	WEFT_FOREACH(struct weft_tcp_lane, lane, &tcp->held, out.waiting_node) {
		if (lane->out.unwritten)
			lane->out.lone_sends = is_late ? LONE_SENDS_AFTER_ALARM : 0;
		weft_tcp_write(lane);
	}
	WEFT_FOREACH(struct weft_tcp_lane, lane, &tcp->corked, out.waiting_node)
		weft_tcp_write(lane);
	atomic_store_explicit(&tcp->loop->agency.is_holding, false, memory_order_relaxed);
}

static bool is_in_burst(struct weft_tcp_lane *lane, uint64_t now)
{
	struct weft_tcp_writer *out = &lane->out;
	uint64_t round = weft_gauge_read(&lane->tcp->loop->rounds);
	bool follows = round == out->round && now - lane->tcp->sent_at < BURST_GAP_NS;

	out->round = round;
	out->burst = follows ? (uint8_t)weft_min(out->burst + 1U, UINT8_MAX) : 0;
	return out->burst > out->lone_sends && !out->haste;
}

WEFT_HOT void weft_tcp_release(struct weft_tcp_lane *lane)
{
	struct weft_tcp *tcp = lane->tcp;
	uint64_t now = weft_clock_ticks();

	if (tcp->is_polling) {
		weft_list_move(&tcp->corked, &lane->out.waiting_node);
		return;
	}
	if (!is_in_burst(lane, now) || lane->out.committed - lane->out.written >= MOST_HELD) {
		weft_tcp_write(lane);
	} else if (!weft_list_empty(&tcp->held) && now - tcp->held_since > LONGEST_HOLD_NS) {
		weft_tcp_write(lane);
		weft_tcp_push(tcp, false);
	} else {
		if (tcp->held.prev != &lane->out.waiting_node)
			weft_tcp_hold(lane);
		tcp->sent_at = now;
		return;
	}
	tcp->sent_at = weft_clock_ticks();
}

void weft_tcp_flush(struct weft_iface *iface)
{
	struct weft_tcp *tcp = weft_tcp_of(iface);
	struct weft_tcp_lane *lane;

	while (!tcp->is_polling &&
	       (lane = WEFT_LIST_FIRST(&tcp->corked, struct weft_tcp_lane, out.waiting_node)))
		weft_tcp_release(lane);
}
