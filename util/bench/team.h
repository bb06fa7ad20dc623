/* SPDX-License-Identifier: BSD-2-Clause */
/* The processes of a run, and the sockets that join each of them to rank 0 outside the fabric. */
#ifndef BENCH_TEAM_H
#define BENCH_TEAM_H

#include <poll.h>
#include <stddef.h>
#include <sys/types.h>

#include "options.h"

struct team {
	size_t rank, size;
	/* Rank 0 has one for each other rank, in order. The others have one, to rank 0. */
	struct pollfd *links;
	size_t link_count;
	pid_t *children;
	size_t child_count;
	/* The ranks that share this host, and the CPUs that they are spread over. */
	size_t local_ranks, cpus;
	const struct cpus *cpu_list;
	uint64_t timeout_ns;
	/* If set, runs again and again while a socket is awaited. Otherwise the process sleeps. */
	void (*while_waiting)(void *context);
	void *context;
};

/* Returns in every rank, pinned. With --listen, it replaces the plan by the other host's. */
void team_form(struct team *team, struct options *options);
/* Pins the calling thread to the CPU whose turn this is. */
void team_pin(const struct team *team, size_t turn);
/* Returns whether all the processes that this one started succeeded. */
bool team_disband(struct team *team);

void team_broadcast(struct team *team, void *data, size_t size);
/* Gives every rank the items of all ranks, in order. The caller frees them. */
void *team_gather(struct team *team, const void *item, size_t size);
void team_barrier(struct team *team);
/* Fails if another rank has gone. */
void team_check(struct team *team);

void team_send(int socket, const void *data, size_t size);
void team_receive(struct team *team, int socket, void *data, size_t size);

#endif
