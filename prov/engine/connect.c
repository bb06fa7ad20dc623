/* SPDX-License-Identifier: BSD-2-Clause */
/* Gets a peer its link: dials, and tries again until the deadline. */
#include "channel.h"
#include "send.h"
#include "weft/clock.h"
#include "weft/log.h"

#define FIRST_RETRY_MS 1
#define LONGEST_RETRY_MS 200
/* The kernels give up on a handshake in which one side does not poll, but not before this. */
#define STALE_CALL_MS 30000

void weft_peer_use_link(struct weft_peer *peer, struct weft_link *link)
{
	peer->link = link;
	if (!weft_link_is_local(link)) {
		peer->endpoint->engine->polls_verbs = true;
		weft_list_append(&peer->endpoint->engine->remote_peers, &peer->remote_node);
	}
	weft_list_remove(&peer->state_node);
	weft_flow_open(peer);
	weft_engine_hurry(peer->endpoint->engine);
}

void weft_peer_drop_link(struct weft_peer *peer)
{
	if (peer->link)
		weft_link_hang_up(peer->link);
	peer->link = NULL;
	weft_watchdog_drop_probes(peer);
	weft_list_remove(&peer->remote_node);
	weft_flow_close(peer);
}

/* The hello of a connected endpoint holds the application's data in this place. */
unsigned weft_hello_context(const struct weft_endpoint *endpoint, const struct weft_hello *hello)
{
	return endpoint->attr.service == WEFT_RELIABLE ? hello->context : 0;
}

static bool is_self(const struct weft_peer *peer)
{
	return peer->endpoint->attr.service != WEFT_CONNECTED &&
	       weft_address_equal(&peer->address, &peer->endpoint->address);
}

static void log_transport(const struct weft_peer *peer)
{
	struct weft_address_text here = weft_address_text(&peer->endpoint->address),
				 there = weft_address_text(&peer->address);

	if (is_self(peer))
		weft_info(FI_LOG_EP_CTRL, "%s reaches itself through its own memory", here.text);
	else if (weft_link_is_local(peer->link))
		weft_info(FI_LOG_EP_CTRL, "%s reaches %s, which is on this host, over shm",
			  here.text, there.text);
	else if (peer->endpoint->transports & WEFT_SHM)
		weft_info(
			FI_LOG_EP_CTRL,
			"%s reaches %s, which shares no memory with this user on this host, over verbs",
			here.text, there.text);
	else
		weft_info(FI_LOG_EP_CTRL,
			  "%s reaches %s, with shared memory switched off, over verbs", here.text,
			  there.text);
}

void weft_peer_go_up(struct weft_peer *peer, const struct weft_hello *answer)
{
	log_transport(peer);
	peer->endpoint->stats
		.connections[weft_link_is_local(peer->link) ? FI_WEFT_SHM : FI_WEFT_VERBS]++;
	peer->state = WEFT_PEER_CONNECTED;
	peer->was_connected = true;
	peer->lost = false;
	weft_watchdog_drop_probes(peer);
	weft_connection_report(peer->endpoint, FI_CONNECTED, (struct weft_failure){0}, answer);
	weft_direct_invite(peer);
	weft_outbox_flush(peer);
}

void weft_peer_dial_later(struct weft_peer *peer)
{
	peer->state = WEFT_PEER_WAITING;
	peer->retry_at_ms = weft_clock_ms() + peer->retry_delay_ms;
	peer->retry_delay_ms =
		weft_min(2 * peer->retry_delay_ms + FIRST_RETRY_MS, LONGEST_RETRY_MS);
	weft_list_move(&peer->endpoint->engine->waiting_peers, &peer->state_node);
	weft_engine_hurry(peer->endpoint->engine);
}

static bool beyond_reach(const struct weft_peer *peer)
{
	struct weft_route route;

	if (peer->endpoint->engine->verbs || weft_address_means_here(&peer->address))
		return false;
	return weft_route_find(&peer->address, &route) || !route.local;
}

