/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The kernel's sockets, as the last resort of a session that has RDMA and the only way of one that
 * has none. They are one more path, at WEFT_SOCKET_RAIL, whose routes the transport tries by
 * itself.
 */
#include <stdio.h>

#include "../internal.h"

static struct weft_route_table *table_of(const struct weft_session *session)
{
	return &session->local->sessions->routes;
}

struct weft_known_routes *weft_session_routes(const struct weft_session *session)
{
	return weft_route_table_at(table_of(session), session->routes);
}

bool weft_session_take_routes(struct weft_session *session, const struct weft_routes *routes)
{
	const struct weft_known_routes *known = weft_session_routes(session);

	/* Shared queues have no lanes, but keep routes for their members. */
	if (!routes->host_mark || !weft_session_ifaces(session)->routes ||
	    (known && known->list.host_mark == routes->host_mark && session->remote.takes_sockets))
		return true;
	uint32_t id = weft_route_table_hold(table_of(session), &session->remote.address, routes);
	if (!id)
		return false;
	/* A call that is under way has the old ones. */
	if (id != session->routes && session->routes) {
		weft_watchdog_drop_probes(&session->watchdog);
		if (weft_session_is_calling(session) && weft_session_has_failed(session))
			weft_session_drop_lane(session);
		weft_session_restart_call(session);
	}
	weft_route_table_release(table_of(session), session->routes);
	session->routes = id;
	return true;
}

void weft_session_share_routes(struct weft_session *session, const struct weft_session *other)
{
	if (other->routes && !session->routes)
		weft_session_take_routes(session, &weft_session_routes(other)->list);
}

struct weft_routes weft_local_routes(const struct weft_local *local)
{
	struct weft_routes routes = {0};

	if (!weft_local_has_sockets(local))
		return routes;
	routes = *local->sessions->ifaces->routes;
	routes.lacks_rdma = !local->sessions->ifaces->rail_count;
	if (local->scope != WEFT_AT_EVERY_IP)
		routes = (struct weft_routes){routes.host_mark, 0, routes.lacks_rdma, {0}};
	return routes;
}

/* Without RDMA or another IP, there is nothing that a peer could use them for. */
void weft_session_announce_routes(struct weft_session *session)
{
	struct weft_routes routes = weft_local_routes(session->local);
	struct weft_header header = {.type = WEFT_ROUTES, .length = sizeof(routes)};

	if (session->stream.id && routes.host_mark && (routes.count || !routes.lacks_rdma))
		weft_session_control(session, &header, &routes);
}

bool weft_session_on_routes(struct weft_session *session, const struct weft_header *header,
			    const void *payload)
{
	struct weft_routes routes;

	if (!session->stream.id || header->length != sizeof(routes))
		return false;
	memcpy(&routes, payload, sizeof(routes));
	if (routes.count > weft_routes_capacity(session->remote.address.family))
		return false;
	if (weft_session_take_routes(session, &routes))
		session->remote.takes_sockets =
			session->routes && weft_local_has_sockets(session->local);
	else
		weft_session_stall(session);
	return true;
}

bool weft_session_has_both(const struct weft_session *session)
{
	const struct weft_known_routes *known = weft_session_routes(session);

	return weft_session_ifaces(session)->rail_count && weft_local_has_sockets(session->local) &&
	       (session->remote.takes_sockets || !session->stream.id) &&
	       !(known && known->list.lacks_rdma);
}

bool weft_session_lacks_rdma(const struct weft_session *session)
{
	const struct weft_known_routes *known = weft_session_routes(session);

	return weft_local_has_sockets(session->local) &&
	       (!weft_session_ifaces(session)->rail_count || (known && known->list.lacks_rdma));
}

/* A job runs on, many times slower, so the user is told whatever the log level. */
void weft_session_note_transport(struct weft_session *session, bool is_first)
{
	struct weft_traffic *traffic = &session->local->traffic;
	bool was_on_sockets = session->remote.was_on_sockets;
	bool is_on_sockets = session->iface->rail == WEFT_SOCKET_RAIL;

	session->remote.was_on_sockets = is_on_sockets;
	session->remote.was_on_rdma |= !is_on_sockets;
	if (!weft_session_ifaces(session)->rail_count)
		return;
	if (is_first && is_on_sockets) {
		traffic->fallbacks++;
		weft_alert(FI_LOG_EP_CTRL, "reaching %s by TCP, since %s", weft_peer_text(session),
			   weft_session_lacks_rdma(session) ? "it has no RDMA port"
			   : session->remote.is_provisional ? "it could not reach us by RDMA"
							    : "it does not answer by RDMA");
	} else if (!is_first && is_on_sockets && !was_on_sockets) {
		traffic->failovers++;
		weft_alert(FI_LOG_EP_CTRL, "the connection to %s has moved to TCP, since %s",
			   weft_peer_text(session),
			   session->failure.cause == WEFT_CAUSE_PEER_LOST
				   ? "RDMA no longer reaches it"
				   : weft_cause_text(session->failure.cause));
	} else if (!is_first && !is_on_sockets && was_on_sockets) {
		traffic->returns++;
		weft_event(FI_LOG_WARN, "the connection to %s is on RDMA again",
			   weft_peer_text(session));
	}
}

static const char *outcome_text(int error)
{
	if (error == ENXIO)
		return "another host";
	return error == FI_ENOPROTOOPT ? "not weft" : error ? fi_strerror(error) : "not tried";
}

void weft_session_tell_routes_tried(const struct weft_session *session)
{
	const struct weft_known_routes *known = weft_session_routes(session);
	char text[640];
	size_t used = 0;

	if (!known || !known->list.count)
		return;
	for (size_t route = 0; route <= known->list.count && used < sizeof(text); route++) {
		struct weft_address address =
			weft_route_address(&known->list, session->remote.address, route);

		used += (size_t)snprintf(text + used, sizeof(text) - used, "%s%s (%s)",
					 route ? ", " : "", weft_address_ip_text(&address).text,
					 outcome_text(known->errors[route]));
	}
	weft_alert(FI_LOG_EP_CTRL, "no route leads to %s by TCP; we tried %s",
		   weft_peer_text(session), text);
}
