/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Usage: check [--quick] [--until FILE] PART...
 *
 * With --until, the parts are repeated until that file exists.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "check.h"

int rank, size, next, previous;
bool quick;

static const struct part {
	const char *name;
	void (*check)(void);
} parts[] = {
	{"point-to-point", check_point_to_point},
	{"backlog", check_backlog},
	{"probes", check_probes},
	{"synchronous-probes", check_synchronous_probes},
	{"cancel", check_cancel},
	{"datatypes", check_datatypes},
	{"collectives", check_collectives},
	{"nonblocking-collectives", check_nonblocking_collectives},
	{"threads", check_threads},
	{"active", check_active},
	{"passive", check_passive},
	{"dynamic", check_dynamic},
	{"vanishing", check_vanishing},
	{"atomics", check_atomics},
	{"own-swap", check_own_swap},
	{"remap", check_remap},
	{"stale-heap", check_stale_heap},
	{"stale-window", check_stale_window},
	{"unmatched", check_unmatched},
	{"shared", check_shared},
	{"spawn", check_spawn},
	{"stuck", check_stuck},
};

void fail(const char *condition, const char *file, int line)
{
	fprintf(stderr, "rank %d: %s:%d: wrong result: %s\n", rank, file, line, condition);
	MPI_Abort(MPI_COMM_WORLD, 1);
	exit(1);
}

void *allocate(size_t length)
{
	void *buffer = calloc(1, length + 1);

	CHECK(buffer);
	return buffer;
}

static unsigned char pattern_at(int position, int seed)
{
	return (unsigned char)(position + position / 251 + 37 * seed + 1);
}

void write_pattern(void *buffer, int length, int seed)
{
	for (int i = 0; i < length; i++)
		((unsigned char *)buffer)[i] = pattern_at(i, seed);
}

void *patterned(int length, int seed)
{
	void *buffer = allocate((size_t)length);

	write_pattern(buffer, length, seed);
	return buffer;
}

bool has_pattern(const void *buffer, int length, int seed)
{
	for (int i = 0; i < length; i++)
		if (((const unsigned char *)buffer)[i] != pattern_at(i, seed))
			return false;
	return true;
}

static void run(const char *name)
{
	int i = 0;

	while (i < COUNT(parts) && strcmp(parts[i].name, name) != 0)
		i++;
	CHECK(i < COUNT(parts));
	parts[i].check();
	MPI_Barrier(MPI_COMM_WORLD);
	if (!rank)
		printf("%s: right on %d ranks\n", name, size);
	fflush(stdout);
}

/* A job without threads leaves the MPI free to ask for a domain that takes no locks. */
static int thread_level(int argc, char **argv)
{
	for (int i = 1; i < argc; i++)
		if (!strcmp(argv[i], "threads"))
			return MPI_THREAD_MULTIPLE;
	return MPI_THREAD_SINGLE;
}

static bool exists(const char *file)
{
	int is_there = !access(file, F_OK);

	MPI_Bcast(&is_there, 1, MPI_INT, 0, MPI_COMM_WORLD);
	return is_there;
}

int main(int argc, char **argv)
{
	int required = thread_level(argc, argv), provided;
	MPI_Comm parents;

	MPI_Init_thread(&argc, &argv, required, &provided);
	CHECK(provided >= required);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	next = (rank + 1) % size;
	previous = (rank + size - 1) % size;
	quick = argc > 1 && !strcmp(argv[1], "--quick");
	MPI_Comm_get_parent(&parents);
	if (parents != MPI_COMM_NULL) {
		greet(parents);
		return MPI_Finalize();
	}
	int first = 1 + quick;
	bool repeats = first + 1 < argc && !strcmp(argv[first], "--until");
	do {
		for (int i = first + 2 * repeats; i < argc; i++)
			run(argv[i]);
	} while (repeats && !exists(argv[first + 1]));
	return MPI_Finalize();
}
