/* SPDX-License-Identifier: BSD-2-Clause */
/* Flow control, and threads. */
#include <pthread.h>

#include "../support/harness.h"

SUITE(flow);

Test(flow, a_flood_is_held_back_within_the_budget_and_loses_nothing)
{
	enum {
		SIZE = 1900,
		BUDGET = 1 << 20
	};
	static struct node c;
	char *out = blank(SIZE), *in = blank(SIZE);
	uint64_t accepted = 0, kept;

	setenv("FI_WEFT_UNEXPECTED_LIMIT", "1M", 1);
	open_pair((struct options){.counters = true, .selective = true});
	for (int refusals = 0; refusals < 20;) {
		fill(out, SIZE, (unsigned)accepted);
		if (fi_tinject(a.ep, out, SIZE, a.peer, accepted) == -FI_EAGAIN) {
			refusals++;
			drive_for_ms(20);
		} else {
			accepted++;
			refusals = 0;
		}
		cr_assert_lt(accepted, 10000, "the sender is never held back");
	}
	/* An inject is counted when its bytes have left the sender. */
	kept = fi_cntr_read(a.sent);
	cr_assert(kept * SIZE <= BUDGET && kept * SIZE >= BUDGET / 2,
		  "the receiver holds %lu messages", kept);

	open_node(&c, (struct options){0});
	c.peer = introduce(&c, &b);
	await_arrival(&c, &b);
	OK(fi_cntr_set(b.received, 0));
	for (uint64_t tag = accepted; tag--;) {
		OK(fi_trecv(b.ep, in, SIZE, NULL, FI_ADDR_UNSPEC, tag, 0, NULL));
		AWAIT(fi_cntr_read(b.received) == accepted - tag);
		expect_pattern(in, SIZE, (unsigned)tag);
	}

	/* With the budget free again, messages are soon taken without a receive. */
	OK(fi_tinject(a.ep, out, SIZE, a.peer, 1));
	await_arrival(&a, &b);
	drive_for_ms(100);
	kept = fi_cntr_read(a.sent);
	OK(fi_tinject(a.ep, out, SIZE, a.peer, 2));
	cr_assert_eq(fi_cntr_read(a.sent), kept + 1);
	OK(fi_trecv(b.ep, in, SIZE, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
	drive_for_ms(100);
}

#define SHORT_MESSAGES ((size_t)100000)

/* In batches, so that the sender, which is in this process too, queues little. */
static void send_unexpected_messages(void)
{
	for (uint64_t i = 1; i <= SHORT_MESSAGES; i++) {
		OK(fi_tsendmsg(a.ep,
			       &(struct fi_msg_tagged){.msg_iov = &(struct iovec){&i, sizeof(i)},
						       .iov_count = 1,
						       .addr = a.peer,
						       .tag = i},
			       FI_INJECT | FI_MORE));
		if (i % 200 == 0)
			await_arrival(&a, &b);
	}
}

#if SANITIZED
Test(flow, a_hundred_thousand_unexpected_messages_hold_up_no_later_one)
{
	open_pair((struct options){.selective = true});
	send_unexpected_messages();
}
#else
/* weft's threads start when they are needed, and a default stack would count as 8 MiB of data. */
static void shrink_new_stacks(void)
{
	pthread_attr_t attributes;

	OK(pthread_attr_init(&attributes));
	OK(pthread_attr_setstacksize(&attributes, 512 * KIB));
	OK(pthread_setattr_default_np(&attributes));
	OK(pthread_attr_destroy(&attributes));
}

Test(flow, an_unexpected_short_message_costs_little)
{
	size_t memory;

	shrink_new_stacks();
	open_pair((struct options){.selective = true});
	memory = process_memory("VmData:");
	send_unexpected_messages();
	cr_assert_lt(process_memory("VmData:") - memory, 200 * SHORT_MESSAGES);
}
#endif

Test(flow, over_verbs_an_unexpected_short_message_pins_nothing)
{
	size_t pinned;

	open_pair((struct options){.selective = true});
	pinned = process_memory("VmPin:");
	send_unexpected_messages();
	cr_assert_lt(process_memory("VmPin:") - pinned, MIB);
}

Test(flow, senders_that_outrun_a_pausing_receiver_lose_nothing)
{
	enum {
		SENDERS = 3,
		MESSAGES = 400,
		SIZE = 1000
	};
	static struct node senders[SENDERS];
	char *in = blank(SIZE);

	open_node(&b, (struct options){0});
	for (int s = 0; s < SENDERS; s++) {
		/* Ends with and without a shared receive queue must get on. */
		setenv("FI_WEFT_VERBS_SHARED_QUEUE", s % 2 ? "no" : "yes", 1);
		open_node(&senders[s], (struct options){0});
		senders[s].peer = introduce(&senders[s], &b);
		await_arrival(&senders[s], &b);
	}
	b.paused = true;
	for (unsigned i = 0; i < SENDERS * MESSAGES; i++)
		OK(fi_tinject(senders[i % SENDERS].ep, patterned(SIZE, i), SIZE, 0, i % SENDERS));
	drive_for_ms(100);
	b.paused = false;
	for (unsigned i = 0; i < SENDERS * MESSAGES; i++) {
		OK(fi_trecv(b.ep, in, SIZE, NULL, FI_ADDR_UNSPEC, i % SENDERS, 0, NULL));
		expect_entry(b.rx);
		expect_pattern(in, SIZE, i);
	}
}

enum {
	THREADS = 4,
	ROUNDS = 150
};

/* Any thread may read any thread's completion, which it hands over through the context. */
static void await_flag(_Atomic bool *flag)
{
	struct fid_cq *queues[] = {a.tx, b.rx};
	struct fi_cq_tagged_entry entry;

	for (unsigned turn = 0; !*flag; turn++) {
		ssize_t count = fi_cq_read(queues[turn % 2], &entry, 1);

		cr_assert(count == 1 || count == -FI_EAGAIN);
		if (count == 1)
			*(_Atomic bool *)entry.op_context = true;
		else
			sched_yield();
	}
}

static void *exchange(void *tag)
{
	char *out = blank(40 * KIB), *in = blank(40 * KIB);

	for (unsigned round = 0; round < ROUNDS; round++) {
		size_t length = round % 10 ? round : 40 * KIB;
		_Atomic bool sent = false, received = false;

		fill(out, length, round);
		OK(fi_tsend(a.ep, out, length, NULL, a.peer, (uintptr_t)tag, (void *)&sent));
		OK(fi_trecv(b.ep, in, length, NULL, FI_ADDR_UNSPEC, (uintptr_t)tag, 0,
			    (void *)&received));
		await_flag(&sent);
		await_flag(&received);
		expect_pattern(in, length, round);
	}
	return NULL;
}

Test(flow, threads_share_an_endpoint_and_its_queues)
{
	pthread_t threads[THREADS];

	open_strangers((struct options){.threading = FI_THREAD_SAFE});
	for (size_t i = 0; i < THREADS; i++)
		OK(pthread_create(&threads[i], NULL, exchange, blank(1)));
	for (size_t i = 0; i < THREADS; i++)
		OK(pthread_join(threads[i], NULL));
}
