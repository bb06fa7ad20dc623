/* SPDX-License-Identifier: BSD-2-Clause */
/* The parts of the handshake that start a session's stream, and that resume it on a new lane. */
#include "internal.h"

/*
 * A connected endpoint's name may be that of a passive endpoint, which may be closed or unread by
 * the time that the lane breaks. So it listens on a port of its own. Returns that, or 0.
 */
static uint16_t listen_for_peer(struct weft_local *local, struct weft_address address)
{
	const struct weft_sessions *sessions = local->sessions;
	struct weft_claim claim = weft_local_claim(local);

	claim.transports &= weft_local_capped_transports(local);
	address = weft_address_identity(&address);
	address.port = 0;
	if (sessions->ifaces->rail_count > 1)
		weft_listeners_open_rails(&local->resumption, sessions->ifaces, claim, &address,
					  local);
	else if (weft_listeners_bind(&local->resumption, claim, &address) ||
		 weft_listeners_start(&local->resumption, &sessions->loop->poller, local))
		weft_listeners_close(&local->resumption);
	return local->resumption.address.port;
}

struct weft_hello weft_stream_offer(struct weft_session *session,
				    const struct weft_connreq *connreq)
{
	struct weft_local *local = session->local;
	struct weft_hello reply = local->hello;
	bool can_heal = weft_ifaces_called(local->sessions->ifaces, connreq)->caps.salvages &&
			local->service != WEFT_DATAGRAM;

	if (can_heal && local->service == WEFT_CONNECTED) {
		session->remote.called = connreq->to;
		reply.port = listen_for_peer(local, connreq->to);
	}
	reply.seal = can_heal && reply.port ? weft_unique_number() | 1 : 0;
	return reply;
}

/* A successor has missed nothing. */
void weft_session_meet(struct weft_session *session, const struct weft_hello *hello)
{
	struct weft_remote *remote = &session->remote;

	if (remote->was_up && hello->incarnation != remote->incarnation)
		remote->is_owed_gap = false;
	remote->incarnation = hello->incarnation;
	remote->attempts = hello->attempts;
	remote->context = hello->context;
	remote->has_key_table = hello->has_key_table;
	if (session->local->service == WEFT_CONNECTED)
		session->local->answer = *hello;
	remote->gives_no_window = hello->withholds_window;
}

/* The counts start anywhere, so that wrapping is nothing rare. */
static struct weft_stream stream_for(uint64_t id, bool prevails)
{
	uint32_t start = (uint32_t)(id >> 32);
	uint8_t generation = (uint8_t)(id >> 24);

	return (struct weft_stream){.id = id,
				    .first = start,
				    .taken = start,
				    .generation = generation,
				    .tx_generation = generation,
				    .rx_generation = generation,
				    .prevails = prevails};
}

/* A connected endpoint's request has no room for its port, so that follows in the first packet. */
void weft_stream_join(struct weft_session *session, const struct weft_hello *reply)
{
	struct weft_local *local = session->local;
	bool is_passive = session->remote.is_provisional;

	if (!(reply->seal & 1) || !session->iface->caps.salvages || local->service == WEFT_DATAGRAM)
		return;
	session->stream = stream_for(reply->seal, is_passive);
	session->deadline_ms = 0;
	if (local->service != WEFT_CONNECTED) {
		session->stream.port = session->remote.address.port;
	} else if (!is_passive) {
		uint16_t port = listen_for_peer(local, local->address);

		session->stream.port = reply->port;
		weft_session_control(
			session, &(struct weft_header){.type = WEFT_RESUME_AT, .word = port}, NULL);
	}
}

struct weft_hello weft_stream_hello(const struct weft_session *session)
{
	const struct weft_stream *stream = &session->stream;

	return (struct weft_hello){.service = WEFT_RESUMED,
				   .port = session->local->hello.port,
				   .withholds_window = session->remote.lacks_window,
				   .resume = {.session = stream->id,
					      .callee = (uint16_t)session->remote.incarnation,
					      .stopped_lane = stream->stopped_lane,
					      .attempts = stream->attempts,
					      .taken = stream->taken,
					      .stopped_psn = stream->stopped_psn & WEFT_PSN_MASK,
					      .generation = stream->generation}};
}

/* If the peer has expired, it has forgotten the work that we share, and we must do likewise. */
unsigned weft_stream_catch_up(struct weft_session *session, const struct weft_hello *hello)
{
	struct weft_stream *stream = &session->stream;
	unsigned events = 0;

	stream->remote_attempts = hello->resume.attempts;
	stream->taken_by_peer = hello->resume.taken;
	session->remote.gives_no_window = hello->withholds_window;
	weft_replay_remove_doubt(weft_session_queue(session, WEFT_Q_REPLAY),
				 hello->resume.stopped_lane, hello->resume.stopped_psn);
	if ((int8_t)(hello->resume.generation - stream->generation) <= 0)
		return 0;
	if (!weft_session_has_expired(session))
		events = weft_session_expire_with_peer(session);
	stream->generation = hello->resume.generation;
	return events;
}

unsigned weft_stream_revive(struct weft_session *session)
{
	struct weft_stream *stream = &session->stream;

	if (!weft_session_has_expired(session))
		return 0;
	stream->tx_generation = stream->generation;
	weft_session_control(session,
			     &(struct weft_header){.type = WEFT_RESET, .word = stream->generation},
			     NULL);
	return WEFT_SESSION_FRESH;
}

unsigned weft_stream_resume(struct weft_session *session)
{
	if (!weft_replay_trim(session, session->stream.taken_by_peer)) {
		session->stream.has_lost_sends = true;
		weft_session_fail(session, WEFT_PEER_SILENT);
	}
	if (weft_session_has_failed(session))
		return 0;
	weft_event(FI_LOG_INFO, "the connection to %s is back, over %s", weft_peer_text(session),
		   weft_transport_name(session->iface->transport));
	session->local->stats.reconnections++;
	session->stream.may_lack_sends = false;
	weft_session_stop_deferring(session);
	weft_session_note_transport(session, session->remote.is_provisional);
	unsigned events = weft_session_go_up(session);
	weft_stripes_seek_primary(session);
	return events;
}
