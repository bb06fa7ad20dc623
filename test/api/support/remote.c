/* SPDX-License-Identifier: BSD-2-Clause */
#include "remote.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define NOBODY 65534
#define EXCHANGE_TAG 77

struct command {
	enum {
		OPEN,
		SEND,
		FLOOD,
		RECEIVE,
		CLOSE
	} kind;
	char port[8];
	struct name to;
	size_t length;
	unsigned tag;
};

static void (*confinement)(void);

static void open_and_report(const struct command *command, struct remote *report)
{
	open_node(&b, (struct options){.caps = REMOTE_CAPS,
				       .progress = FI_PROGRESS_AUTO,
				       .wait = FI_WAIT_UNSPEC,
				       .selective = true,
				       .port = *command->port ? command->port : NULL});
	report->key = fi_mr_key(register_memory(&b, patterned(REMOTE_WINDOW_SIZE, 0),
						REMOTE_WINDOW_SIZE, FI_REMOTE_READ));
	report->name = name_of(&b.ep->fid);
	report->own_pid = getpid();
}

static void receive_and_check(const struct command *command)
{
	struct iovec buffer = {blank(command->length), command->length};
	struct fi_msg_tagged message = {
		.msg_iov = &buffer, .iov_count = 1, .addr = FI_ADDR_UNSPEC, .tag = command->tag};
	struct fi_cq_tagged_entry entry;

	OK(fi_trecvmsg(b.ep, &message, FI_COMPLETION));
	EXPECT_RESULT(fi_cq_sread(b.rx, &entry, 1, NULL, PATIENCE_MS), 1);
	expect_pattern(buffer.iov_base, command->length, command->tag);
}

static void obey(int socket)
{
	struct remote report = {0};
	struct command command;

	if (confinement)
		confinement();
	while (recv(socket, &command, sizeof(command), 0) == sizeof(command) &&
	       command.kind != CLOSE) {
		void *bytes = patterned(command.length, command.tag);

		if (command.kind == OPEN) {
			open_and_report(&command, &report);
		} else if (command.kind == RECEIVE) {
			receive_and_check(&command);
		} else {
			b.peer = insert_name(&b, command.to);
			POST(fi_tsend(b.ep, bytes, command.length, NULL, b.peer, command.tag,
				      NULL));
		}
		tell(socket, &report, sizeof(report));
		while (command.kind == FLOOD)
			fi_tinject(b.ep, bytes, command.length, b.peer, command.tag);
	}
}

struct remote fork_remote(void (*confine)(void))
{
	confinement = confine;
	return (struct remote){.child = start_child(obey)};
}

static struct remote give(const struct remote *remote, struct command command)
{
	struct remote report;

	tell(remote->child.socket, &command, sizeof(command));
	hear(remote->child.socket, &report, sizeof(report));
	return report;
}

void open_remote(struct remote *remote, const char *port)
{
	struct command command = {.kind = OPEN};
	struct child child = remote->child;

	snprintf(command.port, sizeof(command.port), "%s", port ? port : "");
	*remote = give(remote, command);
	remote->child = child;
	remote->address = insert_name(&a, remote->name);
}

void close_remote(struct remote *remote)
{
	tell(remote->child.socket, &(struct command){.kind = CLOSE}, sizeof(struct command));
	await_child(remote->child);
}

void stop_remote(const struct remote *remote)
{
	OK(kill(remote->child.pid, SIGSTOP));
	EXPECT_RESULT(waitpid(remote->child.pid, NULL, WUNTRACED), remote->child.pid);
}

void resume_remote(const struct remote *remote)
{
	OK(kill(remote->child.pid, SIGCONT));
}

void remote_send(const struct remote *remote, struct name to, size_t length, unsigned tag)
{
	give(remote, (struct command){.kind = SEND, .to = to, .length = length, .tag = tag});
}

void remote_flood(const struct remote *remote, struct name to, unsigned tag)
{
	give(remote, (struct command){.kind = FLOOD, .to = to, .length = KIB, .tag = tag});
}

void remote_receive(const struct remote *remote, size_t length, unsigned tag)
{
	give(remote, (struct command){.kind = RECEIVE, .length = length, .tag = tag});
}

void enter_plug_in_folder(void)
{
	const char *folder = getenv("FI_PROVIDER_PATH");

	if (!folder)
		return;
	OK(chdir(folder));
	setenv("FI_PROVIDER_PATH", ".", 1);
}

/* The drivers of a libibverbs in root's home are beyond nobody's reach. This opens no device. */
static void load_verbs_drivers(void)
{
	void **(*list_devices)(int *count) = dlsym(RTLD_DEFAULT, "ibv_get_device_list");
	void (*free_list)(void **list) = dlsym(RTLD_DEFAULT, "ibv_free_device_list");
	void **devices = list_devices ? list_devices(NULL) : NULL;

	if (devices)
		free_list(devices);
}

void become_unprivileged(size_t lockable)
{
	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){lockable, lockable}));
	if (geteuid())
		return;
	enter_plug_in_folder();
	load_verbs_drivers();
	OK(setuid(NOBODY));
	/* A change of user clears both. */
	OK(prctl(PR_SET_DUMPABLE, 1));
	OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
}

void exchange_with(const struct remote *remote, size_t length)
{
	void *out = patterned(length, EXCHANGE_TAG), *in = blank(length);

	OK(fi_tsend(a.ep, out, length, NULL, remote->address, EXCHANGE_TAG, out));
	remote_receive(remote, length, EXCHANGE_TAG);
	cr_assert_eq(expect_entry(a.tx).op_context, out);
	OK(fi_trecv(a.ep, in, length, NULL, remote->address, EXCHANGE_TAG, 0, in));
	remote_send(remote, name_of(&a.ep->fid), length, EXCHANGE_TAG);
	cr_assert_eq(expect_entry(a.rx).op_context, in);
	expect_pattern(in, length, EXCHANGE_TAG);
	expect_transport(a.ep);
}

static void carry(struct node *from, struct node *to, size_t length)
{
	void *out = patterned(length, EXCHANGE_TAG), *in = blank(length);

	OK(fi_trecv(to->ep, in, length, NULL, FI_ADDR_UNSPEC, EXCHANGE_TAG, 0, in));
	OK(fi_tsend(from->ep, out, length, NULL, from->peer, EXCHANGE_TAG, out));
	cr_assert_eq(expect_entry(from->tx).op_context, out);
	cr_assert_eq(expect_entry(to->rx).op_context, in);
	expect_pattern(in, length, EXCHANGE_TAG);
}

void exchange_with_b(size_t length)
{
	carry(&a, &b, length);
	carry(&b, &a, length);
	expect_transport(a.ep);
}
