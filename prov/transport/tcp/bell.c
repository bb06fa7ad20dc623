/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Asks a peer for a receipt, and wakes its agent by a call that asks for nothing but a poll. The
 * lane itself cannot do that: its buffers may be full, and a watch for urgent data would wake the
 * agent at every packet.
 */
#include "internal.h"

#define ROUND_TRIPS 2

void weft_tcp_stop_ringing(struct weft_tcp_lane *lane)
{
	weft_watch_stop(&lane->bell.watch);
	weft_tcp_socket_close(lane->bell.fd);
	lane->bell.fd = -1;
}

static bool serve_bell(struct weft_watch *watch, WEFT_UNUSED void *event)
{
	struct weft_tcp_lane *lane = WEFT_CONTAINER(watch, struct weft_tcp_lane, bell.watch);

	weft_greeting_send(lane->bell.fd, &(struct weft_greeting){.type = WEFT_GREETING_WAKE},
			   &(struct weft_private_data){0});
	weft_tcp_stop_ringing(lane);
	return false;
}

void weft_tcp_ring(struct weft_tcp_lane *lane)
{
	struct weft_address address = lane->remote;

	address.port = lane->listening_port;
	if (!address.port || lane->bell.fd >= 0)
		return;
	lane->bell.fd = weft_tcp_socket_connect(&address, lane->traffic_class);
	if (lane->bell.fd >= 0 && weft_watch_for(&lane->bell.watch, &lane->tcp->loop->poller,
						 serve_bell, lane->bell.fd, EPOLLOUT))
		weft_tcp_stop_ringing(lane);
}

uint32_t weft_tcp_heard(const struct weft_lane *generic)
{
	const struct weft_tcp_lane *lane = weft_tcp_lane(generic);

	return lane->in.consumed + lane->out.acked;
}

static void queue_question(struct weft_tcp_lane *lane)
{
	lane->question.is_queued = weft_tcp_queue_control(lane, WEFT_FRAME_QUESTION, NULL, 0);
	lane->question.end = lane->out.committed;
	weft_tcp_write(lane);
}

void weft_tcp_ask(struct weft_lane *generic)
{
	struct weft_tcp_lane *lane = weft_tcp_lane(generic);

	lane->question.has_rung = false;
	lane->question.delivered_at_ns = weft_clock_ns();
	queue_question(lane);
}

/* The peer's kernel acknowledges a short frame late, so only the time tells that it has it. */
enum weft_receipt weft_tcp_receipt(struct weft_lane *generic)
{
	struct weft_tcp_lane *lane = weft_tcp_lane(generic);
	struct weft_tcp_question *question = &lane->question;

	if (weft_has_reached(lane->out.acked, question->end)) {
		question->has_rung = false;
		return WEFT_RECEIPT_GIVEN;
	}
	if (!question->is_queued)
		queue_question(lane);
	struct weft_socket_state state = weft_tcp_lane_state(lane);
	uint32_t delivered = lane->out.written - state.unacknowledged;
	if (delivered != question->delivered &&
	    !weft_has_reached(question->delivered, question->end))
		question->delivered_at_ns = weft_clock_ns();
	question->delivered = delivered;
	return weft_clock_ns() - question->delivered_at_ns >
			       ROUND_TRIPS * 1000ULL * state.round_trip_us
		       ? WEFT_RECEIPT_DUE
		       : WEFT_RECEIPT_NOT_DUE;
}

void weft_tcp_wake(struct weft_lane *generic, uint16_t listening_port)
{
	struct weft_tcp_lane *lane = weft_tcp_lane(generic);

	lane->listening_port = listening_port;
	lane->question.has_rung = true;
	weft_tcp_ring(lane);
	weft_tcp_check_in(lane, WEFT_TCP_RING_AFTER_MS);
	weft_loop_hurry(lane->tcp->loop);
}
