/* SPDX-License-Identifier: BSD-2-Clause */
/* Blocking calls: they sleep, and they wake for everything. */
#include <poll.h>
#include <pthread.h>
#include <sys/resource.h>

#include "../support/harness.h"

SUITE(wait);

#define NAP_MS 300

static long context_switches(void)
{
	struct rusage usage;

	OK(getrusage(RUSAGE_THREAD, &usage));
	return usage.ru_nvcsw;
}

static pthread_t start_thread(void *(*body)(void *), void *argument)
{
	pthread_t thread;

	OK(pthread_create(&thread, NULL, body, argument));
	return thread;
}

static struct fi_cq_tagged_entry block_for_entry(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entry;

	EXPECT_RESULT(fi_cq_sread(cq, &entry, 1, NULL, PATIENCE_MS), 1);
	return entry;
}

static bool readable(struct fid *fid, int timeout)
{
	struct pollfd fd = {.events = POLLIN};

	OK(fi_control(fid, FI_GETWAIT, &fd.fd));
	return poll(&fd, 1, timeout) == 1;
}

/* As fi_poll(3) tells applications to. */
static void wait_natively(struct node *node, struct fid_cq *cq)
{
	struct fid *fid = node->wait_set ? &node->wait_set->fid : &cq->fid;
	struct fi_cq_tagged_entry entry;
	ssize_t count;

	while ((count = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN)
		if (!fi_trywait(node->fabric, &fid, 1))
			cr_assert(readable(fid, PATIENCE_MS), "a wake-up was lost");
	EXPECT_RESULT(count, 1);
}

/* A spinning call never gives up the processor, and a napping one does so again and again. */
Test(wait, an_idle_wait_sleeps_in_one_piece)
{
	struct fi_cq_tagged_entry entry;
	long before;

	open_pair((struct options){.wait = FI_WAIT_UNSPEC, .counters = true});
	EXPECT_RESULT(fi_cq_sread(a.rx, &entry, 1, NULL, 50), -FI_EAGAIN);
	before = context_switches();
	EXPECT_RESULT(fi_cq_sread(a.rx, &entry, 1, NULL, NAP_MS), -FI_EAGAIN);
	EXPECT_RESULT(fi_cntr_wait(a.received, 1, NAP_MS), -FI_ETIMEDOUT);
	cr_assert(context_switches() - before >= 2 && context_switches() - before < 20,
		  "%ld sleeps", context_switches() - before);
}

static void *send_long_message_late(void *buffer)
{
	usleep(100 * 1000);
	OK(fi_send(a.ep, buffer, MIB, NULL, a.peer, NULL));
	block_for_entry(a.tx);
	return NULL;
}

Test(wait, a_waiter_is_reached_by_a_new_peer)
{
	for (int way = 0; way < 4; way++) {
		const enum fi_wait_obj kinds[] = {FI_WAIT_UNSPEC, FI_WAIT_UNSPEC, FI_WAIT_FD,
						  FI_WAIT_SET};
		char *in = blank(MIB);
		pthread_t sender;

		open_strangers((struct options){.wait = kinds[way], .counters = true});
		OK(fi_recv(b.ep, in, MIB, NULL, FI_ADDR_UNSPEC, NULL));
		sender = start_thread(send_long_message_late, patterned(MIB, 1));
		if (way == 0)
			block_for_entry(b.rx);
		else if (way == 1)
			OK(fi_cntr_wait(b.received, 1, PATIENCE_MS));
		else if (way == 2)
			wait_natively(&b, b.rx);
		else
			OK(fi_wait(b.wait_set, PATIENCE_MS));
		expect_pattern(in, MIB, 1);
		OK(pthread_join(sender, NULL));
		close_all();
	}
}

enum {
	EXCHANGES = 300,
	BURST = 700
};

/* Some turns are bursts, which fill the lane and get it polled without the doorbell. */
static void take_turns(struct node *node, bool starts, unsigned seed)
{
	for (int turn = 0; turn < 2 * EXCHANGES; turn++) {
		int messages = turn % 101 == 100 ? BURST : 1;
		bool sending = (turn % 2 == 0) == starts;

		if (rand_r(&seed) % 4 == 0)
			usleep((unsigned)rand_r(&seed) % 200);
		for (int i = 0; i < messages; i++)
			OK(sending ? fi_send(node->ep, "ping", 4, NULL, node->peer, NULL)
				   : fi_recv(node->ep, blank(4), 4, NULL, FI_ADDR_UNSPEC, NULL));
		for (int i = 0; i < messages; i++) {
			if (starts)
				wait_natively(node, sending ? node->tx : node->rx);
			else
				block_for_entry(sending ? node->tx : node->rx);
		}
	}
}

static void answer_turns(int socket)
{
	open_node(&b, (struct options){.wait = FI_WAIT_UNSPEC});
	meet_over(&b, socket);
	take_turns(&b, false, 2);
}

Test(wait, no_wake_up_is_lost_between_processes)
{
	struct child child = start_child(answer_turns);

	open_node(&a, (struct options){.wait = FI_WAIT_FD});
	meet_over(&a, child.socket);
	take_turns(&a, true, 1);
	await_child(child);
}

Test(wait, the_descriptor_shows_local_completions_and_then_falls_quiet)
{
	struct fid *fid;
	enum fi_wait_obj kind;

	open_node(&a, (struct options){.wait = FI_WAIT_FD, .counters = true});
	fid = &a.rx->fid;
	OK(fi_control(fid, FI_GETWAITOBJ, &kind));
	cr_assert_eq(kind, FI_WAIT_FD);
	OK(fi_recv(a.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, fid));
	OK(fi_trywait(a.fabric, &fid, 1));
	cr_assert_not(readable(fid, 0));
	OK(fi_cancel(&a.ep->fid, fid));
	cr_assert(readable(fid, 0));
	EXPECT_RESULT(fi_trywait(a.fabric, &fid, 1), -FI_EAGAIN);
	expect_error(a.rx, FI_ECANCELED);
	OK(fi_trywait(a.fabric, &fid, 1));
	cr_assert_not(readable(fid, 0));
	OK(fi_cq_signal(a.rx));
	cr_assert(readable(fid, 0));

	fid = &a.sent->fid;
	OK(fi_trywait(a.fabric, &fid, 1));
	OK(fi_cntr_add(a.sent, 1));
	cr_assert(readable(fid, 0));
}

static void *block_until_signalled(void *cq)
{
	struct fi_cq_tagged_entry entry;

	EXPECT_RESULT(fi_cq_sread(cq, &entry, 1, NULL, -1), -FI_EAGAIN);
	return NULL;
}

Test(wait, a_signal_ends_a_read_whether_it_comes_before_or_during_it)
{
	pthread_t reader;

	open_node(&a, (struct options){.wait = FI_WAIT_UNSPEC});
	OK(fi_cq_signal(a.rx));
	block_until_signalled(a.rx);
	reader = start_thread(block_until_signalled, a.rx);
	usleep(50 * 1000);
	OK(fi_cq_signal(a.rx));
	OK(pthread_join(reader, NULL));
}

static void *await_count(void *threshold)
{
	OK(fi_cntr_wait(b.received, *(uint64_t *)threshold, PATIENCE_MS));
	return NULL;
}

Test(wait, threads_that_share_a_counter_each_wake_at_their_own_count)
{
	uint64_t thresholds[] = {1, 2, 3};
	pthread_t threads[COUNT(thresholds)];

	open_pair((struct options){
		.wait = FI_WAIT_UNSPEC, .counters = true, .threading = FI_THREAD_SAFE});
	for (size_t i = 0; i < COUNT(threads); i++)
		threads[i] = start_thread(await_count, &thresholds[i]);
	for (size_t i = 0; i < COUNT(threads); i++) {
		usleep(20 * 1000);
		OK(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
		OK(fi_inject(a.ep, NULL, 0, a.peer));
		OK(pthread_join(threads[i], NULL));
	}
}

Test(wait, without_a_wait_object_a_queue_refuses_to_block_and_a_counter_polls)
{
	struct fi_cq_tagged_entry entry;
	struct fid_cq *cq;
	int fd;

	open_domain(&a, (struct options){.counters = true});
	EXPECT_RESULT(fi_cq_sread(a.rx, &entry, 1, NULL, -1), -FI_EINVAL);
	EXPECT_RESULT(fi_cntr_wait(a.sent, 1, 5), -FI_ETIMEDOUT);
	EXPECT_RESULT(fi_control(&a.rx->fid, FI_GETWAIT, &fd), -FI_ENODATA);
	EXPECT_RESULT(fi_trywait(a.fabric, &(struct fid *){&a.rx->fid}, 1), -FI_EINVAL);
	EXPECT_RESULT(fi_cq_open(a.domain, &(struct fi_cq_attr){.wait_obj = FI_WAIT_MUTEX_COND},
				 &cq, NULL),
		      -FI_ENOSYS);
}

Test(wait, an_empty_wait_set_times_out)
{
	open_node(&a, (struct options){.wait = FI_WAIT_SET, .counters = true});
	EXPECT_RESULT(fi_wait(a.wait_set, 20), -FI_ETIMEDOUT);
	OK(fi_cntr_add(a.sent, 1));
	OK(fi_wait(a.wait_set, PATIENCE_MS));
}
