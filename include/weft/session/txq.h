/* SPDX-License-Identifier: BSD-2-Clause */
/* A session's transmit queue, and the ways to put a packet on its lane. */
#pragma once

#include "weft/session/wake.h"

enum weft_progress {
	WEFT_DONE, /* The work has left its queue. */
	WEFT_WAIT, /* It holds up its own queue, but no other. */
	WEFT_BUSY, /* The same, until the NICs have done some of what they have. */
	WEFT_NO_ROOM, /* The lane is full. */
};

/* Work on a session. Cancelling ends it, and takes it off its queue. */
struct weft_pending {
	struct weft_list node;
	enum weft_progress (*progress)(struct weft_session *session, struct weft_pending *pending);
	void (*cancel)(struct weft_session *session, struct weft_pending *pending,
		       struct weft_failure failure);
};

/* What WEFT_Q_ORDERED and WEFT_Q_DEFERRED hold. */
struct weft_submission {
	struct weft_pending pending;
	/* Its bytes, if it was reported as done and has yet to leave. It then outlasts expiry. */
	uint32_t promised;
};

WEFT_INLINE struct weft_list *weft_session_queue(struct weft_session *session,
						 enum weft_queue queue)
{
	return &session->txq.queues[queue];
}

/* Moves work, from any queue or none, to the end of one. */
static inline void weft_session_enqueue(struct weft_session *session, enum weft_queue queue,
					struct weft_pending *pending)
{
	weft_list_move(&session->txq.queues[queue], &pending->node);
}

/* Puts an operation behind the others. */
static inline void weft_session_submit(struct weft_session *session,
				       struct weft_submission *submission)
{
	weft_session_enqueue(session, session->txq.defers ? WEFT_Q_DEFERRED : WEFT_Q_ORDERED,
			     &submission->pending);
}

/* NULL if the queue is empty. */
static inline struct weft_pending *weft_session_oldest(const struct weft_session *session,
						       enum weft_queue queue)
{
	return WEFT_LIST_FIRST(&session->txq.queues[queue], struct weft_pending, node);
}

/* While there is a bar, there is no fast lane. A change of 0 closes that until the next flush. */
WEFT_INLINE void weft_session_bar(struct weft_session *session, int change)
{
	session->txq.bars += (unsigned)change;
	session->fast_lane = NULL;
}

/* Whether it has work that waits for room. */
static inline bool weft_session_is_due(const struct weft_session *session)
{
	return weft_list_linked(&session->txq.due_node);
}

/* Sends what is queued, as far as the lane allows. The session stays due while that is full. */
void weft_session_flush(struct weft_session *session);

/* The same, at the end of this round of progress or the next. */
void weft_session_schedule(struct weft_session *session);

/* Flushes work that was queued just now, which no thread that sleeps has armed for. */
void weft_session_start(struct weft_session *session);

void weft_sessions_flush(struct weft_sessions *sessions);

/* Has room on any full lane wake the poller. Returns false if it is no time to sleep. */
bool weft_sessions_await_room(struct weft_sessions *sessions);

/* Whether work holds up the operations of any session. */
static inline bool weft_sessions_have_backlog(const struct weft_sessions *sessions)
{
	WEFT_FOREACH(struct weft_session, session, &sessions->due, txq.due_node)
		if (!session->fast_lane)
			return true;
	return false;
}

/* Sends a packet ahead of all messages: now, or as soon as there is room. */
void weft_session_control(struct weft_session *session, const struct weft_header *header,
			  const void *payload);

/* Tells the peer, before any later message, that something which was reported as sent is lost. */
void weft_session_owe_gap(struct weft_session *session);

/* These send a packet now or not at all. The payload and the completion may be NULL. */
bool weft_session_try_send(struct weft_session *session, const struct weft_header *header,
			   const void *payload, struct weft_completion *completion);

/* For use in a flush. The payload is the part of the buffer from `offset` on. */
bool weft_session_try_segment(struct weft_session *session, const struct weft_header *header,
			      const struct weft_iov *buffer, size_t offset,
			      struct weft_completion *completion);

/* Whether a packet may be tried on an accepted lane that is not up yet, but has brought one. */
static inline bool weft_session_may_answer_early(const struct weft_session *session)
{
	return session->state == WEFT_SESSION_OPENING && session->link.state == WEFT_LINK_ACCEPTING;
}

/* Counts work that nobody waits for, but that must leave before the endpoint closes. */
static inline void weft_session_add_unflushed(struct weft_session *session, int count)
{
	session->txq.unflushed += (unsigned)count;
	weft_gauge_add(&session->local->sessions->loop->unflushed, count);
}

static inline bool weft_session_is_flushed(const struct weft_session *session)
{
	return !session->txq.unflushed;
}

/* For such work, if it needs another step of ours. */
static inline void weft_session_summon_agent(const struct weft_session *session)
{
	weft_agent_summon(session->local->sessions->loop);
}

static inline void weft_session_count_sent(struct weft_session *session,
					   enum fi_weft_protocol protocol, size_t bytes)
{
	weft_traffic_add(session->local->traffic.sent, session->link.lane->transport, protocol,
			 bytes);
}

static inline void weft_session_count_received(struct weft_session *session,
					       enum fi_weft_protocol protocol, size_t bytes)
{
	weft_traffic_add(session->local->traffic.received, session->link.lane->transport, protocol,
			 bytes);
}
