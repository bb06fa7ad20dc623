/* SPDX-License-Identifier: BSD-2-Clause */
/* What messages that no receive has matched cost their receiver, inside an MPI and outside. */
#include "../support/harness.h"

SUITE(unmatched);

#define LIMIT MIB
#define MOST_RECORD_SIZE 96

/* What docs/memory.md allows under a limit this small. */
#define BOUND (LIMIT * 7 / 8 + 768 * KIB)

static const uint64_t word = 0x0123456789abcdef;

/* Nothing is reported of it, unless it fails. */
static ssize_t send_word(struct node *from, uint64_t tag, uint64_t flags)
{
	struct fi_msg_tagged message = {.msg_iov = &(struct iovec){(void *)&word, sizeof(word)},
					.iov_count = 1,
					.addr = from->peer,
					.tag = tag};

	return fi_tsendmsg(from->ep, &message, flags);
}

static void receive_word(uint64_t tag)
{
	uint64_t in = 0;
	struct fi_msg_tagged message = {.msg_iov = &(struct iovec){&in, sizeof(in)},
					.iov_count = 1,
					.addr = FI_ADDR_UNSPEC,
					.tag = tag};

	OK(fi_trecvmsg(b.ep, &message, FI_COMPLETION));
	expect_entry(b.rx);
	cr_assert_eq(in, word);
}

static void open_sender(struct node *sender)
{
	open_node(sender, (struct options){.selective = true, .counters = true});
	sender->peer = introduce(sender, &b);
}

/* Returns how many were accepted before all the senders were refused for a while. */
static size_t flood(struct node *senders, size_t count)
{
	size_t accepted = 0;

	for (uint64_t quiet_at = now_ms() + 500; now_ms() < quiet_at; drive_all()) {
		uint64_t held = stats_of(b.ep).unexpected_bytes;

		cr_assert_leq(held, BOUND);
		for (size_t i = 0; i < count; i++)
			for (int burst = 0; burst < 100 && !send_word(&senders[i], 1, 0); burst++) {
				accepted++;
				quiet_at = now_ms() + 500;
			}
	}
	return accepted;
}

Test(unmatched, the_limit_bounds_a_receiver_whatever_the_senders_own_and_nothing_is_lost)
{
	static struct node senders[8];
	size_t count = over_verbs() ? 3 : COUNT(senders);

	setenv("FI_WEFT_UNEXPECTED_LIMIT", "1M", 1);
	open_node(&b, (struct options){0});
	unsetenv("FI_WEFT_UNEXPECTED_LIMIT");
	for (size_t i = 0; i < count; i++)
		open_sender(&senders[i]);
	size_t accepted = flood(senders, count);
	struct fi_weft_stats stats = stats_of(b.ep);
	cr_assert(stats.unexpected_peak <= BOUND &&
		  stats.pool_bytes_in_use <= BOUND + 4 * MIB * over_verbs());

	/* A newcomer's message still reaches the receive that waits for it. */
	open_sender(&a);
	POST(send_word(&a, 2, 0));
	receive_word(2);
	while (accepted--)
		receive_word(1);
	OK(stats_of(b.ep).unexpected_bytes);
	expect_transport(b.ep);
}

/* Each leaves what it can behind, and a message that its receiver has only heard of. */
Test(unmatched, it_does_so_however_many_peers_have_come_and_gone)
{
	uint64_t most = 0;

	setenv("FI_WEFT_UNEXPECTED_LIMIT", "0", 1);
	setenv("FI_WEFT_LINGER", "0", 1);
	open_node(&b, (struct options){0});
	for (int client = 0; client < (over_verbs() ? 30 : 1500); client++) {
		uint64_t before = traffic_of(b.ep).received[FI_WEFT_RENDEZVOUS].messages;

		open_sender(&a);
		POST(fi_tsend(a.ep, blank(client < 30 ? 32 * KIB : 1), client < 30 ? 32 * KIB : 1,
			      NULL, a.peer, 1, NULL));
		POST(send_word(&a, 1, FI_MATCH_COMPLETE));
		AWAIT(traffic_of(b.ep).received[FI_WEFT_RENDEZVOUS].messages > before);
		close_node(&a);
		most = stats_of(b.ep).unexpected_peak;
		cr_assert_leq(most, 768 * KIB + 4 * KIB, "after %d clients", client);
	}
	cr_assert(over_verbs() || stats_of(b.ep).pool_bytes_in_use < MIB);
}

static void expect_small_records(size_t length, uint64_t flags)
{
	const size_t count = over_verbs() ? 20000 : 40000;
	struct fi_msg_tagged message = {.msg_iov = &(struct iovec){blank(length), length},
					.iov_count = 1};

	open_pair((struct options){.selective = true});
	message.addr = a.peer;
	/* The first of a peer's records also say where the data is. */
	for (size_t i = 0; i < 1024; i++)
		POST(fi_tsendmsg(a.ep, &message, flags));
	await_arrival(&a, &b);
	struct fi_weft_stats before = stats_of(b.ep);
	for (size_t i = 0; i < count; i++)
		POST(fi_tsendmsg(a.ep, &message, flags));
	await_arrival(&a, &b);
	struct fi_weft_stats after = stats_of(b.ep);
	uint64_t charged = after.unexpected_bytes - before.unexpected_bytes;
	cr_assert_leq(charged, count * MOST_RECORD_SIZE);
	cr_assert(over_verbs() || after.pool_bytes_in_use - before.pool_bytes_in_use <= charged);
	close_all();
}

