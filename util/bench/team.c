/* SPDX-License-Identifier: BSD-2-Clause */
/* Collective operations over the team's sockets. None of them is ever timed. */
#include "team.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "support.h"

static _Noreturn void fail_deserted(const struct team *team, int socket)
{
	/* Whoever failed has said why, and rank 0 speaks for all who are left. */
	if (team->rank > 1)
		exit(EXIT_FAILURE);
	for (size_t i = 0; i < team->link_count; i++)
		if (team->links[i].fd == socket)
			fail("rank %zu has stopped", team->rank ? 0 : i + 1);
	fail("the other host has closed the connection");
}

void team_send(int socket, const void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t sent = send(socket, (const char *)data + done, size - done, MSG_NOSIGNAL);

		if (sent >= 0)
			done += (size_t)sent;
		else if (errno != EINTR)
			fail("cannot reach another rank: %s", strerror(errno));
	}
}

void team_receive(struct team *team, int socket, void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t received = recv(socket, (char *)data + done, size - done,
					team->while_waiting ? MSG_DONTWAIT : 0);

		if (received > 0)
			done += (size_t)received;
		else if (!received || (errno != EAGAIN && errno != EINTR))
			fail_deserted(team, socket);
		else if (team->while_waiting)
			team->while_waiting(team->context);
	}
}

void team_broadcast(struct team *team, void *data, size_t size)
{
	for (size_t i = 0; i < team->link_count; i++) {
		if (team->rank)
			team_receive(team, team->links[i].fd, data, size);
		else
			team_send(team->links[i].fd, data, size);
	}
}

void *team_gather(struct team *team, const void *item, size_t size)
{
	char *items = allocate(team->size, size);

	memcpy(items, item, size);
	for (size_t i = 0; i < team->link_count; i++) {
		if (team->rank)
			team_send(team->links[i].fd, item, size);
		else
			team_receive(team, team->links[i].fd, items + (i + 1) * size, size);
	}
	team_broadcast(team, items, team->size * size);
	return items;
}

void team_barrier(struct team *team)
{
	free(team_gather(team, "", 1));
}

void team_check(struct team *team)
{
	if (poll(team->links, team->link_count, 0) <= 0)
		return;
	for (size_t i = 0; i < team->link_count; i++)
		if (team->links[i].revents)
			fail_deserted(team, team->links[i].fd);
}
