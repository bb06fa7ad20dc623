/* SPDX-License-Identifier: BSD-2-Clause */
/* Many endpoints in one domain. A message goes round them, so each is busy once in a lap. */
#include <stdlib.h>

#include "tests.h"

struct ring {
	struct node *nodes;
	fi_addr_t *successors;
	size_t count;
};

static void open_ring(struct ring *ring, struct bench *bench)
{
	ring->count = bench->plan->count;
	ring->nodes = allocate(ring->count, sizeof(*ring->nodes));
	ring->successors = allocate(ring->count, sizeof(*ring->successors));
	for (size_t i = 0; i < ring->count; i++)
		node_open_beside(&ring->nodes[i], &bench->node, 2);
	for (size_t i = 0; i < ring->count; i++) {
		struct name name = node_name(&ring->nodes[(i + 1) % ring->count]);

		ring->successors[i] = node_insert(&ring->nodes[i], &name);
	}
}

static void close_ring(struct ring *ring)
{
	for (size_t i = 0; i < ring->count; i++)
		node_close(&ring->nodes[i]);
	free(ring->nodes);
	free(ring->successors);
}

static void run_lap(const struct ring *ring)
{
	for (size_t i = 0; i < ring->count; i++) {
		struct node *from = &ring->nodes[i], *to = &ring->nodes[(i + 1) % ring->count];
		uint64_t sent = i, received = ~sent;

		node_receive(to, &received, sizeof(received), 0, 0);
		node_send(from, ring->successors[i], &sent, sizeof(sent), 0);
		to->companion = from;
		node_wait(to);
		to->companion = NULL;
		node_wait(from);
		if (received != sent)
			fail("a message has arrived wrong");
	}
}

void test_endpoints(struct bench *bench)
{
	struct ring ring;
	size_t laps = 0;

	open_ring(&ring, bench);
	run_lap(&ring);
	uint64_t started = now_ns(), elapsed = 0;
	for (; elapsed < bench->plan->duration_ns || !laps; elapsed = now_ns() - started, laps++)
		run_lap(&ring);

	struct figure row[] = {
		{"endpoints", 0, (double)ring.count},
		{"mean_ns", 1, (double)elapsed / (double)(laps * ring.count)},
	};

	report_row(&bench->report, row, COUNT(row));
	close_ring(&ring);
}
