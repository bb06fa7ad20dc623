/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Opens stripes, and takes broken ones down. Only the side that prevails calls, so requests never
 * cross. A write that a stripe has lost could still land, so it waits for the peer's word that its
 * end has stopped too.
 */
#include "internal.h"

#define FIRST_RETRY_MS 10
#define LONGEST_RETRY_MS 2000
#define STOPPING_INTERVAL_MS 2

static struct weft_stripes *obtain(struct weft_conn *conn)
{
	struct weft_cm *cm = conn->local->cm;
	struct weft_stripes *stripes = conn->rails->stripes;

	weft_loop_hurry(cm->loop);
	if (stripes || !(stripes = weft_pool_set_get(cm->buffers, sizeof(*stripes))))
		return stripes;
	*stripes = (struct weft_stripes){.conn = conn};
	for (size_t place = 0; place < WEFT_MAX_RAILS; place++)
		weft_list_init(&stripes->of[place].lost);
	weft_list_append(&cm->striped, &stripes->node);
	return conn->rails->stripes = stripes;
}

void weft_stripes_want(struct weft_conn *conn)
{
	struct weft_stripes *stripes = weft_conn_stripes(conn);

	if (!conn->rails || (stripes && stripes->wanted) || !conn->lane ||
	    !(stripes = obtain(conn)))
		return;
	stripes->wanted = true;
	if (!conn->session.prevails)
		weft_conn_control(conn, &(struct weft_header){.type = WEFT_WANT_STRIPES}, NULL);
}

void weft_stripes_seek_home(struct weft_conn *conn)
{
	if (!conn->rails || weft_path_equal(conn->path, conn->rails->paths[0]))
		return;
	weft_warn(FI_LOG_EP_CTRL, "the connection to %s has moved to %s, and the peer's rail %u",
		  weft_address_text(&conn->address).text, conn->iface->port->name,
		  conn->path.remote);
	if (conn->session.prevails)
		obtain(conn);
}

static void rest(struct weft_conn *conn, struct weft_stripe *stripe)
{
	weft_lane_close(&stripe->lane);
	stripe->state = WEFT_STRIPE_IDLE;
	stripe->retry_delay_ms =
		weft_min(2 * stripe->retry_delay_ms + FIRST_RETRY_MS, LONGEST_RETRY_MS);
	stripe->retry_at_ms = weft_clock_ms() + stripe->retry_delay_ms;
	weft_loop_hurry(conn->local->cm->loop);
}

/* Even one that we have only accepted may be in use by the peer. */
static void fail(struct weft_conn *conn, struct weft_stripe *stripe)
{
	if (stripe->state == WEFT_STRIPE_CONNECTING)
		rest(conn, stripe);
	else if (stripe->lane)
		stripe->state = WEFT_STRIPE_FAILING;
	weft_loop_hurry(conn->local->cm->loop);
}

static void use_lane(struct weft_conn *conn, struct weft_stripe *stripe,
		     enum weft_stripe_state state, unsigned remote_rail)
{
	stripe->state = state;
	weft_conn_join_rail(conn, stripe->lane, remote_rail);
	weft_ifaces_activate(conn->local->cm->ifaces, stripe->lane);
	weft_loop_hurry(conn->local->cm->loop);
}

static struct weft_hello hello_for(const struct weft_conn *conn, const struct weft_stripe *stripe)
{
	return (struct weft_hello){.service = WEFT_STRIPE,
				   .port = conn->local->hello.port,
				   .resume = {.session = conn->session.id,
					      .attempts = stripe->number,
					      .taken = weft_conn_lane_number(conn)}};
}

static void call(struct weft_conn *conn, struct weft_stripe *stripe, unsigned place)
{
	struct weft_path path = conn->rails->paths[place];

	stripe->number = ++conn->rails->stripes_opened * WEFT_MAX_RAILS + place;
	struct weft_hello hello = hello_for(conn, stripe);
	hello.job_key = conn->local->hello.job_key;
	if (weft_conn_call(conn, path, &hello, &stripe->lane))
		rest(conn, stripe);
	else
		use_lane(conn, stripe, WEFT_STRIPE_CONNECTING, path.remote);
}

static bool is_expected(const struct weft_conn *conn, const struct weft_hello *hello)
{
	return conn->rails && !conn->session.prevails && weft_conn_may_send(conn) &&
	       hello->resume.session == conn->session.id &&
	       hello->resume.taken == weft_conn_lane_number(conn);
}

/* A later request shows that the peer has closed its end of the earlier stripe. */
static struct weft_stripe *make_way(struct weft_conn *conn, uint32_t number)
{
	struct weft_stripes *stripes = obtain(conn);
	struct weft_stripe *stripe = stripes ? &stripes->of[number % WEFT_MAX_RAILS] : NULL;

