/* SPDX-License-Identifier: BSD-2-Clause */
/* Ends links, so that every operation that depended on one ends exactly once. */

#include "arrival.h"
#include "channel.h"
#include "pull.h"
#include "send.h"
#include "weft/log.h"

void weft_peer_doom(struct weft_peer *peer, int error, enum weft_cause cause)
{
	struct weft_engine *engine = peer->endpoint->engine;

	if (peer->failure.error)
		return;
	peer->failure = (struct weft_failure){error, cause};
	peer->express = NULL;
	weft_list_remove(&peer->due_node);
	weft_list_move(&engine->doomed_peers, &peer->state_node);
	weft_engine_hurry(engine);
}

static void fail_sends(struct weft_list *sends, struct weft_failure failure)
{
	WEFT_LIST_FOREACH(node, sends)
		weft_send_finish(WEFT_CONTAINER(node, struct weft_send, node), failure);
}

static void fail_pulls(struct weft_list *pulls, struct weft_failure failure)
{
	WEFT_LIST_FOREACH(node, pulls)
		weft_pull_finish(WEFT_CONTAINER(node, struct weft_pull, node), failure);
}

/* What arrived is delivered first. The link ends before any buffer goes back to its owner. */
static void end_link(struct weft_peer *peer)
{
	if (!peer->link)
		return;
	if (peer->state != WEFT_PEER_DIALLING)
		weft_engine_drain(peer->endpoint->engine, peer->link);
	weft_peer_drop_link(peer);
	if (peer->said_goodbye && peer->failure.cause == WEFT_CAUSE_PEER_LOST)
		peer->failure = (struct weft_failure){FI_ECONNRESET, WEFT_CAUSE_PEER_CLOSED};
}

/* Ends all but the sends that never reached the link. */
static void end_session(struct weft_peer *peer, struct weft_failure failure)
{
	weft_arrival_abandon(peer, failure);
	fail_pulls(&peer->pulls, failure);
	fail_pulls(&peer->impatient_pulls, failure);
	fail_pulls(&peer->unstarted_pulls, failure);
	fail_sends(&peer->unacknowledged_sends, failure);
	fail_sends(&peer->parked_sends, failure);
	fail_sends(&peer->streams, failure);
	fail_sends(&peer->direct_sends, failure);
	peer->catalogue = (struct weft_catalogue){0};
	weft_outbox_drop_controls(peer);
	weft_flow_close(peer);
	weft_list_remove(&peer->state_node);
	peer->epoch++;
	peer->failure = (struct weft_failure){0};
	peer->deaf = peer->said_goodbye = peer->goodbye_queued = peer->goodbye_arrived = false;
}

static bool is_routine(struct weft_failure failure)
{
	return failure.cause == WEFT_CAUSE_CANCELED || failure.cause == WEFT_CAUSE_PEER_CLOSED;
}

static void log_end(const struct weft_peer *peer, struct weft_failure failure)
{
	weft_log(is_routine(failure) ? FI_LOG_INFO : FI_LOG_WARN, FI_LOG_EP_CTRL,
		 "no link to %s: %s (%s)", weft_address_text(&peer->address).text,
		 weft_cause_text(failure.cause), fi_strerror(failure.error));
}

static void finish_connection(struct weft_peer *peer, bool was_up, struct weft_failure failure)
{
	struct weft_endpoint *endpoint = peer->endpoint;
	bool rejected = failure.cause == WEFT_CAUSE_REJECTED;

	peer->state = WEFT_PEER_FINISHED;
	if (was_up || failure.cause == WEFT_CAUSE_CANCELED)
		weft_receive_fail_posted(endpoint, NULL,
					 (struct weft_failure){FI_ECANCELED, failure.cause});
	/* Both sides of a connection hear of its end, whichever of them ended it. */
	if (was_up || failure.cause != WEFT_CAUSE_CANCELED)
		weft_connection_report(endpoint, FI_SHUTDOWN,
				       was_up ? (struct weft_failure){0} : failure,
				       rejected ? &endpoint->hello : NULL);
}

/* Datagram links send through the inlet, and cannot outlive it. */
static void doom_datagram_links(struct weft_endpoint *endpoint, struct weft_failure failure)
{
	WEFT_LIST_FOREACH(node, &endpoint->peers) {
		struct weft_peer *peer = WEFT_CONTAINER(node, struct weft_peer, endpoint_node);

		if (peer->link && !weft_link_is_local(peer->link))
			weft_peer_doom(peer, failure.error, failure.cause);
	}
}

