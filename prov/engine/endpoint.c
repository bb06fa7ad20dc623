/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens, names, enables and closes endpoints. */
#include <stdlib.h>

#include "receive.h"

#define DEFAULT_MIN_MULTI_RECV 64

int weft_endpoint_open(struct weft_engine *engine, const struct weft_endpoint_attr *attr,
		       struct weft_endpoint **result)
{
	struct weft_endpoint *endpoint = malloc(sizeof(*endpoint));

	if (!endpoint)
		return -FI_ENOMEM;
	*endpoint = (struct weft_endpoint){
		.engine = engine,
		.attr = *attr,
		.address_mask = attr->service == WEFT_CONNECTED ? 0 : UINT64_MAX,
		.short_limit = weft_min(WEFT_INJECT_SIZE, attr->max_message),
		.min_multi_recv = DEFAULT_MIN_MULTI_RECV,
		.hello = {.service = attr->service,
			  .job_key = attr->job_key,
			  .incarnation = weft_unique_number()},
	};
	for (size_t i = 0; i < WEFT_COUNT(endpoint->matchers); i++)
		weft_matcher_init(&endpoint->matchers[i]);
	weft_list_init(&endpoint->claimed);
	weft_list_init(&endpoint->peers);
	weft_list_init(&endpoint->directory_node);
	weft_hash_init(&endpoint->peers_by_address, weft_peer_hash);
	*result = endpoint;
	return 0;
}

void weft_endpoint_close(struct weft_endpoint *endpoint)
{
	endpoint->closing = true;
	weft_receive_fail_posted(endpoint, NULL,
				 (struct weft_failure){FI_ECANCELED, WEFT_CAUSE_CANCELED});
	weft_endpoint_take_leave(endpoint);
	weft_message_discard_all(endpoint);
	for (size_t i = 0; i < endpoint->named_count; i++)
		if (endpoint->named[i])
			weft_peer_release(endpoint->named[i]);
	if (endpoint->inlet)
		weft_peer_release(endpoint->inlet);
	for (size_t i = 0; i < WEFT_COUNT(endpoint->matchers); i++)
		weft_matcher_destroy(&endpoint->matchers[i]);
	weft_list_remove(&endpoint->directory_node);
	weft_hash_destroy(&endpoint->peers_by_address);
	free(endpoint->named);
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
		status = weft_listener_bind(&listener, endpoint->engine->transports,
					    endpoint->attr.service, &claimed);
	if (status)
		return status;
	weft_listener_close(&endpoint->listener);
	endpoint->listener = listener;
	endpoint->address = claimed;
	endpoint->hello.port = claimed.port;
	return 0;
}

const struct weft_address *weft_endpoint_address(const struct weft_endpoint *endpoint)
{
	return &endpoint->address;
}

size_t *weft_endpoint_min_multi_recv(struct weft_endpoint *endpoint)
{
	return &endpoint->min_multi_recv;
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

int weft_endpoint_enable(struct weft_endpoint *endpoint,
			 const struct weft_endpoint_bindings *bindings)
{
	struct weft_engine *engine = endpoint->engine;
	int status = 0;

	endpoint->bound = *bindings;
	if (endpoint->attr.service == WEFT_DATAGRAM && engine->verbs && !endpoint->inlet)
		status = open_inlet(endpoint);
	if (!status)
		status = weft_listener_start(&endpoint->listener, &engine->poller, endpoint);
	if (!status && bindings->directory)
		weft_list_append(&bindings->directory->endpoints, &endpoint->directory_node);
	weft_engine_hurry(engine);
	return status;
}
