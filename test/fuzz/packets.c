/* SPDX-License-Identifier: BSD-2-Clause */
/* The input is what a connected peer sends: packets, framed as they are over verbs. */
#include "victim.h"
#include "weft/transport/fastpath.h"

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t length);

/* As the worker does with what it polls: the short path first, and then the full one. */
static bool on_packet(void *owner, WEFT_UNUSED enum fi_weft_transport transport,
		      const struct weft_header *header, const void *payload)
{
	struct weft_peer *peer = owner;

	return (payload && peer->source.plain &&
		weft_eager_on_short(&peer->source, &peer->source.credit, header, payload)) ||
	       weft_peer_dispatch(peer, header, payload);
}

/* Shared memory has no sessions, so the connection is lent one for the time of the input. */
static struct weft_session lent;

static void unpack_in_session(struct weft_peer *peer, const uint8_t *input, size_t length)
{
	struct weft_conn *conn = &peer->source.conn;

	if (conn->local->service != WEFT_DATAGRAM) {
		conn->session.id = lent.id;
		conn->session.era = lent.era;
	}
	peer->source.plain = !weft_session_is_stale(&conn->session);
	weft_unpack(peer, (const char *)input, length, on_packet);
	conn->session.id = conn->session.era = conn->session.rx_era = 0;
	conn->parking = (struct weft_parking){0};
	weft_list_remove(&conn->local->crowded_node);
}

static void feed(struct victim *victim, const uint8_t *input, size_t length)
{
	struct weft_endpoint *stand_in = victim_add_endpoint(victim);
	struct weft_peer *peer = victim_call(victim, victim_address(victim, stand_in));

	/* Control alone connects the two, and polls no ring, so the stand-in never answers. */
	while (peer->source.conn.state != WEFT_CONN_CONNECTED) {
		victim_accept(victim, stand_in);
		weft_worker_control(victim->worker);
	}
	unpack_in_session(peer, input, length);
	weft_cm_flush(&victim->worker->cm);

	WEFT_FOR_PEERS(sender, stand_in) {
		sender->source.conn.rx_disabled = true;
		sender->source.plain = false;
	}
	weft_endpoint_close(stand_in);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t length)
{
	static const struct weft_session sessions[] = {{.id = 0}, {.id = 1}, {.id = 1, .era = 1}};

	for (size_t i = 0; i < WEFT_COUNT(sessions); i++) {
		lent = sessions[i];
		for_each_service(feed, input, length);
	}
	return 0;
}
