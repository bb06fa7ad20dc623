/* SPDX-License-Identifier: BSD-2-Clause */
/* What can befall a lane that has its socket: it becomes ready, blocks, or breaks. */
#include "internal.h"

void weft_tcp_make_ready(struct weft_tcp_lane *lane)
{
	lane->in.is_dry = false;
	weft_list_include(&lane->tcp->ready, &lane->ready_node);
}

/* What it has taken was reported as sent, so the agent writes it if the program does not poll. */
void weft_tcp_set_blocked(struct weft_tcp_lane *lane, bool is_blocked)
{
	struct weft_tcp *tcp = lane->tcp;
	int change = is_blocked - lane->out.is_blocked;

	if (!change)
		return;
	lane->out.is_blocked = is_blocked;
	tcp->blocked_count += (size_t)change;
	weft_gauge_add(&tcp->loop->unflushed, change);
	if (!is_blocked)
		return;
	weft_list_include(&tcp->quiet, &lane->quiet_node);
	weft_subscriptions_notify(&tcp->loop->waiters);
	weft_agent_summon(tcp->loop);
}

static bool serve_data(struct weft_watch *watch, WEFT_UNUSED void *event)
{
	struct weft_tcp_lane *lane = WEFT_CONTAINER(watch, struct weft_tcp_socket, watch)->lane;

	lane->out.may_have_room = lane->out.is_blocked;
	weft_tcp_make_ready(lane);
	return false;
}

int weft_tcp_watch(struct weft_tcp_socket *socket)
{
	weft_watch_stop(&socket->watch);
	return weft_watch_for(&socket->watch, &socket->lane->tcp->sockets, serve_data, socket->fd,
			      EPOLLIN | EPOLLOUT | EPOLLET);
}

void weft_tcp_break(struct weft_tcp_lane *lane)
{
	if (lane->state == WEFT_TCP_BROKEN)
		return;
	lane->state = WEFT_TCP_BROKEN;
	weft_tcp_socket_stop(lane->socket.fd);
	for (uint32_t i = 0; i < weft_tcp_stripe_count(lane); i++)
		weft_tcp_socket_stop(lane->stripes->of[i].fd);
	weft_tcp_set_blocked(lane, false);
	weft_list_remove(&lane->quiet_node);
	weft_loop_hurry(lane->tcp->loop);
}

void weft_tcp_check_in(struct weft_tcp_lane *lane, uint32_t delay_ms)
{
	uint64_t now_ms = weft_clock_ms();

	if (!lane->timer.place)
		lane->moved_at_ms = now_ms;
	lane->check_interval_ms = delay_ms;
	weft_loop_set(lane->tcp->loop, &lane->timer, now_ms + delay_ms);
}

struct weft_socket_state weft_tcp_lane_state(const struct weft_tcp_lane *lane)
{
	struct weft_socket_state all = weft_tcp_socket_state(lane->socket.fd);

	for (uint32_t i = 0; i < weft_tcp_stripe_count(lane); i++) {
		struct weft_socket_state one = weft_tcp_socket_state(lane->stripes->of[i].fd);

		all.has_ended |= one.has_ended;
		all.silent_ms = (uint32_t)weft_max(all.silent_ms, one.silent_ms);
		all.unacknowledged = (uint32_t)weft_min(
			(size_t)all.unacknowledged + one.unacknowledged, INT32_MAX);
	}
	return all;
}
