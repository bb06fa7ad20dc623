/* SPDX-License-Identifier: BSD-2-Clause */
/* Many peers, at once and in a row, and many messages. Emulated devices get smaller numbers. */
#include <sys/resource.h>

#include "../support/ledger.h"
#include "../support/remote.h"

SUITE(crowd);

#define RANKS 16
#define MAX_CLIENTS 512

/* These are endpoints of b's domain, and share its queues. Their peer is a. */
static struct fid_ep *clients[MAX_CLIENTS];
static size_t client_count;

static size_t count_from(const char *variable, size_t over_shm, size_t emulated)
{
	const char *text = getenv(variable);

	if (text)
		return strtoul(text, NULL, 10);
	return over_verbs() ? emulated : over_shm;
}

static void add_clients(size_t count)
{
	struct fid_ep *own = b.ep;
	struct rlimit descriptors;

	OK(getrlimit(RLIMIT_NOFILE, &descriptors));
	descriptors.rlim_cur = descriptors.rlim_max;
	OK(setrlimit(RLIMIT_NOFILE, &descriptors));
	while (count--) {
		open_endpoint(&b, NULL);
		clients[client_count++] = b.ep;
	}
	b.ep = own;
}

static void close_clients(void)
{
	while (client_count)
		OK(fi_close(&clients[--client_count]->fid));
}

/* Every client sends to a at once. */
static void hear_from_clients(size_t length)
{
	char *out = malloc(client_count * length), *in = calloc(client_count, length);

	for (unsigned i = 0; i < client_count; i++) {
		fill(out + i * length, length, i);
		OK(fi_trecv(a.ep, in + i * length, length, NULL, FI_ADDR_UNSPEC, i, 0, NULL));
		OK(fi_tsend(clients[i], out + i * length, length, NULL, b.peer, i, NULL));
	}
	expect_entries(b.tx, client_count);
	expect_entries(a.rx, client_count);
	cr_assert_arr_eq(in, out, client_count * length);
	expect_transport(a.ep);
	free(in);
	free(out);
}

static void answer_clients(size_t length)
{
	for (unsigned i = 0; i < client_count; i++) {
		char *in = blank(length);

		OK(fi_trecv(clients[i], in, length, NULL, FI_ADDR_UNSPEC, i, 0, NULL));
		OK(fi_tsend(a.ep, patterned(length, i), length, NULL,
			    insert_name(&a, name_of(&clients[i]->fid)), i, NULL));
		expect_entry(b.rx);
		expect_entry(a.tx);
		expect_pattern(in, length, i);
	}
}

/* Each round has another rank start, and lets connects get further before the next are made. */
static void cross(struct node ranks[RANKS], unsigned round)
{
	enum {
		PAIRS = RANKS * RANKS,
		MESSAGES = 2 * PAIRS
	};
	unsigned in[MESSAGES];

	for (unsigned i = 0; i < PAIRS; i++)
		EXPECT_RESULT(introduce(&ranks[i / RANKS], &ranks[i % RANKS]) % RANKS, i % RANKS);
	for (unsigned i = 0; i < MESSAGES; i++) {
		unsigned from = (i + round) % RANKS, to = i / RANKS % RANKS, base = round * RANKS;

		OK(fi_recv(ranks[to].ep, &in[i], sizeof(i), NULL, base + from, NULL));
		OK(fi_inject(ranks[from].ep, &i, sizeof(i), base + to));
		if (round && i % (1 + 37 * round % 64) == 0)
			drive_all();
	}
	for (unsigned i = 0; i < RANKS; i++)
		expect_entries(ranks[i].rx, MESSAGES / RANKS);
	for (unsigned i = 0; i < MESSAGES; i++)
		cr_assert_eq(in[i], i);
}

