/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Single messages, reads or requests between two endpoints of one process, with a pause in place of
 * spinning. The instructions inside the functions named counted_*, which hold one libfabric call
 * each, are then the cost of one.
 */
#include <stdlib.h>
#include <unistd.h>

#include "tests.h"

enum {
	WARM_UP_MESSAGES = 256,
	WARM_UP_ROUNDS = 32,
	WARM_UP_REQUESTS = 32,
	WARM_UP_BYTES = 4 << 20,
	/* Long enough for an emulated device to finish, so that no poll only waits. */
	PAUSE_US = 1000,
	BYTES_PER_US = 8
};

enum work {
	MESSAGE,
	READ, /* The sender reads the receiver's memory. */
	REQUEST, /* The same, between a request of the receiver's and a reply; see rpc.c. */
};

struct pair {
	struct node *sender, *receiver;
	fi_addr_t destination, source;
	struct payload *payload;
	enum work work;
	struct remote remote;
};

static inline void post(const struct pair *pair)
{
	struct payload *payload = pair->payload;

	if (pair->work != MESSAGE) {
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

DEFINE_COUNTED(lend, (*remote = node_lend(node, buffer, size, region), 0), struct node *node,
	       void *buffer, size_t size, struct fid_mr **region, struct remote *remote)
DEFINE_COUNTED(close, fi_close(&region->fid), struct fid_mr *region)

static void post_counted(const struct pair *pair)
{
	struct payload *payload = pair->payload;
	struct node *sender = pair->sender;
	void *out = payload_at(payload, OUTGOING, 0);
	size_t size = payload->size;

	if (pair->work != MESSAGE) {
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
static size_t poll_to_end(const struct pair *pair, size_t size)
{
	uint64_t deadline = now_ns() + pair->sender->team->timeout_ns;
	size_t polls = 0;

	do {
		if (now_ns() > deadline)
			fail("timed out waiting for a message");
		usleep((useconds_t)(PAUSE_US + size / BYTES_PER_US));
		poll_counted(pair->sender);
		/* A target counts only if the read has not ended without it. */
		if (pair->work == MESSAGE || pair->sender->pending || pair->receiver->pending)
			poll_counted(pair->receiver);
		polls++;
	} while (pair->sender->pending || pair->receiver->pending);
	node_wait(pair->sender);
	node_wait(pair->receiver);
	return polls;
}

static size_t pass(const struct pair *pair, struct node *from, struct node *to, struct remote *word)
{
	struct remote sent = *word;

	check(counted_receive(to, word, sizeof(*word), node_begin(to)), "fi_trecv");
	check(counted_inject(from, &sent, sizeof(sent),
			     from == pair->sender ? pair->destination : pair->source),
	      "fi_tinject");
	return poll_to_end(pair, 0);
}

static size_t step_once(struct pair pair)
{
	size_t size = pair.payload->size, polls = 0;
	struct fid_mr *region = NULL;

	if (pair.work == REQUEST) {
		counted_lend(pair.receiver, payload_at(pair.payload, OUTGOING, 0), size, &region,
			     &pair.remote);
		polls += pass(&pair, pair.receiver, pair.sender, &pair.remote);
	}
	post_counted(&pair);
	polls += poll_to_end(&pair, size);
	if (region) {
		polls += pass(&pair, pair.sender, pair.receiver, &pair.remote);
		check(counted_close(region), "fi_close");
	}
	finish(&pair);
	return polls;
}

/* A profiler is to forget what it has counted before this. */
static __attribute__((noinline)) void start_counting(void)
{
	__asm__ volatile("");
}

/* Each pair has its turn. A pair's flow control needs some rounds to settle. */
static void step_messages(struct bench *bench, const struct pair *pairs, size_t size)
{
	size_t count = bench->plan->count, peers = bench->plan->peers, polls = 0;
	size_t warm_up = clamp(WARM_UP_ROUNDS * peers, WARM_UP_MESSAGES, SIZE_MAX);

	for (size_t i = 0; i < warm_up && i * size <= WARM_UP_BYTES; i++) {
		const struct pair *pair = &pairs[i % peers];

		pair->receiver->companion = pair->sender;
		payload_renew(pair->payload, 0, size, 1);
		post(pair);
		finish(pair);
	}
	for (size_t i = 0; pairs->work == REQUEST && i < WARM_UP_REQUESTS; i++) {
		payload_renew(pairs->payload, 0, size, 1);
		step_once(*pairs);
	}
	start_counting();
	for (size_t i = 0; i < count; i++) {
		payload_renew(pairs->payload, 0, size, 1);
		polls += step_once(pairs[i % peers]);
	}

	struct figure row[] = {
		{"bytes", 0, (double)size},
		{"messages", 0, (double)count},
		{"polls_each", 2, (double)polls / (double)count},
	};

	report_row(&bench->report, row, COUNT(row));
}

static void introduce(struct pair *pair)
{
	struct name name = node_name(pair->sender);

	pair->source = node_insert(pair->receiver, &name);
	name = node_name(pair->receiver);
	pair->destination = node_insert(pair->sender, &name);
	pair->sender->companion = pair->receiver;
}

/* The first sender is the rank's own node, and the others share its domain. */
static void step(struct bench *bench, enum work work)
{
	struct payload *payload = &bench->payload;
	size_t peers = bench->plan->peers;
	struct node receiver, *others = allocate(peers, sizeof(*others));
	struct pair *pairs = allocate(peers, sizeof(*pairs));

	node_open(&receiver, bench->node.info, &bench->team, 1);
	struct remote remote =
		node_offer_memory(&receiver, payload->memory, payload->lanes * payload->lane_size);
	for (size_t i = 0; i < peers; i++) {
		if (i)
			node_open_beside(&others[i], &bench->node, 1);
		pairs[i] = (struct pair){
			i ? &others[i] : &bench->node, &receiver, 0, 0, payload, work, remote};
		introduce(&pairs[i]);
	}
	for (size_t i = 0; i < bench->plan->sizes.length; i++)
		step_messages(bench, pairs, bench->plan->sizes.items[i]);
	bench->node.companion = NULL;
	node_close(&receiver);
	for (size_t i = 1; i < peers; i++)
		node_close(&others[i]);
	free(others);
	free(pairs);
}

void test_step(struct bench *bench)
{
	step(bench, MESSAGE);
}

void test_step_read(struct bench *bench)
{
	step(bench, READ);
}

void test_step_rpc(struct bench *bench)
{
	step(bench, REQUEST);
}
