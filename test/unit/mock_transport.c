/* SPDX-License-Identifier: BSD-2-Clause */
#include "mock_transport.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "transport/shm/internal.h"

static int rejection_socket = -1;

static struct mock_iface *iface_of(struct weft_iface *iface)
{
	return WEFT_CONTAINER(iface, struct mock_iface, iface);
}

static struct mock_lane *live(struct weft_lane *lane)
{
	cr_assert(lane->owner, "a closed lane was used");
	return mock_lane_of(lane);
}

static struct weft_lane *new_lane(struct mock_iface *iface, void *owner,
				  const struct weft_private_data *private_data)
{
	cr_assert_lt(iface->lane_count, MOCK_LANES);
	struct mock_lane *lane = &iface->lanes[iface->lane_count++];

	*lane = (struct mock_lane){.lane = {.transport = iface->iface.transport,
					    .owner = owner,
					    .iface = &iface->iface},
				   .private_data = *private_data,
				   .room = MOCK_PACKETS};
	return &lane->lane;
}

static int mock_connect(struct weft_iface *generic, const struct weft_connect_params *params,
			struct weft_lane **lane)
{
	struct mock_iface *iface = iface_of(generic);

	iface->connects++;
	if (iface->connect_status)
		return iface->connect_status;
	*lane = new_lane(iface, params->owner, params->private_data);
	mock_lane_of(*lane)->to = *params->to;
	return 0;
}

static int mock_accept(struct weft_iface *generic, struct weft_connreq *connreq,
		       const struct weft_private_data *reply, void *owner, struct weft_lane **lane)
{
	struct mock_iface *iface = iface_of(generic);

	weft_shm_connreq_free(WEFT_CONTAINER(connreq, struct weft_shm_connreq, connreq));
	if (!iface->accept_status || iface->accept_status == -FI_EINPROGRESS)
		*lane = new_lane(iface, owner, reply);
	return iface->accept_status;
}

static void mock_close(struct weft_lane *lane)
{
	live(lane)->lane.owner = NULL;
}

static bool mock_reserve(struct weft_lane *generic, size_t length, struct weft_packet *packet)
{
	struct mock_lane *lane = live(generic);

	if (!lane->room)
		return false;
	cr_assert(length <= MOCK_PAYLOAD && lane->sent_count < MOCK_PACKETS);
	struct mock_packet *next = &lane->sent[lane->sent_count];
	*packet = (struct weft_packet){&next->header, next->payload};
	return true;
}

static void mock_commit(struct weft_lane *generic, size_t length, bool more,
			struct weft_completion *completion)
{
	struct mock_lane *lane = live(generic);
	struct mock_packet *packet = &lane->sent[lane->sent_count++];

	cr_assert(lane->room && length == packet->header.length);
	lane->room--;
	packet->more = more;
	packet->completion = completion;
}

static void mock_flush(struct weft_iface *iface)
{
	iface_of(iface)->flushes++;
}

static void mock_keepalive(struct weft_lane *lane, bool is_awaited)
{
	live(lane)->keepalives += is_awaited;
}

static bool mock_await_room(struct weft_lane *lane)
{
	return !live(lane)->room;
}

static int mock_check_peer(WEFT_UNUSED struct weft_lane *lane, WEFT_UNUSED bool thorough)
{
	return 0;
}

static void mock_fill(WEFT_UNUSED struct weft_lane *lane, void *payload, const void *from,
		      size_t length)
{
	memcpy(payload, from, length);
}

static void mock_hasten(struct weft_lane *lane, WEFT_UNUSED uint16_t listening_port)
{
	live(lane);
}

static enum weft_cause mock_diagnose(WEFT_UNUSED struct weft_iface *iface)
{
	return WEFT_CAUSE_NONE;
}

static const struct weft_transport like_shared_memory = {
	.connections = {.connect = mock_connect, .accept = mock_accept, .close = mock_close},
	.packets = {.reserve = mock_reserve, .commit = mock_commit},
	.shared_memory = &(const struct weft_shared_memory_ops){mock_fill, mock_await_room,
								.check_peer = mock_check_peer},
};

