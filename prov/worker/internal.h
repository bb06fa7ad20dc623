/* SPDX-License-Identifier: BSD-2-Clause */
/* A peer, and what the worker's files share. */
#pragma once

#include <stdlib.h>

#include "weft/proto/cancel.h"
#include "weft/proto/eager.h"
#include "weft/proto/rdma.h"
#include "weft/proto/rma.h"
#include "weft/proto/rndv.h"
#include "weft/worker/endpoint.h"

/* A session, and each protocol's state for it. It lasts while it is referenced or active. */
struct weft_peer {
	struct weft_source source;

	struct weft_sendq sendq;
	struct weft_acks acks;
	struct weft_reassembly reassembly;
	struct weft_rdma_peer rdma;

	uint32_t names : 31; /* The references that stand for an fi_addr_t. */
	uint32_t identified : 1;
	uint32_t dependents : 31; /* The references of the peers whose identity it is. */
	uint32_t up : 1; /* Its identity counts its lane. */
	uint64_t absent_since_ms;
	struct weft_list absent_node;
	struct weft_list hash_node, endpoint_node;
};

_Static_assert(offsetof(struct weft_peer, source.session) + WEFT_SESSION_HOT_BYTES <=
		       WEFT_CACHE_LINE,
	       "a short message touches only the first cache line");

_Static_assert(sizeof(struct weft_peer) + 4 * sizeof(void *) <= WEFT_PEER_SIZE,
	       "a peer without a lane costs at most 1 KiB, with its share of the tables");

#define weft_session_peer(pointer) WEFT_CONTAINER(pointer, struct weft_peer, source.session)
#define weft_source_peer(pointer) WEFT_CONTAINER(pointer, struct weft_peer, source)
#define weft_local_endpoint(pointer) WEFT_CONTAINER(pointer, struct weft_endpoint, base.local)

#define WEFT_FOR_PEERS(peer, endpoint) \
	WEFT_FOREACH(struct weft_peer, peer, &(endpoint)->peers, endpoint_node)

/* peer.c. A peer exists only once it has been used. */
void weft_peers_init(struct weft_endpoint *endpoint);

/* Finds or creates a peer, and adds a reference. NULL without memory. */
struct weft_peer *weft_peer_obtain(struct weft_endpoint *endpoint,
				   const struct weft_address *address);
struct weft_peer *weft_peer_obtain_caller(struct weft_endpoint *endpoint,
					  const struct weft_connreq *connreq,
					  const struct weft_hello *hello);

/* Works out the identity of a peer from its first hello. Returns false without memory. */
bool weft_peer_identify(struct weft_peer *peer);

/* Whether receives or unexpected messages refer to it. */
static inline bool weft_peer_is_referred_to(const struct weft_peer *peer)
{
	return peer->source.references > (uint32_t)peer->names + peer->dependents;
}

/* Has the worker call at an identity that receives name, unless a lane comes up soon. */
void weft_peer_expect(struct weft_peer *peer);

/* Makes `index` name the peer, and takes over the caller's reference. */
int weft_peer_name(struct weft_peer *peer, fi_addr_t index);
void weft_peer_forget_names(struct weft_endpoint *endpoint);
int weft_peer_look_up(struct weft_endpoint *endpoint, fi_addr_t index, struct weft_peer **peer);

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

/* dispatch.c. These hand what has arrived to the protocols. A poll is true if anything came. */
bool weft_worker_poll(struct weft_worker *worker);
bool weft_worker_await(struct weft_worker *worker, uint64_t limit);
void weft_session_take_arrivals(struct weft_session *session);
void weft_worker_drain_networks(struct weft_worker *worker);

/* Any packet, checked in full. A malformed one fails the session. False if it must wait. */
bool weft_peer_dispatch(struct weft_peer *peer, const struct weft_header *header,
			const void *payload);

/* events.c */

/* Precedes each hello, which says whether the peer gets a first window. */
struct weft_session *weft_peer_review_terms(struct weft_peer *peer);
void weft_peer_connect(struct weft_peer *peer);
void weft_peer_connect_by(struct weft_peer *peer, uint64_t deadline_ms);
void weft_peer_on_events(struct weft_peer *peer, unsigned events);
void weft_worker_serve_watch(struct weft_worker *worker, struct weft_watch *watch);
void weft_worker_serve_descriptors(struct weft_worker *worker);

/* Advances the sessions that are ready. */
void weft_worker_serve_sessions(struct weft_worker *worker);

/* liveness.c */
void weft_peer_on_directed_receive(struct weft_peer *peer);

/* Calls at the absent peers whose time has come. */
void weft_worker_call_absent(struct weft_timer *timer);

/* trigger.c */
bool weft_trigger_cancel(struct weft_endpoint *endpoint, void *context);
void weft_trigger_discard_all(struct weft_endpoint *endpoint);

/* worker.c. Opening is done under the whole domain, which then includes the new worker. */
int weft_worker_open(struct weft_domain *domain);
void weft_worker_close(struct weft_worker *worker);
void weft_workers_merge(struct weft_worker *one, struct weft_worker *other);

/* flush.c. It first waits, in bounded time, until the peers have what they are owed. */
void weft_endpoint_disconnect(struct weft_endpoint *endpoint);

/* cancel.c. Ends what one half of the endpoint has under way, and leaves its lanes to the other. */
void weft_endpoint_abandon(struct weft_endpoint *endpoint, uint64_t half);

/* standby.c. Entering has the standby take the reports of a receive half that is not bound. */
int weft_standby_open(struct weft_endpoint *endpoint);
void weft_standby_enter(struct weft_endpoint *endpoint);
void weft_standby_close(struct weft_endpoint *endpoint);

/* Hands all that it has taken to the new reporters. Without memory, it changes nothing. */
int weft_standby_leave(struct weft_endpoint *endpoint, const struct weft_reporters *reporters);

/* snapshot.c. See struct weft_agency. */
void weft_worker_show(struct weft_loop *loop, FILE *out);

/* stats.c */
void weft_endpoint_name_rails(const struct weft_endpoint *endpoint, struct fi_weft_stats *stats);
void weft_endpoint_log_stats(const struct weft_endpoint *endpoint);
