/* SPDX-License-Identifier: BSD-2-Clause */
/* epoll, for the simulated sockets. */
#include <sys/epoll.h>

#include "sockets.h"

struct watch {
	struct weft_list host_node, socket_node;
	int epoll, fd;
	struct epoll_event event;
	bool has_edge;
};

uint32_t socket_events(const struct sim_socket *socket)
{
	if (socket->state == RESET || socket->is_stopped)
		return EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLHUP;
	return (socket->in.length || !weft_list_empty(&socket->queue) ? EPOLLIN : 0) |
	       (socket->has_end ? EPOLLIN | EPOLLRDHUP : 0) |
	       (socket->state == ESTABLISHED && socket->out.length < socket->out.capacity ? EPOLLOUT
											  : 0);
}

void socket_notify(struct sim_socket *socket, uint32_t events)
{
	WEFT_FOREACH(struct watch, watch, &socket->watches, socket_node)
		watch->has_edge |= (events & (watch->event.events | EPOLLHUP)) != 0;
	if (!weft_list_empty(&socket->watches))
		socket->host->wake(socket->host);
}

static bool is_ready(const struct watch *watch)
{
	return socket_events(socket_of(watch->fd)) & (watch->event.events | EPOLLHUP) &&
	       (watch->has_edge || !(watch->event.events & EPOLLET));
}

struct weft_watch *host_next_socket_watch(struct host *host, bool takes)
{
	WEFT_FOREACH(struct watch, watch, &host->watches, host_node) {
		if (watch->epoll != host->epoll || !is_ready(watch))
			continue;
		if (takes) {
			watch->has_edge = false;
			weft_list_move(&host->watches, &watch->host_node);
		}
		struct weft_watch *ready = watch->event.data.ptr;
		ready->events =
			socket_events(socket_of(watch->fd)) & (watch->event.events | EPOLLHUP);
		return ready;
	}
	return NULL;
}

/* The linker hands us weft's calls of these. */
int sim_epoll_ctl(int epoll, int operation, int fd,
		  struct epoll_event *event) __asm__("__wrap_epoll_ctl");
size_t sim_harvest(struct weft_poller *poller,
		   struct weft_watch **watches) __asm__("__wrap_weft_poller_harvest");

static struct watch *find(const struct host *host, int epoll, int fd)
{
	WEFT_FOREACH(struct watch, watch, &host->watches, host_node)
		if (watch->epoll == epoll && watch->fd == fd)
			return watch;
	return NULL;
}

static struct watch *add(struct host *host, int epoll, int fd)
{
	struct watch *watch = allocate(sizeof(*watch));

	*watch = (struct watch){.epoll = epoll, .fd = fd};
	weft_list_append(&host->watches, &watch->host_node);
	weft_list_append(&socket_of(fd)->watches, &watch->socket_node);
	return watch;
}

int sim_epoll_ctl(int epoll, int operation, int fd, struct epoll_event *event)
{
	if (!socket_of(fd))
		return 0;
	struct host *host = socket_of(fd)->host;
	struct watch *watch = find(host, epoll, fd);
	REQUIRE(!watch == (operation == EPOLL_CTL_ADD), "epoll_ctl is misused");
	watch = watch ? watch : add(host, epoll, fd);
	if (event) {
		watch->event = *event;
		watch->has_edge = true;
		if (is_ready(watch) && epoll == host->epoll)
			host->wake(host);
	} else {
		weft_list_remove(&watch->host_node);
		weft_list_remove(&watch->socket_node);
	}
	return 0;
}

size_t sim_harvest(struct weft_poller *poller, struct weft_watch **watches)
{
	size_t count = 0;

	WEFT_FOREACH(struct watch, watch, &current_host->watches, host_node)
		if (watch->epoll == poller->fd && count < WEFT_WATCHES_AT_ONCE && is_ready(watch)) {
			watch->has_edge = false;
			watches[count++] = watch->event.data.ptr;
		}
	return count;
}
