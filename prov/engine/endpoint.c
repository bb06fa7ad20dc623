/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens, names, enables and closes endpoints. */
#include <stdlib.h>

#include "receive.h"
#include "send.h"
#include "weft/log.h"

#define DEFAULT_MIN_MULTI_RECV 64

int weft_endpoint_open(struct weft_engine *engine, const struct weft_endpoint_attr *attr,
		       struct weft_endpoint **result)
{
	struct weft_endpoint *endpoint = malloc(sizeof(*endpoint));

	if (!endpoint)
		return -FI_ENOMEM;
	*endpoint = (struct weft_endpoint){
		.engine = engine,
		.queues = endpoint,
		.attr = *attr,
		.transports = engine->transports,
		.address_mask = attr->service == WEFT_CONNECTED ? 0 : UINT64_MAX,
		.short_limit = weft_min(WEFT_INJECT_SIZE, attr->max_message),
		.min_multi_recv = DEFAULT_MIN_MULTI_RECV,
		.hello = {.service = attr->service,
			  .job_key = attr->job_key,
			  .incarnation = weft_unique_number(),
			  .context = attr->context},
	};
	for (size_t i = 0; i < WEFT_COUNT(endpoint->matchers); i++)
		weft_matcher_init(&endpoint->matchers[i]);
	weft_list_init(&endpoint->claimed);
	weft_list_init(&endpoint->members);
	weft_list_init(&endpoint->member_node);
	weft_list_init(&endpoint->peers);
	weft_list_init(&endpoint->directory_node);
	weft_hash_init(&endpoint->peers_by_address, weft_peer_hash);
	*result = endpoint;
	return 0;
}

void weft_endpoint_bind(struct weft_endpoint *endpoint,
			const struct weft_endpoint_reporters *reporters, uint64_t halves)
{
	struct weft_endpoint_reporters *report = &endpoint->report;

	if (halves & FI_SEND) {
		report->send = reporters->send;
		report->read = reporters->read;
		report->write = reporters->write;
	}
	if (halves & FI_RECV) {
		report->receive = reporters->receive;
		report->remote_reads = reporters->remote_reads;
		report->remote_writes = reporters->remote_writes;
		report->receive_flags = reporters->receive_flags;
	}
}

static void discard_unstarted(struct weft_endpoint *endpoint, uint64_t halves)
{
	endpoint->closing = halves;
	if (halves & FI_SEND)
		weft_trigger_discard_all(endpoint);
	if (halves & FI_RECV)
		weft_receive_fail_posted(endpoint, NULL,
					 (struct weft_failure){FI_ECANCELED, WEFT_CAUSE_CANCELED});
}

void weft_endpoint_unbind(struct weft_endpoint *endpoint, uint64_t halves)
{
	discard_unstarted(endpoint, halves);
	weft_endpoint_abandon(endpoint, halves);
	weft_endpoint_bind(endpoint, &(struct weft_endpoint_reporters){0}, halves);
	endpoint->closing = 0;
}

/* Shared queues name sources by their members' directory, and forget it with the last of them. */
static void leave_shared_queues(struct weft_endpoint *endpoint)
{
	struct weft_endpoint *queues = endpoint->queues;

	weft_list_remove(&endpoint->member_node);
	if (queues == endpoint || !weft_list_empty(&queues->members))
		return;
	weft_peer_forget_names(queues);
	weft_list_remove(&queues->directory_node);
	queues->bound.directory = NULL;
}

void weft_endpoint_close(struct weft_endpoint *endpoint)
{
	discard_unstarted(endpoint, FI_SEND | FI_RECV);
	weft_endpoint_take_leave(endpoint);
	if (endpoint->engine->settings.stats && endpoint->address.family)
		weft_endpoint_log_stats(endpoint);
	weft_message_discard_all(endpoint);
	weft_peer_forget_names(endpoint);
	leave_shared_queues(endpoint);
	if (endpoint->inlet)
		weft_peer_release(endpoint->inlet);
	for (size_t i = 0; i < WEFT_COUNT(endpoint->matchers); i++)
		weft_matcher_destroy(&endpoint->matchers[i]);
	weft_list_remove(&endpoint->directory_node);
	weft_hash_destroy(&endpoint->peers_by_address);
	free(endpoint);
}

