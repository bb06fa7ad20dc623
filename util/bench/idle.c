/* SPDX-License-Identifier: BSD-2-Clause */
/* Idle peers: endpoints that exchange one message with ranks 0 and 1, and then never run. */
#include <stdlib.h>

#include "tests.h"

/* One process holds them all, which starts far faster than a process for each. */
enum {
	HOLDER = 2
};

static void greet(struct node *node, const struct name *name)
{
	node_send(node, node_insert(node, name), NULL, 0, TAG_SIGNAL | SIGNAL_GREETING);
}

static void connect_idle_peer(struct bench *bench, struct node *node)
{
	struct team *team = &bench->team;
	struct name name = node_name(node), *names;

	team->context = node;
	names = team_gather(team, &name, sizeof(name));
	if (team->rank == HOLDER) {
		fi_addr_t callers[] = {node_insert(node, &names[0]), node_insert(node, &names[1])};

		for (size_t i = 0; i < COUNT(callers); i++)
			signal_await(node, SIGNAL_GREETING);
		for (size_t i = 0; i < COUNT(callers); i++)
			node_send(node, callers[i], NULL, 0, TAG_SIGNAL | SIGNAL_GREETING);
	} else {
		greet(node, &names[HOLDER]);
		signal_await(node, SIGNAL_GREETING);
	}
	team_barrier(team);
	team->context = &bench->node;
	free(names);
}

static void hold_idle_peers(struct bench *bench)
{
	struct node *nodes = allocate(bench->plan->idle, sizeof(*nodes));
	struct team sleeper = bench->team;

	for (size_t i = 0; i < bench->plan->idle; i++) {
		node_open(&nodes[i], bench->node.info, &bench->team, 1);
		connect_idle_peer(bench, &nodes[i]);
	}
	sleeper.while_waiting = NULL;
	team_barrier(&sleeper);
	for (size_t i = 0; i < bench->plan->idle; i++)
		node_close(&nodes[i]);
	free(nodes);
}

void with_idle_peers(struct bench *bench, void (*measure)(struct bench *bench))
{
	struct team *team = &bench->team;
	struct team whole = *team;

	if (team->rank == HOLDER) {
		hold_idle_peers(bench);
		return;
	}
	double after_first = 0;
	for (size_t i = 0; i < bench->plan->idle; i++) {
		if (!team->rank)
			progress_show("idle peer", i, (double)i / (double)bench->plan->idle);
		connect_idle_peer(bench, &bench->node);
		after_first = i ? after_first : resident_kib();
	}
	if (bench->plan->idle > 1)
		bench->kib_per_idle_peer =
			(resident_kib() - after_first) / (double)(bench->plan->idle - 1);
	/* The holder now sleeps, so it neither hears about batches nor competes for a CPU. */
	team->size = HOLDER;
	team->link_count = 1;
	bench->node.yields = team->local_ranks - 1 > team->cpus;
	measure(bench);
	*team = whole;
	team_barrier(team);
}