void weft_peer_tear_down(struct weft_peer *peer)
{
	bool connectionless = peer->endpoint->attr.service != WEFT_CONNECTED;
	bool was_up = peer->state == WEFT_PEER_CONNECTED;
	struct weft_failure failure;

	end_link(peer);
	failure = peer->failure;
	end_session(peer, failure);
	if (peer == peer->endpoint->inlet)
		doom_datagram_links(peer->endpoint, failure);
	/*
	 * The call that we answered may have been stale, and our own sends have not been tried yet.
	 */
	if (connectionless && peer->state == WEFT_PEER_ACCEPTING &&
	    failure.cause == WEFT_CAUSE_PEER_LOST && !weft_list_empty(&peer->queued_sends)) {
		weft_peer_dial_later(peer);
		return;
	}
	log_end(peer, failure);
	peer->endpoint->stats.connection_errors += !is_routine(failure);
	fail_sends(&peer->queued_sends, failure);
	peer->state = WEFT_PEER_IDLE;
	peer->lost |= connectionless && was_up && !is_routine(failure);
	if (!connectionless)
		finish_connection(peer, was_up, failure);
	else if (peer->lost)
		weft_receive_fail_posted(peer->endpoint->queues, peer->identity, failure);
	weft_peer_release(peer);
}

static bool has_session(const struct weft_peer *peer)
{
	return peer->state != WEFT_PEER_IDLE && peer->state != WEFT_PEER_FINISHED;
}

/* A ring keeps what is in it. Over verbs, a last packet's arrival proves that of all before it. */
static bool settle_with(struct weft_peer *peer)
{
	if (!has_session(peer))
		return true;
	if (peer->obligations || peer->acks_owed)
		return false;
	if (peer->state != WEFT_PEER_CONNECTED || weft_link_is_local(peer->link) ||
	    peer->said_goodbye)
		return true;
	if (!peer->goodbye_queued)
		weft_outbox_control(peer, &(struct weft_header){.type = WEFT_GOODBYE}, NULL);
	peer->goodbye_queued = true;
	return peer->goodbye_arrived;
}

static bool settle(void *argument)
{
	struct weft_endpoint *endpoint = argument;
	bool settled = true;

	WEFT_LIST_FOREACH(node, &endpoint->peers)
		settled &= settle_with(WEFT_CONTAINER(node, struct weft_peer, endpoint_node));
	return settled;
}

void weft_endpoint_take_leave(struct weft_endpoint *endpoint)
{
	if (!weft_engine_linger(endpoint->engine, settle, endpoint))
		weft_warn(
			FI_LOG_EP_CTRL,
			"%s is closing before its peers have taken all that it sent; FI_WEFT_LINGER sets the wait",
			weft_address_text(&endpoint->address).text);
	weft_listener_close(&endpoint->listener);
	WEFT_LIST_FOREACH(node, &endpoint->peers) {
		struct weft_peer *peer = WEFT_CONTAINER(node, struct weft_peer, endpoint_node);

		if (!has_session(peer))
			continue;
		weft_peer_doom(peer, FI_ECANCELED, WEFT_CAUSE_CANCELED);
		peer->failure = (struct weft_failure){FI_ECANCELED, WEFT_CAUSE_CANCELED};
	}
	weft_engine_control(endpoint->engine);
}

static bool owes_nothing(void *endpoint)
{
	WEFT_LIST_FOREACH(node, &((struct weft_endpoint *)endpoint)->peers)
		if (WEFT_CONTAINER(node, struct weft_peer, endpoint_node)->obligations)
			return false;
	return true;
}

static bool carries_work(const struct weft_peer *peer, uint64_t half)
{
	if (half == FI_SEND)
		return peer->send_count;
	return peer->assembly.received || !weft_list_empty(&peer->pulls) ||
	       !weft_list_empty(&peer->unstarted_pulls) || !weft_list_empty(&peer->impatient_pulls);
}

void weft_endpoint_abandon(struct weft_endpoint *endpoint, uint64_t half)
{
	weft_engine_linger(endpoint->engine, owes_nothing, endpoint);
	WEFT_LIST_FOREACH(node, &endpoint->peers) {
		struct weft_peer *peer = WEFT_CONTAINER(node, struct weft_peer, endpoint_node);

		if (carries_work(peer, half))
			weft_peer_doom(peer, FI_ECANCELED, WEFT_CAUSE_CANCELED);
	}
	weft_engine_control(endpoint->engine);
}
