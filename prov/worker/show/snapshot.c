/* SPDX-License-Identifier: BSD-2-Clause */
/* A worker's part of a snapshot. All of it is read from what the protocols keep anyway. */
#include <string.h>

#include "../internal.h"

#define PUT(out, type, record) put(out, type, &(record), sizeof(record))

static void put(FILE *out, uint64_t type, const void *record, size_t size)
{
	fwrite(&type, sizeof(type), 1, out);
	fwrite(record, size, 1, out);
}

static void name_peer(const struct weft_source *source, struct weft_shown_name *name)
{
	name->index = FI_ADDR_NOTAVAIL;
	if (!source)
		return;
	const struct weft_session *session = &source->identity->session;
	const struct weft_av *av = weft_session_ep(session)->av;
	const struct weft_address *address = weft_session_address(session);

	if (!address->family)
		return;
	snprintf(name->address, sizeof(name->address), "%s", weft_address_text(address).text);
	if (av)
		name->index = weft_av_find(av, address);
}

static bool is_notable(const struct weft_peer *peer)
{
	return peer->sendq.accepted || peer->source.bulk.gets || weft_peer_is_referred_to(peer) ||
	       weft_session_is_troubled(&peer->source.session);
}

/* One peer without an address stands for all who send datagrams. */
static bool is_real(const struct weft_peer *peer)
{
	return weft_session_address(&peer->source.session)->family;
}

static void show_peer(FILE *out, const struct weft_peer *peer)
{
	struct weft_shown_peer shown = {.sends = peer->sendq.accepted,
					.messages = peer->source.messages,
					.transfers = peer->source.bulk.gets};

	name_peer(&peer->source, &shown.name);
	weft_session_show(&peer->source.session, &shown);
	PUT(out, WEFT_SHOWN_PEER, shown);
}

/* Those that something waits for come first, so that the limit leaves out only quiet ones. */
static void show_peers(FILE *out, const struct weft_endpoint *endpoint)
{
	size_t count = 0;

	for (int notable = 1; notable >= 0; notable--) {
		WEFT_FOR_PEERS(peer, endpoint) {
			if (!is_real(peer) || is_notable(peer) != notable)
				continue;
			if (count++ == WEFT_SHOWN_PEERS)
				return;
			show_peer(out, peer);
		}
	}
}

static struct weft_shown_operation describe_receive(struct weft_list *node)
{
	const struct weft_receive *receive =
		WEFT_CONTAINER(node, struct weft_receive, posted.in_order);
	const struct weft_selector *selector = &receive->posted.selector;
	struct weft_shown_operation shown = {.tag = selector->tag,
					     .ignore = selector->ignore,
					     .length = receive->buffer.length,
					     .queue = WEFT_SHOWN_RECEIVES,
					     .awaits = WEFT_AWAITS_MESSAGE};

	name_peer(selector->source, &shown.peer);
	return shown;
}

static struct weft_shown_operation describe_message(struct weft_list *node)
{
	const struct weft_message *message = weft_message_at(node);
	struct weft_shown_operation shown = {.tag = message->unexpected.tag,
					     .length = weft_message_envelope(message).length,
					     .queue = WEFT_SHOWN_MESSAGES,
					     .awaits = WEFT_AWAITS_RECEIVE};

	name_peer(message->unexpected.source, &shown.peer);
	return shown;
}

static void show_queue(FILE *out, const struct weft_list *queue, enum weft_shown_kind kind,
		       struct weft_shown_operation (*describe)(struct weft_list *node))
{
	struct weft_list *node = queue->next;

	for (size_t i = 0; i < WEFT_SHOWN_OPERATIONS && node != queue; i++, node = node->next) {
		struct weft_shown_operation shown = describe(node);

		shown.kind = kind;
		PUT(out, WEFT_SHOWN_OPERATION, shown);
	}
}

static enum weft_shown_kind kind_of(uint64_t flags)
{
	if (flags & FI_ATOMIC)
		return WEFT_SHOWN_ATOMIC;
	if (flags & FI_RMA)
		return flags & FI_READ ? WEFT_SHOWN_READ : WEFT_SHOWN_WRITE;
	return flags & FI_TAGGED ? WEFT_SHOWN_TAGGED : WEFT_SHOWN_UNTAGGED;
}

/* The send is NULL for a one-sided operation. */
static enum weft_awaited awaited_by(const struct weft_request *request,
				    const struct weft_send *send)
{
	if (!weft_session_may_send(request->session))
		return WEFT_AWAITS_CONNECTION;
	if (send && request->announced)
		return send->bulk->streaming ? WEFT_AWAITS_ANSWER : WEFT_AWAITS_RECEIVE;
	if (request->sent_off || request->announced ||
	    (request->started &&
	     weft_session_oldest(request->session, WEFT_Q_ORDERED) != &request->pending))
		return WEFT_AWAITS_ANSWER;
	if (weft_session_source(request->session)->credit.stalled)
		return WEFT_AWAITS_CREDIT;
	return request->sendq->fenced ? WEFT_AWAITS_ORDER : WEFT_AWAITS_ROOM;
}

