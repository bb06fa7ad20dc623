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

/* Goes on without the hint, if there is one and that is possible. An attempt starts again. */
bool weft_conn_distrust_hint(struct weft_conn *conn);

/* Whether any work but a replay needs a lane. */
bool weft_conn_has_unsent(const struct weft_conn *conn);

/* The iface on which the endpoint's lanes are capped, or NULL. The cap needs there to be one. */
struct weft_iface *weft_local_capped_iface(const struct weft_local *local);
size_t weft_local_cap(const struct weft_local *local);
void weft_local_ask_for_tending(struct weft_local *local);

struct weft_connect_params weft_conn_params(struct weft_conn *conn,
					    const struct weft_private_data *private_data);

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
