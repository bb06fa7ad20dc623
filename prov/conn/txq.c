/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/conn/txq.h"

#include "internal.h"

/* A control packet that had to wait. */
struct control {
	struct weft_pending pending;
	struct weft_header header;
	char payload[];
};

bool weft_conn_try_send(struct weft_conn *conn, const struct weft_header *header,
			const void *payload, struct weft_completion *completion)
{
	const struct weft_transport *ops = weft_lane_ops(conn->lane);
	struct weft_packet packet;

	if (!ops->reserve(conn->lane, header->length, &packet))
		return false;
	if (payload && ops->fill)
		ops->fill(conn->lane, packet.payload, payload, header->length);
	else if (payload)
		weft_copy(packet.payload, payload, header->length);
	*packet.header = *header;
	ops->commit(conn->lane, header->length, false, completion);
	return true;
}

bool weft_conn_try_segment(struct weft_conn *conn, const struct weft_header *header,
			   const struct weft_iov *buffer, size_t offset,
			   struct weft_completion *completion)
{
	const struct weft_transport *ops = weft_lane_ops(conn->lane);
	struct weft_packet packet;

	if (!ops->reserve(conn->lane, header->length, &packet))
		return false;
	weft_lane_fill(conn->lane, packet.payload, buffer, offset, header->length);
	*packet.header = *header;
	ops->commit(conn->lane, header->length, true, completion);
	return true;
}

static void wake_if_needed(struct weft_conn *conn)
{
	if (conn->state == WEFT_CONN_PARKED && !conn->failure.error && weft_conn_has_unsent(conn))
		weft_conn_back_off(conn);
}

void weft_conn_schedule(struct weft_conn *conn)
{
	struct weft_cm *cm = conn->local->cm;

	wake_if_needed(conn);
	if (!weft_conn_may_send(conn))
		return;
	weft_list_include(&cm->due, &conn->due_node);
	/* A thread that sleeps has not asked to be woken when this lane has room again. */
	weft_subscriptions_notify(&cm->loop->waiters);
}

static void drop_control(struct weft_conn *conn, struct weft_pending *pending,
			 WEFT_UNUSED struct weft_failure failure)
{
	weft_list_remove(&pending->node);
	weft_pool_put(WEFT_CONTAINER(pending, struct control, pending));
	weft_conn_add_unflushed(conn, -1);
}

static enum weft_progress send_control(struct weft_conn *conn, struct weft_pending *pending)
{
	struct control *control = WEFT_CONTAINER(pending, struct control, pending);

	if (!weft_conn_try_send(conn, &control->header, control->payload, NULL))
		return WEFT_NO_ROOM;
	drop_control(conn, pending, WEFT_SUCCESS);
	return WEFT_DONE;
}

static void queue_control(struct weft_conn *conn, const struct weft_header *header,
			  const void *payload)
{
	struct weft_cm *cm = conn->local->cm;
	struct control *control = weft_pool_set_get(cm->buffers, sizeof(*control) + header->length);

	if (!control) {
		weft_conn_set_failed(conn, FI_ENOMEM, WEFT_CAUSE_RESOURCES);
		return;
	}
	control->pending = (struct weft_pending){.progress = send_control, .cancel = drop_control};
	control->header = *header;
	if (payload)
		weft_copy(control->payload, payload, header->length);
	weft_list_append(&conn->queues[WEFT_Q_CONTROL], &control->pending.node);
	weft_conn_add_unflushed(conn, 1);
	weft_conn_schedule(conn);
	weft_async_start(cm->loop);
}

void weft_conn_control(struct weft_conn *conn, const struct weft_header *header,
		       const void *payload)
{
	if (conn->failure.error && conn->fate != WEFT_FATE_HEAL)
		return;
	if (!weft_conn_may_send(conn) || weft_conn_oldest(conn, WEFT_Q_REPLAY) ||
	    weft_conn_oldest(conn, WEFT_Q_CONTROL) ||
	    !weft_conn_try_send(conn, header, payload, NULL))
		queue_control(conn, header, payload);
}

WEFT_INLINE enum weft_progress flush_queue(struct weft_conn *conn, enum weft_queue queue)
{
	enum weft_progress result = WEFT_DONE;
	struct weft_pending *pending;

	while (result == WEFT_DONE && (pending = weft_conn_oldest(conn, queue))) {
		result = pending->progress(conn, pending);
		/* The work may have left a control packet waiting, which must not be overtaken. */
		if (queue > WEFT_Q_CONTROL && weft_conn_oldest(conn, WEFT_Q_CONTROL))
			return WEFT_NO_ROOM;
	}
	return result;
}

void weft_conn_flush(struct weft_conn *conn)
{
	struct weft_cm *cm = conn->local->cm;
	bool room = true, is_busy = false;

	if (!weft_conn_may_send(conn))
		return;
	for (enum weft_queue queue = 0; room && queue < WEFT_Q_UNACKED; queue++) {
		enum weft_progress result = flush_queue(conn, queue);

		room = result != WEFT_NO_ROOM;
		is_busy |= result == WEFT_BUSY;
	}
	/* A backlog is packed, but its last packet must not wait. */
	if (weft_lane_ops(conn->lane)->flush || cm->ifaces->corked)
		weft_ifaces_flush(cm->ifaces);
	if (!weft_conn_may_send(conn))
		return;

	if (room && !is_busy && !weft_conn_oldest(conn, WEFT_Q_POLLED))
		weft_list_remove(&conn->due_node);
	else
		weft_list_include(&cm->due, &conn->due_node);
	conn->fast_lane = room && !weft_conn_oldest(conn, WEFT_Q_ORDERED) && !conn->barriers
				  ? conn->lane
				  : NULL;
}

void weft_conn_start(struct weft_conn *conn)
{
	wake_if_needed(conn);
	weft_conn_flush(conn);
	if (weft_list_linked(&conn->due_node))
		weft_conn_schedule(conn);
}

WEFT_NOINLINE void weft_cm_flush(struct weft_cm *cm)
{
	WEFT_FOREACH(struct weft_conn, conn, &cm->due, due_node)
		weft_conn_flush(conn);
}

bool weft_cm_await_room(struct weft_cm *cm)
{
	WEFT_FOREACH(struct weft_conn, conn, &cm->due, due_node) {
		const struct weft_transport *ops = weft_lane_ops(conn->lane);

		if (weft_conn_oldest(conn, WEFT_Q_POLLED) ||
		    (ops->await_room && !ops->await_room(conn->lane)))
			return false;
	}
	return true;
}
