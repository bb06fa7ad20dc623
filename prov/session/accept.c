/* SPDX-License-Identifier: BSD-2-Clause */
/* The passive side: takes requests, and settles those that cross so that one lane results. */
#include "internal.h"

/* After this long, a call of ours has less to show than a request that has come. */
#define UNANSWERED_MS 100

/* After this long, its refusal was probably lost, and the kernel takes seconds to repeat that. */
#define FORGOTTEN_MS 500

int weft_session_open_ud(struct weft_session *session)
{
	int status = weft_link_open_ud(&session->link, weft_session_ifaces(session), session);

	if (!session->link.lane)
		return status;
	session->local->ud = session;
	weft_session_activate(session);
	weft_session_use_lane(session);
	return 0;
}

/* Only a passive endpoint takes requests for a connected one's first lane. */
static unsigned services_of(const struct weft_local *local)
{
	unsigned of_streams = WEFT_SERVICE_BIT(WEFT_RESUMED) | WEFT_SERVICE_BIT(WEFT_STRIPE);

	return (local->service == WEFT_CONNECTED ? 0 : WEFT_SERVICE_BIT(local->service)) |
	       (local->service == WEFT_DATAGRAM ? 0 : of_streams);
}

bool weft_local_screen(struct weft_local *local, struct weft_connreq *connreq,
		       struct weft_hello *hello)
{
	weft_hosts_hear(&local->sessions->heard[connreq->transport], &connreq->from);
	return weft_connreq_screen(connreq, services_of(local), hello);
}

static struct weft_seal first_seal(const struct weft_session_key *key,
				   const struct weft_hello *request)
{
	return (struct weft_seal){request->has_proof ? key : NULL, true, 0};
}

/* The peer only needs to know where our UD lane is, and we keep nothing about it. */
static void accept_datagrams(const struct weft_local *local, struct weft_connreq *connreq,
			     struct weft_seal seal)
{
	struct weft_lane *lane = local->ud->link.lane;
	struct weft_hello own = local->hello;
	struct weft_private_data reply;

	if (seal.key)
		weft_seal_hello(&own, seal);
	weft_wire_encode_hello(&own, &reply);
	if (lane)
		weft_lane_ops(lane)->datagrams->accept(connreq, lane, &reply);
	else
		weft_connreq_refuse(connreq, WEFT_REJECT_REFUSED, NULL, 0);
}

/* A request that names a session is for that to check. */
bool weft_local_admit(struct weft_local *local, struct weft_connreq *connreq,
		      const struct weft_hello *hello, const struct weft_secret *callers)
{
	if (hello->service >= WEFT_RESUMED)
		return true;
	if (!weft_gate_admits(&local->gate, connreq, hello, callers))
		return false;
	if (!local->ud || !weft_ifaces_called(local->sessions->ifaces, connreq)->ops->datagrams)
		return true;
	accept_datagrams(local, connreq, first_seal(&connreq->key, hello));
	return false;
}

static void describe_own_end(const struct weft_session *session, struct weft_connreq *connreq)
{
	connreq->is_patient = session->local->is_patient;
	connreq->traffic_class = session->local->traffic_class;
}

static int reply(struct weft_session *session, struct weft_connreq *connreq,
		 struct weft_hello *hello, struct weft_seal seal)
{
	bool withholds_window = session->local->withholds_window;

	hello->withholds_window = withholds_window;
	describe_own_end(session, connreq);
	weft_session_take_ud_address(session, connreq->ud_address);
	int status = weft_link_accept(&session->link, weft_session_ifaces(session), connreq, hello,
				      seal, session);
	if (!status || status == -FI_EINPROGRESS)
		session->remote.lacks_window = withholds_window;
	return status;
}

