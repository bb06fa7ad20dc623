/* SPDX-License-Identifier: BSD-2-Clause */
/* A worker's share of the device, and the transport's table of operations. */
#include <unistd.h>

#include "internal.h"
#include "weft/base/memlock.h"

#define FEWEST_LANES 8
#define MOST_LANES 384
#define MOST_LANES_WITHOUT_SRQ 128
#define LEAST_PINNED_BY_A_LANE (4 * WEFT_KIB)
#define LANES_SHARE_OF_MEMLOCK 8

/* An endpoint may have twice as many for a moment, and there may be one for each processor. */
static size_t affordable_lanes(const struct weft_verbs_md *md)
{
	size_t pinned = LEAST_PINNED_BY_A_LANE +
			(md->wants_srq ? 0 : WEFT_VERBS_OWN_WINDOW * WEFT_SEND_SIZE);
	size_t by_memory = weft_memlock_limit() / LANES_SHARE_OF_MEMLOCK / pinned;
	size_t by_device = (size_t)md->device.max_qp / 2 / (size_t)sysconf(_SC_NPROCESSORS_ONLN);

	return weft_min(weft_max(weft_min(by_memory, by_device), FEWEST_LANES),
			md->wants_srq ? MOST_LANES : MOST_LANES_WITHOUT_SRQ);
}

static void prepare_rq_buffer(WEFT_UNUSED void *context, void *entry)
{
	struct weft_rq_buffer *buffer = entry;

	buffer->piece = (struct ibv_sge){(uintptr_t)buffer->bytes, sizeof(buffer->bytes),
					 weft_buffer_key(buffer)};
	buffer->request = (struct ibv_recv_wr){.sg_list = &buffer->piece, .num_sge = 1};
}

static void init_pools(struct weft_verbs *verbs, struct weft_trimmer *trimmer)
{
	struct weft_pool_attr registered = {.name = "staging buffers",
					    .entry_size = WEFT_SEND_SIZE,
					    .alignment = WEFT_CACHE_LINE,
					    .region_entries = 32,
					    .max_entries = WEFT_WR_RECEIVE,
					    .region_added = weft_verbs_register_staging_region,
					    .region_released = weft_verbs_deregister_pool_region,
					    .context = verbs->md,
					    .trimmer = trimmer,
					    .standby = &verbs->staging};

	weft_pool_init(&verbs->staging_buffers, &registered);
	registered.name = "receive buffers";
	registered.entry_size = sizeof(struct weft_rq_buffer);
	registered.region_entries = 64;
	registered.standby = NULL;
	registered.region_added = weft_verbs_register_receive_region;
	registered.entry_added = prepare_rq_buffer;
	weft_pool_init(&verbs->rq_buffers, &registered);
	WEFT_POOL_INIT_FOR(&verbs->send_contexts, struct weft_send_context, trimmer);
}

/* Any event uses up the arming for the agent too. The poll that follows closes the gap. */
static bool serve_completion_channel(struct weft_watch *watch, void *event)
{
	struct weft_verbs *verbs = WEFT_CONTAINER(watch, struct weft_verbs, completion_watch);
	struct ibv_cq *cq;
	void *context;

	if (ibv_get_cq_event(verbs->completion_channel, &cq, &context))
		return false;
	ibv_ack_cq_events(cq, 1);
	if (verbs->has_cq && weft_verbs_arm_for_agent(verbs))
		weft_verbs_lose_cq(verbs, "its completion queue cannot be armed");
	*(struct weft_lane_event *)event = (struct weft_lane_event){.type = WEFT_LANES_WOKEN};
	return true;
}

