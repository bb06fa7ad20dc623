/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds peers by address and by fi_addr_t. A peer exists only once it has been used. */
#include "peer.h"

#include <inttypes.h>
#include <stdlib.h>

#include "weft/log.h"

uint64_t weft_peer_hash(const struct weft_hash *table, const struct weft_list *node)
{
	(void)table;
	return weft_address_hash(&WEFT_CONTAINER(node, struct weft_peer, hash_node)->address);
}

struct weft_peer *weft_peer_create(struct weft_endpoint *endpoint,
				   const struct weft_address *address)
{
	struct weft_peer *peer = weft_pool_get(&endpoint->engine->peers);

	if (!peer)
		return NULL;
	*peer = (struct weft_peer){.identity = peer,
				   .endpoint = endpoint,
				   .index = FI_ADDR_NOTAVAIL,
				   .references = 1,
				   .address = *address};
	weft_list_init(&peer->controls);
	weft_list_init(&peer->unstarted_pulls);
	weft_list_init(&peer->queued_sends);
	weft_list_init(&peer->direct_sends);
	weft_list_init(&peer->streams);
	weft_list_init(&peer->due_node);
	weft_list_init(&peer->unacknowledged_sends);
	weft_list_init(&peer->parked_sends);
	weft_list_init(&peer->pulls);
	weft_list_init(&peer->impatient_pulls);
	weft_list_init(&peer->state_node);
	weft_list_init(&peer->remote_node);
	weft_list_append(&endpoint->peers, &peer->endpoint_node);
	weft_hash_insert(&endpoint->peers_by_address, &peer->hash_node, weft_address_hash(address));
	return peer;
}

static void dispose(struct weft_peer *peer)
{
	weft_hash_remove(&peer->endpoint->peers_by_address, &peer->hash_node);
	weft_list_remove(&peer->endpoint_node);
	weft_pool_put(peer);
}

WEFT_NOINLINE void weft_peer_free(struct weft_peer *peer)
{
	if (peer->identity != peer && !--peer->identity->references)
		dispose(peer->identity);
	dispose(peer);
}

static struct weft_peer *find(struct weft_endpoint *endpoint, const struct weft_address *address)
{
	WEFT_LIST_FOREACH(
		node, weft_hash_bucket(&endpoint->peers_by_address, weft_address_hash(address))) {
		struct weft_peer *peer = WEFT_CONTAINER(node, struct weft_peer, hash_node);

		if (weft_address_equal(&peer->address, address))
			return peer;
	}
	return NULL;
}

struct weft_peer *weft_peer_obtain(struct weft_endpoint *endpoint,
				   const struct weft_address *address)
{
	struct weft_peer *peer = find(endpoint, address);

	return peer ? weft_peer_hold(peer) : weft_peer_create(endpoint, address);
}

bool weft_peer_identify(struct weft_peer *peer, unsigned context)
{
	struct weft_endpoint *queues = peer->endpoint->queues;
	struct weft_address first = peer->address;
	struct weft_peer *identity;

	if (peer->was_connected || peer->identity != peer || (!context && queues == peer->endpoint))
		return true;
	first.port = (uint16_t)(first.port - context);
	identity = weft_peer_obtain(queues, &first);
	if (!identity)
		return false;
	/* Identities form no chains, whatever peers claim to be. */
	peer->identity = weft_peer_hold(identity->identity);
	weft_peer_release(identity);
	if (peer->identity == peer)
		peer->references--;
	return true;
}

void weft_peer_forget_names(struct weft_endpoint *endpoint)
{
	struct weft_list named;

	/*
	 * Releasing one peer may free another, its identity, but never one that still has a name.
	 */
	weft_list_init(&named);
	WEFT_LIST_FOREACH(node, &endpoint->peers)
		if (WEFT_CONTAINER(node, struct weft_peer, endpoint_node)->names)
			weft_list_move(&named, node);
	WEFT_LIST_FOREACH(node, &named) {
		struct weft_peer *peer = WEFT_CONTAINER(node, struct weft_peer, endpoint_node);

		weft_list_move(&endpoint->peers, node);
		peer->references -= peer->names - 1;
		peer->names = 0;
		peer->index = FI_ADDR_NOTAVAIL;
		weft_peer_release(peer);
	}
	free(endpoint->named);
	endpoint->named = NULL;
	endpoint->named_count = 0;
}

int weft_peer_name(struct weft_peer *peer, fi_addr_t index)
{
	struct weft_endpoint *endpoint = peer->endpoint;

	if (index >= endpoint->named_count) {
		size_t count = (size_t)1 << weft_log2_ceil(index + 1);
		struct weft_peer **named = reallocarray(endpoint->named, count, sizeof(void *));

		if (!named) {
			weft_peer_release(peer);
			return -FI_ENOMEM;
		}
		memset(named + endpoint->named_count, 0,
		       (count - endpoint->named_count) * sizeof(void *));
		endpoint->named = named;
		endpoint->named_count = count;
	}
	endpoint->named[index] = peer;
	peer->names++;
	return 0;
}

/* A receive context other than the first has no place in the table, and is found by its address. */
static int look_up_context(struct weft_endpoint *endpoint, struct weft_address address,
			   uint64_t context, struct weft_peer **peer)
{
	if (context >= WEFT_MAX_CONTEXTS || address.port + context > UINT16_MAX)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_DATA,
				   "no endpoint has a receive context %" PRIu64, context);
	address.port = (uint16_t)(address.port + context);
	*peer = weft_peer_obtain(endpoint, &address);
	if (!*peer)
		return -FI_ENOMEM;
	if ((*peer)->names)
		(*peer)->references--;
	else
		(*peer)->names++;
	return 0;
}

int weft_peer_look_up(struct weft_endpoint *endpoint, fi_addr_t index, struct weft_peer **peer)
{
	const struct weft_directory *directory = endpoint->bound.directory;
	const struct weft_address *inserted =
		directory ? weft_directory_at(directory, index & directory->index_mask) : NULL;
	struct weft_address address;

	if (!directory)
		return weft_refuse(FI_ENOTCONN, FI_LOG_EP_DATA, "the endpoint is not connected");
	if (!inserted)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_DATA,
				   "address %" PRIu64 " is not in the address vector", index);
	address = weft_address_localize(inserted, &directory->home);
	if (index & ~directory->index_mask)
		return look_up_context(endpoint, address,
				       index >> weft_lowest_bit(~directory->index_mask), peer);
	*peer = weft_peer_obtain(endpoint, &address);
	return *peer ? weft_peer_name(*peer, index) : -FI_ENOMEM;
}

/* The link stays: it may hold accepted sends, and the peer may go on sending over it. */
void weft_peer_forget_index(struct weft_endpoint *endpoint, fi_addr_t index,
			    const struct weft_address *address)
{
	struct weft_peer *peer = find(endpoint, address);

	if (!peer)
		return;
	peer->index = FI_ADDR_NOTAVAIL;
	if (weft_peer_named(endpoint, index)) {
		endpoint->named[index] = NULL;
		peer->names--;
		weft_peer_release(peer);
	}
}