int weft_session_accept(struct weft_session *session, struct weft_connreq *connreq,
			unsigned *events)
{
	struct weft_hello request, offer = weft_stream_offer(session, connreq);
	struct weft_session_key key = connreq->key;

	*events = 0;
	weft_wire_decode_hello(&connreq->private_data, &request);
	/* Our own call, if there is one, has lost. */
	int status = reply(session, connreq, &offer, first_seal(&key, &request));
	if (status && status != -FI_EINPROGRESS) {
		if (session->local->service == WEFT_CONNECTED) {
			weft_listeners_close(&session->local->resumption);
			weft_session_enter(session, WEFT_SESSION_CLOSED);
		}
		return status;
	}
	/* The application of a connected endpoint has had the data with the request. */
	request.data_length = 0;
	weft_session_meet(session, &request);
	weft_trust_settle(session, &key);
	weft_session_activate(session);
	weft_watchdog_stop(&session->watchdog);
	*events = weft_session_use_lane(session);
	weft_link_join(&session->link, request.rail, &session->flush_address);
	session->remote.called_rail = session->iface->rail % WEFT_SOCKET_RAIL;
	session->remote.is_provisional = true;
	weft_stream_join(session, &offer);
	if (!status)
		*events |= weft_session_go_up(session);
	return 0;
}

/* A request for a first lane that is newer than ours means that the peer no longer has it. */
static void check_for_new_start(struct weft_session *session, const struct weft_hello *hello)
{
	const struct weft_remote *remote = &session->remote;
	bool is_newer = hello->attempts > remote->attempts;

	if (hello->incarnation != remote->incarnation ||
	    (is_newer && ((remote->is_provisional && !weft_session_has_expired(session)) ||
			  !session->stream.id)))
		weft_session_interrupt(session, WEFT_PEER_GONE, WEFT_OUTCOME_END);
	else if (is_newer)
		weft_session_fail(session, WEFT_PEER_SILENT);
}

/* Both sides reach the same answer from the two incarnations, so one of two requests wins. A
 * knock is none yet. */
static bool should_accept(struct weft_session *session, const struct weft_hello *hello)
{
	if (weft_session_has_failed(session))
		return false;
	if (session->stream.id || weft_link_may_have_traffic(&session->link)) {
		check_for_new_start(session, hello);
		return false;
	}
	return !weft_session_is_calling(session) || session->trust.step == WEFT_TRUST_KNOCKING ||
	       hello->incarnation > session->local->hello.incarnation;
}

/* A caller that has come by sockets has found no other way, and our own call will find none. */
static void follow_to_sockets(struct weft_session *session, const struct weft_iface *iface)
{
	if (iface->rail != WEFT_SOCKET_RAIL || session->link.path.own == WEFT_SOCKET_RAIL ||
	    session->stream.id || !weft_session_is_calling(session) ||
	    !weft_session_has_both(session) ||
	    weft_clock_ms() < session->link.since_ms + UNANSWERED_MS)
		return;
	session->turn = WEFT_SOCKET_RAIL;
	weft_session_restart_call(session);
}

static unsigned on_first_request(struct weft_session *session, struct weft_connreq *connreq,
				 const struct weft_hello *hello)
{
	bool is_idle = weft_session_is_at_rest(session) && !session->stream.id;
	struct weft_address called = connreq->to;
	unsigned events = 0;

	if (connreq->ticket & 1) {
		struct weft_secret ticket = weft_secret_of(WEFT_TICKET, connreq->ticket);

		weft_session_take_secret(session, &ticket);
	}
	/* We may be calling its predecessor. */
	if (session->remote.ud_address.queue_pair && !session->stream.id)
		weft_session_take_ud_address(session, connreq->ud_address);
	if (is_idle && session->local->closing == (FI_SEND | FI_RECV)) {
		weft_connreq_refuse(connreq, WEFT_REJECT_REFUSED, NULL, 0);
	} else if (!should_accept(session, hello) ||
		   !weft_local_may_accept(session->local, connreq)) {
		follow_to_sockets(session,
				  weft_ifaces_called(weft_session_ifaces(session), connreq));
		weft_connreq_refuse(connreq, WEFT_REJECT_RETRY, NULL, 0);
	} else if (connreq->exceeds_mtu) {
		/* A call of ours has the smaller MTU, which suits both. */
		weft_connreq_refuse(connreq, WEFT_REJECT_RETRY, NULL, 0);
		events = is_idle ? WEFT_SESSION_WANTED : 0;
	} else {
		weft_session_accept(session, connreq, &events);
	}
	if (events)
		session->remote.called = called;
	return events;
}

