/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of a lane, but for calling: it is created or accepted, goes up, and is freed. */
#include "internal.h"

/* The largest window of credit, with a margin for what takes none, and for short segments. */
#define PROMISED_ROOM (3 * WEFT_MIB)

static int start(struct weft_tcp *tcp)
{
	if (!tcp->scratch)
		tcp->scratch = malloc(WEFT_SEND_SIZE);
	if (!tcp->scratch)
		return -FI_ENOMEM;
	int status = tcp->sockets.fd < 0 ? weft_poller_open(&tcp->sockets) : 0;
	return status ? status : weft_agent_open_alarm(tcp->loop);
}

int weft_tcp_lane_create(struct weft_iface *iface, void *owner, struct weft_tcp_lane **result)
{
	struct weft_tcp *tcp = weft_tcp_of(iface);
	int status = start(tcp);
	struct weft_tcp_lane *lane = status ? NULL : malloc(sizeof(*lane));

	if (!lane)
		return status ? status : -FI_ENOMEM;
	*lane = (struct weft_tcp_lane){
		.lane = {.transport = WEFT_OVER_TCP, .owner = owner, .iface = iface},
		.tcp = tcp,
		.socket = {.lane = lane, .fd = -1},
		.bell.fd = -1,
		.out.round = UINT64_MAX,
		.in.reads_far = true,
		.timer.fire = weft_tcp_supervise};
	weft_list_init(&lane->out.chunks);
	weft_list_init(&lane->out.lent);
	weft_list_init(&lane->out.awaited);
	weft_list_init(&lane->out.waiting_node);
	weft_list_init(&lane->ready_node);
	weft_list_init(&lane->quiet_node);
	*result = lane;
	return 0;
}

/* Only what an endpoint has sent as it closed may arrive later. The rest is repeated or fails. */
void weft_tcp_lane_free(struct weft_tcp_lane *lane)
{
	struct weft_tcp *tcp = lane->tcp;

	tcp->lane_count -= lane->socket.watch.poller != NULL;
	if (tcp->busy == lane)
		tcp->busy = NULL;
	weft_timer_cancel(&tcp->loop->timers, &lane->timer);
	weft_list_remove(&lane->ready_node);
	weft_list_remove(&lane->quiet_node);
	weft_list_remove(&lane->out.waiting_node);
	weft_tcp_set_blocked(lane, false);
	weft_watch_stop(&lane->socket.alert);
	weft_watch_stop(&lane->socket.watch);
	if (lane->state == WEFT_TCP_UP && lane->out.haste &&
	    lane->out.delivered != lane->out.written)
		weft_tcp_socket_close(lane->socket.fd);
	else
		weft_tcp_socket_abort(lane->socket.fd);
	weft_tcp_stop_ringing(lane);
	weft_tcp_close_stripes(lane);
	weft_tcp_drop_chunks(lane);
	weft_tcp_drop_input(lane);
	free(lane);
}

/*
 * A send completes on our credit, and its sender may then close. So our kernel must be able to take
 * all of that while we are stopped, or lack the memory to read it. The room costs nothing unused.
 */
static void back_credit(const struct weft_tcp_lane *lane)
{
	if (!lane->is_datagrams)
		weft_tcp_socket_make_room(lane->socket.fd, PROMISED_ROOM);
}

int weft_tcp_go_up(struct weft_tcp_lane *lane)
{
	int status = weft_tcp_set_alertness(lane, WEFT_ALERT_QUIET);

	if (!status)
		status = weft_tcp_watch(&lane->socket);
	if (status)
		return status;
	if (lane->is_callers)
		back_credit(lane);
	weft_tcp_socket_keep_alive(lane->socket.fd, false);
	lane->state = WEFT_TCP_UP;
	lane->tcp->lane_count++;
	weft_subscriptions_notify(&lane->tcp->loop->waiters);
	weft_tcp_make_ready(lane);
	return 0;
}

/* The caller's first frame shows that it has our reply. */
static bool serve_confirmation(struct weft_watch *watch, void *event)
{
	struct weft_tcp_lane *lane = WEFT_CONTAINER(watch, struct weft_tcp_lane, socket.alert);
	ssize_t status = lane->state == WEFT_TCP_BROKEN ? -FI_ECONNRESET
							: weft_tcp_socket_peek(lane->socket.fd);

	if (status == -FI_EAGAIN)
		return false;
	if (status < 0 || weft_tcp_go_up(lane))
		return weft_tcp_report_end(lane, event);
	*(struct weft_lane_event *)event = (struct weft_lane_event){
		.type = WEFT_LANE_UP, .owner = lane->lane.owner, .lane = &lane->lane};
	return true;
}

static int send_reply(struct weft_tcp_lane *lane, struct weft_tcp_caller *caller,
		      const struct weft_private_data *reply)
{
	lane->state = WEFT_TCP_ACCEPTING;
	lane->socket.fd = caller->socket;
	lane->remote = caller->connreq.source;
	lane->is_datagrams = caller->greeting.service == WEFT_DATAGRAM;
	lane->traffic_class = caller->greeting.traffic_class;
	caller->socket = -1;
	weft_tcp_socket_set_class(lane->socket.fd, lane->remote.family, lane->traffic_class);
	weft_tcp_socket_keep_alive(lane->socket.fd, true);
	back_credit(lane);
	int status = weft_watch_start(&lane->socket.alert, &lane->tcp->loop->poller,
				      serve_confirmation, lane->socket.fd);
	/* If the caller has left, the watch says so. */
	if (!status)
		weft_greeting_send(lane->socket.fd,
				   &(struct weft_greeting){.type = WEFT_GREETING_ACCEPTED}, reply);
	return status;
}

int weft_tcp_accept(struct weft_iface *iface, struct weft_connreq *connreq,
		    const struct weft_private_data *reply, void *owner, struct weft_lane **result)
{
	struct weft_tcp_caller *caller = weft_tcp_caller(connreq);
	struct weft_tcp_lane *lane;
	int status = weft_tcp_lane_create(iface, owner, &lane);

	if (!status)
		status = weft_lane_hand_over(&lane->lane, send_reply(lane, caller, reply), result);
	weft_tcp_caller_free(caller);
	return status ? status : -FI_EINPROGRESS;
}
