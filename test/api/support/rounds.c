/* SPDX-License-Identifier: BSD-2-Clause */
#include "rounds.h"

#define TAG 0x7aff
#define SLOT (40 * KIB)
#define COUNTER (2 * SLOT)

/* The first is injected. */
static const size_t lengths[TRAFFIC_MESSAGES] = {8, 200, 100 * KIB, 20 * KIB, 3000, 8};

void offer_traffic(struct traffic *traffic, struct node *node)
{
	struct window *own = &traffic->own;

	*traffic = (struct traffic){.node = node, .written = blank(SLOT), .read = blank(SLOT)};
	for (size_t i = 0; i < TRAFFIC_MESSAGES; i++) {
		traffic->out[i] = blank(lengths[i]);
		traffic->in[i] = blank(lengths[i]);
	}
	own->bytes = memset(blank(COUNTER + sizeof(uint64_t)), 0, COUNTER + sizeof(uint64_t));
	own->mr = register_memory(node, own->bytes, COUNTER + sizeof(uint64_t), READ_WRITE);
	own->address =
		node->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)own->bytes : 0;
	own->key = fi_mr_key(own->mr);
	OK(fi_tinject(node->ep, own, sizeof(*own), node->peer, TAG));
}

void accept_traffic(struct traffic *traffic)
{
	OK(fi_trecv(traffic->node->ep, &traffic->theirs, sizeof(traffic->theirs), NULL,
		    FI_ADDR_UNSPEC, TAG, 0, NULL));
	expect_entry(traffic->node->rx);
}

static unsigned seed_of(const struct traffic *traffic, size_t message)
{
	return traffic->round * TRAFFIC_MESSAGES + (unsigned)message;
}

static void start_messages(struct traffic *traffic)
{
	struct node *node = traffic->node;

	for (size_t i = 0; i < TRAFFIC_MESSAGES; i++) {
		fill(traffic->out[i], lengths[i], seed_of(traffic, i));
		OK(fi_trecv(node->ep, traffic->in[i], lengths[i], NULL, FI_ADDR_UNSPEC, TAG, 0,
			    NULL));
		OK(i ? fi_tsend(node->ep, traffic->out[i], lengths[i], NULL, node->peer, TAG, NULL)
		     : fi_tinject(node->ep, traffic->out[i], lengths[i], node->peer, TAG));
	}
}

/* Each round writes one of two slots, and reads the other back. */
void start_round(struct traffic *traffic, bool is_done)
{
	static const uint64_t one = 1;
	const struct window *theirs = &traffic->theirs;
	struct node *node = traffic->node;
	size_t slot = traffic->round % 2 * SLOT;

	fill(traffic->written, SLOT, traffic->round);
	OK(fi_write(node->ep, traffic->written, SLOT, NULL, node->peer, theirs->address + slot,
		    theirs->key, NULL));
	start_messages(traffic);
	OK(fi_read(node->ep, traffic->read, SLOT, NULL, node->peer, theirs->address + SLOT - slot,
		   theirs->key, NULL));
	OK(fi_fetch_atomic(node->ep, &one, 1, NULL, &traffic->fetched, NULL, node->peer,
			   theirs->address + COUNTER, theirs->key, FI_UINT64, FI_SUM, NULL));
	OK(fi_trecv(node->ep, &traffic->peer_is_done, sizeof(bool), NULL, FI_ADDR_UNSPEC, TAG, 0,
		    NULL));
	OK(fi_tinject(node->ep, &is_done, sizeof(is_done), node->peer, TAG));
}

bool finish_round(struct traffic *traffic)
{
	const size_t one_sided = 3;

	expect_entries(traffic->node->tx, TRAFFIC_MESSAGES - 1 + one_sided);
	expect_entries(traffic->node->rx, TRAFFIC_MESSAGES + 1);
	for (size_t i = 0; i < TRAFFIC_MESSAGES; i++)
		expect_pattern(traffic->in[i], lengths[i], seed_of(traffic, i));
	if (traffic->round)
		expect_pattern(traffic->read, SLOT, traffic->round - 1);
	EXPECT_RESULT(traffic->fetched, traffic->round);
	traffic->round++;
	return traffic->peer_is_done;
}

void expect_only_reconnections(void)
{
	await_arrival(&a, &b);
	await_arrival(&b, &a);
	cr_assert(stats_of(a.ep).reconnections && stats_of(b.ep).reconnections);
	expect_connections(a.ep, 1);
	expect_connections(b.ep, 1);
	expect_transport(a.ep);
}
