/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Calls on iWARP, where rdma_cm blocks. Soft-iWARP makes its TCP connection inside rdma_connect,
 * which takes minutes if the host is silent. On every driver, rdma_destroy_id waits for the end of
 * a handshake that is under way. So each of the two gets a short-lived thread.
 */
#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <sys/eventfd.h>

#include "../internal.h"
#include "weft/base/thread.h"

static void *dial(void *argument)
{
	struct weft_verbs_lane *lane = argument;

	if (rdma_connect(lane->id, &lane->dial.param)) {
		lane->dial.error = errno;
		eventfd_write(lane->verbs->dial_watch.fd, 1);
	}
	return NULL;
}

int weft_dial_start(struct weft_verbs_lane *lane, const struct rdma_conn_param *param)
{
	lane->dial.param = *param;
	int status = weft_thread_start(&lane->dial.thread, "weft-call", dial, lane);

	if (status)
		return status;
	lane->dial.step = WEFT_DIAL_CALLING;
	weft_list_append(&lane->verbs->dialling_lanes, &lane->dial.node);
	return 0;
}

void weft_dial_end(struct weft_verbs_lane *lane)
{
	if (lane->dial.step == WEFT_DIAL_CALLING || lane->dial.step == WEFT_DIAL_HANGING_UP)
		pthread_join(lane->dial.thread, NULL);
	weft_list_remove(&lane->dial.node);
	lane->dial.step = WEFT_DIAL_IDLE;
}

static void *hang_up(void *id)
{
	rdma_destroy_id(id);
	return NULL;
}

/* Only cancelling ends TCP's connect. The request may have left all the same. */
void weft_dial_withdraw(struct weft_verbs_lane *lane)
{
	if (lane->dial.step != WEFT_DIAL_CALLING)
		return;
	pthread_cancel(lane->dial.thread);
	weft_dial_end(lane);
	if (!lane->dial.error)
		lane->dial.step = WEFT_DIAL_WAITING;
}

bool weft_dial_hang_up(struct weft_verbs_lane *lane)
{
	bool has_thread = lane->dial.step == WEFT_DIAL_WAITING &&
			  !weft_thread_start(&lane->dial.thread, "weft-hang-up", hang_up, lane->id);

	lane->dial.step = has_thread ? WEFT_DIAL_HANGING_UP : WEFT_DIAL_IDLE;
	return has_thread;
}

bool weft_dial_is_over(struct weft_verbs_lane *lane)
{
	if (lane->dial.step == WEFT_DIAL_HANGING_UP && !pthread_tryjoin_np(lane->dial.thread, NULL))
		lane->dial.step = WEFT_DIAL_IDLE;
	return lane->dial.step == WEFT_DIAL_IDLE;
}

/* irdma says EINVAL without a neighbour. The port that rdma_cm calls from may be a socket's. */
static int meaning_of(int error)
{
	switch (error) {
	case ETIMEDOUT:
	case EINVAL:
		return FI_EHOSTUNREACH;
	case EADDRINUSE:
	case EADDRNOTAVAIL:
	case EINTR:
	case EPIPE:
		return FI_ECONNRESET;
	default:
		return error;
	}
}

static bool serve_failure(struct weft_watch *watch, void *event)
{
	struct weft_verbs *verbs = WEFT_CONTAINER(watch, struct weft_verbs, dial_watch);

	eventfd_read(watch->fd, &(eventfd_t){0});
	WEFT_FOREACH(struct weft_verbs_lane, lane, &verbs->dialling_lanes, dial.node) {
		int error = lane->dial.error;

		if (!error)
			continue;
		weft_dial_end(lane);
		weft_info(FI_LOG_EP_CTRL, "rdma_connect: %s", strerror(error));
		*(struct weft_lane_event *)event =
			(struct weft_lane_event){.type = WEFT_LANE_DOWN,
						 .owner = lane->lane.owner,
						 .lane = &lane->lane,
						 .error = meaning_of(error),
						 .nobody_listens = error == ECONNREFUSED};
		return true;
	}
	return false;
}

int weft_dialler_open(struct weft_verbs *verbs, struct weft_poller *poller)
{
	/* Otherwise pthread_cancel would load it, and abort the process if it could not. */
	if (!dlopen(LIBGCC_S_SO, RTLD_NOW))
		return weft_refuse(FI_ENOSYS, FI_LOG_DOMAIN, "iWARP needs %s", dlerror());
	int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE);
	int status = fd < 0 ? weft_failed(FI_LOG_DOMAIN, "eventfd")
			    : weft_watch_start(&verbs->dial_watch, poller, serve_failure, fd);

	if (status)
		weft_fd_close(fd);
	return status;
}

void weft_dialler_close(struct weft_verbs *verbs)
{
	if (!verbs->dial_watch.poller)
		return;
	weft_watch_stop(&verbs->dial_watch);
	weft_fd_close(verbs->dial_watch.fd);
}
