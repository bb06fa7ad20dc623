/* SPDX-License-Identifier: BSD-2-Clause */
/* Hands the events that connections return to the protocols, and to the application. */
#include "internal.h"

#define EVENTS_PER_PASS 64
#define UNREAD_RETRY_MS 10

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

static enum weft_terms terms_of(const struct weft_conn *conn, bool is_withheld)
{
	if (conn->local->service == WEFT_DATAGRAM)
		return WEFT_UNMETERED;
	return is_withheld ? WEFT_WITHOUT_WINDOW : WEFT_WITH_WINDOW;
}

static void on_opened(struct weft_source *source)
{
	struct weft_budget *budget = weft_conn_ep(&source->conn)->budget;
	enum weft_terms terms = terms_of(&source->conn, source->conn.withheld_window);

	weft_credit_open(&source->credit, budget, terms);
	weft_records_open(&source->records, budget, terms);
}

static void start_credit(struct weft_peer *peer)
{
	struct weft_source *source = &peer->source;
	enum weft_terms terms = terms_of(&source->conn, source->conn.lacks_window);

	weft_credit_start(&source->credit, terms);
	weft_records_start(&source->records, terms);
	weft_source_settle(source, true);
	peer->rdma.vouched = source->credit.balance;
}

static void on_up(struct weft_peer *peer)
{
	struct weft_conn *conn = &peer->source.conn;

	if (peer->up)
		return;
	peer->up = true;
	start_credit(peer);
	peer->source.identity->lanes++;
	peer->source.identity->lost = false;
	report(conn, FI_CONNECTED, WEFT_SUCCESS, &conn->remote);
	weft_rdma_announce(conn, &peer->rdma);
	weft_conn_announce_rails(conn);
	/* This may be our last poll for long, and without a window the peer has only one RTS. */
	if (conn->withheld_window && !peer->source.credit.unmetered)
		weft_source_refill(&peer->source);
}

static void on_down(struct weft_peer *peer, struct weft_failure failure)
{
	struct weft_conn *conn = &peer->source.conn;

	/* It comes first, or the memory that is freed here could earn the dead lane credit. */
	weft_records_close(&peer->source.records, weft_conn_ep(conn)->budget);
	if (conn->session.id)
		weft_eager_on_lapse(conn, &peer->reassembly, failure);
	else
		weft_eager_on_down(conn, &peer->reassembly, failure);
	weft_credit_close(&peer->source.credit, weft_conn_ep(conn)->budget);
	weft_message_on_down(&peer->source);
	weft_rdma_on_down(conn, &peer->rdma);
	peer->source.plain = !conn->session.id;
	peer->source.identity->lanes -= peer->up;
	peer->up = false;
}

void weft_peer_on_events(struct weft_peer *peer, unsigned events)
{
	struct weft_conn *conn = &peer->source.conn;

	if (events & WEFT_CONN_DOWN)
		on_down(peer, WEFT_PEER_SILENT);
	if (events & WEFT_CONN_OPENED)
		on_opened(&peer->source);
	/* We have yet to see the hello while we connect. Without memory, its first packet tries
	 * again. */
	if (events && conn->state != WEFT_CONN_CONNECTING && !weft_peer_identify(peer))
		peer->source.plain = false;
	if (events && conn->provisional && conn->local->hello.has_key_table)
		peer->source.plain = false;
	if (events & WEFT_CONN_UP) {
		on_up(peer);
		weft_conn_flush(conn);
	}
}

/* Terms that are open stand, since the peer may have yet to start on them. */
struct weft_conn *weft_peer_review_terms(struct weft_peer *peer)
{
	struct weft_source *source = &peer->source;
	struct weft_base_ep *ep = weft_conn_ep(&source->conn);

	ep->local.withholds_window =
		(weft_credit_is_open(&source->credit) && source->conn.withheld_window) ||
		(!source->credit.window && !weft_budget_has_window(ep->budget));
	return &source->conn;
}

void weft_peer_connect(struct weft_peer *peer)
{
	weft_peer_on_events(peer, weft_conn_connect(weft_peer_review_terms(peer)));
}

void weft_peer_connect_by(struct weft_peer *peer, uint64_t deadline_ms)
{
	weft_peer_on_events(peer, weft_conn_connect_by(weft_peer_review_terms(peer), deadline_ms));
}