Test(crowd, sixteen_ranks_that_all_connect_at_once_keep_one_lane_for_each_pair)
{
	static struct node ranks[RANKS];
	size_t rounds = count_from("WEFT_TEST_ROUNDS", 10, 1);

	for (unsigned i = 0; i < RANKS; i++)
		open_domain(&ranks[i], (struct options){.caps = FI_MSG | FI_DIRECTED_RECV});
	for (unsigned round = 0; round < rounds; round++) {
		for (unsigned i = 0; i < RANKS; i++)
			open_endpoint(&ranks[i], NULL);
		cross(ranks, round);
		expect_one_lane_for_each_pair(ranks, RANKS);
		for (unsigned i = 0; i < RANKS; i++) {
			OK(fi_close(&ranks[i].ep->fid));
			ranks[i].ep = NULL;
		}
	}
}

#define TINY_BACKLOG 4

static int (*real_listen)(int socket, int backlog);
static int (*real_rdma_listen)(void *id, int backlog);

static int listen_for_few(int socket, int backlog)
{
	return real_listen(socket, backlog < TINY_BACKLOG ? backlog : TINY_BACKLOG);
}

static int rdma_listen_for_few(void *id, int backlog)
{
	return real_rdma_listen(id, backlog < TINY_BACKLOG ? backlog : TINY_BACKLOG);
}

static void shrink_backlog(void)
{
	real_listen = redirect("listen", listen_for_few);
	real_rdma_listen = redirect("rdma_listen", rdma_listen_for_few);
}

Test(crowd, more_clients_than_the_backlog_of_a_stopped_listener_all_get_through)
{
	struct remote listener = fork_remote(shrink_backlog);

	setenv("FI_WEFT_TIMEOUT", "1s", 1);
	open_strangers((struct options){0});
	open_remote(&listener, NULL);
	stop_remote(&listener);
	/* On a network, those that are dropped wait ever longer for the kernel to try again. */
	add_clients(over_shm() ? 64 : TINY_BACKLOG + 2);
	b.peer = insert_name(&b, listener.name);
	for (unsigned i = 0; i < client_count; i++)
		OK(fi_tsend(clients[i], patterned(8, i), 8, NULL, b.peer, i, NULL));
	drive_for_ms(1600);
	expect_no_entry(b.tx);
	resume_remote(&listener);
	expect_entries(b.tx, client_count);
	for (unsigned i = 0; i < client_count; i++) {
		remote_receive(&listener, 8, i);
		expect_connections(clients[i], 1);
	}
	close_clients();
	close_remote(&listener);
}

Test(crowd, many_local_endpoints_exchange_messages_with_one)
{
	open_strangers((struct options){0});
	add_clients(over_verbs() ? 8 : 300);
	hear_from_clients(100);
	answer_clients(100);
	close_clients();
}

/* How much a field of the process's memory grows when so many peers send one message each. */
static size_t growth_by_quiet_peers(const char *field, size_t peers)
{
	size_t before, after;

	open_strangers((struct options){0});
	exchange_with_b(8);
	add_clients(peers);
	before = process_memory(field);
	hear_from_clients(8);
	after = process_memory(field);
	close_clients();
	return after - before;
}

#if !SANITIZED
/* Over verbs, 128 KiB of it are Soft-RoCE's send queue. */
Test(crowd, a_quiet_peer_costs_under_64_kib_or_192_over_verbs)
{
	const size_t peers = over_verbs() ? 32 : MAX_CLIENTS;
	/* This process holds both ends of each lane. */
	size_t cost = growth_by_quiet_peers("VmRSS:", peers) / peers / 2;

	cr_assert_lt(cost, (over_verbs() ? 192 : 64) * KIB, "a peer costs %zu bytes", cost);
}
#endif

Test(crowd, over_verbs_a_quiet_peer_pins_no_buffer)
{
	EXPECT_RESULT(growth_by_quiet_peers("VmPin:", 32), 0);
}

static void serve_short_lived_clients(size_t count)
{
	uint64_t in_use = stats_of(a.ep).pool_bytes_in_use;

	for (size_t i = 0; i < count; i++) {
		add_clients(1);
		hear_from_clients(8);
		close_clients();
	}
	/* Each client holds an entry of a pool until a has seen it go. */
	AWAIT(stats_of(a.ep).pool_bytes_in_use <= in_use);
	/* A closed lane is kept for a moment. */
	usleep(100000);
	drive_for_ms(100);
}