/* While we call, the reply that starts the stream may be waiting for us. */
static enum weft_reject_reason why_no_stream(const struct weft_session *session,
					     const struct weft_hello *hello)
{
	if (weft_session_is_calling(session) && !session->stream.id)
		return WEFT_REJECT_RETRY;
	return hello->resume.callee == (uint16_t)session->local->hello.incarnation
		       ? WEFT_REJECT_SESSION_LOST
		       : WEFT_REJECT_REFUSED;
}

/* Our count must be final before we tell it, so a lane that we still have ends first. */
static bool should_resume(struct weft_session *session, const struct weft_hello *hello)
{
	if (weft_session_has_failed(session) ||
	    hello->resume.attempts <= session->stream.remote_attempts)
		return false;
	if (weft_link_may_have_traffic(&session->link)) {
		weft_session_interrupt(session, WEFT_PEER_SILENT, WEFT_OUTCOME_HEAL);
		return false;
	}
	return !weft_session_is_calling(session) || !session->stream.prevails ||
	       weft_clock_ms() > session->link.since_ms + FORGOTTEN_MS;
}

/* The request may be stale, so its count is not believed before the lane is up. */
static unsigned accept_resumption(struct weft_session *session, struct weft_connreq *connreq,
				  const struct weft_hello *hello)
{
	/* The fabric may have given the peer another LID. */
	if (session->rails && connreq->ud_address.queue_pair)
		session->rails->remote[hello->rail % WEFT_MAX_RAILS].ud_address =
			connreq->ud_address;
	weft_session_activate(session);
	weft_session_drop_lane(session);
	unsigned events = weft_stream_catch_up(session, hello);
	struct weft_hello own = weft_stream_hello(session);
	if (reply(session, connreq, &own, weft_trust_own_seal(session, hello->resume.attempts)) !=
	    -FI_EINPROGRESS) {
		weft_session_back_off(session);
		return events;
	}
	/* What the host has said so far does not show that the rest of the handshake will come. */
	weft_watchdog_stop(&session->watchdog);
	weft_session_use_lane(session);
	weft_link_join(&session->link, hello->rail, &session->flush_address);
	return events | weft_stream_revive(session);
}

/* The path by which a request has come works, which is more than we know of our own. */
static void follow_caller(struct weft_session *session, struct weft_path path)
{
	struct weft_link *link = &session->link;

	if (weft_path_equal(path, link->path) || !weft_session_know_rails(session) ||
	    (!weft_session_has_failed(session) && link->lane &&
	     (!weft_session_is_calling(session) ||
	      weft_clock_ms() < link->since_ms + UNANSWERED_MS)))
		return;
	link->path = path;
	weft_session_restart_call(session);
}

static unsigned on_request_to_resume(struct weft_session *session, struct weft_connreq *connreq,
				     const struct weft_hello *hello)
{
	const struct weft_iface *iface = weft_ifaces_called(weft_session_ifaces(session), connreq);
	bool wants_own = connreq->exceeds_mtu && (session->state == WEFT_SESSION_EXPIRED ||
						  session->state == WEFT_SESSION_PARKED);

	if (!session->stream.id || hello->resume.session != session->stream.id ||
	    !iface->caps.salvages) {
		weft_connreq_refuse(connreq, why_no_stream(session, hello), NULL, 0);
		return 0;
	}
	if (!weft_trust_take_request(session, hello)) {
		weft_connreq_refuse(connreq, WEFT_REJECT_RETRY, NULL, 0);
		return 0;
	}
	if (should_resume(session, hello) && !connreq->exceeds_mtu &&
	    weft_local_may_accept(session->local, connreq))
		return accept_resumption(session, connreq, hello);
	weft_connreq_refuse(connreq, WEFT_REJECT_RETRY, NULL, 0);
	follow_caller(session, (struct weft_path){iface->rail, hello->rail % WEFT_MAX_RAILS});
	return wants_own ? WEFT_SESSION_WANTED : 0;
}

unsigned weft_session_on_connreq(struct weft_session *session, struct weft_connreq *connreq,
				 const struct weft_hello *hello)
{
	if (hello->service == WEFT_RESUMED)
		return on_request_to_resume(session, connreq, hello);
	if (hello->service != WEFT_STRIPE)
		return on_first_request(session, connreq, hello);
	describe_own_end(session, connreq);
	weft_stripes_on_connreq(session, connreq, hello);
	return 0;
}
