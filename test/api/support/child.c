/* SPDX-License-Identifier: BSD-2-Clause */
/* Peers in other processes, for tests of sleeping, exiting and dying. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "harness.h"

struct child start_child(void (*body)(int socket))
{
	int sockets[2];
	pid_t pid;

	OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
	pid = fork();
	cr_assert_geq(pid, 0);
	close(sockets[!pid ? 0 : 1]);
	if (pid)
		return (struct child){pid, sockets[0]};
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	body(sockets[1]);
	harness_finish();
	_exit(CHILD_SUCCESS);
}

void exit_at_once(int socket)
{
	(void)socket;
	_exit(CHILD_SUCCESS);
}

void kill_child(struct child child)
{
	OK(kill(child.pid, SIGKILL));
	EXPECT_RESULT(waitpid(child.pid, NULL, 0), child.pid);
	close(child.socket);
}

void await_child(struct child child)
{
	int status = 0;

	AWAIT(waitpid(child.pid, &status, WNOHANG) == child.pid);
	cr_assert(WIFEXITED(status) && WEXITSTATUS(status) == CHILD_SUCCESS,
		  "the child failed with status %#x", status);
	close(child.socket);
}

void tell(int socket, const void *bytes, size_t length)
{
	EXPECT_RESULT(send(socket, bytes, length, MSG_NOSIGNAL), length);
}

void hear(int socket, void *bytes, size_t length)
{
	ssize_t heard;

	AWAIT((heard = recv(socket, bytes, length, MSG_DONTWAIT)) >= 0);
	EXPECT_RESULT(heard, length);
}

void meet_over(struct node *node, int socket)
{
	struct name name = name_of(&node->ep->fid);

	tell(socket, &name, sizeof(name));
	hear(socket, &name, sizeof(name));
	node->peer = insert_name(node, name);
}