	if (!stripe || number <= stripe->number)
		return NULL;
	fail(conn, stripe);
	return stripe->state == WEFT_STRIPE_IDLE ? stripe : NULL;
}

void weft_stripes_on_connreq(struct weft_conn *conn, struct weft_connreq *connreq,
			     const struct weft_hello *hello)
{
	struct weft_iface *iface = weft_ifaces_called(conn->local->cm->ifaces, connreq);
	struct weft_stripe *stripe =
		is_expected(conn, hello) && iface->caps.salvages && !connreq->exceeds_mtu
			? make_way(conn, hello->resume.attempts)
			: NULL;
	struct weft_private_data reply;

	if (!stripe) {
		weft_connreq_reject(connreq, &(struct weft_hello){.reason = WEFT_REJECT_RETRY});
		return;
	}
	stripe->number = hello->resume.attempts;
	struct weft_hello own = hello_for(conn, stripe);
	own.rail = iface->rail % WEFT_MAX_RAILS;
	weft_wire_encode_hello(&own, &reply);
	connreq->is_patient = conn->local->is_patient;
	if (iface->ops->accept(iface, connreq, &reply, conn, &stripe->lane) == -FI_EINPROGRESS)
		use_lane(conn, stripe, WEFT_STRIPE_ACCEPTING, hello->rail);
}

/* A stripe on the first path shows that it works again. Parking lets the lane move there. */
static void go_up(struct weft_conn *conn, struct weft_stripe *stripe)
{
	struct weft_lane *lane = stripe->lane;

	stripe->state = WEFT_STRIPE_UP;
	weft_lane_stats(conn, lane)->queue_pairs++;
	weft_info(FI_LOG_EP_CTRL, "%s also reaches %s, at its rail %u", lane->iface->port->name,
		  weft_address_text(&conn->address).text, lane->remote_rail);
	weft_conn_schedule(conn);
	if (stripe != conn->rails->stripes->of)
		return;
	conn->path = (struct weft_path){lane->iface->rail, lane->remote_rail};
	if (conn->session.prevails)
		weft_conn_start_parking(conn);
}

static struct weft_stripe *find(const struct weft_conn *conn, const struct weft_lane *lane)
{
	WEFT_FOR_STRIPES(stripe, conn)
		if (stripe->lane == lane)
			return stripe;
	return NULL;
}

static bool is_accepted(const struct weft_conn *conn, const struct weft_stripe *stripe,
			const struct weft_private_data *private_data)
{
	struct weft_hello reply;

	return weft_wire_decode_hello(private_data, &reply) && reply.service == WEFT_STRIPE &&
	       reply.resume.session == conn->session.id && reply.rail == stripe->lane->remote_rail;
}

bool weft_stripes_on_event(struct weft_conn *conn, const struct weft_lane_event *event)
{
	struct weft_stripe *stripe = find(conn, event->lane);

	if (!stripe)
		return false;
	if (event->type == WEFT_LANE_UP && (stripe->state == WEFT_STRIPE_ACCEPTING ||
					    (stripe->state == WEFT_STRIPE_CONNECTING &&
					     is_accepted(conn, stripe, &event->private_data))))
		go_up(conn, stripe);
	else
		fail(conn, stripe);
	return true;
}

bool weft_stripes_on_failure(struct weft_conn *conn, const struct weft_lane *lane)
{
	struct weft_stripe *stripe = find(conn, lane);

	/* A poll is under way, so the lane must stay for now. */
	if (stripe && stripe->state != WEFT_STRIPE_CONNECTING)
		fail(conn, stripe);
	return stripe;
}

static void tell_peer(struct weft_conn *conn, uint32_t number, bool wants_answer)
{
	struct weft_header header = {
		.type = WEFT_STRIPE_DOWN, .word = number, .first = wants_answer};

	weft_conn_control(conn, &header, NULL);
}

/* A lane that is closing takes no more work, and leaves that to its successor. */
static void release(struct weft_conn *conn, struct weft_stripe *stripe)
{
	if (!weft_conn_may_send(conn))
		return;
	rest(conn, stripe);
	weft_replay_release(conn, &stripe->lost, true);
	weft_conn_schedule(conn);
}

static void on_stripe_down(struct weft_conn *conn, uint32_t number, bool wants_answer)
{
	struct weft_stripes *stripes = weft_conn_stripes(conn);
	struct weft_stripe *stripe = stripes ? &stripes->of[number % WEFT_MAX_RAILS] : NULL;
	bool is_current = stripe && stripe->number == number;

	if (is_current && stripe->lane && stripe->state != WEFT_STRIPE_CONNECTING) {
		stripe->owes_answer = wants_answer;
		fail(conn, stripe);
		return;
	}
	if (is_current && stripe->state == WEFT_STRIPE_HELD)
		release(conn, stripe);
	else if (is_current)
		fail(conn, stripe);
	if (wants_answer)
		tell_peer(conn, number, false);
}

