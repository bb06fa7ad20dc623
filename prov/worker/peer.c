/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds peers by address and by fi_addr_t. */
#include <inttypes.h>

#include "internal.h"

/* The peers that one caller has at our several IPs share a bucket. */
static uint64_t hash_for(struct weft_address address)
{
	address.host = 0;
	return weft_address_hash(&address);
}

static uint64_t hash_of(WEFT_UNUSED const struct weft_hash *table, const struct weft_list *node)
{
	return hash_for(*weft_session_address(
		&WEFT_CONTAINER(node, struct weft_peer, hash_node)->source.session));
}

static void free_if_inactive(struct weft_source *source)
{
	struct weft_peer *peer = weft_session_peer(&source->session);
	struct weft_source *identity = source->identity;

	if (weft_session_is_active(&source->session))
		return;
	weft_hash_remove(
		&weft_local_endpoint(weft_session_local(&source->session))->peers_by_address,
		&peer->hash_node);
	weft_list_remove(&peer->endpoint_node);
	weft_list_remove(&peer->absent_node);
	weft_session_destroy(&source->session);
	weft_pool_put(peer);
	if (identity == source)
		return;
	weft_source_peer(identity)->dependents--;
	weft_source_release(identity);
}

void weft_peers_init(struct weft_endpoint *endpoint)
{
	endpoint->base.on_unreferenced = free_if_inactive;
	weft_list_init(&endpoint->peers);
	weft_hash_init(&endpoint->peers_by_address, hash_of);
}

static struct weft_peer *create(struct weft_endpoint *endpoint, const struct weft_address *address)
{
	struct weft_peer *peer = weft_pool_get(&endpoint->base.pools->of[WEFT_POOL_PEERS]);

	if (!peer)
		return NULL;
	*peer = (struct weft_peer){
		.source = {.identity = &peer->source, .index = FI_ADDR_NOTAVAIL, .plain = true}};
	weft_list_init(&peer->source.records.starved_node);
	weft_session_init(&peer->source.session, &endpoint->base.local, address);
	/* A receive that names such a peer has nothing to wait for. */
	peer->source.lost =
		endpoint->base.local.service != WEFT_CONNECTED &&
		!weft_address_in_reach(&endpoint->worker->domain->port.address, address);
	weft_acks_init(&peer->acks);
	weft_rdma_init(&peer->rdma);
	weft_list_init(&peer->absent_node);
	weft_list_append(&endpoint->peers, &peer->endpoint_node);
	weft_hash_insert(&endpoint->peers_by_address, &peer->hash_node, hash_for(*address));
	return peer;
}

static struct weft_peer *find(struct weft_endpoint *endpoint, const struct weft_address *address)
{
	struct weft_list *bucket =
		weft_hash_bucket(&endpoint->peers_by_address, hash_for(*address));

	WEFT_FOREACH(struct weft_peer, peer, bucket, hash_node)
		if (weft_address_equal(weft_session_address(&peer->source.session), address))
			return peer;
	return NULL;
}

struct weft_peer *weft_peer_obtain(struct weft_endpoint *endpoint,
				   const struct weft_address *address)
{
	struct weft_peer *peer = find(endpoint, address);

	if (!peer)
		peer = create(endpoint, address);
	if (peer)
		weft_source_hold(&peer->source);
	return peer;
}

/* Its caller may have come to any of our rails. */
static struct weft_peer *find_session(struct weft_endpoint *endpoint,
				      const struct weft_address *address, uint64_t id)
{
	struct weft_list *bucket =
		weft_hash_bucket(&endpoint->peers_by_address, hash_for(*address));

	WEFT_FOREACH(struct weft_peer, peer, bucket, hash_node)
		if (id && weft_session_id(&peer->source.session) == id)
			return peer;
	return NULL;
}

/*
 * A caller takes two of our IPs for two endpoints, and may connect to both. The second lane then
 * needs a peer of its own, which has a digest of that IP in its address, and the first's identity.
 */
