/* SPDX-License-Identifier: BSD-2-Clause */
/* Connected endpoints: the same engine, with one peer that connects once. */
#include "peer.h"
#include "weft/log.h"

void weft_connection_report(struct weft_endpoint *endpoint, uint32_t type,
			    struct weft_failure failure, const struct weft_hello *hello)
{
	struct weft_event event = {.type = type,
				   .fid = endpoint->bound.fid,
				   .failure = failure,
				   .length = hello ? hello->data_length : 0};

	if (endpoint->attr.service == WEFT_CONNECTED && !endpoint->closing)
		weft_events_push(endpoint->bound.events, &event, hello ? hello->data : NULL);
}

const struct weft_address *weft_connected_address(const struct weft_endpoint *endpoint)
{
	const struct weft_peer *peer = weft_peer_named(endpoint, 0);

	return peer ? &peer->address : NULL;
}

static int choose_peer(struct weft_endpoint *endpoint, const struct weft_address *address,
		       const void *data, size_t length, struct weft_peer **peer)
{
	if (weft_connected_address(endpoint))
		return weft_refuse(FI_EISCONN, FI_LOG_EP_CTRL, "an endpoint connects only once");
	weft_hello_set_data(&endpoint->hello, data, length);
	*peer = weft_peer_create(endpoint, address);
	return *peer ? weft_peer_name(*peer, 0) : -FI_ENOMEM;
}

int weft_connect(struct weft_endpoint *endpoint, const struct weft_address *to, const void *data,
		 size_t length)
{
	struct weft_peer *peer;
	int status = choose_peer(endpoint, to, data, length, &peer);

	if (!status)
		weft_peer_connect(peer);
	return status;
}

int weft_accept(struct weft_endpoint *endpoint, struct weft_call *call, const void *data,
		size_t length)
{
	struct weft_peer *peer;
	int status;

	if (call->transport == WEFT_VERBS && !endpoint->engine->verbs)
		status = weft_refuse(FI_EDOMAIN, FI_LOG_EP_CTRL,
				     "the request came over verbs, but this domain has no device");
	else
		status = choose_peer(endpoint, &call->from, data, length, &peer);
	if (status) {
		weft_reject(call, NULL, 0);
		return status;
	}
	status = weft_peer_accept(peer, call);
	if (status)
		peer->state = WEFT_PEER_FINISHED;
	return status;
}

int weft_shutdown(struct weft_endpoint *endpoint)
{
	if (!weft_connected_address(endpoint))
		return weft_refuse(FI_ENOTCONN, FI_LOG_EP_CTRL, "the endpoint was never connected");
	weft_endpoint_take_leave(endpoint);
	return 0;
}
