/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A session joins two endpoints for as long as both live, over lanes that may break.
 *
 * Each side counts the sends that it has made and taken. When a lane breaks, what it may have lost
 * goes into the replay queue, and the session *heals*: a new lane's handshake swaps the counts, and
 * the rest is sent again. The protocols notice nothing.
 *
 * After a whole timeout of silence the session *lapses*. Its work fails, but the replay queue
 * stays, since it holds messages that were reported as sent. If the two meet again, both start a
 * new *era* with fresh protocols. Of all that comes before the peer's RESET, only those messages
 * are taken.
 */
#pragma once

#include "weft/base/list.h"
#include "weft/core/completion.h"

/* What a failure means for the session. */
enum weft_fate {
	WEFT_FATE_END,
	WEFT_FATE_HEAL,
	WEFT_FATE_LAPSE,
};

struct weft_session {
	uint64_t id; /* 0 without a session. */
	uint32_t first; /* The number of the lane's first send, or without one of the replay's. */
	uint32_t taken; /* On earlier lanes. */
	uint32_t era, rx_era;
	uint32_t attempts,
		remote_attempts; /* To resume. They tell a stale request from a new one. */
	uint16_t port; /* Where the peer takes those requests, or 0 if it has yet to say. */
	uint8_t fruitless; /* Lanes in a row that have delivered nothing of the replay. */
	bool prevails; /* When requests cross, ours wins. */
	bool lapsed;
	bool defers; /* The peer may have left, so new operations may be for its successor. */

	int64_t silent_ms; /* See keepalive.c. */
	struct weft_list healing_node;
};

/* The steps by which a lane is closed to make room for another. See park.c. */
enum weft_park_step {
	WEFT_PARK_NONE,
	WEFT_PARK_WANTED,
	WEFT_PARK_SEALED, /* It takes no more work. */
	WEFT_PARK_SENT,
	WEFT_PARK_DELIVERED,
};

struct weft_parking {
	enum weft_park_step step;
	bool peer_parks;
	struct weft_completion delivery;
};

/* Whether the packets that come now were sent before a lapse. */
static inline bool weft_session_is_stale(const struct weft_session *session)
{
	return session->rx_era != session->era;
}
