/* SPDX-License-Identifier: BSD-2-Clause */
/* What the files of the layer share. Each calls only those that come before it here. */
#pragma once

#include "weft/base/log.h"
#include "weft/session/transfer.h"

#define WEFT_PEER_GONE ((struct weft_failure){FI_ECONNRESET, WEFT_CAUSE_PEER_LOST})

/* The first stripe of each path comes first, then the second of each, and so on. */
#define WEFT_STRIPE_PLACES (WEFT_MAX_RAILS * WEFT_MAX_WIDTH)

/* A further lane to the peer, for nothing but pieces of long transfers. */
struct weft_stripe {
	struct weft_link link;
	uint32_t number; /* Unique in the session. Its remainder by the places is its own. */
	uint32_t stopped_psn, peers_psn; /* As STRIPE_DOWN tells them. */
	bool owes_answer;
	struct weft_list lost; /* Its writes wait here until the peer has stopped its end too. */
};

/* They end with the session's own lane, whose next handshake thus vouches for them too. */
struct weft_stripes {
	bool are_wanted; /* Otherwise only the primary path is tried. */
	unsigned count; /* The places from here on have never been used. */
	struct weft_stripe of[WEFT_STRIPE_PLACES];
};

/* A session's packets keep to one path. They leave it when it dies, and return to the primary. */
struct weft_rails {
	struct weft_stripes *stripes;
	struct weft_wire_rail remote[WEFT_MAX_RAILS];
	uint32_t stripes_opened;
	uint16_t port;
	uint8_t remote_count, remote_widths[WEFT_MAX_RAILS];
	uint8_t path_count; /* 0 until they are paired. The first is the primary, known before. */
	struct weft_path paths[WEFT_MAX_RAILS], last_up;
};

static inline struct weft_stripes *weft_session_stripes(const struct weft_session *session)
{
	return session->rails ? session->rails->stripes : NULL;
}

#define WEFT_FOR_STRIPES(stripe, session)                                                         \
	for (struct weft_stripe *stripe =                                                         \
		     weft_session_stripes(session) ? (session)->rails->stripes->of : NULL;        \
	     stripe && stripe < (session)->rails->stripes->of + (session)->rails->stripes->count; \
	     stripe++)

static inline const struct weft_settings *weft_session_settings(const struct weft_session *session)
{
	return session->local->sessions->settings;
}

static inline struct weft_ifaces *weft_session_ifaces(const struct weft_session *session)
{
	return session->local->sessions->ifaces;
}

/* For the log. */
#define weft_peer_text(session) (weft_address_text(&(session)->remote.address).text)

static inline struct fi_weft_rail *weft_lane_stats(const struct weft_session *session,
						   const struct weft_lane *lane)
{
	return &session->local->stats.rails[lane->iface->rail];
}

#define WEFT_SOCKET_PATH ((struct weft_path){WEFT_SOCKET_RAIL, 0})

static inline bool weft_local_has_sockets(const struct weft_local *local)
{
	return weft_ifaces_rail(local->sessions->ifaces, WEFT_SOCKET_RAIL);
}

/* Both ends know it, and it is greater for each later lane of the session. */
static inline uint32_t weft_session_lane_number(const struct weft_session *session)
{
	return session->stream.attempts + session->stream.remote_attempts;
}

/* Whether it has expired, and no lane has begun the new generation yet. */
static inline bool weft_session_has_expired(const struct weft_session *session)
{
	return session->stream.tx_generation != session->stream.generation;
}

static inline bool weft_session_is_parking(const struct weft_session *session)
{
	return session->farewell.step >= WEFT_FAREWELL_PARK_WANTED;
}

/* Where the peer takes calls for this session, or 0. */
static inline uint16_t weft_session_listening_port(const struct weft_session *session)
{
	return session->local->service == WEFT_CONNECTED ? session->stream.port
							 : session->remote.address.port;
}

/* wake.c. The second is for a lane that has no room: whether only the peer can make some. */
void weft_session_stop_waiting(struct weft_session *session);
bool weft_session_is_choked(const struct weft_session *session);

static inline void weft_session_set_backlog(struct weft_session *session, bool has_backlog)
{
	if (has_backlog != session->txq.has_backlog)
		weft_session_add_backlog(session, has_backlog ? 1 : -1);
	session->txq.has_backlog = has_backlog;
}

/* session.c */
const char *weft_session_state_name(const struct weft_session *session);
void weft_session_enter(struct weft_session *session, enum weft_session_state state);

/* Both have it advanced: in the next control pass, and no later than this. */
void weft_session_wake(struct weft_session *session);
void weft_session_wake_by(struct weft_session *session, uint64_t due_ms);

