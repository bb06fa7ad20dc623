/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Flow control: shares an endpoint's budget for unexpected messages among its peers.
 *
 * A sender with a *window* may send eagerly while its balance is above zero, so the receiver sees
 * for itself when a sender is stuck, and then always answers. A busy peer's window grows while the
 * budget is plentiful.
 *
 * Since the last message may overdraw it, a window is dear. Where the budget cannot back one, the
 * peer gets a *ration*, which may be 0. It sends eagerly what that covers in full, and for the rest
 * it uses rendezvous and keeps the data.
 *
 * An RTS takes credit of its own, since the receiver may have to keep a record of it. All credit is
 * backed by the budget, so that no number of peers can exceed it. The one exception keeps a full
 * endpoint reachable: a peer of which it keeps no record may always send one RTS.
 */
#pragma once

#include "weft/base/list.h"
#include "weft/core/wire.h"

#define WEFT_MAX_WINDOW (2 * 1024 * 1024)

/* A record's memory, with the pool's share, and the rows that a deep search would add for it. */
#define WEFT_RECORD_SIZE 88
#define WEFT_RECORD_INDEX 56

/* An endpoint's, or that of all the members of shared queues. All are in bytes. */
struct weft_budget {
	int64_t limit;
	int64_t held; /* By unexpected messages, records, and the peers that only those keep. */
	int64_t promised; /* The sum of the peers' windows and rations. */
	int64_t windows; /* How many are windows, each of which may be overdrawn. */
	int64_t records, record_credits; /* Those that are kept, and those that peers may add. */
	int64_t scarce_at; /* A lower limit, from when memory was last found short; or 0. */
	/* For an MPI. Each peer has a first window, and the limit holds no RTS back. */
	bool announces_all;
	struct weft_list starved; /* Of struct weft_records. */
};

/* Both directions of one connection. */
struct weft_credit {
	int32_t balance; /* Ours to spend. */
	int32_t granted, refill_at, window; /* The peer's, as far as we know. */
	bool rationed; /* Our balance is a ration. */
	bool rationing; /* So is the peer's, and `window` is the size of that. */
	bool stalled; /* Our oldest send waits for credit. */
	bool unmetered; /* For datagrams, which are dropped where others would be held back. */
};

/* The same for RTSs. */
struct weft_records {
	struct weft_list starved_node; /* While the peer waits for credit that we lack. */
	uint32_t kept;
	uint16_t balance, granted;
};

enum weft_terms {
	WEFT_WITH_WINDOW,
	WEFT_WITHOUT_WINDOW,
	WEFT_UNMETERED,
};

/* Whether a new peer can have a first window. */
bool weft_budget_has_window(const struct weft_budget *budget);

/* Whether so much more can be held without the credit for it. */
bool weft_budget_has_spare(const struct weft_budget *budget, int64_t cost);
bool weft_budget_is_exceeded(const struct weft_budget *budget);

/* For a new lane: what we grant the peer, and once that is known, what it grants us. */
void weft_credit_open(struct weft_credit *credit, struct weft_budget *budget,
		      enum weft_terms terms);
void weft_credit_start(struct weft_credit *credit, enum weft_terms terms);
void weft_credit_close(struct weft_credit *credit, struct weft_budget *budget);

static inline bool weft_credit_is_open(const struct weft_credit *credit)
{
	return credit->window || credit->rationing;
}

static inline bool weft_credit_has_window(const struct weft_credit *credit)
{
	return credit->window && !credit->rationing;
}

/* The balance that an eager message needs. */
static inline int32_t weft_credit_needed(bool is_ration, size_t length)
{
	return is_ration ? weft_wire_cost(length) : 1;
}

/* Charges the peer for a message, or 0 for an RTS. If true, it is due a CREDIT of *amount. */
bool weft_credit_charge(struct weft_credit *credit, struct weft_budget *budget, int32_t cost,
			int32_t *amount);

/* Takes the amount in a CREDIT packet. Returns false for one that no honest peer would give. */
bool weft_credit_add(struct weft_credit *credit, uint64_t amount, bool is_ration);

/* Whether a message of that length may be sent eagerly. */
bool weft_credit_covers(struct weft_credit *credit, size_t length);

/* The same steps for RTSs. Refilling gives the amount of the RTS_CREDIT that is due, or 0. */
void weft_records_open(struct weft_records *records, struct weft_budget *budget,
		       enum weft_terms terms);
void weft_records_start(struct weft_records *records, enum weft_terms terms);
void weft_records_close(struct weft_records *records, struct weft_budget *budget);
void weft_records_charge(struct weft_records *records, struct weft_budget *budget);
uint16_t weft_records_refill(struct weft_records *records, struct weft_budget *budget,
			     bool has_window);
bool weft_records_add(struct weft_records *records, uint64_t amount);

/* For datagrams, which have no credit. */
static inline bool weft_budget_can_hold(const struct weft_budget *budget, size_t length)
{
	return budget->held + weft_wire_cost(length) <= budget->limit;
}