int weft_endpoint_set_address(struct weft_endpoint *endpoint, const struct weft_address *address)
{
	struct weft_address claimed = *address;
	struct weft_listener listener = {0};
	int status = 0;

	if (weft_address_equal(address, &endpoint->address))
		return 0;
	/* Nobody calls a connected endpoint, so its address is only a name. */
	if (endpoint->attr.service != WEFT_CONNECTED)
		status = weft_listener_bind(&listener, endpoint->transports, endpoint->attr.service,
					    &claimed);
	if (status)
		return status;
	weft_listener_close(&endpoint->listener);
	endpoint->listener = listener;
	endpoint->address = claimed;
	endpoint->hello.port = claimed.port;
	return 0;
}

void weft_endpoint_clear_address(struct weft_endpoint *endpoint)
{
	weft_listener_close(&endpoint->listener);
	endpoint->address = (struct weft_address){0};
}

int weft_endpoint_permit_shm(struct weft_endpoint *endpoint, bool permitted)
{
	unsigned transports =
		endpoint->engine->transports & (permitted ? WEFT_SHM | WEFT_VERBS : WEFT_VERBS);
	struct weft_address address = endpoint->address;

	if (!transports)
		return weft_refuse(FI_EOPNOTSUPP, FI_LOG_EP_CTRL,
				   "shared memory is this domain's only transport");
	if (transports == endpoint->transports)
		return 0;
	endpoint->transports = transports;
	weft_endpoint_clear_address(endpoint);
	return address.family ? weft_endpoint_set_address(endpoint, &address) : 0;
}

bool weft_endpoint_uses_shm(const struct weft_endpoint *endpoint)
{
	return endpoint->transports & WEFT_SHM;
}

const struct weft_address *weft_endpoint_address(const struct weft_endpoint *endpoint)
{
	return &endpoint->address;
}

size_t *weft_endpoint_min_multi_recv(struct weft_endpoint *endpoint)
{
	return &endpoint->queues->min_multi_recv;
}

static int open_inlet(struct weft_endpoint *endpoint)
{
	struct weft_peer *anyone = weft_peer_create(endpoint, &(struct weft_address){0});
	struct weft_link *link;
	int status =
		anyone ? weft_verbs_open_inlet(endpoint->engine->verbs, anyone, &link) : -FI_ENOMEM;

	if (status) {
		if (anyone)
			weft_peer_release(anyone);
		return status;
	}
	endpoint->inlet = weft_peer_hold(anyone);
	weft_peer_use_link(anyone, link);
	/* It only ever receives. */
	anyone->state = WEFT_PEER_ACCEPTING;
	return 0;
}

static void use_directory(struct weft_endpoint *endpoint, struct weft_directory *directory)
{
	if (!directory)
		return;
	endpoint->bound.directory = directory;
	weft_list_include(&directory->endpoints, &endpoint->directory_node);
}

static int join_shared_queues(struct weft_endpoint *endpoint, struct weft_endpoint *queues)
{
	struct weft_directory *directory = endpoint->bound.directory;

	if (directory && queues->bound.directory && directory != queues->bound.directory)
		return weft_refuse(
			FI_EINVAL, FI_LOG_EP_CTRL,
			"endpoints that share a receive context must share their address vector");
	use_directory(queues, directory);
	endpoint->queues = queues;
	weft_list_include(&queues->members, &endpoint->member_node);
	return 0;
}

int weft_endpoint_enable(struct weft_endpoint *endpoint,
			 const struct weft_endpoint_bindings *bindings)
{
	struct weft_engine *engine = endpoint->engine;
	int status = 0;

	endpoint->bound = *bindings;
	use_directory(endpoint, bindings->directory);
	if (bindings->shared_queues)
		status = join_shared_queues(endpoint, bindings->shared_queues);
	if (!status && endpoint->attr.service == WEFT_DATAGRAM && engine->verbs && !endpoint->inlet)
		status = open_inlet(endpoint);
	if (!status)
		status = weft_listener_start(&endpoint->listener, &engine->poller, endpoint);
	weft_engine_hurry(engine);
	return status;
}

void weft_cancel(struct weft_endpoint *endpoint, void *context)
{
	if (!weft_trigger_cancel(endpoint, context))
		weft_receive_cancel(endpoint->queues, context);
}
