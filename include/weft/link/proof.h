/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How two endpoints show each other that they know a secret, without sending it.
 *
 * A caller first *knocks*, and is refused with a challenge. Its request then carries a *proof* over
 * that. Both sides derive a key from the same digest, and with it *seal* the reply, and later each
 * hello that resumes the session or opens a stripe.
 */
#pragma once

#include "weft/core/name.h"
#include "weft/transport/transport.h"

/* What a proof is made with. It has no padding. */
struct weft_keying {
	struct weft_job_key job_key;
	struct weft_secret callees; /* Or its ticket. */
	struct weft_secret callers; /* It counts only with a ticket. */
	uint8_t unused[6];
};

/* What makes a proof good only once. */
struct weft_nonces {
	uint64_t callers, callees;
};

/* Fills in the proof of a request that is otherwise complete. False without memory. */
bool weft_prove(struct weft_hello *request, const struct weft_keying *keying,
		struct weft_nonces nonces, struct weft_session_key *key);

/* The ticket by which the owner of `callees` can call us back, or 0 if we need none. It is odd. */
uint64_t weft_ticket(const struct weft_secret *own, const struct weft_secret *callees);

/* What a seal says besides its hello, so that it is good for nothing else. */
struct weft_seal {
	const struct weft_session_key *key;
	bool is_by_acceptor; /* Of the session's first lane. */
	uint32_t answers; /* In a reply, the number of the request. */
};

void weft_seal_hello(struct weft_hello *hello, struct weft_seal seal);
bool weft_hello_is_sealed(const struct weft_hello *hello, struct weft_seal seal);

/* gate.c. It decides which requests for a first lane an endpoint takes. It starts zeroed. */
struct weft_gate {
	struct weft_job_key job_key;
	struct weft_secret secret;
	uint8_t secret_bits; /* 0 for an endpoint that takes callers without its secret too. */
	struct weft_challenges *challenges; /* NULL until the first knock. */
};

void weft_gate_destroy(struct weft_gate *gate);

/*
 * Returns true, with the request's key and ticket filled in, or else has used it up. `callers` is
 * the secret that we have for the caller, or NULL.
 */
bool weft_gate_admits(struct weft_gate *gate, struct weft_connreq *connreq,
		      const struct weft_hello *hello, const struct weft_secret *callers);

/* The next request that a passive endpoint admits, whose listeners use this poller, or NULL. */
struct weft_connreq *weft_gate_next(struct weft_gate *gate, struct weft_poller *poller,
				    struct weft_hello *hello);
