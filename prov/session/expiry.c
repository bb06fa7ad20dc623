/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What is kept of a session whose peer has been silent for the whole timeout: its counts, and what
 * was reported as sent. All of an endpoint's share one bound in bytes, and each has one in time.
 */
#include "internal.h"

#define TIMEOUTS_OF_RETENTION 30
#define LEAST_RETENTION_MS 60000
#define LEAST_RETAINED_BYTES (8 * WEFT_MIB)

#define FOR_SUBMISSIONS(entry, session)                                                     \
	WEFT_FOREACH(struct weft_submission, entry, &(session)->txq.queues[WEFT_Q_ORDERED], \
		     pending.node)

uint64_t weft_retention_ms(const struct weft_settings *settings)
{
	return weft_max(TIMEOUTS_OF_RETENTION * settings->timeout_ms, LEAST_RETENTION_MS);
}

void weft_session_expire(struct weft_session *session)
{
	session->stream.generation += !weft_session_has_expired(session);
	session->stream.fruitless = 0;
	session->link.failures = 0;
	weft_replay_orphan(session);
}

void weft_session_fail_unpromised(struct weft_session *session)
{
	weft_session_stop_deferring(session);
	FOR_SUBMISSIONS(submission, session)
		if (!submission->promised)
			submission->pending.cancel(session, &submission->pending, session->failure);
}

bool weft_session_keeps_promises(const struct weft_session *session)
{
	return session->txq.unflushed || session->stream.may_lack_sends;
}

static size_t kib_kept(const struct weft_session *session)
{
	size_t bytes = WEFT_KIB + weft_replay_bytes(session);

	FOR_SUBMISSIONS(submission, session)
		bytes += submission->promised;
	return weft_min(bytes, UINT32_MAX) / WEFT_KIB;
}

/* The time runs on from an earlier expiry, unless a lane has delivered something since. */
void weft_session_retain(struct weft_session *session)
{
	const struct weft_settings *settings = weft_session_settings(session);
	struct weft_cap *cap = &session->local->cap;

	weft_session_enter(session, WEFT_SESSION_EXPIRED);
	session->txq.defers = session->stream.id;
	if (!session->deadline_ms || !session->stream.id)
		session->deadline_ms = weft_clock_ms() + weft_retention_ms(settings);
	session->retained_kib = (uint32_t)kib_kept(session);
	cap->expired_bytes += session->retained_kib * WEFT_KIB;
	weft_list_append(&cap->expired, &session->cap_node);
	weft_session_wake(session);
	while (cap->expired_bytes > weft_max(settings->unexpected_limit, LEAST_RETAINED_BYTES))
		weft_session_interrupt(
			WEFT_CONTAINER(cap->expired.next, struct weft_session, cap_node),
			WEFT_PEER_SILENT, WEFT_OUTCOME_FORGET);
}

void weft_session_forget(struct weft_session *session)
{
	if (session->state == WEFT_SESSION_EXPIRED || weft_session_has_expired(session))
		weft_session_cut(session, WEFT_CANCELED);
}
