/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Opens stripes, and takes broken ones down. Only the side that prevails calls, so requests never
 * cross. A write that a stripe has lost could still land, so it waits for the peer's word that its
 * end has stopped too.
 */
#include "../internal.h"

#define LONGEST_RETRY_MS 2000
#define LONGEST_PATIENT_RETRY_MS 30000 /* The peer may be on another fabric, or lack room. */
#define FAILURES_AT_FIRST 3
#define STOPPING_INTERVAL_MS 2

static struct weft_stripes *obtain(struct weft_session *session)
{
	struct weft_stripes *stripes = session->rails->stripes;

	weft_session_wake(session);
	if (stripes ||
	    !(stripes = weft_pool_set_get(session->local->sessions->buffers, sizeof(*stripes))))
		return stripes;
	*stripes = (struct weft_stripes){.count = WEFT_MAX_RAILS};
	for (size_t place = 0; place < WEFT_STRIPE_PLACES; place++) {
		stripes->of[place].link.failures = FAILURES_AT_FIRST;
		weft_list_init(&stripes->of[place].lost);
	}
	return session->rails->stripes = stripes;
}

void weft_stripes_want(struct weft_session *session)
{
	struct weft_stripes *stripes = weft_session_stripes(session);

	if (!session->rails || (stripes && stripes->are_wanted) || !session->link.lane ||
	    !(stripes = obtain(session)))
		return;
	stripes->are_wanted = true;
	if (!session->stream.prevails)
		weft_session_control(session, &(struct weft_header){.type = WEFT_WANT_STRIPES},
				     NULL);
}

void weft_stripes_seek_primary(struct weft_session *session)
{
	bool is_on_sockets = session->link.path.own == WEFT_SOCKET_RAIL;

	if (!(is_on_sockets ? weft_session_know_rails(session) : session->rails != NULL) ||
	    weft_path_equal(session->link.path, session->rails->paths[0]))
		return;
	if (!is_on_sockets)
		weft_event(FI_LOG_WARN,
			   "the connection to %s has moved to %s, and the peer's rail %u",
			   weft_peer_text(session), session->iface->port->name,
			   session->link.path.remote);
	if (session->stream.prevails)
		obtain(session);
}

static void rest(struct weft_session *session, struct weft_stripe *stripe)
{
	bool is_hopeless = session->remote.was_on_sockets && !session->remote.was_on_rdma;
	bool can_wait = is_hopeless || stripe >= session->rails->stripes->of + WEFT_MAX_RAILS;

	weft_session_wake_by(session,
			     weft_link_back_off(&stripe->link, can_wait ? LONGEST_PATIENT_RETRY_MS
									: LONGEST_RETRY_MS));
}

/* Even one that we have only accepted may be in use by the peer. */
static void fail(struct weft_session *session, struct weft_stripe *stripe)
{
	if (stripe->link.state == WEFT_LINK_CALLING)
		rest(session, stripe);
	weft_link_fail(&stripe->link);
	weft_session_wake(session);
}

static struct weft_hello hello_for(const struct weft_session *session,
				   const struct weft_stripe *stripe)
{
	return (struct weft_hello){.service = WEFT_STRIPE,
				   .port = session->local->hello.port,
				   .resume = {.session = session->stream.id,
					      .attempts = stripe->number,
					      .taken = weft_session_lane_number(session)}};
}

static void use_place(struct weft_stripes *stripes, unsigned place)
{
	stripes->count = (unsigned)weft_max(stripes->count, place + 1);
}

/* Those that widen a path get half the cap. An endpoint with many busy peers has flows enough. */
static bool has_room_at(const struct weft_session *session, unsigned place)
{
	size_t count = 0;

	if (place < WEFT_MAX_RAILS)
		return true;
	WEFT_FOREACH(struct weft_session, holder, &session->local->cap.holders, cap_node)
		WEFT_FOR_STRIPES(stripe, holder)
			count += stripe->link.lane &&
				 stripe >= holder->rails->stripes->of + WEFT_MAX_RAILS;
	return count < weft_max(weft_local_lane_limit(session->local) / 2, WEFT_MAX_WIDTH - 1);
}