/* The first failure is the one that counts. Without a stream, only injects outlast it. */
void weft_session_interrupt(struct weft_session *session, struct weft_failure failure,
			    enum weft_outcome outcome);

/* For when a call ends or starts. */
void weft_session_outdate_probes(struct weft_session *session);

/* These follow the link's gain of a lane, and close that or bring it up. */
unsigned weft_session_use_lane(struct weft_session *session);
void weft_session_drop_lane(struct weft_session *session);
void weft_session_back_off(struct weft_session *session);
void weft_session_restart_call(struct weft_session *session);
unsigned weft_session_go_up(struct weft_session *session);

/* Has one that is idle, parked or expired seek a lane. The second also makes the call. */
void weft_session_activate(struct weft_session *session);
void weft_session_rouse(struct weft_session *session);

/* Goes on without the UD address, if there is one and that is possible. A call starts again. */
bool weft_session_distrust_ud_address(struct weft_session *session);
void weft_session_stop_deferring(struct weft_session *session);

/* Whether any work but a replay needs a lane. */
bool weft_session_has_unsent(const struct weft_session *session);

/* The first of the ifaces whose lanes are capped, or NULL. The limit needs there to be one. */
struct weft_iface *weft_local_capped_iface(const struct weft_local *local);
unsigned weft_local_capped_transports(const struct weft_local *local);
size_t weft_local_lane_limit(const struct weft_local *local);
void weft_local_review_cap(struct weft_local *local, uint64_t delay_ms);

/* txq.c */
void weft_session_cancel_queue(struct weft_session *session, enum weft_queue queue);
void weft_session_tell_of_gap(struct weft_session *session);

/* trust.c. The first makes a request for a first lane into a knock, or adds its proof. */
void weft_trust_dress_request(struct weft_session *session, struct weft_hello *request);

/* Both are false if the callee is not the peer. */
bool weft_trust_take_challenge(struct weft_session *session, const struct weft_hello *refusal);
bool weft_trust_take_reply(struct weft_session *session, const struct weft_hello *reply);

/* Whether our proof was held against another challenge than ours. */
bool weft_trust_is_refusal_stale(const struct weft_session *session,
				 const struct weft_hello *refusal);
void weft_trust_settle(struct weft_session *session, const struct weft_session_key *key);

/* For hellos that resume or open a stripe. A request answers 0, and is taken only once. */
struct weft_seal weft_trust_own_seal(const struct weft_session *session, uint32_t answers);
bool weft_trust_is_peers(const struct weft_session *session, const struct weft_hello *hello,
			 uint32_t answers);
bool weft_trust_take_request(struct weft_session *session, const struct weft_hello *request);

/* fallback.c. The routes are NULL if none are known. */
struct weft_known_routes *weft_session_routes(const struct weft_session *session);
void weft_session_announce_routes(struct weft_session *session);
bool weft_session_on_routes(struct weft_session *session, const struct weft_header *header,
			    const void *payload);

/* Whether RDMA and sockets may both reach the peer, and whether only sockets can. */
bool weft_session_has_both(const struct weft_session *session);
bool weft_session_lacks_rdma(const struct weft_session *session);

/* For a lane that is about to go up: counts and reports a change between the two. */
void weft_session_note_transport(struct weft_session *session, bool is_first);
void weft_session_tell_routes_tried(const struct weft_session *session);

/* path.c. Both call the peer, by the link's path. A call without a hello is a probe. */
int weft_session_call_first(struct weft_session *session, unsigned transports);
int weft_session_call_on(struct weft_session *session, struct weft_link *link,
			 struct weft_hello *hello);

/* Tells a new peer of our rails, if either side wants stripes. The second checks a packet. */
void weft_session_announce_rails(struct weft_session *session);
bool weft_session_on_rails(struct weft_session *session, const struct weft_header *header,
			   const void *payload);

/* The count of the paths, which are paired by now. */
unsigned weft_session_count_paths(struct weft_session *session);

/* The lanes that a path is to have: as many as either of its ports asks for. */
unsigned weft_session_width(const struct weft_session *session, struct weft_path path);

/* Gives a session with one rail at each end a record of those, for when it has left them. */
bool weft_session_know_rails(struct weft_session *session);

/* Has the next call take another path. False if there is no other. */
bool weft_session_change_path(struct weft_session *session);

/* Whether the peer's host is known to be what answers on the current path. */
bool weft_session_trusts_path(const struct weft_session *session);

/* replay.c. Both take over what a stopped link may have lost, and are false without memory. */
bool weft_replay_salvage(struct weft_session *session);
bool weft_replay_salvage_stripe(struct weft_session *session, struct weft_stripe *stripe,
				bool *has_writes);

