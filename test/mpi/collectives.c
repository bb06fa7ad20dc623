/* SPDX-License-Identifier: BSD-2-Clause */
/* Collectives, blocking and not. */
#include <stdlib.h>

#include "check.h"

static const int counts[] = {1, 1000, 20000};

/* Runs a collective in one of its two forms. */
#define COLLECTIVE(blocking, name, nonblocking_name, ...)                        \
	do {                                                                     \
		MPI_Request request;                                             \
		if (blocking) {                                                  \
			name(__VA_ARGS__, MPI_COMM_WORLD);                       \
		} else {                                                         \
			nonblocking_name(__VA_ARGS__, MPI_COMM_WORLD, &request); \
			MPI_Wait(&request, MPI_STATUS_IGNORE);                   \
		}                                                                \
	} while (0)

static void check_broadcast_and_sums(int *out, int *in, int count, bool blocking)
{
	int root = count % size, ranks_total = size * (size - 1) / 2;

	for (int i = 0; i < count; i++)
		out[i] = in[i] = i + rank;
	COLLECTIVE(blocking, MPI_Bcast, MPI_Ibcast, in, count, MPI_INT, root);
	for (int i = 0; i < count; i++)
		CHECK(in[i] == i + root);
	COLLECTIVE(blocking, MPI_Allreduce, MPI_Iallreduce, out, in, count, MPI_INT, MPI_SUM);
	for (int i = 0; i < count; i++)
		CHECK(in[i] == i * size + ranks_total);
	COLLECTIVE(blocking, MPI_Scan, MPI_Iscan, out, in, count, MPI_INT, MPI_SUM);
	for (int i = 0; i < count; i++)
		CHECK(in[i] == i * (rank + 1) + rank * (rank + 1) / 2);
}

static void check_exchanges(int *out, int *in, int count, bool blocking)
{
	for (int i = 0; i < count * size; i++)
		out[i] = i * size + rank;
	COLLECTIVE(blocking, MPI_Alltoall, MPI_Ialltoall, out, count, MPI_INT, in, count, MPI_INT);
	for (int i = 0; i < count * size; i++)
		CHECK(in[i] == (rank * count + i % count) * size + i / count);
	COLLECTIVE(blocking, MPI_Allgather, MPI_Iallgather, out, count, MPI_INT, in, count,
		   MPI_INT);
	for (int i = 0; i < count * size; i++)
		CHECK(in[i] == i % count * size + i / count);
}

void check_collectives(void)
{
	for (int i = 0; i < COUNT(counts); i++) {
		int *out = allocate(sizeof(int) * (size_t)counts[i] * (size_t)size);
		int *in = allocate(sizeof(int) * (size_t)counts[i] * (size_t)size);

		for (int blocking = 0; blocking < 2; blocking++) {
			check_broadcast_and_sums(out, in, counts[i], blocking);
			check_exchanges(out, in, counts[i], blocking);
		}
		free(out);
		free(in);
	}
}