static void renumber(struct weft_stripe *stripe, uint32_t number)
{
	stripe->number = number;
	stripe->stopped_psn = stripe->peers_psn = WEFT_UNKNOWN_PSN;
}

static void call(struct weft_session *session, struct weft_stripe *stripe, unsigned place)
{
	renumber(stripe, ++session->rails->stripes_opened * WEFT_STRIPE_PLACES + place);
	struct weft_hello hello = hello_for(session, stripe);

	use_place(session->rails->stripes, place);
	stripe->link.path = session->rails->paths[place % WEFT_MAX_RAILS];
	if (weft_session_call_on(session, &stripe->link, &hello))
		rest(session, stripe);
	else
		weft_link_join(&stripe->link, stripe->link.path.remote, &session->flush_address);
}

static bool is_expected(struct weft_session *session, const struct weft_hello *hello)
{
	return session->stream.id && weft_trust_take_request(session, hello) && session->rails &&
	       !session->stream.prevails && weft_session_may_send(session) &&
	       hello->resume.taken == weft_session_lane_number(session);
}

static bool is_free(const struct weft_stripe *stripe)
{
	return !stripe->link.lane && weft_list_empty(&stripe->lost);
}

/* A later request shows that the peer has closed its end of the earlier stripe. */
static struct weft_stripe *make_way(struct weft_session *session, uint32_t number)
{
	struct weft_stripes *stripes = obtain(session);
	struct weft_stripe *stripe = stripes ? &stripes->of[number % WEFT_STRIPE_PLACES] : NULL;

	if (!stripe || number <= stripe->number)
		return NULL;
	use_place(stripes, number % WEFT_STRIPE_PLACES);
	fail(session, stripe);
	return is_free(stripe) && has_room_at(session, number % WEFT_STRIPE_PLACES) ? stripe : NULL;
}

void weft_stripes_on_connreq(struct weft_session *session, struct weft_connreq *connreq,
			     const struct weft_hello *hello)
{
	struct weft_ifaces *ifaces = weft_session_ifaces(session);
	bool suits = weft_ifaces_called(ifaces, connreq)->ops->nic && !connreq->exceeds_mtu;
	struct weft_stripe *stripe = is_expected(session, hello) && suits
					     ? make_way(session, hello->resume.attempts)
					     : NULL;

	if (!stripe) {
		weft_connreq_refuse(connreq, WEFT_REJECT_RETRY, NULL, 0);
		return;
	}
	renumber(stripe, hello->resume.attempts);
	struct weft_hello reply = hello_for(session, stripe);
	if (weft_link_accept(&stripe->link, ifaces, connreq, &reply,
			     weft_trust_own_seal(session, stripe->number),
			     session) == -FI_EINPROGRESS)
		weft_link_join(&stripe->link, hello->rail, &session->flush_address);
}

/* One on the primary path, or any beside sockets, shows that it works. Parking moves there. */
static void go_up(struct weft_session *session, struct weft_stripe *stripe)
{
	const struct weft_lane *lane = stripe->link.lane;

	weft_link_go_up(&stripe->link);
	weft_lane_stats(session, lane)->queue_pairs++;
	weft_event(FI_LOG_INFO, "%s also reaches %s, at its rail %u", lane->iface->port->name,
		   weft_peer_text(session), lane->remote_rail);
	weft_session_schedule(session);
	if (stripe != session->rails->stripes->of && !session->remote.was_on_sockets) {
		weft_session_wake(session);
		return;
	}
	session->link.path = stripe->link.path;
	if (session->stream.prevails)
		weft_session_start_parking(session);
}

static struct weft_stripe *find(const struct weft_session *session, const struct weft_lane *lane)
{
	WEFT_FOR_STRIPES(stripe, session)
		if (stripe->link.lane == lane)
			return stripe;
	return NULL;
}

static bool has_come_up(const struct weft_session *session, const struct weft_stripe *stripe,
			const struct weft_lane_event *event)
{
	const struct weft_link *link = &stripe->link;
	struct weft_hello reply;

	if (link->state != WEFT_LINK_CALLING)
		return link->state == WEFT_LINK_ACCEPTING && event->type == WEFT_LANE_UP;
	return weft_link_answer(event, &reply) == WEFT_ANSWER_ACCEPTED &&
	       reply.service == WEFT_STRIPE &&
	       weft_trust_is_peers(session, &reply, stripe->number) &&
	       reply.rail == link->path.remote;
}

