/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Rails. A *path* joins one of our ports to one of the peer's. A connection's packets keep to one
 * lane, which moves to another path when its own dies, and *home* again when that returns. On each
 * other path the connection may have a *stripe*: a lane for nothing but pieces of long transfers.
 */
#pragma once

#include "weft/base/list.h"
#include "weft/transport/transport.h"

/* From this length on, a transfer is worth splitting. */
#define WEFT_MIN_STRIPED (256 * WEFT_KIB)

struct weft_path {
	uint8_t own, remote;
};

enum weft_stripe_state {
	WEFT_STRIPE_IDLE,
	WEFT_STRIPE_CONNECTING,
	WEFT_STRIPE_ACCEPTING,
	WEFT_STRIPE_UP,
	WEFT_STRIPE_FAILING, /* Its queue pair is being stopped and drained. */
	WEFT_STRIPE_HELD, /* What it has lost waits until the peer has done the same. */
};

struct weft_stripe {
	struct weft_lane *lane;
	enum weft_stripe_state state;
	uint32_t number; /* Unique in the session. Its remainder by WEFT_MAX_RAILS is its place. */
	bool owes_answer;
	struct weft_list lost;
	uint64_t retry_at_ms, retry_delay_ms;
};

/* They end with the connection's lane, whose next handshake thus vouches for them too. */
struct weft_stripes {
	struct weft_conn *conn;
	struct weft_list node;
	bool wanted; /* Otherwise only the way home is tried. */
	struct weft_stripe of[WEFT_MAX_RAILS];
};

/* What a session knows of the peer's rails, if either side has several. */
struct weft_rails {
	struct weft_stripes *stripes;
	struct weft_wire_rail remote[WEFT_MAX_RAILS];
	uint32_t stripes_opened;
	uint16_t port;
	uint8_t remote_count;
	uint8_t path_count; /* 0 until they are paired. The first is home, and is known before. */
	struct weft_path paths[WEFT_MAX_RAILS], last_up;
};

static inline bool weft_path_equal(struct weft_path a, struct weft_path b)
{
	return a.own == b.own && a.remote == b.remote;
}
