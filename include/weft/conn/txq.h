/* SPDX-License-Identifier: BSD-2-Clause */
/* A connection's transmit queue, and the ways to put a packet on its lane. */
#pragma once

#include "weft/conn/conn.h"

/* Moves work, from any queue or none, to the end of one. */
static inline void weft_conn_enqueue(struct weft_conn *conn, enum weft_queue queue,
				     struct weft_pending *pending)
{
	weft_list_move(&conn->queues[queue], &pending->node);
}

/* NULL if the queue is empty. */
static inline struct weft_pending *weft_conn_oldest(const struct weft_conn *conn,
						    enum weft_queue queue)
{
	return WEFT_LIST_FIRST(&conn->queues[queue], struct weft_pending, node);
}

/* Sends what is queued, as far as the lane allows. The connection stays due while it is full. */
void weft_conn_flush(struct weft_conn *conn);

/* The same, at the end of this round of progress or the next. */
void weft_conn_schedule(struct weft_conn *conn);

/* Flushes work that was queued just now, which no thread that sleeps has armed for. */
void weft_conn_start(struct weft_conn *conn);

void weft_cm_flush(struct weft_cm *cm);

/* Has room on any full lane wake the poller. Returns false if it is no time to sleep. */
bool weft_cm_await_room(struct weft_cm *cm);

/* Sends a packet ahead of all messages: now, or as soon as there is room. */
void weft_conn_control(struct weft_conn *conn, const struct weft_header *header,
		       const void *payload);

/* These send a packet now or not at all. The payload and the completion may be NULL. */
bool weft_conn_try_send(struct weft_conn *conn, const struct weft_header *header,
			const void *payload, struct weft_completion *completion);

/* For use in a flush. The payload is the part of the buffer from `offset` on. */
bool weft_conn_try_segment(struct weft_conn *conn, const struct weft_header *header,
			   const struct weft_iov *buffer, size_t offset,
			   struct weft_completion *completion);

/* Counts work that nobody waits for, but that must leave before the endpoint closes. */
static inline void weft_conn_add_unflushed(struct weft_conn *conn, int count)
{
	conn->unflushed += (unsigned)count;
	weft_gauge_add(&conn->local->cm->loop->unflushed, count);
}

static inline void weft_conn_count_sent(struct weft_conn *conn, enum fi_weft_protocol protocol,
					size_t bytes)
{
	weft_traffic_add(conn->local->stats.sent, conn->lane->transport, protocol, bytes);
}

static inline void weft_conn_count_received(struct weft_conn *conn, enum fi_weft_protocol protocol,
					    size_t bytes)
{
	weft_traffic_add(conn->local->stats.received, conn->lane->transport, protocol, bytes);
}
