/* SPDX-License-Identifier: BSD-2-Clause */
/* A transport that records what it is asked, and answers as the test says. Nothing leaves it. */
#pragma once

#include "weft/session/txq.h"

#define MOCK_PAYLOAD 16
#define MOCK_PACKETS 32
#define MOCK_LANES 32

/* So long that no deadline passes unless a test moves it. */
#define MOCK_TIMEOUT_MS 3600000

struct mock_packet {
	struct weft_header header;
	char payload[MOCK_PAYLOAD];
	struct weft_completion *completion;
	bool more;
};

/* It outlives its closing, so that a test can still look at it. Any use of it then fails. */
struct mock_lane {
	struct weft_lane lane;
	struct weft_address to;
	struct weft_private_data private_data; /* Of our request or reply. */
	size_t room; /* In packets. */
	struct mock_packet sent[MOCK_PACKETS];
	size_t sent_count;
	unsigned keepalives;
};

struct mock_iface {
	struct weft_iface iface;
	int connect_status, accept_status;
	unsigned connects, flushes;
	struct mock_lane lanes[MOCK_LANES];
	size_t lane_count;
};

/* What sessions need of a worker. The first iface is like shared memory, the second a NIC. */
struct mock_worker {
	struct weft_sessions sessions;
	struct weft_loop loop;
	struct weft_ifaces ifaces;
	struct weft_pool_set buffers;
	struct weft_settings settings;
	struct mock_iface shm, nic;
};

void mock_worker_open(struct mock_worker *worker);

/* Fails the test if a lane, a buffer or an unflushed packet is left. */
void mock_worker_close(struct mock_worker *worker);

/* A reliable endpoint that may use both ifaces. */
void mock_local_init(struct weft_local *local, struct mock_worker *worker, uint16_t port,
		     uint64_t incarnation);

size_t mock_open_lanes(const struct mock_iface *iface);

/* A request that has come to the first iface. Only one exists at a time. */
struct weft_connreq *mock_connreq(const struct weft_private_data *private_data);

/* Fails the test unless that request was rejected. */
struct weft_private_data mock_rejection(void);

/* Cancels whatever the session has under way, as closing its endpoint would. */
void mock_session_close(struct weft_session *session);

static inline struct mock_lane *mock_lane_of(struct weft_lane *lane)
{
	return WEFT_CONTAINER(lane, struct mock_lane, lane);
}
