/* SPDX-License-Identifier: BSD-2-Clause */
/* What sessions know of their worker and of their endpoint. Those fill it in. */
#pragma once

#include "weft/link/routes.h"
#include "weft/link/watchdog.h"

/* All of one worker's. */
struct weft_sessions {
	struct weft_list due; /* They have something to send at the end of this round. */
	struct weft_list ready; /* They wait for weft_session_advance. */
	struct weft_list awaited; /* The lanes whose peers may need waking. */

	struct weft_loop *loop;
	struct weft_ifaces *ifaces;
	struct weft_pool_set *buffers;
	const struct weft_settings *settings;
	struct weft_heard_hosts heard[WEFT_TRANSPORT_COUNT]; /* One speaks for no other. */
	struct weft_route_table routes;
};

/* The bounds on an endpoint's sessions: on their lanes, and on what expired ones keep. */
struct weft_cap {
	struct weft_list holders, queued, expired; /* The last two have the oldest first. */
	size_t holder_count, expired_bytes;
	uint64_t next_check_ms; /* The first time at which a parked peer may be called on. */
	struct weft_timer review;
};

/* An endpoint, as the local end of its sessions. */
struct weft_local {
	struct weft_traffic traffic;
	struct fi_weft_stats stats; /* The other members that are counted as things happen. */
	struct weft_sessions *sessions;
	enum weft_service service;
	unsigned transports;
	enum weft_scope scope; /* Of its listeners. */
	uint8_t traffic_class;
	bool is_patient; /* See weft_connect_params. */
	bool withholds_window; /* From the peers that it now calls or accepts. */
	uint64_t closing; /* FI_SEND and FI_RECV: the halves whose operations end unreported. */
	struct weft_address address;
	struct weft_hello hello; /* What it says when it calls or accepts. */
	struct weft_hello answer; /* A connected endpoint's peer's, for the data in it. */
	struct weft_gate gate;
	struct weft_session *ud; /* Receives the datagrams of all peers on a NIC, or NULL. */
	struct weft_listeners resumption; /* Where peers call back, if its name will not do. */
	struct weft_cap cap;
};

void weft_sessions_init(struct weft_sessions *sessions);
void weft_sessions_destroy(struct weft_sessions *sessions);
void weft_local_init(struct weft_local *local);
void weft_local_destroy(struct weft_local *local);

/* Adds the sessions that are open on each rail. */
void weft_local_count_open(const struct weft_local *local, struct fi_weft_stats *stats);

/*
 * The two steps before a session with connreq->from deals with a request. If either is false, that
 * is used up. `callers` is as for weft_gate_admits.
 */
bool weft_local_screen(struct weft_local *local, struct weft_connreq *connreq,
		       struct weft_hello *hello);
bool weft_local_admit(struct weft_local *local, struct weft_connreq *connreq,
		      const struct weft_hello *hello, const struct weft_secret *callers);

static inline struct weft_claim weft_local_claim(const struct weft_local *local)
{
	return (struct weft_claim){local->transports, local->service, local->scope,
				   local->sessions->settings->tcp_ports};
}

/* What the endpoint's name is to carry. */
struct weft_routes weft_local_routes(const struct weft_local *local);

/* Likewise. Lanes that are set up over UD have only the port's IP. */
static inline struct weft_ud_address weft_local_ud_address(const struct weft_local *local)
{
	const struct weft_iface *iface = weft_ifaces_with_ud_setup(
		local->sessions->ifaces, local->transports, local->service);

	if (!iface || (local->address.family &&
		       !weft_address_same_ip(&iface->port->address, &local->address)))
		return (struct weft_ud_address){0};
	return iface->ud_address;
}
