/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint with every kind of operation under way, driven through the worker's own calls. */
#pragma once

#include "worker/internal.h"

struct victim {
	enum weft_service service;
	struct weft_domain domain;
	struct weft_worker *worker;
	struct weft_av av;
	struct weft_cq cq;
	struct weft_endpoint *endpoint;
	struct weft_mr mr;
	char *buffers[32];
	size_t buffer_count;
	size_t accepted;

	/* For connected endpoints: their events, and what a passive endpoint has. */
	struct weft_eq *eq;
	struct fid fid;
	struct weft_poller poller;
	struct weft_gate gate;
	struct weft_listeners listeners;
};

#define REQUIRE(condition) ((condition) ? (void)0 : __builtin_trap())

/*
 * Feeds the input to an RDM, a MSG and a DGRAM victim. After each it ends all lanes, and traps
 * unless each operation has ended exactly once and nothing has leaked.
 */
void for_each_service(void (*feed)(struct victim *, const uint8_t *, size_t), const uint8_t *input,
		      size_t length);

/* Another enabled endpoint in the victim's worker, which the caller closes. */
struct weft_endpoint *victim_add_endpoint(struct victim *victim);

/* Where a caller reaches one of the victim's endpoints. */
const struct weft_address *victim_address(const struct victim *victim,
					  const struct weft_endpoint *endpoint);

/* A connected endpoint accepts the request that is waiting, if any. Returns whether it did. */
bool victim_accept(struct victim *victim, struct weft_endpoint *endpoint);

/* Posts receives, and every kind of transmit that its type has, to the first peer. */
void victim_start_work(struct victim *victim);

/* Makes this address the first peer, and starts the work. */
struct weft_peer *victim_call(struct victim *victim, const struct weft_address *address);
