/* SPDX-License-Identifier: BSD-2-Clause */
/* A peer: another endpoint as one endpoint sees it. It outlives the links that come and go. */
#ifndef WEFT_ENGINE_PEER_H
#define WEFT_ENGINE_PEER_H

#include "contest.h"
#include "state.h"

enum weft_peer_state {
	WEFT_PEER_IDLE,
	WEFT_PEER_WAITING, /* To be dialled again. */
	WEFT_PEER_DIALLING,
	WEFT_PEER_ACCEPTING, /* Packets may arrive, but none may be sent yet. */
	WEFT_PEER_CONNECTED,
	WEFT_PEER_FINISHED, /* A connected endpoint's peer, after its one connection. */
};

/* What a receive completion says about a message, besides its source. */
struct weft_envelope {
	uint64_t tag, data;
	size_t length;
	uint64_t flags; /* FI_MSG or FI_TAGGED, and FI_REMOTE_CQ_DATA. */
};

/* An eager message that is coming in pieces: into a receive, or else into a buffer of ours. */
struct weft_assembly {
	struct weft_envelope envelope;
	struct weft_receive *receive;
	struct weft_message *message;
	size_t received;
	bool wants_ack;
};

/* Where a peer lists the regions that our device may reach by itself. */
struct weft_catalogue {
	uint64_t address;
	uint32_t key;
	uint64_t access; /* None until the peer has told us. */
};

struct weft_peer {
	struct weft_peer *identity; /* See match.h. Any other than this peer is held. */
	/* The link, while a new send may go straight onto it without overtaking an earlier one. */
	struct weft_link *express;
	int64_t credit; /* Ours to spend. The last message may overdraw it. */
	uint64_t last_send_round;
	int64_t granted, refill_at; /* The peer's, as far as we know. */
	struct weft_endpoint *endpoint;
	fi_addr_t index; /* In the address vector, or FI_ADDR_NOTAVAIL if not known to be there. */
	size_t references;
	bool lost; /* Its last link broke, and no new one has come up. */
	struct weft_link *link;

	struct weft_assembly assembly;
	int64_t window;
	bool must_announce; /* The peer has no more credit to give. */
	bool told_to_announce;
	bool stalled; /* The oldest queued send waits for credit. */

	/* What waits for room on the link, in the order of priority. */
	struct weft_list controls, unstarted_pulls, queued_sends, direct_sends, streams;
	uint32_t acks_owed;
	struct weft_list due_node;

	/* What waits for the peer or the device. Acknowledgements come in order. */
	struct weft_list unacknowledged_sends, parked_sends, pulls, impatient_pulls;
	bool chunk_seen; /* Since the last look at the clock. */
	uint64_t chunk_seen_at;
	struct weft_contest contest;
	size_t open_buffers; /* Of ours, that the peer may be asked to read. */
	size_t send_count;
	size_t started_count, long_count; /* Of those; the long ones are one-sided. */
	bool held_back; /* The oldest queued send waits for started ones to end. */
	struct weft_catalogue catalogue;
	/* What closing must wait for: injects, and control packets. */
	size_t obligations;

	enum weft_peer_state state;
	struct weft_list state_node; /* In the engine's waiting or doomed peers. */
	struct weft_failure failure; /* Set from the time that the peer is doomed. */
	bool deaf; /* Its packets are ignored. */
	bool said_goodbye, goodbye_queued, goodbye_arrived;
	bool was_connected;
	uint32_t epoch; /* Counts links that have ended. */
	uint64_t incarnation, dials; /* From its hello on the current link. */
	uint64_t dialled_at_ms, retry_at_ms, retry_delay_ms, deadline_ms;
	struct weft_link *first_probe, *later_probe; /* See watchdog.c. */
	unsigned silent_ticks;
	struct weft_list remote_node;
	size_t names; /* The references that stand for an fi_addr_t. */

	struct weft_address address;
	struct weft_list hash_node, endpoint_node;
};

_Static_assert(offsetof(struct weft_peer, identity) == 0, "weft_identity reads the first member");

