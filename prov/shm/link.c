/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of a link. The dialler creates both rings and writes to the first. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "internal.h"
#include "weft/hash.h"
#include "weft/log.h"

#define PAIR_SIZE (2 * sizeof(struct weft_ring))

static struct weft_shm_link *create_link(struct weft_shm *shm, void *owner)
{
	struct weft_shm_link *link =
		aligned_alloc(WEFT_CACHE_LINE, weft_align_up(sizeof(*link), WEFT_CACHE_LINE));

	if (!link)
		return NULL;
	*link = (struct weft_shm_link){
		.link = {WEFT_SHM, owner},
		.shm = shm,
		.bit = shm->next_bit++ % WEFT_BELL_BITS,
		.socket = -1,
		.wake_socket = -1,
		.token = weft_unique_number(),
	};
	weft_list_init(&link->watched_node);
	weft_list_init(&link->bit_node);
	return link;
}

void weft_shm_hang_up(struct weft_shm_link *link)
{
	/* Pairs with the fence in weft_shm_read: this is visible before any buffer is reused. */
	if (link->out.ring)
		atomic_exchange(&link->out.ring->closed, 1);
	weft_list_remove(&link->watched_node);
	weft_list_remove(&link->bit_node);
	weft_watch_stop(&link->watch);
	if (link->wake_socket != link->socket)
		weft_socket_close(link->wake_socket);
	weft_socket_close(link->socket);
	if (link->peer_bell != link->shm->bell)
		weft_segment_unmap((void *)link->peer_bell, sizeof(*link->peer_bell));
	weft_segment_unmap(link->rings, PAIR_SIZE);
	free(link);
}

/* Hands over a link that was set up well, and disposes of any other. */
static int finish(struct weft_shm_link *link, int status, struct weft_link **result)
{
	if (status)
		weft_shm_hang_up(link);
	else
		*result = &link->link;
	return status;
}

static int watch_socket(struct weft_shm_link *link)
{
	return weft_watch_start(&link->watch, link->shm->poller, WEFT_WATCH_SHM_LINK, link->socket);
}

static void use_rings(struct weft_shm_link *link, void *rings, size_t out, size_t in)
{
	link->rings = rings;
	link->out.ring = &link->rings[out];
	link->in.ring = &link->rings[in];
}

static void describe(const struct weft_shm_link *link, struct weft_introduction *introduction)
{
	memset(introduction, 0, sizeof(*introduction));
	introduction->accepted = true;
	introduction->bell_bit = (uint8_t)link->bit;
	introduction->has_membarrier = link->shm->has_membarrier;
	introduction->token = link->token;
	introduction->token_address = (uintptr_t)&link->token;
}

static void bring_up(struct weft_shm_link *link, void *bell, const struct weft_introduction *peer)
{
	link->peer_bell = bell;
	link->peer_bell_mask = (uint64_t)1 << peer->bell_bit;
	link->peer_has_membarrier = peer->has_membarrier;
	link->peer_token = peer->token;
	link->peer_token_address = peer->token_address;
	link->direct_copy = link->shm->direct_copy;
	weft_shm_start_watching(link);
}

static int meet(struct weft_shm_link *link, const struct weft_introduction *peer, int bell_fd)
{
	void *bell;
	int status = weft_segment_map(bell_fd, sizeof(*link->peer_bell), &bell);

	if (!status)
		bring_up(link, bell, peer);
	return status;
}

static int call_out(struct weft_shm_link *link, const struct weft_dial *dial)
{
	int fds[WEFT_FD_COUNT] = {[WEFT_FD_BELL] = link->shm->bell_fd};
	struct weft_introduction introduction;
	void *rings;
	int status = weft_socket_check_peer(link->socket, &link->peer_pid);

	if (!status)
		status = weft_segment_create("weft-rings", PAIR_SIZE, &fds[WEFT_FD_RINGS], &rings);
	if (status)
		return status;
	use_rings(link, rings, 0, 1);
	describe(link, &introduction);
	introduction.from = *dial->from;
	status = weft_introduction_send(link->socket, &introduction, dial->greeting, fds,
					WEFT_FD_COUNT);
	weft_fd_close(fds[WEFT_FD_RINGS]);
	return status ? status : watch_socket(link);
}

