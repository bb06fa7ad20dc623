/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of a lane. The active side creates both rings and writes to the first. */
#include <sys/mman.h>

#include <unistd.h>

#include "internal.h"

/* Less than a process takes to die, so a sender that knows of a death also finds it. */
#define SOCKET_TRUSTED_NS 50000

static void pin_tuners(struct weft_shm_lane *lane, const struct weft_settings *settings)
{
	if (settings->shm_non_temporal != WEFT_AUTO)
		weft_tuner_pin(&lane->filler, settings->shm_non_temporal ? WEFT_FILL_PAST_CACHE
									 : WEFT_FILL_CACHED);
	if (settings->shm_stream != WEFT_AUTO)
		weft_bucket_tuner_pin(&lane->copy_tuner,
				      settings->shm_stream ? WEFT_GET_BY_STREAM : WEFT_GET_BY_COPY);
}

static struct weft_shm_lane *create_lane(struct weft_shm *shm, void *owner)
{
	struct weft_shm_lane *lane =
		aligned_alloc(WEFT_CACHE_LINE, weft_align_up(sizeof(*lane), WEFT_CACHE_LINE));

	if (!lane)
		return NULL;
	*lane = (struct weft_shm_lane){
		.lane = {.transport = WEFT_OVER_SHM, .owner = owner, .iface = &shm->iface},
		.shm = shm,
		.socket = -1,
		.wake_socket = -1,
		.filler = WEFT_FILLER_INIT,
		.token = weft_unique_number()};
	weft_ipc_cache_init(&lane->ipc, &shm->loop->trimmer);
	weft_shm_assign_doorbell(lane);
	weft_list_init(&lane->closed_node);
	return lane;
}

void weft_shm_lane_free(struct weft_shm_lane *lane)
{
	if (lane->rings)
		weft_arena_forget(&lane->out);
	weft_list_remove(&lane->closed_node);
	weft_watch_stop(&lane->watch);
	if (lane->wake_socket != lane->socket)
		weft_socket_close(lane->wake_socket);
	weft_socket_close(lane->socket);
	if (lane->peer_segment != lane->shm->segment)
		weft_segment_unmap(lane->peer_segment, sizeof(*lane->peer_segment));
	weft_segment_unmap(lane->rings, sizeof(*lane->rings));
	free(lane);
}

/* Takes a wake-up, if there is one. Returns false if the socket has ended instead. */
static bool peer_is_there(const struct weft_shm_lane *lane, char *byte)
{
	ssize_t length = recv(lane->socket, byte, sizeof(*byte), 0);

	return length > 0 || (length < 0 && (errno == EAGAIN || errno == EINTR));
}

static bool serve_closed(struct weft_watch *watch, WEFT_UNUSED void *event)
{
	struct weft_shm_lane *lane = WEFT_CONTAINER(watch, struct weft_shm_lane, watch);

	if (!peer_is_there(lane, &(char){0}))
		weft_shm_lane_free(lane);
	return false;
}

/* The peer learns that we have closed, and we learn when it has, or has died. */
static void leave_to_reader(struct weft_shm_lane *lane)
{
	shutdown(lane->socket, SHUT_WR);
	lane->watch.serve = serve_closed;
	weft_list_append(&lane->shm->closed_lanes, &lane->closed_node);
}

/* Chunks with unread packets must not go to another lane, so this one stays until they are read. */
void weft_shm_close(struct weft_lane *generic)
{
	struct weft_shm_lane *lane = weft_shm_lane(generic);
	bool has_reader = lane->rings && lane->watch.poller && !generic->is_loop &&
			  !weft_ring_is_closed(lane->out.ring);

	/* Pairs with the fence in buffers_are_in_doubt: this comes before any buffer is reused. */
	if (lane->rings) {
		atomic_exchange(&lane->out.ring->closed, 1);
		atomic_exchange(&lane->in.ring->closed, 1);
	}
	if (lane->shm->dwell.writer == &lane->out)
		lane->shm->dwell.filled = 0;
	weft_ipc_cache_empty(&lane->ipc);
	weft_shm_leave_doorbell(lane);
	if (has_reader && !weft_arena_reclaim(&lane->out))
		leave_to_reader(lane);
	else
		weft_shm_lane_free(lane);
}

