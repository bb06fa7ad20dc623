/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What "weft_bench step" does, on UCX: single tagged messages of 8 bytes between two workers of one
 * process. The instructions inside the functions named counted_* are the cost of one.
 */
#include <stdio.h>
#include <stdlib.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

enum {
	WARM_UP_MESSAGES = 256,
	MESSAGES = 200,
	PAUSE_US = 1000
};

static ucp_worker_h sender, receiver;
static ucp_ep_h endpoint;
static uint64_t outgoing, incoming;
static int pending;

static void check(ucs_status_t status, const char *call)
{
	if (status == UCS_OK)
		return;
	fprintf(stderr, "ucx-step: %s: %s\n", call, ucs_status_string(status));
	exit(1);
}

static void on_sent(void *request, ucs_status_t status, void *unused)
{
	(void)unused;
	check(status, "a transfer");
	ucp_request_free(request);
	pending--;
}

static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
			void *unused)
{
	(void)info;
	on_sent(request, status, unused);
}

static void note(ucs_status_ptr_t request)
{
	check(UCS_PTR_IS_ERR(request) ? UCS_PTR_STATUS(request) : UCS_OK, "posting");
	pending += request != NULL;
}

/* The memory type spares UCX a look-up that libfabric's callers are spared too. */
static inline void post(void)
{
	static const ucp_request_param_t receiving = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
								      UCP_OP_ATTR_FIELD_MEMORY_TYPE,
						      .cb.recv = on_received};
	static const ucp_request_param_t sending = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
								    UCP_OP_ATTR_FIELD_MEMORY_TYPE,
						    .cb.send = on_sent};

	note(ucp_tag_recv_nbx(receiver, &incoming, sizeof(incoming), 0, UINT64_MAX, &receiving));
	note(ucp_tag_send_nbx(endpoint, &outgoing, sizeof(outgoing), 0, &sending));
}

static inline void poll_both(void)
{
	ucp_worker_progress(sender);
	ucp_worker_progress(receiver);
}

/* The empty statement keeps the last call from becoming a jump, which would hide the end. */
static __attribute__((noinline)) void counted_post(void)
{
	post();
	__asm__ volatile("");
}

static __attribute__((noinline)) void counted_poll(void)
{
	poll_both();
	__asm__ volatile("");
}

static void step(void (*start)(void), void (*progress)(void))
{
	outgoing++;
	for (start(); pending; progress())
		usleep(PAUSE_US);
	check(incoming == outgoing ? UCS_OK : UCS_ERR_IO_ERROR, "checking the payload");
}

static void connect_workers(void)
{
	ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES,
				 .features = UCP_FEATURE_TAG};
	ucp_ep_params_t peer = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS};
	ucp_context_h context;
	ucp_address_t *address;
	size_t length;

	check(ucp_init(&features, NULL, &context), "ucp_init");
	check(ucp_worker_create(context, &(ucp_worker_params_t){0}, &sender), "ucp_worker_create");
	check(ucp_worker_create(context, &(ucp_worker_params_t){0}, &receiver),
	      "ucp_worker_create");
	check(ucp_worker_get_address(receiver, &address, &length), "ucp_worker_get_address");
	peer.address = address;
	check(ucp_ep_create(sender, &peer, &endpoint), "ucp_ep_create");
}

int main(void)
{
	connect_workers();
	for (int i = 0; i < WARM_UP_MESSAGES; i++)
		step(post, poll_both);
	for (int i = 0; i < MESSAGES; i++)
		step(counted_post, counted_poll);
	printf("{\"bytes\": %zu, \"messages\": %d}\n", sizeof(outgoing), MESSAGES);
	return 0;
}