static int open_connection_channels(struct weft_verbs *verbs, struct weft_poller *poller)
{
	int status = verbs->md->ud_cm	   ? weft_ud_open_channel(verbs, poller)
		     : verbs->md->is_iwarp ? weft_dialler_open(verbs, poller)
					   : 0;

	if (status || verbs->md->port.lacks_rdma_cm)
		return status;
	verbs->connection_channel = weft_verbs_open_channel();
	if (!verbs->connection_channel)
		return weft_negative(-errno);
	return weft_watch_start(&verbs->connection_watch, poller, weft_verbs_serve_connections,
				verbs->connection_channel->fd);
}

static int open_channels(struct weft_verbs *verbs, struct weft_poller *poller)
{
	verbs->completion_channel = ibv_create_comp_channel(verbs->md->context);
	if (!verbs->completion_channel)
		return weft_failed(FI_LOG_DOMAIN, "ibv_create_comp_channel");
	int status = weft_fd_set_nonblocking(verbs->completion_channel->fd);
	if (!status)
		status = weft_watch_start(&verbs->completion_watch, poller,
					  serve_completion_channel, verbs->completion_channel->fd);
	if (!status)
		status = weft_verbs_watch_events(verbs, poller);
	return status ? status : open_connection_channels(verbs, poller);
}

static void destroy(struct weft_iface *iface)
{
	struct weft_verbs *verbs = weft_verbs_of(iface);

	weft_verbs_stop_trimming(verbs);
	WEFT_FOREACH(struct weft_verbs_lane, lane, &verbs->closed_lanes, closed_node)
		weft_verbs_lane_free(lane);
	weft_verbs_stop(verbs);
	weft_verbs_ignore_events(verbs);
	if (verbs->staging)
		weft_pool_put(verbs->staging);
	if (verbs->sink)
		weft_pool_put(verbs->sink);
	weft_pool_destroy(&verbs->staging_buffers);
	weft_pool_destroy(&verbs->rq_buffers);
	weft_pool_destroy(&verbs->send_contexts);
	weft_hash_destroy(&verbs->qps);
	weft_watch_stop(&verbs->completion_watch);
	weft_watch_stop(&verbs->connection_watch);
	weft_ud_close_channel(verbs);
	weft_dialler_close(verbs);
	weft_paths_destroy(&verbs->paths);
	if (verbs->completion_channel)
		ibv_destroy_comp_channel(verbs->completion_channel);
	if (verbs->connection_channel)
		weft_verbs_close_channel(verbs->connection_channel);
	free(verbs);
}

int weft_verbs_open(struct weft_backend *md, struct weft_poller *poller,
		    struct weft_trimmer *trimmer, struct weft_iface **result)
{
	struct weft_verbs *verbs = calloc(1, sizeof(*verbs));

	if (!verbs)
		return -FI_ENOMEM;
	verbs->md = WEFT_CONTAINER(md, struct weft_verbs_md, backend);
	verbs->iface.ops = &weft_verbs_transport;
	verbs->iface.transport = WEFT_OVER_VERBS;
	verbs->iface.port = &verbs->md->port;
	verbs->iface.rail = (uint8_t)md->slot;
	verbs->iface.caps = (struct weft_caps){
		.max_payload = WEFT_SEND_PAYLOAD,
		.segment_size = WEFT_SEND_PAYLOAD,
		.eager_limit = 32 * WEFT_KIB, /* Past this, RDMA is faster than copying twice. */
		.needs_keepalive = true,
		.has_get = true,
		.wakes = verbs->md->wakes_when_asked,
		.salvages = verbs->md->reconnects,
		.survives_refusal = verbs->md->reconnects && !verbs->md->is_iwarp &&
				    verbs->md->driver->names_refusals,
		.max_transfer = verbs->md->max_transfer,
		.affordable_lanes = affordable_lanes(verbs->md),
		.width = verbs->md->width,
		.needs_ud_address = verbs->md->port.lacks_rdma_cm,
		.backend = md};
	weft_hash_init(&verbs->qps, weft_qp_hash);
	weft_list_init(&verbs->due_rqs);
	weft_list_init(&verbs->due_qps);
	weft_list_init(&verbs->failed_qps);
	weft_list_init(&verbs->stalled_qps);
	weft_list_init(&verbs->closed_lanes);
	weft_list_init(&verbs->dialling_lanes);
	weft_list_init(&verbs->nudged_lanes);
	weft_paths_init(&verbs->paths);
	weft_list_init(&verbs->noted_qps);
	weft_list_init(&verbs->demand.raised);
	weft_list_init(&verbs->demand.retiring);
	weft_verbs_start_trimming(verbs, trimmer);
	init_pools(verbs, trimmer);
	int status = open_channels(verbs, poller);
	if (status)
		destroy(&verbs->iface);
	else
		*result = &verbs->iface;
	return status;
}

