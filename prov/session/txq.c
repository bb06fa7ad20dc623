/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/session/txq.h"

#include "internal.h"

/* A control packet that had to wait. */
struct control {
	struct weft_pending pending;
	struct weft_header header;
	char payload[];
};

bool weft_session_try_send(struct weft_session *session, const struct weft_header *header,
			   const void *payload, struct weft_completion *completion)
{
	const struct weft_packet_ops *ops = &weft_lane_ops(session->link.lane)->packets;
	struct weft_iov buffer;

	if (ops->send_inline && !completion && (payload || !header->length) &&
	    ops->send_inline(session->link.lane, header, payload))
		return true;
	weft_iov_single(&buffer, (void *)payload, payload ? header->length : 0);
	return weft_lane_send(session->link.lane, header, &buffer, 0, false, completion);
}

bool weft_session_try_segment(struct weft_session *session, const struct weft_header *header,
			      const struct weft_iov *buffer, size_t offset,
			      struct weft_completion *completion)
{
	return weft_lane_send(session->link.lane, header, buffer, offset, true, completion);
}

static void wake_if_needed(struct weft_session *session)
{
	if (session->state == WEFT_SESSION_PARKED && weft_session_has_unsent(session))
		weft_session_rouse(session);
}

void weft_session_schedule(struct weft_session *session)
{
	struct weft_sessions *sessions = session->local->sessions;

	wake_if_needed(session);
	if (!weft_session_may_send(session))
		return;
	weft_list_include(&sessions->due, &session->txq.due_node);
	/* A thread that sleeps has not asked to be woken when this lane has room again. */
	weft_subscriptions_notify(&sessions->loop->waiters);
}

static void drop_control(struct weft_session *session, struct weft_pending *pending,
			 struct weft_failure failure)
{
	struct control *control = WEFT_CONTAINER(pending, struct control, pending);

	session->remote.is_owed_gap |= failure.error && control->header.type == WEFT_GAP;
	weft_list_remove(&pending->node);
	weft_pool_put(control);
	weft_session_add_unflushed(session, -1);
}

static enum weft_progress send_control(struct weft_session *session, struct weft_pending *pending)
{
	struct control *control = WEFT_CONTAINER(pending, struct control, pending);

	if (!weft_session_try_send(session, &control->header, control->payload, NULL))
		return WEFT_NO_ROOM;
	drop_control(session, pending, WEFT_SUCCESS);
	weft_session_await_peer(session);
	return WEFT_DONE;
}

static void queue_control(struct weft_session *session, const struct weft_header *header,
			  const void *payload)
{
	struct weft_sessions *sessions = session->local->sessions;
	struct control *control =
		weft_pool_set_get(sessions->buffers, sizeof(*control) + header->length);

	if (!control) {
		weft_session_fail(session, WEFT_NO_RESOURCES);
		return;
	}
	control->pending = (struct weft_pending){.progress = send_control, .cancel = drop_control};
	control->header = *header;
	if (payload)
		weft_copy(control->payload, payload, header->length);
	weft_list_append(&session->txq.queues[WEFT_Q_CONTROL], &control->pending.node);
	weft_session_add_unflushed(session, 1);
	weft_session_schedule(session);
	weft_agent_summon(sessions->loop);
}

void weft_session_control(struct weft_session *session, const struct weft_header *header,
			  const void *payload)
{
	if (weft_session_has_failed(session) && session->outcome != WEFT_OUTCOME_HEAL)
		return;
	if (!weft_session_may_send(session) || weft_session_oldest(session, WEFT_Q_REPLAY) ||
	    weft_session_oldest(session, WEFT_Q_CONTROL) ||
	    !weft_session_try_send(session, header, payload, NULL))
		queue_control(session, header, payload);
}

void weft_session_tell_of_gap(struct weft_session *session)
{
	if (!session->remote.is_owed_gap || session->state != WEFT_SESSION_OPEN)
		return;
	session->remote.is_owed_gap = false;
	weft_session_control(session, &(struct weft_header){.type = WEFT_GAP}, NULL);
}

