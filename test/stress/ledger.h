/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The ledger, in memory that all ranks share. It records every message, and every close and death.
 * From those follow the only failures and losses that fi_weft(7) permits.
 */
#ifndef WEFT_TEST_STRESS_LEDGER_H
#define WEFT_TEST_STRESS_LEDGER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RANKS 4
#define SLOTS RANKS
#define MAX_STEPS 1024
#define MAX_KILLS 3
#define MAX_REGIONS 12
#define FLOOD_LENGTH 4200 /* More than a transmit queue holds. */
#define MAX_MESSAGES (RANKS * MAX_STEPS + FLOOD_LENGTH + 256)

/* Where an endpoint and its successors live. A connected one's slot is its peer's rank. */
struct place {
	int rank, slot;
};

/*
 * Each part of a place has an epoch. It becomes odd before a close or a kill, and even once that
 * has returned. Only the contexts of a scalable endpoint close without the whole.
 */
enum part {
	WHOLE,
	TX,
	RX,
	PARTS
};

#define NO_EPOCH 1U

/* Two places, and their epochs just before an operation was posted. */
struct link {
	struct place from, to;
	unsigned from_epochs[PARTS], to_epochs[PARTS];
	/* The initiator has no connection left to a predecessor of the target. */
	bool caught_up;
};

/* The ways in which a message can be received. Those of one route match in the order sent. */
enum route {
	BY_WILDCARD,
	BY_SOURCE,
	BY_CLAIM,
	BY_MULTI_RECEIVE,
	BY_GATE, /* No receive is posted until the ledger's gate opens. */
	BY_WRITE, /* It is only the remote CQ data of a write. */
	ROUTES
};

enum outcome {
	UNKNOWN,
	SUCCEEDED,
	FAILED,
	CANCELED
};

/* Its label travels as its CQ data, and its bytes follow from that. */
struct message {
	struct link link;
	enum route route;
	size_t length;
	bool assured; /* It completes at FI_TRANSMIT_COMPLETE or later. */
	bool answered; /* It completes only once the target's library has seen it. */
	_Atomic enum outcome sent, received;
	uint64_t receive; /* The number of the receive that took it. */
};

struct remote_region {
	uint64_t key, base;
};

struct card {
	atomic_uint epochs[SLOTS][PARTS];
	atomic_bool open[SLOTS];
	atomic_bool listening;
	atomic_bool gone; /* For good. */
	atomic_bool opened, started, done, satisfied, finished, stopped; /* How far it has got. */
	atomic_uint steps, workers;

	struct remote_region window, regions[MAX_REGIONS];
	atomic_uint region; /* All before this one are closing or closed. */
	atomic_uint slices_taken;
	/* What has perhaps, and what has surely, been added to the window's total. */
	_Atomic uint64_t offered, added;
	atomic_bool was_killed;
};

enum famine {
	BEFORE_FAMINE,
	FAMINE_WANTED,
	IN_FAMINE,
	AFTER_FAMINE
};

struct tally {
	_Atomic uint64_t operations, failures, cancels, closes, forks, kills, wakeups;
};

struct ledger {
	struct card cards[RANKS];
	atomic_bool sleeper_may_wake, gate_open, faults_over;
	_Atomic enum famine famine;
	_Atomic uint64_t receives;
	atomic_uint message_count;
	struct message messages[MAX_MESSAGES];

	/* These run on from seed to seed. */
	_Atomic uint64_t activity;
	struct tally tally;
};

extern struct ledger *ledger;

unsigned epoch_of(struct place place, enum part part);
void begin_closing(struct place place, enum part part);
void end_closing(struct place place, enum part part);

/* From one of this rank's slots. */
struct link link_to(int slot, struct place to);

/* Call it before a slot's endpoint opens: that has no past with those that are open now. */
void meet_the_open(int slot);

/* For an operation that its target has answered. */
void catch_up(const struct link *link);

/* An operation may fail only if this is false. */
bool is_intact(const struct link *link);

struct message *enter_message(struct link link, enum route route, size_t length, uint64_t flags);
uint64_t label_of(const struct message *message);

/* Fails unless the label is that of a message to this rank, which has not been received. */
struct message *expected_message(uint64_t label);
void enter_arrival(struct message *message, uint64_t receive);

/* Once no more is sent: the first message that must still reach this rank, or NULL. */
const struct message *owed_message(void);
void describe_link(const struct link *link);
void describe_message(const struct message *message);

/* When all ranks have ended: checks the order of arrivals, and that nothing canceled came. */
void audit_messages(void);

#endif
