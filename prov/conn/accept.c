/* SPDX-License-Identifier: BSD-2-Clause */
/* The passive side: screens requests, and settles those that cross so that one lane results. */
#include "internal.h"

#define SERVICE(service) (1U << (service))

/* After this long, an attempt of ours has less to show than a request that has come. */
#define UNANSWERED_MS 100

void weft_connreq_refuse(struct weft_connreq *connreq, enum weft_reject_reason reason,
			 const void *data, size_t length)
{
	struct weft_hello reply = {.reason = reason};

	weft_hello_set_data(&reply, data, length);
	weft_connreq_reject(connreq, &reply);
}

static enum weft_reject_reason object(const struct weft_connreq *connreq,
				      enum weft_reject_reason reason, const char *objection)
{
	weft_warn(FI_LOG_EP_CTRL, "refusing a request from %s%s",
		  weft_address_ip_text(&connreq->from).text, objection);
	return reason;
}

static enum weft_reject_reason judge(const struct weft_connreq *connreq, unsigned services,
				     uint64_t job_key, struct weft_hello *hello)
{
	if (!weft_wire_decode_hello(&connreq->private_data, hello) ||
	    !weft_sockaddr_size(connreq->from.family))
		return object(connreq, WEFT_REJECT_VERSION, " that does not speak weft's protocol");
	if (hello->version != WEFT_WIRE_VERSION) {
		weft_alert(FI_LOG_EP_CTRL,
			   "refusing a request from %s: it speaks wire version %u, and we speak %u",
			   weft_address_ip_text(&connreq->from).text, hello->version,
			   WEFT_WIRE_VERSION);
		return WEFT_REJECT_VERSION;
	}
	if (hello->job_key != job_key) {
		weft_alert(FI_LOG_EP_CTRL,
			   "refusing a request from %s: its job key is not ours; "
			   "give every process the same FI_WEFT_JOB_KEY or auth_key",
			   weft_address_ip_text(&connreq->from).text);
		return WEFT_REJECT_JOB_KEY;
	}
	if (hello->service > WEFT_STRIPE || !(services & SERVICE(hello->service)))
		return object(connreq, WEFT_REJECT_REFUSED, ": it is another type of endpoint");
	/* Other types of endpoint connect back. */
	if (connreq->exceeds_mtu && hello->service == WEFT_CONNECTED)
		return object(connreq, WEFT_REJECT_REFUSED, ": its MTU is larger than ours");
	return WEFT_REJECT_NONE;
}

/* Returns false, having refused the request, unless it is from our version, service and job. */
static bool screen(struct weft_connreq *connreq, unsigned services, uint64_t job_key,
		   struct weft_hello *hello)
{
	static const uint8_t none[sizeof(hello->own_ip)];
	enum weft_reject_reason reason = judge(connreq, services, job_key, hello);

	if (reason) {
		weft_connreq_refuse(connreq, reason, NULL, 0);
		return false;
	}
	connreq->from.port = hello->port;
	if (hello->service != WEFT_CONNECTED && memcmp(hello->own_ip, none, sizeof(none)) != 0) {
		memcpy(connreq->from.ip, hello->own_ip, sizeof(none));
		/* It is that of the rail, and not of the name. */
		connreq->hint = (struct weft_hint){0};
	}
	return true;
}

struct weft_connreq *weft_connreq_next(struct weft_poller *poller, uint64_t job_key,
				       struct weft_hello *hello)
{
	struct weft_watch *watch = weft_poller_next(poller);
	struct weft_lane_event event;

	if (!watch || !watch->serve(watch, &event))
		return NULL;
	return screen(event.connreq, SERVICE(WEFT_CONNECTED), job_key, hello) ? event.connreq
									      : NULL;
}

int weft_conn_open_ud(struct weft_conn *conn)
{
	struct weft_lane *lane = NULL;
	int status = weft_ifaces_open_ud(conn->local->cm->ifaces, conn, &lane);

	if (status || !lane)
		return status;
	conn->local->ud = conn;
	/* It only ever receives. */
	weft_conn_use_lane(conn, lane, WEFT_CONN_ACCEPTING);
	return 0;
}

/* Only a passive endpoint takes requests for a connected one's first lane. */
static unsigned services_of(const struct weft_local *local)
{
	return (local->service == WEFT_CONNECTED ? 0 : SERVICE(local->service)) |
	       (local->service == WEFT_DATAGRAM ? 0 : SERVICE(WEFT_RESUMED) | SERVICE(WEFT_STRIPE));
}