static void show_request(FILE *out, const struct weft_request *request)
{
	const struct weft_send *send = request->flags & (FI_RMA | FI_ATOMIC)
					       ? NULL
					       : WEFT_CONTAINER(request, struct weft_send, request);
	struct weft_shown_operation shown = {.tag = send ? send->tag : 0,
					     .length = request->buffer.length,
					     .queue = WEFT_SHOWN_SENDS,
					     .kind = kind_of(request->flags),
					     .awaits = awaited_by(request, send)};

	name_peer(weft_session_source(request->session), &shown.peer);
	PUT(out, WEFT_SHOWN_OPERATION, shown);
}

static void show_operations(FILE *out, const struct weft_base_ep *ep)
{
	struct weft_index_node *nodes[WEFT_SHOWN_OPERATIONS];
	size_t count = weft_index_oldest(&ep->requests, nodes, WEFT_COUNT(nodes));

	for (enum weft_shown_kind kind = WEFT_SHOWN_UNTAGGED; kind <= WEFT_SHOWN_TAGGED; kind++) {
		show_queue(out, &ep->matchers[kind].posted, kind, describe_receive);
		show_queue(out, &ep->matchers[kind].unexpected, kind, describe_message);
	}
	for (size_t i = 0; i < count; i++)
		show_request(out, WEFT_CONTAINER(nodes[i], struct weft_request, by_context));
}

/* To keep the queues' lengths would cost every message an instruction. */
static void count_queue(const struct weft_list *queue, uint64_t *count)
{
	for (const struct weft_list *node = queue->next;
	     node != queue && *count < WEFT_COUNTED_OPERATIONS; node = node->next)
		++*count;
}

static void count(const struct weft_endpoint *endpoint, struct weft_shown_endpoint *shown)
{
	uint64_t sends = 0;

	WEFT_FOR_PEERS(peer, endpoint) {
		enum weft_transport_id transport = weft_session_transport(&peer->source.session);

		shown->peers += is_real(peer);
		if (is_real(peer) && transport < WEFT_TRANSPORT_COUNT)
			shown->connected[transport]++;
		sends += peer->sendq.accepted;
	}
	shown->queued[WEFT_SHOWN_SENDS] = weft_min(sends, WEFT_COUNTED_OPERATIONS);
	for (size_t i = 0; i < WEFT_COUNT(endpoint->base.matchers); i++) {
		const struct weft_matcher *matcher = &endpoint->base.matchers[i];

		count_queue(&matcher->posted, &shown->queued[WEFT_SHOWN_RECEIVES]);
		count_queue(&matcher->unexpected, &shown->queued[WEFT_SHOWN_MESSAGES]);
	}
}

static const char *type_of(const struct weft_base_ep *ep)
{
	if (!weft_list_empty(&ep->members))
		return "shared";
	if (ep->attr.service == WEFT_DATAGRAM)
		return "dgram";
	return ep->attr.service == WEFT_CONNECTED ? "msg" : "rdm";
}

static void show_endpoint(FILE *out, const struct weft_endpoint *endpoint)
{
	const struct weft_address *address = weft_endpoint_address(endpoint);
	struct weft_shown_endpoint shown = {0};

	if (address->family)
		snprintf(shown.address, sizeof(shown.address), "%s",
			 weft_address_text(address).text);
	snprintf(shown.domain, sizeof(shown.domain), "%s", endpoint->worker->domain->port.name);
	snprintf(shown.type, sizeof(shown.type), "%s", type_of(&endpoint->base));
	weft_endpoint_add_stats(endpoint, &shown.stats);
	weft_endpoint_name_rails(endpoint, &shown.stats);
	count(endpoint, &shown);
	PUT(out, WEFT_SHOWN_ENDPOINT, shown);
	show_peers(out, endpoint);
	show_operations(out, &endpoint->base);
}

static void show_domain(FILE *out, struct weft_domain *domain)
{
	const struct weft_cache *cache = &domain->memory.cache;

	pthread_mutex_lock(&domain->memory.mutex);
	struct weft_shown_domain shown = {"", cache->hits, cache->misses, cache->count,
					  cache->bytes};
	pthread_mutex_unlock(&domain->memory.mutex);
	snprintf(shown.name, sizeof(shown.name), "%s", domain->port.name);
	PUT(out, WEFT_SHOWN_DOMAIN, shown);
}

void weft_worker_show(struct weft_loop *loop, FILE *out)
{
	struct weft_worker *worker = WEFT_CONTAINER(loop, struct weft_worker, loop);

	if (worker == worker->domain->workers[0])
		show_domain(out, worker->domain);
	PUT(out, WEFT_SHOWN_CLOSED, worker->closed);
	WEFT_FOREACH(struct weft_endpoint, endpoint, &worker->placed, worker_node)
		show_endpoint(out, endpoint);
}
