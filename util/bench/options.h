/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef BENCH_OPTIONS_H
#define BENCH_OPTIONS_H

#include <netdb.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

enum {
	LIST_LIMIT = 128,
	NO_GPU = -1
};

struct list {
	uint64_t length, items[LIST_LIMIT];
};

struct cpus {
	uint64_t length, items[CPU_SETSIZE];
};

/* HOST:PORT. The text is NULL if the option was not given. */
struct place {
	const char *text;
	char host[NI_MAXHOST], service[NI_MAXSERV];
};

/* What to measure. It travels to the other host as it is, so every member has the same width. */
struct plan {
	uint64_t test;
	struct list sizes, depths;
	uint64_t duration_ns, ranks, window, idle, count, peers;
	uint64_t more, unexpected, masked, fresh;
};

/* Apart from the plan, each host has its own. */
struct options {
	struct plan plan;
	const char *provider, *domain;
	struct place listen, connect;
	struct cpus cpus;
	uint64_t timeout_ns;
	int gpu; /* Its ordinal, or NO_GPU. */
	bool json;
};

void options_parse(struct options *options, int argc, char **argv);

/* Fails unless everything is in range, whether it came from the command line or another host. */
void plan_validate(const struct plan *plan);

uint64_t list_largest(const struct list *list);

#endif
