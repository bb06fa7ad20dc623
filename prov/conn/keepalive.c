/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Notices hosts that have gone silent, on the lanes whose transport would not tell us.
 *
 * A process that is stopped or computing is not dead, so only its kernel and its NIC are asked.
 * Time is counted in ticks that we were there to see, so our own pauses are held against nobody.
 */
#include "internal.h"

#define TICKS_PER_TIMEOUT 4
#define SHORTEST_TICK_MS 25
#define BEATS_PER_TIMEOUT 10
#define LONGEST_BEAT_MS 500
#define BEATS_OF_GRACE 2
#define BEATS_TO_TRUST_A_HINT 4
#define BEATS_PER_PATH 3

/*
 * The first probe stays out, in case the host is slow. Later ones replace each other, in case the
 * network loses packets.
 */
static void probe_host(struct weft_conn *conn)
{
	struct weft_lane **probe = conn->first_probe ? &conn->later_probe : &conn->first_probe;

	weft_lane_close(probe);
	weft_conn_call(conn, conn->path, NULL, probe);
}

static bool try_another_path(struct weft_conn *conn)
{
	if (conn->state == WEFT_CONN_ACCEPTING || !weft_conn_change_path(conn))
		return false;
	weft_conn_restart_attempt(conn);
	return true;
}

/* The host lives and has not refused our real request, so the peer is there and has yet to poll. */
static void keep_waiting(struct weft_conn *conn, unsigned ticks_since_heard)
{
	weft_conn_drop_probes(conn);
	conn->silent_ticks = ticks_since_heard;
	if (conn->state == WEFT_CONN_CONNECTING)
		conn->deadline_ms = weft_clock_ms() + conn->local->cm->settings->timeout_ms;
}

static int64_t beat_ms(const struct weft_cm *cm)
{
	return (int64_t)weft_min(
		weft_max(cm->settings->timeout_ms / BEATS_PER_TIMEOUT, SHORTEST_TICK_MS),
		LONGEST_BEAT_MS);
}

/* If earlier probes were lost, so was our request, and the kernel takes seconds to repeat it. */
static void keep_healing(struct weft_conn *conn)
{
	const struct weft_cm *cm = conn->local->cm;

	weft_conn_drop_probes(conn);
	if (conn->session.silent_ms > 2 * beat_ms(cm) && conn->state == WEFT_CONN_CONNECTING) {
		weft_conn_drop_lane(conn);
		weft_conn_back_off(conn);
	}
	conn->session.silent_ms = -(int64_t)weft_min(cm->settings->timeout_ms / TICKS_PER_TIMEOUT,
						     (size_t)BEATS_PER_TIMEOUT * LONGEST_BEAT_MS);
}

void weft_conn_on_probe(struct weft_conn *conn, const struct weft_lane_event *event)
{
	if (event->error == FI_ECONNREFUSED && weft_list_linked(&conn->session.healing_node))
		keep_healing(conn);
	else if (event->error == FI_ECONNREFUSED)
		keep_waiting(conn, 0);
	else
		weft_lane_close(event->lane == conn->first_probe ? &conn->first_probe
								 : &conn->later_probe);
}

static struct weft_address *place_of_host(struct weft_cm *cm, struct weft_address host)
{
	host.port = 0;
	return &cm->heard_hosts[weft_address_hash(&host) % WEFT_HEARD_HOSTS];
}

/*
 * When many ranks connect at once, a kernel can be too far behind to refuse probes in time, and
 * more of them make that worse. So any request or reply from a host speaks for all its peers. A
 * host whose place is taken by another is merely probed.
 */
void weft_cm_hear(struct weft_cm *cm, const struct weft_address *sender)
{
	*place_of_host(cm, *sender) = *sender;
}

static bool host_was_heard(const struct weft_conn *conn)
{
	/* A hint leads to one process, which may be dead while its neighbours talk. */
	return !conn->hint.queue_pair &&
	       weft_address_same_ip(place_of_host(conn->local->cm, conn->address), &conn->address);
}

