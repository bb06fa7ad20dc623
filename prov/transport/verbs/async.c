/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The device's asynchronous events. After a fatal one there may be no completions, not even failed
 * ones. A domain's first worker reads them, and leaves word for the iface concerned, under the md's
 * event mutex. If all watched the descriptor, it would reach too many epoll sets; see api/wait.c.
 */
#include <sys/eventfd.h>

#include "internal.h"

static void fail_iface(struct weft_verbs *verbs, const char *fault)
{
	if (verbs->fault)
		return;
	weft_alert(FI_LOG_EP_DATA, "%s has failed: %s; see the driver's messages in dmesg",
		   verbs->md->port.name, fault);
	verbs->fault = fault;
	for (size_t bucket = 0; bucket <= verbs->qps.mask; bucket++)
		WEFT_FOREACH(struct weft_qp, qp, weft_hash_bucket(&verbs->qps, bucket), hash_node)
			weft_qp_fail(verbs, qp, fault);
}

/* A failed poll may have swallowed completions, so none that follows can be trusted. */
WEFT_NOINLINE void weft_verbs_lose_cq(struct weft_verbs *verbs, const char *fault)
{
	verbs->has_cq = false;
	verbs->polled = 0;
	fail_iface(verbs, fault);
}

static void notify(const struct weft_verbs *verbs)
{
	eventfd_write(verbs->notice_watch.fd, 1);
}

/* An agent polls only when an event tells it to. */
void weft_verbs_ask_for_poll(struct weft_verbs *verbs)
{
	verbs->wants_poll = true;
	notify(verbs);
}

/* The queues for handshakes over UD have no context. */
static void note_queue_fault(struct weft_verbs *verbs, enum ibv_event_type type)
{
	if (!verbs)
		return;
	verbs->noted_fault = ibv_event_type_str(type);
	verbs->noted_cq_error |= type == IBV_EVENT_CQ_ERR;
	notify(verbs);
}

static void note_qp_fault(struct weft_qp *qp, enum ibv_event_type type)
{
	if (!qp)
		return;
	qp->noted_fault = ibv_event_type_str(type);
	weft_list_include(&qp->lane->verbs->noted_qps, &qp->event_node);
	notify(qp->lane->verbs);
}

static void note_device_fault(struct weft_verbs_md *md, const char *fault)
{
	md->fault = fault;
	WEFT_FOREACH(struct weft_verbs, verbs, &md->ifaces, md_node)
		notify(verbs);
}

void weft_verbs_lose_device(struct weft_verbs_md *md)
{
	pthread_mutex_lock(&md->event_mutex);
	note_device_fault(md, "the device was removed");
	pthread_mutex_unlock(&md->event_mutex);
}

static void follow_fabric(struct weft_verbs_md *md)
{
	weft_ud_route_refresh(md->context, &md->route);
	if (!md->ud_cm)
		return;
	weft_ud_cm_wake(md->ud_cm);
	WEFT_FOREACH(struct weft_verbs, verbs, &md->ifaces, md_node)
		notify(verbs);
}

static void note_port_event(struct weft_verbs_md *md, const struct ibv_async_event *event)
{
	if (event->element.port_num != md->port.number)
		return;
	if (event->event_type == IBV_EVENT_PORT_ERR)
		weft_alert(FI_LOG_EP_CTRL, "the port %s has gone down; check its cable and switch",
			   md->port.name);
	else
		weft_event(FI_LOG_INFO, "%s: %s", md->port.name,
			   ibv_event_type_str(event->event_type));
	if (md->has_route)
		follow_fabric(md);
}

static void note(struct weft_verbs_md *md, const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_DEVICE_FATAL:
		note_device_fault(md, ibv_event_type_str(event->event_type));
		break;
	case IBV_EVENT_CQ_ERR:
		note_queue_fault(event->element.cq->cq_context, event->event_type);
		break;
	case IBV_EVENT_SRQ_ERR:
		note_queue_fault(event->element.srq->srq_context, event->event_type);
		break;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
		note_qp_fault(event->element.qp->qp_context, event->event_type);
		break;
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		((struct weft_qp *)event->element.qp->qp_context)->last_wqe_at_ms = weft_clock_ms();
		note_qp_fault(event->element.qp->qp_context, event->event_type);
		break;
	case IBV_EVENT_PORT_ERR:
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_GID_CHANGE:
	case IBV_EVENT_LID_CHANGE:
	case IBV_EVENT_PKEY_CHANGE:
	case IBV_EVENT_CLIENT_REREGISTER:
		note_port_event(md, event);
		break;
	default:
		break;
	}
}