/* Why a verbs request carries a ticket, and so which pool the ticket's handle is from. */
enum weft_purpose {
	WEFT_FOR_SEND = 1,
	WEFT_FOR_PULL,
	WEFT_FOR_LISTINGS,
	WEFT_FOR_GOODBYE,
};

/* peer.c. New peers come with one reference. */
uint64_t weft_peer_hash(const struct weft_hash *table, const struct weft_list *node);
struct weft_peer *weft_peer_create(struct weft_endpoint *endpoint,
				   const struct weft_address *address);
struct weft_peer *weft_peer_obtain(struct weft_endpoint *endpoint,
				   const struct weft_address *address);
void weft_peer_free(struct weft_peer *peer);

/* Works out the identity of a peer that has never been connected. Returns false without memory. */
bool weft_peer_identify(struct weft_peer *peer, unsigned context);

/* Gives up the references that stand for the endpoint's addresses. */
void weft_peer_forget_names(struct weft_endpoint *endpoint);

/* Makes `index` name the peer, and takes over the caller's reference. */
int weft_peer_name(struct weft_peer *peer, fi_addr_t index);
int weft_peer_look_up(struct weft_endpoint *endpoint, fi_addr_t index, struct weft_peer **peer);
void weft_peer_forget_index(struct weft_endpoint *endpoint, fi_addr_t index,
			    const struct weft_address *address);

static inline struct weft_peer *weft_peer_hold(struct weft_peer *peer)
{
	peer->references++;
	return peer;
}

static inline void weft_peer_release(struct weft_peer *peer)
{
	if (weft_unlikely(!--peer->references))
		weft_peer_free(peer);
}

static inline void weft_peer_count_sent(struct weft_peer *peer, enum fi_weft_protocol protocol,
					size_t bytes)
{
	weft_traffic_add(peer->endpoint->stats.sent, peer->link->transport, protocol, bytes);
}

static inline void weft_peer_count_received(struct weft_peer *peer, enum fi_weft_protocol protocol,
					    size_t bytes)
{
	weft_traffic_add(peer->endpoint->stats.received, peer->link->transport, protocol, bytes);
}

static inline void weft_peer_oblige(struct weft_peer *peer)
{
	peer->obligations++;
	weft_gauge_add(&peer->endpoint->engine->obligations, 1);
}

static inline void weft_peer_discharge(struct weft_peer *peer)
{
	peer->obligations--;
	weft_gauge_add(&peer->endpoint->engine->obligations, -1);
}

/* Whether new operations must wait for a long one-sided one that is under way. */
static inline bool weft_peer_keeps_order(const struct weft_peer *peer)
{
	return peer->long_count && peer->endpoint->attr.orders_accesses;
}

/* The peer if the application has used this address before, else NULL. */
WEFT_INLINE struct weft_peer *weft_peer_named(const struct weft_endpoint *endpoint, fi_addr_t index)
{
	index &= endpoint->address_mask;
	return weft_likely(index < endpoint->named_count) ? endpoint->named[index] : NULL;
}

/* The peer behind an address from the application. No reference is added. */
WEFT_INLINE int weft_peer_resolve(struct weft_endpoint *endpoint, fi_addr_t index,
				  struct weft_peer **peer)
{
	*peer = weft_peer_named(endpoint, index);
	return weft_likely(*peer) ? 0 : weft_peer_look_up(endpoint, index, peer);
}

/* What fi_cq_readfrom reports. A peer may be inserted after its message has come. */
WEFT_INLINE fi_addr_t weft_peer_source(struct weft_peer *peer)
{
	const struct weft_endpoint *endpoint = peer->endpoint;

	if (!endpoint->attr.reports_source)
		return FI_ADDR_NOTAVAIL;
	peer = peer->identity;
	if (peer->index == FI_ADDR_NOTAVAIL)
		peer->index = weft_directory_find(endpoint->bound.directory, &peer->address);
	return peer->index;
}

