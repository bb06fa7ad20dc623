/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Gives a lane further sockets once it has long payloads, since networks limit and route each flow
 * by itself. The side that accepted the lane offers a port and a token, and the caller connects.
 * The reader takes the pieces in order, so sessions know nothing of this. Stripes break with their
 * lane, and it with them.
 */
#include "internal.h"
#include "weft/core/crypto.h"

/* Then a stripe stops trying another interface, and takes the route of its lane. */
#define DETOUR_PATIENCE_MS 1500

static bool send_control(struct weft_tcp_lane *lane, enum weft_frame_type type, const void *body,
			 size_t length)
{
	if (!weft_tcp_queue_control(lane, type, body, length))
		return false;
	weft_tcp_write(lane);
	return true;
}

static void close_sockets(struct weft_tcp_stripes *stripes)
{
	for (struct weft_tcp_socket *socket = stripes->of; socket < stripes->of + WEFT_MAX_STRIPES;
	     socket++) {
		weft_watch_stop(&socket->watch);
		weft_watch_stop(&socket->alert);
		weft_tcp_socket_abort(socket->fd);
		socket->fd = -1;
	}
}

static void forgo(struct weft_tcp_lane *lane)
{
	weft_timer_cancel(&lane->tcp->loop->timers, &lane->stripes->patience);
	weft_list_remove(&lane->stripes->offer_node);
	close_sockets(lane->stripes);
	lane->stripes->state = WEFT_STRIPES_FORGONE;
}

void weft_tcp_close_stripes(struct weft_tcp_lane *lane)
{
	if (!lane->stripes)
		return;
	forgo(lane);
	free(lane->stripes);
	lane->stripes = NULL;
	lane->tcp->striped_count--;
}

/* All stripes together take no more than half as many descriptors as lanes may. */
static bool create(struct weft_tcp_lane *lane)
{
	struct weft_tcp *tcp = lane->tcp;
	size_t count = tcp->settings->tcp_stripes;

	if (!count || 2 * tcp->striped_count * count >= tcp->iface.caps.affordable_lanes ||
	    !(lane->stripes = calloc(1, sizeof(*lane->stripes))))
		return false;
	tcp->striped_count++;
	weft_list_init(&lane->stripes->offer_node);
	for (size_t i = 0; i < WEFT_MAX_STRIPES; i++)
		lane->stripes->of[i] = (struct weft_tcp_socket){.lane = lane, .fd = -1};
	return true;
}

static bool become_ready(struct weft_tcp_lane *lane)
{
	struct weft_tcp_stripes *stripes = lane->stripes;

	for (size_t i = 0; i < stripes->offer.count; i++)
		if (weft_tcp_watch(&stripes->of[i]))
			return false;
	weft_timer_cancel(&lane->tcp->loop->timers, &stripes->patience);
	stripes->state = WEFT_STRIPES_READY;
	weft_tcp_set_alertness(lane, lane->alertness);
	weft_info(FI_LOG_EP_CTRL, "long transfers with %s take %u sockets",
		  weft_address_ip_text(&lane->remote).text, stripes->offer.count);
	return true;
}

static bool have_all_greeted(const struct weft_tcp_stripes *stripes)
{
	return stripes->greeted == (1U << stripes->offer.count) - 1;
}

/* The accepting side. A busy lane may have no room for its word, and then says it with a run. */
static void tell_if_ready(struct weft_tcp_lane *lane)
{
	if (lane->stripes->state == WEFT_STRIPES_OFFERED && have_all_greeted(lane->stripes) &&
	    send_control(lane, WEFT_FRAME_STRIPES_READY, NULL, 0) && !become_ready(lane))
		weft_tcp_break(lane);
}

static void join(struct weft_tcp_stripes *stripes, struct weft_tcp_caller *caller)
{
	uint8_t index = caller->greeting.stripe;
	struct weft_tcp_lane *lane = stripes->of->lane;

	if (index >= stripes->offer.count || stripes->greeted & 1U << index)
		return;
	stripes->greeted |= 1U << index;
	stripes->of[index].fd = caller->socket;
	weft_tcp_socket_set_class(caller->socket, lane->remote.family, lane->traffic_class);
	caller->socket = -1;
	if (have_all_greeted(stripes))
		weft_list_remove(&stripes->offer_node);
	tell_if_ready(lane);
}

static void take_stripe(void *owner, struct weft_tcp_caller *caller)
{
	struct weft_tcp *tcp = owner;

	WEFT_FOREACH(struct weft_tcp_stripes, stripes, &tcp->offers, offer_node)
		if (weft_macs_equal(stripes->offer.token, caller->greeting.data,
				    sizeof(stripes->offer.token)))
			join(stripes, caller);
}

