/* SPDX-License-Identifier: BSD-2-Clause */
/* Peers that are killed, at any moment, and those that take their place. */
#include <poll.h>
#include <signal.h>

#include "../support/ledger.h"
#include "../support/remote.h"

SUITE(death);

/* Node b is a bystander, whom no death may disturb. */
static struct remote open_victim(void)
{
	struct remote victim = fork_remote(NULL);

	open_strangers((struct options){.caps = REMOTE_CAPS});
	exchange_with_b(8);
	open_remote(&victim, NULL);
	exchange_with(&victim, 8);
	return victim;
}

/* Returns the error of the next entry, or 0. Which one a broken lane gives depends on timing. */
static int expect_end(struct fid_cq *cq, void *context)
{
	struct fi_cq_err_entry error = {0};
	struct fi_cq_tagged_entry entry;
	ssize_t count;

	AWAIT((count = fi_cq_read(cq, &entry, 1)) != -FI_EAGAIN);
	if (count != 1)
		EXPECT_RESULT(fi_cq_readerr(cq, &error, 0), 1);
	cr_assert_eq(count == 1 ? entry.op_context : error.op_context, context);
	return error.err;
}

static void expect_life_to_go_on(void)
{
	expect_tx_silence(&a);
	expect_rx_silence(&b, &a);
	exchange_with_b(100 * KIB);
}

Test(death, of_an_idle_peer_fails_receives_posted_before_and_after_it_and_new_sends)
{
	struct remote victim = open_victim();
	int before, after, anybody;

	OK(fi_trecv(a.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 1, 0, &anybody));
	OK(fi_trecv(a.ep, NULL, 0, NULL, victim.address, 1, 0, &before));
	kill_child(victim.child);
	cr_assert(expect_end(a.rx, &before));
	OK(fi_trecv(a.ep, NULL, 0, NULL, victim.address, 1, 0, &after));
	cr_assert(expect_end(a.rx, &after));
	OK(fi_tsend(a.ep, NULL, 0, NULL, victim.address, 1, &after));
	EXPECT_RESULT(expect_end(a.tx, &after), FI_ECONNREFUSED);
	expect_life_to_go_on();
	OK(fi_tinject(b.ep, NULL, 0, b.peer, 1));
	OK(expect_end(a.rx, &anybody));
}

static const struct child *doomed;

/* As if we were preempted just after the kernel had answered. */
static int poll_and_kill(struct pollfd *fds, nfds_t count, int timeout)
{
	int ready = poll(fds, count, timeout);

	if (doomed)
		kill_child(*doomed);
	doomed = NULL;
	return ready;
}

Test(death, over_shm_just_after_a_look_at_the_peer_fails_the_next_assured_send)
{
	as_if_stopped();
	struct remote victim = open_victim();
	struct fi_msg_tagged message = {&(struct iovec){0}, NULL, 1, victim.address, 1, 0, &a, 0};

	redirect("poll", poll_and_kill);
	doomed = &victim.child;
	for (int i = 0; i < 2; i++)
		OK(fi_tsendmsg(a.ep, &message, FI_TRANSMIT_COMPLETE | FI_COMPLETION));
	cr_assert(!doomed);
	OK(expect_end(a.tx, &a));
	cr_assert(expect_end(a.tx, &a));
}

static void kill_in_mid_rendezvous(void)
{
	const size_t length = 4 * MIB;
	struct remote victim = open_victim();
	char *in = blank(length);

	OK(fi_tsend(a.ep, blank(length), length, NULL, victim.address, 1, &victim));
	remote_send(&victim, name_of(&a.ep->fid), length, 2);
	remote_send(&victim, name_of(&a.ep->fid), 0, 3);
	OK(fi_trecv(a.ep, NULL, 0, NULL, victim.address, 3, 0, NULL));
	expect_entry(a.rx);
	stop_remote(&victim);
	OK(fi_trecv(a.ep, in, length, NULL, victim.address, 2, 0, in));
	drive_all();
	kill_child(victim.child);
	cr_assert(expect_end(a.tx, &victim));
	/* A direct copy needs no help from the sender, and may have won the race. */
	if (!expect_end(a.rx, in))
		expect_pattern(in, length, 2);
	expect_life_to_go_on();
}