static void on_connreq(struct weft_endpoint *endpoint, struct weft_connreq *connreq)
{
	struct weft_hello hello;

	if (!weft_local_screen(&endpoint->base.local, connreq, &hello))
		return;
	struct weft_peer *peer = weft_peer_obtain_caller(endpoint, connreq, &hello);
	if (!peer) {
		weft_connreq_refuse(connreq, WEFT_REJECT_RETRY, NULL, 0);
		return;
	}
	unsigned events = weft_conn_on_connreq(weft_peer_review_terms(peer), connreq, &hello);
	if (events & WEFT_CONN_WANTED)
		weft_peer_connect(peer);
	else
		weft_peer_on_events(peer, events);
	weft_source_release(&peer->source);
}

static void on_lane_event(const struct weft_lane_event *event)
{
	if (event->type == WEFT_LANE_CONNREQ)
		on_connreq(weft_local_endpoint(event->owner), event->connreq);
	else
		weft_peer_on_events(weft_conn_peer(event->owner),
				    weft_conn_on_lane_event(event->owner, event));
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
static void settle_receives(struct weft_source *source, bool was_up, bool was_withdrawn,
			    struct weft_failure failure)
{
	struct weft_source *identity = source->identity;
	bool gone = !weft_failure_is_routine(failure) && !was_withdrawn &&
		    (was_up || proves_absence(source));

	identity->lost |= gone && was_up;
	if (gone)
		weft_receive_fail_directed(identity, failure);
	else if (!identity->lanes)
		weft_peer_expect(weft_source_peer(identity));
}

static void end_lane(struct weft_peer *peer)
{
	struct weft_conn *conn = &weft_source_hold(&peer->source)->conn;
	bool was_up = peer->up;
	/* The request that we have accepted may have been a stale one of a peer that lives. */
	bool was_withdrawn = conn->provisional && !conn->session.attempts &&
			     conn->failure.cause == WEFT_CAUSE_PEER_LOST;
	struct weft_failure failure;
	unsigned events = weft_conn_reap(conn, &failure);

	if (events & WEFT_CONN_DOWN)
		on_down(peer, failure);
	if (events & WEFT_CONN_DEAD && conn->local->service == WEFT_CONNECTED)
		end_connection(conn, was_up, failure);
	else if (events & WEFT_CONN_DEAD)
		settle_receives(&peer->source, was_up, was_withdrawn, failure);
	weft_source_release(&peer->source);
}

/* What has arrived was reported as sent, so it is delivered first, unless we have cut the lane. */
static void reap(struct weft_peer *peer)
{
	struct weft_conn *conn = &peer->source.conn;
	enum weft_cause cause = conn->failure.cause;
	bool has_stopped = weft_conn_stop(conn);

	if (conn->lane && conn->state != WEFT_CONN_CONNECTING)
		weft_conn_take_arrivals(conn);
	if ((!has_stopped && !conn->fin_received) ||
	    (conn->stalled && cause != WEFT_CAUSE_CANCELED && cause != WEFT_CAUSE_REGION_CLOSED))
		weft_list_move(&conn->local->cm->unread, &conn->state_node);
	else
		end_lane(peer);
}

void weft_worker_reap(struct weft_worker *worker)
{
	struct weft_conn *conn;

	while ((conn = WEFT_LIST_FIRST(&worker->cm.failed, struct weft_conn, state_node)))
		reap(weft_conn_peer(conn));
}

uint64_t weft_worker_reap_unread(struct weft_worker *worker, uint64_t now_ms)
{
	WEFT_LIST_FOREACH(node, &worker->cm.unread)
		weft_list_move(&worker->cm.failed, node);
	weft_worker_reap(worker);
	return weft_list_empty(&worker->cm.unread) ? WEFT_NEVER : now_ms + UNREAD_RETRY_MS;
}

void weft_worker_serve_descriptors(struct weft_worker *worker)
{
	struct weft_lane_event event;
	struct weft_watch *watch;

	for (int i = 0; i < EVENTS_PER_PASS && (watch = weft_poller_next(&worker->loop.poller));
	     i++) {
		if (watch->serve(watch, &event))
			on_lane_event(&event);
		weft_worker_reap(worker);
		weft_loop_hurry(&worker->loop);
	}
}
