/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Single messages or reads between two endpoints of one process, with a pause in place of spinning.
 * The instructions inside the functions named counted_*, which hold one libfabric call each, are
 * then the cost of one.
 */
#include <unistd.h>

#include "tests.h"

enum {
	WARM_UP_MESSAGES = 256,
	WARM_UP_BYTES = 4 << 20,
	/* Long enough for an emulated device to finish, so that no poll only waits. */
	PAUSE_US = 1000,
	BYTES_PER_US = 8
};

struct pair {
	struct node *sender, *receiver;
	fi_addr_t destination;
	struct payload *payload;
	bool reads; /* Then the sender reads the receiver's memory. */
	struct remote remote;
};

static inline void post(const struct pair *pair)
{
	struct payload *payload = pair->payload;

	if (pair->reads) {
		node_access(pair->sender, FI_READ, pair->destination,
			    payload_at(payload, INCOMING, 0), payload->size, pair->remote);
		return;
	}
	node_receive(pair->receiver, payload_at(payload, INCOMING, 0), payload->size, 0, 0);
	node_send(pair->sender, pair->destination, payload_at(payload, OUTGOING, 0), payload->size,
		  0);
}

/* The empty statement keeps the call from becoming a jump, which would hide the function's end. */
#define DEFINE_COUNTED(name, call, ...)                                      \
	static __attribute__((noinline)) ssize_t counted_##name(__VA_ARGS__) \
	{                                                                    \
		ssize_t result = call;                                       \
		__asm__ volatile("");                                        \
		return result;                                               \
	}

DEFINE_COUNTED(receive,
	       fi_trecv(node->ep, buffer, size, node->descriptor, FI_ADDR_UNSPEC, 0, 0, context),
	       struct node *node, void *buffer, size_t size, void *context)
DEFINE_COUNTED(send, fi_tsend(node->ep, buffer, size, node->descriptor, peer, 0, context),
	       struct node *node, void *buffer, size_t size, fi_addr_t peer, void *context)
DEFINE_COUNTED(inject, fi_tinject(node->ep, buffer, size, peer, 0), struct node *node, void *buffer,
	       size_t size, fi_addr_t peer)
DEFINE_COUNTED(rma_read,
	       fi_read(node->ep, buffer, size, node->descriptor, peer, remote.address, remote.key,
		       context),
	       struct node *node, void *buffer, size_t size, fi_addr_t peer, struct remote remote,
	       void *context)
DEFINE_COUNTED(read, fi_cq_read(node->cq, entries, count), struct node *node, void *entries,
	       size_t count)

static void post_counted(const struct pair *pair)
{
	struct payload *payload = pair->payload;
	struct node *sender = pair->sender;
	void *out = payload_at(payload, OUTGOING, 0);
	size_t size = payload->size;

	if (pair->reads) {
		check(counted_rma_read(sender, payload_at(payload, INCOMING, 0), size,
				       pair->destination, pair->remote, node_begin(sender)),
		      "fi_read");
		return;
	}
	check(counted_receive(pair->receiver, payload_at(payload, INCOMING, 0), size,
			      node_begin(pair->receiver)),
	      "fi_trecv");
	if (size <= sender->inject_size)
		check(counted_inject(sender, out, size, pair->destination), "fi_tinject");
	else
		check(counted_send(sender, out, size, pair->destination, node_begin(sender)),
		      "fi_tsend");
}

static void poll_counted(struct node *node)
{
	struct fi_cq_tagged_entry entries[4];

	node_account(node, counted_read(node, entries, COUNT(entries)));
}

static void finish(const struct pair *pair)
{
	node_wait(pair->sender);
	node_wait(pair->receiver);
	payload_verify(pair->payload, INCOMING, 0);
}

/* Returns how often both sides had to poll. */
static size_t step_one_message(const struct pair *pair)
{
	uint64_t deadline = now_ns() + pair->sender->team->timeout_ns;
	size_t polls = 0;

	post_counted(pair);
	do {
		if (now_ns() > deadline)
			fail("timed out waiting for a message");
		usleep((useconds_t)(PAUSE_US + pair->payload->size / BYTES_PER_US));
		poll_counted(pair->sender);
		/* A target counts only if the read has not ended without it. */
		if (!pair->reads || pair->sender->pending)
			poll_counted(pair->receiver);
		polls++;
	} while (pair->sender->pending || pair->receiver->pending);
	finish(pair);
	return polls;
}

static void step_messages(struct bench *bench, const struct pair *pair, size_t size)
{
	size_t count = bench->plan->count, polls = 0;

	for (size_t i = 0; i < WARM_UP_MESSAGES && i * size <= WARM_UP_BYTES; i++) {
		payload_renew(pair->payload, 0, size, 1);
		post(pair);
		finish(pair);
	}
	for (size_t i = 0; i < count; i++) {
		payload_renew(pair->payload, 0, size, 1);
		polls += step_one_message(pair);
	}

	struct figure row[] = {
		{"bytes", 0, (double)size},
		{"messages", 0, (double)count},
		{"polls_each", 2, (double)polls / (double)count},
	};

	report_row(&bench->report, row, COUNT(row));
}

static void step(struct bench *bench, bool reads)
{
	struct payload *payload = &bench->payload;
	struct node receiver;
	struct pair pair = {
		.sender = &bench->node, .receiver = &receiver, .payload = payload, .reads = reads};
	struct name name = node_name(pair.sender);

	node_open(&receiver, bench->node.info, &bench->team, 1);
	pair.remote =
		node_offer_memory(&receiver, payload->memory, payload->lanes * payload->lane_size);
	node_insert(&receiver, &name);
	name = node_name(&receiver);
	pair.destination = node_insert(pair.sender, &name);
	pair.sender->companion = &receiver;
	receiver.companion = pair.sender;
	for (size_t i = 0; i < bench->plan->sizes.length; i++)
		step_messages(bench, &pair, bench->plan->sizes.items[i]);
	pair.sender->companion = NULL;
	node_close(&receiver);
}

void test_step(struct bench *bench)
{
	step(bench, false);
}

void test_step_read(struct bench *bench)
{
	step(bench, true);
}
