/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A session joins a local endpoint to a remote one, and outlives the lanes that come and go. It
 * knows no protocol: it queues pending work, and returns events for the worker to hand on.
 *
 * Every operation on it ends once, and truly. No gap in its stream is silent. What it keeps for a
 * peer that never returns is bounded, in size and in time.
 */
#pragma once

#include "weft/base/snapshot.h"
#include "weft/session/state.h"

/* A call that changes a session returns a set of these. */
enum weft_session_event {
	WEFT_SESSION_FRESH = 1 << 0, /* It has a new lane, and both sides start afresh on it. */
	WEFT_SESSION_UP = 1 << 1, /* It may send. */
	WEFT_SESSION_DOWN = 1 << 2, /* The work that had started has failed. */
	WEFT_SESSION_DEAD = 1 << 3, /* It has given up, and its other work has failed too. */
	WEFT_SESSION_WANTED = 1 << 4, /* It is time for weft_session_call. */
	WEFT_SESSION_GAP = 1 << 5, /* Messages that were reported as sent may be lost. */
	WEFT_SESSION_WITHDRAWN = 1 << 6, /* What died may have been only a stale request. */
};

/* What would become of the session's users if its peer fell silent. */
enum weft_dependence {
	WEFT_UNUSED_PEER, /* It has none, so nothing else would ever end it. */
	WEFT_NAMED_PEER, /* The next operation would find out. */
	WEFT_AWAITED_PEER, /* They would wait for ever. */
};

/* session.c */
void weft_session_init(struct weft_session *session, struct weft_local *local,
		       const struct weft_address *address);

/* For one that is not active. */
void weft_session_destroy(struct weft_session *session);

/* Failing takes effect in the next control pass, which makes these safe from anywhere. */
void weft_session_fail(struct weft_session *session, struct weft_failure failure);

/* This replaces any earlier failure, for a lane that must end now and not be tried again. */
void weft_session_cut(struct weft_session *session, struct weft_failure failure);

/* For a fault in what it has received. */
void weft_session_deafen(struct weft_session *session, struct weft_failure failure);

/* For a packet's handler that lacks memory and has changed nothing. The packet will come again. */
void weft_session_stall(struct weft_session *session);

/* Fails the session, and returns false, if a packet would now go to a peer that has left. */
bool weft_session_check_peer(struct weft_session *session, uint64_t flags);

/* A call that is under way to another UD address starts again. */
void weft_session_take_ud_address(struct weft_session *session, struct weft_ud_address address);

/* For a lane that a poll has found broken. */
void weft_session_on_lane_failure(struct weft_lane *lane);

/* trust.c. For later calls. A ticket replaces only another. */
void weft_session_take_secret(struct weft_session *session, const struct weft_secret *secret);

/* fallback.c. For later calls. What the peer itself has said stands. False without memory. */
bool weft_session_take_routes(struct weft_session *session, const struct weft_routes *routes);
void weft_session_share_routes(struct weft_session *session, const struct weft_session *other);

/* call.c. The first is for one that is at rest, or that has said that it is time. */
unsigned weft_session_call(struct weft_session *session);

/* Starts one that is at rest, with a deadline of the caller's. With 0, it tries once. */
unsigned weft_session_call_by(struct weft_session *session, uint64_t deadline_ms);

/* accept.c. Both use up the request. The second is for a connected endpoint that has decided. */
unsigned weft_session_on_connreq(struct weft_session *session, struct weft_connreq *connreq,
				 const struct weft_hello *hello);
int weft_session_accept(struct weft_session *session, struct weft_connreq *connreq,
			unsigned *events);

/* Makes this the local end's UD session, unless no transport needs one. */
int weft_session_open_ud(struct weft_session *session);

/* advance.c */
unsigned weft_session_on_lane_event(struct weft_session *session,
				    const struct weft_lane_event *event);

/* Sends what the session has to tell its peer first, whenever both have started afresh. */
void weft_session_greet(struct weft_session *session);

/* Takes a packet that is the session's own. False for a malformed one. */
bool weft_session_on_packet(struct weft_session *session, const struct weft_header *header,
			    const void *payload);

/*
 * The two steps for a session that is ready. If stopping returns true, take what has arrived on its
 * lanes before advancing it: those messages were reported as sent.
 */
bool weft_session_stop(struct weft_session *session);
unsigned weft_session_advance(struct weft_session *session, enum weft_dependence dependence);

/* farewell.c. True once the peer has all that it is owed. Until then, poll and ask again. */
bool weft_session_drain(struct weft_session *session);

/* Whether giving up on that now may lose messages that were reported as sent. */
bool weft_session_leaves_messages(struct weft_session *session);

/* expiry.c. Frees an expired session, whose peer the application no longer wants. */
void weft_session_forget(struct weft_session *session);

/* show.c. The transport is WEFT_TRANSPORT_COUNT unless it is open. */
enum weft_transport_id weft_session_transport(const struct weft_session *session);
bool weft_session_is_troubled(const struct weft_session *session);
void weft_session_show(const struct weft_session *session, struct weft_shown_peer *shown);

