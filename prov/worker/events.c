/* SPDX-License-Identifier: BSD-2-Clause */
/* Hands the events that connections return to the protocols, and to the application. */
#include "internal.h"

/* Only the application of a connected endpoint is told. The hello may be NULL. */
static void report(const struct weft_conn *conn, uint32_t type, struct weft_failure failure,
		   const struct weft_hello *hello)
{
	const struct weft_endpoint *endpoint = weft_local_endpoint(conn->local);
	struct weft_event event = {.type = type,
				   .fid = endpoint->fid,
				   .failure = failure,
				   .length = hello ? hello->data_length : 0};

	if (conn->local->service == WEFT_CONNECTED && !conn->local->closing)
		weft_eq_push(endpoint->eq, &event, hello ? hello->data : NULL);
}

static void on_up(struct weft_peer *peer)
{
	struct weft_conn *conn = &peer->source.conn;

	peer->up = true;
	peer->source.identity->lanes++;
	peer->source.identity->lost = false;
	report(conn, FI_CONNECTED, WEFT_SUCCESS, &conn->remote);
	weft_rdma_on_up(conn);
	weft_conn_flush(conn);
}

void weft_peer_on_events(struct weft_peer *peer, unsigned events)
{
	struct weft_conn *conn = &peer->source.conn;

	if (events & WEFT_CONN_OPENED)
		weft_credit_open(&peer->credit, &weft_conn_ep(conn)->budget,
				 conn->local->service == WEFT_DATAGRAM);
	/* While we are connecting, we have yet to see the peer's hello. */
	if (events && conn->state != WEFT_CONN_CONNECTING && !weft_peer_identify(peer)) {
		weft_conn_out_of_memory(conn);
		peer->plain = false;
	} else if (events & WEFT_CONN_UP) {
		on_up(peer);
	}
}

void weft_peer_connect(struct weft_peer *peer)
{
	weft_peer_on_events(peer, weft_conn_connect(&peer->source.conn));
}

static void on_connreq(struct weft_endpoint *endpoint, struct weft_connreq *connreq)
{
	struct weft_hello hello;

	if (!weft_local_screen(&endpoint->base.local, connreq, &hello))
		return;
	struct weft_peer *peer = weft_peer_obtain_caller(endpoint, connreq);
	if (!peer) {
		weft_connreq_refuse(connreq, WEFT_REJECT_RETRY, NULL, 0);
		return;
	}
	unsigned events = weft_conn_on_connreq(&peer->source.conn, connreq, &hello);
	if (events & WEFT_CONN_WANTED)
		weft_peer_connect(peer);
	else
		weft_peer_on_events(peer, events);
	weft_source_release(&peer->source);
}

void weft_worker_on_lane_event(const struct weft_lane_event *event)
{
	if (event->type == WEFT_LANE_CONNREQ)
		on_connreq(event->owner, event->connreq);
	else
		weft_peer_on_events(weft_conn_peer(event->owner),
				    weft_conn_on_lane_event(event->owner, event));
}

static void on_down(struct weft_peer *peer, struct weft_failure failure)
{
	struct weft_conn *conn = &peer->source.conn;

	weft_eager_on_down(conn, &peer->reassembly, failure);
	weft_credit_close(&peer->credit, &weft_conn_ep(conn)->budget);
	peer->key_table = (struct weft_key_table){0};
	peer->plain = true;
	peer->source.identity->lanes -= peer->up;
	peer->up = false;
}

static void end_connection(struct weft_conn *conn, bool was_up, struct weft_failure failure)
{
	weft_local_endpoint(conn->local)->receive_cq = NULL;
	weft_receive_fail_all(weft_conn_ep(conn),
			      (struct weft_failure){FI_ECANCELED, failure.cause});
	/* Both sides of a connection hear of its end, whichever of them ended it. */
	if (was_up || failure.cause != WEFT_CAUSE_CANCELED)
		report(conn, FI_SHUTDOWN, was_up ? WEFT_SUCCESS : failure,
		       failure.cause == WEFT_CAUSE_REJECTED ? &conn->remote : NULL);
}

/* Failing to reach one of its further contexts says nothing about an endpoint. */
static bool proves_absence(const struct weft_source *source)
{
	return !source->identity->lanes &&
	       weft_address_equal(&source->conn.address, &source->identity->conn.address);
}

/* A peer that has closed in good order may open again, and so has the whole timeout. */
static void settle_receives(struct weft_source *source, bool was_up, struct weft_failure failure)
{
	struct weft_source *identity = source->identity;
	bool gone = !weft_failure_is_routine(failure) && (was_up || proves_absence(source));

	identity->lost |= gone && was_up;
	if (gone)
		weft_receive_fail_directed(identity, failure);
	else if (!identity->lanes)
		weft_peer_expect(weft_source_peer(identity));
}

static void reap(struct weft_peer *peer)
{
	struct weft_conn *conn = &weft_source_hold(&peer->source)->conn;
	bool was_up = conn->state == WEFT_CONN_CONNECTED;
	struct weft_failure failure;

	/* What has arrived is delivered first. */
	if (conn->lane && conn->state != WEFT_CONN_CONNECTING)
		weft_peer_drain(peer);
	unsigned events = weft_conn_reap(conn, &failure);
	if (events & WEFT_CONN_DOWN)
		on_down(peer, failure);
	if (events & WEFT_CONN_DEAD && conn->local->service == WEFT_CONNECTED)
		end_connection(conn, was_up, failure);
	else if (events & WEFT_CONN_DEAD)
		settle_receives(&peer->source, was_up, failure);
	weft_source_release(&peer->source);
}

void weft_worker_reap(struct weft_worker *worker)
{
	struct weft_conn *conn;

	while ((conn = WEFT_LIST_FIRST(&worker->cm.failed, struct weft_conn, state_node)))
		reap(weft_conn_peer(conn));
}
