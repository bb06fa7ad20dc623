/* SPDX-License-Identifier: BSD-2-Clause */
/* Learns the peer's rails, pairs them with ours, and calls over the path whose turn it is. */
#include <limits.h>

#include "../internal.h"

static const struct weft_iface *own_rail(const struct weft_session *session, unsigned rail)
{
	return weft_ifaces_rail(session->local->sessions->ifaces, rail);
}

static unsigned rail_count(const struct weft_session *session)
{
	return session->local->sessions->ifaces->rail_count;
}

/* An endpoint's name is on one rail, so one with several listens on all at another port. */
static uint16_t port_for_calls(struct weft_local *local)
{
	struct weft_listeners *listeners = &local->resumption;

	if (local->service == WEFT_CONNECTED)
		return listeners->address.port;
	if (local->sessions->ifaces->rail_count == 1)
		return local->address.port;
	if (!listeners->address.port)
		weft_listeners_open_rails(
			listeners, local->sessions->ifaces,
			(struct weft_claim){
				.transports =
					1U
					<< weft_ifaces_rail(local->sessions->ifaces, 0)->transport,
				.service = WEFT_CONNECTED},
			&local->address, local);
	return listeners->address.port;
}

static bool wants_stripes(const struct weft_session *session)
{
	return rail_count(session) > 1 || own_rail(session, 0)->caps.width > 1;
}

void weft_session_announce_rails(struct weft_session *session)
{
	struct weft_wire_rail rails[WEFT_MAX_RAILS];
	unsigned count = rail_count(session);
	uint64_t widths = 0;

	if (!session->stream.id || !count || (!wants_stripes(session) && !session->rails))
		return;
	for (unsigned rail = 0; rail < count; rail++) {
		const struct weft_iface *iface = own_rail(session, rail);

		memcpy(rails[rail].ip,
		       rail == session->remote.called_rail ? weft_session_own_address(session)->ip
							   : iface->port->address.ip,
		       sizeof(rails[rail].ip));
		rails[rail].ud_address = iface->ud_address;
		widths |= (uint64_t)iface->caps.width << rail * CHAR_BIT;
	}
	struct weft_header header = {.type = WEFT_RAILS,
				     .length = (uint16_t)(count * sizeof(*rails)),
				     .word = port_for_calls(session->local),
				     .first = widths};
	if (header.word)
		weft_session_control(session, &header, rails);
}

/* On sockets, the primary path is the one that a first call over RDMA would take. */
static bool create_rails(struct weft_session *session, uint16_t port, size_t remote_count)
{
	struct weft_path primary = session->link.path.own == WEFT_SOCKET_RAIL
					   ? (struct weft_path){session->remote.called_rail, 0}
					   : session->link.path;

	session->rails =
		weft_pool_set_get(session->local->sessions->buffers, sizeof(*session->rails));
	if (session->rails)
		*session->rails = (struct weft_rails){
			.port = port,
			.remote_count = (uint8_t)remote_count,
			.paths = {primary},
			.last_up = session->remote.was_on_sockets ? WEFT_SOCKET_PATH : primary};
	return session->rails;
}

bool weft_session_know_rails(struct weft_session *session)
{
	if (session->rails || !session->stream.port || !weft_session_has_both(session) ||
	    !create_rails(session, session->stream.port, 1))
		return session->rails;
	memcpy(session->rails->remote->ip, session->remote.address.ip,
	       sizeof(session->remote.address.ip));
	session->rails->remote->ud_address = session->remote.ud_address;
	return true;
}

bool weft_session_on_rails(struct weft_session *session, const struct weft_header *header,
			   const void *payload)
{
	size_t count = header->length / sizeof(struct weft_wire_rail);

	if (!session->stream.id || !count || count > WEFT_MAX_RAILS ||
	    header->length % sizeof(struct weft_wire_rail))
		return false;
	if (session->rails || !rail_count(session))
		return true;
	if (!create_rails(session, (uint16_t)header->word, count)) {
		weft_session_stall(session);
		return true;
	}
	memcpy(session->rails->remote, payload, header->length);
	for (size_t rail = 0; rail < count; rail++)
		session->rails->remote_widths[rail] = (uint8_t)(header->first >> rail * CHAR_BIT);
	/* One that is not up yet will do so then. */
	if (!wants_stripes(session) && !session->remote.is_provisional)
		weft_session_announce_rails(session);
	return true;
}

