/* SPDX-License-Identifier: BSD-2-Clause */
/* What a snapshot shows of a session. */
#include <stdio.h>

#include "internal.h"

enum weft_transport_id weft_session_transport(const struct weft_session *session)
{
	return session->state == WEFT_SESSION_OPEN ? session->iface->transport
						   : WEFT_TRANSPORT_COUNT;
}

static bool is_on_sockets(const struct weft_session *session)
{
	return session->state == WEFT_SESSION_OPEN && session->iface->rail == WEFT_SOCKET_RAIL;
}

static bool has_fallen_back(const struct weft_session *session)
{
	return is_on_sockets(session) && weft_session_ifaces(session)->rail_count;
}

/* NULL if it has none. */
static const char *trouble_of(const struct weft_session *session)
{
	if (session->reception == WEFT_STALLED)
		return "there is no memory for its next message";
	if (session->state == WEFT_SESSION_OPEN || session->state == WEFT_SESSION_PARKED)
		return NULL;
	if (session->failure.error && !weft_failure_is_routine(session->failure))
		return weft_cause_text(session->failure.cause);
	return session->state == WEFT_SESSION_OPENING ? "it has not answered yet" : NULL;
}

bool weft_session_is_troubled(const struct weft_session *session)
{
	return trouble_of(session) || has_fallen_back(session);
}

static void show_path(const struct weft_session *session, struct weft_shown_peer *shown)
{
	const struct weft_known_routes *known = weft_session_routes(session);

	if (is_on_sockets(session)) {
		struct weft_address route =
			weft_route_address(known ? &known->list : NULL, session->remote.address,
					   known ? known->best : 0);

		snprintf(shown->path, sizeof(shown->path), "to %s",
			 weft_address_ip_text(&route).text);
	} else if (session->iface->port) {
		snprintf(shown->path, sizeof(shown->path), "%s to rail %u",
			 session->iface->port->name, session->link.path.remote);
	}
}

void weft_session_show(const struct weft_session *session, struct weft_shown_peer *shown)
{
	const char *trouble = trouble_of(session);

	snprintf(shown->state, sizeof(shown->state), "%s", weft_session_state_name(session));
	snprintf(shown->trouble, sizeof(shown->trouble), "%s", trouble ? trouble : "");
	shown->transport = weft_session_transport(session);
	if (session->state != WEFT_SESSION_OPEN)
		return;
	show_path(session, shown);
	shown->has_fallen_back = has_fallen_back(session);
	shown->lanes = 1;
	WEFT_FOR_STRIPES(stripe, session)
		shown->lanes += stripe->link.state == WEFT_LINK_UP;
}
