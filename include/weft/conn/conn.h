/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Connections. One joins a local endpoint to a remote one, and outlives the lanes that come and go.
 * It knows no protocol: it queues pending work, and returns events for the worker to hand on.
 */
#pragma once

#include "weft/conn/rails.h"
#include "weft/conn/session.h"
#include "weft/mem/pool_set.h"
#include "weft/transport/ifaces.h"

#define WEFT_HEARD_HOSTS 64

/* The connection manager: what one worker's connections share. */
struct weft_cm {
	struct weft_list due; /* They have something to send at the end of this round. */
	struct weft_list retrying, failed;
	struct weft_list unread; /* They have failed, and keep their lanes until all is read. */
	struct weft_list monitored; /* Their lanes need keepalive. */
	struct weft_list healing; /* Their sessions are looking for a new lane. */
	struct weft_list parked; /* Oldest first. */
	struct weft_list crowded; /* Of the endpoints whose lanes need tending. */
	struct weft_list striped; /* Of struct weft_stripes. */

	struct weft_loop *loop;
	struct weft_ifaces *ifaces;
	struct weft_pool_set *buffers;
	const struct weft_settings *settings;

	uint64_t next_tick_ms, next_beat_ms, next_parked_check_ms;
	struct weft_address heard_hosts[WEFT_HEARD_HOSTS]; /* Since the last tick, by their hash. */
};

/* An endpoint, as the local end of its connections. */
struct weft_local {
	struct fi_weft_stats stats; /* The members that are counted as things happen. */
	struct weft_cm *cm;
	enum weft_service service;
	unsigned transports;
	uint8_t traffic_class;
	bool is_patient; /* See weft_connect_params. */
	bool withholds_window; /* From the peers that it now calls or accepts. */
	uint64_t closing; /* FI_SEND and FI_RECV: the halves whose operations end unreported. */
	struct weft_address address;
	struct weft_hello hello; /* What it says when it connects or accepts. */
	struct weft_conn *ud; /* Receives the datagrams of all peers on a NIC, or NULL. */
	struct weft_listeners resumption; /* Where peers call back, if its name will not do. */

	/* Its connections that have a lane under the cap, and those that wait for one. */
	struct weft_list lanes, waiting;
	size_t lane_count;
	struct weft_list crowded_node;
};

enum weft_progress {
	WEFT_DONE, /* The work has left its queue. */
	WEFT_WAIT, /* It holds up its own queue, but no other. */
	WEFT_BUSY, /* The same, until the NICs have done some of what they have. */
	WEFT_NO_ROOM, /* The lane is full. */
};

/* Work on a connection. Cancelling ends it, and takes it off its queue. */
struct weft_pending {
	struct weft_list node;
	enum weft_progress (*progress)(struct weft_conn *conn, struct weft_pending *pending);
	void (*cancel)(struct weft_conn *conn, struct weft_pending *pending,
		       struct weft_failure failure);
};

/* A flush serves the queues in this order, up to the first that holds only started work. */
enum weft_queue {
	WEFT_Q_REPLAY, /* What the last lane may have lost. No packet overtakes it. */
	WEFT_Q_POLLED, /* Watches the clock, so nobody may sleep meanwhile. */
	WEFT_Q_ACK,
	WEFT_Q_CONTROL, /* Packets that need no credit, and that nothing below overtakes. */
	WEFT_Q_GET,
	WEFT_Q_ORDERED, /* The application's operations. */
	WEFT_Q_LOOKUP, /* Of the keys that those wait for. */
	WEFT_Q_BULK,
	WEFT_Q_UNACKED, /* Waits for the peer's answers, which come in order. */
	WEFT_Q_OUTSTANDING, /* Waits for the peer or the NIC in some other way. */
	WEFT_Q_DEFERRED, /* Operations that came while the session deferred them. */
	WEFT_QUEUE_COUNT,
};

enum weft_conn_state {
	WEFT_CONN_IDLE,
	WEFT_CONN_BACKOFF, /* It will try to connect again. */
	WEFT_CONN_CONNECTING,
	WEFT_CONN_ACCEPTING, /* Packets may arrive, but none may be sent yet. */
	WEFT_CONN_CONNECTED,
	WEFT_CONN_PARKED, /* It has a session, and needs no lane for now. */
	WEFT_CONN_FINISHED, /* A connected endpoint's, after its one lane. */
};