bool weft_local_screen(struct weft_local *local, struct weft_connreq *connreq,
		       struct weft_hello *hello)
{
	const struct weft_transport *ops = local->cm->ifaces->all[connreq->transport]->ops;
	struct weft_private_data reply;

	weft_cm_hear(local->cm, &connreq->from);
	if (!screen(connreq, services_of(local), local->hello.job_key, hello))
		return false;
	if (!local->ud || !ops->accept_ud)
		return true;
	/* The peer only needs to know where our UD lane is, and we keep nothing about it. */
	struct weft_hello own = local->hello;
	own.session = 0;
	weft_wire_encode_hello(&own, &reply);
	if (local->ud->lane)
		ops->accept_ud(connreq, local->ud->lane, &reply);
	else
		weft_connreq_refuse(connreq, WEFT_REJECT_REFUSED, NULL, 0);
	return false;
}

static int reply(struct weft_conn *conn, struct weft_connreq *connreq, struct weft_hello *hello,
		 struct weft_lane **lane)
{
	struct weft_iface *iface = weft_ifaces_called(conn->local->cm->ifaces, connreq);
	struct weft_private_data private_data;

	hello->rail = iface->rail % WEFT_MAX_RAILS;
	hello->withholds_window = conn->withheld_window = conn->local->withholds_window;
	weft_wire_encode_hello(hello, &private_data);
	connreq->is_patient = conn->local->is_patient;
	weft_conn_take_hint(conn, connreq->hint);
	return iface->ops->accept(iface, connreq, &private_data, conn, lane);
}

int weft_conn_accept(struct weft_conn *conn, struct weft_connreq *connreq, unsigned *events)
{
	struct weft_iface *iface = weft_ifaces_called(conn->local->cm->ifaces, connreq);
	struct weft_hello request, offer = weft_session_offer(conn, connreq);
	struct weft_lane *lane;

	*events = 0;
	weft_wire_decode_hello(&connreq->private_data, &request);
	int status = reply(conn, connreq, &offer, &lane);
	if (status && status != -FI_EINPROGRESS) {
		if (conn->local->service == WEFT_CONNECTED) {
			weft_listeners_close(&conn->local->resumption);
			conn->state = WEFT_CONN_FINISHED;
		}
		return status;
	}
	conn->remote.has_key_table = request.has_key_table;
	conn->lacks_window = request.withholds_window;
	conn->called_rail = iface->rail;
	weft_conn_activate(conn);
	conn->silent_ticks = 0;
	/* Our own request, if there is one, has lost. */
	*events = weft_conn_use_lane(conn, lane, WEFT_CONN_ACCEPTING);
	weft_conn_join_rail(conn, lane, request.rail);
	conn->provisional = true;
	weft_session_join(conn, &offer);
	if (!status)
		*events |= weft_conn_go_up(conn);
	return 0;
}

/* A request for a first lane that is newer than ours means that the peer no longer has it. */
static void check_for_new_start(struct weft_conn *conn, const struct weft_hello *hello)
{
	if (hello->incarnation != conn->remote.incarnation ||
	    (hello->attempts > conn->remote.attempts && conn->provisional))
		weft_conn_set_failed(conn, FI_ECONNRESET, WEFT_CAUSE_PEER_LOST);
	else if (hello->attempts > conn->remote.attempts)
		weft_session_lose(conn);
}

/* Both sides reach the same answer from the two incarnations, so one of two requests wins. */
static bool should_accept(struct weft_conn *conn, const struct weft_hello *hello)
{
	if (conn->failure.error)
		return false;
	if (conn->session.id || conn->state == WEFT_CONN_ACCEPTING ||
	    conn->state == WEFT_CONN_CONNECTED) {
		check_for_new_start(conn, hello);
		return false;
	}
	return conn->state != WEFT_CONN_CONNECTING ||
	       hello->incarnation > conn->local->hello.incarnation;
}

/* While we connect, the reply that starts the session may be waiting for us. */
static enum weft_reject_reason why_no_session(const struct weft_conn *conn,
					      const struct weft_hello *hello)
{
	if (conn->state == WEFT_CONN_CONNECTING && !conn->session.id)
		return WEFT_REJECT_RETRY;
	return hello->resume.callee == (uint32_t)conn->local->hello.incarnation
		       ? WEFT_REJECT_SESSION_LOST
		       : WEFT_REJECT_REFUSED;
}

