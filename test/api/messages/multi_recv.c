/* SPDX-License-Identifier: BSD-2-Clause */
/* Multi-receive buffers. */
#include "../support/harness.h"

SUITE(multi_recv);

static char *post_buffer(size_t size)
{
	char *buffer = blank(size);

	OK(fi_recvmsg(b.ep,
		      &(struct fi_msg){.msg_iov = &(struct iovec){buffer, size},
				       .iov_count = 1,
				       .addr = FI_ADDR_UNSPEC,
				       .context = buffer},
		      FI_MULTI_RECV));
	return buffer;
}

static void set_minimum(size_t minimum)
{
	size_t found = 0, length = sizeof(found);

	OK(fi_setopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum,
		     sizeof(minimum)));
	OK(fi_getopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &found, &length));
	cr_assert_eq(found, minimum);
}

static void send_numbered(size_t length, unsigned number)
{
	OK(fi_senddata(a.ep, patterned(length, number), length, NULL, number, a.peer, NULL));
}

static void expect_message_at(const char *place, size_t length)
{
	struct fi_cq_tagged_entry entry = expect_entry(b.rx);

	cr_assert(entry.flags & FI_RECV && !(entry.flags & FI_MULTI_RECV) && entry.buf == place &&
		  entry.len == length);
	expect_pattern(place, length, (unsigned)entry.data);
}

static void expect_release(const char *buffer)
{
	struct fi_cq_tagged_entry entry = expect_entry(b.rx);

	cr_assert(entry.flags == FI_MULTI_RECV && entry.op_context == buffer);
}

Test(multi_recv, messages_fill_a_buffer_down_to_the_minimum)
{
	FOR_RELIABLE_PAIRS() {
		char *first, *second;

		set_minimum(50);
		send_numbered(100, 1);
		await_arrival(&a, &b);
		first = post_buffer(240);
		second = post_buffer(240);
		send_numbered(100, 2);
		send_numbered(10, 3);
		expect_message_at(first, 100);
		expect_message_at(first + 100, 100);
		expect_release(first);
		expect_message_at(second, 10);
		OK(fi_cancel(&b.ep->fid, second));
		cr_assert(expect_error(b.rx, FI_ECANCELED).flags & FI_MULTI_RECV);
	}
}

Test(multi_recv, a_message_that_does_not_fit_moves_to_the_next_buffer)
{
	char *first, *second;

	open_pair((struct options){0});
	set_minimum(1);
	first = post_buffer(100);
	second = post_buffer(100);
	send_numbered(60, 1);
	send_numbered(150, 2);
	expect_message_at(first, 60);
	expect_release(first);
	cr_assert_eq(expect_error(b.rx, FI_ETRUNC).olen, 50);
	expect_pattern(second, 100, 2);
	expect_release(second);
}

Test(multi_recv, the_release_follows_a_long_message_that_ends_last)
{
	char *buffer;

	/* The long message then cannot move until its sender is driven. */
	setenv("FI_WEFT_SHM_DIRECT_COPY", "no", 1);
	open_pair((struct options){0});
	set_minimum(1);
	send_numbered(MIB, 1);
	send_numbered(8, 2);
	await_arrival(&a, &b);
	buffer = post_buffer(MIB + 8);
	expect_message_at(buffer + MIB, 8);
	expect_message_at(buffer, MIB);
	expect_release(buffer);
	expect_rx_silence(&a, &b);
}

Test(multi_recv, the_release_is_reported_even_when_messages_are_not)
{
	char *buffer;

	open_pair((struct options){.selective = true, .counters = true});
	buffer = post_buffer(128);
	send_numbered(64, 1);
	send_numbered(64, 2);
	expect_release(buffer);
	cr_assert_eq(fi_cntr_read(b.received), 2);
}
