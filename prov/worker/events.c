/* SPDX-License-Identifier: BSD-2-Clause */
/* Hands the events that sessions return to the protocols, and to the application. */
#include "internal.h"

#define EVENTS_PER_PASS 64

/* Only the application of a connected endpoint is told. The hello may be NULL. */
static void report(const struct weft_session *session, uint32_t type, struct weft_failure failure,
		   const struct weft_hello *hello)
{
	const struct weft_endpoint *endpoint = weft_local_endpoint(weft_session_local(session));
	struct weft_event event = {.type = type,
				   .fid = endpoint->fid,
				   .failure = failure,
				   .length = hello ? hello->data_length : 0};

	if (weft_session_local(session)->service == WEFT_CONNECTED &&
	    !weft_session_local(session)->closing)
		weft_eq_push(endpoint->eq, &event, hello ? hello->data : NULL);
}

static enum weft_terms terms_of(const struct weft_session *session, bool is_withheld)
{
	if (weft_session_local(session)->service == WEFT_DATAGRAM)
		return WEFT_UNMETERED;
	return is_withheld ? WEFT_WITHOUT_WINDOW : WEFT_WITH_WINDOW;
}

static void on_fresh(struct weft_source *source)
{
	struct weft_budget *budget = weft_session_ep(&source->session)->budget;
	enum weft_terms terms =
		terms_of(&source->session, weft_session_withholds_window(&source->session));

	weft_credit_open(&source->credit, budget, terms);
	weft_records_open(&source->records, budget, terms);
}

static void start_credit(struct weft_peer *peer)
{
	struct weft_source *source = &peer->source;
	enum weft_terms terms =
		terms_of(&source->session, weft_session_lacks_window(&source->session));

	weft_credit_start(&source->credit, terms);
	weft_records_start(&source->records, terms);
	weft_source_settle(source, true);
	peer->rdma.vouched = source->credit.balance;
}

static void on_up(struct weft_peer *peer)
{
	struct weft_session *session = &peer->source.session;

	weft_rdma_on_lane(session, &peer->rdma);
	if (peer->up) {
		weft_rdma_announce(session, &peer->rdma);
		return;
	}
	peer->up = true;
	start_credit(peer);
	peer->source.identity->lanes++;
	peer->source.identity->lost = false;
	report(session, FI_CONNECTED, WEFT_SUCCESS, &weft_session_local(session)->answer);
	weft_rdma_announce(session, &peer->rdma);
	weft_session_greet(session);
	/* This may be our last poll for long, and without a window the peer has only one RTS. */
	if (weft_session_withholds_window(session) && !peer->source.credit.unmetered)
		weft_source_refill(&peer->source);
}

static void on_down(struct weft_peer *peer, struct weft_failure failure)
{
	struct weft_session *session = &peer->source.session;

	/* It comes first, or the memory that is freed here could earn the dead lane credit. */
	weft_records_close(&peer->source.records, weft_session_ep(session)->budget);
	if (weft_session_id(session))
		weft_eager_on_expiry(session, &peer->reassembly, failure);
	else
		weft_eager_on_down(session, &peer->reassembly, failure);
	weft_credit_close(&peer->source.credit, weft_session_ep(session)->budget);
	weft_message_on_down(&peer->source);
	weft_rdma_on_down(session, &peer->rdma);
	peer->source.plain = !weft_session_id(session);
	peer->source.identity->lanes -= peer->up;
	peer->up = false;
}

static void end_connection(struct weft_session *session, bool was_up, struct weft_failure failure)
{
	weft_local_endpoint(weft_session_local(session))->receive_cq = NULL;
	weft_receive_fail_all(weft_session_ep(session),
			      (struct weft_failure){FI_ECANCELED, failure.cause});
	/* Both sides of a connection hear of its end, whichever of them ended it. */
	if (was_up || failure.cause != WEFT_CAUSE_CANCELED)
		report(session, FI_SHUTDOWN, was_up ? WEFT_SUCCESS : failure,
		       failure.cause == WEFT_CAUSE_REJECTED ? &weft_session_local(session)->answer
							    : NULL);
}

