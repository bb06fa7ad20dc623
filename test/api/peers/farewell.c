/* SPDX-License-Identifier: BSD-2-Clause */
/* Programs that finish and close in the ordinary way see no error, whoever is first. */
#include <pthread.h>

#include "../support/harness.h"

SUITE(farewell);

/* Opening a node is slow on an emulated device. */
#define ROUNDS (over_verbs() ? 8U : 40U)
#define CLIENTS 3

static void expect_no_loss(void)
{
	EXPECT_RESULT(LOGGED("no connection to", "was lost"), 0);
}

static void await_message(struct node *node)
{
	OK(fi_recv(node->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	expect_entry(node->rx);
}

/* Each round has the two closes overlap in another way. */
static void be_client(int socket)
{
	for (unsigned round = 0; round < ROUNDS; round++) {
		open_node(&b, (struct options){0});
		meet_over(&b, socket);
		OK(fi_inject(b.ep, NULL, 0, b.peer));
		await_message(&b);
		usleep(round % 8 * 200);
		close_node(&b);
	}
	expect_no_loss();
}

static void serve(const struct child *clients, size_t count)
{
	for (unsigned round = 0; round < ROUNDS; round++) {
		fi_addr_t addresses[CLIENTS];

		open_node(&a, (struct options){0});
		for (size_t i = 0; i < count; i++) {
			meet_over(&a, clients[i].socket);
			addresses[i] = a.peer;
			await_message(&a);
		}
		for (size_t i = 0; i < count; i++)
			OK(fi_inject(a.ep, NULL, 0, addresses[i]));
		drive_for_ms(round / 8);
		EXPECT_RESULT(stats_of(a.ep).connection_errors, 0);
		close_node(&a);
	}
	expect_no_loss();
}

static void run_job(size_t count)
{
	struct child clients[CLIENTS] = {0};

	for (size_t i = 0; i < count; i++)
		clients[i] = start_child(be_client);
	serve(clients, count);
	for (size_t i = 0; i < count; i++)
		await_child(clients[i]);
}

Test(farewell, of_a_client_and_its_server_is_no_loss)
{
	run_job(1);
}

Test(farewell, of_several_clients_and_their_server_is_no_loss)
{
	run_job(CLIENTS);
}

/* Both call at once, and the longer messages leave TCP amid opening its stripes. */
static void swap_and_close(int socket)
{
	char *out = blank(2 * MIB), *in = blank(2 * MIB);

	for (unsigned round = 0; round < ROUNDS; round++) {
		size_t length = 2 * MIB >> round % 5 * 3;

		open_node(&a, (struct options){0});
		meet_over(&a, socket);
		OK(fi_recv(a.ep, in, length, NULL, FI_ADDR_UNSPEC, NULL));
		OK(fi_send(a.ep, out, length, NULL, a.peer, NULL));
		expect_entry(a.rx);
		expect_entry(a.tx);
		close_node(&a);
	}
	expect_no_loss();
}

Test(farewell, of_two_that_have_only_just_met_is_no_loss)
{
	struct child child = start_child(swap_and_close);

	swap_and_close(child.socket);
	await_child(child);
}

Test(farewell, datagram_senders_that_close_are_no_loss)
{
	open_pair((struct options){.type = FI_EP_DGRAM});
	OK(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_inject(a.ep, NULL, 0, a.peer));
	expect_entry(b.rx);
	close_node(&a);
	drive_for_ms(200);
	EXPECT_RESULT(stats_of(b.ep).connection_errors, 0);
	expect_no_loss();
}

static void *shut_down(void *node)
{
	OK(fi_shutdown(((struct node *)node)->ep, 0));
	return NULL;
}

Test(farewell, of_both_ends_of_a_connection_at_once_is_no_loss)
{
	for (unsigned round = 0; round < ROUNDS; round++) {
		pthread_t thread;

		open_pair((struct options){.type = FI_EP_MSG});
		OK(pthread_create(&thread, NULL, shut_down, &b));
		usleep(round % 8 * 200);
		shut_down(&a);
		OK(pthread_join(thread, NULL));
		EXPECT_RESULT(stats_of(a.ep).connection_errors + stats_of(b.ep).connection_errors,
			      0);
		close_all();
	}
}