static void use_rings(struct weft_shm_lane *lane, struct weft_ring_pair *rings, size_t out,
		      size_t in)
{
	lane->rings = rings;
	lane->lane.copy_tuner = &lane->copy_tuner;
	lane->copy_tuner.follows = out > in;
	pin_tuners(lane, lane->shm->settings);
	weft_ring_writer_init(&lane->out, rings, out, &lane->shm->arena);
	weft_ring_reader_init(&lane->in, rings, in);
}

static void describe(const struct weft_shm_lane *lane, struct weft_handshake *handshake)
{
	memset(handshake, 0, sizeof(*handshake));
	handshake->accepted = true;
	handshake->doorbell_bit = lane->bit;
	handshake->doorbell_key = lane->key;
	handshake->has_membarrier = lane->shm->loop->has_membarrier;
	handshake->token = lane->token;
	handshake->token_address = (uintptr_t)&lane->token;
}

static void bring_up(struct weft_shm_lane *lane, struct weft_shm_segment *segment,
		     const struct weft_handshake *peer)
{
	lane->peer_segment = segment;
	lane->in.arena = (const uint8_t *)segment->chunks;
	lane->peer_bit = peer->doorbell_bit;
	lane->peer_key = peer->doorbell_key % WEFT_DOORBELL_KEYS;
	lane->peer_has_membarrier = peer->has_membarrier;
	lane->peer_token = peer->token;
	lane->peer_token_address = peer->token_address;
	lane->direct_copy = lane->shm->iface.caps.has_get;
	if (lane->direct_copy && lane->shm->settings->shm_allow_attach &&
	    lane->peer_pid != getpid())
		weft_shm_allow_attach(lane->peer_pid);
	weft_shm_attach_doorbell(lane);
}

static int meet(struct weft_shm_lane *lane, const struct weft_handshake *peer, int segment_fd)
{
	void *segment;
	int status = weft_segment_map(segment_fd, sizeof(*lane->peer_segment), &segment);

	if (!status)
		bring_up(lane, segment, peer);
	return status;
}

static int receive_reply(struct weft_shm_lane *lane, struct weft_private_data *private_data)
{
	struct weft_handshake reply;
	int fds[WEFT_FD_COUNT];
	int status = weft_handshake_receive(lane->socket, &reply, private_data, fds);

	if (!status)
		status = reply.accepted ? meet(lane, &reply, fds[WEFT_FD_SEGMENT])
					: -FI_ECONNREFUSED;
	weft_fd_close(fds[WEFT_FD_SEGMENT]);
	weft_fd_close(fds[WEFT_FD_RINGS]);
	return status;
}

/* Returns 0 for a call for the agent, and -FI_EAGAIN otherwise while the peer is still there. */
static int receive_wake_up(struct weft_shm_lane *lane)
{
	char byte = WEFT_BYTE_FOR_SLEEPER;

	if (peer_is_there(lane, &byte))
		return byte == WEFT_BYTE_FOR_AGENT ? 0 : -FI_EAGAIN;
	return atomic_load(&lane->in.ring->closed) ? -FI_ESHUTDOWN : -FI_ECONNRESET;
}

WEFT_NOINLINE int weft_shm_check_peer(struct weft_lane *generic, bool thorough)
{
	struct weft_shm_lane *lane = weft_shm_lane(generic);

	if (weft_ring_is_closed(lane->out.ring))
		return FI_ESHUTDOWN;
	/* The clock comes first, as we may be preempted for long after the look. */
	uint64_t now = thorough ? weft_clock_ticks() : lane->socket_checked_at;
	if (now - lane->socket_checked_at < SOCKET_TRUSTED_NS)
		return 0;
	if (weft_socket_has_hung_up(lane->socket))
		return weft_ring_is_closed(lane->out.ring) ? FI_ESHUTDOWN : FI_ECONNRESET;
	lane->socket_checked_at = now;
	return 0;
}

static bool serve_socket(struct weft_watch *watch, void *result)
{
	struct weft_lane_event *event = result;
	struct weft_shm_lane *lane = WEFT_CONTAINER(watch, struct weft_shm_lane, watch);

	*event = (struct weft_lane_event){.owner = lane->lane.owner, .lane = &lane->lane};
	bool is_up = lane->peer_segment;
	int status = is_up ? receive_wake_up(lane) : receive_reply(lane, &event->private_data);
	if (status == -FI_EAGAIN)
		return false;
	if (status)
		weft_watch_stop(watch);
	event->type = status ? WEFT_LANE_DOWN : is_up ? WEFT_LANES_WOKEN : WEFT_LANE_UP;
	event->error = -status;
	return true;
}

