/* SPDX-License-Identifier: BSD-2-Clause */
/* Connected endpoints: like any other, but with one peer that connects once. */
#include "internal.h"

const struct weft_address *weft_connected_address(const struct weft_endpoint *endpoint)
{
	const struct weft_peer *peer = weft_peer_named(endpoint, 0);

	return peer ? weft_session_address(&peer->source.session) : NULL;
}

static int choose_peer(struct weft_endpoint *endpoint, const struct weft_address *address,
		       const void *data, size_t length, struct weft_peer **peer)
{
	if (weft_connected_address(endpoint))
		return weft_refuse(FI_EISCONN, FI_LOG_EP_CTRL, "an endpoint connects only once");
	weft_hello_set_data(&endpoint->base.local.hello, data, length);
	*peer = weft_peer_obtain(endpoint, address);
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

int weft_accept(struct weft_endpoint *endpoint, struct weft_connreq *connreq, const void *data,
		size_t length)
{
	struct weft_peer *peer;
	unsigned events;
	int status =
		weft_ifaces_called(&endpoint->worker->ifaces, connreq)
			? choose_peer(endpoint, &connreq->from, data, length, &peer)
			: weft_refuse(FI_EDOMAIN, FI_LOG_EP_CTRL,
				      "the request came over %s, but this domain has no device",
				      weft_transport_name(connreq->transport));

	if (status) {
		weft_connreq_refuse(connreq, WEFT_REJECT_REFUSED, NULL, 0);
		return status;
	}
	status = weft_session_accept(weft_peer_review_terms(peer), connreq, &events);
	weft_peer_on_events(peer, events);
	return status;
}

int weft_shutdown(struct weft_endpoint *endpoint)
{
	if (!weft_connected_address(endpoint))
		return weft_refuse(FI_ENOTCONN, FI_LOG_EP_CTRL, "the endpoint was never connected");
	weft_endpoint_disconnect(endpoint);
	return 0;
}
