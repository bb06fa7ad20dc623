/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Challenges callers, and checks their proofs. All that is kept of one that has proved nothing is a
 * place in a ring, which later knocks take over. It is told nothing that depends on a secret.
 */
#include <stdlib.h>

#include "weft/base/log.h"
#include "weft/core/crypto.h"
#include "weft/link/link.h"

/* It exceeds the transports' backlogs, so a flood cannot outrun a caller that answers promptly. */
#define RING_SIZE 4096
#define SOURCE_BUCKETS 64
#define GUESSES_AT_ONCE 8

struct challenge {
	struct weft_nonces nonces;
	uint16_t serial;
	uint8_t wanted; /* A kind of secret. */
	bool is_open;
};

struct weft_challenges {
	uint16_t next_serial;
	uint64_t salt;
	uint64_t forgiven_at_ms[SOURCE_BUCKETS]; /* When all wrong guesses from there will be. */
	struct challenge ring[RING_SIZE];
};

void weft_gate_destroy(struct weft_gate *gate)
{
	free(gate->challenges);
}

static enum weft_reject_reason object_to_job_key(const struct weft_gate *gate,
						 const struct weft_connreq *connreq,
						 bool has_guessed)
{
	weft_alert(FI_LOG_EP_CTRL,
		   "refusing a request from %s: its job key is not ours%s; "
		   "give every process the same FI_WEFT_JOB_KEY or auth_key",
		   weft_address_ip_text(&connreq->source).text,
		   has_guessed && gate->secret_bits ? ", or it lacks this endpoint's name" : "");
	return WEFT_REJECT_JOB_KEY;
}

static enum weft_reject_reason object_to_stranger(const struct weft_connreq *connreq)
{
	weft_alert(FI_LOG_EP_CTRL,
		   "refusing a request from %s: it was not given this endpoint's name; "
		   "FI_WEFT_ADMIT_ALL=yes would let in anyone who knows the port",
		   weft_address_ip_text(&connreq->source).text);
	return WEFT_REJECT_STRANGER;
}

/* Whether a caller that has so much stands a chance. */
static enum weft_reject_reason judge_claim(const struct weft_gate *gate,
					   const struct weft_connreq *connreq, bool has_job_key,
					   unsigned kind)
{
	if (has_job_key != !!gate->job_key.id)
		return object_to_job_key(gate, connreq, false);
	if (gate->secret_bits && kind != WEFT_TICKET && kind != gate->secret.kind)
		return object_to_stranger(connreq);
	return WEFT_REJECT_NONE;
}

static struct challenge *open_challenge(struct weft_gate *gate)
{
	if (!gate->challenges && (gate->challenges = calloc(1, sizeof(*gate->challenges))))
		gate->challenges->salt = weft_unique_number();
	if (!gate->challenges)
		return NULL;
	uint16_t serial = gate->challenges->next_serial++;
	struct challenge *challenge = &gate->challenges->ring[serial % RING_SIZE];

	*challenge = (struct challenge){
		.nonces.callees = weft_unique_number(), .serial = serial, .is_open = true};
	return challenge;
}

/* A server asks for a secret only to prove itself with, and only a long name insists on that. */
static struct weft_hello answer_knock(struct weft_gate *gate, const struct weft_connreq *connreq,
				      const struct weft_hello *knock)
{
	unsigned kind = knock->knock.secret_kind;
	enum weft_reject_reason reason = judge_claim(gate, connreq, knock->knock.has_job_key, kind);
	struct challenge *challenge = reason ? NULL : open_challenge(gate);

	if (!challenge)
		return (struct weft_hello){.reason = reason ? reason : WEFT_REJECT_RETRY};
	challenge->nonces.callers = knock->nonce;
	if (gate->secret_bits || (kind == WEFT_LONG_SECRET && kind == gate->secret.kind))
		challenge->wanted = (uint8_t)kind;
	return (struct weft_hello){
		.reason = WEFT_REJECT_CHALLENGE,
		.nonce = challenge->nonces.callees,
		.challenge = {.serial = challenge->serial, .secret_kind = challenge->wanted}};
}

/* The manual gives the time that guessing then takes. The kernel vouches for a local caller. */
static uint64_t penalty_ms(const struct weft_gate *gate, const struct weft_connreq *connreq,
			   unsigned kind)
{
	if (connreq->is_of_our_user || (gate->secret_bits > 64 && kind != WEFT_TICKET))
		return 0;
	if (gate->job_key.id || gate->secret_bits > 48)
		return 10;
	return gate->secret_bits >= 32 ? 1000 : 60000;
}