static bool listen_for_stripes(struct weft_tcp *tcp)
{
	struct weft_claim claim = {.scope = WEFT_AT_EVERY_IP, .ports = tcp->settings->tcp_ports};
	struct weft_address address = tcp->host->port->address;
	struct weft_listener *listener;

	if (tcp->stripe_listener || weft_tcp_bind(&claim, &address, &listener))
		return tcp->stripe_listener;
	listener->owner = tcp;
	weft_tcp_divert(listener, take_stripe);
	if (weft_tcp_listen(listener, &tcp->loop->poller)) {
		weft_tcp_unbind(listener);
		return false;
	}
	tcp->stripe_listener = listener;
	tcp->stripe_port = address.port;
	return true;
}

static void make_offer(struct weft_tcp_lane *lane)
{
	struct weft_tcp_stripes *stripes = lane->stripes;
	struct weft_tcp *tcp = lane->tcp;

	if (!listen_for_stripes(tcp)) {
		forgo(lane);
		return;
	}
	stripes->offer = (struct weft_stripe_offer){{weft_unique_number(), weft_unique_number()},
						    tcp->stripe_port,
						    (uint16_t)tcp->settings->tcp_stripes,
						    tcp->host->routes};
	if (!send_control(lane, WEFT_FRAME_OFFER_STRIPES, &stripes->offer, sizeof(stripes->offer)))
		return;
	stripes->state = WEFT_STRIPES_OFFERED;
	weft_list_append(&tcp->offers, &stripes->offer_node);
}

/* The calling side. */
static const struct weft_port *interface_towards(const struct weft_tcp_host *host,
						 const struct weft_address *address)
{
	for (size_t i = 0; i < host->interfaces.usable; i++)
		if (weft_port_shares_subnet(&host->interfaces.entries[i], address))
			return &host->interfaces.entries[i];
	return NULL;
}

/* The reader waits for each piece in turn, so a slower interface would only hold up the others. */
static size_t list_destinations(const struct weft_tcp_lane *lane, struct weft_address *addresses)
{
	const struct weft_tcp_host *host = lane->tcp->host;
	const struct weft_routes *routes = &lane->stripes->offer.routes;
	const struct weft_port *own = interface_towards(host, &lane->remote);
	size_t count = 0;

	addresses[count++] = lane->remote;
	for (size_t route = 1; own && route <= routes->count; route++) {
		struct weft_address address = weft_route_address(routes, lane->remote, route);
		const struct weft_port *other = interface_towards(host, &address);

		if (other && other->interface_index != own->interface_index &&
		    other->hardware.speed >= own->hardware.speed &&
		    !weft_tcp_host_has(host, &address))
			addresses[count++] = address;
	}
	return count;
}

static bool serve_stripe(struct weft_watch *watch, void *event);

static bool dial(struct weft_tcp_socket *socket, struct weft_address address)
{
	struct weft_tcp_lane *lane = socket->lane;

	weft_watch_stop(&socket->watch);
	weft_tcp_socket_abort(socket->fd);
	address.port = lane->stripes->offer.port;
	socket->fd = weft_tcp_socket_connect(&address, lane->traffic_class);
	return socket->fd >= 0 && !weft_watch_for(&socket->watch, &lane->tcp->loop->poller,
						  serve_stripe, socket->fd, EPOLLOUT);
}

static void dial_again(struct weft_tcp_lane *lane, size_t index)
{
	struct weft_tcp_stripes *stripes = lane->stripes;
	bool has_alternative = stripes->detoured & 1U << index;

	stripes->detoured &= ~(1U << index);
	stripes->greeted &= ~(1U << index);
	if (!has_alternative || !dial(&stripes->of[index], lane->remote))
		forgo(lane);
}

/* After the greeting, only its end is watched for: whoever has answered did not know the token. */
static bool serve_stripe(struct weft_watch *watch, WEFT_UNUSED void *event)
{
	struct weft_tcp_socket *socket = WEFT_CONTAINER(watch, struct weft_tcp_socket, watch);
	struct weft_tcp_stripes *stripes = socket->lane->stripes;
	size_t index = (size_t)(socket - stripes->of);
	struct weft_greeting greeting = {.type = WEFT_GREETING_STRIPE, .stripe = (uint8_t)index};
	struct weft_private_data token = {.length = sizeof(stripes->offer.token)};
	bool has_ended = stripes->greeted & 1U << index;

	memcpy(token.bytes, stripes->offer.token, token.length);
	/* The peer may have used it and closed, and what it has sent is yet to be read. */
	if (has_ended && weft_tcp_socket_state(socket->lane->socket.fd).has_ended)
		weft_watch_stop(watch);
	else if (has_ended || weft_greeting_send(socket->fd, &greeting, &token) ||
		 weft_watch_for(watch, watch->poller, serve_stripe, socket->fd, EPOLLRDHUP))
		dial_again(socket->lane, index);
	else
		stripes->greeted |= 1U << index;
	return false;
}

