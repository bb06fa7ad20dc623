/* SPDX-License-Identifier: BSD-2-Clause */
/* Takes an endpoint's sessions down in order, so that what was reported as sent arrives. */
#include "internal.h"

static bool drain_all(void *endpoint)
{
	bool drained = true;

	WEFT_FOR_PEERS(peer, (struct weft_endpoint *)endpoint)
		drained &= weft_session_drain(&peer->source.session);
	return drained;
}

/* What has not left is lost. So is what a lane has failed to deliver, unless it had no time. */
static bool loses_sends(struct weft_endpoint *endpoint)
{
	bool has_waited = endpoint->worker->domain->settings.linger_ms;

	WEFT_FOR_PEERS(peer, endpoint)
		if (!weft_session_is_flushed(&peer->source.session) ||
		    (has_waited && weft_session_leaves_messages(&peer->source.session)))
			return true;
	return false;
}

/* A peer may wait for what is lost, so that is told at any log level. */
static void warn_of_loss(struct weft_endpoint *endpoint)
{
	static struct weft_throttle throttle;

	weft_log_from(
		__func__, __LINE__, loses_sends(endpoint) && weft_throttle_passes(&throttle),
		FI_LOG_WARN, FI_LOG_EP_CTRL,
		"%s is closing before its peers have taken all that it sent; FI_WEFT_LINGER sets the wait",
		weft_address_text(weft_endpoint_address(endpoint)).text);
}

void weft_endpoint_disconnect(struct weft_endpoint *endpoint)
{
	struct weft_domain *domain = endpoint->worker->domain;

	if (!weft_domain_linger(domain, domain->settings.linger_ms, drain_all, endpoint))
		warn_of_loss(endpoint);
	weft_listeners_close(&endpoint->listeners);
	weft_listeners_close(&endpoint->base.local.resumption);
	WEFT_FOR_PEERS(peer, endpoint)
		if (weft_session_is_active(&peer->source.session))
			weft_session_cut(&peer->source.session, WEFT_CANCELED);
	weft_worker_control(endpoint->worker);
}