Test(unmatched, a_message_that_stays_with_its_sender_costs_little_and_is_charged_that)
{
	setenv("FI_WEFT_LINGER", "0", 1);
	expect_small_records(8, FI_MATCH_COMPLETE);
	expect_small_records(100 * KIB, 0);
}

static void open_receiver_with_no_window_left(void)
{
	static struct node idle[3];

	setenv("FI_WEFT_UNEXPECTED_LIMIT", "1M", 1);
	open_node(&b, (struct options){0});
	for (size_t i = 0; i < COUNT(idle); i++) {
		open_sender(&idle[i]);
		await_arrival(&idle[i], &b);
	}
}

/* They are longer than the ration that so small a limit allows. */
static void expect_short_messages_to_be_taken(void)
{
	const size_t length = 1500;
	void *out = patterned(length, 1);

	for (uint64_t tag = 0; tag < 100; tag++)
		POST(fi_tsend(a.ep, out, length, NULL, a.peer, tag, NULL));
	AWAIT(fi_cntr_read(a.sent) == 100);
	EXPECT_RESULT(traffic_of(a.ep).sent[FI_WEFT_RENDEZVOUS].messages, 100);
	for (uint64_t tag = 100; tag--;) {
		void *in = blank(length);

		OK(fi_trecv(b.ep, in, length, NULL, FI_ADDR_UNSPEC, tag, 0, NULL));
		expect_entry(b.rx);
		expect_pattern(in, length, 1);
	}
}

Test(unmatched, a_peer_without_a_window_has_short_messages_taken_while_there_is_room)
{
	open_receiver_with_no_window_left();
	open_sender(&a);
	expect_short_messages_to_be_taken();
}

/* The caller's end is up first, so its credit may be read before the word that the lane is up. */
Test(unmatched, so_has_one_that_the_receiver_has_called)
{
	open_receiver_with_no_window_left();
	open_sender(&a);
	OK(fi_tinject(b.ep, NULL, 0, introduce(&b, &a), 1));
	a.paused = b.paused = true;
	AWAIT((fi_cq_read(a.rx, NULL, 0), usleep(50000), fi_cq_read(b.rx, NULL, 0),
	       traffic_of(b.ep).connections == 4));
	b.paused = false;
	drive_for_ms(200);
	a.paused = false;
	expect_short_messages_to_be_taken();
}

Test(unmatched, a_peer_without_a_window_sends_eagerly_to_a_receiver_that_keeps_up)
{
	open_receiver_with_no_window_left();
	open_sender(&a);
	for (uint64_t tag = 0; tag < 100; tag++) {
		POST(send_word(&a, tag, 0));
		receive_word(tag);
	}
	cr_assert_leq(traffic_of(a.ep).sent[FI_WEFT_RENDEZVOUS].messages, 2);
	expect_transport(b.ep);
}

Test(unmatched, over_shm_the_room_that_idle_peers_leave_goes_to_a_sender_that_waits)
{
	static struct node idle[2];

	setenv("FI_WEFT_UNEXPECTED_LIMIT", "1M", 1);
	open_node(&b, (struct options){0});
	unsetenv("FI_WEFT_UNEXPECTED_LIMIT");
	for (size_t i = 0; i < COUNT(idle); i++) {
		open_sender(&idle[i]);
		await_arrival(&idle[i], &b);
	}
	open_sender(&a);
	flood(&a, 1);
	uint64_t held = stats_of(b.ep).unexpected_bytes;
	for (size_t i = 0; i < COUNT(idle); i++)
		close_node(&idle[i]);
	AWAIT(stats_of(b.ep).unexpected_bytes > held);
}

/* Far more than the limit would let either side keep. */
static size_t start_sends_as_a_rank(size_t count)
{
	size_t accepted = 0;

	setenv("FI_WEFT_UNEXPECTED_LIMIT", "64K", 1);
	open_pair((struct options){.selective = true, .as_mpi = true});
	for (uint64_t quiet_at = now_ms() + 3000; accepted < count && now_ms() < quiet_at;
	     drive_all())
		while (accepted < count && !send_word(&a, 1, 0)) {
			accepted++;
			quiet_at = now_ms() + 3000;
		}
	return accepted;
}

Test(unmatched, no_number_of_them_keeps_a_later_message_from_an_mpi)
{
	size_t count = over_verbs() ? 15000 : 200000;

	EXPECT_RESULT(start_sends_as_a_rank(count), count);
	POST(send_word(&a, 2, 0));
	receive_word(2);
	for (size_t i = 0; i < (over_verbs() ? 1000 : count); i++)
		receive_word(1);
	cr_assert(LOGGED("quirk: ", "FI_WEFT_UNEXPECTED_LIMIT"));
}

Test(unmatched, over_shm_without_quirks_an_mpi_is_held_to_the_limit)
{
	setenv("FI_WEFT_QUIRKS", "no", 1);
	cr_assert_lt(start_sends_as_a_rank(200000), 10000);
	cr_assert_not(LOGGED("quirk: "));
}