/* A call that changes the state returns a set of these. */
enum weft_conn_event {
	WEFT_CONN_OPENED = 1 << 0, /* It has a new lane, and both sides start afresh on it. */
	WEFT_CONN_UP = 1 << 1, /* It may send. */
	WEFT_CONN_DOWN = 1 << 2, /* The work that had started has failed. */
	WEFT_CONN_DEAD = 1 << 3, /* It has given up, and all its work has failed. */
	WEFT_CONN_WANTED = 1 << 4, /* The peer's request did not suit, so we should connect. */
};

struct weft_conn {
	/* The lane, while a new packet may go straight onto it without overtaking any other. */
	struct weft_lane *fast_lane;
	struct weft_local *local;
	struct weft_lane *lane;
	struct weft_iface *iface; /* That of the latest lane. */

	struct weft_list queues[WEFT_QUEUE_COUNT];
	struct weft_list due_node;
	unsigned barriers; /* Operations under way that nothing may overtake. */
	unsigned unflushed; /* What closing must wait for: injects, and control packets. */

	uint32_t taken_by_peer; /* As its request to resume, or its PARK, has said. */
	enum weft_conn_state state;
	struct weft_list state_node; /* Among the retrying, waiting, parked, failed or unread. */
	struct weft_failure failure; /* Set from the time that it fails until it is reaped. */
	enum weft_fate fate;
	uint32_t epoch; /* Counts the times that it has gone down. */
	bool was_up;
	bool provisional; /* We have accepted a first lane, which has yet to come up. */
	bool rx_disabled; /* Its packets are ignored. */
	bool stalled; /* Its next packet waits for memory. */
	bool withheld_window, lacks_window; /* As our latest hello has said, and the peer's. */
	bool fin_received, fin_sent, fin_delivered;
	struct weft_completion fin;

	struct weft_address address;
	struct weft_hint hint;
	struct weft_address called; /* Our address as the peer has called it, until we give up. */
	struct weft_hello remote; /* What the peer said on the first lane, or to reject us. */
	struct weft_session session;

	struct weft_rails *rails;
	struct weft_nic_address landmark; /* The peer's key table. */
	struct weft_path path; /* That of the lane, or of the next attempt. */
	uint8_t turn; /* Where the search for a path goes on. */
	uint8_t called_rail; /* The one that has our address as the peer knows it. */
	unsigned silent_ticks; /* See keepalive.c. */

	struct weft_parking parking;
	struct weft_list lane_node;
	uint64_t changed_at_ms; /* When it got its lane, began to park that, or was parked. */
	uint8_t doublings; /* Of its patience with a peer that holds up a place under the cap. */
	bool admitted; /* Its turn has come. */
	uint32_t retry_delay_ms;
	uint64_t attempted_at_ms, retry_at_ms, deadline_ms;

	struct weft_lane *first_probe, *later_probe; /* See keepalive.c. */
	struct weft_list monitored_node;
};

/* conn.c. The caller fills in the manager's pointers. */
void weft_cm_init(struct weft_cm *cm);
void weft_local_init_lists(struct weft_local *local);
void weft_conn_init(struct weft_conn *conn, struct weft_local *local,
		    const struct weft_address *address);

/* Has the connection reaped in the next control pass, which makes this safe from anywhere. */
void weft_conn_set_failed(struct weft_conn *conn, int error, enum weft_cause cause);

/* The same, in place of any earlier failure, for a lane that must end now and not be tried again.
 */
void weft_conn_cut(struct weft_conn *conn, struct weft_failure failure);

/* The same for a fault in what it received. Later packets would leave a gap, and are ignored. */
void weft_conn_disable_rx(struct weft_conn *conn, int error, enum weft_cause cause);

/* For a packet's handler that lacks memory and has changed nothing. The packet will come again. */
void weft_conn_stall(struct weft_conn *conn);

/* Fails the connection, and returns false, if a packet would now go to a peer that has left. */
bool weft_conn_check_peer(struct weft_conn *conn, uint64_t flags);

/* An attempt that is under way by another hint starts again. */
void weft_conn_take_hint(struct weft_conn *conn, struct weft_hint hint);

/* Puts an operation behind the others. */
void weft_conn_submit(struct weft_conn *conn, struct weft_pending *pending);

/* path.c. Tells a new peer of our rails, if either has several. The second checks a packet. */
void weft_conn_announce_rails(struct weft_conn *conn);
bool weft_conn_on_rails(struct weft_conn *conn, const struct weft_header *header,
			const void *payload);

/* stripe.c. Takes WANT_STRIPES and STRIPE_DOWN, and is false for a malformed one. */
bool weft_conn_on_stripe_packet(struct weft_conn *conn, const struct weft_header *header);

/* Returns when it is next due. `drain` takes all that has completed on the NICs. */
uint64_t weft_cm_tend_stripes(struct weft_cm *cm, uint64_t now_ms,
			      void (*drain)(struct weft_conn *conn));