/* Our count must be final before we tell it, so a lane that we still have ends first. */
static bool should_resume(struct weft_conn *conn, const struct weft_hello *hello)
{
	if (conn->failure.error || hello->resume.attempts <= conn->session.remote_attempts)
		return false;
	if (conn->state == WEFT_CONN_ACCEPTING || conn->state == WEFT_CONN_CONNECTED) {
		weft_conn_interrupt(conn, WEFT_PEER_SILENT, WEFT_FATE_HEAL);
		return false;
	}
	return conn->state != WEFT_CONN_CONNECTING || !conn->session.prevails;
}

/* The request may be stale, so its count is not believed before the lane is up. */
static unsigned accept_resumption(struct weft_conn *conn, struct weft_connreq *connreq,
				  const struct weft_hello *hello)
{
	struct weft_lane *lane;

	weft_conn_drop_lane(conn);
	weft_conn_start_healing(conn);
	unsigned events = weft_session_catch_up(conn, hello);
	conn->taken_by_peer = hello->resume.taken;
	conn->session.silent_ms = 0;
	struct weft_hello own = weft_session_hello(conn);
	if (reply(conn, connreq, &own, &lane) != -FI_EINPROGRESS) {
		weft_conn_back_off(conn);
		return events;
	}
	weft_conn_use_lane(conn, lane, WEFT_CONN_ACCEPTING);
	weft_conn_join_rail(conn, lane, hello->rail);
	return events | weft_session_revive(conn);
}

/* The path by which a request has come works, which is more than we know of our own. */
static void follow_caller(struct weft_conn *conn, struct weft_path path)
{
	if (!conn->rails || weft_path_equal(path, conn->path) ||
	    (!conn->failure.error && conn->lane &&
	     (conn->state != WEFT_CONN_CONNECTING ||
	      weft_clock_ms() < conn->changed_at_ms + UNANSWERED_MS)))
		return;
	conn->path = path;
	weft_conn_restart_attempt(conn);
}

static unsigned on_request_to_resume(struct weft_conn *conn, struct weft_connreq *connreq,
				     const struct weft_hello *hello)
{
	const struct weft_iface *iface = weft_ifaces_called(conn->local->cm->ifaces, connreq);
	bool is_resting = conn->state == WEFT_CONN_IDLE || conn->state == WEFT_CONN_PARKED;
	bool wants_own = is_resting && connreq->exceeds_mtu && !conn->failure.error;

	if (!conn->session.id || hello->resume.session != conn->session.id ||
	    iface->ops != conn->iface->ops) {
		weft_connreq_refuse(connreq, why_no_session(conn, hello), NULL, 0);
		return 0;
	}
	if (should_resume(conn, hello) && !connreq->exceeds_mtu &&
	    weft_local_may_accept(conn->local, connreq))
		return accept_resumption(conn, connreq, hello);
	weft_connreq_refuse(connreq, WEFT_REJECT_RETRY, NULL, 0);
	follow_caller(conn, (struct weft_path){iface->rail, hello->rail % WEFT_MAX_RAILS});
	return wants_own ? WEFT_CONN_WANTED : 0;
}

unsigned weft_conn_on_connreq(struct weft_conn *conn, struct weft_connreq *connreq,
			      const struct weft_hello *hello)
{
	bool idle = conn->state == WEFT_CONN_IDLE;
	struct weft_address called = connreq->to;
	unsigned events = 0;

	if (hello->service == WEFT_RESUMED)
		return on_request_to_resume(conn, connreq, hello);
	if (hello->service == WEFT_STRIPE) {
		weft_stripes_on_connreq(conn, connreq, hello);
		return 0;
	}
	/* We may be calling its predecessor. */
	if (conn->hint.queue_pair && !conn->session.id)
		weft_conn_take_hint(conn, connreq->hint);
	if (idle && conn->local->closing == (FI_SEND | FI_RECV)) {
		weft_connreq_refuse(connreq, WEFT_REJECT_REFUSED, NULL, 0);
	} else if (!should_accept(conn, hello) || !weft_local_may_accept(conn->local, connreq)) {
		weft_connreq_refuse(connreq, WEFT_REJECT_RETRY, NULL, 0);
	} else if (connreq->exceeds_mtu) {
		/* A request of ours has the smaller MTU, which suits both. */
		weft_connreq_refuse(connreq, WEFT_REJECT_RETRY, NULL, 0);
		events = idle ? WEFT_CONN_WANTED : 0;
	} else {
		conn->remote = *hello;
		weft_conn_accept(conn, connreq, &events);
	}
	if (events)
		conn->called = called;
	return events;
}
