/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Calls a peer by all the routes to its host, each a moment after the one before, and keeps the
 * first that an endpoint of that host answers. An address may lead nowhere, or to another host.
 */
#include "internal.h"

#define STAGGER_MS 100

/* Something that has taken our request may be the peer, and only slow. */
#define STAGGER_AFTER_CONNECTING_MS 1000

/* How long silent routes are waited for once another has refused. The kernel tries twice in it. */
#define GRACE_MS 1500

enum attempt_state {
	WAITING,
	CONNECTING,
	ASKED,
	FAILED,
};

struct attempt {
	struct weft_tcp_socket socket;
	enum attempt_state state;
	uint8_t route;
	struct weft_address address;
	struct weft_greeting answer;
	size_t received;
};

struct weft_tcp_call {
	struct weft_tcp_lane *lane;
	struct weft_known_routes *routes, no_routes;
	struct weft_greeting request;
	struct weft_private_data data;
	struct weft_timer timer;
	bool is_probe;
	int error; /* The most telling so far. */
	bool nobody_listens;
	size_t count, started;
	struct attempt attempts[];
};

#define FOR_ATTEMPTS(attempt, call)                      \
	for (struct attempt *attempt = (call)->attempts; \
	     attempt < (call)->attempts + (call)->count; attempt++)

static void hang_up(struct attempt *attempt)
{
	weft_watch_stop(&attempt->socket.watch);
	weft_tcp_socket_abort(attempt->socket.fd);
	attempt->socket.fd = -1;
	attempt->state = FAILED;
}

static void end_call(struct weft_tcp_lane *lane)
{
	if (!lane->call)
		return;
	FOR_ATTEMPTS(attempt, lane->call)
		hang_up(attempt);
	weft_timer_cancel(&lane->tcp->loop->timers, &lane->call->timer);
	free(lane->call);
	lane->call = NULL;
}

void weft_tcp_close(struct weft_lane *lane)
{
	end_call(weft_tcp_lane(lane));
	weft_tcp_lane_free(weft_tcp_lane(lane));
}

static bool is_proven(const struct weft_tcp_call *call, size_t route)
{
	return call->routes->proven & 1U << route;
}

/* Until a route has been proved, any may be the right one. */
static bool is_trusted(const struct weft_tcp_call *call, size_t route)
{
	return !call->routes->proven || is_proven(call, route);
}

static bool has_attempt(const struct weft_tcp_call *call, enum attempt_state state)
{
	for (size_t i = 0; i < call->count; i++)
		if (call->attempts[i].state == state)
			return true;
	return false;
}

static bool is_scarcity(int error)
{
	return error == FI_EMFILE || error == ENFILE || error == FI_ENOMEM || error == ENOBUFS;
}

/* Only a refusal by the right host, or a fault of our own, says more than that nobody answered. */
static void note_failure(struct weft_tcp_call *call, struct attempt *attempt, int error)
{
	bool is_refusal = error == FI_ECONNREFUSED || error == FI_ENOPROTOOPT;

	hang_up(attempt);
	if (!call->is_probe)
		call->routes->errors[attempt->route] = (uint8_t)error;
	if (error == FI_EMFILE)
		weft_alert(FI_LOG_EP_CTRL, "no descriptor left to call a peer; raise ulimit -n");
	if (is_refusal && is_trusted(call, attempt->route)) {
		call->error = call->nobody_listens ? FI_ECONNREFUSED : error;
		call->nobody_listens = true;
	} else if (!call->nobody_listens && (is_scarcity(error) || error == FI_ECONNRESET)) {
		call->error = error;
	}
}

static bool serve_attempt(struct weft_watch *watch, void *event);

static void set_timer(struct weft_tcp_call *call, uint64_t delay_ms)
{
	struct weft_loop *loop = call->lane->tcp->loop;

	weft_timer_cancel(&loop->timers, &call->timer);
	weft_loop_set(loop, &call->timer, weft_clock_ms() + delay_ms);
}

