/* SPDX-License-Identifier: BSD-2-Clause */
/* A sender closes while its receiver reads nothing. */
#include <sys/socket.h>

#include "sockets.h"

SUITE(tcp_closing);

/* So many messages of 4 KiB earn their sender the largest window. */
#define WARM_UP 300

static void send_numbered(size_t length, unsigned number)
{
	static char out[64 * KIB];

	fill(out, length, number);
	OK(fi_send(a.ep, out, length, NULL, a.peer, NULL));
}

static void receive_numbered(size_t length, unsigned number)
{
	static char in[64 * KIB];

	OK(fi_recv(b.ep, in, length, NULL, FI_ADDR_UNSPEC, NULL));
	expect_entry(b.rx);
	expect_pattern(in, length, number);
}

/* One message at a time gives the kernel no reason to enlarge its buffers. */
static void earn_credit_and_stop_receiver(void)
{
	as_if_stopped();
	open_pair((struct options){0});
	for (unsigned i = 0; i < WARM_UP; i++) {
		send_numbered(4 * KIB, i);
		receive_numbered(4 * KIB, i);
		expect_entry(a.tx);
	}
	b.paused = true;
}

/* Returns how many have completed. */
static unsigned send_until_held_back(size_t length)
{
	for (unsigned completed = 0;; completed++) {
		struct fi_cq_tagged_entry entry;
		uint64_t deadline = now_ms() + 100;

		send_numbered(length, completed);
		while (fi_cq_read(a.tx, &entry, 1) != 1)
			if (now_ms() > deadline)
				return completed;
	}
}

Test(tcp_closing, all_that_has_completed_reaches_a_receiver_that_was_stopped)
{
	static const size_t lengths[] = {8, 300, 4 * KIB - 120, 30 * KIB};

	for (size_t i = 0; i < COUNT(lengths); i++) {
		earn_credit_and_stop_receiver();
		unsigned completed = send_until_held_back(lengths[i]);
		close_node(&a);
		b.paused = false;
		for (unsigned number = 0; number < completed; number++)
			receive_numbered(lengths[i], number);
		close_all();
	}
	EXPECT_RESULT(LOGGED("closing before its peers"), 0);
}

/* As on a host whose net.ipv4.tcp_rmem is small. */
static void shrink_receive_buffers(void)
{
	int sockets[MOST_SOCKETS];

	for (size_t i = list_sockets(sockets); i--;)
		OK(setsockopt(sockets[i], SOL_SOCKET, SO_RCVBUF, &(int){16 * KIB}, sizeof(int)));
}

Test(tcp_closing, what_the_receivers_kernel_has_no_room_for_is_reported_at_any_log_level)
{
	setenv("FI_WEFT_LINGER", "100ms", 1);
	earn_credit_and_stop_receiver();
	shrink_receive_buffers();
	use_default_log_level();
	for (unsigned i = 0; i < 7; i++) {
		send_numbered(30 * KIB, i);
		expect_entry(a.tx);
	}
	close_node(&a);
	EXPECT_RESULT(LOGGED("closing before its peers"), 1);
}
