/* SPDX-License-Identifier: BSD-2-Clause */
/* Takes calls from local peers. A connection becomes a call once its introduction has come. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "internal.h"
#include "weft/log.h"

struct weft_shm_listener {
	int socket;
	int spare_fd; /* Given up to turn a caller away when the process has no descriptor left. */
	struct weft_watch watch;
	struct weft_list silent_calls;
	void *owner;
};

int weft_shm_bind(enum weft_service service, const struct weft_address *address,
		  struct weft_shm_listener **result)
{
	int socket = weft_socket_bind(service, address);
	struct weft_shm_listener *listener;

	if (socket < 0)
		return socket;
	listener = malloc(sizeof(*listener));
	if (!listener) {
		weft_socket_close(socket);
		return -FI_ENOMEM;
	}
	*listener = (struct weft_shm_listener){.socket = socket, .spare_fd = -1};
	weft_list_init(&listener->silent_calls);
	*result = listener;
	return 0;
}

static void keep_spare_fd(struct weft_shm_listener *listener)
{
	listener->spare_fd = fcntl(listener->socket, F_DUPFD_CLOEXEC, 0);
}

int weft_shm_listen(struct weft_shm_listener *listener, struct weft_poller *poller, void *owner)
{
	listener->owner = owner;
	if (listen(listener->socket, SOMAXCONN))
		return weft_failed(FI_LOG_EP_CTRL, "listen");
	keep_spare_fd(listener);
	return weft_watch_start(&listener->watch, poller, WEFT_WATCH_SHM_LISTENER,
				listener->socket);
}

void weft_shm_call_free(struct weft_shm_call *call)
{
	weft_watch_stop(&call->watch);
	weft_list_remove(&call->node);
	weft_fd_close(call->fds[WEFT_FD_BELL]);
	weft_fd_close(call->fds[WEFT_FD_RINGS]);
	weft_socket_close(call->socket);
	free(call);
}

void weft_shm_unbind(struct weft_shm_listener *listener)
{
	WEFT_LIST_FOREACH(node, &listener->silent_calls)
		weft_shm_call_free(WEFT_CONTAINER(node, struct weft_shm_call, node));
	weft_watch_stop(&listener->watch);
	weft_fd_close(listener->spare_fd);
	weft_socket_close(listener->socket);
	free(listener);
}

/* A connection left in the queue would keep the socket readable, and its caller waiting. */
static void turn_away(struct weft_shm_listener *listener)
{
	weft_warn(FI_LOG_EP_CTRL, "no descriptor left for a local peer; raise ulimit -n");
	weft_fd_close(listener->spare_fd);
	weft_socket_close(accept4(listener->socket, NULL, NULL, SOCK_CLOEXEC));
	keep_spare_fd(listener);
}

static struct weft_shm_call *pick_up(struct weft_shm_listener *listener)
{
	int socket = accept4(listener->socket, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	struct weft_shm_call *call;

	if (socket < 0) {
		if (errno == EMFILE || errno == ENFILE)
			turn_away(listener);
		return NULL;
	}
	call = malloc(sizeof(*call));
	if (!call) {
		weft_socket_close(socket);
		return NULL;
	}
	*call = (struct weft_shm_call){.call.transport = WEFT_SHM,
				       .fds = {-1, -1},
				       .socket = socket,
				       .listener = listener};
	weft_list_append(&listener->silent_calls, &call->node);
	if (weft_socket_check_peer(socket, &call->pid) ||
	    weft_watch_start(&call->watch, listener->watch.poller, WEFT_WATCH_SHM_CALLER, socket)) {
		weft_shm_call_free(call);
		return NULL;
	}
	return call;
}

static bool hear_introduction(struct weft_shm_call *call, struct weft_link_event *event)
{
	int status = weft_introduction_receive(call->socket, &call->introduction,
					       &call->call.greeting, call->fds);

	if (status == -FI_ENOPROTOOPT)
		weft_shm_reject(&call->call, &(struct weft_greeting){0});
	else if (status && status != -FI_EAGAIN)
		weft_shm_call_free(call);
	if (status)
		return false;
	weft_watch_stop(&call->watch);
	weft_list_remove(&call->node);
	call->call.from = call->introduction.from;
	*event = (struct weft_link_event){
		.type = WEFT_LINK_CALLED, .owner = call->listener->owner, .call = &call->call};
	return true;
}

bool weft_shm_serve_listener(struct weft_watch *watch, struct weft_link_event *event)
{
	struct weft_shm_call *call;

	if (watch->kind == WEFT_WATCH_SHM_CALLER)
		call = WEFT_CONTAINER(watch, struct weft_shm_call, watch);
	else
		call = pick_up(WEFT_CONTAINER(watch, struct weft_shm_listener, watch));
	return call && hear_introduction(call, event);
}

void weft_shm_reject(struct weft_call *rejected, const struct weft_greeting *answer)
{
	struct weft_shm_call *call = WEFT_CONTAINER(rejected, struct weft_shm_call, call);
	struct weft_introduction refusal;

	memset(&refusal, 0, sizeof(refusal));
	weft_introduction_send(call->socket, &refusal, answer, NULL, 0);
	weft_shm_call_free(call);
}
