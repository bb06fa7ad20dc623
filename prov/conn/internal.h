/* SPDX-License-Identifier: BSD-2-Clause */
/* The steps of the state machine that several of its files take. */
#pragma once

#include "weft/base/log.h"
#include "weft/conn/txq.h"

/* conn.c */
void weft_conn_activate(struct weft_conn *conn);
void weft_conn_back_off(struct weft_conn *conn);
unsigned weft_conn_go_up(struct weft_conn *conn);

/* The new lane takes the place of any other. */
unsigned weft_conn_use_lane(struct weft_conn *conn, struct weft_lane *lane,
			    enum weft_conn_state state);
void weft_conn_drop_lane(struct weft_conn *conn);
void weft_conn_drop_probes(struct weft_conn *conn);

/* As weft_conn_set_failed, but a session has this fate, and does not end. */
void weft_conn_interrupt(struct weft_conn *conn, struct weft_failure failure, enum weft_fate fate);
void weft_conn_start_healing(struct weft_conn *conn);
void weft_conn_stop_deferring(struct weft_conn *conn);
void weft_conn_restart_attempt(struct weft_conn *conn);

/* Notes the path of a new lane, once the peer has named its end. */
void weft_conn_join_rail(struct weft_conn *conn, struct weft_lane *lane, unsigned remote_rail);

/* Goes on without the hint, if there is one and that is possible. An attempt starts again. */
bool weft_conn_distrust_hint(struct weft_conn *conn);

/* Whether any work but a replay needs a lane. */
bool weft_conn_has_unsent(const struct weft_conn *conn);

/* The first of the ifaces whose lanes are capped, or NULL. The cap needs there to be one. */
struct weft_iface *weft_local_capped_iface(const struct weft_local *local);
size_t weft_local_cap(const struct weft_local *local);
void weft_local_ask_for_tending(struct weft_local *local);

/* Both ends know it, and it is greater for each later lane of the session. */
static inline uint32_t weft_conn_lane_number(const struct weft_conn *conn)
{
	return conn->session.attempts + conn->session.remote_attempts;
}

static inline struct weft_stripes *weft_conn_stripes(const struct weft_conn *conn)
{
	return conn->rails ? conn->rails->stripes : NULL;
}

#define WEFT_FOR_STRIPES(stripe, conn)                                                         \
	for (struct weft_stripe *stripe = weft_conn_stripes(conn) ? (conn)->rails->stripes->of \
								  : NULL;                      \
	     stripe && stripe < (conn)->rails->stripes->of + WEFT_MAX_RAILS; stripe++)

static inline struct fi_weft_rail *weft_lane_stats(const struct weft_conn *conn,
						   const struct weft_lane *lane)
{
	return &conn->local->stats.rails[lane->iface->rail];
}

static inline void weft_lane_close(struct weft_lane **lane)
{
	if (*lane)
		weft_lane_ops(*lane)->close(*lane);
	*lane = NULL;
}

/* replay.c. The first is false without memory, and the second if sends have gone missing. */
bool weft_replay_salvage(struct weft_conn *conn);
bool weft_replay_trim(struct weft_conn *conn, uint32_t taken_by_peer);
uint32_t weft_replay_sends(const struct weft_conn *conn);

/* Takes over what a stripe may have lost, and says whether there is a write among that. */
bool weft_replay_salvage_stripe(struct weft_conn *conn, struct weft_stripe *stripe,
				bool *has_writes);

/* Ends or queues that, once it can no longer land. Otherwise the next handshake is waited for. */
void weft_replay_release(struct weft_conn *conn, struct weft_list *lost, bool is_final);

/* Leaves only what does not depend on the work that is about to fail. */
void weft_replay_orphan(struct weft_conn *conn);

/* park.c. The last is for a lane that has just ended, and is false if another is needed. */
void weft_conn_start_parking(struct weft_conn *conn);
void weft_conn_advance_parking(struct weft_conn *conn, uint64_t now_ms, bool is_urgent);
bool weft_conn_is_overdue(const struct weft_conn *conn, uint64_t now_ms);
void weft_conn_grow_patience(struct weft_conn *conn);
bool weft_conn_try_parking(struct weft_conn *conn);

/* limit.c */
bool weft_conn_may_attempt(struct weft_conn *conn);
void weft_conn_wait_for_turn(struct weft_conn *conn);
bool weft_local_may_accept(const struct weft_local *local, const struct weft_connreq *connreq);

/* path.c. Both call the peer. A call without a hello is a probe. */
int weft_conn_call_first(struct weft_conn *conn, unsigned transports, struct weft_lane **lane);
int weft_conn_call(struct weft_conn *conn, struct weft_path path, struct weft_hello *hello,
		   struct weft_lane **lane);

/* The count of the paths, which are paired by now. */
unsigned weft_conn_count_paths(struct weft_conn *conn);

/* Has the next attempt take another path. False if there is no other. */
bool weft_conn_change_path(struct weft_conn *conn);

/* Whether the peer's host is known to be what answers on the current path. */
bool weft_conn_trusts_path(const struct weft_conn *conn);

/* stripe.c. The first is for a lane that has come up, and the second for a long transfer. */
void weft_stripes_seek_home(struct weft_conn *conn);
void weft_stripes_want(struct weft_conn *conn);
void weft_stripes_on_connreq(struct weft_conn *conn, struct weft_connreq *connreq,
			     const struct weft_hello *hello);

/* Both are false if the lane is not a stripe. */
bool weft_stripes_on_event(struct weft_conn *conn, const struct weft_lane_event *event);
bool weft_stripes_on_failure(struct weft_conn *conn, const struct weft_lane *lane);

/* For a connection that has failed: as weft_conn_stop, and then false without memory. */
bool weft_stripes_stop(struct weft_conn *conn);
bool weft_stripes_close(struct weft_conn *conn);

/* close.c */
unsigned weft_conn_lapse_with_peer(struct weft_conn *conn);

/* resume.c. The passive side's reply offers a session, if it can keep one. Both then join it. */
struct weft_hello weft_session_offer(struct weft_conn *conn, const struct weft_connreq *connreq);
void weft_session_join(struct weft_conn *conn, const struct weft_hello *reply);

/* Both sides resume it in three steps: on the peer's hello, with a lane, and when that is up. */
struct weft_hello weft_session_hello(const struct weft_conn *conn);
unsigned weft_session_catch_up(struct weft_conn *conn, const struct weft_hello *hello);
unsigned weft_session_revive(struct weft_conn *conn);
unsigned weft_session_resume(struct weft_conn *conn, uint32_t taken_by_peer);

/* For a session that cannot go on, although the peer lives. */
void weft_session_lose(struct weft_conn *conn);

/* keepalive.c */
void weft_cm_hear(struct weft_cm *cm, const struct weft_address *sender);
void weft_conn_on_probe(struct weft_conn *conn, const struct weft_lane_event *event);
