/* SPDX-License-Identifier: BSD-2-Clause */
/* More peers than an endpoint may have queue pairs. The strict device counts those. */
#include <stdio.h>

#include "../support/remote.h"
#include "../support/rounds.h"
#include "../support/strict.h"

SUITE(parking);

#define CAP 4
#define MOST_RANKS 32

static struct node ranks[MOST_RANKS];

static void open_ranks(size_t count)
{
	setenv("FI_WEFT_MAX_CONNECTIONS", "4", 1);
	for (size_t i = 0; i < count; i++)
		open_node(&ranks[i], (struct options){.caps = REMOTE_CAPS});
	for (size_t i = 0; i < count * count; i++)
		EXPECT_RESULT(introduce(&ranks[i / count], &ranks[i % count]), i % count);
}

static void all_to_all(size_t count, size_t length)
{
	char *out = blank(count * count * length), *in = blank(count * count * length);

	for (size_t i = 0; i < count * count; i++) {
		size_t from = i / count, to = (from + i) % count;

		fill(out + i * length, length, (unsigned)i);
		OK(fi_recv(ranks[to].ep, in + i * length, length, NULL, from, NULL));
		OK(fi_send(ranks[from].ep, out + i * length, length, NULL, to, NULL));
	}
	for (size_t i = 0; i < count; i++) {
		for (size_t j = 0; j < count; j++) {
			expect_entry(ranks[i].tx);
			expect_entry(ranks[i].rx);
		}
	}
	cr_assert_arr_eq(in, out, count * count * length);
	for (size_t i = 0; i < count; i++)
		expect_connections_by_transport(ranks[i].ep, 1, count - 1);
}

static uint64_t reconnections(size_t count)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < count; i++)
		sum += stats_of(ranks[i].ep).reconnections;
	return sum;
}

static void expect_few_queue_pairs(size_t count)
{
	printf("parking: %zu ranks, at most %zu queue pairs, %u reconnections\n", count,
	       STRICT(peak_connections)(), (unsigned)reconnections(count) / 2);
	fflush(stdout);
	cr_assert_leq(STRICT(peak_connections)(), 2 * CAP);
	AWAIT(STRICT(connections)() <= CAP);
}

/* On iWARP, each probe takes a queue pair. */
Test(parking, asking_whether_stopped_peers_live_keeps_within_twice_the_cap)
{
	const size_t count = 8;

	as_if_stopped();
	setenv("FI_WEFT_TIMEOUT", "1s", 1);
	open_ranks(count);
	for (size_t i = 1; i < count; i++) {
		ranks[i].paused = true;
		OK(fi_send(ranks->ep, NULL, 0, NULL, i, NULL));
	}
	drive_for_ms(2000);
	for (size_t i = 1; i < count; i++)
		ranks[i].paused = false;
	expect_entries(ranks->tx, count - 1);
	expect_few_queue_pairs(count);
}

Test(parking, an_all_to_all_of_short_and_long_messages_keeps_within_twice_the_cap)
{
	const size_t count = 10;

	open_ranks(count);
	all_to_all(count, 8);
	all_to_all(count, LONG_LENGTH);
	cr_assert(reconnections(count));
	expect_few_queue_pairs(count);
}

Test(parking, among_32_ranks_too)
{
	open_ranks(MOST_RANKS);
	all_to_all(MOST_RANKS, KIB);
	all_to_all(MOST_RANKS, KIB);
	expect_few_queue_pairs(MOST_RANKS);
}

Test(parking, peers_that_fit_under_the_cap_never_reconnect)
{
	open_ranks(CAP + 1);
	all_to_all(CAP + 1, 8);
	all_to_all(CAP + 1, LONG_LENGTH);
	EXPECT_RESULT(reconnections(CAP + 1), 0);
}

static void visit(size_t peer)
{
	ranks->peer = peer;
	await_arrival(ranks, &ranks[peer]);
}

Test(parking, the_lane_that_has_been_idle_longest_goes)
{
	static const size_t visits[] = {1, 2, 3, 4, 1, 5};

	/* A peer's keepalive would count as a use. */
	setenv("FI_WEFT_TIMEOUT", "0", 1);
	open_ranks(CAP + 2);
	for (size_t i = 0; i < COUNT(visits); i++)
		visit(visits[i]);
	AWAIT(STRICT(connections)() == CAP);
	for (size_t peer = 1; peer <= CAP + 1; peer += peer == 1 ? 2 : 1)
		visit(peer);
	EXPECT_RESULT(stats_of(ranks->ep).reconnections, 0);
	visit(2);
	EXPECT_RESULT(stats_of(ranks->ep).reconnections, 1);
}

Test(parking, a_peer_without_a_lane_costs_at_most_1_kib)
{
	const size_t count = 16;
	uint64_t before = 0;

	open_ranks(count);
	for (size_t peer = 1; peer < count; peer++) {
		visit(peer);
		AWAIT(STRICT(connections)() <= CAP);
		if (peer == CAP + 1)
			before = stats_of(ranks->ep).pool_bytes_in_use;
	}
	uint64_t each = (stats_of(ranks->ep).pool_bytes_in_use - before) / (count - CAP - 2);
	printf("parking: %u bytes for each peer\n", (unsigned)each);
	fflush(stdout);
	cr_assert(each && each <= KIB);
}

Test(parking, peers_that_do_not_poll_keep_no_place_from_one_that_does)
{
	const size_t count = 2 * CAP + 2;

	open_ranks(count);
	for (size_t peer = 1; peer < count - 1; peer++) {
		if (peer <= CAP)
			visit(peer);
		ranks[peer].paused = true;
		OK(fi_inject(ranks->ep, &peer, sizeof(peer), peer));
	}
	visit(count - 1);
	for (size_t peer = 1, in; peer < count - 1; peer++) {
		ranks[peer].paused = false;
		OK(fi_recv(ranks[peer].ep, &in, sizeof(in), NULL, 0, NULL));
		expect_entry(ranks[peer].rx);
		cr_assert_eq(in, peer);
	}
	expect_connections(ranks->ep, count - 1);
}

Test(parking, no_kind_of_operation_notices_it)
{
	static struct node rival;
	struct traffic of_a, of_b;

	setenv("FI_WEFT_MAX_CONNECTIONS", "1", 1);
	open_route(RDM_PROVIDER_KEYS, (struct options){0});
	open_node(&rival, (struct options){0});
	rival.peer = introduce(&rival, &a);
	offer_traffic(&of_a, &a);
	offer_traffic(&of_b, &b);
	accept_traffic(&of_a);
	accept_traffic(&of_b);
	while (stats_of(b.ep).reconnections < 5) {
		OK(fi_tinject(rival.ep, NULL, 0, rival.peer, 1));
		start_round(&of_a, false);
		start_round(&of_b, false);
		finish_round(&of_a);
		finish_round(&of_b);
	}
	expect_connections(b.ep, 1);
}
