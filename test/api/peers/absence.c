/* SPDX-License-Identifier: BSD-2-Clause */
/* Peers that have left without our noticing: before first contact, or since our last poll. */
#include "../support/remote.h"

SUITE(absence);

static void use_short_timeout(void)
{
	setenv("FI_WEFT_TIMEOUT", over_verbs() ? "1s" : "200ms", 1);
}

Test(absence, fails_a_receive_that_names_a_peer_killed_before_first_contact)
{
	struct remote victim = fork_remote(NULL);

	use_short_timeout();
	open_strangers((struct options){.caps = REMOTE_CAPS});
	open_remote(&victim, NULL);
	kill_child(victim.child);
	OK(fi_trecv(a.ep, NULL, 0, NULL, a.peer, 1, 0, &b));
	OK(fi_trecv(a.ep, NULL, 0, NULL, victim.address, 1, 0, &victim));
	cr_assert_eq(expect_error(a.rx, FI_ECONNREFUSED).op_context, &victim);
	OK(fi_tinject(b.ep, NULL, 0, b.peer, 1));
	cr_assert_eq(expect_entry(a.rx).op_context, &b);
	expect_transport(a.ep);
}

Test(absence, fails_a_receive_that_names_a_peer_that_closes)
{
	use_short_timeout();
	open_pair((struct options){.caps = REMOTE_CAPS});
	OK(fi_trecv(a.ep, NULL, 0, NULL, a.peer, 1, 0, &b));
	close_node(&b);
	cr_assert_eq(expect_error(a.rx, FI_ECONNREFUSED).op_context, &b);
}

Test(absence, is_not_concluded_of_a_peer_that_only_does_not_poll)
{
	use_short_timeout();
	open_strangers((struct options){.caps = REMOTE_CAPS});
	b.paused = true;
	OK(fi_trecv(a.ep, NULL, 0, NULL, a.peer, 1, 0, &b));
	drive_for_ms(over_verbs() ? 1500 : 400);
	b.paused = false;
	OK(fi_tinject(b.ep, NULL, 0, b.peer, 1));
	cr_assert_eq(expect_entry(a.rx).op_context, &b);
	expect_connections(a.ep, 1);
}

Test(absence, ends_the_receives_of_a_connected_endpoint_that_finds_nobody)
{
	open_node(&a, (struct options){.type = FI_EP_MSG});
	open_domain(&b, a.options);
	start_listening(&b);
	struct name name = name_of(&b.pep->fid);
	close_node(&b);
	OK(fi_recv(a.ep, NULL, 0, NULL, 0, &a));
	OK(fi_connect(a.ep, name.bytes, NULL, 0));
	cr_assert_eq(expect_error(a.rx, FI_ECANCELED).op_context, &a);
	OK(fi_recv(a.ep, NULL, 0, NULL, 0, &b));
	cr_assert_eq(expect_error(a.rx, FI_ECANCELED).op_context, &b);
}

static ssize_t send_word(fi_addr_t to, uint64_t level)
{
	struct fi_msg_tagged message = {.msg_iov = &(struct iovec){patterned(8, 1), 8},
					.iov_count = 1,
					.addr = to,
					.tag = 1};

	return fi_tsendmsg(a.ep, &message, level);
}

/* Node a does not poll from the time that the server leaves until it has sent to the next. */
static void send_to_successor(bool killed, bool reinserting, uint64_t level)
{
	struct remote server = fork_remote(NULL), successor = fork_remote(NULL);
	char port[8];

	open_node(&a, (struct options){.caps = REMOTE_CAPS});
	open_remote(&server, NULL);
	exchange_with(&server, 8);
	port_of(server.name, port);
	a.paused = true;
	if (killed)
		kill_child(server.child);
	else
		close_remote(&server);
	if (reinserting)
		OK(fi_av_remove(a.av, &server.address, 1, 0));
	open_remote(&successor, port);
	OK(send_word(reinserting ? successor.address : server.address, level));
	a.paused = false;
	expect_entry(a.tx);
	remote_receive(&successor, 8, 1);
	close_remote(&successor);
	close_all();
}

Test(absence, a_send_to_a_reinserted_address_reaches_the_new_server)
{
	send_to_successor(false, true, FI_TRANSMIT_COMPLETE);
}

Test(absence, a_plain_send_does_so_too_after_a_kill)
{
	send_to_successor(true, true, 0);
}

Test(absence, over_shm_a_plain_send_does_so_without_reinserting)
{
	send_to_successor(false, false, 0);
}

Test(absence, over_shm_transmit_complete_does_so_after_a_kill_without_reinserting)
{
	send_to_successor(true, false, FI_TRANSMIT_COMPLETE);
}

Test(absence, a_connected_endpoint_reports_nothing_as_sent_to_a_peer_that_has_closed)
{
	struct fi_cq_tagged_entry entry;
	ssize_t status;

	open_pair((struct options){.type = FI_EP_MSG});
	close_node(&b);
	status = send_word(0, FI_TRANSMIT_COMPLETE);
	if (!status)
		AWAIT((status = fi_cq_read(a.tx, &entry, 1)) != -FI_EAGAIN);
	cr_assert(status == -FI_ENOTCONN || status == -FI_EAVAIL, "the send gave %zd", status);
}

/* Requests are read in turn with other events, so of several one comes after the lane is up. */
Test(absence, over_shm_the_request_of_a_peer_that_has_left_spares_its_successor)
{
	char port[8];

	as_if_stopped();
	open_strangers((struct options){0});
	port_of(name_of(&b.ep->fid), port);
	a.paused = true;
	for (int i = 0; i < 4; i++) {
		OK(fi_tsend(b.ep, NULL, 0, NULL, b.peer, 1, NULL));
		close_node(&b);
		open_node(&b, (struct options){.port = port});
		b.peer = introduce(&b, &a);
	}
	OK(fi_tsend(a.ep, NULL, 0, NULL, a.peer, 1, NULL));
	drive_for_ms(20);
	OK(fi_tsendmsg(b.ep, &(struct fi_msg_tagged){.addr = b.peer}, FI_DELIVERY_COMPLETE));
	a.paused = false;
	expect_entry(b.tx);
	expect_entry(a.tx);
	expect_connections(a.ep, 1);
}