/*
 * We may not have been polling, so only a fresh call that was placed after
 * the deadline is the last.
 */
static bool deserves_another_call(const struct weft_peer *peer, int error)
{
	return peer->dialled_at_ms < peer->deadline_ms ||
	       (error != FI_EHOSTUNREACH && weft_clock_ms() - peer->dialled_at_ms > STALE_CALL_MS);
}

/* A dial has failed before the peer's engine could answer it. */
static void on_no_answer(struct weft_peer *peer, int error)
{
	bool may_come_up = error == FI_ECONNREFUSED || error == FI_ECONNRESET ||
			   error == FI_EHOSTUNREACH || error == FI_ENETUNREACH;

	if (error != FI_EHOSTUNREACH)
		peer->silent_ticks = 0;
	if (may_come_up && beyond_reach(peer))
		weft_peer_doom(peer, FI_EHOSTUNREACH, WEFT_CAUSE_NO_ROUTE);
	else if (error == FI_EAGAIN || (may_come_up && deserves_another_call(peer, error)))
		weft_peer_dial_later(peer);
	else if (may_come_up)
		weft_peer_doom(peer, error, WEFT_CAUSE_NO_ANSWER);
	else if (error == FI_EACCES)
		weft_peer_doom(peer, error, WEFT_CAUSE_JOB_KEY);
	else
		weft_peer_doom(peer, error,
			       error == FI_ENOPROTOOPT ? WEFT_CAUSE_VERSION : WEFT_CAUSE_RESOURCES);
}

int weft_peer_call_over_verbs(struct weft_peer *peer, const struct weft_address *to,
			      const struct weft_greeting *greeting, struct weft_link **link)
{
	struct weft_endpoint *endpoint = peer->endpoint;
	struct weft_dial dial = {.service = endpoint->attr.service,
				 .from = &endpoint->address,
				 .to = to,
				 .greeting = greeting,
				 .owner = peer,
				 .traffic_class = endpoint->attr.traffic_class};

	if (endpoint->inlet && !endpoint->inlet->link)
		return -FI_EIO;
	return weft_verbs_dial(endpoint->engine->verbs, &dial,
			       endpoint->inlet ? endpoint->inlet->link : NULL, link);
}

/* A peer is on this host exactly if its socket is, so asking shared memory first decides it. */
static int place_call(struct weft_peer *peer, struct weft_link **link)
{
	struct weft_endpoint *endpoint = peer->endpoint;
	struct weft_engine *engine = endpoint->engine;
	struct weft_greeting greeting;
	struct weft_dial dial = {.service = endpoint->attr.service,
				 .from = &endpoint->address,
				 .to = &peer->address,
				 .greeting = &greeting,
				 .owner = peer};
	int status = -FI_ECONNREFUSED;

	if (dial.service != WEFT_CONNECTED)
		endpoint->hello.dials++;
	weft_wire_encode_hello(&endpoint->hello, &greeting);
	if (endpoint->transports & WEFT_SHM)
		status = weft_shm_dial(&engine->shm, &dial, link);
	if ((status != -FI_ECONNREFUSED && status != -FI_EACCES) || !engine->verbs)
		return status;
	return weft_peer_call_over_verbs(peer, &peer->address, &greeting, link);
}

void weft_peer_dial(struct weft_peer *peer)
{
	struct weft_endpoint *endpoint = peer->endpoint;
	bool to_self = is_self(peer);
	struct weft_link *link;
	int status = to_self ? weft_shm_loop(&endpoint->engine->shm, peer, &link)
			     : place_call(peer, &link);

	peer->state = WEFT_PEER_DIALLING;
	peer->dialled_at_ms = weft_clock_ms();
	if (status) {
		on_no_answer(peer, -status);
		return;
	}
	weft_peer_use_link(peer, link);
	if (to_self && !weft_peer_identify(peer, endpoint->attr.context))
		weft_peer_doom(peer, FI_ENOMEM, WEFT_CAUSE_RESOURCES);
	else if (to_self)
		weft_peer_go_up(peer, NULL);
}

