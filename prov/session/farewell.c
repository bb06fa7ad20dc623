/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Closes a sound lane. An endpoint that closes sends FIN, whose arrival proves that of all before.
 * It does so even if it has the peer's FIN: the acknowledgement of that may be lost with the lane,
 * and the peer would then take our end for a break.
 *
 * *Parking* closes the lane and keeps the session. Each side ends what its NIC is doing, and then
 * sends PARK as its last packet. If the place is needed, a peer that does not answer is not waited
 * for long. To that peer, it is then a break.
 */
#include "internal.h"
#include "weft/base/machine.h"

#define TIME_TO_FINISH_MS 100
#define TIME_TO_ANSWER_MS 1000
#define LOOK_AGAIN_MS 5
#define PATIENCE_MS 1000
#define MOST_DOUBLINGS 10

static const struct weft_state farewell_states[] = {
	[WEFT_FAREWELL_NONE] = {"none", "fin_sent park_wanted"},
	[WEFT_FAREWELL_FIN_SENT] = {"fin_sent", "none fin_delivered"},
	[WEFT_FAREWELL_FIN_DELIVERED] = {"fin_delivered", "none"},
	[WEFT_FAREWELL_PARK_WANTED] = {"park_wanted", "none sealed"},
	[WEFT_FAREWELL_SEALED] = {"sealed", "none park_sent"},
	[WEFT_FAREWELL_PARK_SENT] = {"park_sent", "none park_delivered"},
	[WEFT_FAREWELL_PARK_DELIVERED] = {"park_delivered", "none"},
};

/* Parking needs our polls until it is over, even if the program makes none. */
static void take_step(struct weft_session *session, enum weft_farewell_step step)
{
	struct weft_farewell *farewell = &session->farewell;
	bool was_parking = weft_session_is_parking(session);

	weft_machine_step("farewell", session, &farewell_states[farewell->step],
			  &farewell_states[step]);
	farewell->step = step;
	farewell->since_ms = weft_clock_ms();
	weft_gauge_add(&session->local->sessions->loop->unflushed,
		       weft_session_is_parking(session) - was_parking);
}

static void on_delivered(struct weft_completion *completion)
{
	struct weft_session *session =
		WEFT_CONTAINER(completion, struct weft_session, farewell.delivery);

	take_step(session, session->farewell.step + 1);
	weft_session_wake(session);
}

/* It is a send of its own, to be told from messages in a replay. */
static void send_last(struct weft_session *session, struct weft_header header,
		      enum weft_farewell_step step)
{
	struct weft_farewell *farewell = &session->farewell;

	farewell->delivery = (struct weft_completion){.count = 1, .done = on_delivered};
	weft_ifaces_flush(weft_session_ifaces(session));
	if (weft_session_try_send(session, &header, NULL, &farewell->delivery))
		take_step(session, step);
}

void weft_session_hasten(struct weft_session *session)
{
	const struct weft_network_ops *network = session->iface->ops->network;

	if (network && session->local->service != WEFT_DATAGRAM)
		network->hasten(session->link.lane, weft_session_listening_port(session));
}

static bool has_yet_to_replay(const struct weft_session *session)
{
	if (session->state == WEFT_SESSION_PARKED || weft_session_has_expired(session) ||
	    (session->farewell.step == WEFT_FAREWELL_PARK_DELIVERED &&
	     !weft_session_has_unsent(session)))
		return false;
	return session->stream.id && !session->remote.is_provisional &&
	       (!weft_session_may_send(session) || weft_session_oldest(session, WEFT_Q_REPLAY));
}

/* A peer that has sent its FIN may be gone without another word, so it is not waited for long. */
static bool is_past_answering(const struct weft_session *session)
{
	return session->remote.has_closed &&
	       (uint32_t)weft_clock_ms() - session->farewell.peer_fin_ms >= TIME_TO_ANSWER_MS;
}

/* The caller's first packet may overtake the end of the handshake. */
static bool is_up_for_peer(const struct weft_link *link)
{
	return link->has_been_up ||
	       (link->state == WEFT_LINK_ACCEPTING && weft_lane_ops(link->lane)->salvage &&
		weft_link_counters(link).taken);
}

bool weft_session_drain(struct weft_session *session)
{
	enum weft_farewell_step step = session->farewell.step;

	if (!weft_session_is_active(session) || step == WEFT_FAREWELL_FIN_DELIVERED ||
	    is_past_answering(session))
		return true;
	if (session->state == WEFT_SESSION_EXPIRED && session->txq.unflushed)
		weft_session_rouse(session);
	if (has_yet_to_replay(session) || session->txq.unflushed ||
	    weft_session_oldest(session, WEFT_Q_ACK)) {
		if (weft_session_may_send(session))
			weft_session_hasten(session);
		return false;
	}
	if (!is_up_for_peer(&session->link) || weft_session_caps(session)->commit_delivers ||
	    step == WEFT_FAREWELL_PARK_DELIVERED)
		return true;
	if (step == WEFT_FAREWELL_PARK_WANTED)
		take_step(session, WEFT_FAREWELL_NONE);
	if (session->farewell.step == WEFT_FAREWELL_NONE && weft_session_may_send(session)) {
		weft_session_hasten(session);
		send_last(session, (struct weft_header){.type = WEFT_FIN}, WEFT_FAREWELL_FIN_SENT);
	}
	return false;
}

