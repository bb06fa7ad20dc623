/* SPDX-License-Identifier: BSD-2-Clause */
/* Flow control: the credits that keep a lane's sends from outrunning the peer's buffers. */
#pragma once

#include "weft/transport/verbs.h"

struct weft_qp;

/*
 * The sends that a receiver takes on trust: one with an SRQ, and one with a queue for each lane.
 * These two numbers and the credit messages are part of the wire protocol.
 */
#define WEFT_VERBS_ALLOWANCE 4
#define WEFT_VERBS_OWN_WINDOW 32

enum weft_credit_message_type {
	WEFT_CREDIT_GRANT = 1, /* So many more sends may be made. */
	WEFT_CREDIT_RECALL, /* Asks for the credits beyond the allowance. */
	WEFT_CREDIT_RELEASE, /* Gives up so many, in answer. */
	WEFT_CREDIT_QUESTION, /* Asks for a receipt. */
	WEFT_CREDIT_RECEIPT,
};

/* A send about credits, which needs none. Its length tells it from a packet. */
struct weft_credit_message {
	uint32_t type, amount;
};

/*
 * On iWARP, a byte that the peer reads to learn that all before has arrived. An empty read would
 * need none, but Soft-iWARP answers one that had to queue with the previous read's address.
 */
struct __attribute__((packed)) weft_echo {
	uint64_t address;
	uint32_t key;
};

/* There, the caller's first credit message has its echo behind it, and so has the callee's hello.
 */
struct weft_first_grant {
	struct weft_credit_message message;
	struct weft_echo echo;
};

_Static_assert(sizeof(struct weft_first_grant) < sizeof(struct weft_header), "it is no packet");

/* The window, and the credit messages that can be on their way beside it. */
#define WEFT_VERBS_OWN_RQ_SIZE (WEFT_VERBS_OWN_WINDOW + 8)

/* What the peer may send: its credits, its sends on their way, and `owed` add up to `size`. */
struct weft_window {
	uint32_t owed;
	uint32_t due_at; /* So many do not wait for a packet to carry them. 0 until the first send.
			  */
	uint32_t carried; /* A mask for those that a packet may carry. */
	uint32_t size;
	uint64_t taken, taken_at_trim; /* Sends, but for credit messages. */
	uint8_t idle_trims;
	bool recall_due, recalled;
	bool was_recalled; /* Ever. */
	struct weft_list raised_node;
};

/* Our request for a receipt. */
enum weft_question {
	WEFT_QUESTION_NONE,
	WEFT_QUESTION_DUE,
	WEFT_QUESTION_POSTED,
	WEFT_QUESTION_PRESSED, /* The peer's agent has been woken for it. */
};

/* How the SRQ's buffers follow the windows that are larger than the allowance. */
struct weft_demand {
	size_t depth, limit; /* The second is lower once more buffers could not be had. */
	struct weft_list raised;
	size_t raised_count, promised;

	struct weft_trimmer *trimmer; /* Or NULL. */
	struct weft_trimmable trimmable;
	struct weft_list retiring; /* Buffers that are still posted, but no longer counted. */
	bool flush_due;
	struct weft_verbs_lane *loopback; /* While it flushes those out. */
};

/* window.c. Shrinking takes from what is owed, and so may stop short. */
void weft_window_open(struct weft_qp *qp, uint32_t rq_size);
void weft_window_adapt(struct weft_qp *qp);
void weft_window_shrink(struct weft_qp *qp, uint32_t size);
void weft_window_close(struct weft_qp *qp);
size_t weft_srq_demand(const struct weft_verbs *verbs);

/* credit.c. The first is false for an unknown message. The second leaves those without room
 * due. */
bool weft_qp_on_credit_message(struct weft_qp *qp, const void *bytes, size_t length);
void weft_verbs_send_credit_messages(struct weft_verbs *verbs);
void weft_qp_agree_on_credits(struct weft_qp *qp, bool peer_has_srq);
void weft_verbs_hasten(struct weft_lane *lane, uint16_t listening_port);

/* wake.c */
uint32_t weft_verbs_heard(const struct weft_lane *lane);
void weft_verbs_ask(struct weft_lane *lane);
enum weft_receipt weft_verbs_receipt(struct weft_lane *lane);
void weft_verbs_wake(struct weft_lane *lane, uint16_t listening_port);
bool weft_verbs_lacks_credit(const struct weft_lane *lane);

/* stall.c. The first holds the work that was just received behind what is held already. */
void weft_qp_hold_behind(struct weft_qp *qp, struct iovec bytes);
bool weft_verbs_next_held(struct weft_verbs *verbs, struct weft_work *work);
void weft_qp_drop_held(struct weft_qp *qp);