int weft_shm_dial(struct weft_shm *shm, const struct weft_dial *dial, struct weft_link **result)
{
	int socket = weft_socket_connect(dial->service, dial->to);
	struct weft_shm_link *link;

	if (socket < 0)
		return socket;
	link = create_link(shm, dial->owner);
	if (!link) {
		weft_socket_close(socket);
		return -FI_ENOMEM;
	}
	link->socket = link->wake_socket = socket;
	return finish(link, call_out(link, dial), result);
}

static int answer_call(struct weft_shm_link *link, struct weft_shm_call *call,
		       const struct weft_greeting *answer)
{
	struct weft_introduction introduction;
	void *rings;
	int status = weft_segment_map(call->fds[WEFT_FD_RINGS], PAIR_SIZE, &rings);

	if (status)
		return status;
	use_rings(link, rings, 1, 0);
	link->socket = link->wake_socket = call->socket;
	link->peer_pid = call->pid;
	call->socket = -1;
	status = meet(link, &call->introduction, call->fds[WEFT_FD_BELL]);
	if (!status)
		status = watch_socket(link);
	if (status)
		return status;
	describe(link, &introduction);
	return weft_introduction_send(link->socket, &introduction, answer, &link->shm->bell_fd, 1);
}

int weft_shm_accept(struct weft_shm *shm, struct weft_call *accepted,
		    const struct weft_greeting *answer, void *owner, struct weft_link **result)
{
	struct weft_shm_call *call = WEFT_CONTAINER(accepted, struct weft_shm_call, call);
	struct weft_shm_link *link = create_link(shm, owner);
	int status = link ? finish(link, answer_call(link, call, answer), result) : -FI_ENOMEM;

	weft_shm_call_free(call);
	return status;
}

/* A loop reads the ring that it writes, and rings its own bell. */
static int close_loop(struct weft_shm_link *link)
{
	struct weft_introduction self;
	int pair[2];
	void *rings =
		mmap(NULL, PAIR_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (rings == MAP_FAILED)
		return weft_failed(FI_LOG_EP_CTRL, "mmap");
	use_rings(link, rings, 0, 0);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair))
		return weft_failed(FI_LOG_EP_CTRL, "socketpair");
	link->socket = pair[0];
	link->wake_socket = pair[1];
	describe(link, &self);
	bring_up(link, (void *)link->shm->bell, &self);
	link->direct_copy = true;
	return watch_socket(link);
}

int weft_shm_loop(struct weft_shm *shm, void *owner, struct weft_link **result)
{
	struct weft_shm_link *link = create_link(shm, owner);

	return link ? finish(link, close_loop(link), result) : -FI_ENOMEM;
}

static int hear_answer(struct weft_shm_link *link, struct weft_greeting *greeting)
{
	struct weft_introduction answer;
	int fds[WEFT_FD_COUNT];
	int status = weft_introduction_receive(link->socket, &answer, greeting, fds);

	if (!status)
		status =
			answer.accepted ? meet(link, &answer, fds[WEFT_FD_BELL]) : -FI_ECONNREFUSED;
	weft_fd_close(fds[WEFT_FD_BELL]);
	weft_fd_close(fds[WEFT_FD_RINGS]);
	return status;
}

/* Returns -FI_EAGAIN while the peer is still there. */
static int hear_wake_up(struct weft_shm_link *link)
{
	char byte;
	ssize_t length = recv(link->socket, &byte, sizeof(byte), 0);

	if (length > 0 || (length < 0 && (errno == EAGAIN || errno == EINTR)))
		return -FI_EAGAIN;
	return atomic_load(&link->in.ring->closed) ? -FI_ESHUTDOWN : -FI_ECONNRESET;
}

bool weft_shm_serve_link(struct weft_watch *watch, struct weft_link_event *event)
{
	struct weft_shm_link *link = WEFT_CONTAINER(watch, struct weft_shm_link, watch);
	int status;

	*event = (struct weft_link_event){.owner = link->link.owner, .link = &link->link};
	status = link->peer_bell ? hear_wake_up(link) : hear_answer(link, &event->greeting);
	if (status == -FI_EAGAIN)
		return false;
	if (status)
		weft_watch_stop(watch);
	event->type = status ? WEFT_LINK_DOWN : WEFT_LINK_UP;
	event->error = -status;
	return true;
}
