/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Wakes a peer's agent, by a call that asks for nothing but a poll. The lane itself cannot do that:
 * its buffers may be full, and a watch for urgent data would wake the agent at every packet.
 */
#include "internal.h"

void weft_tcp_stop_ringing(struct weft_tcp_lane *lane)
{
	weft_watch_stop(&lane->bell.watch);
	weft_tcp_socket_close(lane->bell.fd);
	lane->bell.fd = -1;
}

static bool serve_bell(struct weft_watch *watch, WEFT_UNUSED void *event)
{
	struct weft_tcp_lane *lane = WEFT_CONTAINER(watch, struct weft_tcp_lane, bell.watch);

	weft_greeting_send(lane->bell.fd, &(struct weft_greeting){.type = WEFT_GREETING_WAKE},
			   &(struct weft_private_data){0});
	weft_tcp_stop_ringing(lane);
	return false;
}

void weft_tcp_ring(struct weft_tcp_lane *lane)
{
	struct weft_address address = lane->remote;

	address.port = lane->listening_port;
	if (!address.port || lane->bell.fd >= 0)
		return;
	lane->bell.fd = weft_tcp_socket_connect(&address, lane->traffic_class);
	if (lane->bell.fd >= 0 && weft_watch_for(&lane->bell.watch, &lane->tcp->loop->poller,
						 serve_bell, lane->bell.fd, EPOLLOUT))
		weft_tcp_stop_ringing(lane);
}