bool weft_session_leaves_messages(struct weft_session *session)
{
	return !session->remote.has_closed && !weft_session_drain(session) &&
	       weft_replay_has_messages(session);
}

void weft_session_start_parking(struct weft_session *session)
{
	if (session->farewell.step == WEFT_FAREWELL_NONE)
		take_step(session, WEFT_FAREWELL_PARK_WANTED);
	weft_session_summon_agent(session);
	weft_session_wake(session);
}

/* A replayed PARK has the number of an earlier lane. */
void weft_session_on_park(struct weft_session *session, const struct weft_header *header)
{
	if (header->word != weft_session_lane_number(session))
		return;
	session->farewell.peer_parks = true;
	session->stream.taken_by_peer = (uint32_t)header->first;
	weft_session_start_parking(session);
}

/* The peer's NIC may be busy for longer than we know, so the wait doubles with each cut. */
bool weft_session_loses_patience(struct weft_session *session, uint64_t since_ms)
{
	uint8_t *doublings = &session->farewell.doublings;

	if (weft_clock_ms() <=
	    since_ms + ((uint64_t)PATIENCE_MS << (*doublings + 2 * session->local->is_patient)))
		return false;
	*doublings += *doublings < MOST_DOUBLINGS;
	return true;
}

static bool is_transferring(const struct weft_session *session)
{
	WEFT_FOR_STRIPES(stripe, session)
		if (stripe->link.lane && stripe->link.lane->in_flight)
			return true;
	return session->link.lane->in_flight;
}

static void try_to_seal(struct weft_session *session)
{
	bool is_busy = is_transferring(session) || weft_session_has_unsent(session);

	if (weft_session_oldest(session, WEFT_Q_REPLAY) ||
	    (is_busy && weft_clock_ms() <= session->farewell.since_ms + TIME_TO_FINISH_MS))
		return;
	take_step(session, WEFT_FAREWELL_SEALED);
	session->fast_lane = NULL;
	weft_list_remove(&session->txq.due_node);
}

static void send_park(struct weft_session *session)
{
	struct weft_header header = {.type = WEFT_PARK,
				     .word = weft_session_lane_number(session),
				     .first = session->stream.taken +
					      weft_link_counters(&session->link).taken};

	send_last(session, header, WEFT_FAREWELL_PARK_SENT);
}

void weft_session_advance_parking(struct weft_session *session, bool is_urgent)
{
	struct weft_farewell *farewell = &session->farewell;

	weft_session_hasten(session);
	if (farewell->step == WEFT_FAREWELL_PARK_WANTED)
		try_to_seal(session);
	if (farewell->step == WEFT_FAREWELL_SEALED && !is_transferring(session))
		send_park(session);
	bool is_agreed = farewell->step == WEFT_FAREWELL_PARK_DELIVERED && farewell->peer_parks;
	if (is_agreed)
		farewell->doublings = 0;
	if (is_agreed || (is_urgent && !is_transferring(session) &&
			  weft_session_loses_patience(session, farewell->since_ms)))
		weft_session_interrupt(session, WEFT_PEER_SILENT, WEFT_OUTCOME_HEAL);
	else
		weft_session_wake_by(session,
				     weft_clock_ms() + (farewell->step < WEFT_FAREWELL_PARK_SENT
								? LOOK_AGAIN_MS
								: PATIENCE_MS / 4));
}

/* Our own PARK or FIN may stay in the replay queue: it is no reason to come back. */
bool weft_session_reset_farewell(struct weft_session *session, bool may_park)
{
	const struct weft_list *replay = &session->txq.queues[WEFT_Q_REPLAY];
	struct weft_farewell farewell = session->farewell;
	struct weft_stream *stream = &session->stream;
	bool has_sent_last =
		farewell.step == WEFT_FAREWELL_PARK_SENT || farewell.step == WEFT_FAREWELL_FIN_SENT;

	take_step(session, WEFT_FAREWELL_NONE);
	session->farewell.peer_parks = false;
	if (!may_park || (!farewell.peer_parks && farewell.step != WEFT_FAREWELL_PARK_DELIVERED))
		return false;
	if (farewell.peer_parks && (int32_t)(stream->taken_by_peer - stream->first) > 0 &&
	    !weft_replay_has_writes(session))
		weft_replay_trim(session, stream->taken_by_peer);
	/* A connected endpoint must hear at once if its peer goes. */
	return !weft_session_has_unsent(session) && session->local->service != WEFT_CONNECTED &&
	       (weft_list_empty(replay) || (has_sent_last && replay->next == replay->prev));
}