int weft_verbs_probe(struct weft_iface *iface, struct weft_verbs_limits *limits)
{
	struct weft_verbs *verbs = weft_verbs_of(iface);
	int status = weft_verbs_start(verbs);

	if (!status)
		*limits =
			(struct weft_verbs_limits){.max_transfer = verbs->md->max_transfer,
						   .queue_pairs = (size_t)verbs->md->device.max_qp,
						   .completion_entries = verbs->cq_size,
						   .max_inline = verbs->max_inline,
						   .shared_queue = verbs->md->wants_srq};
	return status;
}

static bool arm(struct weft_iface *iface)
{
	const struct weft_verbs *verbs = weft_verbs_of(iface);

	return !verbs->has_cq || verbs->fault || !ibv_req_notify_cq(verbs->cq, 0);
}

static void add_use(struct weft_iface *iface, struct weft_pool_use *use)
{
	weft_pool_add_use(&weft_verbs_of(iface)->staging_buffers, use);
	weft_pool_add_use(&weft_verbs_of(iface)->rq_buffers, use);
	weft_pool_add_use(&weft_verbs_of(iface)->send_contexts, use);
}

static const struct weft_network_ops network_ops = {
	.flush = weft_verbs_flush,
	.keepalive = weft_verbs_keepalive,
	.hasten = weft_verbs_hasten,
	.diagnose = weft_verbs_diagnose,
	.add_use = add_use,
};

static const struct weft_nic_ops nic_ops = {
	.post = weft_verbs_post,
	.lacks_credit = weft_verbs_lacks_credit,
	.was_accessed = weft_verbs_was_accessed,
	.expected_psn = weft_verbs_expected_psn,
	.is_called = weft_verbs_is_called,
	.tidy = weft_verbs_tidy,
	.awaits_manager = weft_verbs_awaits_manager,
};

static const struct weft_salvage_ops salvage_ops = {
	.counters = weft_verbs_counters,
	.stop = weft_verbs_stop_lane,
	.next = weft_verbs_salvage,
	.repeat = weft_verbs_post,
};

static const struct weft_datagram_ops datagrams_ops = {
	.open = weft_verbs_open_ud,
	.accept = weft_verbs_accept_ud,
};

static const struct weft_ud_setup_ops ud_setup_ops = {
	.listen = weft_ud_open_listener,
	.unlisten = weft_ud_close_listener,
};

const struct weft_transport weft_verbs_transport = {
	.connections = {.bind = weft_verbs_bind,
			.listen = weft_verbs_listen,
			.unbind = weft_verbs_unbind,
			.reject = weft_verbs_reject,
			.connect = weft_verbs_connect,
			.accept = weft_verbs_accept,
			.close = weft_verbs_close},
	.packets = {.reserve = weft_verbs_reserve,
		    .commit = weft_verbs_commit,
		    .send_inline = weft_verbs_send_control,
		    .arm = arm},
	.wake = {weft_verbs_heard, weft_verbs_ask, weft_verbs_receipt, weft_verbs_wake},
	.destroy = destroy,
	.network = &network_ops,
	.nic = &nic_ops,
	.salvage = &salvage_ops,
	.datagrams = &datagrams_ops,
	.ud_setup = &ud_setup_ops,
};