/* connect.c. Starts to connect, or after a backoff tries again. */
unsigned weft_conn_connect(struct weft_conn *conn);

/* Starts an idle connection with a deadline of the caller's. With 0, it tries once. */
unsigned weft_conn_connect_by(struct weft_conn *conn, uint64_t deadline_ms);
unsigned weft_conn_on_lane_event(struct weft_conn *conn, const struct weft_lane_event *event);

/* For a lane that a poll has found broken. */
void weft_conn_on_lane_failure(struct weft_lane *lane);

/* accept.c. Unless a request is returned to the caller, these use it up. */

/* Returns true if a connection to connreq->from is to deal with the request. */
bool weft_local_screen(struct weft_local *local, struct weft_connreq *connreq,
		       struct weft_hello *hello);
unsigned weft_conn_on_connreq(struct weft_conn *conn, struct weft_connreq *connreq,
			      const struct weft_hello *hello);

/* For a connected endpoint, whose application has decided. */
int weft_conn_accept(struct weft_conn *conn, struct weft_connreq *connreq, unsigned *events);
void weft_connreq_refuse(struct weft_connreq *connreq, enum weft_reject_reason reason,
			 const void *data, size_t length);

/* The next acceptable request to a passive endpoint, whose listeners use this poller, or NULL. */
struct weft_connreq *weft_connreq_next(struct weft_poller *poller, uint64_t job_key,
				       struct weft_hello *hello);

/* Makes this the local end's UD connection, unless no transport needs one. */
int weft_conn_open_ud(struct weft_conn *conn);

/* keepalive.c. Both return when they are next due. */
uint64_t weft_cm_heal(struct weft_cm *cm, uint64_t now_ms);
uint64_t weft_cm_keepalive(struct weft_cm *cm, uint64_t now_ms,
			   bool (*is_awaited)(struct weft_conn *conn));

/* park.c */
void weft_conn_on_park(struct weft_conn *conn, const struct weft_header *header);

/* limit.c. Both return when they are next due, and may leave connections to be retried at once. */
uint64_t weft_cm_tend(struct weft_cm *cm, uint64_t now_ms);
uint64_t weft_cm_check_parked(struct weft_cm *cm, uint64_t now_ms,
			      bool (*must_be_checked)(struct weft_conn *conn));

/* close.c */

/* True once the peer has all that it is owed. Until then, make progress and ask again. */
bool weft_conn_drain(struct weft_conn *conn);
bool weft_conn_holds_lapsed_sends(const struct weft_conn *conn);

/* For a failed connection. False while more may still arrive that its session must count. */
bool weft_conn_stop(struct weft_conn *conn);

/* Ends its lane, and unless it heals its work, and says why. First take what has arrived. */
unsigned weft_conn_reap(struct weft_conn *conn, struct weft_failure *failure);

static inline bool weft_conn_is_active(const struct weft_conn *conn)
{
	return conn->session.id ||
	       (conn->state != WEFT_CONN_IDLE && conn->state != WEFT_CONN_FINISHED);
}

/* What the endpoint's name is to carry. Lanes that are set up by hints have only the port's IP. */
static inline struct weft_hint weft_local_hint(const struct weft_local *local)
{
	const struct weft_iface *iface =
		weft_ifaces_hinted(local->cm->ifaces, local->transports, local->service);

	if (!iface || (local->address.family &&
		       !weft_address_same_ip(&iface->port->address, &local->address)))
		return (struct weft_hint){0};
	return iface->hint;
}

/* The address by which the peer knows us. */
static inline const struct weft_address *weft_conn_own_address(const struct weft_conn *conn)
{
	return conn->called.family ? &conn->called : &conn->local->address;
}

/* Whether a request to this address of ours concerns the connection, if it is from its peer. */
static inline bool weft_conn_answers_at(const struct weft_conn *conn,
					const struct weft_address *called)
{
	return !weft_conn_is_active(conn) ||
	       weft_address_same_ip(weft_conn_own_address(conn), called);
}

static inline bool weft_conn_may_send(const struct weft_conn *conn)
{
	return conn->state == WEFT_CONN_CONNECTED && !conn->failure.error &&
	       conn->parking.step < WEFT_PARK_SEALED;
}

static inline const struct weft_caps *weft_conn_caps(const struct weft_conn *conn)
{
	return &conn->iface->caps;
}

/* An orderly end, by either side, is no error. */
static inline bool weft_failure_is_routine(struct weft_failure failure)
{
	return failure.cause == WEFT_CAUSE_CANCELED || failure.cause == WEFT_CAUSE_PEER_CLOSED;
}
