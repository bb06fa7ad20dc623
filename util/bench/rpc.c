/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Requests as Mercury makes them. The client registers a buffer and sends its key, the server reads
 * the buffer and replies, and the client closes the region.
 */
#include <stdlib.h>

#include "timing.h"

enum {
	TAG_REQUEST,
	TAG_REPLY
};

/* One of each for each request of a window. */
static struct fid_mr **regions;
static struct remote *requests;

static void make_requests(struct bench *bench, size_t window)
{
	struct node *node = &bench->node;
	struct payload *payload = &bench->payload;

	for (size_t i = 0; i < window; i++) {
		requests[i] = node_lend(node, payload_at(payload, OUTGOING, i), payload->size,
					&regions[i]);
		node_receive(node, NULL, 0, TAG_REPLY, 0);
		node_send(node, bench->peers[0], &requests[i], sizeof(*requests), TAG_REQUEST);
	}
	node_wait(node);
	for (size_t i = 0; i < window; i++)
		check(fi_close(&regions[i]->fid), "fi_close");
}

static void serve_requests(struct bench *bench, size_t window)
{
	struct node *node = &bench->node;
	struct payload *payload = &bench->payload;

	for (size_t i = 0; i < window; i++)
		node_receive(node, &requests[i], sizeof(*requests), TAG_REQUEST, 0);
	node_wait(node);
	for (size_t i = 0; i < window; i++)
		node_access(node, FI_READ, bench->peers[1], payload_at(payload, INCOMING, i),
			    payload->size, requests[i]);
	node_wait(node);
	for (size_t i = 0; i < window; i++)
		node_send(node, bench->peers[1], NULL, 0, TAG_REPLY);
	node_wait(node);
}

void test_rpc(struct bench *bench)
{
	regions = allocate(bench->plan->window, sizeof(struct fid_mr *));
	requests = allocate(bench->plan->window, sizeof(*requests));
	measure_windows(bench, bench->team.rank ? make_requests : serve_requests,
			!bench->team.rank);
	free(regions);
	free(requests);
}