Test(death, in_mid_rendezvous_ends_both_directions_exactly_once)
{
	kill_in_mid_rendezvous();
}

Test(death, in_mid_rendezvous_does_so_too_when_the_bytes_move_in_segments)
{
	setenv("FI_WEFT_SHM_DIRECT_COPY", "no", 1);
	setenv("FI_WEFT_VERBS_MAX_TRANSFER", "4KiB", 1);
	kill_in_mid_rendezvous();
}

/* A stopped target holds up only the reads that need its processor. */
Test(death, in_mid_read_fails_each_read_exactly_once)
{
	const size_t lengths[] = {8, SHORT_LENGTH, LONG_LENGTH, REMOTE_WINDOW_SIZE};

	setenv("FI_WEFT_VERBS_DIRECT_RMA", "no", 1);
	struct remote victim = open_victim();
	char *in = blank(REMOTE_WINDOW_SIZE);

	OK(fi_read(a.ep, in, LONG_LENGTH, NULL, victim.address, 0, victim.key, NULL));
	expect_entry(a.tx);
	expect_pattern(in, LONG_LENGTH, 0);
	stop_remote(&victim);
	for (size_t i = 0; i < COUNT(lengths); i++)
		OK(fi_read(a.ep, in, lengths[i], NULL, victim.address, 0, victim.key, in));
	expect_tx_silence(&a);
	kill_child(victim.child);
	for (size_t i = 0; i < COUNT(lengths); i++)
		cr_assert(expect_end(a.tx, in));
	expect_life_to_go_on();
}

Test(death, restarts_under_one_address_fail_old_work_and_take_new)
{
	struct remote lives[8];
	const unsigned count = over_verbs() ? 3 : COUNT(lives);
	char port[8] = "", in[KIB];

	for (unsigned i = 0; i < count; i++)
		lives[i] = fork_remote(NULL);
	open_strangers((struct options){.caps = REMOTE_CAPS});
	for (unsigned i = 0; i < count; i++) {
		struct remote *life = &lives[i];

		/* Every other time, the new one connects before we have noticed the death. */
		a.paused = i % 2;
		open_remote(life, port);
		port_of(life->name, port);
		remote_send(life, name_of(&a.ep->fid), sizeof(in), i);
		a.paused = false;
		if (i)
			cr_assert(expect_end(a.rx, life - 1));
		OK(fi_trecv(a.ep, in, sizeof(in), NULL, FI_ADDR_UNSPEC, i, 0, in));
		OK(expect_end(a.rx, in));
		expect_pattern(in, sizeof(in), i);
		exchange_with(life, 100 * KIB);
		exchange_with_b(8);
		OK(fi_trecv(a.ep, NULL, 0, NULL, life->address, count, 0, life));
		if (i % 3 == 0)
			remote_flood(life, name_of(&a.ep->fid), i);
		kill_child(life->child);
	}
}

static void read_dispositions(struct sigaction actions[NSIG], sigset_t *blocked)
{
	OK(sigprocmask(SIG_BLOCK, NULL, blocked));
	for (int number = 1; number < NSIG; number++)
		sigaction(number, NULL, &actions[number]);
}

Test(death, needs_no_signal_handler_so_dispositions_stay_as_they_were)
{
	static struct sigaction before[NSIG], after[NSIG];
	sigset_t blocked_before, blocked_after;

	read_dispositions(before, &blocked_before);
	open_strangers((struct options){.progress = FI_PROGRESS_AUTO});
	exchange_with_b(MIB);
	read_dispositions(after, &blocked_after);
	for (int number = 1; number < NSIG; number++)
		cr_assert(before[number].sa_handler == after[number].sa_handler &&
				  sigismember(&blocked_before, number) ==
					  sigismember(&blocked_after, number),
			  "the handling of signal %d has changed", number);
}
