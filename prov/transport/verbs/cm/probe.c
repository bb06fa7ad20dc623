/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Probes on iWARP. Some drivers cannot call port 0, some report a silent host as one that refuses,
 * and all take a queue pair for it. But the host speaks TCP, so a plain socket can ask it.
 */
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "../internal.h"

static bool serve(struct weft_watch *watch, void *event)
{
	struct weft_verbs_lane *lane = WEFT_CONTAINER(watch, struct weft_verbs_lane, probe);
	int error = 0;

	getsockopt(watch->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
	weft_probe_stop(lane);
	*(struct weft_lane_event *)event = (struct weft_lane_event){
		.type = WEFT_LANE_DOWN,
		.owner = lane->lane.owner,
		.lane = &lane->lane,
		.error = !error || error == ECONNREFUSED || error == ECONNRESET ? FI_ECONNREFUSED
										: FI_EHOSTUNREACH};
	return true;
}

/*
 * The socket holds back the last step of TCP's handshake, and ends with a reset, so the listener
 * never sees it. Soft-iWARP stops listening if a connection closes before it has been accepted.
 */
static int stay_half_open(int fd)
{
	return setsockopt(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){1}, sizeof(int)) ||
	       setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
			  sizeof(struct linger));
}

/* It goes to the peer's own port, which is the one that a firewall lets through. */
static int call(struct weft_verbs_lane *lane, const struct weft_connect_params *params)
{
	struct weft_address own = *weft_verbs_source(params), peer = *params->to;
	union weft_sockaddr from, to;
	socklen_t size = (socklen_t)weft_sockaddr_size(peer.family);
	int fd = socket(peer.family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	own.port = 0;
	peer.port = params->listening_port;
	weft_address_export_bare(&own, &from);
	weft_address_export_bare(&peer, &to);
	lane->lane.advanced_at_ms = weft_clock_ms();
	int status = fd < 0 || stay_half_open(fd) || bind(fd, &from.any, size) ||
				     (connect(fd, &to.any, size) && errno != EINPROGRESS)
			     ? weft_negative(-errno)
			     : weft_watch_for(&lane->probe, lane->verbs->connection_watch.poller,
					      serve, fd, EPOLLOUT);
	if (status)
		weft_fd_close(fd);
	return status;
}

/* The kernel may reach a host although our RDMA port cannot, and must not vouch for it then. */
int weft_probe_start(struct weft_verbs_lane *lane, const struct weft_connect_params *params)
{
	return weft_verbs_diagnose(lane->lane.iface) ? -FI_ENETUNREACH : call(lane, params);
}

void weft_probe_stop(struct weft_verbs_lane *lane)
{
	if (!lane->probe.poller)
		return;
	weft_watch_stop(&lane->probe);
	weft_fd_close(lane->probe.fd);
}