/* connect.c. Any state but idle and finished holds a reference. */
void weft_peer_connect(struct weft_peer *peer);
void weft_peer_dial(struct weft_peer *peer);
void weft_peer_dial_later(struct weft_peer *peer);
void weft_peer_leave_idle(struct weft_peer *peer);
void weft_peer_go_up(struct weft_peer *peer, const struct weft_hello *answer);
unsigned weft_hello_context(const struct weft_endpoint *endpoint, const struct weft_hello *hello);
void weft_peer_use_link(struct weft_peer *peer, struct weft_link *link);
void weft_peer_drop_link(struct weft_peer *peer);
int weft_peer_call_over_verbs(struct weft_peer *peer, const struct weft_address *to,
			      const struct weft_greeting *greeting, struct weft_link **link);
void weft_handle_link_event(const struct weft_link_event *event);

/* answer.c. Both use up the call. */
void weft_answer_call(struct weft_endpoint *endpoint, struct weft_call *call);
int weft_peer_accept(struct weft_peer *peer, struct weft_call *call);

/* watchdog.c. A tick returns when the next is due. */
uint64_t weft_watchdog_tick(struct weft_engine *engine, uint64_t now_ms);
void weft_watchdog_hear(struct weft_engine *engine, const struct weft_address *sender);
bool weft_watchdog_is_probe(const struct weft_peer *peer, const struct weft_link *link);
void weft_watchdog_on_probe(struct weft_peer *peer, const struct weft_link_event *event);
void weft_watchdog_drop_probes(struct weft_peer *peer);

/* teardown.c */

/* Ends the link at the next control pass, which makes this safe to call from anywhere. */
void weft_peer_doom(struct weft_peer *peer, int error, enum weft_cause cause);

/* Ends the link now, and every operation that depends on it. The peer may be freed. */
void weft_peer_tear_down(struct weft_peer *peer);

/* Waits, in bounded time, until the peers have what they are owed, and ends all links. */
void weft_endpoint_take_leave(struct weft_endpoint *endpoint);

/* Ends the links that carry work of one half of the endpoint, after the same wait. */
void weft_endpoint_abandon(struct weft_endpoint *endpoint, uint64_t half);

/* connection.c. Tells the application of a connected endpoint; does nothing for other kinds. */
void weft_connection_report(struct weft_endpoint *endpoint, uint32_t type,
			    struct weft_failure failure, const struct weft_hello *hello);

/* flow.c */
void weft_flow_open(struct weft_peer *peer);
void weft_flow_close(struct weft_peer *peer);
void weft_flow_refill(struct weft_peer *peer);
bool weft_flow_on_credit(struct weft_peer *peer, uint64_t amount);

/* For datagrams, which are dropped where other messages would be held back. */
bool weft_flow_can_hold(const struct weft_endpoint *endpoint, size_t length);

static inline void weft_flow_charge(struct weft_peer *peer, int64_t cost)
{
	peer->granted -= cost;
	if (peer->granted <= peer->refill_at)
		weft_flow_refill(peer);
}

/* outbox.c */

/* Sends what is queued, as far as the link and the credit allow. */
void weft_outbox_flush(struct weft_peer *peer);

/* The same for work that was queued just now, connecting first if need be. */
void weft_outbox_start(struct weft_peer *peer);

/* The same, at the end of this round of progress or the next. */
void weft_outbox_soon(struct weft_peer *peer);

/* For packets that must not wait behind messages. The payload is NULL if there is none. */
void weft_outbox_control(struct weft_peer *peer, const struct weft_header *header,
			 const void *payload);

/* Sends a packet now or not at all. */
bool weft_outbox_try(struct weft_peer *peer, const struct weft_header *header, const void *payload);
void weft_outbox_drop_controls(struct weft_peer *peer);

/*
 * Answer the peer's oldest request that wants an answer.
 * Acknowledgements of one round share a packet.
 */
void weft_outbox_acknowledge(struct weft_peer *peer);
void weft_outbox_reply(struct weft_peer *peer, enum weft_cause cause, const void *result,
		       size_t length);

/* Ends the peer's rendezvous with this handle. */
void weft_outbox_done(struct weft_peer *peer, weft_handle send, enum weft_cause cause);

#endif
