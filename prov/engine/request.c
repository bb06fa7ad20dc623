/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The life of a send or one-sided operation that takes a request: accepted, queued, started, ended.
 */
#include "channel.h"
#include "send.h"
#include "serve.h"
#include "weft/log.h"

static int check_send(const struct weft_peer *peer, uint64_t flags, size_t length)
{
	const struct weft_endpoint_attr *attr = &peer->endpoint->attr;

	if (length > attr->max_message)
		return weft_refuse(FI_EMSGSIZE, FI_LOG_EP_DATA,
				   "%zu bytes exceed the max_msg_size of %zu", length,
				   attr->max_message);
	if (flags & FI_INJECT && length > WEFT_INJECT_SIZE)
		return weft_refuse(FI_EMSGSIZE, FI_LOG_EP_DATA,
				   "%zu bytes exceed the inject_size of %d", length,
				   WEFT_INJECT_SIZE);
	if (attr->service == WEFT_DATAGRAM && flags & WEFT_PEER_LEVELS)
		return weft_refuse(FI_EBADFLAGS, FI_LOG_EP_DATA,
				   "a datagram cannot report its delivery");
	if (peer->state == WEFT_PEER_FINISHED)
		return weft_refuse(FI_ENOTCONN, FI_LOG_EP_DATA, "the connection has ended");
	return peer->send_count < attr->send_depth ? 0 : -FI_EAGAIN;
}

struct weft_send *weft_send_allocate(struct weft_peer *peer, const struct weft_vector *buffer,
				     uint64_t flags)
{
	struct weft_send *send = weft_pool_get(&peer->endpoint->engine->sends);

	if (!send)
		return NULL;
	weft_list_init(&send->node);
	send->peer = peer;
	send->state = WEFT_SEND_QUEUED;
	send->flags = flags;
	send->buffer = *buffer;
	send->started = send->is_long = send->is_open = false;
	send->copy = NULL;
	send->visit = NULL;
	send->listings = NULL;
	send->sent = send->pins.count = 0;
	return send;
}

int weft_send_create(struct weft_endpoint *endpoint, const struct weft_operation *operation,
		     const struct weft_vector *buffer, struct weft_send **result)
{
	struct weft_send *send;
	struct weft_peer *peer;
	int status = weft_peer_resolve(endpoint, operation->address, &peer);

	if (!status)
		status = check_send(peer, operation->flags, buffer->length);
	if (status)
		return status;
	send = weft_send_allocate(peer, buffer, operation->flags);
	if (!send)
		return -FI_ENOMEM;
	send->tag = operation->tag;
	send->data = operation->data;
	send->context = operation->context;
	weft_offers_init(&send->offers, operation);
	*result = send;
	return 0;
}

static bool keep_copy(struct weft_send *send, const struct weft_vector *parts, size_t count)
{
	size_t length = 0;

	for (size_t i = 0; i < count; i++)
		length += parts[i].length;
	send->copy = weft_pool_set_get(&send->peer->endpoint->engine->buffers, length);
	if (!send->copy)
		return false;
	send->copy_length = 0;
	for (size_t i = 0; i < count; send->copy_length += parts[i++].length)
		weft_vector_read(&parts[i], 0, send->copy + send->copy_length, parts[i].length);
	if (!(send->flags & FI_ATOMIC))
		weft_vector_single(&send->buffer, send->copy, length);
	weft_peer_oblige(send->peer);
	return true;
}

/* Nobody waits for an inject, so one that still needs a step from us gets the courier. */
static void see_off(struct weft_engine *engine, weft_handle inject)
{
	const struct weft_send *send = weft_pool_resolve(&engine->sends, inject);

	if (send && send->state != WEFT_SEND_AWAITS_ACK && send->state != WEFT_SEND_AWAITS_DEVICE)
		weft_engine_start_thread(engine);
}

/*
 * Credit, and a device's free slots, come in by polling, which a caller that only sends never does.
 */
static void look_for_relief(struct weft_peer *peer)
{
	if (peer->state != WEFT_PEER_CONNECTED || peer->failure.error)
		return;
	if (peer->credit <= 0 ||
	    (!weft_link_is_local(peer->link) && weft_list_linked(&peer->due_node)))
		weft_engine_drain(peer->endpoint->engine, peer->link);
}

