/* SPDX-License-Identifier: BSD-2-Clause */
/* Answers calls, and settles those that cross so that a peer has exactly one link. */
#include "peer.h"
#include "weft/log.h"

static void encode_answer(const struct weft_endpoint *endpoint, struct weft_greeting *answer)
{
	struct weft_hello hello = endpoint->hello;

	hello.job_key = 0;
	weft_wire_encode_hello(&hello, answer);
}

int weft_peer_accept(struct weft_peer *peer, struct weft_call *call)
{
	struct weft_engine *engine = peer->endpoint->engine;
	bool local = call->transport == WEFT_SHM;
	struct weft_greeting answer;
	struct weft_link *link;
	int status;

	encode_answer(peer->endpoint, &answer);
	status = local ? weft_shm_accept(&engine->shm, call, &answer, peer, &link)
		       : weft_verbs_accept(engine->verbs, call, &answer, peer, &link);
	if (status)
		return status;
	if (peer->state == WEFT_PEER_IDLE)
		weft_peer_leave_idle(peer);
	/* Our own call, if there is one, has lost. */
	weft_peer_drop_link(peer);
	weft_peer_use_link(peer, link);
	peer->silent_ticks = 0;
	peer->state = WEFT_PEER_ACCEPTING;
	if (local)
		weft_peer_go_up(peer, NULL);
	return 0;
}

/* Both sides reach the same answer from the two incarnations, so exactly one of two calls wins. */
static bool should_accept(struct weft_peer *peer, const struct weft_hello *hello)
{
	if (peer->failure.error)
		return false;
	switch (peer->state) {
	case WEFT_PEER_DIALLING:
		return hello->incarnation > peer->endpoint->hello.incarnation;
	case WEFT_PEER_ACCEPTING:
	case WEFT_PEER_CONNECTED:
		/* A call that is newer than the link means that the peer no longer has the link. */
		if (hello->incarnation != peer->incarnation || hello->dials > peer->dials)
			weft_peer_doom(peer, FI_ECONNRESET, WEFT_CAUSE_PEER_LOST);
		return false;
	default:
		return true;
	}
}

static void answer_peer(struct weft_peer *peer, struct weft_call *call,
			const struct weft_hello *hello)
{
	if (peer->endpoint->closing == (FI_SEND | FI_RECV) && peer->state == WEFT_PEER_IDLE) {
		weft_call_refuse(call, WEFT_VERDICT_REJECTED);
	} else if (!should_accept(peer, hello) ||
		   !weft_peer_identify(peer, weft_hello_context(peer->endpoint, hello))) {
		weft_call_refuse(call, WEFT_VERDICT_LATER);
	} else if (call->exceeds_mtu) {
		/* A call of ours has the smaller MTU, which suits both. */
		weft_call_refuse(call, WEFT_VERDICT_LATER);
		if (peer->state == WEFT_PEER_IDLE)
			weft_peer_connect(peer);
	} else {
		peer->incarnation = hello->incarnation;
		peer->dials = hello->dials;
		weft_peer_accept(peer, call);
	}
}

void weft_answer_call(struct weft_endpoint *endpoint, struct weft_call *call)
{
	struct weft_greeting answer;
	struct weft_hello hello;
	struct weft_peer *peer;

	weft_watchdog_hear(endpoint->engine, &call->from);
	if (!weft_call_screen(call, endpoint->attr.service, endpoint->attr.job_key, &hello))
		return;
	if (endpoint->inlet && call->transport == WEFT_VERBS) {
		encode_answer(endpoint, &answer);
		if (endpoint->inlet->link)
			weft_verbs_point_to_inlet(call, endpoint->inlet->link, &answer);
		else
			weft_call_refuse(call, WEFT_VERDICT_REJECTED);
		return;
	}
	peer = weft_peer_obtain(endpoint, &call->from);
	if (!peer) {
		weft_call_refuse(call, WEFT_VERDICT_LATER);
		return;
	}
	answer_peer(peer, call, &hello);
	weft_peer_release(peer);
}