/* Failing to reach one of its further contexts says nothing about an endpoint. */
static bool proves_absence(const struct weft_source *source)
{
	return !source->identity->lanes &&
	       weft_address_equal(weft_session_address(&source->session),
				  weft_session_address(&source->identity->session));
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

/* Datagram lanes send through the UD lane, and cannot outlive it. */
static void fail_datagram_lanes(const struct weft_session *ud)
{
	WEFT_FOR_PEERS(peer, weft_local_endpoint(weft_session_local(ud))) {
		const struct weft_lane *lane = weft_session_lane(&peer->source.session);

		if (lane && weft_lane_ops(lane)->datagrams)
			weft_session_fail(&peer->source.session, weft_session_failure(ud));
	}
}

static void on_dead(struct weft_source *source, bool was_up, unsigned events)
{
	struct weft_session *session = &source->session;

	if (session == weft_session_local(session)->ud)
		fail_datagram_lanes(session);
	if (weft_session_local(session)->service == WEFT_CONNECTED)
		end_connection(session, was_up, weft_session_failure(session));
	else
		settle_receives(source, was_up, events & WEFT_SESSION_WITHDRAWN,
				weft_session_failure(session));
}

/* We have yet to see the hello while we call. Without memory, its first packet tries again. */
static void on_hello(struct weft_peer *peer)
{
	const struct weft_session *session = &peer->source.session;

	if ((!weft_session_is_calling(session) && !weft_peer_identify(peer)) ||
	    (weft_session_is_provisional(session) &&
	     weft_session_local(session)->hello.has_key_table))
		peer->source.plain = false;
}

void weft_peer_on_events(struct weft_peer *peer, unsigned events)
{
	struct weft_session *session = &peer->source.session;
	bool was_up = peer->up;

	if (events & WEFT_SESSION_DOWN)
		on_down(peer, weft_session_failure(session));
	weft_sendq_end_stranded(session, &peer->sendq);
	if (events & WEFT_SESSION_GAP)
		weft_source_report_gap(&peer->source, FI_SEND);
	if (events & WEFT_SESSION_DEAD)
		on_dead(&peer->source, was_up, events);
	if (events & WEFT_SESSION_FRESH)
		on_fresh(&peer->source);
	if (events & (WEFT_SESSION_FRESH | WEFT_SESSION_UP))
		on_hello(peer);
	if (events & WEFT_SESSION_UP) {
		on_up(peer);
		weft_session_flush(session);
	}
}

/* Terms that are open stand, since the peer may have yet to start on them. */
struct weft_session *weft_peer_review_terms(struct weft_peer *peer)
{
	struct weft_source *source = &peer->source;
	struct weft_base_ep *ep = weft_session_ep(&source->session);

	ep->local.withholds_window =
		(weft_credit_is_open(&source->credit) &&
		 weft_session_withholds_window(&source->session)) ||
		(!weft_credit_has_window(&source->credit) && !weft_budget_has_window(ep->budget));
	return &source->session;
}

void weft_peer_connect(struct weft_peer *peer)
{
	weft_peer_on_events(peer, weft_session_call(weft_peer_review_terms(peer)));
}

void weft_peer_connect_by(struct weft_peer *peer, uint64_t deadline_ms)
{
	weft_peer_on_events(peer, weft_session_call_by(weft_peer_review_terms(peer), deadline_ms));
}

static void follow(struct weft_peer *peer, unsigned events)
{
	if (events & WEFT_SESSION_WANTED)
		weft_peer_connect(peer);
	else
		weft_peer_on_events(peer, events);
}

/* The vector has the address of a scalable endpoint's first context. */
static struct weft_name name_of_caller(const struct weft_av *av, struct weft_address caller,
				       const struct weft_hello *hello)
{
	caller.port = (uint16_t)(caller.port - hello->context);
	return av ? weft_av_name_at(av, weft_av_find(av, &caller)) : (struct weft_name){0};
}

static void on_connreq(struct weft_endpoint *endpoint, struct weft_connreq *connreq)
{
	struct weft_hello hello;

	if (!weft_local_screen(&endpoint->base.local, connreq, &hello))
		return;
	struct weft_name known = name_of_caller(endpoint->base.av, connreq->from, &hello);
	if (!weft_local_admit(&endpoint->base.local, connreq, &hello, &known.secret))
		return;
	struct weft_peer *peer = weft_peer_obtain_caller(endpoint, connreq, &hello);
	if (!peer) {
		weft_connreq_refuse(connreq, WEFT_REJECT_RETRY, NULL, 0);
		return;
	}
	follow(peer, weft_session_on_connreq(weft_peer_review_terms(peer), connreq, &hello));
	weft_source_release(&peer->source);
}

static void on_woken(struct weft_worker *worker, struct weft_session *session)
{
	worker->loop.agency.is_woken = worker->sessions.settings->async_progress;
	if (session)
		weft_session_take_arrivals(session);
	else
		weft_worker_drain_networks(worker);
}

static void on_lane_event(struct weft_worker *worker, const struct weft_lane_event *event)
{
	if (event->type == WEFT_LANES_WOKEN)
		on_woken(worker, event->owner);
	else if (event->type == WEFT_LANE_CONNREQ)
		on_connreq(weft_local_endpoint(event->owner), event->connreq);
	else
		weft_peer_on_events(weft_session_peer(event->owner),
				    weft_session_on_lane_event(event->owner, event));
}

static enum weft_dependence dependence_on(const struct weft_peer *peer)
{
	if (peer->sendq.accepted || peer->reassembly.received || peer->source.bulk.gets ||
	    peer->source.bulk.offers ||
	    weft_session_local(&peer->source.session)->service == WEFT_CONNECTED ||
	    weft_peer_is_referred_to(peer) ||
	    weft_peer_is_referred_to(weft_source_peer(peer->source.identity)))
		return WEFT_AWAITED_PEER;
	return peer->source.references ? WEFT_NAMED_PEER : WEFT_UNUSED_PEER;
}

void weft_worker_serve_sessions(struct weft_worker *worker)
{
	struct weft_session *session;

	while ((session = weft_sessions_next_ready(&worker->sessions))) {
		struct weft_peer *peer = weft_session_peer(session);

		if (weft_session_stop(session))
			weft_session_take_arrivals(session);
		enum weft_dependence dependence = dependence_on(peer);
		weft_source_hold(&peer->source);
		follow(peer, weft_session_advance(session, dependence));
		weft_source_release(&peer->source);
	}
}

void weft_worker_serve_watch(struct weft_worker *worker, struct weft_watch *watch)
{
	struct weft_lane_event event;

	if (watch->serve(watch, &event))
		on_lane_event(worker, &event);
	weft_worker_serve_sessions(worker);
	weft_loop_hurry(&worker->loop);
}

void weft_worker_serve_descriptors(struct weft_worker *worker)
{
	struct weft_watch *watch;

	for (int i = 0; i < EVENTS_PER_PASS && (watch = weft_poller_next(&worker->loop.poller));
	     i++)
		weft_worker_serve_watch(worker, watch);
}