int weft_send_submit(struct weft_send *send, const struct weft_vector *to_copy, size_t count)
{
	struct weft_peer *peer = send->peer;
	const struct weft_reporter *reporter = weft_send_reporter(peer->endpoint, send->flags);
	weft_handle inject = send->flags & FI_INJECT ? weft_pool_handle(send) : 0;
	bool reserved = weft_report_reserve(reporter);

	if (!reserved || (count && !keep_copy(send, to_copy, count))) {
		if (reserved)
			weft_report_nothing(reporter);
		weft_pool_put(send);
		return -FI_ENOMEM;
	}
	look_for_relief(peer);
	weft_list_append(&peer->queued_sends, &send->node);
	peer->send_count++;
	weft_outbox_start(peer);
	if (inject)
		see_off(peer->endpoint->engine, inject);
	return 0;
}

/*
 * Packets keep their order by themselves.
 * A long transfer runs beside them, and a direct one ahead of them.
 */
static bool must_wait(const struct weft_peer *peer, const struct weft_send *send)
{
	if (send->flags & FI_FENCE && peer->started_count)
		return true;
	return weft_peer_keeps_order(peer) ||
	       (peer->endpoint->attr.orders_accesses && weft_direct_is_possible(send) &&
		!weft_list_empty(&peer->unacknowledged_sends));
}

static bool may_start(struct weft_peer *peer, struct weft_send *send)
{
	if (send->started)
		return true;
	peer->held_back = must_wait(peer, send);
	if (peer->held_back)
		return false;
	send->started = true;
	peer->started_count++;
	peer->long_count += send->is_long;
	if (send->flags & (FI_RMA | FI_ATOMIC))
		weft_peer_count_sent(peer, FI_WEFT_ONE_SIDED, send->buffer.length);
	return true;
}

bool weft_send_flush_queue(struct weft_peer *peer)
{
	WEFT_LIST_FOREACH(node, &peer->queued_sends) {
		struct weft_send *send = WEFT_CONTAINER(node, struct weft_send, node);
		bool is_message = send->flags & (FI_MSG | FI_TAGGED);

		if (!may_start(peer, send) || (is_message && weft_send_awaits_credit(send)))
			return true;
		if (!(is_message ? weft_send_message(send) : weft_access_start(send)))
			return false;
	}
	return true;
}

static void report(const struct weft_send *send, struct weft_failure failure)
{
	const struct weft_endpoint *endpoint = send->peer->endpoint;
	const struct weft_reporter *reporter = weft_send_reporter(endpoint, send->flags);
	struct fi_cq_tagged_entry entry = weft_send_entry(send->flags, send->context);

	if (endpoint->closing & FI_SEND)
		weft_report_nothing(reporter);
	else if (failure.error)
		weft_report_failure(reporter,
				    &(struct weft_completion){entry, FI_ADDR_NOTAVAIL, 0, failure,
							      weft_identity(send->peer)->address});
	else
		weft_report_success(reporter, send->flags, &entry, FI_ADDR_NOTAVAIL);
}

static void leave_accounts(const struct weft_send *send)
{
	struct weft_peer *peer = send->peer;

	peer->send_count--;
	if (!send->started)
		return;
	peer->started_count--;
	peer->long_count -= send->is_long;
	if (peer->held_back || (send->is_long && !peer->express))
		weft_outbox_soon(peer);
}

void weft_send_finish(struct weft_send *send, struct weft_failure failure)
{
	weft_announce_close_buffer(send);
	if (send->visit) {
		weft_serve_finish(send->visit, failure);
	} else {
		report(send, failure);
		send->peer->endpoint->stats.operation_errors +=
			failure.error && failure.cause != WEFT_CAUSE_CANCELED;
		leave_accounts(send);
	}
	if (send->copy) {
		weft_pool_put(send->copy);
		weft_peer_discharge(send->peer);
	}
	if (send->listings)
		weft_pool_put(send->listings);
	weft_list_remove(&send->node);
	weft_pool_put(send);
}

struct weft_send *weft_send_resolve(struct weft_peer *peer, weft_handle handle,
				    enum weft_send_state state)
{
	struct weft_send *send = weft_pool_resolve(&peer->endpoint->engine->sends, handle);

	return send && send->peer == peer && send->state == state ? send : NULL;
}