static struct weft_address remote_address(const struct weft_session *session, unsigned rail)
{
	struct weft_address address = {.family = session->remote.address.family,
				       .port = session->rails->port};

	memcpy(address.ip, session->rails->remote[rail].ip, sizeof(address.ip));
	return address;
}

/* 0 for a path that adds nothing. Two rails without a path are best, and then a common subnet. */
static unsigned merit(const struct weft_session *session, struct weft_path path)
{
	const struct weft_rails *rails = session->rails;
	struct weft_address remote = remote_address(session, path.remote);
	bool own_is_new = true, remote_is_new = true;

	for (unsigned i = 0; i < rails->path_count; i++) {
		own_is_new &= rails->paths[i].own != path.own;
		remote_is_new &= rails->paths[i].remote != path.remote;
	}
	if (!own_is_new && !remote_is_new)
		return 0;
	enum weft_reach reach = weft_port_reach(own_rail(session, path.own)->port, &remote);
	return reach ? reach + WEFT_REACH_SUBNET * (own_is_new && remote_is_new) : 0;
}

static bool add_best_path(struct weft_session *session)
{
	struct weft_rails *rails = session->rails;
	unsigned best = 0;

	for (uint8_t own = 0; own < (uint8_t)rail_count(session); own++) {
		for (uint8_t remote = 0; remote < rails->remote_count; remote++) {
			unsigned candidate = merit(session, (struct weft_path){own, remote});

			if (candidate > best)
				rails->paths[rails->path_count] = (struct weft_path){own, remote};
			best = (unsigned)weft_max(best, candidate);
		}
	}
	rails->path_count += best != 0;
	return best;
}

/* A port that is down reaches nobody, so unused rails are tried again each time. */
unsigned weft_session_count_paths(struct weft_session *session)
{
	struct weft_rails *rails = session->rails;

	if (!rails)
		return 1;
	rails->path_count += !rails->path_count;
	while (rails->path_count < WEFT_MAX_RAILS && add_best_path(session))
		continue;
	return rails->path_count;
}

unsigned weft_session_width(const struct weft_session *session, struct weft_path path)
{
	return (unsigned)weft_min(weft_max(own_rail(session, path.own)->caps.width,
					   session->rails->remote_widths[path.remote]),
				  WEFT_MAX_WIDTH);
}

/* The first lane goes to the peer's name, from whichever rail reaches that best. */
static uint8_t first_rail(const struct weft_session *session)
{
	enum weft_reach best = WEFT_REACH_NONE;
	unsigned chosen = session->remote.called_rail, count = rail_count(session);

	if (weft_session_lacks_rdma(session) ||
	    (session->turn == WEFT_SOCKET_RAIL && weft_session_has_both(session)))
		return WEFT_SOCKET_RAIL;
	/* Other hellos have no room to say who calls. */
	if (count < 2 || session->local->service != WEFT_RELIABLE)
		return (uint8_t)chosen;
	for (unsigned i = 0; i < count && best != WEFT_REACH_SUBNET; i++) {
		unsigned rail = (session->turn + i) % count;
		enum weft_reach reach =
			weft_port_reach(own_rail(session, rail)->port, &session->remote.address);

		chosen = reach > best ? rail : chosen;
		best = reach > best ? reach : best;
	}
	return (uint8_t)chosen;
}

/* Sockets have their turn when the search has come round to a rail that it has tried. */
static void change_first_path(struct weft_session *session)
{
	uint8_t old = session->link.path.own;

	session->turn = (uint8_t)(old + 1) % (WEFT_SOCKET_RAIL + 1);
	session->link.path.own = first_rail(session);
	if (old == WEFT_SOCKET_RAIL || session->link.path.own > old ||
	    !weft_session_has_both(session))
		return;
	session->turn = session->link.path.own = WEFT_SOCKET_RAIL;
}