bool weft_stripes_on_event(struct weft_session *session, const struct weft_lane_event *event)
{
	struct weft_stripe *stripe = find(session, event->lane);

	if (stripe && has_come_up(session, stripe, event))
		go_up(session, stripe);
	else if (stripe)
		fail(session, stripe);
	return stripe;
}

bool weft_stripes_on_failure(struct weft_session *session, const struct weft_lane *lane)
{
	struct weft_stripe *stripe = find(session, lane);

	/* A poll is under way, so the lane must stay for now. */
	if (stripe && stripe->link.state != WEFT_LINK_CALLING)
		fail(session, stripe);
	return stripe;
}

static void tell_peer(struct weft_session *session, uint32_t number, bool wants_answer,
		      uint32_t psn)
{
	struct weft_header header = {
		.type = WEFT_STRIPE_DOWN, .word = number, .first = wants_answer, .second = psn};

	/* Writes wait for the answer, and their target may be computing. */
	if (wants_answer && weft_session_may_send(session) &&
	    !weft_session_settings(session)->async_progress)
		weft_session_hasten(session);
	weft_session_control(session, &header, NULL);
	if (wants_answer)
		weft_session_await_peer(session);
}

/* A lane that is closing takes no more work, and leaves that to its successor. */
static void release(struct weft_session *session, struct weft_stripe *stripe)
{
	weft_replay_remove_doubt(&stripe->lost, 0, stripe->peers_psn);
	if (!weft_session_may_send(session))
		return;
	rest(session, stripe);
	weft_replay_release(session, &stripe->lost, true);
	weft_session_schedule(session);
}

static void on_stripe_down(struct weft_session *session, const struct weft_header *header)
{
	struct weft_stripes *stripes = weft_session_stripes(session);
	struct weft_stripe *stripe =
		stripes ? &stripes->of[header->word % WEFT_STRIPE_PLACES] : NULL;
	bool is_current = stripe && stripe->number == header->word;

	if (is_current)
		stripe->peers_psn = (uint32_t)header->second;
	if (is_current && weft_link_may_have_traffic(&stripe->link)) {
		stripe->owes_answer = header->first;
		fail(session, stripe);
		return;
	}
	if (is_current && !weft_list_empty(&stripe->lost))
		release(session, stripe);
	else if (is_current)
		fail(session, stripe);
	if (header->first)
		tell_peer(session, header->word, false,
			  is_current ? stripe->stopped_psn : WEFT_UNKNOWN_PSN);
}

void weft_stripes_on_packet(struct weft_session *session, const struct weft_header *header)
{
	if (header->type == WEFT_STRIPE_DOWN)
		on_stripe_down(session, header);
	else if (session->stream.prevails)
		weft_stripes_want(session);
}

static void take_down(struct weft_session *session, struct weft_stripe *stripe)
{
	struct weft_lane *lane = stripe->link.lane;
	struct weft_lane_counters counters = weft_link_counters(&stripe->link);
	bool peer_has_stopped = stripe->owes_answer, has_writes = false;

	weft_event(counters.has_timed_out ? FI_LOG_WARN : FI_LOG_INFO, "%s no longer reaches %s",
		   lane->iface->port->name, weft_peer_text(session));
	if (counters.has_delivered)
		stripe->link.failures = FAILURES_AT_FIRST;
	if (!weft_replay_salvage_stripe(session, stripe, &has_writes))
		weft_session_fail(session, WEFT_NO_RESOURCES);
	stripe->stopped_psn = weft_lane_ops(lane)->nic->expected_psn(lane);
	stripe->owes_answer = false;
	rest(session, stripe);
	if (peer_has_stopped || has_writes)
		tell_peer(session, stripe->number, !peer_has_stopped, stripe->stopped_psn);
	if (peer_has_stopped || !has_writes)
		release(session, stripe);
}

