/* SPDX-License-Identifier: BSD-2-Clause */
/* A domain's hold on its device: the protection domain, and the queues that all its links share. */
#include <errno.h>
#include <stdlib.h>

#include "internal.h"
#include "weft/log.h"

#define SHARED_INBOX_SIZE 256
#define SHARED_INBOX_REFILL 16
#define COMPLETION_QUEUE_SIZE 8191 /* Devices add one entry, and round up to a power of two. */

static int find_device(struct weft_verbs *verbs)
{
	/* Connections can use only the contexts that librdmacm has opened itself. */
	verbs->devices = rdma_get_devices(NULL);
	for (struct ibv_context **device = verbs->devices; device && *device; device++)
		if (!strcmp(ibv_get_device_name((*device)->device), verbs->port.device))
			verbs->context = *device;
	return verbs->context ? 0
			      : weft_refuse(FI_ENODEV, FI_LOG_DOMAIN, "cannot open %s",
					    verbs->port.device);
}

static int read_limits(struct weft_verbs *verbs, const struct weft_settings *settings)
{
	struct ibv_port_attr port;

	if (ibv_query_device(verbs->context, &verbs->device) ||
	    ibv_query_port(verbs->context, verbs->port.number, &port))
		return weft_refuse(FI_EIO, FI_LOG_DOMAIN, "cannot query %s", verbs->port.name);
	verbs->max_transfer = weft_min(port.max_msg_sz, settings->verbs_max_transfer);
	/* A shared queue can run dry, and on iWARP that ends the connection. */
	verbs->wants_shared_inbox = settings->verbs_shared_queue && verbs->device.max_srq &&
				    verbs->device.max_srq_wr >= SHARED_INBOX_SIZE &&
				    verbs->context->device->transport_type != IBV_TRANSPORT_IWARP;
	return 0;
}

static int open_channels(struct weft_verbs *verbs)
{
	int status;

	verbs->pd = ibv_alloc_pd(verbs->context);
	if (!verbs->pd)
		return weft_failed(FI_LOG_DOMAIN, "ibv_alloc_pd");
	verbs->connection_channel = weft_verbs_open_channel();
	if (!verbs->connection_channel)
		return weft_negative(-errno);
	verbs->completion_channel = ibv_create_comp_channel(verbs->context);
	if (!verbs->completion_channel)
		return weft_failed(FI_LOG_DOMAIN, "ibv_create_comp_channel");
	status = weft_fd_set_nonblocking(verbs->completion_channel->fd);
	if (!status)
		status = weft_watch_start(&verbs->completion_watch, verbs->poller,
					  WEFT_WATCH_VERBS_COMPLETIONS,
					  verbs->completion_channel->fd);
	if (!status)
		status = weft_watch_start(&verbs->connection_watch, verbs->poller,
					  WEFT_WATCH_VERBS_CONNECTIONS,
					  verbs->connection_channel->fd);
	return status;
}

int weft_verbs_open(const struct weft_port *port, struct weft_poller *poller,
		    struct weft_memory *memory, const struct weft_settings *settings,
		    struct weft_verbs **result)
{
	struct weft_verbs *verbs = calloc(1, sizeof(*verbs));
	int status;

	if (!verbs)
		return -FI_ENOMEM;
	verbs->port = *port;
	verbs->poller = poller;
	verbs->timeout_ms = settings->timeout_ms;
	weft_hash_init(&verbs->queues, weft_queue_hash);
	weft_list_init(&verbs->due_inboxes);
	weft_list_init(&verbs->failed_queues);
	weft_list_init(&verbs->closed_links);
	status = weft_verbs_memory_init(verbs, memory);
	if (!status)
		status = find_device(verbs);
	if (!status)
		status = read_limits(verbs, settings);
	if (!status)
		status = open_channels(verbs);
	if (status)
		weft_verbs_close(verbs);
	else
		*result = verbs;
	return status;
}

static void stop(struct weft_verbs *verbs)
{
	if (verbs->shared_inbox.srq)
		ibv_destroy_srq(verbs->shared_inbox.srq);
	weft_inbox_empty(verbs, &verbs->shared_inbox);
	if (verbs->cq)
		ibv_destroy_cq(verbs->cq);
	verbs->cq = NULL;
}

