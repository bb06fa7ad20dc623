/* SPDX-License-Identifier: BSD-2-Clause */
/* A receiver that runs out of address space while messages keep coming. */
#include <sys/mman.h>
#include <sys/resource.h>

#include "../support/harness.h"

SUITE(shortage);

/* A sanitizer needs address space of its own. */
#if !SANITIZED

#define LENGTH (4 * KIB)

/* So many messages earn their sender the largest window, which is 2 MiB. */
#define WARM_UP 150

static size_t spare, count;

static void receive_under_limit(int socket)
{
	char *in = blank(LENGTH);
	uint64_t sent;

	open_node(&b, (struct options){0});
	for (size_t i = 0; i < WARM_UP; i++)
		OK(fi_trecv(b.ep, in, LENGTH, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
	meet_over(&b, socket);
	expect_entries(b.rx, WARM_UP);
	OK(setrlimit(RLIMIT_AS,
		     &(struct rlimit){process_memory("VmSize:") + spare, RLIM_INFINITY}));
	tell(socket, "", 1);
	hear(socket, &sent, sizeof(sent));
	for (uint64_t i = 0; i < sent; i++) {
		OK(fi_trecv(b.ep, in, LENGTH, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
		expect_entry(b.rx);
		expect_pattern(in, LENGTH, (unsigned)i % 7);
	}
	cr_assert(LOGGED("ulimit -v"), "the receiver was not told");
	EXPECT_RESULT(LOGGED("out of memory", "must wait"), spare < 4 * MIB);
	expect_transport(b.ep);
}

/* Posts all, and returns how many complete before the receiver holds the rest back. */
static uint64_t flood(struct child receiver)
{
	void *patterns[7];
	uint64_t completed;
	char ready;

	for (unsigned i = 0; i < COUNT(patterns); i++)
		patterns[i] = patterned(LENGTH, i);
	open_node(&a, (struct options){.counters = true, .selective = true});
	meet_over(&a, receiver.socket);
	for (size_t i = 0; i < WARM_UP; i++)
		OK(fi_tinject(a.ep, *patterns, LENGTH, a.peer, 0));
	hear(receiver.socket, &ready, 1);
	OK(fi_cntr_set(a.sent, 0));
	for (size_t i = 0; i < count; i++)
		POST(fi_tsend(a.ep, patterns[i % 7], LENGTH, NULL, a.peer, 1, NULL));
	do {
		completed = fi_cntr_read(a.sent);
		drive_for_ms(over_verbs() ? 500 : 100);
	} while (completed != fi_cntr_read(a.sent));
	cr_assert_lt(completed, count, "nothing held the sender back");
	return completed;
}

static void expect_all_to_arrive(void)
{
	struct child receiver = start_child(receive_under_limit);

	flood(receiver);
	tell(receiver.socket, &(uint64_t){count}, sizeof(uint64_t));
	await_child(receiver);
	AWAIT(fi_cntr_read(a.sent) + fi_cntr_readerr(a.sent) == count);
	EXPECT_RESULT(fi_cntr_readerr(a.sent), 0);
}

Test(shortage, holds_the_sender_back_and_loses_nothing)
{
	spare = over_verbs() ? 9 * MIB : 16 * MIB;
	count = over_verbs() ? 500 : 3000;
	expect_all_to_arrive();
}

Test(shortage, that_leaves_no_room_for_what_was_promised_stalls_the_lane)
{
	spare = 2 * MIB;
	count = 300;
	expect_all_to_arrive();
}

Test(shortage, over_verbs_stalls_a_lane_with_its_own_receive_queue_too)
{
	setenv("FI_WEFT_VERBS_SHARED_QUEUE", "no", 1);
	spare = 2 * MIB;
	count = 300;
	expect_all_to_arrive();
}

Test(shortage, loses_nothing_that_a_sender_completed_before_it_closed)
{
	spare = 2 * MIB;
	count = 300;
	struct child receiver = start_child(receive_under_limit);
	uint64_t completed = flood(receiver);
	close_node(&a);
	/* On a lane with its own receive queue, FIN waits for the receiver. No message does. */
	cr_assert(over_iwarp() || on_strict_profile("irdma") || !LOGGED("FI_WEFT_LINGER"),
		  "the close gave up, and left the rest to chance");
	tell(receiver.socket, &completed, sizeof(completed));
	await_child(receiver);
}

#define SENDERS 4
#define MESSAGES_EACH 8

static void receive_after_total_lack(int socket)
{
	char *in = blank(LENGTH), step;

	open_node(&b, (struct options){0});
	for (size_t i = 0; i < SENDERS; i++) {
		OK(fi_trecv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, SENDERS, 0, NULL));
		meet_over(&b, socket);
		expect_entry(b.rx);
	}
	OK(setrlimit(RLIMIT_AS, &(struct rlimit){process_memory("VmSize:"), RLIM_INFINITY}));
	tell(socket, "", 1);
	hear(socket, &step, 1);
	drive_for_ms(100);
	OK(setrlimit(RLIMIT_AS, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}));
	for (unsigned i = 0; i < SENDERS * MESSAGES_EACH; i++) {
		OK(fi_trecv(b.ep, in, LENGTH, NULL, FI_ADDR_UNSPEC, i % SENDERS, 0, NULL));
		expect_entry(b.rx);
		expect_pattern(in, LENGTH, i);
	}
	EXPECT_RESULT(stats_of(b.ep).connection_errors, 0);
}

/* A lane that stalls keeps the buffer that it has read into, so the others get none. */
Test(shortage, over_tcp_loses_nothing_that_it_had_no_room_to_read)
{
	static struct node senders[SENDERS];
	struct child receiver = start_child(receive_after_total_lack);
	char ready;

	for (struct node *sender = senders; sender < senders + SENDERS; sender++) {
		open_node(sender, (struct options){0});
		meet_over(sender, receiver.socket);
		OK(fi_tinject(sender->ep, NULL, 0, sender->peer, SENDERS));
	}
	hear(receiver.socket, &ready, 1);
	for (unsigned i = 0; i < SENDERS * MESSAGES_EACH; i++)
		OK(fi_tinject(senders[i % SENDERS].ep, patterned(LENGTH, i), LENGTH,
			      senders[i % SENDERS].peer, i % SENDERS));
	close_all();
	tell(receiver.socket, "", 1);
	await_child(receiver);
}

#endif
