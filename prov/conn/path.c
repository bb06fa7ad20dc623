/* SPDX-License-Identifier: BSD-2-Clause */
/* Learns the peer's rails, pairs them with ours, and calls over the path whose turn it is. */
#include "internal.h"

static const struct weft_iface *own_rail(const struct weft_conn *conn, unsigned rail)
{
	return weft_ifaces_rail(conn->local->cm->ifaces, rail);
}

static unsigned rail_count(const struct weft_conn *conn)
{
	return conn->local->cm->ifaces->rail_count;
}

/* An endpoint's name is on one rail, so one with several listens on all at another port. */
static uint16_t port_for_calls(struct weft_local *local)
{
	struct weft_listeners *listeners = &local->resumption;

	if (local->service == WEFT_CONNECTED)
		return listeners->address.port;
	if (local->cm->ifaces->rail_count == 1)
		return local->address.port;
	if (!listeners->address.port)
		weft_listeners_open_rails(listeners, local->cm->ifaces, &local->address, local);
	return listeners->address.port;
}

void weft_conn_announce_rails(struct weft_conn *conn)
{
	struct weft_wire_rail rails[WEFT_MAX_RAILS];
	unsigned count = rail_count(conn);

	if (!conn->session.id || (count == 1 && !conn->rails))
		return;
	for (unsigned rail = 0; rail < count; rail++) {
		const struct weft_iface *iface = own_rail(conn, rail);

		memcpy(rails[rail].ip,
		       rail == conn->called_rail ? weft_conn_own_address(conn)->ip
						 : iface->port->address.ip,
		       sizeof(rails[rail].ip));
		rails[rail].hint = iface->hint;
	}
	struct weft_header header = {.type = WEFT_RAILS,
				     .length = (uint16_t)(count * sizeof(*rails)),
				     .word = port_for_calls(conn->local)};
	if (header.word)
		weft_conn_control(conn, &header, rails);
}

bool weft_conn_on_rails(struct weft_conn *conn, const struct weft_header *header,
			const void *payload)
{
	size_t count = header->length / sizeof(struct weft_wire_rail);

	if (!conn->session.id || !count || count > WEFT_MAX_RAILS ||
	    header->length % sizeof(struct weft_wire_rail))
		return false;
	if (conn->rails)
		return true;
	conn->rails = weft_pool_set_get(conn->local->cm->buffers, sizeof(*conn->rails));
	if (!conn->rails) {
		weft_conn_stall(conn);
		return true;
	}
	*conn->rails = (struct weft_rails){.port = (uint16_t)header->word,
					   .remote_count = (uint8_t)count,
					   .paths = {conn->path},
					   .last_up = conn->path};
	memcpy(conn->rails->remote, payload, header->length);
	/* One that is not up yet will do so then. */
	if (rail_count(conn) == 1 && !conn->provisional)
		weft_conn_announce_rails(conn);
	return true;
}

static struct weft_address remote_address(const struct weft_conn *conn, unsigned rail)
{
	struct weft_address address = {.family = conn->address.family, .port = conn->rails->port};

	memcpy(address.ip, conn->rails->remote[rail].ip, sizeof(address.ip));
	return address;
}

/* 0 for a path that adds nothing. Two rails without a path are best, and then a common subnet. */
static unsigned merit(const struct weft_conn *conn, struct weft_path path)
{
	const struct weft_rails *rails = conn->rails;
	struct weft_address remote = remote_address(conn, path.remote);
	bool own_is_new = true, remote_is_new = true;

	for (unsigned i = 0; i < rails->path_count; i++) {
		own_is_new &= rails->paths[i].own != path.own;
		remote_is_new &= rails->paths[i].remote != path.remote;
	}
	if (!own_is_new && !remote_is_new)
		return 0;
	enum weft_reach reach = weft_port_reach(own_rail(conn, path.own)->port, &remote);
	return reach ? reach + WEFT_REACH_SUBNET * (own_is_new && remote_is_new) : 0;
}

static bool add_best_path(struct weft_conn *conn)
{
	struct weft_rails *rails = conn->rails;
	unsigned best = 0;

	for (uint8_t own = 0; own < (uint8_t)rail_count(conn); own++) {
		for (uint8_t remote = 0; remote < rails->remote_count; remote++) {
			unsigned candidate = merit(conn, (struct weft_path){own, remote});

			if (candidate > best)
				rails->paths[rails->path_count] = (struct weft_path){own, remote};
			best = (unsigned)weft_max(best, candidate);
		}
	}
	rails->path_count += best != 0;
	return best;
}

