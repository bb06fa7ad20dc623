/* SPDX-License-Identifier: BSD-2-Clause */
/* Losses that only the strict device can bring about. Host 0 sends, and host 1 receives. */
#include "../api/support/strict.h"
#include "hosts.h"

HOSTS_SUITE(loss);

#define PORT "7600"
#define TWO_SEGMENTS 12000

static void open_ends(void)
{
	as_if_stopped();
	setenv("FI_WEFT_TIMEOUT", "2s", 1);
	open_node(&a, (struct options){.port = PORT});
	a.peer = other_host_at(&a, PORT);
	meet("open");
	/* This earns a window, so that both segments can leave at once. */
	for (int i = 0; i < 8; i++)
		swap_messages(&a, TWO_SEGMENTS);
}

static void send_half_a_message(void)
{
	meet("posted");
	STRICT(break_at)(2, WEFT_STRICT_BEFORE);
	OK(fi_send(a.ep, patterned(TWO_SEGMENTS, 1), TWO_SEGMENTS, NULL, a.peer, NULL));
	a.paused = true;
	meet("sent");
	cut_network();
	a.paused = false;
	expect_entry(a.tx);
	meet("failed");
	mend_network();
}

static void receive_it_twice(void)
{
	char *in = blank(TWO_SEGMENTS);

	OK(fi_recv(a.ep, in, TWO_SEGMENTS, NULL, FI_ADDR_UNSPEC, NULL));
	a.paused = true;
	meet("posted");
	meet("sent");
	cut_network();
	a.paused = false;
	expect_error(a.rx, FI_EHOSTUNREACH);
	expect_pattern(in, KIB, 1);
	wipe(in, TWO_SEGMENTS);
	meet("failed");
	mend_network();
	OK(fi_recv(a.ep, in, TWO_SEGMENTS, NULL, FI_ADDR_UNSPEC, NULL));
	EXPECT_RESULT(expect_entry(a.rx).len, TWO_SEGMENTS);
	expect_pattern(in, TWO_SEGMENTS, 1);
}

Test(loss, a_message_that_is_half_placed_at_expiry_goes_to_the_next_receive, .fini = mend_network)
{
	open_ends();
	if (this_host())
		receive_it_twice();
	else
		send_half_a_message();
	meet("done");
}

static void send_before_and_after(void)
{
	meet("paused");
	OK(fi_inject(a.ep, &(unsigned){0}, sizeof(unsigned), a.peer));
	expect_marker_next(a.ep, a.peer, a.tx, FI_TRANSMIT_COMPLETE);
	meet("acknowledged");
	cr_assert_null(expect_error(a.tx, FI_ECONNABORTED).op_context);
	OK(fi_inject(a.ep, &(unsigned){1}, sizeof(unsigned), a.peer));
}

static void lose_the_first(void)
{
	unsigned number;

	a.paused = true;
	meet("paused");
	meet("acknowledged");
	STRICT(raise)(WEFT_STRICT_CQ_ERROR);
	a.paused = false;
	OK(fi_recv(a.ep, &number, sizeof(number), NULL, FI_ADDR_UNSPEC, &number));
	cr_assert_null(expect_error(a.rx, FI_ECONNABORTED).op_context);
	expect_entry(a.rx);
	EXPECT_RESULT(number, 1);
}

Test(loss, a_completion_queue_that_loses_a_message_has_both_ends_told_before_the_next)
{
	open_ends();
	if (this_host())
		lose_the_first();
	else
		send_before_and_after();
	meet("done");
}

Test(loss, a_shared_receive_queue_that_fails_under_a_stream_loses_nothing)
{
	const unsigned count = 200;

	open_ends();
	for (unsigned i = 0, number; i < count; i++) {
		if (!this_host()) {
			OK(fi_inject(a.ep, &i, sizeof(i), a.peer));
			drive_for_ms(2);
			continue;
		}
		if (i == count / 4)
			STRICT(raise)(WEFT_STRICT_SRQ_ERROR);
		OK(fi_recv(a.ep, &number, sizeof(number), NULL, FI_ADDR_UNSPEC, NULL));
		expect_entry(a.rx);
		EXPECT_RESULT(number, i);
	}
	AWAIT(stats_of(a.ep).reconnections);
	meet("done");
}