void weft_verbs_close(struct weft_verbs *verbs)
{
	WEFT_LIST_FOREACH(node, &verbs->closed_links)
		weft_verbs_link_free(WEFT_CONTAINER(node, struct weft_verbs_link, closed_node));
	stop(verbs);
	weft_verbs_memory_destroy(verbs);
	weft_hash_destroy(&verbs->queues);
	weft_watch_stop(&verbs->completion_watch);
	weft_watch_stop(&verbs->connection_watch);
	if (verbs->completion_channel)
		ibv_destroy_comp_channel(verbs->completion_channel);
	if (verbs->connection_channel)
		rdma_destroy_event_channel(verbs->connection_channel);
	if (verbs->pd)
		ibv_dealloc_pd(verbs->pd);
	if (verbs->devices)
		rdma_free_devices(verbs->devices);
	free(verbs);
}

static int open_shared_inbox(struct weft_verbs *verbs)
{
	struct ibv_srq_init_attr attr = {.attr = {.max_wr = SHARED_INBOX_SIZE, .max_sge = 1}};

	verbs->shared_inbox.srq = ibv_create_srq(verbs->pd, &attr);
	if (!verbs->shared_inbox.srq)
		return weft_failed(FI_LOG_DOMAIN, "ibv_create_srq");
	return weft_inbox_fill(verbs, &verbs->shared_inbox, SHARED_INBOX_SIZE, SHARED_INBOX_REFILL);
}

int weft_verbs_start(struct weft_verbs *verbs)
{
	size_t size = weft_min(COMPLETION_QUEUE_SIZE, (size_t)verbs->device.max_cqe);
	int status = 0;

	if (verbs->cq)
		return 0;
	verbs->cq = ibv_create_cq(verbs->context, (int)size, NULL, verbs->completion_channel, 0);
	if (!verbs->cq)
		return weft_failed(FI_LOG_DOMAIN, "ibv_create_cq");
	verbs->send_budget = size / 2;
	if (!verbs->staging)
		verbs->staging = weft_pool_get(&verbs->staging_buffers);
	if (!verbs->staging)
		status = -FI_ENOMEM;
	else if (verbs->wants_shared_inbox)
		status = open_shared_inbox(verbs);
	if (status)
		stop(verbs);
	return status;
}

int weft_verbs_probe(struct weft_verbs *verbs, struct weft_verbs_limits *limits)
{
	int status = weft_verbs_start(verbs);

	if (!status)
		*limits = (struct weft_verbs_limits){.max_transfer = verbs->max_transfer,
						     .queue_pairs = (size_t)verbs->device.max_qp,
						     .completion_entries = (size_t)verbs->cq->cqe,
						     .shared_queue = verbs->wants_shared_inbox};
	return status;
}

int weft_verbs_make_completion_room(struct weft_verbs *verbs, size_t receives)
{
	size_t needed = verbs->send_budget + verbs->receives_posted + receives;
	size_t size = weft_min(2 * needed, (size_t)verbs->device.max_cqe);

	if (needed <= (size_t)verbs->cq->cqe ||
	    (needed <= size && !ibv_resize_cq(verbs->cq, (int)size)))
		return 0;
	return weft_refuse(FI_ENOSPC, FI_LOG_EP_CTRL,
			   "%s has no completion queue large enough for another connection",
			   verbs->port.name);
}

const struct weft_backend *weft_verbs_backend(const struct weft_verbs *verbs)
{
	return &verbs->backend;
}

size_t weft_verbs_max_transfer(const struct weft_verbs *verbs)
{
	return verbs->max_transfer;
}

bool weft_verbs_arm(struct weft_verbs *verbs)
{
	return !verbs->cq || !ibv_req_notify_cq(verbs->cq, 0);
}

bool weft_verbs_serve(struct weft_verbs *verbs, struct weft_watch *watch,
		      struct weft_link_event *event)
{
	struct ibv_cq *cq;
	void *context;

	if (watch->kind == WEFT_WATCH_VERBS_CONNECTIONS)
		return weft_verbs_serve_connections(verbs, event);
	if (!ibv_get_cq_event(verbs->completion_channel, &cq, &context))
		ibv_ack_cq_events(cq, 1);
	return false;
}