bool weft_conn_on_stripe_packet(struct weft_conn *conn, const struct weft_header *header)
{
	if (header->type == WEFT_STRIPE_DOWN)
		on_stripe_down(conn, header->word, header->first);
	else if (conn->session.prevails)
		weft_stripes_want(conn);
	return conn->session.id;
}

static void take_down(struct weft_conn *conn, struct weft_stripe *stripe)
{
	bool peer_has_stopped = stripe->owes_answer, has_writes = false;
	struct weft_tally tally = weft_lane_ops(stripe->lane)->tally(stripe->lane);

	weft_log(tally.has_timed_out ? FI_LOG_WARN : FI_LOG_INFO, FI_LOG_EP_CTRL,
		 "%s no longer reaches %s", stripe->lane->iface->port->name,
		 weft_address_text(&conn->address).text);
	if (tally.has_delivered)
		stripe->retry_delay_ms = 0;
	if (!weft_replay_salvage_stripe(conn, stripe, &has_writes))
		weft_conn_set_failed(conn, FI_ENOMEM, WEFT_CAUSE_RESOURCES);
	weft_lane_close(&stripe->lane);
	stripe->state = WEFT_STRIPE_HELD;
	stripe->owes_answer = false;
	if (peer_has_stopped || has_writes)
		tell_peer(conn, stripe->number, !peer_has_stopped);
	if (peer_has_stopped || !has_writes)
		release(conn, stripe);
}

static bool should_call(const struct weft_conn *conn, unsigned place)
{
	const struct weft_rails *rails = conn->rails;

	return conn->session.prevails && weft_conn_may_send(conn) && !conn->parking.step &&
	       !conn->local->closing && (!place || rails->stripes->wanted) &&
	       (place >= rails->path_count ||
		!weft_path_equal(rails->paths[place], rails->last_up));
}

static uint64_t tend(struct weft_conn *conn, unsigned place, uint64_t now_ms,
		     void (*drain)(struct weft_conn *conn))
{
	struct weft_stripe *stripe = &conn->rails->stripes->of[place];

	if (stripe->state == WEFT_STRIPE_FAILING) {
		bool has_stopped = weft_lane_ops(stripe->lane)->stop(stripe->lane);

		drain(conn);
		if (!has_stopped)
			return now_ms + STOPPING_INTERVAL_MS;
		take_down(conn, stripe);
	}
	if (stripe->state != WEFT_STRIPE_IDLE || !should_call(conn, place))
		return WEFT_NEVER;
	if (now_ms < stripe->retry_at_ms)
		return stripe->retry_at_ms;
	/* A rail that reaches none of the peer's now may only be down. */
	if (place < weft_conn_count_paths(conn) && should_call(conn, place))
		call(conn, stripe, place);
	else
		stripe->retry_at_ms = now_ms + LONGEST_RETRY_MS;
	return stripe->state == WEFT_STRIPE_IDLE ? stripe->retry_at_ms : WEFT_NEVER;
}

uint64_t weft_cm_tend_stripes(struct weft_cm *cm, uint64_t now_ms,
			      void (*drain)(struct weft_conn *conn))
{
	uint64_t next_ms = WEFT_NEVER;

	WEFT_FOREACH(struct weft_stripes, stripes, &cm->striped, node)
		for (unsigned place = 0; place < WEFT_MAX_RAILS && !stripes->conn->failure.error;
		     place++)
			next_ms = weft_min(next_ms, tend(stripes->conn, place, now_ms, drain));
	return next_ms;
}

static bool may_have_traffic(const struct weft_stripe *stripe)
{
	return stripe->lane && stripe->state != WEFT_STRIPE_CONNECTING;
}

bool weft_stripes_stop(struct weft_conn *conn)
{
	bool have_stopped = true;

	WEFT_FOR_STRIPES(stripe, conn)
		if (may_have_traffic(stripe))
			have_stopped &= weft_lane_ops(stripe->lane)->stop(stripe->lane);
	return have_stopped;
}

bool weft_stripes_close(struct weft_conn *conn)
{
	struct weft_stripes *stripes = weft_conn_stripes(conn);
	bool is_whole = true;

	if (!stripes)
		return true;
	WEFT_FOR_STRIPES(stripe, conn) {
		if (conn->fate == WEFT_FATE_HEAL && may_have_traffic(stripe))
			is_whole &= weft_replay_salvage_stripe(conn, stripe, &(bool){false});
		weft_lane_close(&stripe->lane);
		/* What was lost needs a lane again, even if this one was to be parked. */
		if (!weft_list_empty(&stripe->lost))
			conn->parking = (struct weft_parking){0};
		weft_replay_release(conn, &stripe->lost, false);
	}
	weft_list_remove(&stripes->node);
	weft_pool_put(stripes);
	conn->rails->stripes = NULL;
	return is_whole;
}
