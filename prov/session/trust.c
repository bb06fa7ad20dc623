/* SPDX-License-Identifier: BSD-2-Clause */
/* A session's side of the proofs: those of its first call, and the seals on all later hellos. */
#include "internal.h"
#include "weft/base/machine.h"

static const struct weft_state trust_states[] = {
	[WEFT_TRUST_UNASKED] = {"unasked", "knocking"},
	[WEFT_TRUST_KNOCKING] = {"knocking", "unasked challenged"},
	[WEFT_TRUST_CHALLENGED] = {"challenged", "unasked knocking proving"},
	[WEFT_TRUST_PROVING] = {"proving", "unasked knocking"},
};

static void take_step(struct weft_trust *trust, enum weft_trust_step step)
{
	weft_machine_step("trust", trust, &trust_states[trust->step], &trust_states[step]);
	trust->step = step;
}

void weft_session_take_secret(struct weft_session *session, const struct weft_secret *secret)
{
	struct weft_secret *known = &session->trust.secret;

	if (secret->kind > WEFT_TICKET || (secret->kind && known->kind <= WEFT_TICKET))
		*known = *secret;
}

/*
 * It doubles as our ticket, where the callee could want one. One that has given us its own needs
 * none, and a ticket that goes with no secret is only for servers.
 */
static uint64_t own_nonce(const struct weft_session *session)
{
	const struct weft_gate *gate = &session->local->gate;
	uint64_t ticket = gate->secret_bits && session->trust.secret.kind != WEFT_TICKET
				  ? weft_ticket(&gate->secret, &session->trust.secret)
				  : 0;

	return ticket ? ticket : weft_unique_number() & ~UINT64_C(1);
}

static bool answer_challenge(struct weft_session *session, struct weft_hello *request)
{
	const struct weft_gate *gate = &session->local->gate;
	struct weft_keying keying = {.job_key = gate->job_key};
	struct weft_trust *trust = &session->trust;
	struct weft_nonces nonces;

	if (trust->challenge.secret_kind)
		keying.callees = trust->secret;
	if (trust->challenge.secret_kind == WEFT_TICKET)
		keying.callers = gate->secret;
	request->has_proof = true;
	request->serial = trust->challenge.serial;
	memcpy(&nonces, trust->nonces, sizeof(nonces));
	return weft_prove(request, &keying, nonces, &trust->key);
}

void weft_trust_dress_request(struct weft_session *session, struct weft_hello *request)
{
	struct weft_trust *trust = &session->trust;
	bool has_job_key = session->local->gate.job_key.id;

	if (trust->step == WEFT_TRUST_CHALLENGED &&
	    trust->challenge.secret_kind <= trust->secret.kind &&
	    answer_challenge(session, request)) {
		take_step(trust, WEFT_TRUST_PROVING);
		return;
	}
	request->nonce = own_nonce(session);
	trust->key = (struct weft_session_key){0};
	take_step(trust,
		  has_job_key || trust->secret.kind ? WEFT_TRUST_KNOCKING : WEFT_TRUST_UNASKED);
	if (trust->step == WEFT_TRUST_UNASKED)
		return;
	*request =
		(struct weft_hello){.service = WEFT_KNOCK,
				    .nonce = request->nonce,
				    .knock = {request->service, trust->secret.kind, has_job_key}};
	memcpy(trust->nonces, &request->nonce, sizeof(request->nonce));
}

/* A server may have taken the port of a short name, whose secret may also be only garbage. */
bool weft_trust_take_challenge(struct weft_session *session, const struct weft_hello *refusal)
{
	struct weft_trust *trust = &session->trust;

	if (trust->secret.kind == WEFT_LONG_SECRET &&
	    refusal->challenge.secret_kind != WEFT_LONG_SECRET)
		return false;
	memcpy(trust->nonces + offsetof(struct weft_nonces, callees), &refusal->nonce,
	       sizeof(refusal->nonce));
	trust->challenge.serial = refusal->challenge.serial;
	trust->challenge.secret_kind = refusal->challenge.secret_kind;
	trust->challenge.echo = (uint32_t)refusal->nonce;
	take_step(trust, WEFT_TRUST_CHALLENGED);
	return true;
}

bool weft_trust_is_refusal_stale(const struct weft_session *session,
				 const struct weft_hello *refusal)
{
	return session->trust.step == WEFT_TRUST_PROVING &&
	       session->trust.challenge.echo != (uint32_t)refusal->nonce;
}

void weft_trust_settle(struct weft_session *session, const struct weft_session_key *key)
{
	struct weft_trust *trust = &session->trust;

	take_step(trust, WEFT_TRUST_UNASKED);
	trust->key = *key;
	trust->heard.resumption = trust->heard.stripe = 0;
}

bool weft_trust_take_reply(struct weft_session *session, const struct weft_hello *reply)
{
	struct weft_session_key key = session->trust.key;

	if (session->trust.step != WEFT_TRUST_UNASKED &&
	    (session->trust.step != WEFT_TRUST_PROVING ||
	     !weft_hello_is_sealed(reply, (struct weft_seal){&key, true, 0})))
		return false;
	weft_trust_settle(session, &key);
	return true;
}

struct weft_seal weft_trust_own_seal(const struct weft_session *session, uint32_t answers)
{
	return (struct weft_seal){&session->trust.key, session->stream.prevails, answers};
}

bool weft_trust_is_peers(const struct weft_session *session, const struct weft_hello *hello,
			 uint32_t answers)
{
	return hello->resume.session == session->stream.id &&
	       weft_hello_is_sealed(hello, (struct weft_seal){&session->trust.key,
							      !session->stream.prevails, answers});
}

/* Each request has a higher number than the one before, so a recording of one is of no use. */
bool weft_trust_take_request(struct weft_session *session, const struct weft_hello *request)
{
	uint32_t *heard = request->service == WEFT_STRIPE ? &session->trust.heard.stripe
							  : &session->trust.heard.resumption;

	if (request->resume.attempts <= *heard || !weft_trust_is_peers(session, request, 0))
		return false;
	*heard = request->resume.attempts;
	return true;
}