static const struct weft_transport like_a_nic = {
	.connections = {.connect = mock_connect, .accept = mock_accept, .close = mock_close},
	.packets = {.reserve = mock_reserve, .commit = mock_commit},
	.network = &(const struct weft_network_ops){.flush = mock_flush,
						    .keepalive = mock_keepalive,
						    .hasten = mock_hasten,
						    .diagnose = mock_diagnose},
};

void mock_worker_open(struct mock_worker *worker)
{
	struct weft_pool_attr buffers = {.name = "mock buffers", .entry_size = WEFT_KIB};

	*worker = (struct mock_worker){.sessions = {.loop = &worker->loop,
						    .ifaces = &worker->ifaces,
						    .buffers = &worker->buffers,
						    .settings = &worker->settings},
				       .settings.timeout_ms = MOCK_TIMEOUT_MS,
				       .shm.iface = {.ops = &like_shared_memory,
						     .transport = WEFT_OVER_SHM,
						     .caps.commit_delivers = true},
				       .nic.iface = {.ops = &like_a_nic,
						     .transport = WEFT_OVER_VERBS,
						     .caps.needs_keepalive = true}};
	weft_sessions_init(&worker->sessions);
	cr_assert(!weft_loop_open(&worker->loop, false));
	weft_pool_set_init(&worker->buffers, &buffers, 128, 16 * WEFT_KIB);
	weft_ifaces_add(&worker->ifaces, &worker->shm.iface);
	weft_ifaces_add(&worker->ifaces, &worker->nic.iface);
}

size_t mock_open_lanes(const struct mock_iface *iface)
{
	size_t count = 0;

	for (size_t i = 0; i < iface->lane_count; i++)
		count += iface->lanes[i].lane.owner != NULL;
	return count;
}

void mock_worker_close(struct mock_worker *worker)
{
	const struct weft_sessions *sessions = &worker->sessions;

	cr_assert_eq(mock_open_lanes(&worker->shm) + mock_open_lanes(&worker->nic), 0);
	cr_assert(weft_list_empty(&sessions->due) && weft_list_empty(&sessions->ready) &&
		  !worker->loop.timers.first);
	cr_assert_eq(weft_gauge_read(&worker->loop.unflushed), 0);
	cr_assert_eq(weft_pool_set_destroy(&worker->buffers), 0);
	weft_loop_close(&worker->loop);
	weft_fd_close(rejection_socket);
	rejection_socket = -1;
}

void mock_local_init(struct weft_local *local, struct mock_worker *worker, uint16_t port,
		     uint64_t incarnation)
{
	*local = (struct weft_local){
		.sessions = &worker->sessions,
		.service = WEFT_RELIABLE,
		.transports = WEFT_SHM | WEFT_VERBS,
		.address = weft_address_loopback(AF_INET),
		.hello = {.service = WEFT_RELIABLE, .port = port, .incarnation = incarnation}};
	local->address.port = port;
	weft_local_init(local);
}

/*
 * A request belongs to no iface, so its rejection goes to the real transport. This one is therefore
 * shared memory's, on a socket pair whose other end we keep.
 */
struct weft_connreq *mock_connreq(const struct weft_private_data *private_data)
{
	struct weft_shm_connreq *request;
	int pair[2];

	cr_assert(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair));
	weft_fd_close(rejection_socket);
	rejection_socket = pair[1];
	request = malloc(sizeof(*request));
	if (!request)
		abort();
	*request = (struct weft_shm_connreq){.connreq = {.transport = WEFT_OVER_SHM,
							 .from = weft_address_loopback(AF_INET),
							 .private_data = *private_data},
					     .fds = {-1, -1},
					     .socket = pair[0]};
	weft_list_init(&request->node);
	return &request->connreq;
}

struct weft_private_data mock_rejection(void)
{
	struct weft_private_data private_data;
	struct weft_handshake handshake;
	int fds[WEFT_FD_COUNT];

	cr_assert(!weft_handshake_receive(rejection_socket, &handshake, &private_data, fds),
		  "the request was not rejected");
	return private_data;
}

void mock_session_close(struct weft_session *session)
{
	if (!weft_session_is_active(session))
		return;
	weft_session_cut(session, WEFT_CANCELED);
	weft_session_advance(session, WEFT_UNUSED_PEER);
}
