/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Finds the lanes that have something, at a cost that idle ones do not add to. The lane that was
 * read last is simply read again, which saves the one system call in two that epoll would take.
 */
#include "internal.h"

/* For a caller that spins. */
#define POLLS_PER_HARVEST 4
#define IDLE_POLLS_PER_HARVEST 16
#define POLLS_UNTIL_IDLE 4096

static void harvest(struct weft_tcp *tcp)
{
	struct weft_watch *watches[WEFT_WATCHES_AT_ONCE];
	size_t count;

	do {
		count = weft_poller_harvest(&tcp->sockets, watches);
		for (size_t i = 0; i < count; i++)
			watches[i]->serve(watches[i], NULL);
	} while (count == WEFT_WATCHES_AT_ONCE);
	tcp->polls_to_harvest = tcp->busy ? POLLS_PER_HARVEST : IDLE_POLLS_PER_HARVEST;
}

static bool must_harvest(struct weft_tcp *tcp)
{
	if (!tcp->polls_to_harvest || tcp->is_thorough)
		return true;
	if (tcp->lane_count <= (tcp->busy != NULL) && !tcp->blocked_count)
		return false;
	return !--tcp->polls_to_harvest || !tcp->loop->clock_skips;
}

WEFT_HOT void weft_tcp_start_poll(struct weft_tcp *tcp, bool is_thorough)
{
	struct weft_list *node;

	if (!weft_list_empty(&tcp->held) || !weft_list_empty(&tcp->corked))
		weft_tcp_push(tcp, false);
	tcp->polls_since_arming += tcp->polls_since_arming < UINT16_MAX;
	tcp->is_polling = true;
	tcp->is_thorough = is_thorough;
	tcp->lacks_memory = false;
	if (tcp->busy && ++tcp->empty_polls == POLLS_UNTIL_IDLE)
		tcp->busy = NULL;
	if (tcp->busy)
		weft_tcp_make_ready(tcp->busy);
	if (must_harvest(tcp))
		harvest(tcp);
	while ((node = tcp->ready.next) != &tcp->ready)
		weft_list_move(&tcp->turns, node);
}

WEFT_HOT struct weft_lane *weft_tcp_next_lane(struct weft_tcp *tcp)
{
	struct weft_tcp_lane *lane = WEFT_LIST_FIRST(&tcp->turns, struct weft_tcp_lane, ready_node);

	if (!lane)
		return NULL;
	weft_list_remove(&lane->ready_node);
	if (weft_unlikely(lane->out.may_have_room)) {
		lane->out.may_have_room = false;
		weft_tcp_set_blocked(lane, false);
		weft_tcp_write(lane);
	}
	return &lane->lane;
}

WEFT_HOT void weft_tcp_end_poll(struct weft_tcp *tcp)
{
	tcp->is_polling = false;
	WEFT_FOREACH(struct weft_tcp_lane, lane, &tcp->corked, out.waiting_node)
		weft_tcp_write(lane);
}

void weft_tcp_suspect(struct weft_lane *generic)
{
	struct weft_tcp_lane *lane = weft_tcp_lane(generic);

	/* Until it is up, its watch must find the caller's first frame. */
	if (lane->state == WEFT_TCP_UP || lane->state == WEFT_TCP_BROKEN)
		weft_tcp_make_ready(lane);
}

/* The poll that follows takes the edges that are there already. */
bool weft_tcp_arm(struct weft_iface *iface)
{
	struct weft_tcp *tcp = weft_tcp_of(iface);

	if (tcp->sockets.fd < 0)
		return true;
	weft_tcp_push(tcp, false);
	tcp->polls_to_harvest = 0;
	tcp->polls_since_arming = 0;
	WEFT_FOREACH(struct weft_tcp_lane, lane, &tcp->quiet, quiet_node)
		weft_tcp_set_alertness(lane, weft_max(lane->alertness, WEFT_ALERT_FOR_SLEEPER));
	return weft_list_empty(&tcp->ready) && !tcp->lacks_memory;
}