static int start_attempt(struct weft_tcp_call *call, struct attempt *attempt)
{
	struct weft_tcp_socket *socket = &attempt->socket;

	attempt->state = CONNECTING;
	if (!call->is_probe)
		call->routes->errors[attempt->route] = FI_ETIMEDOUT;
	socket->fd = weft_tcp_socket_connect(&attempt->address, call->lane->traffic_class);
	return socket->fd < 0 ? socket->fd
			      : weft_watch_for(&socket->watch, &call->lane->tcp->loop->poller,
					       serve_attempt, socket->fd, EPOLLOUT);
}

/* Returns whether any attempt is under way. */
static bool start_next(struct weft_tcp_call *call)
{
	while (call->started < call->count) {
		struct attempt *attempt = &call->attempts[call->started++];
		int status = start_attempt(call, attempt);

		if (!status)
			break;
		note_failure(call, attempt, -status);
	}
	if (call->started < call->count || call->nobody_listens)
		set_timer(call, call->started < call->count ? STAGGER_MS : GRACE_MS);
	return has_attempt(call, CONNECTING) || has_attempt(call, ASKED);
}

/* A socket that is stopped fails, and so brings the event that a timer cannot. */
static void on_timer(struct weft_timer *timer)
{
	struct weft_tcp_call *call = WEFT_CONTAINER(timer, struct weft_tcp_call, timer);

	if (call->started < call->count) {
		start_next(call);
		return;
	}
	FOR_ATTEMPTS(attempt, call)
		if (attempt->state == CONNECTING && call->nobody_listens)
			weft_tcp_socket_stop(attempt->socket.fd);
}

static bool conclude(struct weft_tcp_lane *lane, int error, struct weft_lane_event *event)
{
	event->type = error ? WEFT_LANE_DOWN : WEFT_LANE_UP;
	event->error = error;
	end_call(lane);
	return true;
}

static bool on_failure(struct weft_tcp_call *call, struct attempt *attempt, int error,
		       struct weft_lane_event *event)
{
	note_failure(call, attempt, error);
	bool is_final = call->nobody_listens && (call->is_probe || is_proven(call, attempt->route));
	if (!is_final && start_next(call))
		return false;
	event->nobody_listens = call->nobody_listens;
	return conclude(call->lane, call->error, event);
}

static int take_socket(struct weft_tcp_lane *lane, struct attempt *attempt)
{
	weft_watch_stop(&attempt->socket.watch);
	lane->socket.fd = attempt->socket.fd;
	lane->remote = attempt->address;
	attempt->socket.fd = -1;
	int status = weft_tcp_go_up(lane);
	if (!status)
		weft_tcp_write_ack(lane);
	return status;
}

static bool on_answer(struct weft_tcp_call *call, struct attempt *attempt,
		      struct weft_lane_event *event)
{
	struct weft_known_routes *routes = call->routes;

	switch (attempt->answer.type) {
	case WEFT_GREETING_ACCEPTED:
	case WEFT_GREETING_REJECTED:
		routes->best = attempt->route;
		routes->proven |= (uint8_t)(1U << attempt->route);
		routes->errors[attempt->route] = 0;
		return conclude(call->lane,
				attempt->answer.type == WEFT_GREETING_REJECTED
					? FI_ECONNREFUSED
					: -take_socket(call->lane, attempt),
				event);
	case WEFT_GREETING_ELSEWHERE:
		/* Where the host was once, it has been restarted or replaced. */
		return on_failure(call, attempt,
				  is_proven(call, attempt->route) ? FI_ECONNREFUSED : ENXIO, event);
	default: /* A socket can connect to itself, and then reads its own request. */
		return on_failure(call, attempt, FI_ECONNREFUSED, event);
	}
}

/* A probe asks only whether the host lives, and so takes an acceptance for a refusal. */
static int on_connected(struct weft_tcp_call *call, struct attempt *attempt)
{
	struct weft_tcp_socket *socket = &attempt->socket;
	int status = weft_tcp_socket_error(socket->fd);

	if (status == -FI_ECONNRESET && call->nobody_listens)
		return -FI_ETIMEDOUT;
	if (status || call->is_probe)
		return status ? status : -FI_ECONNREFUSED;
	attempt->state = ASKED;
	weft_tcp_socket_keep_alive(socket->fd, true);
	if (is_proven(call, attempt->route))
		weft_timer_cancel(&call->lane->tcp->loop->timers, &call->timer);
	else if (call->started < call->count)
		set_timer(call, STAGGER_AFTER_CONNECTING_MS);
	status = weft_greeting_send(socket->fd, &call->request, &call->data);
	return status ? status
		      : weft_watch_for(&socket->watch, socket->watch.poller, serve_attempt,
				       socket->fd, EPOLLIN);
}

