/* SPDX-License-Identifier: BSD-2-Clause */
/* Processes that fork a worker, such as a data loader, which never touches libfabric. */
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "../support/buffers.h"
#include "../support/ledger.h"

SUITE(fork);

#define CAPS (FI_MSG | FI_TAGGED | FI_DIRECTED_RECV)
#define LONG MIB

/* It echoes what it is told, and lives until the other end of the socket closes. */
static pid_t fork_worker(int socket)
{
	pid_t pid = fork();
	char byte;

	cr_assert_geq(pid, 0);
	if (pid)
		return pid;
	while (recv(socket, &byte, 1, 0) == 1)
		send(socket, &byte, 1, MSG_NOSIGNAL);
	_exit(0);
}

static void fork_and_stop_polling(int socket)
{
	fork_worker(socket);
	tell(socket, "f", 1);
	for (;;)
		pause();
}

static void await_fork(struct child parent)
{
	hear(parent.socket, &(char){0}, 1);
}

/* Leaves the socket open, and so the worker alive. */
static void kill_only_the_parent(struct child parent)
{
	OK(kill(parent.pid, SIGKILL));
	EXPECT_RESULT(waitpid(parent.pid, NULL, 0), parent.pid);
	tell(parent.socket, "?", 1);
	hear(parent.socket, &(char){0}, 1);
}

/* Which error a broken lane gives depends on timing. */
static void expect_failure(struct fid_cq *cq, void *context)
{
	struct fi_cq_err_entry error = {0};
	ssize_t count;

	AWAIT((count = fi_cq_read(cq, &(struct fi_cq_tagged_entry){0}, 1)) != -FI_EAGAIN);
	EXPECT_RESULT(count, -FI_EAVAIL);
	EXPECT_RESULT(fi_cq_readerr(cq, &error, 0), 1);
	cr_assert_eq(error.op_context, context);
}