/* Settles which writes of a lane have landed, by what its other end expected next. */
void weft_replay_remove_doubt(struct weft_list *records, uint16_t lane, uint32_t psn);

/* Drops what the peer has. False if sends have gone missing. */
bool weft_replay_trim(struct weft_session *session, uint32_t taken_by_peer);

/* Ends or queues what a stripe has lost, once it can no longer land. Else a handshake does that. */
void weft_replay_release(struct weft_session *session, struct weft_list *lost, bool is_final);

/* Leaves only what does not depend on the work that is about to fail. */
void weft_replay_orphan(struct weft_session *session);
size_t weft_replay_bytes(const struct weft_session *session);
bool weft_replay_has_writes(const struct weft_session *session);

/* Whether it, or a lane that it has not taken over, holds what may have been reported as sent. */
bool weft_replay_has_messages(const struct weft_session *session);

/* farewell.c. Resetting is for a lane that has ended, and is true if no other is needed for now. */
void weft_session_start_parking(struct weft_session *session);
void weft_session_on_park(struct weft_session *session, const struct weft_header *header);
void weft_session_advance_parking(struct weft_session *session, bool is_urgent);
bool weft_session_reset_farewell(struct weft_session *session, bool may_park);

/* From now on, what is sent on the lane wakes the peer's agent. */
void weft_session_hasten(struct weft_session *session);

/* Whether a peer has kept a place under the cap too long. If so, it gets longer the next time. */
bool weft_session_loses_patience(struct weft_session *session, uint64_t since_ms);

/* cap.c */
bool weft_session_may_call(const struct weft_session *session);
void weft_session_queue_for_lane(struct weft_session *session);
bool weft_local_may_accept(const struct weft_local *local, const struct weft_connreq *connreq);
bool weft_local_is_contended(const struct weft_local *local);

/* stripe.c. The first is for a lane that has come up, and the second for a long transfer. */
void weft_stripes_seek_primary(struct weft_session *session);
void weft_stripes_want(struct weft_session *session);
void weft_stripes_on_connreq(struct weft_session *session, struct weft_connreq *connreq,
			     const struct weft_hello *hello);
void weft_stripes_on_packet(struct weft_session *session, const struct weft_header *header);

/* Both are false if the lane is not a stripe's. */
bool weft_stripes_on_event(struct weft_session *session, const struct weft_lane_event *event);
bool weft_stripes_on_failure(struct weft_session *session, const struct weft_lane *lane);

/* Stops those that have failed, or all. True if there are any. */
bool weft_stripes_stop(struct weft_session *session, bool all);
void weft_stripes_advance(struct weft_session *session);
void weft_stripes_keep_alive(struct weft_session *session);

/* For a session that has failed. Closing is false without memory. */
bool weft_stripes_have_stopped(const struct weft_session *session);
bool weft_stripes_close(struct weft_session *session, bool salvages);

/* expiry.c. Expiring starts the next generation, and keeps what was reported as done. */
void weft_session_expire(struct weft_session *session);
void weft_session_fail_unpromised(struct weft_session *session);
void weft_session_retain(struct weft_session *session);
uint64_t weft_retention_ms(const struct weft_settings *settings);
bool weft_session_keeps_promises(const struct weft_session *session);

/* close.c. Reaping is for one that has failed. */
bool weft_session_needs_stopping(const struct weft_session *session);
unsigned weft_session_reap(struct weft_session *session);
unsigned weft_session_expire_with_peer(struct weft_session *session);

/* stream.c. The passive side's reply offers a stream, if it can keep one. Both then join it. */
struct weft_hello weft_stream_offer(struct weft_session *session,
				    const struct weft_connreq *connreq);
void weft_stream_join(struct weft_session *session, const struct weft_hello *reply);

/* Both sides resume it in three steps: on the peer's hello, with a lane, and when that is up. */
struct weft_hello weft_stream_hello(const struct weft_session *session);
unsigned weft_stream_catch_up(struct weft_session *session, const struct weft_hello *hello);
unsigned weft_stream_revive(struct weft_session *session);
unsigned weft_stream_resume(struct weft_session *session);

/* For the hello with which a peer starts a session. */
void weft_session_meet(struct weft_session *session, const struct weft_hello *hello);

/* liveness.c */
void weft_session_watch(struct weft_session *session, enum weft_dependence dependence);
void weft_session_on_probe(struct weft_session *session, const struct weft_lane_event *event);

/* call.c */
unsigned weft_session_on_answer(struct weft_session *session, const struct weft_lane_event *event);