static int watch_socket(struct weft_shm_lane *lane)
{
	return weft_watch_start(&lane->watch, &lane->shm->loop->poller, serve_socket, lane->socket);
}

static int send_request(struct weft_shm_lane *lane, const struct weft_connect_params *params)
{
	int fds[WEFT_FD_COUNT] = {[WEFT_FD_SEGMENT] = lane->shm->segment_fd};
	struct weft_handshake handshake;
	void *rings;
	int status = weft_socket_check_peer(lane->socket, &lane->peer_pid);

	if (!status)
		status = weft_segment_create("weft-rings", sizeof(*lane->rings),
					     &fds[WEFT_FD_RINGS], &rings);
	if (status)
		return status;
	use_rings(lane, rings, 0, 1);
	describe(lane, &handshake);
	handshake.from = *params->from;
	handshake.to = *params->to;
	status = weft_handshake_send(lane->socket, &handshake, params->private_data, fds,
				     WEFT_FD_COUNT);
	weft_fd_close(fds[WEFT_FD_RINGS]);
	return status ? status : watch_socket(lane);
}

int weft_shm_connect(struct weft_iface *iface, const struct weft_connect_params *params,
		     struct weft_lane **result)
{
	int socket = weft_socket_connect(params);

	if (socket < 0)
		return socket;
	struct weft_shm_lane *lane = create_lane(weft_shm_of(iface), params->owner);
	if (!lane) {
		weft_socket_close(socket);
		return -FI_ENOMEM;
	}
	lane->socket = lane->wake_socket = socket;
	return weft_lane_hand_over(&lane->lane, send_request(lane, params), result);
}

static int send_reply(struct weft_shm_lane *lane, struct weft_shm_connreq *connreq,
		      const struct weft_private_data *reply)
{
	struct weft_handshake handshake;
	void *rings;
	int status = weft_segment_map(connreq->fds[WEFT_FD_RINGS], sizeof(*lane->rings), &rings);

	if (status)
		return status;
	use_rings(lane, rings, 1, 0);
	lane->socket = lane->wake_socket = connreq->socket;
	lane->peer_pid = connreq->pid;
	connreq->socket = -1;
	status = meet(lane, &connreq->handshake, connreq->fds[WEFT_FD_SEGMENT]);
	if (!status)
		status = watch_socket(lane);
	if (status)
		return status;
	describe(lane, &handshake);
	return weft_handshake_send(lane->socket, &handshake, reply, &lane->shm->segment_fd, 1);
}

int weft_shm_accept(struct weft_iface *iface, struct weft_connreq *accepted,
		    const struct weft_private_data *reply, void *owner, struct weft_lane **result)
{
	struct weft_shm_connreq *connreq =
		WEFT_CONTAINER(accepted, struct weft_shm_connreq, connreq);
	struct weft_shm_lane *lane = create_lane(weft_shm_of(iface), owner);
	int status =
		lane ? weft_lane_hand_over(&lane->lane, send_reply(lane, connreq, reply), result)
		     : -FI_ENOMEM;

	weft_shm_connreq_free(connreq);
	return status;
}

/* A loop reads the ring that it writes, and rings its own doorbell. */
static int close_loop(struct weft_shm_lane *lane)
{
	struct weft_handshake self;
	int pair[2];
	void *rings = mmap(NULL, sizeof(*lane->rings), PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (rings == MAP_FAILED)
		return weft_failed(FI_LOG_EP_CTRL, "mmap");
	use_rings(lane, rings, 0, 0);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair))
		return weft_failed(FI_LOG_EP_CTRL, "socketpair");
	lane->socket = pair[0];
	lane->wake_socket = pair[1];
	describe(lane, &self);
	bring_up(lane, lane->shm->segment, &self);
	lane->lane.is_loop = lane->direct_copy = true;
	return watch_socket(lane);
}

int weft_shm_loop(struct weft_shm *shm, void *owner, struct weft_lane **result)
{
	struct weft_shm_lane *lane = create_lane(shm, owner);

	return lane ? weft_lane_hand_over(&lane->lane, close_loop(lane), result) : -FI_ENOMEM;
}
