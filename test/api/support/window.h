/* SPDX-License-Identifier: BSD-2-Clause */
/* What the tests of one-sided operations share. Node a is always the initiator. */
#ifndef WEFT_TEST_API_WINDOW_H
#define WEFT_TEST_API_WINDOW_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include "harness.h"

#define ONE_SIDED_CAPS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_FENCE)
#define COUNTING_CAPS (ONE_SIDED_CAPS | FI_RMA_EVENT)
#define PROVIDER_KEYS (FI_MR_PROV_KEY | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED)
#define READ_WRITE (FI_REMOTE_READ | FI_REMOTE_WRITE)

/* What always fits in one packet, and a length that is a rendezvous even for a message. */
#define SHORT_LENGTH ((size_t)4096)
#define LONG_LENGTH (64 * KIB + 3)

/* On one host, the bytes of a read or a write up to this are streamed without being asked for. */
#define LONGEST_PUSH (256 * KIB)

/*
 * A route is a way to the target, with the caller's keys or the provider's. The first forbids
 * direct operations, so that the target's processor is tested over verbs too.
 */
enum route {
	RDM_CALLER_KEYS,
	RDM_PROVIDER_KEYS,
	MSG_CALLER_KEYS,
	MSG_PROVIDER_KEYS,
	SELF_CALLER_KEYS,
	SELF_PROVIDER_KEYS,
	ROUTE_COUNT
};

#define FOR_ROUTES_BEFORE(end, ...)                                                       \
	for (enum route route_ = 0;                                                       \
	     route_ < (end) && (open_route(route_, (struct options){__VA_ARGS__}), true); \
	     close_all(), route_++)

/* Each runs the body with fresh nodes: on all routes, on those to b, or with each kind of key. */
#define FOR_ALL_ROUTES(...) FOR_ROUTES_BEFORE(ROUTE_COUNT, __VA_ARGS__)
#define FOR_ROUTES_TO_B(...) FOR_ROUTES_BEFORE(SELF_CALLER_KEYS, __VA_ARGS__)
#define FOR_BOTH_KEYS(...) FOR_ROUTES_BEFORE(MSG_CALLER_KEYS, __VA_ARGS__)

/* Node b, or a on a route to itself. */
extern struct node *target;

void open_route(enum route route, struct options options);

/* Whether reads and writes on the open route are done by the NIC, without the target's CPU. */
bool route_bypasses_target(void);

/* Registered memory of the target. It is closed with its node at the latest. */
struct window {
	struct fid_mr *mr;
	char *bytes;
	uint64_t address, key;
};

struct fid_mr *register_memory(struct node *node, void *bytes, size_t length, uint64_t access);
struct window open_window(void *bytes, size_t length, uint64_t access);
void close_window(struct window window);

/* Posts a read (FI_READ among the flags) or a write, with the buffer as its context. */
void post_rma(void *buffer, size_t length, struct window window, size_t offset, uint64_t flags);

/* Writes a pattern to the start of a window and reads it back, checking both. */
void expect_round_trip(struct window window, size_t length, unsigned seed);

/* A short round trip, one of this length, and a fetch-and-add. */
void expect_each_kind_of_access(struct window window, size_t length);

#endif
