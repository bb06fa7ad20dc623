/* SPDX-License-Identifier: BSD-2-Clause */
/* Peers that come, cross, go and die. */
#include "../support/harness.h"

SUITE(peer);

Test(peer, crossing_connects_leave_one_lane_for_each_pair)
{
	enum {
		NODES = 6,
		MESSAGES = 3
	};
	static struct node nodes[NODES];
	unsigned in[NODES][NODES][MESSAGES];

	for (int i = 0; i < NODES; i++)
		open_node(&nodes[i], (struct options){.caps = FI_MSG | FI_DIRECTED_RECV});
	for (int i = 0; i < NODES * NODES; i++)
		introduce(&nodes[i / NODES], &nodes[i % NODES]);
	for (unsigned i = 0; i < NODES * NODES * MESSAGES; i++) {
		unsigned from = i % NODES, to = i / NODES % NODES;

		OK(fi_recv(nodes[to].ep, &in[to][from][i / NODES / NODES], sizeof(i), NULL, from,
			   NULL));
		OK(fi_inject(nodes[from].ep, &i, sizeof(i), to));
	}
	for (int i = 0; i < NODES; i++)
		expect_entries(nodes[i].rx, (size_t)NODES * MESSAGES);
	for (unsigned i = 0; i < NODES * NODES * MESSAGES; i++)
		cr_assert_eq(in[i / NODES % NODES][i % NODES][i / NODES / NODES], i);
	expect_one_lane_for_each_pair(nodes, NODES);
}

/* Leaves a with the address of a closed b, and returns the options that open a node there. */
static struct options reserve_address(void)
{
	static char port[8];

	open_strangers(
		(struct options){.counters = true, .caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV});
	port_of(name_of(&b.ep->fid), port);
	close_node(&b);
	return (struct options){.port = port};
}

static void send_to_late_starter(const char *timeout)
{
	struct options late;
	char in[8];

	setenv("FI_WEFT_TIMEOUT", timeout, 1);
	late = reserve_address();
	OK(fi_send(a.ep, "early", 6, NULL, a.peer, NULL));
	drive_for_ms(300);
	open_node(&b, late);
	OK(fi_recv(b.ep, in, sizeof(in), NULL, FI_ADDR_UNSPEC, NULL));
	expect_entry(b.rx);
	expect_entry(a.tx);
	cr_assert_str_eq(in, "early");
	expect_transport(a.ep);
}

Test(peer, one_that_starts_late_gets_what_was_sent)
{
	send_to_late_starter("60");
}

Test(peer, a_timeout_of_zero_is_no_limit)
{
	send_to_late_starter("0");
}

Test(peer, sends_to_nobody_fail_after_the_timeout)
{
	struct fi_cq_err_entry error;

	setenv("FI_WEFT_TIMEOUT", "200ms", 1);
	reserve_address();
	OK(fi_send(a.ep, "lost", 5, NULL, a.peer, &a));
	OK(fi_inject(a.ep, "lost", 5, a.peer));
	error = expect_error(a.tx, FI_ECONNREFUSED);
	cr_assert_eq(error.op_context, &a);
	cr_assert_str_eq(fi_cq_strerror(a.tx, error.prov_errno, NULL, NULL, 0),
			 "nobody answered at the peer's address");
	cr_assert_null(expect_error(a.tx, FI_ECONNREFUSED).op_context);
	cr_assert(fi_cntr_readerr(a.sent) == 2 && !fi_cntr_read(a.sent));
}

static void send_and_stay(int socket)
{
	open_node(&b, (struct options){0});
	meet_over(&b, socket);
	OK(fi_tsend(b.ep, patterned(MIB, 1), MIB, NULL, b.peer, 1, NULL));
	OK(fi_tinject(b.ep, "kept", 5, b.peer, 2));
	OK(fi_tinject(b.ep, NULL, 0, b.peer, 3));
	hear(socket, &socket, 1);
}

