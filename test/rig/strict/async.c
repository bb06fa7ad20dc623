/* SPDX-License-Identifier: BSD-2-Clause */
/* Asynchronous events, among them those that a test makes up and Soft-RoCE never would. */
#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "strict.h"

/* The program sees an epoll descriptor, which is ready if either of these is. */
struct context {
	struct strict_object object;
	struct weft_list node;
	int device_fd, made_up_fd;
	struct ibv_async_event made_up;
};

struct strict_latest strict_latest;
static bool hides_last_wqe;
static struct weft_list contexts = {&contexts, &contexts};

static bool watch(int poller, int fd)
{
	return !epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN});
}

bool strict_events_open(struct ibv_context *context)
{
	int poller = epoll_create1(EPOLL_CLOEXEC), made_up = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	struct context *record;
	STRICT_LOCKED;

	if (made_up < 0 || !watch(poller, made_up) || !watch(poller, context->async_fd)) {
		close(poller);
		close(made_up);
		return false;
	}
	record = strict_track(STRICT_CONTEXT, (uintptr_t)context, sizeof(*record));
	weft_list_append(&contexts, &record->node);
	record->device_fd = context->async_fd;
	record->made_up_fd = made_up;
	context->async_fd = poller;
	return true;
}

void strict_swap_event_fd(struct ibv_context *context)
{
	struct context *record = strict_find(STRICT_CONTEXT, (uintptr_t)context);
	int fd = context->async_fd;

	if (!record)
		return;
	context->async_fd = record->device_fd;
	record->device_fd = fd;
}

int ibv_close_device(struct ibv_context *context)
{
	struct context *record = strict_find(STRICT_CONTEXT, (uintptr_t)context);

	if (record) {
		STRICT_LOCKED;

		weft_list_remove(&record->node);
		close(context->async_fd);
		close(record->made_up_fd);
		context->async_fd = record->device_fd;
		strict_forget(record);
	}
	return STRICT_REAL(ibv_close_device, context);
}

void weft_strict_raise(enum weft_strict_fault fault)
{
	STRICT_LOCKED;
	struct strict_cq *cq = strict_get(STRICT_CQ, (uintptr_t)strict_latest.cq);
	struct context *record = strict_get(STRICT_CONTEXT, (uintptr_t)cq->cq->context);
	const struct ibv_async_event events[] = {
		[WEFT_STRICT_DEVICE_FATAL] = {.event_type = IBV_EVENT_DEVICE_FATAL},
		[WEFT_STRICT_CQ_ERROR] = {{.cq = cq->cq}, IBV_EVENT_CQ_ERR},
		[WEFT_STRICT_SRQ_ERROR] = {{.srq = strict_latest.srq}, IBV_EVENT_SRQ_ERR},
		[WEFT_STRICT_QP_FATAL] = {{.qp = strict_latest.qp}, IBV_EVENT_QP_FATAL}};

	cq->fails = fault == WEFT_STRICT_POLL_ERROR;
	cq->is_silent = fault == WEFT_STRICT_DEVICE_FATAL || fault == WEFT_STRICT_CQ_ERROR;
	if (cq->fails)
		return;
	record->made_up = events[fault];
	eventfd_write(record->made_up_fd, 1);
}

void strict_raise_port_event(enum ibv_event_type type)
{
	WEFT_FOREACH(struct context, record, &contexts, node) {
		record->made_up = (struct ibv_async_event){{.port_num = 1}, type};
		eventfd_write(record->made_up_fd, 1);
	}
}

void weft_strict_hide_last_wqe(void)
{
	hides_last_wqe = true;
}

static const void *subject_of(const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
		return event->element.cq;
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		return event->element.srq;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SQ_DRAINED:
	case IBV_EVENT_PATH_MIG:
	case IBV_EVENT_PATH_MIG_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		return event->element.qp;
	default:
		return NULL;
	}
}

/* Acknowledges at once: the library must not count the events that it never reported. */
static int read_event(struct ibv_context *context, struct ibv_async_event *event)
{
	struct context *record = strict_find(STRICT_CONTEXT, (uintptr_t)context);
	int status;

	if (record && !eventfd_read(record->made_up_fd, &(eventfd_t){0})) {
		*event = record->made_up;
		return 0;
	}
	status = STRICT_REAL_ON(context, ibv_get_async_event, context, event);
	if (!status)
		STRICT_REAL(ibv_ack_async_event, event);
	return status;
}

/* That event must not come before a completion that is late. */
static bool hides_last_wqe_of(const struct ibv_qp *qp)
{
	STRICT_LOCKED;

	return hides_last_wqe || strict_is_late(strict_find(STRICT_QP, qp->qp_num));
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	if (!strict_has_event(context->async_fd) || strict_fails(__func__) ||
	    read_event(context, event))
		return -1;
	if (event->event_type == IBV_EVENT_QP_LAST_WQE_REACHED &&
	    hides_last_wqe_of(event->element.qp)) {
		errno = EAGAIN;
		return -1;
	}
	strict_hand_out(subject_of(event));
	return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	strict_take_back(subject_of(event));
}
