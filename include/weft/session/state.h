/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a session is made of. The layers above embed one and inline its accessors, but touch none of
 * its members.
 */
#pragma once

#include "weft/session/local.h"

enum weft_session_state {
	WEFT_SESSION_IDLE,
	WEFT_SESSION_OPENING, /* It seeks a first lane. */
	WEFT_SESSION_OPEN,
	WEFT_SESSION_STOPPING, /* It has failed, and what has arrived is being taken. */
	WEFT_SESSION_HEALING, /* It seeks another lane. */
	WEFT_SESSION_PARKED, /* It needs no lane for now. */
	WEFT_SESSION_EXPIRED, /* Its peer is silent. It keeps only what was reported as sent. */
	WEFT_SESSION_CLOSED, /* A connected endpoint's, for good. */
};

/* What a failure makes of a session. */
enum weft_outcome {
	WEFT_OUTCOME_HEAL,
	WEFT_OUTCOME_EXPIRE,
	WEFT_OUTCOME_LOSE, /* It ends although both endpoints may live, which can leave a gap. */
	WEFT_OUTCOME_FORGET, /* The same, as it has been expired for too long. */
	WEFT_OUTCOME_END, /* One of the endpoints is gone, or has never had it. */
};

/* The steps by which a sound lane is closed: for good, or to make room for another. */
enum weft_farewell_step {
	WEFT_FAREWELL_NONE,
	WEFT_FAREWELL_FIN_SENT,
	WEFT_FAREWELL_FIN_DELIVERED,
	WEFT_FAREWELL_PARK_WANTED,
	WEFT_FAREWELL_SEALED, /* From here on it takes no more work. */
	WEFT_FAREWELL_PARK_SENT,
	WEFT_FAREWELL_PARK_DELIVERED,
};

struct weft_farewell {
	struct weft_completion delivery; /* Of the last packet. */
	uint64_t since_ms; /* Of the step. */
	uint32_t peer_fin_ms; /* When the peer's FIN came, in the clock's lower half. */
	enum weft_farewell_step step : 8;
	bool peer_parks;
	uint8_t doublings; /* Of our patience with a peer that holds up a place under the cap. */
};

enum weft_reception {
	WEFT_RECEIVING,
	WEFT_STALLED, /* The next packet waits for memory. */
	WEFT_DEAF, /* Later packets would leave a gap, and are ignored. */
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
	WEFT_Q_DEFERRED, /* Operations that may be for the peer's successor. */
	WEFT_QUEUE_COUNT,
};

struct weft_txq {
	struct weft_list queues[WEFT_QUEUE_COUNT];
	struct weft_list due_node;
	uint32_t unflushed; /* What closing must wait for: injects, and control packets. */
	uint32_t bars : 29; /* The reasons why nothing may pass the queue. */
	uint32_t defers : 1; /* The peer may have left, so new operations are kept apart. */
	uint32_t has_backlog : 1; /* The last flush has left work that needs another. */
	uint32_t is_choked : 1; /* It has found the lane full, and only the peer can make room. */
};

/* The other end. */
struct weft_remote {
	uint64_t incarnation, attempts; /* These and the next two are from its first hello. */
	uint8_t context;
	bool has_key_table;
	uint8_t called_rail; /* The one that has our address as it knows that. */
	bool was_up; /* In any session so far. */
	bool is_provisional; /* We have accepted a first lane, and none has come up yet. */
	bool has_closed;
	bool is_owed_gap; /* Something that was reported as sent to it is lost. */
	bool lacks_window : 1, gives_no_window : 1; /* As our latest hello has said, and its own. */
	bool may_have_left : 1; /* We call it only to find out whether it can be forgotten. */
	bool takes_sockets : 1; /* It has told us its routes in this session. */
	bool was_on_sockets : 1, was_on_rdma : 1; /* The last lane that came up, and any. */
	struct weft_address address;
	struct weft_address called; /* Our address as it has called that, until we give up. */
	struct weft_ud_address ud_address;
};

/* How far our call for a first lane has come with its proof. */
enum weft_trust_step {
	WEFT_TRUST_UNASKED,
	WEFT_TRUST_KNOCKING,
	WEFT_TRUST_CHALLENGED,
	WEFT_TRUST_PROVING,
};

/* The first member of each union serves that call, and the second the session that it starts. */
struct weft_trust {
	struct weft_secret secret; /* The peer's. */
	enum weft_trust_step step : 8;
	union {
		uint8_t nonces[sizeof(struct weft_nonces)];
		struct weft_session_key key;
	};
	union {
		struct {
			uint32_t echo; /* A part of the callee's nonce. */
			uint16_t serial;
			uint8_t secret_kind;
		} challenge;
		struct {
			uint32_t resumption, stripe; /* The numbers of the peer's last requests. */
		} heard;
	};
};

/*
 * What lets a session outlive its lanes. Each side counts the sends that it has made and taken. A
 * new lane's handshake swaps the counts, and the rest is sent again.
 *
 * Expiry starts a new *generation*, with fresh protocols. Of all that comes before the peer's
 * RESET, only the messages that were reported as sent are taken.
 */
struct weft_stream {
	uint64_t id; /* 0 where a lane's end is the session's. */
	uint32_t first; /* The number of the lane's first send, or without one of the replay's. */
	uint32_t taken; /* On earlier lanes. */
	uint32_t taken_by_peer; /* As its request to resume, or its PARK, has said. */
	uint32_t attempts, remote_attempts; /* They tell a stale call from a new one. */
	uint32_t stopped_psn; /* What our NIC expected next on the lane `stopped_lane`. */
	uint16_t stopped_lane;
	uint16_t port; /* Where the peer takes those requests, or 0 if it has yet to say. */
	uint8_t generation, tx_generation, rx_generation; /* Ours, and those of the last RESETs. */
	uint8_t fruitless : 5; /* Lanes or timeouts in a row that have delivered nothing. */
	uint8_t has_lost_sends : 1; /* The peer lacks some that its NIC had acknowledged. */
	uint8_t may_lack_sends : 1; /* A queue of ours has failed, and the peer has yet to hear. */
	uint8_t prevails : 1; /* When requests cross, ours wins. */
};

struct weft_session {
	/* The lane, while a new packet may go straight onto it without overtaking any other. */
	struct weft_lane *fast_lane;
	struct weft_local *local;
	struct weft_link link;
	struct weft_iface *iface; /* That of the latest lane. */
	struct weft_txq txq;

	enum weft_session_state state : 8;
	enum weft_outcome outcome : 8; /* Of the latest failure. */
	enum weft_reception reception : 8;
	uint8_t turn; /* Where the search for a path goes on. */
	bool holds_place; /* Under the cap. */
	uint32_t retained_kib : 24; /* What it is charged while it is expired. */
	uint32_t epoch; /* Counts the times that it has gone down. */
	struct weft_failure failure; /* The latest. */

	struct weft_trust trust;
	uint32_t routes; /* Their id in the worker's table, or 0. */
	struct weft_remote remote;
	struct weft_stream stream;
	struct weft_farewell farewell;
	struct weft_rails *rails; /* NULL unless either side has several, or it is on TCP. */
	struct weft_nic_address flush_address; /* The peer's key table. */

	struct weft_watchdog watchdog;
	uint64_t deadline_ms; /* When it stops waiting for a peer that is late, parked or silent. */
	struct weft_timer timer;
	struct weft_list ready_node, cap_node;
};