static bool serve_attempt(struct weft_watch *watch, void *result)
{
	struct attempt *attempt = WEFT_CONTAINER(watch, struct attempt, socket.watch);
	struct weft_tcp_lane *lane = attempt->socket.lane;
	struct weft_lane_event *event = result;
	struct weft_private_data data;
	bool has_asked = attempt->state == ASKED;

	*event = (struct weft_lane_event){.owner = lane->lane.owner, .lane = &lane->lane};
	lane->lane.advanced_at_ms = weft_clock_ms();
	int status = has_asked ? weft_greeting_receive(attempt->socket.fd, &attempt->answer,
						       &attempt->received, &data)
			       : on_connected(lane->call, attempt);
	if (status && status != -FI_EAGAIN)
		return on_failure(lane->call, attempt, -status, event);
	if (status || !has_asked)
		return false;
	if (attempt->answer.type == WEFT_GREETING_ACCEPTED ||
	    attempt->answer.type == WEFT_GREETING_REJECTED)
		event->private_data = data;
	return on_answer(lane->call, attempt, event);
}

/* An IP that both hosts have would only lead back here. */
static void add_route(struct weft_tcp_call *call, struct weft_address to, size_t route)
{
	const struct weft_tcp_host *host = call->lane->tcp->host;
	const struct weft_routes *list = &call->routes->list;
	struct weft_address address = weft_route_address(list, to, route);

	if (weft_routes_lead_elsewhere(list, host->routes.host_mark) &&
	    weft_tcp_host_has(host, &address))
		call->routes->errors[route] = ENXIO;
	else if (!call->is_probe || is_trusted(call, route))
		call->attempts[call->count++] =
			(struct attempt){.socket = {.lane = call->lane, .fd = -1},
					 .route = (uint8_t)route,
					 .address = address};
}

static void add_routes(struct weft_tcp_call *call, struct weft_address to)
{
	add_route(call, to, call->routes->best);
	for (size_t route = 0; route <= call->routes->list.count; route++)
		if (route != call->routes->best)
			add_route(call, to, route);
}

static int start_call(struct weft_tcp_lane *lane, const struct weft_connect_params *params)
{
	size_t route_count = 1 + (params->routes ? params->routes->list.count : 0U);
	struct weft_tcp_call *call =
		malloc(sizeof(*call) + 2 * route_count * sizeof(struct attempt));
	struct weft_address to = *params->to;

	if (!call)
		return -FI_ENOMEM;
	*call = (struct weft_tcp_call){.lane = lane,
				       .routes = params->routes ? params->routes : &call->no_routes,
				       .data = *params->private_data,
				       .timer.fire = on_timer,
				       .is_probe = !to.port,
				       .error = FI_EHOSTUNREACH};
	call->request = (struct weft_greeting){
		.type = WEFT_GREETING_REQUEST,
		.service = params->service,
		.traffic_class = params->traffic_class,
		.host_mark = call->routes->list.count ? call->routes->list.host_mark : 0};
	memcpy(call->request.from, params->from->ip, sizeof(call->request.from));
	memcpy(call->request.to, to.ip, sizeof(call->request.to));
	lane->call = call;
	add_routes(call, to);
	to.port = params->listening_port;
	if (call->is_probe && to.port)
		add_routes(call, to);
	return start_next(call) ? 0 : -call->error;
}

int weft_tcp_connect(struct weft_iface *iface, const struct weft_connect_params *params,
		     struct weft_lane **result)
{
	struct weft_tcp_lane *lane;
	int status = weft_tcp_lane_create(iface, params->owner, &lane);

	if (status)
		return status;
	lane->is_callers = true;
	lane->is_datagrams = params->service == WEFT_DATAGRAM;
	lane->traffic_class = params->traffic_class;
	lane->lane.advanced_at_ms = weft_clock_ms();
	return weft_lane_hand_over(&lane->lane, start_call(lane, params), result);
}
