/* SPDX-License-Identifier: BSD-2-Clause */
/* Connections that are reset, parked or closed lose nothing. */
#include <sys/resource.h>

#include "../support/rounds.h"
#include "sockets.h"

SUITE(tcp_resets);

#define STRIPES 4

static void reset_any_socket(unsigned *seed)
{
	static int sockets[MOST_SOCKETS];
	size_t count = list_sockets(sockets);

	if (count)
		reset_socket(sockets[(size_t)rand_r(seed) % count]);
}

static void drive_a_little(unsigned *seed)
{
	for (int turns = rand_r(seed) % 12; turns; turns--)
		drive_all();
}

Test(tcp_resets, every_operation_takes_effect_once_and_in_order)
{
	struct traffic of_a, of_b;
	unsigned seed = 1;

	FOR_ROUTES_TO_B(0) {
		offer_traffic(&of_a, &a);
		offer_traffic(&of_b, &b);
		accept_traffic(&of_a);
		accept_traffic(&of_b);
		while (stats_of(a.ep).reconnections < 50 || !stats_of(a.ep).resent_packets) {
			start_round(&of_a, false);
			start_round(&of_b, false);
			drive_a_little(&seed);
			reset_any_socket(&seed);
			finish_round(&of_a);
			finish_round(&of_b);
		}
		expect_only_reconnections();
	}
}

static char *start_long_message(size_t length, unsigned pattern)
{
	static char *in, *out;

	in = in ? in : blank(length);
	out = out ? out : blank(length);
	fill(out, length, pattern);
	OK(fi_recv(b.ep, in, length, NULL, FI_ADDR_UNSPEC, NULL));
	POST(fi_send(a.ep, out, length, NULL, a.peer, NULL));
	return in;
}

static void finish_long_message(const char *in, size_t length, unsigned pattern)
{
	expect_entry(b.rx);
	expect_entry(a.tx);
	expect_pattern(in, length, pattern);
}

Test(tcp_resets, a_long_message_is_striped_and_outlives_any_of_its_sockets)
{
	const size_t length = 9 * MIB + 5;
	unsigned seed = 1, pattern = 0;

	open_pair((struct options){0});
	while (stats_of(a.ep).reconnections < 12) {
		AWAIT((pattern++,
		       finish_long_message(start_long_message(length, pattern), length, pattern),
		       list_sockets(NULL) == 2 * (1 + STRIPES)));
		const char *in = start_long_message(length, ++pattern);
		drive_a_little(&seed);
		reset_any_socket(&seed);
		finish_long_message(in, length, pattern);
	}
	expect_only_reconnections();
}

Test(tcp_resets, without_stripes_a_peer_takes_one_socket)
{
	setenv("FI_WEFT_TCP_STRIPES", "0", 1);
	open_pair((struct options){0});
	for (unsigned pattern = 0; pattern < 8; pattern++)
		finish_long_message(start_long_message(4 * MIB, pattern), 4 * MIB, pattern);
	EXPECT_RESULT(list_sockets(NULL), 2);
}

/* That is far more than the kernels hold, so the receiver's agent must take it. */
Test(tcp_resets, a_sender_may_close_although_the_receivers_buffers_are_full)
{
	char *out = blank(4 * KIB), *in = blank(4 * KIB);
	unsigned count = 0;

	setenv("FI_WEFT_LINGER", "50s", 1);
	open_pair((struct options){0});
	b.paused = true;
	for (fill(out, 4 * KIB, 0); !fi_inject(a.ep, out, 4 * KIB, a.peer);)
		fill(out, 4 * KIB, ++count);
	close_node(&a);
	EXPECT_RESULT(LOGGED("closing before its peers"), 0);
	b.paused = false;
	for (unsigned i = 0; i < count; i++) {
		OK(fi_recv(b.ep, in, 4 * KIB, NULL, FI_ADDR_UNSPEC, NULL));
		expect_entry(b.rx);
		expect_pattern(in, 4 * KIB, i);
	}
}

#define CROWD 24
#define DESCRIPTOR_LIMIT 32
#define DEFAULT_CAP (DESCRIPTOR_LIMIT / 4)

Test(tcp_resets, the_cap_on_connections_follows_the_limit_on_descriptors)
{
	static struct node peers[CROWD];
	struct rlimit limit;

	OK(getrlimit(RLIMIT_NOFILE, &limit));
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTOR_LIMIT, limit.rlim_max}));
	open_node(&a, (struct options){0});
	OK(setrlimit(RLIMIT_NOFILE, &limit));
	for (size_t i = 0; i < 2 * CROWD; i++) {
		if (i < CROWD)
			open_node(&peers[i], (struct options){0});
		a.peer = introduce(&a, &peers[i % CROWD]);
		await_arrival(&a, &peers[i % CROWD]);
	}
	AWAIT(list_sockets(NULL) <= 2 * DEFAULT_CAP);
	cr_assert(stats_of(a.ep).reconnections);
	expect_connections(a.ep, CROWD);
}