/* NULL if none is. */
static inline struct weft_session *weft_sessions_next_ready(const struct weft_sessions *sessions)
{
	return WEFT_LIST_FIRST(&sessions->ready, struct weft_session, ready_node);
}

/* The two ends. */

WEFT_INLINE struct weft_local *weft_session_local(const struct weft_session *session)
{
	return session->local;
}

WEFT_INLINE const struct weft_address *weft_session_address(const struct weft_session *session)
{
	return &session->remote.address;
}

static inline unsigned weft_session_peer_context(const struct weft_session *session)
{
	return session->remote.context;
}

static inline bool weft_session_peer_has_key_table(const struct weft_session *session)
{
	return session->remote.has_key_table;
}

static inline const struct weft_secret *weft_session_secret(const struct weft_session *session)
{
	return &session->trust.secret;
}

static inline struct weft_ud_address weft_session_ud_address(const struct weft_session *session)
{
	return session->remote.ud_address;
}

/* The address by which the peer knows us. */
static inline const struct weft_address *
weft_session_own_address(const struct weft_session *session)
{
	return session->remote.called.family ? &session->remote.called : &session->local->address;
}

static inline bool weft_session_withholds_window(const struct weft_session *session)
{
	return session->remote.lacks_window;
}

static inline bool weft_session_lacks_window(const struct weft_session *session)
{
	return session->remote.gives_no_window;
}

/* Its state. */

static inline bool weft_session_is_active(const struct weft_session *session)
{
	return session->state != WEFT_SESSION_IDLE && session->state != WEFT_SESSION_CLOSED;
}

/* Whether new work needs weft_session_call. */
static inline bool weft_session_is_at_rest(const struct weft_session *session)
{
	return session->state == WEFT_SESSION_IDLE || session->state == WEFT_SESSION_EXPIRED;
}

/* Whether a call to this address of ours can be for it. */
static inline bool weft_session_answers_at(const struct weft_session *session,
					   const struct weft_address *called)
{
	return !weft_session_is_active(session) ||
	       weft_address_same_ip(weft_session_own_address(session), called);
}

static inline bool weft_session_is_closed(const struct weft_session *session)
{
	return session->state == WEFT_SESSION_CLOSED;
}

static inline bool weft_session_has_failed(const struct weft_session *session)
{
	return session->state == WEFT_SESSION_STOPPING;
}

static inline struct weft_failure weft_session_failure(const struct weft_session *session)
{
	return session->failure;
}

static inline bool weft_session_may_send(const struct weft_session *session)
{
	return session->state == WEFT_SESSION_OPEN && session->farewell.step < WEFT_FAREWELL_SEALED;
}

/* Whether the peer's hello for the present lane is yet to come. */
static inline bool weft_session_is_calling(const struct weft_session *session)
{
	return session->link.state == WEFT_LINK_CALLING;
}

static inline bool weft_session_is_provisional(const struct weft_session *session)
{
	return session->remote.is_provisional;
}

/* Whether the peer may close the lane at any moment. A write would then be in doubt. */
WEFT_INLINE bool weft_session_peer_parks(const struct weft_session *session)
{
	return session->farewell.peer_parks;
}

/* 0 unless it can outlive a lane. */
static inline uint64_t weft_session_id(const struct weft_session *session)
{
	return session->stream.id;
}

static inline uint32_t weft_session_epoch(const struct weft_session *session)
{
	return session->epoch;
}

/* Whether the packets that come now were sent before it expired. */
static inline bool weft_session_is_stale(const struct weft_session *session)
{
	return session->stream.rx_generation != session->stream.generation;
}

/* Precedes each packet. False if that is to be ignored. */
static inline bool weft_session_receives(struct weft_session *session)
{
	if (session->reception == WEFT_STALLED)
		session->reception = WEFT_RECEIVING;
	return session->reception == WEFT_RECEIVING;
}

static inline enum weft_reception weft_session_reception(const struct weft_session *session)
{
	return session->reception;
}

/* Its lane. */

WEFT_INLINE struct weft_lane *weft_session_lane(const struct weft_session *session)
{
	return session->link.lane;
}

WEFT_INLINE struct weft_lane *weft_session_fast_lane(const struct weft_session *session)
{
	return session->fast_lane;
}

/* That of the latest lane. */
WEFT_INLINE const struct weft_iface *weft_session_iface(const struct weft_session *session)
{
	return session->iface;
}

WEFT_INLINE const struct weft_caps *weft_session_caps(const struct weft_session *session)
{
	return &session->iface->caps;
}

static inline struct weft_nic_address *weft_session_flush_address(struct weft_session *session)
{
	return &session->flush_address;
}

/* A short message touches only so much of a session. */
#define WEFT_SESSION_HOT_BYTES offsetof(struct weft_session, link)

/* An orderly end, by either side, is no error. */
static inline bool weft_failure_is_routine(struct weft_failure failure)
{
	return failure.cause == WEFT_CAUSE_CANCELED || failure.cause == WEFT_CAUSE_PEER_CLOSED;
}