static void greet_and_fork(int socket)
{
	OK(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	expect_entry(b.rx);
	hear(socket, &(char){0}, 1);
	fork_and_stop_polling(socket);
}

static void expect_death_to_end_all(struct child parent)
{
	int send, receive;

	OK(fi_send(a.ep, NULL, 0, NULL, a.peer, NULL));
	expect_entry(a.tx);
	expect_transport(a.ep);
	tell(parent.socket, "g", 1);
	await_fork(parent);
	OK(fi_tsend(a.ep, blank(LONG), LONG, NULL, a.peer, 1, &send));
	OK(fi_trecv(a.ep, NULL, 0, NULL, a.peer, 1, 0, &receive));
	kill_only_the_parent(parent);
	expect_failure(a.tx, &send);
	expect_failure(a.rx, &receive);
}

static void serve_unconnected(int socket)
{
	open_node(&b, (struct options){.caps = CAPS});
	meet_over(&b, socket);
	greet_and_fork(socket);
}

Test(fork, a_worker_keeps_neither_a_dead_parents_peers_waiting_nor_its_port)
{
	struct child parent = start_child(serve_unconnected);
	struct name name = {.length = sizeof(name.bytes)};
	char port[8];

	open_node(&a, (struct options){.caps = CAPS});
	meet_over(&a, parent.socket);
	expect_death_to_end_all(parent);

	OK(fi_av_lookup(a.av, a.peer, name.bytes, &name.length));
	port_of(name, port);
	open_node(&b, (struct options){.port = port});
	await_arrival(&a, &b);
	close(parent.socket);
}

static struct fi_info *await_request(int socket)
{
	struct fi_info *request;
	struct name name;

	open_domain(&b, (struct options){.type = FI_EP_MSG});
	start_listening(&b);
	name = name_of(&b.pep->fid);
	tell(socket, &name, sizeof(name));
	expect_event(&b, FI_CONNREQ, &request, NULL);
	return request;
}

static void call(struct child server)
{
	struct name name;

	open_node(&a, (struct options){.type = FI_EP_MSG});
	hear(server.socket, &name, sizeof(name));
	OK(fi_connect(a.ep, name.bytes, NULL, 0));
}

static void serve_connected(int socket)
{
	open_endpoint(&b, await_request(socket));
	OK(fi_accept(b.ep, NULL, 0));
	expect_event(&b, FI_CONNECTED, NULL, NULL);
	greet_and_fork(socket);
}

Test(fork, a_worker_does_not_keep_a_dead_parents_connection_up)
{
	struct child parent = start_child(serve_connected);

	call(parent);
	expect_event(&a, FI_CONNECTED, NULL, NULL);
	expect_death_to_end_all(parent);
	expect_event(&a, FI_SHUTDOWN, NULL, NULL);
	close(parent.socket);
}

static void leave_a_request_unanswered(int socket)
{
	await_request(socket);
	fork_and_stop_polling(socket);
}

Test(fork, a_worker_does_not_keep_a_dead_parents_caller_waiting)
{
	struct child parent = start_child(leave_a_request_unanswered);
	struct fi_eq_err_entry error = {0};

	call(parent);
	await_fork(parent);
	kill_only_the_parent(parent);
	AWAIT(fi_eq_read(a.eq, &(uint32_t){0}, blank(256), 256, 0) == -FI_EAVAIL);
	EXPECT_RESULT(fi_eq_readerr(a.eq, &error, 0), sizeof(error));
	cr_assert_neq(error.err, FI_ETIMEDOUT);
	close(parent.socket);
}

static void reopen_beside_a_worker(enum fi_ep_type type)
{
	int sockets[2];
	char port[8];

	open_node(&b, (struct options){.type = type});
	port_of(name_of(&b.ep->fid), port);
	OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
	pid_t worker = fork_worker(sockets[1]);
	tell(sockets[0], "?", 1);
	hear(sockets[0], &(char){0}, 1);
	close_node(&b);
	open_domain(&b, (struct options){.type = type, .port = port});
	int status = fi_endpoint(b.domain, b.info, &b.ep, NULL);
	if (!status)
		status = fi_getname(&b.ep->fid, blank(FI_NAME_MAX), &(size_t){FI_NAME_MAX});
	OK(kill(worker, SIGKILL));
	EXPECT_RESULT(waitpid(worker, NULL, 0), worker);
	OK(status);
}

Test(fork, a_worker_does_not_keep_the_port_of_a_closed_endpoint)
{
	reopen_beside_a_worker(FI_EP_RDM);
}

Test(fork, datagram_ports_are_freed_too)
{
	reopen_beside_a_worker(FI_EP_DGRAM);
}

/* As a daemon does, it gives every number to a file of its own, and forks again. */
static void reuse_descriptors(int socket)
{
	int null = open("/dev/null", O_WRONLY), last = null, status;

	for (int fd = STDERR_FILENO + 1; fd < last; fd++)
		if (fd != socket)
			dup2(null, fd);
	if (!fork()) {
		for (int fd = STDERR_FILENO + 1; fd < last; fd++)
			if (write(fd, "", 1) != 1)
				_exit(1);
		_exit(CHILD_SUCCESS);
	}
	wait(&status);
	_exit(WEXITSTATUS(status));
}

Test(fork, a_worker_disturbs_neither_its_parents_lanes_nor_its_own_files)
{
	open_pair((struct options){0});
	await_child(start_child(reuse_descriptors));
	await_arrival(&a, &b);
	await_arrival(&b, &a);
	expect_connections(a.ep, 1);
}

static void poll_what_was_inherited(int socket)
{
	(void)socket;
	AWAIT(LOGGED("before fork"));
	_exit(CHILD_SUCCESS);
}

Test(fork, over_shm_a_child_that_polls_its_parents_endpoint_is_told)
{
	open_node(&a, (struct options){0});
	await_child(start_child(poll_what_was_inherited));
}

/* As a library's atexit handler does. */
static void close_what_was_inherited(int socket)
{
	(void)socket;
	close_all();
	_exit(CHILD_SUCCESS);
}

static void use_what_was_inherited(int socket)
{
	(void)socket;
	EXPECT_RESULT(fi_cq_read(b.rx, blank(KIB), 1), -FI_EOPBADSTATE);
	EXPECT_RESULT(fi_tinject(a.ep, NULL, 0, a.peer, 2), -FI_EOPBADSTATE);
	EXPECT_RESULT(fi_endpoint(a.domain, a.info, &a.ep, NULL), -FI_EOPBADSTATE);
	EXPECT_RESULT(fi_cntr_wait(a.sent, 1, -1), -FI_EOPBADSTATE);
	OK(fi_cntr_read(a.sent));
	cr_assert(*fi_cq_strerror(a.tx, 0, NULL, NULL, 0));
	OK(a.av && *fi_av_straddr(a.av, blank(FI_NAME_MAX), blank(KIB), &(size_t){KIB}));
	_exit(CHILD_SUCCESS);
}

static void expect_no_harm_from(void (*child)(int socket))
{
	FOR_ROUTES_TO_B(.counters = true, .wait = FI_WAIT_FD) {
		struct window window = open_window(blank(LONG_LENGTH), LONG_LENGTH, READ_WRITE);
		void *in = blank(LONG_LENGTH);

		OK(fi_trecv(b.ep, in, LONG_LENGTH, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
		OK(fi_tsend(a.ep, patterned(LONG_LENGTH, 1), LONG_LENGTH, NULL, a.peer, 1, NULL));
		a.paused = b.paused = true;
		await_child(start_child(child));
		a.paused = b.paused = false;
		expect_entry(b.rx);
		expect_entry(a.tx);
		expect_pattern(in, LONG_LENGTH, 1);
		expect_round_trip(window, LONG_LENGTH, 2);
		await_arrival(&b, &a);
		expect_connections(a.ep, 1);
	}
}

Test(fork, a_child_that_closes_what_it_has_inherited_does_not_harm_its_parent)
{
	expect_no_harm_from(close_what_was_inherited);
}

Test(fork, nor_does_one_that_uses_it)
{
	expect_no_harm_from(use_what_was_inherited);
}

static bool has_initialised;

static enum ibv_fork_status as_before_linux_5_12(void)
{
	return IBV_FORK_DISABLED;
}

static int (*real_fork_init)(void);

static int note_fork_init(void)
{
	has_initialised = true;
	return real_fork_init();
}

static void open_as_on_an_old_kernel(void)
{
	as_if_stopped();
	/* Waking a node would end what is to be under way. */
	setenv("FI_WEFT_ASYNC_PROGRESS", "no", 1);
	redirect("ibv_is_fork_initialized", as_before_linux_5_12);
	real_fork_init = redirect("ibv_fork_init", note_fork_init);
	open_route(RDM_PROVIDER_KEYS, (struct options){0});
	cr_assert(has_initialised);
}

/* Returns as soon as the node has asked its NIC for something, and before it can know the end. */
static void await_posting(struct node *node, uint64_t bytes_before)
{
	node->paused = true;
	AWAIT(stats_of(node->ep).rails[0].rdma_bytes > bytes_before ||
	      (fi_cq_read(node->tx, NULL, 0), false));
}

static void start_receiving(char *in, size_t length)
{
	uint64_t before = stats_of(b.ep).rails[0].rdma_bytes;

	OK(fi_trecv(b.ep, in, length, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
	OK(fi_tsend(a.ep, patterned(length, 1), length, NULL, a.peer, 1, NULL));
	await_posting(&b, before);
}

/* A call that finds an event of its queue's polls twice, and may end what it has started. */
static bool is_left_under_way(char *in, size_t length)
{
	start_receiving(in, length);
	drive_for_ms(100);
	if (fi_cq_read(a.tx, &(struct fi_cq_tagged_entry){0}, 1) != 1)
		return true;
	b.paused = false;
	expect_entry(b.rx);
	return false;
}

/* Such a kernel gives the parent new pages when it next writes, and leaves the NIC with the old. */
static void fork_and_lose(char *pages, size_t length)
{
	await_child(start_child(exit_at_once));
	map_pages(pages, length);
	a.paused = b.paused = false;
}

Test(fork, over_verbs_on_an_old_kernel_a_message_under_way_still_reaches_the_parents_pages)
{
	char *in = map_pages(NULL, LONG);

	open_as_on_an_old_kernel();
	AWAIT(is_left_under_way(in, LONG));
	fork_and_lose(in, LONG);
	expect_entry(b.rx);
	expect_entry(a.tx);
	expect_pattern(in, LONG, 1);
}

Test(fork, over_verbs_so_does_a_direct_read)
{
	char *in = map_pages(NULL, LONG);

	setenv("FI_WEFT_FOLLOW_REGIONS", "no", 1);
	open_as_on_an_old_kernel();
	struct window window = open_window(blank(LONG), LONG, READ_WRITE);
	expect_round_trip(window, LONG, 1);
	uint64_t before = stats_of(a.ep).rails[0].rdma_bytes;
	post_rma(in, LONG, window, 0, FI_READ);
	await_posting(&a, before);
	drive_for_ms(500);
	fork_and_lose(in, LONG);
	expect_entry(a.tx);
	expect_pattern(in, LONG, 1);
}

static void use_the_heap(int socket)
{
	(void)socket;
	OK(fflush(NULL));
	_exit(CHILD_SUCCESS);
}

/* The C library visits every stream in the child, before any handler runs there. */
Test(fork, over_verbs_on_an_old_kernel_a_child_has_all_that_lies_in_pinned_pages)
{
	open_as_on_an_old_kernel();
	struct window window = open_window(blank(LONG), LONG, READ_WRITE);
	expect_round_trip(window, LONG, 1);
	char *in = malloc(LONG_LENGTH);
	FILE *neighbours[64];
	for (size_t i = 0; i < COUNT(neighbours); i++)
		neighbours[i] = fopen("/dev/null", "w");
	start_receiving(in, LONG_LENGTH);
	await_child(start_child(use_the_heap));
	b.paused = false;
	expect_entry(b.rx);
	expect_entry(a.tx);
	expect_pattern(in, LONG_LENGTH, 1);
	expect_round_trip(window, LONG, 2);
	OK(stats_of(a.ep).direct_operations);
	for (size_t i = 0; i < COUNT(neighbours); i++)
		OK(fclose(neighbours[i]));
	free(in);
}