/* If we rarely poll, a probe may only just have left, and the host has had no time to answer. */
static bool has_fresh_probe(const struct weft_conn *conn, uint64_t since_ms)
{
	return (conn->first_probe && conn->first_probe->advanced_at_ms > since_ms) ||
	       (conn->later_probe && conn->later_probe->advanced_at_ms > since_ms);
}

static void check_handshake(struct weft_conn *conn)
{
	if (conn->silent_ticks && host_was_heard(conn))
		keep_waiting(conn, 1);
	else if (++conn->silent_ticks > TICKS_PER_TIMEOUT)
		weft_conn_interrupt(conn,
				    (struct weft_failure){FI_EHOSTUNREACH, WEFT_CAUSE_NO_ANSWER},
				    WEFT_FATE_LAPSE);
	else if (conn->silent_ticks > 1 &&
		 !(conn->silent_ticks > 2 &&
		   (weft_conn_distrust_hint(conn) || try_another_path(conn))))
		probe_host(conn);
}

uint64_t weft_cm_keepalive(struct weft_cm *cm, uint64_t now_ms,
			   bool (*is_awaited)(struct weft_conn *conn))
{
	uint64_t tick_ms = weft_max(cm->settings->timeout_ms / TICKS_PER_TIMEOUT, SHORTEST_TICK_MS);

	if (weft_list_empty(&cm->monitored))
		return WEFT_NEVER;
	if (now_ms < cm->next_tick_ms)
		return cm->next_tick_ms;
	WEFT_FOREACH(struct weft_conn, conn, &cm->monitored, monitored_node) {
		if (conn->failure.error || conn == conn->local->ud ||
		    weft_list_linked(&conn->session.healing_node) ||
		    has_fresh_probe(conn, now_ms - tick_ms / 2))
			continue;
		if (conn->state != WEFT_CONN_CONNECTED)
			check_handshake(conn);
		else if (conn->local->service != WEFT_DATAGRAM && is_awaited(conn))
			weft_lane_ops(conn->lane)->keepalive(conn->lane);
	}
	memset(cm->heard_hosts, 0, sizeof(cm->heard_hosts));
	cm->next_tick_ms = now_ms + tick_ms;
	return cm->next_tick_ms;
}

/* The grace lets a probe that leaves just after an outage of a whole timeout be answered. */
static void check_healing(struct weft_conn *conn, int64_t beat)
{
	struct weft_session *session = &conn->session;

	session->silent_ms += beat;
	if (session->silent_ms >
	    (int64_t)conn->local->cm->settings->timeout_ms + BEATS_OF_GRACE * beat) {
		weft_conn_interrupt(conn, WEFT_PEER_SILENT, WEFT_FATE_LAPSE);
	} else if (session->silent_ms > beat) {
		weft_conn_stop_deferring(conn);
		if (session->silent_ms > BEATS_TO_TRUST_A_HINT * beat)
			weft_conn_distrust_hint(conn);
		if (session->silent_ms / beat % BEATS_PER_PATH == 0)
			try_another_path(conn);
		/* Without a port we could not tell a peer that waits from one that is dead. */
		if (session->port)
			probe_host(conn);
	}
}

/* A session that heals must notice soon that the network is back, so its beats are short. */
uint64_t weft_cm_heal(struct weft_cm *cm, uint64_t now_ms)
{
	int64_t beat = beat_ms(cm);

	if (weft_list_empty(&cm->healing))
		return WEFT_NEVER;
	if (now_ms < cm->next_beat_ms)
		return cm->next_beat_ms;
	WEFT_FOREACH(struct weft_conn, conn, &cm->healing, session.healing_node)
		if (!conn->failure.error && !has_fresh_probe(conn, now_ms - (uint64_t)beat / 2))
			check_healing(conn, beat);
	cm->next_beat_ms = now_ms + (uint64_t)beat;
	return cm->next_beat_ms;
}
