/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Looks after a lane while either side has something unacknowledged. If the peer's program does
 * not poll, its kernel's word shows that a send was delivered, and that its host lives.
 */
#include "internal.h"

#define LONGEST_INTERVAL_MS 250

/* A new call finds the end of an outage, or another route, sooner than the kernel would. */
#define PARTS_OF_TIMEOUT 8
#define LEAST_PATIENCE_MS 500
#define MOST_PATIENCE_MS 3000

static uint64_t patience_ms(const struct weft_tcp_lane *lane)
{
	uint64_t timeout_ms = lane->tcp->settings->timeout_ms;

	if (lane->is_datagrams || !lane->tcp->iface.caps.salvages)
		return weft_max(timeout_ms, LEAST_PATIENCE_MS);
	return weft_min(weft_max(timeout_ms / PARTS_OF_TIMEOUT, LEAST_PATIENCE_MS),
			MOST_PATIENCE_MS);
}

static void note_delivery(struct weft_tcp_lane *lane, uint32_t unacknowledged)
{
	struct weft_tcp_writer *out = &lane->out;

	if (unacknowledged >= out->written - out->delivered)
		return;
	out->delivered = out->written - unacknowledged;
	lane->moved_at_ms = weft_clock_ms();
	if (weft_list_empty(&out->awaited))
		return;
	weft_tcp_make_ready(lane);
	weft_loop_hurry(lane->tcp->loop);
}

/* Returns whether the kernels have yet to deliver something. */
static bool ask_kernel(struct weft_tcp_lane *lane)
{
	struct weft_socket_state state = weft_tcp_lane_state(lane);

	/* With stripes, it is not known where in the stream the unacknowledged bytes are. */
	if (!state.unacknowledged || !weft_tcp_stripe_count(lane))
		note_delivery(lane, state.unacknowledged);
	lane->has_timed_out =
		weft_min(state.silent_ms, weft_clock_ms() - lane->moved_at_ms) >= patience_ms(lane);
	if (state.has_ended || lane->has_timed_out)
		weft_tcp_break(lane);
	return state.unacknowledged || lane->out.unwritten;
}

static bool is_haste_unheard(const struct weft_tcp_writer *out)
{
	return out->haste == WEFT_HASTE_WANTED ||
	       (out->haste && !weft_has_reached(out->acked, out->haste_end));
}

/* The call that was to wake the peer may have overtaken the question. */
static bool is_question_unheard(const struct weft_tcp_lane *lane)
{
	return lane->question.has_rung && !weft_has_reached(lane->out.acked, lane->question.end);
}

/* A peer that is stopped would only collect the calls, so they end unless they help. */
static bool wake_peer(struct weft_tcp_lane *lane, bool has_delivered)
{
	if (!(is_haste_unheard(&lane->out) || is_question_unheard(lane)) ||
	    (lane->check_interval_ms >= LONGEST_INTERVAL_MS && !has_delivered))
		return false;
	if (lane->check_interval_ms >= WEFT_TCP_RING_AFTER_MS)
		weft_tcp_ring(lane);
	return true;
}

static uint32_t next_interval_ms(const struct weft_tcp_lane *lane, bool is_lively)
{
	if (is_lively)
		return lane->out.haste ? WEFT_TCP_RING_AFTER_MS : WEFT_TCP_CHECK_MS;
	return (uint32_t)weft_min(2 * (size_t)lane->check_interval_ms, LONGEST_INTERVAL_MS);
}

void weft_tcp_supervise(struct weft_timer *timer)
{
	struct weft_tcp_lane *lane = WEFT_CONTAINER(timer, struct weft_tcp_lane, timer);
	bool is_lively = lane->acked_at_check != lane->out.acked;
	uint64_t now_ms = weft_clock_ms();

	if (lane->state != WEFT_TCP_UP)
		return;
	if (lane->out.told != lane->in.consumed)
		weft_tcp_write_ack(lane);
	lane->acked_at_check = lane->out.acked;
	if (is_lively)
		lane->moved_at_ms = now_ms;
	uint32_t delivered = lane->out.delivered;
	bool is_waiting = is_lively ? lane->out.acked != lane->out.committed : ask_kernel(lane);
	if (!wake_peer(lane, lane->out.delivered != delivered) && !is_waiting)
		return;
	lane->check_interval_ms = next_interval_ms(lane, is_lively);
	weft_loop_set(lane->tcp->loop, timer, now_ms + lane->check_interval_ms);
}

/* A lane that is being looked after is being tried already. */
void weft_tcp_keepalive(struct weft_lane *generic, bool is_awaited)
{
	struct weft_tcp_lane *lane = weft_tcp_lane(generic);

	if (!is_awaited || lane->timer.place)
		return;
	lane->acked_at_check = lane->out.acked;
	weft_tcp_write_ack(lane);
	weft_tcp_check_in(lane, LONGEST_INTERVAL_MS);
}

void weft_tcp_hasten(struct weft_lane *generic, uint16_t listening_port)
{
	struct weft_tcp_lane *lane = weft_tcp_lane(generic);
	struct weft_tcp_writer *out = &lane->out;

	lane->listening_port = listening_port;
	if (out->haste == WEFT_HASTE_QUEUED)
		return;
	if (out->haste == WEFT_HASTE_NONE)
		weft_tcp_check_in(lane, WEFT_TCP_RING_AFTER_MS);
	out->haste = WEFT_HASTE_WANTED;
	if (!weft_tcp_queue_control(lane, WEFT_FRAME_HASTE, NULL, 0))
		return;
	out->haste = WEFT_HASTE_QUEUED;
	out->haste_end = out->committed;
	out->last_frame->wants_ack = true;
	weft_tcp_write(lane);
}
