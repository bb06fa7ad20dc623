/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint with every kind of operation under way, driven through the worker's own calls. */
#pragma once

#include "worker/internal.h"

struct victim {
	struct weft_domain domain;
	struct weft_worker *worker;
	struct weft_av av;
	struct weft_cq cq;
	struct weft_endpoint *endpoint;
	struct weft_mr mr;
	char *buffers[32];
	size_t buffer_count;
	size_t accepted;
};

#define REQUIRE(condition) ((condition) ? (void)0 : __builtin_trap())

void victim_open(struct victim *victim);

/* Another enabled endpoint in the victim's worker, which the caller closes. */
struct weft_endpoint *victim_add_endpoint(struct victim *victim);

/* Posts receives, and sends and one-sided operations to this address. Returns its peer. */
struct weft_peer *victim_start_work(struct victim *victim, const struct weft_address *address);

/* Ends all lanes, and traps unless each operation has ended exactly once and nothing has leaked. */
void victim_close(struct victim *victim);
