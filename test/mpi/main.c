/* SPDX-License-Identifier: BSD-2-Clause */
/* Usage: check PART... */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"

int rank, size, next, previous;

static const struct part {
	const char *name;
	void (*check)(void);
} parts[] = {
	{"point-to-point", check_point_to_point},
	{"probes", check_probes},
	{"cancel", check_cancel},
	{"collectives", check_collectives},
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

void *patterned(int length, int seed)
{
	unsigned char *buffer = allocate((size_t)length);

	for (int i = 0; i < length; i++)
		buffer[i] = pattern_at(i, seed);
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
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	next = (rank + 1) % size;
	previous = (rank + size - 1) % size;
	for (int i = 1; i < argc; i++)
		run(argv[i]);
	return MPI_Finalize();
}
