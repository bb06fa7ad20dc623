/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Asynchronous progress, so that nobody waits for a program that computes. Work that needs the
 * peer's processor wakes the peer's agent. Work that the peer waits for summons our own.
 */
#pragma once

#include "weft/base/agent.h"
#include "weft/session/session.h"

/* The slow half of the next. */
void weft_session_renew_wait(struct weft_session *session);

/* Follows a packet that the peer's processor must answer. */
WEFT_INLINE void weft_session_await_peer(struct weft_session *session)
{
	if (session->state == WEFT_SESSION_OPEN && !session->link.lane->wait.is_renewed)
		weft_session_renew_wait(session);
}

/* Counts work that the peer may wait for, and that needs a further poll of ours. */
static inline void weft_session_add_backlog(const struct weft_session *session, int change)
{
	const struct weft_sessions *sessions = session->local->sessions;

	if (!sessions->settings->async_progress)
		return;
	weft_gauge_add(&sessions->loop->unflushed, change);
	if (change > 0)
		weft_agent_summon(sessions->loop);
}

/*
 * For the control pass: takes the next step with each peer that is awaited. `needs_peer` says
 * whether the protocols still have a reason.
 */
void weft_sessions_review_waits(struct weft_sessions *sessions,
				bool (*needs_peer)(const struct weft_session *session));

/* For a thread that is about to sleep: has that pass come all the same. */
void weft_sessions_time_waits(struct weft_sessions *sessions);
