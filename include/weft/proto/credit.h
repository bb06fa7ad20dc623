/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Flow control: shares an endpoint's budget for unexpected messages among its peers.
 *
 * A sender may send eagerly while its balance is above zero, so the receiver sees for itself when a
 * sender is stuck. It then always answers: with credit, or with the word to use rendezvous and keep
 * the data. A busy peer's window grows while the budget is plentiful.
 */
#pragma once

#include "weft/core/wire.h"

#define WEFT_MAX_WINDOW (2 * 1024 * 1024)

/* An endpoint's. All are in the bytes that weft_wire_cost gives. */
struct weft_budget {
	int64_t limit;
	int64_t held; /* By unexpected messages. */
	int64_t promised; /* The sum of the peers' windows. */
	int64_t scarce_at; /* A lower limit, from when memory was last found short; or 0. */
};

/* Both directions of one connection. */
struct weft_credit {
	int32_t balance; /* Ours to spend. The last message may overdraw it. */
	int32_t granted, refill_at, window; /* The peer's, as far as we know. */
	bool denied; /* The peer has no more to give. */
	bool denying; /* We have told it the same. */
	bool stalled; /* Our oldest send waits for credit. */
	bool unmetered; /* For datagrams, which are dropped where others would be held back. */
};

/* Starts afresh, for a new lane. */
void weft_credit_open(struct weft_credit *credit, struct weft_budget *budget, bool unmetered);
void weft_credit_close(struct weft_credit *credit, struct weft_budget *budget);

/* Charges the peer for a message. If true, it is due a CREDIT of *amount, which may be 0. */
bool weft_credit_charge(struct weft_credit *credit, struct weft_budget *budget, int32_t cost,
			int32_t *amount);

/* Takes the amount in a CREDIT packet. Returns false for one that no honest peer would give. */
bool weft_credit_add(struct weft_credit *credit, uint64_t amount);

/* Whether another eager message may be sent. */
bool weft_credit_available(struct weft_credit *credit);

static inline bool weft_budget_can_hold(const struct weft_budget *budget, size_t length)
{
	return budget->held + weft_wire_cost(length) <= budget->limit;
}