Test(peer, a_killed_one_fails_its_operations_and_can_be_replaced)
{
	struct child child = start_child(send_and_stay);
	struct name name = {.length = sizeof(name.bytes)};
	char *in = blank(MIB), port[8];

	open_node(&a, (struct options){.caps = FI_TAGGED | FI_DIRECTED_RECV});
	meet_over(&a, child.socket);
	OK(fi_trecv(a.ep, NULL, 0, NULL, a.peer, 3, 0, NULL));
	expect_entry(a.rx);
	OK(fi_tsend(a.ep, in, MIB, NULL, a.peer, 9, &child));
	OK(fi_trecv(a.ep, NULL, 0, NULL, a.peer, 9, 0, &child));
	drive_for_ms(100);
	kill_child(child);
	cr_assert_eq(expect_error(a.tx, FI_ECONNRESET).op_context, &child);
	cr_assert_eq(expect_error(a.rx, FI_ECONNRESET).op_context, &child);

	/* What had arrived whole is still there; a message of which only the RTS came is not. */
	OK(fi_trecv(a.ep, in, MIB, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
	expect_error(a.rx, FI_ECONNRESET);
	OK(fi_trecv(a.ep, in, MIB, NULL, FI_ADDR_UNSPEC, 2, 0, NULL));
	expect_entry(a.rx);
	cr_assert_str_eq(in, "kept");
	OK(fi_tsend(a.ep, NULL, 0, NULL, a.peer, 9, NULL));
	expect_error(a.tx, FI_ECONNREFUSED);

	OK(fi_av_lookup(a.av, a.peer, name.bytes, &name.length));
	port_of(name, port);
	open_node(&b, (struct options){.port = port});
	await_arrival(&a, &b);
}

static void inject_and_leave(int socket)
{
	open_node(&b, (struct options){0});
	meet_over(&b, socket);
	for (unsigned i = 0; i < 1000; i++)
		OK(fi_inject(b.ep, &i, sizeof(i), b.peer));
}

Test(peer, injects_outlive_a_sender_that_closes_at_once)
{
	struct child child;

	setenv("FI_WEFT_LINGER", "60", 1);
	child = start_child(inject_and_leave);
	open_node(&a, (struct options){0});
	meet_over(&a, child.socket);
	await_child(child);
	/* A later connection shows that a has seen the first one end. */
	open_node(&b, (struct options){0});
	b.peer = introduce(&b, &a);
	await_arrival(&b, &a);
	for (unsigned i = 0, number; i < 1000; i++) {
		OK(fi_recv(a.ep, &number, sizeof(number), NULL, FI_ADDR_UNSPEC, NULL));
		expect_entry(a.rx);
		cr_assert_eq(number, i);
	}
	expect_connections(a.ep, 2);
}

Test(peer, closing_gives_up_on_one_that_never_answers)
{
	setenv("FI_WEFT_LINGER", "100ms", 1);
	as_if_stopped();
	open_strangers((struct options){0});
	OK(fi_inject(a.ep, NULL, 0, a.peer));
	close_node(&a);
	cr_assert(LOGGED("FI_WEFT_LINGER"));
}

Test(peer, closing_with_work_in_flight_leaves_a_shared_queue_usable)
{
	struct fid_ep *first;
	char *in = blank(MIB);

	setenv("FI_WEFT_LINGER", "100ms", 1);
	open_pair((struct options){0});
	OK(fi_tsend(a.ep, patterned(MIB, 1), MIB, NULL, a.peer, 1, NULL));
	OK(fi_tsend(b.ep, patterned(MIB, 2), MIB, NULL, b.peer, 1, &b));
	OK(fi_tinject(b.ep, "unexpected", 11, b.peer, 2));
	await_arrival(&b, &a);
	OK(fi_trecvmsg(a.ep,
		       &(struct fi_msg_tagged){.addr = FI_ADDR_UNSPEC, .tag = 2, .context = &first},
		       FI_PEEK | FI_CLAIM));
	expect_entry(a.rx);
	OK(fi_trecv(a.ep, in, MIB, NULL, FI_ADDR_UNSPEC, 3, 0, NULL));
	first = a.ep;
	open_endpoint(&a, NULL);
	OK(fi_close(&first->fid));

	cr_assert_eq(expect_error(b.tx, FI_ECONNRESET).op_context, &b);
	b.peer = introduce(&b, &a);
	expect_rx_silence(&b, &a);
	expect_tx_silence(&a);
	expect_blank(in, MIB);
	await_arrival(&a, &b);
}

Test(peer, only_the_same_job_key_gets_in)
{
	static struct node stranger;

	setenv("FI_WEFT_JOB_KEY", "our job", 1);
	open_node(&b, (struct options){0});
	open_node(&a, (struct options){.auth_key = "our job"});
	open_node(&stranger, (struct options){.auth_key = "another job"});
	a.peer = introduce(&a, &b);
	await_arrival(&a, &b);
	OK(fi_send(stranger.ep, NULL, 0, NULL, introduce(&stranger, &b), NULL));
	expect_error(stranger.tx, FI_EACCES);
	cr_assert(LOGGED("job key"));
}

Test(peer, over_verbs_one_endpoint_takes_each_peer_by_its_best_transport)
{
	static struct node far;

	/* A peer that offers only verbs stands in for one on another host. */
	open_node(&far, (struct options){0});
	setenv("FI_WEFT_TRANSPORTS", "shm,verbs", 1);
	open_strangers((struct options){0});
	await_arrival(&a, &b);
	expect_connections_by_transport(a.ep, 1, 0);
	expect_connections_by_transport(b.ep, 1, 0);
	EXPECT_RESULT(ring_mappings(), 2);
	a.peer = introduce(&a, &far);
	await_arrival(&a, &far);
	expect_connections_by_transport(a.ep, 1, 1);
	expect_connections(far.ep, 1);
}