struct weft_peer *weft_peer_obtain_caller(struct weft_endpoint *endpoint,
					  const struct weft_connreq *connreq,
					  const struct weft_hello *hello)
{
	struct weft_peer *known =
		hello->service >= WEFT_RESUMED
			? find_session(endpoint, &connreq->from, hello->resume.session)
			: NULL;
	const struct weft_peer *first = find(endpoint, &connreq->from);
	struct weft_address other = connreq->from;

	if (endpoint->base.local.service == WEFT_CONNECTED)
		known = weft_peer_named(endpoint, 0);
	if (known)
		return weft_source_peer(weft_source_hold(&known->source));
	other.host = (uint32_t)weft_address_hash(&connreq->to) | 1;
	bool is_other = (first && !weft_session_answers_at(&first->source.session, &connreq->to)) ||
			(find(endpoint, &other) &&
			 weft_session_id(&find(endpoint, &other)->source.session));
	return weft_peer_obtain(endpoint, is_other ? &other : &connreq->from);
}

static void depend_on(struct weft_peer *peer, struct weft_source *identity)
{
	peer->source.identity = weft_source_hold(identity);
	peer->source.lanes -= peer->up;
	identity->lanes += peer->up;
	weft_source_peer(identity)->dependents++;
}

bool weft_peer_identify(struct weft_peer *peer)
{
	struct weft_source *source = &peer->source;
	struct weft_base_ep *ep = weft_session_ep(&source->session);
	/* A connected endpoint's hello holds the application's data in this place. */
	unsigned context =
		ep->attr.service == WEFT_RELIABLE ? weft_session_peer_context(&source->session) : 0;
	struct weft_address first = weft_address_identity(weft_session_address(&source->session));

	first.port = (uint16_t)(first.port - context);
	if (!peer->identified &&
	    (ep->queues != ep ||
	     !weft_address_equal(&first, weft_session_address(&source->session)))) {
		struct weft_peer *whole =
			weft_peer_obtain(weft_local_endpoint(&ep->queues->local), &first);
		if (!whole)
			return false;
		if (weft_session_secret(&source->session)->kind == WEFT_TICKET)
			weft_session_take_secret(&whole->source.session,
						 weft_session_secret(&source->session));
		/* Identities form no chains, whatever peers claim to be. */
		if (whole->source.identity != source)
			depend_on(peer, whole->source.identity);
		weft_source_release(&whole->source);
	}
	peer->identified = true;
	return true;
}

void weft_peer_expect(struct weft_peer *peer)
{
	struct weft_worker *worker =
		weft_local_endpoint(weft_session_local(&peer->source.session))->worker;

	if (weft_list_linked(&peer->absent_node))
		return;
	/* Only the oldest sets the timer. */
	if (weft_list_empty(&worker->absent))
		weft_loop_set(&worker->loop, &worker->absence_timer, weft_clock_ms() + 1);
	peer->absent_since_ms = weft_clock_ms();
	weft_list_append(&worker->absent, &peer->absent_node);
}

void weft_peer_forget_names(struct weft_endpoint *endpoint)
{
	struct weft_list named;

	/* Releasing a peer may free its identity too, but never one that still has a name. */
	weft_list_init(&named);
	WEFT_FOR_PEERS(peer, endpoint)
		if (peer->names)
			weft_list_move(&named, &peer->endpoint_node);
	WEFT_FOREACH(struct weft_peer, peer, &named, endpoint_node) {
		weft_list_move(&endpoint->peers, &peer->endpoint_node);
		peer->source.references -= peer->names - 1;
		peer->source.index = FI_ADDR_NOTAVAIL;
		peer->names = 0;
		weft_source_release(&peer->source);
	}
	free(endpoint->named);
	endpoint->named = NULL;
	endpoint->named_count = 0;
}

