/* SPDX-License-Identifier: BSD-2-Clause */
/* Peers that are alive, but stopped, busy, or sparing with their calls. None is a failure. */
#include <netinet/in.h>

#include "../support/ledger.h"
#include "../support/remote.h"

SUITE(delay);

#define TIMEOUT "500ms"
#define WELL_PAST_THE_TIMEOUT_MS 1100

static void expect_patience(void)
{
	drive_for_ms(WELL_PAST_THE_TIMEOUT_MS);
	expect_no_entry(a.tx);
	expect_no_entry(a.rx);
}

Test(delay, a_stopped_peer_is_awaited_past_the_timeout_at_first_contact_and_later)
{
	const size_t length = 100 * KIB;
	struct remote stopped;
	char *in = blank(length);

	setenv("FI_WEFT_TIMEOUT", TIMEOUT, 1);
	stopped = fork_remote(NULL);
	open_node(&a, (struct options){.caps = REMOTE_CAPS});
	open_remote(&stopped, NULL);
	for (unsigned round = 0; round < 2; round++) {
		stop_remote(&stopped);
		OK(fi_tsend(a.ep, patterned(length, round), length, NULL, stopped.address, round,
			    NULL));
		OK(fi_trecv(a.ep, in, length, NULL, stopped.address, round, 0, NULL));
		expect_patience();
		resume_remote(&stopped);
		remote_receive(&stopped, length, round);
		remote_send(&stopped, name_of(&a.ep->fid), length, round);
		expect_entry(a.tx);
		expect_entry(a.rx);
		expect_pattern(in, length, round);
	}
	expect_transport(a.ep);
	expect_connections(a.ep, 1);
	close_remote(&stopped);
}

static void send_while_stopped(struct remote *stopped)
{
	open_remote(stopped, NULL);
	stop_remote(stopped);
	OK(fi_tsend(a.ep, patterned(8, 0), 8, NULL, stopped->address, 0, NULL));
}

static void expect_late_delivery(struct remote *stopped)
{
	expect_no_entry(a.tx);
	resume_remote(stopped);
	remote_receive(stopped, 8, 0);
	expect_entry(a.tx);
	expect_transport(a.ep);
	close_remote(stopped);
}

/* While a connect is pending, keepalive probes the host by connecting to its port 0. */
static int (*real_resolve)(void *id, void *from, struct sockaddr_in *to, int timeout_ms);

static int lose_probes(void *id, void *from, struct sockaddr_in *to, int timeout_ms)
{
	return to->sin_port ? real_resolve(id, from, to, timeout_ms) : 0;
}

Test(delay, over_verbs_a_host_that_is_too_busy_for_probes_lives_while_its_other_endpoints_connect)
{
	struct remote stopped;

	setenv("FI_WEFT_TIMEOUT", "2s", 1);
	stopped = fork_remote(NULL);
	open_strangers((struct options){.caps = REMOTE_CAPS});
	real_resolve = redirect("rdma_resolve_addr", lose_probes);
	send_while_stopped(&stopped);
	for (uint64_t started = now_ms(); now_ms() - started < 3500; drive_for_ms(200)) {
		OK(fi_close(&b.ep->fid));
		open_endpoint(&b, NULL);
		await_arrival(&b, &a);
	}
	expect_late_delivery(&stopped);
}

Test(delay, a_peer_that_does_not_poll_is_awaited_past_the_timeout_with_its_lane_full)
{
	const unsigned count = 1000;

	setenv("FI_WEFT_TIMEOUT", TIMEOUT, 1);
	open_pair((struct options){0});
	b.paused = true;
	for (unsigned i = 0; i < count; i++)
		OK(fi_inject(a.ep, &i, sizeof(i), a.peer));
	expect_patience();
	b.paused = false;
	for (unsigned i = 0, number; i < count; i++) {
		OK(fi_recv(b.ep, &number, sizeof(number), NULL, FI_ADDR_UNSPEC, NULL));
		expect_entry(b.rx);
		cr_assert_eq(number, i);
	}
	expect_connections(a.ep, 1);
	expect_connections(b.ep, 1);
}

Test(delay, our_own_pause_in_mid_connect_is_held_against_nobody)
{
	setenv("FI_WEFT_TIMEOUT", TIMEOUT, 1);
	open_strangers((struct options){0});
	OK(fi_send(a.ep, NULL, 0, NULL, a.peer, NULL));
	a.paused = true;
	drive_for_ms(WELL_PAST_THE_TIMEOUT_MS);
	a.paused = false;
	expect_entry(a.tx);
	exchange_with_b(8);
	expect_connections(a.ep, 1);
	expect_connections(b.ep, 1);
}

Test(delay, a_sender_that_rarely_polls_awaits_a_peer_that_does_not_poll_at_all)
{
	setenv("FI_WEFT_TIMEOUT", TIMEOUT, 1);
	open_strangers((struct options){0});
	b.paused = true;
	OK(fi_send(a.ep, NULL, 0, NULL, a.peer, NULL));
	for (int polls = 0; polls < 8; polls++) {
		usleep(150000);
		drive_all();
	}
	b.paused = false;
	expect_entry(a.tx);
	expect_transport(a.ep);
}

static void read_no_entries(void)
{
	fi_cq_read(b.tx, NULL, 0);
}

static void read_a_counter(void)
{
	fi_cntr_read(b.sent);
}

static void read_from_a_target_that_only(void (*call)(void))
{
	struct fi_cq_tagged_entry entry;
	char *in = blank(LONG_LENGTH);
	struct fid_mr *mr;
	ssize_t count;

	open_strangers((struct options){.caps = REMOTE_CAPS, .counters = true});
	mr = register_memory(&b, patterned(LONG_LENGTH, 1), LONG_LENGTH, FI_REMOTE_READ);
	b.paused = true;
	OK(fi_read(a.ep, in, LONG_LENGTH, NULL, a.peer, 0, fi_mr_key(mr), NULL));
	AWAIT((call(), count = fi_cq_read(a.tx, &entry, 1)) != -FI_EAGAIN);
	EXPECT_RESULT(count, 1);
	expect_pattern(in, LONG_LENGTH, 1);
	expect_transport(a.ep);
	b.paused = false;
	expect_tx_silence(&a);
	close_all();
}

Test(delay, a_target_that_only_reads_a_counter_or_no_entries_serves_a_first_read)
{
	read_from_a_target_that_only(read_no_entries);
	read_from_a_target_that_only(read_a_counter);
}
