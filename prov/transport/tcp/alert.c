/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Shows a lane's sockets to sleepers and to the agent. Nesting the set that polls use would take
 * one of the few levels that epoll allows, and an application may need that for its own sets.
 */
#include "internal.h"

/* A program that has not slept for so long is spinning. */
#define POLLS_UNTIL_QUIET 256

bool weft_tcp_report_end(struct weft_tcp_lane *lane, struct weft_lane_event *event)
{
	weft_watch_stop(&lane->socket.alert);
	weft_tcp_break(lane);
	*event = (struct weft_lane_event){.type = WEFT_LANE_DOWN,
					  .owner = lane->lane.owner,
					  .lane = &lane->lane,
					  .error = FI_ECONNRESET};
	return true;
}

/* Alerts are by edges, since the poll that they ask for may have to stall. */
static bool serve_alert(struct weft_watch *watch, void *event)
{
	struct weft_tcp_socket *socket = WEFT_CONTAINER(watch, struct weft_tcp_socket, alert);
	struct weft_tcp_lane *lane = socket->lane;

	if (socket == &lane->socket && watch->events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR))
		return weft_tcp_report_end(lane, event);
	weft_tcp_make_ready(lane);
	*(struct weft_lane_event *)event = (struct weft_lane_event){.type = WEFT_LANES_WOKEN};
	return true;
}

static int alert_for(struct weft_tcp_socket *socket, uint32_t events)
{
	if (events)
		return weft_watch_for(&socket->alert, &socket->lane->tcp->loop->poller, serve_alert,
				      socket->fd, events | EPOLLET);
	weft_watch_stop(&socket->alert);
	return 0;
}

int weft_tcp_set_alertness(struct weft_tcp_lane *lane, enum weft_tcp_alertness alertness)
{
	uint32_t events = alertness ? EPOLLIN | (lane->out.is_blocked ? EPOLLOUT : 0) : 0;

	if (lane->state == WEFT_TCP_BROKEN)
		return 0;
	lane->alertness = alertness;
	if (alertness)
		weft_list_remove(&lane->quiet_node);
	else
		weft_list_include(&lane->tcp->quiet, &lane->quiet_node);
	int status = alert_for(&lane->socket, events | EPOLLRDHUP);
	for (uint32_t i = 0; !status && i < weft_tcp_stripe_count(lane); i++)
		status = alert_for(&lane->stripes->of[i], events);
	if (status)
		weft_tcp_break(lane);
	return status;
}

/* Each packet would wake the agent, only for it to find that the program has read that. */
void weft_tcp_review_alertness(struct weft_tcp_lane *lane)
{
	if (lane->tcp->polls_since_arming > POLLS_UNTIL_QUIET &&
	    weft_list_empty(&lane->tcp->loop->waiters))
		weft_tcp_set_alertness(lane, WEFT_ALERT_QUIET);
}
