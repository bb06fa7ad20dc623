/* SPDX-License-Identifier: BSD-2-Clause */
/* Who may attach to a process that has local peers. It needs Yama, which the guest has. */
#include <errno.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "../support/remote.h"

SUITE(attach);

/* Either a peer to exchange a long message with, or a process to read from. */
struct order {
	struct name peer;
	pid_t victim;
};

struct rank {
	int socket;
	struct name name;
	pid_t pid;
};

static int read_from(pid_t victim)
{
	static char byte;
	struct iovec place = {&byte, 1};

	return process_vm_readv(victim, &place, 1, &place, 1, 0) == 1 ? 0 : errno;
}

static int exchange(struct name peer)
{
	void *in = blank(MIB);

	OK(fi_recv(b.ep, in, MIB, NULL, FI_ADDR_UNSPEC, NULL));
	POST(fi_send(b.ep, patterned(MIB, 1), MIB, NULL, insert_name(&b, peer), NULL));
	expect_entry(b.rx);
	expect_entry(b.tx);
	expect_pattern(in, MIB, 1);
	return !stats_of(b.ep).received[FI_WEFT_SHM][FI_WEFT_RENDEZVOUS].messages;
}

static void obey(int socket)
{
	struct order order;

	become_unprivileged(8 * MIB);
	open_node(&b, (struct options){0});
	tell(socket, &(struct rank){.name = name_of(&b.ep->fid), .pid = getpid()},
	     sizeof(struct rank));
	for (hear(socket, &order, sizeof(order)); order.victim || order.peer.length;
	     hear(socket, &order, sizeof(order)))
		tell(socket, &(int){order.victim ? read_from(order.victim) : exchange(order.peer)},
		     sizeof(int));
}

/* Once this child has ended, only init relates its own to the test. */
static void obey_as_an_orphan(int socket)
{
	pid_t parent = getpid();

	if (fork())
		_exit(CHILD_SUCCESS);
	AWAIT(getppid() != parent);
	obey(socket);
}

static struct rank start_rank(void (*body)(int socket))
{
	struct child child = start_child(body);
	struct rank rank;

	hear(child.socket, &rank, sizeof(rank));
	rank.socket = child.socket;
	return rank;
}

static int result_of(const struct rank *rank)
{
	int result;

	hear(rank->socket, &result, sizeof(result));
	return result;
}

static void introduce_ranks(const struct rank *one, const struct rank *other)
{
	tell(one->socket, &(struct order){.peer = other->name}, sizeof(struct order));
	tell(other->socket, &(struct order){.peer = one->name}, sizeof(struct order));
	OK(result_of(one));
	OK(result_of(other));
}

static int attach(const struct rank *reader, const struct rank *victim)
{
	tell(reader->socket, &(struct order){.victim = victim->pid}, sizeof(struct order));
	return result_of(reader);
}

Test(attach, over_verbs_only_the_relatives_of_local_peers_are_admitted)
{
	setenv("FI_WEFT_TRANSPORTS", "shm", 1);
	OK(system("echo 1 >/proc/sys/kernel/yama/ptrace_scope"));
	struct rank ranks[] = {start_rank(obey), start_rank(obey), start_rank(obey_as_an_orphan)};
	const struct rank *rank = &ranks[0], *sibling = &ranks[1], *stranger = &ranks[2];

	EXPECT_RESULT(attach(sibling, rank), EPERM);
	introduce_ranks(rank, sibling);
	OK(attach(sibling, rank));
	EXPECT_RESULT(attach(stranger, rank), EPERM);
	introduce_ranks(rank, stranger);
	OK(attach(sibling, rank));
	EXPECT_RESULT(attach(stranger, rank), EPERM);
	EXPECT_RESULT(attach(rank, stranger), EPERM);
	for (size_t i = 0; i < COUNT(ranks); i++)
		tell(ranks[i].socket, &(struct order){0}, sizeof(struct order));
}