/* A port that is down reaches nobody, so unused rails are tried again each time. */
unsigned weft_conn_count_paths(struct weft_conn *conn)
{
	struct weft_rails *rails = conn->rails;

	if (!rails)
		return 1;
	rails->path_count += !rails->path_count;
	while (rails->path_count < WEFT_MAX_RAILS && add_best_path(conn))
		continue;
	return rails->path_count;
}

/* The first lane goes to the peer's name, from whichever rail reaches that best. */
static uint8_t first_rail(const struct weft_conn *conn)
{
	enum weft_reach best = WEFT_REACH_NONE;
	unsigned chosen = conn->called_rail, count = rail_count(conn);

	/* Other hellos have no room to say who calls. */
	if (count < 2 || conn->local->service != WEFT_RELIABLE)
		return (uint8_t)chosen;
	for (unsigned i = 0; i < count && best != WEFT_REACH_SUBNET; i++) {
		unsigned rail = (conn->turn + i) % count;
		enum weft_reach reach = weft_port_reach(own_rail(conn, rail)->port, &conn->address);

		chosen = reach > best ? rail : chosen;
		best = reach > best ? reach : best;
	}
	return (uint8_t)chosen;
}

bool weft_conn_change_path(struct weft_conn *conn)
{
	struct weft_path old = conn->path;
	unsigned count = weft_conn_count_paths(conn);

	if (!conn->session.id) {
		conn->turn = (uint8_t)(old.own + 1);
		conn->path.own = first_rail(conn);
	}
	for (unsigned i = 0; conn->rails && i < count && weft_path_equal(conn->path, old); i++) {
		conn->turn %= count;
		conn->path = conn->rails->paths[conn->turn++];
	}
	if (weft_path_equal(conn->path, old))
		return false;
	weft_conn_drop_probes(conn);
	return true;
}

/* Separate fabrics may use the same private addresses. */
bool weft_conn_trusts_path(const struct weft_conn *conn)
{
	return !conn->rails || weft_path_equal(conn->path, conn->rails->paths[0]) ||
	       weft_path_equal(conn->path, conn->rails->last_up);
}

static struct weft_connect_params prepare(struct weft_conn *conn, unsigned rail,
					  struct weft_hello *hello,
					  struct weft_private_data *request)
{
	const struct weft_local *local = conn->local;
	const struct weft_address *own = weft_conn_own_address(conn);
	const struct weft_address *from_rail =
		rail == conn->called_rail ? NULL : &own_rail(conn, rail)->port->address;

	*request = (struct weft_private_data){0};
	if (hello) {
		hello->rail = rail % WEFT_MAX_RAILS;
		hello->withholds_window = conn->withheld_window = conn->local->withholds_window;
		if (from_rail)
			memcpy(hello->own_ip, own->ip, sizeof(own->ip));
		weft_wire_encode_hello(hello, request);
	}
	return (struct weft_connect_params){.service = local->service,
					    .from = own,
					    .from_rail = from_rail,
					    .to = &conn->address,
					    .hint = conn->hint,
					    .private_data = request,
					    .owner = conn,
					    .traffic_class = local->traffic_class,
					    .is_patient = local->is_patient,
					    .ud_lane = local->ud ? local->ud->lane : NULL};
}

int weft_conn_call_first(struct weft_conn *conn, unsigned transports, struct weft_lane **lane)
{
	struct weft_hello hello = conn->local->hello;
	struct weft_private_data request;

	conn->path = (struct weft_path){first_rail(conn), 0};
	struct weft_connect_params params = prepare(conn, conn->path.own, &hello, &request);
	return weft_ifaces_connect(conn->local->cm->ifaces, transports, conn->path.own, &params,
				   lane);
}

/* Nobody can listen on port 0, so a living kernel refuses a probe. */
int weft_conn_call(struct weft_conn *conn, struct weft_path path, struct weft_hello *hello,
		   struct weft_lane **lane)
{
	struct weft_iface *iface = weft_ifaces_rail(conn->local->cm->ifaces, path.own);
	struct weft_address callee = conn->address;
	struct weft_private_data request;
	struct weft_connect_params params = prepare(conn, path.own, hello, &request);

	callee.port = conn->session.port;
	if (conn->rails) {
		callee = remote_address(conn, path.remote);
		if (conn->hint.queue_pair || iface->caps.needs_hints)
			params.hint = conn->rails->remote[path.remote].hint;
	}
	if (!hello)
		callee.port = 0;
	else if (!callee.port)
		return -FI_EHOSTUNREACH;
	params.to = &callee;
	return iface->ops->connect(iface, &params, lane);
}