Test(crowd, short_lived_clients_leave_memory_and_descriptors_level)
{
	size_t bytes, descriptors;

	open_ledger();
	open_pair((struct options){0});
	serve_short_lived_clients(10);
	bytes = ledger_bytes();
	descriptors = open_descriptors();
	serve_short_lived_clients(count_from("WEFT_TEST_CLIENTS", over_tcp() ? 500 : 5000, 50));
	/*
	 * The table of queue pairs keeps the size that it had when the most were closing at once.
	 * On Soft-iWARP, where closing takes long, so do the pools until they are trimmed.
	 */
	size_t most = bytes + (over_verbs() ? 2 * KIB : 0);
	AWAIT(!on_soft_iwarp() || ledger_bytes() <= most);
	cr_assert_leq(ledger_bytes(), most, "%zu bytes have become %zu", bytes, ledger_bytes());
	EXPECT_RESULT(open_descriptors(), descriptors);
}

Test(crowd, over_verbs_short_lived_clients_leave_pinned_memory_level)
{
	size_t pinned;

	open_pair((struct options){0});
	serve_short_lived_clients(10);
	pinned = process_memory("VmPin:");
	serve_short_lived_clients(count_from("WEFT_TEST_CLIENTS", over_tcp() ? 500 : 5000, 50));
	if (on_soft_iwarp())
		AWAIT(process_memory("VmPin:") <= pinned);
	else
		EXPECT_RESULT(process_memory("VmPin:"), pinned);
}

Test(crowd, two_thousand_unexpected_long_messages_hold_up_no_short_one)
{
	const size_t count = 2048, length = 65 * KIB;
	char *out = patterned(length, 1), *in = blank(length);

	for (int direct = 0; direct < (over_verbs() ? 1 : 2); direct++) {
		setenv("FI_WEFT_SHM_DIRECT_COPY", direct ? "yes" : "no", 1);
		open_pair((struct options){0});
		for (size_t tag = 1000; tag < 1000 + count; tag++)
			OK(fi_tsend(a.ep, out, length, NULL, a.peer, tag, NULL));
		exchange_with_b(8);
		OK(fi_trecv(b.ep, in, length, NULL, FI_ADDR_UNSPEC, 999 + count, 0, NULL));
		expect_entry(b.rx);
		expect_entry(a.tx);
		expect_pattern(in, length, 1);
		expect_tx_silence(&a);
		close_all();
	}
}

/* Over verbs, one limit on locked memory has to do for both ends of every lane. */
Test(crowd, an_unprivileged_user_exchanges_long_messages_among_32_ranks)
{
	become_unprivileged(8 * MIB);
	open_strangers((struct options){0});
	add_clients(30);
	hear_from_clients(300 * KIB);
	answer_clients(70 * KIB);
	exchange_with_b(9 * MIB);
	close_clients();
}

/* Each takes what fills its receive queue, and then holds a full send queue of a's. */
Test(crowd, over_verbs_peers_that_do_not_poll_keep_no_message_from_one_that_does)
{
	enum {
		BUSY_PEERS = 56,
		MESSAGES = 400
	};
	static struct node busy[BUSY_PEERS];

	setenv("FI_WEFT_LINGER", "0", 1);
	open_pair((struct options){.selective = true});
	fi_addr_t healthy = a.peer, peers[BUSY_PEERS];
	for (size_t i = 0; i < BUSY_PEERS; i++) {
		open_node(&busy[i], (struct options){0});
		a.peer = peers[i] = introduce(&a, &busy[i]);
		await_arrival(&a, &busy[i]);
		busy[i].paused = true;
	}
	for (size_t i = 0; i < (size_t)BUSY_PEERS * MESSAGES; i++) {
		OK(fi_send(a.ep, NULL, 0, NULL, peers[i % BUSY_PEERS], NULL));
		fi_cq_read(a.tx, NULL, 0);
	}
	a.peer = healthy;
	await_arrival(&a, &b);
	expect_connections(a.ep, BUSY_PEERS + 1);
	close_node(&a);
}