static uint64_t *debt_of(struct weft_challenges *challenges, struct weft_address source)
{
	source.port = 0;
	source.host = 0;
	return &challenges->forgiven_at_ms[weft_hash_mix(weft_address_hash(&source) ^
							 challenges->salt) %
					   SOURCE_BUCKETS];
}

static struct weft_keying keying_for(const struct weft_gate *gate, unsigned kind,
				     const struct weft_secret *callers)
{
	struct weft_keying keying = {.job_key = gate->job_key};

	if (kind > WEFT_TICKET)
		keying.callees = gate->secret;
	if (kind != WEFT_TICKET)
		return keying;
	if (callers && callers->kind > WEFT_TICKET)
		keying.callers = *callers;
	keying.callees = weft_secret_of(WEFT_TICKET, weft_ticket(&gate->secret, &keying.callers));
	return keying;
}

/* A wrong proof leaves the challenge open, or a stranger could use up those of others. */
static enum weft_reject_reason
check_proof(const struct weft_gate *gate, struct challenge *challenge, struct weft_connreq *connreq,
	    const struct weft_hello *request, const struct weft_secret *callers)
{
	uint64_t *debt = debt_of(gate->challenges, connreq->source), now_ms = weft_clock_ms();
	struct weft_keying keying = keying_for(gate, challenge->wanted, callers);
	uint64_t penalty = penalty_ms(gate, connreq, challenge->wanted);
	struct weft_hello sound = *request;

	if ((penalty && *debt > now_ms + (GUESSES_AT_ONCE - 1) * penalty) ||
	    (challenge->wanted == WEFT_TICKET && !(*keying.callees.bytes & 1)) ||
	    !weft_prove(&sound, &keying, challenge->nonces, &connreq->key))
		return WEFT_REJECT_RETRY;
	if (weft_macs_equal(&sound, request, sizeof(sound))) {
		challenge->is_open = false;
		return WEFT_REJECT_NONE;
	}
	*debt = weft_max(*debt, now_ms) + penalty;
	return gate->job_key.id ? object_to_job_key(gate, connreq, true)
				: object_to_stranger(connreq);
}

/* The refusal names the challenge that was meant, in case that has replaced the caller's. */
static struct weft_hello answer_proof(struct weft_gate *gate, struct weft_connreq *connreq,
				      const struct weft_hello *request,
				      const struct weft_secret *callers)
{
	struct challenge *challenge =
		gate->challenges ? &gate->challenges->ring[request->serial % RING_SIZE] : NULL;

	if (!challenge || !challenge->is_open || challenge->serial != request->serial)
		return (struct weft_hello){.reason = WEFT_REJECT_RETRY};
	connreq->ticket = challenge->nonces.callers;
	return (struct weft_hello){.reason =
					   check_proof(gate, challenge, connreq, request, callers),
				   .nonce = challenge->nonces.callees};
}

bool weft_gate_admits(struct weft_gate *gate, struct weft_connreq *connreq,
		      const struct weft_hello *hello, const struct weft_secret *callers)
{
	struct weft_hello refusal = {0};

	if (hello->service == WEFT_KNOCK) {
		refusal = answer_knock(gate, connreq, hello);
	} else if (hello->has_proof) {
		refusal = answer_proof(gate, connreq, hello, callers);
	} else {
		refusal.reason = judge_claim(gate, connreq, false, WEFT_NO_SECRET);
		connreq->ticket = hello->nonce;
	}
	if (refusal.reason)
		weft_connreq_reject(connreq, &refusal);
	return !refusal.reason;
}

struct weft_connreq *weft_gate_next(struct weft_gate *gate, struct weft_poller *poller,
				    struct weft_hello *hello)
{
	struct weft_watch *watch = weft_poller_next(poller);
	struct weft_lane_event event;

	return watch && watch->serve(watch, &event) && event.type == WEFT_LANE_CONNREQ &&
			       weft_connreq_screen(event.connreq, WEFT_SERVICE_BIT(WEFT_CONNECTED),
						   hello) &&
			       weft_gate_admits(gate, event.connreq, hello, NULL)
		       ? event.connreq
		       : NULL;
}