/* A path gets more lanes only while its first is up, so a dead one is not called many times. */
static bool widens_path(const struct weft_session *session, unsigned place)
{
	const struct weft_rails *rails = session->rails;
	unsigned first = place % WEFT_MAX_RAILS;

	return rails->stripes->are_wanted && !session->remote.was_on_sockets &&
	       first < rails->path_count &&
	       place / WEFT_MAX_RAILS < weft_session_width(session, rails->paths[first]) &&
	       (weft_path_equal(rails->paths[first], rails->last_up) ||
		rails->stripes->of[first].link.state == WEFT_LINK_UP);
}

static bool should_call(const struct weft_session *session, unsigned place)
{
	const struct weft_rails *rails = session->rails;

	if (!session->stream.prevails || !weft_session_may_send(session) ||
	    session->farewell.step || session->local->closing)
		return false;
	if (place >= WEFT_MAX_RAILS)
		return widens_path(session, place);
	/* Each path after the first needs a rail of its own, at one end. */
	if (place + 1 >= weft_session_ifaces(session)->rail_count + rails->remote_count)
		return false;
	return (!place || rails->stripes->are_wanted || session->remote.was_on_sockets) &&
	       (place >= rails->path_count ||
		!weft_path_equal(rails->paths[place], rails->last_up));
}

static void advance(struct weft_session *session, struct weft_stripe *stripe, unsigned place)
{
	struct weft_link *link = &stripe->link;

	if (link->state == WEFT_LINK_STOPPING)
		weft_session_wake_by(session, weft_clock_ms() + STOPPING_INTERVAL_MS);
	if (link->state == WEFT_LINK_STOPPED)
		take_down(session, stripe);
	if (!is_free(stripe) || !should_call(session, place))
		return;
	if (weft_clock_ms() < weft_link_retry_at(link))
		weft_session_wake_by(session, weft_link_retry_at(link));
	else if (place % WEFT_MAX_RAILS < weft_session_count_paths(session) &&
		 should_call(session, place) && has_room_at(session, place))
		call(session, stripe, place);
	else /* A rail that reaches none of the peer's now may only be down. */
		rest(session, stripe);
}

void weft_stripes_advance(struct weft_session *session)
{
	struct weft_stripes *stripes = weft_session_stripes(session);

	for (unsigned place = 0;
	     stripes && place < WEFT_STRIPE_PLACES && !weft_session_has_failed(session); place++)
		advance(session, &stripes->of[place], place);
}

void weft_stripes_keep_alive(struct weft_session *session)
{
	WEFT_FOR_STRIPES(stripe, session)
		if (stripe->link.state == WEFT_LINK_UP && stripe->link.lane->in_flight)
			weft_lane_ops(stripe->link.lane)
				->network->keepalive(stripe->link.lane, true);
}

bool weft_stripes_stop(struct weft_session *session, bool all)
{
	bool are_any = false;

	WEFT_FOR_STRIPES(stripe, session) {
		if (!all && stripe->link.state < WEFT_LINK_STOPPING)
			continue;
		weft_link_stop(&stripe->link);
		are_any = true;
	}
	return are_any;
}

bool weft_stripes_have_stopped(const struct weft_session *session)
{
	WEFT_FOR_STRIPES(stripe, session)
		if (weft_link_may_have_traffic(&stripe->link) &&
		    stripe->link.state != WEFT_LINK_STOPPED)
			return false;
	return true;
}

bool weft_stripes_close(struct weft_session *session, bool salvages)
{
	bool is_whole = true;

	if (!weft_session_stripes(session))
		return true;
	WEFT_FOR_STRIPES(stripe, session) {
		if (salvages && weft_link_may_have_traffic(&stripe->link))
			is_whole &= weft_replay_salvage_stripe(session, stripe, &(bool){false});
		weft_link_close(&stripe->link);
		/* What was lost needs a lane again, even if this one was to be parked. */
		if (!weft_list_empty(&stripe->lost))
			weft_session_reset_farewell(session, false);
		weft_replay_release(session, &stripe->lost, false);
	}
	weft_pool_put(session->rails->stripes);
	session->rails->stripes = NULL;
	return is_whole;
}
