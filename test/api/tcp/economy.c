/* SPDX-License-Identifier: BSD-2-Clause */
/* What TCP costs, in system calls and in memory. */
#include "../support/ledger.h"
#include "../support/window.h"
#include "sockets.h"

SUITE(tcp_economy);

#define BURST 64
#define POLLS 10000

static void send_burst(void)
{
	for (unsigned i = 0; i < BURST; i++)
		OK(fi_inject(a.ep, &i, sizeof(i), a.peer));
}

static void receive_burst(void)
{
	for (unsigned i = 0, number; i < BURST; i++) {
		OK(fi_recv(b.ep, &number, sizeof(number), NULL, FI_ADDR_UNSPEC, NULL));
		expect_entry(b.rx);
		EXPECT_RESULT(number, i);
	}
}

Test(tcp_economy, a_lone_message_leaves_within_its_call)
{
	count_system_calls();
	open_pair((struct options){0});
	for (int i = 0; i < 100; i++) {
		drive_all();
		system_calls.sends = 0;
		OK(fi_inject(a.ep, NULL, 0, a.peer));
		EXPECT_RESULT(system_calls.sends, 1);
	}
}

/* A burst is told by time, so on a busy machine it may take several tries. */
static bool burst_takes_at_most(unsigned calls)
{
	system_calls = (struct system_calls){0};
	send_burst();
	unsigned sends = system_calls.sends;
	receive_burst();
	return sends <= calls;
}

Test(tcp_economy, a_burst_shares_a_system_call)
{
	count_system_calls();
	open_pair((struct options){0});
	AWAIT(burst_takes_at_most(2));
}

Test(tcp_economy, a_burst_arrives_although_its_sender_makes_no_further_call)
{
	count_system_calls();
	open_pair((struct options){0});
	a.paused = true;
	AWAIT(burst_takes_at_most(BURST / 2));
}

Test(tcp_economy, without_the_agent_nothing_is_held)
{
	as_if_stopped();
	open_pair((struct options){0});
	a.paused = true;
	for (int i = 0; i < 20; i++) {
		send_burst();
		receive_burst();
	}
}

#define LENT (64 * KIB)
#define LOANS 4

static unsigned copies;

static void *malloc_counting_copies(size_t size)
{
	copies += size == LENT;
	return malloc(size);
}

/* The answers to several reads share a call, and each must acknowledge the bytes that it ends. */
Test(tcp_economy, a_payload_that_the_peer_has_read_is_not_copied_for_a_replay)
{
	char *bytes = blank(LOANS * LENT);

	redirect("malloc", malloc_counting_copies);
	open_route(RDM_PROVIDER_KEYS, (struct options){0});
	struct window window = open_window(patterned(LENT, 1), LENT, READ_WRITE);
	for (int round = 0; round < 20; round++) {
		for (size_t i = 0; i < LOANS; i++)
			post_rma(bytes + i * LENT, LENT, window, 0, FI_READ);
		expect_entries(a.tx, LOANS);
		await_arrival(&a, &b);
	}
	for (size_t i = 0; i < LOANS; i++)
		expect_pattern(bytes + i * LENT, LENT, 1);
	EXPECT_RESULT(copies, 0);
}

static void poll_in_vain(void)
{
	system_calls = (struct system_calls){0};
	for (int i = 0; i < POLLS; i++)
		EXPECT_RESULT(fi_cq_read(a.rx, NULL, 0), -FI_EAGAIN);
}

Test(tcp_economy, local_peers_alone_bring_no_call_for_sockets)
{
	setenv("FI_WEFT_TRANSPORTS", "shm,tcp", 1);
	count_system_calls();
	open_strangers((struct options){0});
	await_arrival(&a, &b);
	poll_in_vain();
	cr_assert(stats_of(a.ep).connections[FI_WEFT_SHM] && !stats_of(a.ep).tcp.connections);
	cr_assert(!system_calls.sends && !system_calls.receives);
	/* Connection events are looked for in one poll of eight at most. */
	cr_assert_leq(system_calls.polls, POLLS / 8 + 8);
}

#define IDLE_PEERS 200

static void connect_idle_peers(int socket)
{
	struct name name;

	hear(socket, &name, sizeof(name));
	open_domain(&b, (struct options){0});
	fi_addr_t server = insert_name(&b, name);
	for (size_t i = 0; i <= IDLE_PEERS; i++) {
		open_endpoint(&b, NULL);
		OK(fi_tinject(b.ep, NULL, 0, server, 1));
		hear(socket, &(char){0}, 1);
	}
}

static void await_peer(void)
{
	OK(fi_trecv(a.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
	expect_entry(a.rx);
}

Test(tcp_economy, idle_peers_add_nothing_to_a_poll_and_at_most_4_kib_each)
{
	struct child child = start_child(connect_idle_peers);

	count_system_calls();
	open_node(&a, (struct options){0});
	struct name name = name_of(&a.ep->fid);
	tell(child.socket, &name, sizeof(name));
	await_peer();
	size_t before = process_memory("RssAnon:");
	for (size_t i = 0; i < IDLE_PEERS; i++) {
		tell(child.socket, "", 1);
		await_peer();
	}
	expect_connections(a.ep, 1 + IDLE_PEERS);
	size_t cost = (process_memory("RssAnon:") - before) / IDLE_PEERS;
	cr_assert(SANITIZED || cost <= 4 * KIB, "a peer costs %zu bytes", cost);
	poll_in_vain();
	cr_assert_leq(system_calls.receives + system_calls.polls, 2 * POLLS + 2 * IDLE_PEERS);
	kill_child(child);
}