static bool serve_events(struct weft_watch *watch, WEFT_UNUSED void *result)
{
	struct weft_verbs_md *md = WEFT_CONTAINER(watch, struct weft_verbs, event_watch)->md;
	struct ibv_async_event event;

	pthread_mutex_lock(&md->event_mutex);
	if (!ibv_get_async_event(md->context, &event)) {
		note(md, &event);
		ibv_ack_async_event(&event);
	} else if (errno == EIO) {
		note_device_fault(md, "the device was removed");
	}
	pthread_mutex_unlock(&md->event_mutex);
	return false;
}

static void take_notes(struct weft_verbs *verbs)
{
	WEFT_FOREACH(struct weft_qp, qp, &verbs->noted_qps, event_node) {
		weft_list_remove(&qp->event_node);
		weft_qp_fail(verbs, qp, qp->noted_fault);
	}
	if (verbs->noted_cq_error)
		weft_verbs_lose_cq(verbs, verbs->noted_fault);
	else if (verbs->noted_fault)
		fail_iface(verbs, verbs->noted_fault);
	verbs->noted_fault = NULL;
	verbs->noted_cq_error = false;
	if (verbs->md->ud_cm)
		verbs->iface.ud_address = weft_ud_address_of(&verbs->md->route);
}

static bool serve_notices(struct weft_watch *watch, void *event)
{
	struct weft_verbs *verbs = WEFT_CONTAINER(watch, struct weft_verbs, notice_watch);
	bool wants_poll = verbs->wants_poll;

	verbs->wants_poll = false;
	eventfd_read(watch->fd, &(eventfd_t){0});
	pthread_mutex_lock(&verbs->md->event_mutex);
	take_notes(verbs);
	pthread_mutex_unlock(&verbs->md->event_mutex);
	*(struct weft_lane_event *)event = (struct weft_lane_event){.type = WEFT_LANES_WOKEN};
	if (!verbs->md->fault)
		return wants_poll || !weft_list_empty(&verbs->failed_qps);
	fail_iface(verbs, verbs->md->fault);
	/* A removed device's descriptors are ready for good. */
	weft_watch_stop(&verbs->event_watch);
	weft_watch_stop(&verbs->completion_watch);
	return true;
}

int weft_verbs_watch_events(struct weft_verbs *verbs, struct weft_poller *poller)
{
	struct weft_verbs_md *md = verbs->md;
	int fd = eventfd(md->fault != NULL, EFD_CLOEXEC | EFD_NONBLOCK);
	int status = fd < 0 ? weft_failed(FI_LOG_DOMAIN, "eventfd")
			    : weft_watch_start(&verbs->notice_watch, poller, serve_notices, fd);

	if (status) {
		weft_fd_close(fd);
		return status;
	}
	pthread_mutex_lock(&md->event_mutex);
	bool is_first = weft_list_empty(&md->ifaces);
	weft_list_append(&md->ifaces, &verbs->md_node);
	pthread_mutex_unlock(&md->event_mutex);
	return is_first ? weft_watch_start(&verbs->event_watch, poller, serve_events,
					   md->context->async_fd)
			: 0;
}

void weft_verbs_ignore_events(struct weft_verbs *verbs)
{
	if (!verbs->notice_watch.poller)
		return;
	pthread_mutex_lock(&verbs->md->event_mutex);
	weft_list_remove(&verbs->md_node);
	pthread_mutex_unlock(&verbs->md->event_mutex);
	weft_watch_stop(&verbs->event_watch);
	weft_watch_stop(&verbs->notice_watch);
	weft_fd_close(verbs->notice_watch.fd);
}

enum weft_cause weft_verbs_diagnose(struct weft_iface *iface)
{
	struct weft_verbs *verbs = weft_verbs_of(iface);
	struct ibv_port_attr port;

	if (verbs->md->fault)
		return WEFT_CAUSE_DEVICE_FAILED;
	if (verbs->fault)
		return WEFT_CAUSE_QUEUE_FAILED;
	if (!ibv_query_port(verbs->md->context, verbs->md->port.number, &port) &&
	    port.state != IBV_PORT_ACTIVE)
		return WEFT_CAUSE_PORT_DOWN;
	return weft_paths_miss_manager(verbs) ? WEFT_CAUSE_NO_MANAGER : WEFT_CAUSE_NONE;
}