void weft_session_owe_gap(struct weft_session *session)
{
	session->remote.is_owed_gap = session->local->service == WEFT_RELIABLE;
	weft_session_tell_of_gap(session);
}

void weft_session_cancel_queue(struct weft_session *session, enum weft_queue queue)
{
	struct weft_pending *pending;

	while ((pending = weft_session_oldest(session, queue)))
		pending->cancel(session, pending, session->failure);
}

static WEFT_NOINLINE enum weft_progress flush_queue(struct weft_session *session,
						    enum weft_queue queue)
{
	enum weft_progress result = WEFT_DONE;
	struct weft_pending *pending;

	while (result == WEFT_DONE && (pending = weft_session_oldest(session, queue))) {
		result = pending->progress(session, pending);
		/* The work may have left a control packet waiting, which must not be overtaken. */
		if (queue > WEFT_Q_CONTROL && weft_session_oldest(session, WEFT_Q_CONTROL))
			return WEFT_NO_ROOM;
	}
	return result;
}

/* What was held up by a choked lane may need an answer as well. */
static WEFT_NOINLINE void note_backlog(struct weft_session *session, bool has_room,
				       bool has_backlog)
{
	bool was_choked = session->txq.is_choked;

	weft_session_set_backlog(session, has_backlog);
	session->txq.is_choked = !has_room && weft_session_is_choked(session);
	if (was_choked || session->txq.is_choked)
		weft_session_await_peer(session);
}

void weft_session_flush(struct weft_session *session)
{
	struct weft_sessions *sessions = session->local->sessions;
	bool room = true, is_busy = false;

	if (!weft_session_may_send(session))
		return;
#pragma GCC unroll 8
	for (enum weft_queue queue = 0; queue < WEFT_Q_UNACKED; queue++) {
		if (weft_likely(weft_list_empty(weft_session_queue(session, queue))) || !room)
			continue;
		enum weft_progress result = flush_queue(session, queue);
		room = result != WEFT_NO_ROOM;
		is_busy |= result == WEFT_BUSY;
	}
	/* A backlog is packed, but its last packet must not wait. */
	if (weft_lane_ops(session->link.lane)->network || sessions->ifaces->corked)
		weft_ifaces_flush(sessions->ifaces);
	if (!weft_session_may_send(session))
		return;

	if (room && !is_busy && !weft_session_oldest(session, WEFT_Q_POLLED))
		weft_list_remove(&session->txq.due_node);
	else
		weft_list_include(&sessions->due, &session->txq.due_node);
	bool has_backlog = !room || is_busy || weft_session_oldest(session, WEFT_Q_ORDERED);
	if (has_backlog || session->txq.has_backlog)
		note_backlog(session, room, has_backlog);
	session->fast_lane =
		room && !weft_session_oldest(session, WEFT_Q_ORDERED) && !session->txq.bars
			? session->link.lane
			: NULL;
}

void weft_session_start(struct weft_session *session)
{
	wake_if_needed(session);
	weft_session_flush(session);
	if (weft_list_linked(&session->txq.due_node))
		weft_session_schedule(session);
}

WEFT_NOINLINE void weft_sessions_flush(struct weft_sessions *sessions)
{
	WEFT_FOREACH(struct weft_session, session, &sessions->due, txq.due_node)
		weft_session_flush(session);
}

bool weft_sessions_await_room(struct weft_sessions *sessions)
{
	WEFT_FOREACH(struct weft_session, session, &sessions->due, txq.due_node) {
		const struct weft_shared_memory_ops *ops =
			weft_lane_ops(session->link.lane)->shared_memory;

		if (weft_session_oldest(session, WEFT_Q_POLLED) ||
		    (ops && !ops->await_room(session->link.lane)))
			return false;
	}
	return true;
}
