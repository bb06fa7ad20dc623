/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Long transfers under provider keys, done by the two devices alone.
 *
 * A device that refuses a key breaks the whole connection, and with it messages that have already
 * been reported as sent. So the initiator first reads each key's listing in the target's catalogue.
 * What that does not allow goes to the target's processor, which refuses it harmlessly.
 */
#include "channel.h"
#include "send.h"

static int register_listings(void *context, struct weft_pool_region *region)
{
	struct weft_engine *engine = context;

	region->context = weft_region_register(&engine->memory, weft_verbs_backend(engine->verbs),
					       region->base, region->size, WEFT_ACCESS_LOCAL_WRITE);
	return region->context ? 0 : -FI_ENOMEM;
}

static void deregister_listings(void *context, struct weft_pool_region *region)
{
	(void)context;
	weft_region_release(region->context);
}

void weft_direct_init(struct weft_engine *engine)
{
	weft_pool_init(&engine->listings,
		       &(struct weft_pool_attr){.name = "listings",
						.entry_size = WEFT_IOV_LIMIT *
							      sizeof(struct weft_wire_listing),
						.region_entries = 64,
						.region_added = register_listings,
						.region_released = deregister_listings,
						.context = engine});
}

/* An endpoint that counts what peers do, or forbids some of it, must see every operation. */
void weft_direct_invite(struct weft_peer *peer)
{
	const struct weft_endpoint *endpoint = peer->endpoint;
	const struct weft_region *catalogue;

	if (weft_link_is_local(peer->link) || !endpoint->attr.remote_access ||
	    endpoint->report.remote_reads || endpoint->report.remote_writes)
		return;
	catalogue = weft_keys_catalogue(endpoint->engine);
	if (catalogue)
		weft_outbox_control(
			peer,
			&(struct weft_header){.type = WEFT_CATALOGUE,
					      .word = weft_remote_key(endpoint->engine, catalogue),
					      .first = (uintptr_t)catalogue->base,
					      .second = endpoint->attr.remote_access},
			NULL);
}

bool weft_direct_on_catalogue(struct weft_peer *peer, const struct weft_header *header)
{
	peer->catalogue = (struct weft_catalogue){header->first, header->word, header->second};
	return !weft_link_is_local(peer->link);
}

static uint64_t access_for(const struct weft_send *send)
{
	return send->flags & FI_READ ? FI_REMOTE_READ : FI_REMOTE_WRITE;
}

/*
 * Only the target's processor can write a completion entry, or vouch for
 * the packets before a fence.
 */
bool weft_direct_is_possible(const struct weft_send *send)
{
	return send->is_long && send->peer->catalogue.access & access_for(send) &&
	       !(send->flags & (FI_REMOTE_CQ_DATA | FI_FENCE));
}

bool weft_direct_start(struct weft_send *send)
{
	struct weft_engine *engine = send->peer->endpoint->engine;

	if (!weft_direct_is_possible(send))
		return false;
	send->listings = weft_pool_get(&engine->listings);
	if (!send->listings ||
	    !weft_pins_take(&send->pins, engine, &send->buffer, send->buffer.length, &send->offers,
			    send->flags & FI_READ ? WEFT_ACCESS_LOCAL_WRITE : 0))
		return false;
	weft_send_move(send, WEFT_SEND_CHECKING, &send->peer->direct_sends);
	return true;
}

static bool read_listing(struct weft_send *send, size_t target, const struct weft_ticket *ticket)
{
	const struct weft_catalogue *catalogue = &send->peer->catalogue;
	struct weft_rdma read = {
		.local = &send->listings[target],
		.region = weft_pool_region(send->listings)->context,
		.remote_address =
			catalogue->address +
			weft_wire_key_index(send->targets[target].key) * sizeof(*send->listings),
		.remote_key = catalogue->key,
		.length = sizeof(*send->listings),
	};

	return weft_verbs_transfer(send->peer->link, &read, ticket);
}

static bool read_listings(struct weft_send *send)
{
	struct weft_ticket ticket = {weft_pool_handle(send), WEFT_FOR_LISTINGS};

	for (; send->sent < send->terms.span_count; send->sent++)
		if (!read_listing(send, send->sent,
				  send->sent + 1 == send->terms.span_count ? &ticket : NULL))
			return false;
	return true;
}

static bool is_allowed(const struct weft_send *send)
{
	for (size_t i = 0; i < send->terms.span_count; i++) {
		const struct weft_wire_listing *listing = &send->listings[i];
		const struct weft_span *span = &send->targets[i];

		if (span->length && (listing->key_digest != weft_wire_key_digest(span->key) ||
				     !(listing->access & access_for(send)) ||
				     !weft_span_within(span, listing->address, listing->length)))
			return false;
	}
	return true;
}

void weft_direct_on_listings(struct weft_send *send)
{
	send->sent = 0;
	if (is_allowed(send)) {
		weft_send_move(send, WEFT_SEND_MOVING, &send->peer->direct_sends);
		weft_outbox_soon(send->peer);
	} else {
		weft_pins_drop(&send->pins);
		weft_access_ask_target(send);
	}
}

/*
 * A write's completion says only that the target's device has the data.
 * A read behind it says that the memory has.
 */
static bool move_data(struct weft_send *send)
{
	struct weft_ticket ticket = {weft_pool_handle(send), WEFT_FOR_SEND};
	struct weft_remote_buffer remote = {
		.vector = {.length = send->buffer.length, .count = send->terms.span_count}};
	struct weft_transfer transfer = {&send->buffer, &send->pins, &remote, send->buffer.length,
					 send->flags & FI_WRITE};

	for (size_t i = 0; i < remote.vector.count; i++) {
		remote.vector.iov[i] = (struct iovec){(void *)(uintptr_t)send->targets[i].address,
						      send->targets[i].length};
		remote.keys[i] = weft_wire_device_key(send->targets[i].key);
	}
	if (!transfer.writing)
		return weft_transfer_post(send->peer, &transfer, &send->sent, &ticket);
	return weft_transfer_post(send->peer, &transfer, &send->sent, NULL) &&
	       read_listing(send, 0, &ticket);
}

bool weft_direct_flush(struct weft_peer *peer)
{
	WEFT_LIST_FOREACH(node, &peer->direct_sends) {
		struct weft_send *send = WEFT_CONTAINER(node, struct weft_send, node);

		if (!(send->state == WEFT_SEND_CHECKING ? read_listings(send) : move_data(send)))
			return false;
		weft_send_move(send, WEFT_SEND_AWAITS_DEVICE, &peer->parked_sends);
	}
	return true;
}