/* Sockets come after all the others. */
static void change_later_path(struct weft_session *session)
{
	struct weft_path old = session->link.path;
	unsigned count = weft_session_count_paths(session),
		 turns = count + weft_session_has_both(session);

	for (unsigned i = 0; i < turns && weft_path_equal(session->link.path, old); i++) {
		unsigned turn = session->turn % turns;

		session->link.path = turn < count ? session->rails->paths[turn] : WEFT_SOCKET_PATH;
		session->turn = (uint8_t)(turn + 1);
	}
}

bool weft_session_change_path(struct weft_session *session)
{
	struct weft_path old = session->link.path;

	if (!session->stream.id)
		change_first_path(session);
	else if (weft_session_know_rails(session))
		change_later_path(session);
	if (weft_path_equal(session->link.path, old))
		return false;
	weft_session_outdate_probes(session);
	return true;
}

/* Separate fabrics may use the same private addresses, and a firewall may refuse a socket. */
bool weft_session_trusts_path(const struct weft_session *session)
{
	const struct weft_rails *rails = session->rails;

	return !rails || weft_path_equal(session->link.path, rails->last_up) ||
	       (weft_path_equal(session->link.path, rails->paths[0]) &&
		!session->remote.was_on_sockets);
}

static struct weft_connect_params prepare(struct weft_session *session, unsigned rail,
					  struct weft_hello *hello)
{
	const struct weft_local *local = session->local;
	const struct weft_address *own = weft_session_own_address(session);
	const struct weft_address *from_rail =
		rail == session->remote.called_rail || rail == WEFT_SOCKET_RAIL
			? NULL
			: &own_rail(session, rail)->port->address;

	if (hello) {
		hello->rail = rail % WEFT_MAX_RAILS;
		if (from_rail)
			memcpy(hello->own_ip, own->ip, sizeof(own->ip));
	}
	return (struct weft_connect_params){
		.service = local->service,
		.from = own,
		.from_rail = from_rail,
		.to = &session->remote.address,
		.ud_address = session->remote.ud_address,
		.routes = weft_local_has_sockets(local) ? weft_session_routes(session) : NULL,
		.owner = session,
		.traffic_class = local->traffic_class,
		.is_patient = local->is_patient,
		.ud_lane = local->ud ? local->ud->link.lane : NULL};
}

int weft_session_call_first(struct weft_session *session, unsigned transports)
{
	struct weft_link *link = &session->link;
	struct weft_hello hello = session->local->hello;

	hello.withholds_window = session->remote.lacks_window = session->local->withholds_window;
	link->path = (struct weft_path){first_rail(session), 0};
	struct weft_connect_params params = prepare(session, link->path.own, &hello);
	weft_trust_dress_request(session, &hello);
	return weft_link_call(link, weft_session_ifaces(session), transports, params, &hello);
}

/* Nobody can listen on port 0, so a living kernel refuses a probe. */
int weft_session_call_on(struct weft_session *session, struct weft_link *link,
			 struct weft_hello *hello)
{
	const struct weft_iface *iface = own_rail(session, link->path.own);
	struct weft_connect_params params = prepare(session, link->path.own, hello);
	struct weft_address callee = session->remote.address;

	callee.port = session->stream.port;
	params.listening_port = session->stream.id ? callee.port : session->remote.address.port;
	if (session->rails && iface->ops->nic) {
		callee = remote_address(session, link->path.remote);
		if (session->remote.ud_address.queue_pair || iface->caps.needs_ud_address)
			params.ud_address = session->rails->remote[link->path.remote].ud_address;
	}
	if (!hello)
		callee.port = 0;
	else if (!callee.port)
		return -FI_EHOSTUNREACH;
	else
		weft_seal_hello(hello, weft_trust_own_seal(session, 0));
	params.to = &callee;
	return weft_link_call(link, weft_session_ifaces(session), 1U << iface->transport, params,
			      hello);
}
