/* SPDX-License-Identifier: BSD-2-Clause */
/* The input is what a connected peer sends: packets, framed as they are over verbs. */
#include "session/internal.h"
#include "victim.h"
#include "weft/transport/fastpath.h"

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t length);

/* As the worker does with what it polls: the short path first, and then the full one. */
static bool on_packet(void *owner, WEFT_UNUSED enum weft_transport_id transport,
		      const struct weft_header *header, const void *payload)
{
	struct weft_peer *peer = owner;

	return (payload && peer->source.plain &&
		weft_eager_on_short(&peer->source, &peer->source.credit, header, payload)) ||
	       weft_peer_dispatch(peer, header, payload);
}

/* A session over shared memory has no stream, so it is lent one for the time of the input. */
static struct weft_stream lent;

static void unpack_in_stream(struct weft_peer *peer, const uint8_t *input, size_t length)
{
	struct weft_session *session = &peer->source.session;

	if (session->local->service != WEFT_DATAGRAM)
		session->stream = lent;
	peer->source.plain = !weft_session_is_stale(session);
	weft_unpack(peer, (const char *)input, length, on_packet);
	session->stream = (struct weft_stream){0};
	weft_session_reset_farewell(session, false);
}

static void feed(struct victim *victim, const uint8_t *input, size_t length)
{
	struct weft_endpoint *stand_in = victim_add_endpoint(victim);
	struct weft_peer *peer = victim_call(victim, victim_address(victim, stand_in));

	/* Control alone connects the two, and polls no ring, so the stand-in never answers. */
	while (!weft_session_may_send(&peer->source.session)) {
		victim_accept(victim, stand_in);
		weft_worker_control(victim->worker);
	}
	unpack_in_stream(peer, input, length);
	weft_sessions_flush(&victim->worker->sessions);

	WEFT_FOR_PEERS(sender, stand_in) {
		sender->source.session.reception = WEFT_DEAF;
		sender->source.plain = false;
	}
	weft_endpoint_close(stand_in);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t length)
{
	static const struct weft_stream streams[] = {
		{.id = 0}, {.id = 1}, {.id = 1, .generation = 1, .tx_generation = 1}};

	for (size_t i = 0; i < WEFT_COUNT(streams); i++) {
		lent = streams[i];
		for_each_service(feed, input, length);
	}
	return 0;
}