void weft_peer_leave_idle(struct weft_peer *peer)
{
	const struct weft_endpoint *endpoint = peer->endpoint;
	/* Only a peer that has never been heard from can be late; one that has gone is dead. */
	bool may_be_late = !peer->was_connected && endpoint->attr.service != WEFT_CONNECTED;

	weft_peer_hold(peer);
	peer->deadline_ms =
		may_be_late ? weft_clock_ms() + endpoint->engine->settings.timeout_ms : 0;
	peer->retry_delay_ms = FIRST_RETRY_MS;
	peer->silent_ticks = 0;
}

void weft_peer_connect(struct weft_peer *peer)
{
	weft_peer_leave_idle(peer);
	weft_peer_dial(peer);
}

static void on_refusal(struct weft_peer *peer, const struct weft_hello *hello)
{
	if (hello->version != WEFT_WIRE_VERSION || hello->verdict == WEFT_VERDICT_VERSION) {
		weft_warn(FI_LOG_EP_CTRL, "%s speaks wire version %u, and we speak %u",
			  weft_address_text(&peer->address).text, hello->version,
			  WEFT_WIRE_VERSION);
		weft_peer_doom(peer, FI_ENOPROTOOPT, WEFT_CAUSE_VERSION);
	} else if (hello->verdict == WEFT_VERDICT_LATER) {
		peer->silent_ticks = 0;
		weft_peer_dial_later(peer);
	} else if (hello->verdict == WEFT_VERDICT_JOB_KEY) {
		weft_peer_doom(peer, FI_EACCES, WEFT_CAUSE_JOB_KEY);
	} else {
		if (peer->endpoint->attr.service == WEFT_CONNECTED)
			weft_hello_set_data(&peer->endpoint->hello, hello->data,
					    hello->data_length);
		weft_peer_doom(peer, FI_ECONNREFUSED, WEFT_CAUSE_REJECTED);
	}
}

static void on_answer(struct weft_peer *peer, const struct weft_link_event *event)
{
	struct weft_hello hello;
	bool understood = weft_wire_decode_hello(&event->greeting, &hello);

	if (event->type == WEFT_LINK_UP && understood && hello.version == WEFT_WIRE_VERSION) {
		peer->incarnation = hello.incarnation;
		peer->dials = hello.dials;
		if (weft_peer_identify(peer, weft_hello_context(peer->endpoint, &hello)))
			weft_peer_go_up(peer, &hello);
		else
			weft_peer_doom(peer, FI_ENOMEM, WEFT_CAUSE_RESOURCES);
		return;
	}
	weft_peer_drop_link(peer);
	if (understood &&
	    (hello.verdict != WEFT_VERDICT_ACCEPTED || hello.version != WEFT_WIRE_VERSION))
		on_refusal(peer, &hello);
	else
		on_no_answer(peer, event->type == WEFT_LINK_UP ? FI_ENOPROTOOPT : event->error);
}

void weft_handle_link_event(const struct weft_link_event *event)
{
	struct weft_peer *peer = event->owner;

	if (event->type == WEFT_LINK_CALLED) {
		weft_answer_call(event->owner, event->call);
		return;
	}
	if (event->type == WEFT_LINK_UP || event->error == FI_ECONNREFUSED)
		weft_watchdog_hear(peer->endpoint->engine, &peer->address);
	if (weft_watchdog_is_probe(peer, event->link)) {
		weft_watchdog_on_probe(peer, event);
	} else if (peer->state == WEFT_PEER_DIALLING) {
		on_answer(peer, event);
	} else if (event->type == WEFT_LINK_UP) {
		weft_peer_go_up(peer, NULL);
	} else {
		peer->said_goodbye |= event->error == FI_ESHUTDOWN;
		weft_peer_doom(peer, FI_ECONNRESET, WEFT_CAUSE_PEER_LOST);
	}
}
