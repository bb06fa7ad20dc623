/* SPDX-License-Identifier: BSD-2-Clause */
/* A program that makes no call holds up nobody. Its node is paused, so only its agent runs. */
#include <stdio.h>

#include "hosts.h"

HOSTS_SUITE(computing);

#define FIRST_PORT 7500
#define MOST_RANKS 33

static struct node ranks[MOST_RANKS];
static struct window windows[MOST_RANKS];

static const char *port_at(size_t place)
{
	static char ports[MOST_RANKS][8];

	snprintf(ports[place], sizeof(*ports), "%zu", FIRST_PORT + place);
	return ports[place];
}

static struct node *open_at(struct node *node, size_t place)
{
	open_node(node, (struct options){.port = port_at(place),
					 .caps = ONE_SIDED_CAPS,
					 .mr_mode = PROVIDER_KEYS});
	node->peer = other_host_at(node, port_at(0));
	return node;
}

/* Host 0 has the hub, which is node a, and host 1 has the ranks. The first ones meet the hub. */
static void open_star(const char *cap, size_t count, size_t meeting)
{
	setenv("FI_WEFT_MAX_CONNECTIONS", cap, 1);
	setenv("FI_WEFT_TIMEOUT", "30s", 1);
	if (!this_host())
		open_at(&a, 0);
	for (size_t i = 0; i < count; i++)
		if (this_host())
			open_at(&ranks[i], i);
		else if (i)
			EXPECT_RESULT(other_host_at(&a, port_at(i)), i);
	meet("open");
	for (size_t i = 0; i < meeting; i++) {
		a.peer = i;
		swap_messages(this_host() ? &ranks[i] : &a, 8);
	}
}

static void pause_ranks(size_t count)
{
	for (size_t i = 0; i < count; i++)
		ranks[i].paused = true;
	meet("paused");
}

static void finish(void)
{
	meet("done");
	cr_assert(this_host() || !stats_of(a.ep).connection_errors);
	meet("checked");
}

Test(computing, targets_that_make_no_call_are_parked_and_written_to_in_turn)
{
	const size_t count = 8;

	open_star("2", count, count);
	for (size_t i = 0; i < count; i++) {
		a.peer = i;
		windows[i] = swap_windows(this_host() ? &ranks[i] : &a, SHORT_LENGTH, port_at(i));
	}
	pause_ranks(count);
	for (unsigned turn = 0; !this_host() && turn < 3 * count; turn++) {
		a.peer = turn % count;
		post_rma(patterned(SHORT_LENGTH, turn), SHORT_LENGTH, windows[a.peer], 0, FI_WRITE);
		expect_entry(a.tx);
	}
	cr_assert(this_host() || stats_of(a.ep).reconnections >= count);
	finish();
	for (unsigned i = 0; this_host() && i < count; i++)
		expect_pattern(windows[i].bytes, SHORT_LENGTH, 2 * count + i);
}

Test(computing, peers_that_make_no_call_keep_no_place_from_one_that_does)
{
	const size_t computing = MOST_RANKS - 1;

	open_star("8", MOST_RANKS, 0);
	pause_ranks(computing);
	for (size_t i = 0; !this_host() && i < MOST_RANKS; i++)
		OK(fi_send(a.ep, NULL, 0, NULL, i, NULL));
	if (this_host()) {
		OK(fi_recv(ranks[computing].ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
		expect_entry(ranks[computing].rx);
	} else {
		expect_entries(a.tx, MOST_RANKS);
	}
	finish();
	for (size_t i = 0; this_host() && i < computing; i++) {
		OK(fi_recv(ranks[i].ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
		expect_entry(ranks[i].rx);
	}
}

#define WRITERS 8
#define CALLERS 12
#define WRITES 4

static void write_and_compute(struct node *writer, struct window window)
{
	for (size_t i = 0; i < WRITES; i++)
		OK(fi_write(writer->ep, patterned(8, 1), 8, NULL, writer->peer,
			    window.address + 8 * i, window.key, NULL));
	writer->paused = true;
}

Test(computing, parking_fails_no_write_of_a_rank_that_has_yet_to_poll_for_it)
{
	open_star("8", WRITERS + CALLERS, WRITERS);
	for (size_t i = 0; i < WRITERS; i++) {
		a.peer = i;
		windows[i] = swap_windows(this_host() ? &ranks[i] : &a, SHORT_LENGTH, port_at(i));
	}
	for (size_t i = 0; this_host() && i < WRITERS; i++)
		write_and_compute(&ranks[i], windows[i]);
	for (size_t i = WRITERS; i < WRITERS + CALLERS; i++) {
		a.peer = i;
		swap_messages(this_host() ? &ranks[i] : &a, 8);
	}
	drive_for_ms(3000);
	for (size_t i = 0; this_host() && i < WRITERS; i++)
		expect_entries(ranks[i].tx, WRITES);
	finish();
}

static void open_one_each(void)
{
	setenv("FI_WEFT_TIMEOUT", "20s", 1);
	open_at(&a, 0);
	meet("open");
	swap_messages(&a, 8);
	*windows = swap_windows(&a, SHORT_LENGTH, "window");
	meet("ready");
}

static void wait_out_a_break(void)
{
	AWAIT(this_host() || LOGGED("reconnecting"));
	meet("broken");
	mend_network();
}

static void expect_empty_message(void)
{
	OK(fi_recv(a.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	expect_entry(a.rx);
}

Test(computing, an_inject_arrives_after_an_outage_although_its_sender_makes_no_call,
     .fini = mend_network)
{
	open_one_each();
	cut_network();
	a.paused = !this_host();
	if (!this_host())
		OK(fi_inject(a.ep, NULL, 0, a.peer));
	wait_out_a_break();
	if (this_host())
		expect_empty_message();
	finish();
}

Test(computing, a_read_ends_after_an_outage_although_its_target_makes_no_call, .fini = mend_network)
{
	char *in = blank(SHORT_LENGTH);

	open_one_each();
	fill(windows->bytes, SHORT_LENGTH, 5);
	cut_network();
	a.paused = this_host();
	if (!this_host())
		post_rma(in, SHORT_LENGTH, *windows, 0, FI_READ);
	wait_out_a_break();
	if (!this_host()) {
		expect_entry(a.tx);
		expect_pattern(in, SHORT_LENGTH, 5);
	}
	finish();
}

Test(computing, a_sender_may_close_after_an_outage_although_its_receiver_makes_no_call,
     .fini = mend_network)
{
	open_one_each();
	cut_network();
	a.paused = this_host();
	if (!this_host()) {
		OK(fi_send(a.ep, NULL, 0, NULL, a.peer, NULL));
		expect_entry(a.tx);
	}
	wait_out_a_break();
	if (!this_host())
		close_node(&a);
	meet("closed");
	if (this_host())
		expect_empty_message();
	cr_assert(!LOGGED("FI_WEFT_LINGER"));
	meet("done");
}

static uint64_t traffic_so_far(void)
{
	return over_tcp() ? tcp_segments() : device_packets();
}

Test(computing, the_agent_of_an_idle_job_sleeps_and_sends_nothing)
{
	pid_t agent = 0;

	open_one_each();
	a.paused = true;
	EXPECT_RESULT(threads_named("weft-agent", &agent), 1);
	/* On iWARP, the next beat confirms the last sends. */
	drive_for_ms(on_soft_iwarp() ? 11000 : 1000);
	uint64_t packets = traffic_so_far();
	AWAIT(stays_asleep(agent));
	drive_for_ms(6000);
	EXPECT_RESULT(traffic_so_far(), packets);
	finish();
}