static bool grow_names(struct weft_endpoint *endpoint, fi_addr_t index)
{
	size_t count = (size_t)1 << weft_log2_ceil(index + 1);
	struct weft_peer **named = reallocarray(endpoint->named, count, sizeof(void *));

	if (!named)
		return false;
	memset(named + endpoint->named_count, 0, (count - endpoint->named_count) * sizeof(void *));
	endpoint->named = named;
	endpoint->named_count = count;
	return true;
}

int weft_peer_name(struct weft_peer *peer, fi_addr_t index)
{
	struct weft_endpoint *endpoint =
		weft_local_endpoint(weft_session_local(&peer->source.session));

	if (index >= endpoint->named_count && !grow_names(endpoint, index)) {
		weft_source_release(&peer->source);
		return -FI_ENOMEM;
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
		(*peer)->source.references--;
	else
		(*peer)->names++;
	return 0;
}

static int look_up_whole(struct weft_endpoint *endpoint, const struct weft_address *address,
			 fi_addr_t index, struct weft_peer **peer)
{
	*peer = weft_peer_obtain(endpoint, address);
	return *peer ? weft_peer_name(*peer, index) : -FI_ENOMEM;
}

int weft_peer_look_up(struct weft_endpoint *endpoint, fi_addr_t index, struct weft_peer **peer)
{
	const struct weft_av *av = endpoint->base.av;
	const struct weft_address *address = av ? weft_av_at(av, index & av->index_mask) : NULL;

	if (!av)
		return weft_refuse(FI_ENOTCONN, FI_LOG_EP_DATA, "the endpoint is not connected");
	if (!address)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_DATA,
				   "address %" PRIu64 " is not in the address vector", index);
	int status = index & ~av->index_mask
			     ? look_up_context(endpoint, *address,
					       index >> weft_lowest_bit(~av->index_mask), peer)
			     : look_up_whole(endpoint, address, index, peer);
	if (status)
		return status;
	struct weft_name name = weft_av_name_at(av, index & av->index_mask);
	struct weft_session *session = &(*peer)->source.session;
	if (name.secret.kind > WEFT_TICKET || !weft_session_secret(session)->kind)
		weft_session_take_secret(session, &name.secret);
	if (!(weft_session_id(session) && index & ~av->index_mask))
		weft_session_take_ud_address(session, name.ud_address);
	/* Without memory for them, the name's own IP has to do. */
	weft_session_take_routes(session, &name.routes);
	return 0;
}

struct weft_secret weft_ticket_from(const struct weft_av *av, const struct weft_address *address)
{
	WEFT_FOREACH(struct weft_endpoint, endpoint, &av->endpoints, av_node) {
		const struct weft_peer *peer = find(endpoint, address);

		if (peer && weft_session_secret(&peer->source.session)->kind == WEFT_TICKET)
			return *weft_session_secret(&peer->source.session);
	}
	return (struct weft_secret){0};
}

/* A lane stays: it may hold accepted sends, and the peer may go on sending over it. */
static void forget_index(struct weft_endpoint *endpoint, fi_addr_t index,
			 const struct weft_address *address)
{
	struct weft_peer *peer = find(endpoint, address);

	if (!peer)
		return;
	peer->source.index = FI_ADDR_NOTAVAIL;
	bool was_named = weft_peer_named(endpoint, index);
	if (peer->names == was_named)
		weft_session_forget(&peer->source.session);
	if (was_named) {
		endpoint->named[index] = NULL;
		peer->names--;
		weft_source_release(&peer->source);
	}
}

void weft_forget_address(struct weft_av *av, fi_addr_t index)
{
	const struct weft_address *address = weft_av_at(av, index);

	if (!address)
		return;
	WEFT_FOREACH(struct weft_endpoint, endpoint, &av->endpoints, av_node)
		forget_index(endpoint, index, address);
	weft_av_remove(av, index);
}