static void lose_patience(struct weft_timer *timer)
{
	struct weft_tcp_stripes *stripes = WEFT_CONTAINER(timer, struct weft_tcp_stripes, patience);

	for (size_t i = 0; stripes->state == WEFT_STRIPES_CONNECTING && i < stripes->offer.count;
	     i++)
		if (stripes->detoured & ~stripes->greeted & 1U << i)
			dial_again(stripes->of->lane, i);
}

static void take_offer(struct weft_tcp_lane *lane, const struct weft_stripe_offer *offer)
{
	struct weft_tcp_stripes *stripes = lane->stripes;
	struct weft_address addresses[1 + WEFT_MAX_ROUTES];

	stripes->offer = *offer;
	stripes->state = WEFT_STRIPES_CONNECTING;
	stripes->patience.fire = lose_patience;
	weft_loop_set(lane->tcp->loop, &stripes->patience, weft_clock_ms() + DETOUR_PATIENCE_MS);
	size_t count = list_destinations(lane, addresses);
	for (size_t i = 0; stripes->state == WEFT_STRIPES_CONNECTING && i < offer->count; i++) {
		stripes->detoured |= (unsigned)(i % count != 0) << i;
		if (!dial(&stripes->of[i], addresses[i % count]))
			dial_again(lane, i);
	}
	weft_loop_hurry(lane->tcp->loop);
}

static bool on_offer(struct weft_tcp_lane *lane, const struct weft_frame *frame)
{
	const struct weft_stripe_offer *offer = (const void *)(frame + 1);

	if (frame->length != sizeof(*offer) || !offer->count || offer->count > WEFT_MAX_STRIPES ||
	    offer->routes.count > weft_routes_capacity(lane->remote.family) ||
	    (lane->stripes && lane->stripes->state != WEFT_STRIPES_WANTED))
		return false;
	if (lane->state == WEFT_TCP_UP && (lane->stripes || create(lane)))
		take_offer(lane, offer);
	return true;
}

/* If we have given up on a stripe meanwhile, the peer's runs could not be read. */
static bool on_ready(struct weft_tcp_lane *lane)
{
	struct weft_tcp_stripes *stripes = lane->stripes;

	if (!stripes || stripes->state == WEFT_STRIPES_READY ||
	    stripes->state == WEFT_STRIPES_WANTED)
		return false;
	if (stripes->state != WEFT_STRIPES_CONNECTING || !have_all_greeted(stripes) ||
	    !become_ready(lane))
		weft_tcp_break(lane);
	return true;
}

bool weft_tcp_on_stripe_frame(struct weft_tcp_lane *lane, const struct weft_frame *frame)
{
	if (lane->is_callers)
		return frame->type == WEFT_FRAME_OFFER_STRIPES
			       ? on_offer(lane, frame)
			       : frame->type == WEFT_FRAME_STRIPES_READY && on_ready(lane);
	if (frame->type != WEFT_FRAME_WANT_STRIPES)
		return false;
	if (!lane->stripes && create(lane))
		make_offer(lane);
	return true;
}

static void seek_stripes(struct weft_tcp_lane *lane)
{
	bool is_new = !lane->stripes;

	if (is_new && !create(lane))
		return;
	if (lane->is_callers && is_new && !send_control(lane, WEFT_FRAME_WANT_STRIPES, NULL, 0))
		weft_tcp_close_stripes(lane);
	else if (!lane->is_callers && lane->stripes->state == WEFT_STRIPES_WANTED)
		make_offer(lane);
	else
		tell_if_ready(lane);
}

size_t weft_tcp_lend(struct weft_lane *generic, const struct weft_header *header,
		     struct iovec bytes, const void *lender)
{
	struct weft_tcp_lane *lane = weft_tcp_lane(generic);

	if (weft_tcp_is_worth_striping(lane, bytes.iov_len) && !weft_tcp_stripe_count(lane))
		seek_stripes(lane);
	return weft_tcp_queue_run(lane, header, bytes, lender);
}
