/* SPDX-License-Identifier: BSD-2-Clause */
/* The passive side: screens requests, and settles those that cross so that one lane results. */
#include "internal.h"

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

static enum weft_reject_reason judge(const struct weft_connreq *connreq, enum weft_service service,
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
	if (hello->service != service)
		return object(connreq, WEFT_REJECT_REFUSED, ": it is another type of endpoint");
	/* Other types of endpoint connect back. */
	if (connreq->exceeds_mtu && service == WEFT_CONNECTED)
		return object(connreq, WEFT_REJECT_REFUSED, ": its MTU is larger than ours");
	return WEFT_REJECT_NONE;
}

/* Returns false, having refused the request, unless it is from our version, service and job. */
static bool screen(struct weft_connreq *connreq, enum weft_service service, uint64_t job_key,
		   struct weft_hello *hello)
{
	enum weft_reject_reason reason = judge(connreq, service, job_key, hello);

	if (reason)
		weft_connreq_refuse(connreq, reason, NULL, 0);
	else
		connreq->from.port = hello->port;
	return !reason;
}

struct weft_connreq *weft_connreq_next(struct weft_poller *poller, uint64_t job_key,
				       struct weft_hello *hello)
{
	struct weft_watch *watch = weft_poller_next(poller);
	struct weft_lane_event event;

	if (!watch || !watch->serve(watch, &event))
		return NULL;
	return screen(event.connreq, WEFT_CONNECTED, job_key, hello) ? event.connreq : NULL;
}

static void encode_reply(const struct weft_local *local, struct weft_private_data *reply)
{
	struct weft_hello hello = local->hello;

	hello.job_key = 0;
	weft_wire_encode_hello(&hello, reply);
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

bool weft_local_screen(struct weft_local *local, struct weft_connreq *connreq,
		       struct weft_hello *hello)
{
	const struct weft_transport *ops = local->cm->ifaces->all[connreq->transport]->ops;
	struct weft_private_data reply;

	weft_cm_hear(local->cm, &connreq->from);
	if (!screen(connreq, local->service, local->hello.job_key, hello))
		return false;
	if (!local->ud || !ops->accept_ud)
		return true;
	/* The peer only needs to know where our UD lane is, and we keep nothing about it. */
	encode_reply(local, &reply);
	if (local->ud->lane)
		ops->accept_ud(connreq, local->ud->lane, &reply);
	else
		weft_connreq_refuse(connreq, WEFT_REJECT_REFUSED, NULL, 0);
	return false;
}

int weft_conn_accept(struct weft_conn *conn, struct weft_connreq *connreq, unsigned *events)
{
	struct weft_iface *iface = conn->local->cm->ifaces->all[connreq->transport];
	struct weft_private_data reply;
	struct weft_lane *lane;

	*events = 0;
	encode_reply(conn->local, &reply);
	int status = iface->ops->accept(iface, connreq, &reply, conn, &lane);
	if (status && status != -FI_EINPROGRESS) {
		if (conn->local->service == WEFT_CONNECTED)
			conn->state = WEFT_CONN_FINISHED;
		return status;
	}
	weft_conn_activate(conn);
	conn->silent_ticks = 0;
	/* Our own request, if there is one, has lost. */
	*events = weft_conn_use_lane(conn, lane, WEFT_CONN_ACCEPTING);
	if (!status)
		*events |= weft_conn_go_up(conn);
	return 0;
}

/* Both sides reach the same answer from the two incarnations, so one of two requests wins. */
static bool should_accept(struct weft_conn *conn, const struct weft_hello *hello)
{
	if (conn->failure.error)
		return false;
	switch (conn->state) {
	case WEFT_CONN_CONNECTING:
		return hello->incarnation > conn->local->hello.incarnation;
	case WEFT_CONN_ACCEPTING:
	case WEFT_CONN_CONNECTED:
		/* A request that is newer than the lane means that the peer no longer has it. */
		if (hello->incarnation != conn->remote.incarnation ||
		    hello->attempts > conn->remote.attempts)
			weft_conn_set_failed(conn, FI_ECONNRESET, WEFT_CAUSE_PEER_LOST);
		return false;
	default:
		return true;
	}
}

unsigned weft_conn_on_connreq(struct weft_conn *conn, struct weft_connreq *connreq,
			      const struct weft_hello *hello)
{
	bool idle = conn->state == WEFT_CONN_IDLE;
	struct weft_address called = connreq->to;
	unsigned events = 0;

	if (idle && conn->local->closing == (FI_SEND | FI_RECV)) {
		weft_connreq_refuse(connreq, WEFT_REJECT_REFUSED, NULL, 0);
	} else if (!should_accept(conn, hello)) {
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
