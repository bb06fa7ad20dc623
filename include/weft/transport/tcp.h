/* SPDX-License-Identifier: BSD-2-Clause */
/* The TCP transport: lanes over the kernel's sockets, by whichever route reaches the peer. */
#pragma once

#include "weft/transport/transport.h"

/* What a domain knows of its host. */
struct weft_tcp_host {
	const struct weft_port *port; /* The domain's own. */
	struct weft_ports interfaces;
	struct weft_routes routes; /* To the host, besides that port's address. */
};

/* The iface. It takes no descriptor and no memory before its first lane. */
struct weft_tcp;

extern const struct weft_transport weft_tcp_transport;

int weft_tcp_open(const struct weft_tcp_host *host, struct weft_loop *loop,
		  const struct weft_settings *settings, struct weft_iface **iface);

/* The rest is for the fast path. This copies a packet, and sends it now or with its burst. */
bool weft_tcp_send(struct weft_lane *lane, struct weft_header header, const void *payload,
		   bool more);

/* Sends all that waits for company. It is late if the program has made no call for long. */
void weft_tcp_push(struct weft_tcp *tcp, bool is_late);

/* A poll starts, gives each lane that may have something once, and ends. */
void weft_tcp_start_poll(struct weft_tcp *tcp, bool is_thorough);
struct weft_lane *weft_tcp_next_lane(struct weft_tcp *tcp);
void weft_tcp_end_poll(struct weft_tcp *tcp);

/* Has the next poll read all of the lane, whether or not the kernel has spoken of it. */
void weft_tcp_suspect(struct weft_lane *lane);

/* The next packet that has been read, until it is taken. A malformed one has no payload. */
bool weft_tcp_peek(struct weft_lane *lane, const struct weft_header **header, const void **payload);
void weft_tcp_take(struct weft_lane *lane);

/* The header of the next packet if it is part of a long payload, or else NULL. */
const struct weft_header *weft_tcp_run_header(const struct weft_lane *lane);

/* Reads more, and a long payload into the room if that is not empty. False if nothing came. */
bool weft_tcp_read(struct weft_lane *lane, struct iovec room);

/* Ends a lane's turn: first the completions of what has been delivered, and then the rest. */
struct weft_completion *weft_tcp_next_done(struct weft_lane *lane);
void weft_tcp_end_turn(struct weft_lane *lane, bool is_stalled);
