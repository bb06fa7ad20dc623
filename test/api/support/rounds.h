/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Numbered rounds of every kind of operation, which two peers run against each other. A loss, a
 * repetition or a change of order fails the test.
 */
#ifndef WEFT_TEST_API_ROUNDS_H
#define WEFT_TEST_API_ROUNDS_H

#include "window.h"

#define TRAFFIC_MESSAGES 6

struct traffic {
	struct node *node;
	unsigned round;
	struct window own, theirs;
	char *out[TRAFFIC_MESSAGES], *in[TRAFFIC_MESSAGES], *written, *read;
	uint64_t fetched;
	bool peer_is_done;
};

/* Each step has two halves, so that one thread can play both peers. The node has ONE_SIDED_CAPS. */
void offer_traffic(struct traffic *traffic, struct node *node);
void accept_traffic(struct traffic *traffic);

/* Finishing returns whether the peer said in this round that it is done. */
void start_round(struct traffic *traffic, bool is_done);
bool finish_round(struct traffic *traffic);

/* Fails unless a and b have healed their one connection, and it still carries messages. */
void expect_only_reconnections(void);

#endif
