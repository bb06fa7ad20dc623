/* SPDX-License-Identifier: BSD-2-Clause */
/* The parts of the handshake that start a session, and that resume one on a new lane. */
#include "internal.h"

/*
 * A connected endpoint's name may be that of a passive endpoint, which may be closed or unread by
 * the time that the lane breaks. So it listens on a port of its own. Returns that, or 0.
 */
static uint16_t listen_for_peer(struct weft_local *local, enum fi_weft_transport transport,
				struct weft_address address)
{
	address.port = 0;
	address.host = 0;
	if (local->cm->ifaces->rail_count > 1)
		weft_listeners_open_rails(&local->resumption, local->cm->ifaces, &address, local);
	else if (weft_listeners_bind(&local->resumption, 1U << transport, WEFT_CONNECTED,
				     &address) ||
		 weft_listeners_start(&local->resumption, &local->cm->loop->poller, local))
		weft_listeners_close(&local->resumption);
	return local->resumption.address.port;
}

struct weft_hello weft_session_offer(struct weft_conn *conn, const struct weft_connreq *connreq)
{
	struct weft_local *local = conn->local;
	struct weft_hello reply = local->hello;
	bool can_heal = local->cm->ifaces->all[connreq->transport]->caps.salvages &&
			local->service != WEFT_DATAGRAM;

	if (can_heal && local->service == WEFT_CONNECTED) {
		conn->called = connreq->to;
		reply.port = listen_for_peer(local, connreq->transport, connreq->to);
	}
	reply.session = can_heal && reply.port ? weft_unique_number() | 1 : 0;
	return reply;
}

/* A connected endpoint's request has no room for its port, so that follows in the first packet. */
void weft_session_join(struct weft_conn *conn, const struct weft_hello *reply)
{
	struct weft_local *local = conn->local;
	struct weft_session *session = &conn->session;
	bool is_passive = conn->provisional;

	if (!reply->session || !conn->iface->caps.salvages || local->service == WEFT_DATAGRAM)
		return;
	session->id = reply->session;
	session->prevails = is_passive;
	if (local->service != WEFT_CONNECTED) {
		session->port = conn->address.port;
	} else if (!is_passive) {
		uint16_t port = listen_for_peer(local, conn->lane->transport, local->address);

		session->port = reply->port;
		weft_conn_control(conn, &(struct weft_header){.type = WEFT_RESUME_AT, .word = port},
				  NULL);
	}
}

struct weft_hello weft_session_hello(const struct weft_conn *conn)
{
	const struct weft_session *session = &conn->session;

	return (struct weft_hello){.service = WEFT_RESUMED,
				   .port = conn->local->hello.port,
				   .resume = {.session = session->id,
					      .callee = (uint32_t)conn->remote.incarnation,
					      .attempts = session->attempts,
					      .taken = session->taken,
					      .era = session->era}};
}

/* If the peer has lapsed, it has forgotten the work that we share, and we must do likewise. */
unsigned weft_session_catch_up(struct weft_conn *conn, const struct weft_hello *hello)
{
	struct weft_session *session = &conn->session;
	unsigned events = 0;

	session->remote_attempts = hello->resume.attempts;
	conn->lacks_window = hello->withholds_window;
	if (hello->resume.era <= session->era)
		return 0;
	if (!session->lapsed)
		events = weft_conn_lapse_with_peer(conn);
	session->era = hello->resume.era;
	return events;
}

unsigned weft_session_revive(struct weft_conn *conn)
{
	if (!conn->session.lapsed)
		return 0;
	conn->session.lapsed = false;
	weft_conn_control(
		conn, &(struct weft_header){.type = WEFT_RESET, .word = conn->session.era}, NULL);
	return WEFT_CONN_OPENED;
}

unsigned weft_session_resume(struct weft_conn *conn, uint32_t taken_by_peer)
{
	if (!weft_replay_trim(conn, taken_by_peer)) {
		weft_session_lose(conn);
		return 0;
	}
	weft_info(FI_LOG_EP_CTRL, "the connection to %s is back",
		  weft_address_text(&conn->address).text);
	conn->local->stats.reconnections++;
	weft_conn_stop_deferring(conn);
	weft_list_remove(&conn->session.healing_node);
	return weft_conn_go_up(conn);
}

/* Nothing may pass for the sequel of what could be missing, so even the newest operations fail. */
void weft_session_lose(struct weft_conn *conn)
{
	if (weft_replay_sends(conn) && !conn->local->closing)
		weft_alert(
			FI_LOG_EP_CTRL,
			"%s has given up its connection, so messages that were reported as sent may be lost",
			weft_address_text(&conn->address).text);
	conn->session.lapsed = false;
	weft_conn_stop_deferring(conn);
	weft_conn_set_failed(conn, FI_ECONNRESET, WEFT_CAUSE_PEER_LOST);
}
